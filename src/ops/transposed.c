#include "ops/transposed.h"

dg_status dg_infer_transposed(const dg_infer *infer, const char *perm_name, const dg_type *type,
                              dg_type *transposed)
{
    const dg_attr *perm = dg_find_attr(infer->node, perm_name);

    *transposed = *type;
    if (type->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (perm && !dg_is_permutation(perm, type->rank))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s is not a permutation of %d axes", perm_name,
                             type->rank);
    for (int axis = 0; axis < type->rank; axis++)
        transposed->dims[axis] = type->dims[dg_source_axis(perm, axis)];
    return DG_OK;
}

dg_walk dg_view_transposed(const dg_tensor *tensor, int rank, const dg_attr *perm)
{
    dg_walk plain = dg_walk_over(&tensor->type);
    dg_walk view = plain;

    plain.rank = view.rank = rank;
    dg_walk_set_dense(&plain, 0, &tensor->type);
    for (int axis = 0; axis < rank; axis++)
        view.axes[axis] = plain.axes[dg_source_axis(perm, axis)];
    return view;
}

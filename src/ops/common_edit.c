/* The nodes that upgrades, expansions and passes add most often. */
#include "ops/common.h"

void dg_upgrade_attr_to_input(dg_edit *edit, dg_node *node, const char *name, int index)
{
    const dg_attr *attr = dg_find_attr(node, name);

    /* One of another kind stays, for the check of the node to refuse. */
    if (attr && attr->kind == DG_ATTR_INTS) {
        dg_edit_set_input(edit, node, index, dg_edit_int64s(edit, attr->ints, attr->count));
        dg_edit_remove_attr(edit, node, name);
    }
}

dg_value *dg_edit_int64(dg_edit *edit, int64_t number)
{
    return dg_edit_int64s(edit, &number, 1);
}

dg_value *dg_edit_size(dg_edit *edit, dg_value *value, int axis)
{
    if (value && axis < value->type.rank && dg_dim_is_number(value->type.dims[axis]))
        return dg_edit_int64(edit, value->type.dims[axis]);
    return dg_edit_add(
        edit,
        &(dg_node_spec){&dg_op_shape, {value}, {DG_INT("start", axis), DG_INT("end", axis + 1)}});
}

dg_value *dg_edit_as_dtype(dg_edit *edit, dg_value *value, dg_dtype dtype)
{
    if (!value || value->type.dtype == dtype)
        return value;
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_cast, {value}, {DG_INT("to", dtype)}});
}

dg_value *dg_edit_transpose(dg_edit *edit, dg_value *value, const int64_t *perm, int rank)
{
    return dg_edit_add(edit,
                       &(dg_node_spec){&dg_op_transpose, {value}, {DG_INTS("perm", perm, rank)}});
}

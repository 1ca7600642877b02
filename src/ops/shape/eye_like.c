/* EyeLike: ones along a diagonal, in the shape of a matrix. */
#include "ops/common.h"
#include "tensor/element.h"

#include <string.h>

static dg_status eye_like_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    const dg_attr *given = dg_find_attr(infer->node, "dtype");
    dg_dtype dtype = x->dtype;

    if (given && dg_read_dtype(infer, "dtype", DG_TYPES_ORDINARY, &dtype) != DG_OK)
        return infer->err->status;
    if (x->rank != 2 && x->rank != DG_RANK_UNKNOWN)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "needs a matrix, but the input has shape %s",
                             dg_shape_text(infer->symbols, x).text);
    infer->out[0].type = x->rank == 2 ? dg_type_make(dtype, 2, x->dims) : dg_type_of_rank(dtype, 2);
    return DG_OK;
}

static dg_status eye_like_reference(const dg_run *run)
{
    dg_tensor *y = run->out[0];
    int64_t n_rows = y->type.dims[0], n_columns = y->type.dims[1];
    int64_t k = dg_max(-n_rows, dg_min(dg_attr_int(run->node, "k"), n_columns));

    memset(y->data, 0, dg_type_bytes(&y->type));
    for (int64_t row = dg_max(-k, 0); row < dg_min(n_rows, n_columns - k); row++)
        dg_store_double(y->type.dtype, y->data, row * n_columns + row + k, 1);
    return DG_OK;
}

const dg_op_def dg_op_eye_like = {
    .name = "EyeLike",
    .summary = "A matrix of the input's shape, with ones along a diagonal",
    .since_opset = 9,
    .inputs = DG_PORTS({"input", DG_TYPES_ORDINARY}),
    .outputs = DG_PORTS({"output", DG_TYPES_ORDINARY}),
    .attrs = DG_ATTRS({DG_INT("dtype", 0), DG_NO_DEFAULT}, {DG_INT("k", 0)}),
    .why_no_sharding = "each element depends on its place in the whole matrix",
    .infer = eye_like_infer,
    .reference = eye_like_reference,
};

/* MaxUnpool: puts each value back where MaxPool found it, among zeros. */
#include "ops/image/window.h"
#include "ops/movement.h"

enum { X, INDICES, OUTPUT_SHAPE };

static dg_status max_unpool_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[X].type;
    dg_type *y = &infer->out[0].type;

    if (dg_infer_transposed_window(infer, NULL, dg_image_channels(infer->node, x)) != DG_OK ||
        (infer->in[OUTPUT_SHAPE].type && dg_read_shape(infer, OUTPUT_SHAPE, y) != DG_OK))
        return infer->err->status;
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (dg_require_shape(infer, OUTPUT_SHAPE, 1, &(dg_dim){x->rank}) != DG_OK)
        return infer->err->status;
    return dg_require_shape(infer, INDICES, x->rank, x->dims);
}

/* In order, since of two values for one index the later stays. Gives how many were valid. */
DG_INLINE int64_t put_back(const dg_run *run, size_t bytes)
{
    const int64_t *indices = run->in[INDICES]->data;
    const int64_t count = dg_type_count(&run->in[X]->type);
    const int64_t size = dg_type_count(&run->out[0]->type);
    const char *x = run->in[X]->data;
    char *y = run->out[0]->data;
    int64_t i = 0;

    for (; i < count && indices[i] >= 0 && indices[i] < size; i++)
        memcpy(y + indices[i] * bytes, x + i * bytes, bytes);
    return i;
}

static dg_status max_unpool_reference(const dg_run *run)
{
    const dg_tensor *y = run->out[0];
    size_t bytes = dg_dtype_bytes(y->type.dtype, 1);

    memset(y->data, 0, dg_type_bytes(&y->type));

    int64_t done = bytes == sizeof(float) ? put_back(run, sizeof(float)) : put_back(run, bytes);
    if (done < dg_type_count(&run->in[X]->type))
        return dg_run_fail(
            run, DG_ERR_VALUE, "index %" PRId64 " is out of range for an output of shape %s",
            ((const int64_t *)run->in[INDICES]->data)[done], dg_shape_text(NULL, &y->type).text);
    return DG_OK;
}

const dg_op_def dg_op_max_unpool = {
    .name = "MaxUnpool",
    .summary = "Puts each value back at the index that MaxPool gave it, among zeros",
    .since_opset = 9,
    .inputs = {{"X", DG_TYPES_FLOAT},
               {"I", DG_TYPE(DG_INT64)},
               {"output_shape", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}},
    .outputs = {{"output", DG_TYPES_FLOAT}},
    .attrs = {{{"kernel_shape", DG_ATTR_INTS}, DG_REQUIRED},
              DG_LIST_ATTR("pads"),
              DG_LIST_ATTR("strides")},
    .infer = max_unpool_infer,
    .reference = max_unpool_reference,
};

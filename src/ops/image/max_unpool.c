/* MaxUnpool: puts each value back where MaxPool found it, among zeros. */
#include "ops/image/window.h"
#include "ops/movement.h"

#include <stdatomic.h>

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

/* Fills elements `low` to `high` of y from values `first` to `end`. In order, since of two values
 * for one index the later stays. Gives the first value whose index is elsewhere, or `end`. */
DG_INLINE int64_t put_back_as(const dg_run *run, int64_t first, int64_t end, int64_t low,
                              int64_t high, size_t bytes)
{
    const int64_t *indices = run->in[INDICES]->data;
    const char *x = run->in[X]->data;
    char *y = run->out[0]->data;
    int64_t i = first;

    memset(y + low * bytes, 0, (size_t)(high - low) * bytes);
    for (; i < end && indices[i] >= low && indices[i] < high; i++)
        memcpy(y + indices[i] * bytes, x + i * bytes, bytes);
    return i;
}

static int64_t put_back(const dg_run *run, int64_t first, int64_t end, int64_t low, int64_t high)
{
    size_t bytes = dg_dtype_bytes(run->out[0]->type.dtype, 1);

    return bytes == sizeof(float) ? put_back_as(run, first, end, low, high, sizeof(float))
                                  : put_back_as(run, first, end, low, high, bytes);
}

static dg_status max_unpool_reference(const dg_run *run)
{
    const dg_type *y = &run->out[0]->type;
    int64_t count = dg_type_count(&run->in[X]->type);
    int64_t done = put_back(run, 0, count, 0, dg_type_count(y));

    if (done < count)
        return dg_run_fail(
            run, DG_ERR_VALUE, "index %" PRId64 " is out of range for an output of shape %s",
            ((const int64_t *)run->in[INDICES]->data)[done], dg_shape_text(NULL, y).text);
    return DG_OK;
}

struct planes {
    const dg_run *run;
    int64_t x_pixels, y_pixels;
    atomic_bool has_strays;
};

static void fill_planes(void *context, int64_t begin, int64_t end, int worker)
{
    struct planes *planes = context;

    (void)worker;
    for (int64_t i = begin; i < end; i++) {
        int64_t x_end = (i + 1) * planes->x_pixels, low = i * planes->y_pixels;
        if (put_back(planes->run, i * planes->x_pixels, x_end, low, low + planes->y_pixels) < x_end)
            atomic_store(&planes->has_strays, true);
    }
}

/* MaxPool's indices stay in their own planes, which threads can then share. */
static dg_status max_unpool_tuned(const dg_run *run)
{
    enum { ELEMENTS_PER_TASK = 1 << 14 };
    const dg_type *x = &run->in[X]->type, *y = &run->out[0]->type;
    int64_t count = dg_type_count_axes(x, 0, 2);
    if (count != dg_type_count_axes(y, 0, 2))
        return max_unpool_reference(run);

    struct planes planes = {run, dg_type_count(x) / count, dg_type_count(y) / count};
    dg_parallel_ranges(&run->machine->team, count, ELEMENTS_PER_TASK / planes.y_pixels, fill_planes,
                       &planes);
    return atomic_load(&planes.has_strays) ? max_unpool_reference(run) : DG_OK;
}

const dg_op_def dg_op_max_unpool = {
    .name = "MaxUnpool",
    .summary = "Puts each value back at the index that MaxPool gave it, with zeros elsewhere",
    .since_opset = 9,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}, {"I", DG_TYPE(DG_INT64)},
                       {"output_shape", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({{"kernel_shape", DG_ATTR_INTS}, DG_REQUIRED}, DG_LIST_ATTR("pads"),
                      DG_LIST_ATTR("strides")),
    .why_no_sharding = "its indices count through the whole result",
    .infer = max_unpool_infer,
    .reference = max_unpool_reference,
    .tuned = max_unpool_tuned,
};

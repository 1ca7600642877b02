/* Range: start, start + delta, and so on up to the limit. */
#include "kernels/move/convert.h"
#include "ops/movement.h"
#include "tensor/element.h"

#include <math.h>

enum { START, LIMIT, DELTA, N_INPUTS };
enum { BLOCK = 256 };

#define RANGE_TYPES (DG_TYPES_FLOAT | DG_TYPES_INDEX | DG_TYPE(DG_INT16))

static dg_status refuse_zero_delta(const dg_infer *infer)
{
    return dg_infer_fail(infer, DG_ERR_VALUE, "delta is 0");
}

static dg_status count_floats(const dg_infer *infer, dg_dim *length)
{
    double values[N_INPUTS];

    for (int i = 0; i < N_INPUTS; i++) {
        const dg_tensor *tensor = infer->in[i].tensor;
        if (!tensor)
            return DG_OK;
        values[i] = dg_load_double(tensor->type.dtype, tensor->data, 0);
    }
    if (values[DELTA] == 0)
        return refuse_zero_delta(infer);

    double count = ceil((values[LIMIT] - values[START]) / values[DELTA]);
    if (isnan(count) || count > (double)DG_MAX_ELEMENTS)
        return dg_infer_fail(infer, DG_ERR_VALUE, "cannot count from %g to %g in steps of %g",
                             values[START], values[LIMIT], values[DELTA]);
    *length = (dg_dim)fmax(count, 0);
    return DG_OK;
}

/* Data may hold any int64, even one that a dg_dim can't. */
static bool read_number(const dg_infer *infer, int input, int64_t *value)
{
    const dg_tensor *tensor = infer->in[input].tensor;

    *value =
        tensor ? dg_load_int(tensor->type.dtype, tensor->data, 0) : dg_operand_int(infer, input, 0);
    return tensor || dg_dim_is_number(*value);
}

static dg_status count_integers(const dg_infer *infer, dg_dim *length)
{
    int64_t start, limit, delta;
    bool has_start = read_number(infer, START, &start);
    bool has_limit = read_number(infer, LIMIT, &limit);

    if (!read_number(infer, DELTA, &delta))
        return DG_OK;
    if (delta == 0)
        return refuse_zero_delta(infer);

    int64_t low = delta > 0 ? start : limit, high = delta > 0 ? limit : start;
    uint64_t step = delta > 0 ? (uint64_t)delta : -(uint64_t)delta;
    if (has_start && has_limit) {
        uint64_t count = low < high ? ((uint64_t)high - (uint64_t)low - 1) / step + 1 : 0;
        if (count > DG_MAX_ELEMENTS)
            return dg_infer_fail(infer, DG_ERR_VALUE,
                                 "%" PRIu64 " elements are above the limit of 2^48", count);
        *length = (dg_dim)count;
    } else if (has_start == dg_dim_is_number(start) && has_limit == dg_dim_is_number(limit) &&
               step <= DG_MAX_ELEMENTS) {
        dg_dim span = dg_dim_max(infer->symbols, dg_dim_sub(infer->symbols, high, low), 0);
        *length = dg_dim_ceil_div(infer->symbols, span, (int64_t)step);
    }
    return DG_OK;
}

static void list_integers(const dg_infer *infer)
{
    dg_inferred *y = &infer->out[0];
    dg_dim next = dg_operand_int(infer, START, 0);
    dg_dim delta = dg_operand_int(infer, DELTA, 0);

    /* INT64_MIN may stand for another number. */
    if (!dg_type_holds_ints(&y->type) || next == INT64_MIN || delta == INT64_MIN)
        return;
    y->ints.known = true;
    y->ints.count = (int)y->type.dims[0];
    for (int i = 0; i < y->ints.count; i++) {
        y->ints.at[i] = next;
        next = dg_dim_add(infer->symbols, next, delta);
    }
}

static dg_status range_infer(const dg_infer *infer)
{
    dg_type *y = &infer->out[0].type;
    int64_t stash_type = dg_attr_int(infer->node, "stash_type");

    for (int i = 0; i < N_INPUTS; i++) {
        if (dg_check_one_element(infer, i) != DG_OK)
            return infer->err->status;
    }
    if (dg_dtype_in(y->dtype, DG_TYPES_HALF) && stash_type != DG_FLOAT32 &&
        stash_type != DG_FLOAT64)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "stash_type %" PRId64 " is neither float32 nor float64", stash_type);

    *y = dg_type_of_rank(y->dtype, 1);
    if (dg_dtype_in(y->dtype, DG_TYPES_FLOAT))
        return count_floats(infer, &y->dims[0]);
    if (count_integers(infer, &y->dims[0]) != DG_OK)
        return infer->err->status;
    list_integers(infer);
    return DG_OK;
}

static void store_block(const dg_run *run, dg_dtype dtype, const void *block, int64_t at,
                        int64_t end)
{
    const dg_tensor *y = run->out[0];

    dg_convert(run->machine->kernels, dtype, block, y->type.dtype,
               (char *)y->data + dg_dtype_bytes(y->type.dtype, at), dg_min(BLOCK, end - at));
}

/* Each element is computed from the start, in double, so errors do not add up. */
static void fill_floats(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_run *run = context;
    dg_dtype dtype = run->out[0]->type.dtype;
    double first = dg_load_double(dtype, run->in[START]->data, 0);
    double step = dg_load_double(dtype, run->in[DELTA]->data, 0), block[BLOCK];

    (void)worker;
    for (int64_t at = begin; at < end; at += BLOCK) {
        for (int i = 0; i < BLOCK; i++)
            block[i] = first + ((double)at + i) * step;
        store_block(run, DG_FLOAT64, block, at, end);
    }
}

static void fill_integers(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_run *run = context;
    dg_dtype dtype = run->out[0]->type.dtype;
    uint64_t first = (uint64_t)dg_load_int(dtype, run->in[START]->data, 0);
    uint64_t step = (uint64_t)dg_load_int(dtype, run->in[DELTA]->data, 0), block[BLOCK];

    (void)worker;
    for (int i = 0; i < BLOCK; i++)
        block[i] = first + (uint64_t)(begin + i) * step;
    for (int64_t at = begin; at < end; at += BLOCK) {
        store_block(run, DG_INT64, block, at, end);
#pragma GCC unroll 4
        for (int i = 0; i < BLOCK; i++)
            block[i] += BLOCK * step;
    }
}

static dg_status range_reference(const dg_run *run)
{
    const dg_type *y = &run->out[0]->type;

    dg_parallel_ranges(dg_team_for_copy(&run->machine->team, y->dims[0], 2 * sizeof(int64_t)),
                       y->dims[0], DG_COPY_GRAIN_BYTES / sizeof(int64_t),
                       dg_dtype_in(y->dtype, DG_TYPES_FLOAT) ? fill_floats : fill_integers,
                       (void *)run);
    return DG_OK;
}

const dg_op_def dg_op_range = {
    .name = "Range",
    .summary = "Evenly spaced numbers from a start up to a limit",
    .since_opset = 11,
    .inputs = DG_PORTS({"start", RANGE_TYPES, 'T'}, {"limit", RANGE_TYPES, 'T'},
                       {"delta", RANGE_TYPES, 'T'}),
    .outputs = DG_PORTS({"output", RANGE_TYPES}),
    .attrs = DG_ATTRS({DG_INT("stash_type", DG_FLOAT32)}),
    .sharding = &dg_generator_sharding,
    .infer = range_infer,
    .reference = range_reference,
};

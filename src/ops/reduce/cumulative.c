/* CumSum, CumProd and LogCumSumExp. Floats run in double precision, and integers wrap around. */
#include "ops/lines.h"
#include "ops/movement.h"
#include "tensor/element.h"

#include <math.h>

enum { X, AXIS };
enum { ELEMENTS_PER_TASK = 8192 };
enum { TILE = 256 }; /* neighbouring lines that run together, so that memory is read in order */

/* ---- CumSum and CumProd ---- */

static dg_status cumulative_infer(const dg_infer *infer)
{
    int rank = infer->in[X].type->rank;
    int resolved;

    if (dg_check_one_element(infer, AXIS) != DG_OK)
        return infer->err->status;

    dg_dim axis = dg_operand_int(infer, AXIS, 0);
    if (rank != DG_RANK_UNKNOWN && dg_dim_is_number(axis) &&
        dg_resolve_axis(infer, axis, rank, &resolved) != DG_OK)
        return infer->err->status;
    return dg_infer_like_input(infer);
}

struct scan {
    dg_dtype dtype;
    const void *x;
    void *y;
    int64_t length, inner;
    bool multiplies, is_exclusive, is_reversed;
};

struct total {
    double real;
    uint64_t whole;
};

/* Takes one more element into the total, and stores its result. */
DG_INLINE void accumulate(const struct scan *scan, struct total *total, int64_t at)
{
    dg_dtype dtype = scan->dtype;
    struct total before = *total;
    const struct total *result = scan->is_exclusive ? &before : total;

    if (dtype == DG_FLOAT32) {
        double x = ((const float *)scan->x)[at];
        total->real = scan->multiplies ? before.real * x : before.real + x;
        ((float *)scan->y)[at] = (float)result->real;
    } else if (dg_dtype_in(dtype, DG_TYPES_FLOAT)) {
        double x = dg_load_double(dtype, scan->x, at);
        total->real = scan->multiplies ? before.real * x : before.real + x;
        dg_store_double(dtype, scan->y, at, result->real);
    } else if (dtype == DG_INT64) {
        uint64_t x = ((const uint64_t *)scan->x)[at];
        total->whole = scan->multiplies ? before.whole * x : before.whole + x;
        ((uint64_t *)scan->y)[at] = result->whole;
    } else {
        uint64_t x = (uint64_t)dg_load_int(dtype, scan->x, at);
        total->whole = scan->multiplies ? before.whole * x : before.whole + x;
        dg_store_int(dtype, scan->y, at, (int64_t)result->whole);
    }
}

/* `width` lines, of which the first starts at element `at`. */
DG_INLINE void scan_tile(struct scan scan, int64_t at, int64_t width)
{
    int64_t step = scan.is_reversed ? -scan.inner : scan.inner;
    struct total total = {scan.multiplies, scan.multiplies};
    struct total totals[TILE];

    if (width == 1) { /* with its total in a register */
        for (int64_t i = 0; i < scan.length; i++, at += step)
            accumulate(&scan, &total, at);
        return;
    }
    for (int64_t line = 0; line < width; line++)
        totals[line] = total;
    for (int64_t i = 0; i < scan.length; i++, at += step) {
        for (int64_t line = 0; line < width; line++)
            accumulate(&scan, &totals[line], at + line);
    }
}

/* The commonest scans get loops of their own, in which nothing is left to decide. */
DG_INLINE struct scan as_plain_sum(struct scan scan, dg_dtype dtype)
{
    scan.dtype = dtype;
    scan.multiplies = scan.is_exclusive = false;
    return scan;
}

static void scan_tiles(void *context, int64_t begin, int64_t end, int worker)
{
    const struct scan *scan = context;
    int64_t tiles_across = dg_ceil_div(scan->inner, TILE);
    int64_t first = scan->is_reversed ? scan->length - 1 : 0;
    bool is_plain_sum = !scan->multiplies && !scan->is_exclusive;

    (void)worker;
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t line = tile % tiles_across * TILE;
        int64_t at = (tile / tiles_across * scan->length + first) * scan->inner + line;
        int64_t width = dg_min(TILE, scan->inner - line);
        if (is_plain_sum && scan->dtype == DG_FLOAT32)
            scan_tile(as_plain_sum(*scan, DG_FLOAT32), at, width);
        else if (is_plain_sum && scan->dtype == DG_INT64)
            scan_tile(as_plain_sum(*scan, DG_INT64), at, width);
        else
            scan_tile(*scan, at, width);
    }
}

static dg_status cumulative_reference(const dg_run *run)
{
    const dg_type *type = &run->in[X]->type;
    int64_t given = dg_load_int(run->in[AXIS]->type.dtype, run->in[AXIS]->data, 0);
    int axis;

    /* The output's shape does not depend on the axis, so inference may not have seen it. */
    if (dg_run_resolve_axis(run, given, type->rank, &axis) != DG_OK)
        return run->err->status;

    struct scan scan = {
        .dtype = type->dtype,
        .x = run->in[X]->data,
        .y = run->out[0]->data,
        .length = type->dims[axis],
        .inner = dg_type_count_axes(type, axis + 1, type->rank),
        .multiplies = run->node->op == &dg_op_cum_prod,
        .is_exclusive = dg_attr_int(run->node, "exclusive") != 0,
        .is_reversed = dg_attr_int(run->node, "reverse") != 0,
    };
    int64_t n_tiles = dg_type_count_axes(type, 0, axis) * dg_ceil_div(scan.inner, TILE);
    int64_t grain = dg_ceil_div(ELEMENTS_PER_TASK, scan.length * dg_min(scan.inner, TILE));
    dg_parallel_ranges(&run->machine->team, n_tiles, grain, scan_tiles, &scan);
    return DG_OK;
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_pass_other_axes(rule, dg_rule_listed_axes(rule, AXIS, rule->in[X].rank));
}

static const dg_sharding_def sharding = {
    .summary = "ab -> a1. The summed axis is whole; all are, if axis is not constant.",
    .own_axes = "summed",
    .build = build_rule,
    .parameters = DG_INPUT_BIT(AXIS),
    .depends_on = {"axis"},
};

const dg_op_def dg_op_cum_sum = {
    .name = "CumSum",
    .summary = "Running sums along an axis",
    .since_opset = 11,
    .inputs = {{"x", DG_TYPES_NUMBER}, {"axis", DG_TYPES_INDEX}},
    .outputs = {{"y", DG_TYPES_NUMBER, .flags = DG_MAY_REUSE_0}},
    .attrs = {{DG_INT("exclusive", 0)}, {DG_INT("reverse", 0)}},
    .sharding = &sharding,
    .infer = cumulative_infer,
    .reference = cumulative_reference,
};

const dg_op_def dg_op_cum_prod = {
    .name = "CumProd",
    .summary = "Running products along an axis",
    .since_opset = 26,
    .inputs = {{"x", DG_TYPES_NUMBER}, {"axis", DG_TYPES_INDEX}},
    .outputs = {{"y", DG_TYPES_NUMBER, .flags = DG_MAY_REUSE_0}},
    .attrs = {{DG_INT("exclusive", 0)}, {DG_INT("reverse", 0)}},
    .sharding = &sharding,
    .infer = cumulative_infer,
    .reference = cumulative_reference,
};

/* ---- LogCumSumExp ---- */

static double log_add_exp(double a, double b)
{
    if (a == b) /* equal infinities have no difference */
        return a + M_LN2;
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

static void log_sum_prefixes(const dg_node *node, const double *x, double *y, int64_t length)
{
    (void)node;
    y[0] = x[0];
    for (int64_t i = 1; i < length; i++)
        y[i] = log_add_exp(y[i - 1], x[i]);
}

static dg_status log_cum_sum_exp_reference(const dg_run *run)
{
    return dg_map_lines(run, dg_attr_int(run->node, "axis"), log_sum_prefixes);
}

static const dg_sharding_def log_sharding = {
    .summary = "ab -> a1. The summed axis is whole.",
    .own_axes = "summed",
    .build = dg_build_axis_rule,
    .depends_on = {"axis"},
};

const dg_op_def dg_op_log_cum_sum_exp = {
    .name = "LogCumSumExp",
    .summary = "log(sum(exp(x))) of each prefix along an axis",
    .since_opset = 29,
    .inputs = {{"X", DG_TYPES_FLOAT}},
    .outputs = {{"Y", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0}},
    .attrs = {{DG_INT("axis", 0)}},
    .sharding = &log_sharding,
    .infer = dg_infer_along_axis,
    .reference = log_cum_sum_exp_reference,
};

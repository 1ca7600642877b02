/* CumSum. Floats are summed in double precision, and integers wrap around. */
#include "ops/movement.h"
#include "tensor/element.h"

enum { X, AXIS };
enum { ELEMENTS_PER_TASK = 4096 };

static dg_status cum_sum_infer(const dg_infer *infer)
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
    bool is_exclusive, is_reversed;
};

static void scan_reals(const struct scan *scan, int64_t at, int64_t step)
{
    double sum = 0;

    for (int64_t i = 0; i < scan->length; i++, at += step) {
        double before = sum;
        sum += dg_load_double(scan->dtype, scan->x, at);
        dg_store_double(scan->dtype, scan->y, at, scan->is_exclusive ? before : sum);
    }
}

static void scan_integers(const struct scan *scan, int64_t at, int64_t step)
{
    uint64_t sum = 0;

    for (int64_t i = 0; i < scan->length; i++, at += step) {
        uint64_t before = sum;
        sum += (uint64_t)dg_load_int(scan->dtype, scan->x, at);
        dg_store_int(scan->dtype, scan->y, at, (int64_t)(scan->is_exclusive ? before : sum));
    }
}

static void scan_lines(void *context, int64_t begin, int64_t end, int worker)
{
    const struct scan *scan = context;
    int64_t inner = scan->inner;
    int64_t first = scan->is_reversed ? scan->length - 1 : 0;
    int64_t step = scan->is_reversed ? -inner : inner;

    (void)worker;
    for (int64_t line = begin; line < end; line++) {
        int64_t start = (line / inner * scan->length + first) * inner + line % inner;
        if (dg_dtype_in(scan->dtype, DG_TYPES_FLOAT))
            scan_reals(scan, start, step);
        else
            scan_integers(scan, start, step);
    }
}

static dg_status cum_sum_reference(const dg_run *run)
{
    const dg_type *type = &run->in[X]->type;
    int64_t given = dg_load_int(run->in[AXIS]->type.dtype, run->in[AXIS]->data, 0);

    /* The output's shape does not depend on the axis, so inference may not have seen it. */
    if (given < -type->rank || given >= type->rank)
        return dg_run_fail(run, DG_ERR_SHAPE, "axis %" PRId64 " is out of range for rank %d", given,
                           type->rank);

    int axis = dg_wrap_axis(given, type->rank);
    struct scan scan = {
        .dtype = type->dtype,
        .x = run->in[X]->data,
        .y = run->out[0]->data,
        .length = type->dims[axis],
        .inner = dg_type_count_axes(type, axis + 1, type->rank),
        .is_exclusive = dg_attr_int(run->node, "exclusive") != 0,
        .is_reversed = dg_attr_int(run->node, "reverse") != 0,
    };
    dg_parallel_ranges(&run->machine->team, dg_type_count(type) / scan.length,
                       dg_ceil_div(ELEMENTS_PER_TASK, scan.length), scan_lines, &scan);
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
    .infer = cum_sum_infer,
    .reference = cum_sum_reference,
};

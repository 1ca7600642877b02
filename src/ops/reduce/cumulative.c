/* CumSum, CumProd and LogCumSumExp. */
#include "kernels/rows/scan.h"
#include "ops/lines.h"
#include "ops/movement.h"
#include "tensor/element.h"

#include <math.h>

enum { X, AXIS };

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

static dg_status cumulative_reference(const dg_run *run)
{
    const dg_type *type = &run->in[X]->type;
    int64_t given = dg_load_int(run->in[AXIS]->type.dtype, run->in[AXIS]->data, 0);
    int axis;

    /* The output's shape does not depend on the axis, so inference may not have seen it. */
    if (dg_run_resolve_axis(run, given, type->rank, &axis) != DG_OK)
        return run->err->status;

    dg_scan scan = {
        .dtype = type->dtype,
        .x = run->in[X]->data,
        .y = run->out[0]->data,
        .outer = dg_type_count_axes(type, 0, axis),
        .length = type->dims[axis],
        .inner = dg_type_count_axes(type, axis + 1, type->rank),
        .multiplies = run->node->op == &dg_op_cum_prod,
        .is_exclusive = dg_attr_int(run->node, "exclusive") != 0,
        .is_reversed = dg_attr_int(run->node, "reverse") != 0,
    };
    dg_run_scan(run->machine, &scan);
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
    .inputs = DG_PORTS({"x", DG_TYPES_NUMBER}, {"axis", DG_TYPES_INDEX}),
    .outputs = DG_PORTS({"y", DG_TYPES_NUMBER, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("exclusive", 0)}, {DG_INT("reverse", 0)}),
    .sharding = &sharding,
    .infer = cumulative_infer,
    .reference = cumulative_reference,
};

const dg_op_def dg_op_cum_prod = {
    .name = "CumProd",
    .summary = "Running products along an axis",
    .since_opset = 26,
    .inputs = DG_PORTS({"x", DG_TYPES_NUMBER}, {"axis", DG_TYPES_INDEX}),
    .outputs = DG_PORTS({"y", DG_TYPES_NUMBER, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("exclusive", 0)}, {DG_INT("reverse", 0)}),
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
    .summary = "Computes log(sum(exp(x))) of each prefix along an axis",
    .since_opset = 29,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("axis", 0)}),
    .sharding = &log_sharding,
    .infer = dg_infer_along_axis,
    .reference = log_cum_sum_exp_reference,
};

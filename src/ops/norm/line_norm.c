/* LpNormalization and LRN, which normalise along one axis, and MeanVarianceNormalization. */
#include "ops/lines.h"
#include "ops/sharding.h"

#include <math.h>

/* ---- LpNormalization ---- */

static dg_status lp_infer(const dg_infer *infer)
{
    int64_t p = dg_attr_int(infer->node, "p");

    if (p != 1 && p != 2)
        return dg_infer_fail(infer, DG_ERR_VALUE, "p must be 1 or 2, not %" PRId64, p);
    return dg_infer_along_axis(infer);
}

/* The line is first scaled to at most 1, so that no square overflows or vanishes. */
static void divide_by_norm(const dg_node *node, const double *x, double *y, int64_t length)
{
    bool is_euclidean = dg_attr_int(node, "p") == 2;
    double largest = 0, sum = 0;

    for (int64_t i = 0; i < length; i++)
        largest = fabs(x[i]) > largest ? fabs(x[i]) : largest;
    double scale = largest > 0 && isfinite(largest) ? largest : 1;
    for (int64_t i = 0; i < length; i++) {
        y[i] = x[i] / scale;
        sum += is_euclidean ? y[i] * y[i] : fabs(y[i]);
    }

    double norm = is_euclidean ? sqrt(sum) : sum;
    for (int64_t i = 0; i < length; i++)
        y[i] = norm == 0 ? 0 : y[i] / norm;
}

static dg_status lp_reference(const dg_run *run)
{
    return dg_map_lines(run, dg_attr_int(run->node, "axis"), divide_by_norm);
}

static dg_status lp_tuned(const dg_run *run)
{
    dg_softmax lines =
        dg_lines_of(run, dg_attr_int(run->node, "p") == 1 ? DG_L1_NORMALISE : DG_L2_NORMALISE);

    if (lines.dtype == DG_FLOAT64)
        return lp_reference(run);
    dg_softmax_run(run->machine, &lines);
    return DG_OK;
}

static const dg_sharding_def lp_sharding = {
    .summary = "ab -> a1. The normalised axis is whole.",
    .own_axes = "normalised",
    .build = dg_build_axis_rule,
    .depends_on = {"axis"},
};

const dg_op_def dg_op_lp_normalization = {
    .name = "LpNormalization",
    .summary = "Divides each vector along an axis by its L1 or L2 norm",
    .since_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"output", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}, {DG_INT("p", 2)}),
    .sharding = &lp_sharding,
    .infer = lp_infer,
    .reference = lp_reference,
    .tuned = lp_tuned,
};

/* ---- LRN ---- */

enum { CHANNEL_AXIS = 1 };

static dg_status lrn_infer(const dg_infer *infer)
{
    int64_t size = dg_attr_int(infer->node, "size");

    if (size < 1)
        return dg_infer_fail(infer, DG_ERR_VALUE, "size is %" PRId64 ", below 1", size);
    if (dg_check_least_rank(infer, 2) != DG_OK)
        return infer->err->status;
    return dg_infer_like_input(infer);
}

static void divide_by_neighbours(const dg_node *node, const double *x, double *y, int64_t length)
{
    int64_t size = dg_attr_int(node, "size");
    double weight = dg_attr_float(node, "alpha") / (double)size;
    double bias = dg_attr_float(node, "bias"), beta = dg_attr_float(node, "beta");

    for (int64_t i = 0; i < length; i++) {
        double squares = 0;
        for (int64_t k = dg_max(i - (size - 1) / 2, 0); k <= dg_min(i + size / 2, length - 1); k++)
            squares += x[k] * x[k];

        /* Two roots are much faster than pow, and nearly every model has the default. */
        double base = bias + weight * squares;
        y[i] = x[i] / (beta == 0.75 ? sqrt(base) * sqrt(sqrt(base)) : pow(base, beta));
    }
}

static dg_status lrn_reference(const dg_run *run)
{
    return dg_map_lines(run, CHANNEL_AXIS, divide_by_neighbours);
}

static void build_lrn_rule(dg_sharding_rule *rule)
{
    dg_rule_pass_other_axes(rule, 1U << CHANNEL_AXIS);
}

static const dg_sharding_def lrn_sharding = {
    .summary = "abc -> a1c. The channels are whole.",
    .own_axes = "normalised",
    .build = build_lrn_rule,
};

const dg_op_def dg_op_lrn = {
    .name = "LRN",
    .summary = "Local response normalisation, across neighbouring channels",
    .since_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT, .flags = DG_MAY_REUSE_0}),
    .attrs = DG_ATTRS({DG_INT("size", 0), DG_REQUIRED}, {DG_FLOAT("alpha", 1e-4F)},
                      {DG_FLOAT("beta", 0.75F)}, {DG_FLOAT("bias", 1)}),
    .sharding = &lrn_sharding,
    .infer = lrn_infer,
    .reference = lrn_reference,
};

/* ---- MeanVarianceNormalization ---- */

static dg_value *expand_mean_variance(dg_edit *edit, const dg_node *node)
{
    const dg_attr *listed = dg_get_attr(node, "axes");
    dg_dtype dtype = dg_input(node, 0)->type.dtype;
    dg_dtype wide = dtype == DG_FLOAT64 ? dtype : DG_FLOAT32;
    dg_value *x = dg_edit_as_dtype(edit, dg_input(node, 0), wide);
    dg_value *axes = dg_edit_int64s(edit, listed->ints, listed->count);
    dg_value *epsilon = dg_edit_scalar(edit, wide, dg_attr_float(node, "epsilon"));

    dg_value *mean = dg_edit_add(edit, &(dg_node_spec){&dg_op_reduce_mean, {x, axes}});
    dg_value *centred = dg_edit_add(edit, &(dg_node_spec){&dg_op_sub, {x, mean}});
    dg_value *square = dg_edit_add(edit, &(dg_node_spec){&dg_op_mul, {centred, centred}});
    dg_value *variance = dg_edit_add(edit, &(dg_node_spec){&dg_op_reduce_mean, {square, axes}});
    dg_value *deviation = dg_edit_add(edit, &(dg_node_spec){&dg_op_sqrt, {variance}});
    dg_value *divisor = dg_edit_add(edit, &(dg_node_spec){&dg_op_add, {deviation, epsilon}});
    dg_value *y = dg_edit_add(edit, &(dg_node_spec){&dg_op_div, {centred, divisor}});
    return dg_edit_as_dtype(edit, y, dtype);
}

static const int64_t all_but_channels[] = {0, 2, 3};

const dg_op_def dg_op_mean_variance_normalization = {
    .name = "MeanVarianceNormalization",
    .summary = "Normalises to a mean of 0 and a variance of 1 over the given axes",
    .since_opset = 9,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_INTS("axes", all_but_channels, 3)}, {DG_FLOAT("epsilon", 1e-9F)}),
    .expand = expand_mean_variance,
};

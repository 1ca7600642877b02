/* The normalisation is fused first, with a scale of ones. The scale and the bias that follow are
 * then absorbed by rules of their own, so each may be missing, or be refused alone. */
#include "passes/common.h"
#include "passes/passes.h"
#include "tensor/element.h"

/* ---- The normalisation ---- */

/* The axes that a ReduceMean averages over, bit i for axis i. */
static unsigned reduced_axes(const dg_node *reduce, int rank)
{
    const dg_value *axes = dg_input(reduce, 1);
    unsigned mask = 0;

    if (!axes || (axes->ints.known && axes->ints.count == 0))
        return dg_attr_int(reduce, "noop_with_empty_axes") ? 0 : (1U << rank) - 1;
    if (!axes->ints.known || !dg_ints_are_numbers(&axes->ints))
        return 0;
    for (int i = 0; i < axes->ints.count; i++)
        mask |= 1U << dg_wrap_axis(axes->ints.at[i], rank);
    return mask;
}

static dg_text axes_text(unsigned mask)
{
    dg_dim axes[DG_MAX_RANK];
    int count = 0;

    for (int axis = 0; axis < DG_MAX_RANK; axis++) {
        if (mask & 1U << axis)
            axes[count++] = axis;
    }
    return dg_dims_text(NULL, axes, count);
}

static bool averages_last_axes(dg_match *match)
{
    int rank = dg_bound_type(match, "x")->rank;
    if (rank == DG_RANK_UNKNOWN)
        return dg_refuse(match, "x's rank is not known");

    unsigned mean = reduced_axes(dg_bound_node(match, "mean"), rank);
    unsigned variance = reduced_axes(dg_bound_node(match, "variance"), rank);
    if (!mean || !variance)
        return dg_refuse(match, "the %s is over no axis, or over axes that are not constant",
                         mean ? "variance" : "mean");
    if (mean != variance)
        return dg_refuse(match, "the mean is over axes %s, but the variance over %s",
                         axes_text(mean).text, axes_text(variance).text);
    if (mean != (1U << rank) - (1U << __builtin_ctz(mean)))
        return dg_refuse(match, "the mean is over axes %s, which are not the last of %d",
                         axes_text(mean).text, rank);
    return true;
}

static bool keeps_dims(dg_match *match)
{
    static const char *const averages[] = {"mean", "variance"};

    for (size_t i = 0; i < DG_COUNT(averages); i++) {
        if (!dg_attr_int(dg_bound_node(match, averages[i]), "keepdims"))
            return dg_refuse(match, "the %s has keepdims=0, so it broadcasts along other axes",
                             averages[i]);
    }
    return true;
}

/* The type of the scale: x's, from the first averaged axis on. */
static dg_type row_type(const dg_match *match)
{
    const dg_type *x = dg_bound_type(match, "x");
    int axis = __builtin_ctz(reduced_axes(dg_bound_node(match, "mean"), x->rank));

    return dg_type_make(x->dtype, x->rank - axis, x->dims + axis);
}

static bool row_size_is_fixed(dg_match *match)
{
    dg_type row = row_type(match);
    int64_t budget = dg_match_settings(match)->fold_budget;

    if (!dg_type_is_static(&row))
        return dg_refuse(match, "the averaged dims %s are not all numbers",
                         dg_shape_text(dg_match_symbols(match), &row).text);
    if ((int64_t)dg_type_bytes(&row) > dg_max(budget, DG_DEFAULT_FOLD_BUDGET))
        return dg_refuse(match, "a scale of shape %s would take %.1f MiB, above the folding budget",
                         dg_shape_text(NULL, &row).text, dg_mib((double)dg_type_bytes(&row)));
    return true;
}

static bool fits_float32(dg_match *match)
{
    return dg_require_dtype(match, "x", DG_TYPES_HALF | DG_TYPE(DG_FLOAT32));
}

static bool epsilon_is_scalar(dg_match *match)
{
    return dg_require_scalar(match, "epsilon", "variance");
}

static const dg_guard last_axes = {
    "last-axes", averages_last_axes,
    "The mean and the variance are over the same constant axes, and those are x's last."};
static const dg_guard keepdims = {"keepdims", keeps_dims, "Both averages keep their axes."};
static const dg_guard fixed_row = {
    "fixed-row", row_size_is_fixed,
    "The averaged dims are numbers, and a scale of that shape fits the folding budget."};
static const dg_guard dtype = {
    "dtype", fits_float32,
    "x is float32, float16 or bfloat16: LayerNormalization takes its statistics in float32."};
static const dg_guard scalar_epsilon = {"scalar-epsilon", epsilon_is_scalar,
                                        "epsilon has one element, and adds no axis."};

static void fuse_normalisation(dg_edit *edit, const dg_match *match)
{
    dg_type row = row_type(match);
    double epsilon = 0;

    dg_value_scalar(dg_bound(match, "epsilon"), &epsilon);
    dg_replace_root(edit, match,
                    &(dg_node_spec){
                        .op = &dg_op_layer_normalization,
                        .in = {dg_bound(match, "x"), dg_edit_filled(edit, &row, 1)},
                        .attrs = {DG_INT("axis", -row.rank), DG_FLOAT("epsilon", (float)epsilon)},
                    });
}

/* ---- The scale and the bias ---- */

static bool scale_is_ones(dg_match *match)
{
    const dg_tensor *scale = dg_value_tensor(dg_bound(match, "ones"));

    for (int64_t i = 0; scale && i < dg_type_count(&scale->type); i++) {
        if (dg_load_double(scale->type.dtype, scale->data, i) != 1)
            return false;
    }
    return scale != NULL;
}

/* Whichever of the two the rule absorbs. */
static const char *parameter_name(const dg_match *match)
{
    return dg_match_root(match)->op == &dg_op_add ? "beta" : "gamma";
}

static bool parameter_spans_row(dg_match *match)
{
    const char *name = parameter_name(match);
    const dg_type *x = dg_bound_type(match, "x");
    int axis = dg_wrap_axis(dg_attr_int(dg_bound_node(match, "normal"), "axis"), x->rank);

    if (x->rank == DG_RANK_UNKNOWN || !dg_spans_last_axes(dg_bound_type(match, name), x, axis))
        return dg_refuse(match, "%s has shape %s, not that of %s from axis %d on", name,
                         dg_bound_shape_text(match, name).text,
                         dg_bound_shape_text(match, "x").text, axis);
    return true;
}

static const dg_guard unscaled = {NULL, scale_is_ones, "The scale so far is all ones."};
static const dg_guard parameter_shape = {
    "parameter-shape", parameter_spans_row,
    "The parameter has the normalised dims, with at most ones before them."};

static void absorb_parameters(dg_edit *edit, const dg_match *match)
{
    dg_node_spec norm = dg_spec_of(dg_bound_node(match, "normal"));

    norm.in[1] = dg_bound(match, "gamma");
    if (dg_match_root(match)->op == &dg_op_add)
        norm.in[2] = dg_bound(match, "beta");
    dg_replace_root(edit, match, &norm);
}

static const dg_rule rules[] = {
    {
        .name = "normalise",
        .pattern = "mean = ReduceMean(x, _);"
                   "centred = Sub(x, mean);"
                   "square = Pow(centred, 2); square = Mul(centred, centred);"
                   "variance = ReduceMean(square, _);"
                   "padded = Add(variance, #epsilon);"
                   "deviation = Sqrt(padded);"
                   "inverse = Reciprocal(deviation); inverse = Div(1, deviation);"
                   "y = Div(centred, deviation); y = Mul(centred, inverse)",
        .result = "y = LayerNormalization(x, #ones)",
        .guards = {&dtype, &last_axes, &keepdims, &fixed_row, &scalar_epsilon, &dg_guard_private,
                   &dg_guard_no_control_edges},
        .rewrite = fuse_normalisation,
        .near_miss = 5,
    },
    {
        .name = "scale",
        .pattern = "normal = LayerNormalization(x, #ones); y = Mul(normal, gamma)",
        .result = "y = LayerNormalization(x, gamma)",
        .guards = {&unscaled, &parameter_shape, &dg_guard_sole_reader, &dg_guard_no_control_edges},
        .rewrite = absorb_parameters,
    },
    {
        .name = "bias",
        .pattern = "normal = LayerNormalization(x, gamma); y = Add(normal, beta)",
        .result = "y = LayerNormalization(x, gamma, beta)",
        .guards = {&parameter_shape, &dg_guard_sole_reader, &dg_guard_no_control_edges},
        .rewrite = absorb_parameters,
    },
};

const dg_pass dg_pass_layer_norm = {
    .name = "layer-norm",
    .summary = "Fuses a spelled-out layer normalisation into LayerNormalization",
    .changed = "Half-precision data is normalised in float32 and rounded once.",
    .kept = "The axes and epsilon. A scale or a bias of another shape stays a node of its own.",
    .never = "A norm over inner axes, with another exponent or without keepdims; one whose "
             "statistics are read elsewhere; and float64, which would lose precision.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

/* Layer and RMS normalisation, which differ only in whether x is centred first.
 *
 * The normalisation is fused first, with a scale of ones. The Casts around it, the scale and the
 * bias are then absorbed by rules of their own, so each may be missing, or be refused alone. */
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

/* Only a layer norm has a mean. */
static bool averages_last_axes(dg_match *match)
{
    int rank = dg_bound_type(match, "x")->rank;
    if (rank == DG_RANK_UNKNOWN)
        return dg_refuse(match, "x's rank is not known");

    const dg_node *centring = dg_bound_node(match, "mean");
    unsigned variance = reduced_axes(dg_bound_node(match, "variance"), rank);
    unsigned mean = centring ? reduced_axes(centring, rank) : variance;
    if (!mean || !variance)
        return dg_refuse(match, "an average is over no axis, or over axes that are not constant");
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
    for (int i = 0; dg_match_node(match, i); i++) {
        const dg_node *node = dg_match_node(match, i);
        if (node->op == &dg_op_reduce_mean && !dg_attr_int(node, "keepdims"))
            return dg_refuse(match, "node \"%s\" has keepdims=0, so it broadcasts along other axes",
                             node->name);
    }
    return true;
}

/* The type of the scale: x's, from the first averaged axis on. */
static dg_type row_type(const dg_match *match)
{
    const dg_type *x = dg_bound_type(match, "x");
    int axis = __builtin_ctz(reduced_axes(dg_bound_node(match, "variance"), x->rank));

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
    return dg_require_dtype(match, "x", DG_TYPES_AS_FLOAT32);
}

static bool epsilon_is_scalar(dg_match *match)
{
    return dg_require_scalar(match, "epsilon", "variance");
}

static const dg_guard last_axes = {
    "last-axes", averages_last_axes,
    "Every mean is over the same constant axes, which are x's last axes."};
static const dg_guard keepdims = {"keepdims", keeps_dims,
                                  "Every mean keeps its reduced axes (keepdims)."};
static const dg_guard fixed_row = {"fixed-row", row_size_is_fixed,
                                   "The normalised dimensions are fixed, and a scale of that shape "
                                   "fits within the option `fold_budget`."};
static const dg_guard dtype = {
    "dtype", fits_float32,
    "x is float32, float16 or bfloat16, since the fused node computes its statistics in float32."};
static const dg_guard scalar_epsilon = {"scalar-epsilon", epsilon_is_scalar,
                                        "epsilon has one element, and adds no axis."};

static void fuse_normalisation(dg_edit *edit, const dg_match *match)
{
    dg_type row = row_type(match);
    bool is_centred = dg_bound_node(match, "mean") != NULL;
    double epsilon = 0;

    dg_value_scalar(dg_bound(match, "epsilon"), &epsilon);
    dg_replace_root(edit, match,
                    &(dg_node_spec){
                        .op = is_centred ? &dg_op_layer_normalization : &dg_op_rms_normalization,
                        .in = {dg_bound(match, "x"), dg_edit_filled(edit, &row, 1)},
                        .attrs = {DG_INT("axis", -row.rank), DG_FLOAT("epsilon", (float)epsilon)},
                    });
}

/* ---- The Casts around it ---- */

static bool scale_is_ones(dg_match *match)
{
    const dg_tensor *scale = dg_value_tensor(dg_bound(match, "ones"));

    for (int64_t i = 0; scale && i < dg_type_count(&scale->type); i++) {
        if (dg_load_double(scale->type.dtype, scale->data, i) != 1)
            return false;
    }
    return scale != NULL;
}

static bool casts_restore_half(dg_match *match)
{
    dg_dtype half = dg_bound_type(match, "x")->dtype;

    return dg_require_dtype(match, "x", DG_TYPES_HALF) &&
           dg_require_dtype(match, "wide", DG_TYPE(DG_FLOAT32)) &&
           dg_require_dtype(match, "normal", DG_TYPE(DG_FLOAT32)) &&
           dg_require_dtype(match, "y", DG_TYPE(half));
}

static const dg_guard unscaled = {NULL, scale_is_ones, "The scale so far is all ones."};
static const dg_guard round_trip = {
    "round-trip", casts_restore_half,
    "x is float16 or bfloat16, is normalised as float32, and is cast back to its own dtype."};

static void absorb_casts(dg_edit *edit, const dg_match *match)
{
    dg_node_spec norm = dg_spec_of(dg_bound_node(match, "normal"));
    dg_type ones = *dg_bound_type(match, "ones");

    ones.dtype = dg_bound_type(match, "x")->dtype;
    norm.in[0] = dg_bound(match, "x");
    norm.in[1] = dg_edit_filled(edit, &ones, 1);
    dg_replace_root(edit, match, &norm);
}

/* ---- The scale and the bias ---- */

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

static const dg_guard parameter_shape = {
    "parameter-shape", parameter_spans_row,
    "The parameter has the normalised dimensions, and any dimensions before them are 1."};

/* y = value / sqrt(avg(value^2) + epsilon) */
// clang-format off
#define DIVIDED_BY_RMS(value)                                          \
    "square = Pow(" value ", 2); square = Mul(" value ", " value ");"  \
    "variance = ReduceMean(square, _);"                                \
    "padded = Add(variance, #epsilon);"                                \
    "deviation = Sqrt(padded);"                                        \
    "inverse = Reciprocal(deviation); inverse = Div(1, deviation);"    \
    "inverse = Pow(padded, -0.5);"                                     \
    "y = Div(" value ", deviation); y = Mul(" value ", inverse)"
// clang-format on
#define KEPT "<axis=$axis, epsilon=$epsilon, stash_type=$stash>"
#define NORMALISE_GUARDS                                                           \
    &dtype, &last_axes, &keepdims, &fixed_row, &scalar_epsilon, &dg_guard_private, \
        &dg_guard_no_control_edges
#define CASTS_GUARDS &unscaled, &round_trip, &dg_guard_private, &dg_guard_no_control_edges
#define PARAMETER_GUARDS &parameter_shape, &dg_guard_sole_reader, &dg_guard_no_control_edges

static const dg_rule layer_rules[] = {
    {
        .name = "normalise",
        .pattern = "mean = ReduceMean(x, _); centred = Sub(x, mean);" DIVIDED_BY_RMS("centred"),
        .result = "y = LayerNormalization(x, #ones)",
        .guards = {NORMALISE_GUARDS},
        .rewrite = fuse_normalisation,
        .near_miss = "variance",
    },
    {
        .name = "casts",
        .pattern = "wide = Cast(x); normal = LayerNormalization(wide, #ones); y = Cast(normal)",
        .result = "y = LayerNormalization(x, #ones)",
        .guards = {CASTS_GUARDS},
        .rewrite = absorb_casts,
    },
    {
        .name = "scale",
        .pattern = "normal = LayerNormalization" KEPT "(x, #ones); y = Mul(normal, gamma)",
        .result = "y = LayerNormalization" KEPT "(x, gamma)",
        .guards = {&unscaled, PARAMETER_GUARDS},
    },
    {
        .name = "bias",
        .pattern = "normal = LayerNormalization" KEPT "(x, gamma); y = Add(normal, beta)",
        .result = "y = LayerNormalization" KEPT "(x, gamma, beta)",
        .guards = {PARAMETER_GUARDS},
    },
};

static const dg_rule rms_rules[] = {
    {
        .name = "normalise",
        .pattern = DIVIDED_BY_RMS("x"),
        .result = "y = RMSNormalization(x, #ones)",
        .guards = {NORMALISE_GUARDS},
        .rewrite = fuse_normalisation,
        .near_miss = "variance",
    },
    {
        .name = "casts",
        .pattern = "wide = Cast(x); normal = RMSNormalization(wide, #ones); y = Cast(normal)",
        .result = "y = RMSNormalization(x, #ones)",
        .guards = {CASTS_GUARDS},
        .rewrite = absorb_casts,
    },
    {
        .name = "scale",
        .pattern = "normal = RMSNormalization" KEPT "(x, #ones); y = Mul(normal, gamma)",
        .result = "y = RMSNormalization" KEPT "(x, gamma)",
        .guards = {&unscaled, PARAMETER_GUARDS},
    },
};

static const char changed[] = "The fused node normalises float16 and bfloat16 data in float32 and "
                              "rounds once, so the Casts that did that are removed.";
static const char kept[] =
    "The axes and epsilon stay the same. A scale or bias of another shape stays a separate node.";
static const char never[] = "A norm is not fused if it is over other axes than the last ones, has "
                            "another exponent, lacks keepdims, or has statistics that other nodes "
                            "read. Neither is a float64 norm, which would lose precision.";

const dg_pass dg_pass_layer_norm = {
    .name = "layer-norm",
    .summary = "Fuses a decomposed layer normalisation into LayerNormalization",
    .changed = changed,
    .kept = kept,
    .never = never,
    .rules = layer_rules,
    .n_rules = DG_COUNT(layer_rules),
};

const dg_pass dg_pass_rms_norm = {
    .name = "rms-norm",
    .summary = "Fuses a decomposed RMS normalisation into RMSNormalization",
    .changed = changed,
    .kept = kept,
    .never = never,
    .rules = rms_rules,
    .n_rules = DG_COUNT(rms_rules),
};

/* A residual Add, and the layer norm or RMS norm that reads it. */
#include "passes/common.h"
#include "passes/passes.h"

enum { MAX_RANK = 8 };

static const char *const parameters[] = {"gamma", "beta"};

static bool dtypes_are_allowed(dg_match *match)
{
    int64_t stash_type = dg_attr_int(dg_match_root(match), "stash_type");

    if (stash_type != DG_FLOAT32)
        return dg_refuse(match, "stash_type is %" PRId64 ", not float32's %d", stash_type,
                         DG_FLOAT32);
    return dg_require_dtype(match, "sum", DG_TYPES_AS_FLOAT32) &&
           dg_require_dtype(match, "gamma", DG_TYPE(dg_bound_type(match, "sum")->dtype));
}

static bool addends_have_one_shape(dg_match *match)
{
    const dg_type *x1 = dg_bound_type(match, "x1");

    if (!dg_shapes_provably_equal(x1, dg_bound_type(match, "x2")))
        return dg_refuse(match, "the addends have shapes %s and %s, so they may broadcast",
                         dg_bound_shape_text(match, "x1").text,
                         dg_bound_shape_text(match, "x2").text);
    if (x1->rank > MAX_RANK)
        return dg_refuse(match, "the addends have rank %d, above %d", x1->rank, MAX_RANK);
    return true;
}

/* The fused node has no axis: it takes the normalised dims from gamma. */
static bool parameters_are_rows(dg_match *match)
{
    const dg_type *sum = dg_bound_type(match, "sum");
    int axis = dg_wrap_axis(dg_attr_int(dg_match_root(match), "axis"), sum->rank);
    dg_type row = dg_type_make(sum->dtype, sum->rank - axis, sum->dims + axis);

    for (size_t i = 0; i < DG_COUNT(parameters); i++) {
        const dg_value *parameter = dg_bound(match, parameters[i]);
        if (parameter && !dg_shapes_provably_equal(&parameter->type, &row))
            return dg_refuse(match, "%s has shape %s, but the normalised dims are %s",
                             parameters[i], dg_bound_shape_text(match, parameters[i]).text,
                             dg_shape_text(dg_match_symbols(match), &row).text);
    }
    return true;
}

static bool beta_can_be_supplied(dg_match *match)
{
    if (!dg_bound(match, "beta") && !dg_bound(match, "gamma")->constant)
        return dg_refuse(match, "there is no beta, and gamma is not a constant to shape one after");
    return true;
}

static const dg_guard dtype = {
    "dtype", dtypes_are_allowed,
    "The data and gamma are both float32, float16 or bfloat16, and the statistics are float32."};
static const dg_guard same_shape = {"same-shape", addends_have_one_shape,
                                    "x1 and x2 provably have the same shape, of rank 8 at most."};
static const dg_guard parameter_shape = {
    "parameter-shape", parameters_are_rows,
    "The norm's parameters have exactly the normalised dimensions."};
static const dg_guard has_beta = {"beta", beta_can_be_supplied,
                                  "There is a beta, or gamma is a constant."};

/* The fused node's outputs begin like the norm's, and end with the sum. */
static void fuse_layer_norm(dg_edit *edit, const dg_match *match)
{
    const dg_node *norm = dg_match_root(match);
    dg_value *sum = dg_bound(match, "sum"), *beta = dg_bound(match, "beta");
    dg_node_spec spec = {
        .op = &dg_op_add_layer_norm,
        .in = {dg_bound(match, "x1"), dg_bound(match, "x2"), dg_bound(match, "gamma"),
               beta ? beta : dg_edit_filled(edit, dg_bound_type(match, "gamma"), 0)},
        .attrs = {DG_FLOAT("epsilon", dg_attr_float(norm, "epsilon")),
                  DG_INT("additional_output", !dg_has_one_use(sum))},
        .n_outputs = dg_count_ports(dg_op_add_layer_norm.outputs),
        .name = norm->name,
    };

    if (!dg_has_one_use(sum)) /* its other readers may come before the norm */
        edit->cursor = sum->producer;

    const dg_node *fused = dg_edit_add_node(edit, &spec);
    for (int i = 0; i < norm->n_outputs; i++)
        dg_edit_replace(edit, norm->outputs[i], dg_output(fused, i));
    dg_edit_replace(edit, sum, dg_output(fused, spec.n_outputs - 1));
}

static const dg_rule layer_rule = {
    .name = "add-then-norm",
    .pattern = "sum = Add(x1, x2); y = LayerNormalization(sum, gamma, beta?)",
    .result = "y, _, _, sum = AddLayerNorm(x1, x2, gamma, beta)",
    .guards = {&dtype, &same_shape, &parameter_shape, &has_beta, &dg_guard_no_cycle,
               &dg_guard_no_control_edges},
    .rewrite = fuse_layer_norm,
};

static const dg_rule rms_rule = {
    .name = "add-then-norm",
    .pattern = "sum = Add(x1, x2); y = RMSNormalization<epsilon=$epsilon>(sum, gamma)",
    .result = "y, _, sum = AddRmsNorm<epsilon=$epsilon>(x1, x2, gamma)",
    .guards = {&dtype, &same_shape, &parameter_shape, &dg_guard_no_cycle,
               &dg_guard_no_control_edges},
};

const dg_pass dg_pass_add_layer_norm = {
    .name = "add-layer-norm",
    .summary = "Fuses a residual Add and the LayerNormalization after it into AddLayerNorm",
    .changed = "A missing beta becomes zeros. The sum may have other readers, as in a pre-norm "
               "model. They then read the fused node's output x, and additional_output is set. A "
               "float16 or bfloat16 sum is no longer rounded before it is normalised.",
    .kept = "The norm keeps its epsilon. Its mean and inverse standard deviation are still "
            "computed if something reads them.",
    .never = "An Add whose inputs may broadcast is not fused.",
    .rules = &layer_rule,
    .n_rules = 1,
};

const dg_pass dg_pass_add_rms_norm = {
    .name = "add-rms-norm",
    .summary = "Fuses a residual Add and the RMSNormalization after it into AddRmsNorm",
    .changed =
        "The sum may have other readers, as in a pre-norm model. They then read the fused node's "
        "output x. A float16 or bfloat16 sum is no longer rounded before it is normalised.",
    .kept = "The norm's epsilon.",
    .never = "An Add whose inputs may broadcast is not fused.",
    .rules = &rms_rule,
    .n_rules = 1,
};

/* FusedConv has room for a residual and an activation, in either order. Each rule absorbs one. */
#include "ops/image/conv.h"
#include "passes/common.h"
#include "passes/passes.h"

#include <string.h>

static const dg_node *conv_of(const dg_match *match)
{
    return dg_bound_node(match, "conv");
}

/* ---- Residual ---- */

static bool has_no_residual(dg_match *match)
{
    if (dg_input(conv_of(match), DG_CONV_RESIDUAL))
        return dg_refuse(match, "the convolution already has a residual");
    return true;
}

static bool addend_is_whole(dg_match *match)
{
    if (!dg_shapes_provably_equal(dg_bound_type(match, "addend"), dg_bound_type(match, "conv")))
        return dg_refuse(match, "the addend has shape %s, not %s",
                         dg_bound_shape_text(match, "addend").text,
                         dg_bound_shape_text(match, "conv").text);
    return true;
}

static const dg_guard one_residual = {"one-residual", has_no_residual,
                                      "The convolution has no residual yet."};
static const dg_guard addend_shape = {"addend-shape", addend_is_whole,
                                      "The addend provably has the convolution's shape."};

static void absorb_residual(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_spec_of(conv_of(match));

    spec.in[DG_CONV_RESIDUAL] = dg_bound(match, "addend");
    dg_replace_root(edit, match, &spec);
}

/* ---- Activation ---- */

static bool has_no_activation(dg_match *match)
{
    const char *activation = dg_attr_string(conv_of(match), "activation");

    if (strcmp(activation, "none") != 0)
        return dg_refuse(match, "the convolution already has the activation %s", activation);
    return true;
}

static const dg_guard one_activation = {"one-activation", has_no_activation,
                                        "The convolution has no activation yet."};

static void absorb_activation(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_spec_of(conv_of(match));

    dg_spec_set_attr(&spec, (dg_attr)DG_STRING("activation", dg_matched_activation(match)));
    dg_spec_set_attr(&spec,
                     (dg_attr)DG_INT("activates_residual", spec.in[DG_CONV_RESIDUAL] != NULL));
    dg_replace_root(edit, match, &spec);
}

#define CONV "conv = FusedConv(x, w, ...);"
#define FUSED "y = FusedConv(x, w, ...)"
#define ACTIVATION_GUARDS &one_activation, &dg_guard_private, &dg_guard_no_control_edges

static const dg_rule rules[] = {
    {
        .name = "residual",
        .pattern = CONV "y = Add(conv, addend)",
        .result = "y = FusedConv(x, w, addend, ...)",
        .guards = {&addend_shape, &one_residual, &dg_guard_sole_reader, &dg_guard_no_control_edges},
        .rewrite = absorb_residual,
    },
    {
        .name = "relu",
        .pattern = CONV "y = Relu(conv)",
        .result = FUSED,
        .guards = {ACTIVATION_GUARDS},
        .rewrite = absorb_activation,
    },
    {
        .name = "relu6",
        .pattern = CONV "y = Clip(conv, 0, 6)",
        .result = FUSED,
        .guards = {ACTIVATION_GUARDS},
        .rewrite = absorb_activation,
    },
    {
        .name = "gelu",
        .pattern = CONV "y = Gelu(conv)",
        .result = FUSED,
        .guards = {ACTIVATION_GUARDS},
        .rewrite = absorb_activation,
    },
    {
        .name = "silu",
        .pattern = CONV "gate = Sigmoid(conv); y = Mul(conv, gate)",
        .result = FUSED,
        .guards = {ACTIVATION_GUARDS},
        .rewrite = absorb_activation,
    },
};

const dg_pass dg_pass_conv_epilogue = {
    .name = "conv-epilogue",
    .summary = "Moves a residual and an activation into the convolution",
    .changed = "FusedConv applies them to each tile while it is in the cache.",
    .kept = "Their order: the activation may come before the residual or after it.",
    .never =
        "A convolution that is read elsewhere or that channels-last has not lowered, an addend "
        "that broadcasts, and a Clip to any range but 0 to 6.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

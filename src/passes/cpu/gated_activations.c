/* SiLU and hard-swish, in the ways that exporters spell them out. */
#include "passes/common.h"
#include "passes/passes.h"

#include <math.h>

/* Paddle writes the slope as 0.1666667, which is two floats away. */
static bool ramp_is_standard(dg_match *match)
{
    const dg_node *ramp = dg_bound_node(match, "gate");

    return fabs(dg_attr_float(ramp, "alpha") * 6.0 - 1) < 3e-7 &&
           dg_attr_float(ramp, "beta") == 0.5F;
}

static bool is_float32(dg_match *match)
{
    return dg_bound_type(match, "x")->dtype == DG_FLOAT32;
}

static const dg_guard float32 = {NULL, is_float32, "x is float32."};
static const dg_guard standard_ramp = {NULL, ramp_is_standard,
                                       "HardSigmoid's alpha is 1/6, and its beta 1/2."};

static const dg_rule rules[] = {
    {
        .name = "sigmoid",
        .pattern = "gate = Sigmoid(x); y = Mul(x, gate)",
        .result = "y = Swish(x)",
        .guards = {&float32, &dg_guard_private, &dg_guard_no_control_edges},
    },
    {
        .name = "hard-sigmoid",
        .pattern = "gate = HardSigmoid(x); y = Mul(x, gate)",
        .result = "y = HardSwish(x)",
        .guards = {&float32, &standard_ramp, &dg_guard_private, &dg_guard_no_control_edges},
    },
    {
        .name = "clip",
        .pattern = "shifted = Add(x, 3); ramp = Clip(shifted, 0, 6);"
                   "product = Mul(x, ramp);"
                   "gate = Div(ramp, 6); gate = Mul(ramp, 0.16666666666666666);"
                   "y = Div(product, 6); y = Mul(product, 0.16666666666666666); y = Mul(x, gate)",
        .result = "y = HardSwish(x)",
        .guards = {&float32, &dg_guard_private, &dg_guard_no_control_edges},
    },
};

const dg_pass dg_pass_gated_activations = {
    .name = "gated-activations",
    .summary = "Fuses a decomposed SiLU or hard-swish into one node",
    .changed =
        "A matmul or a convolution can then apply the activation to its results while they are in "
        "registers. A fused hard-swish rounds at different points, so its last bit may differ.",
    .kept = "The saved graph does not change, so it needs no newer opset.",
    .never =
        "A hard-swish with other constants is not fused, and neither is any dtype but float32.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

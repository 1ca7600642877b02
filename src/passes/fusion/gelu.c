/* Gelu, in the ways that exporters spell it out. */
#include "passes/common.h"
#include "passes/passes.h"

/* y = x * (1 + curve) / 2, with the half taken of any of the three. */
#define GATED_BY_CURVE                                      \
    "gate = Add(curve, 1);"                                 \
    "product = Mul(x, gate);"                               \
    "half_x = Mul(x, 0.5); half_x = Div(x, 2);"             \
    "half_gate = Mul(gate, 0.5); half_gate = Div(gate, 2);" \
    "y = Mul(product, 0.5); y = Div(product, 2);"           \
    "y = Mul(half_x, gate); y = Mul(x, half_gate)"

static const dg_rule rules[] = {
    {
        .name = "erf",
        .pattern = "scaled = Div(x, 1.4142135623730951); scaled = Mul(x, 0.7071067811865476);"
                   "curve = Erf(scaled);" GATED_BY_CURVE,
        .result = "y = Gelu<approximate=none>(x)",
        .guards = {&dg_guard_private, &dg_guard_no_control_edges},
        .near_miss = "curve",
    },
    {
        .name = "tanh",
        .pattern = "square = Mul(x, x);"
                   "cube = Pow(x, 3); cube = Mul(square, x);"
                   "cubic = Mul(cube, 0.044715);"
                   "sum = Add(x, cubic);"
                   "scaled = Mul(sum, 0.7978845608028654);"
                   "curve = Tanh(scaled);" GATED_BY_CURVE,
        .result = "y = Gelu<approximate=tanh>(x)",
        .guards = {&dg_guard_private, &dg_guard_no_control_edges},
        .near_miss = "curve",
    },
    {
        .name = "factored-tanh",
        .pattern = "weighted = Mul(x, 0.044715);"
                   "quadratic = Mul(weighted, x);"
                   "factor = Add(quadratic, 1);"
                   "linear = Mul(x, 0.7978845608028654);"
                   "scaled = Mul(linear, factor);"
                   "curve = Tanh(scaled);" GATED_BY_CURVE,
        .result = "y = Gelu<approximate=tanh>(x)",
        .guards = {&dg_guard_private, &dg_guard_no_control_edges},
        .near_miss = "curve",
    },
};

const dg_pass dg_pass_gelu = {
    .name = "gelu",
    .summary = "Fuses a decomposed GELU into Gelu",
    .changed =
        "One node computes the whole function, so its intermediate results are no longer stored.",
    .kept = "The form of the function is kept: Erf gives the exact Gelu, and Tanh gives "
            "`approximate = \"tanh\"`.",
    .never = "The nodes are not fused if any constant differs from GELU's by more than its dtype's "
             "precision.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

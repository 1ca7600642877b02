/* CANN's pass for the transposes before a QuantGroupedMatmulInplaceAdd. See passes/cann/swap.h. */
#include "passes/cann/swap.h"
#include "passes/passes.h"

static const struct {
    const char *source;
    dg_grouped_role role;
} rewired[] = {{"w_source", DG_ROLE_X}, {"scale_source", DG_ROLE_X_SCALE}};

static bool inputs_are_m_first(dg_match *match)
{
    const dg_node *node = dg_match_root(match);

    for (size_t i = 0; i < DG_COUNT(rewired); i++) {
        int port = dg_grouped_port(node->op, rewired[i].role);
        if (dg_bound(match, rewired[i].source) && node->inputs[port].mark != DG_M_FIRST)
            return dg_refuse(
                match, "%s is %s and read K first, so its swap is needed",
                node->op->inputs[port].name,
                dg_shape_text(dg_match_symbols(match), &dg_input(node, port)->type).text);
    }
    return true;
}

static bool order_stays_evident(dg_match *match)
{
    const dg_node *node = dg_match_root(match);

    for (size_t i = 0; i < DG_COUNT(rewired); i++) {
        const dg_value *source = dg_bound(match, rewired[i].source);
        int port = dg_grouped_port(node->op, rewired[i].role);
        if (source && dg_swap_source(source, 0) &&
            dg_axis_order_by_sizes(node, port) == DG_ORDER_UNDECIDED)
            return dg_refuse(match, "the sizes do not tell %s's order, and \"%s\" is itself a swap",
                             node->op->inputs[port].name, source->name);
    }
    return true;
}

static const dg_guard m_first = {"m-first", inputs_are_m_first,
                                 "Every input that would be rewired is read M first."};
static const dg_guard evident_order = {
    "evident-order", order_stays_evident,
    "If the sizes do not reveal the axis order, the source must not itself be swapped, or it would "
    "be taken for M first when the rewritten graph is loaded."};

#define NODE "y = QuantGroupedMatmulInplaceAdd(w, x, scale2, groups, addend, scale)"
#define X1_NOTES "w_source: [K, M]; w_swapped: [M, K]; w: [M, K]; x: [K, N]; addend: [E, M, N];"
#define GUARDS                                                                                  \
    &dg_guard_swap_ranks, &dg_guard_one_consumer, &dg_guard_true_swap, &dg_guard_bitcast_width, \
        &m_first, &evident_order

// clang-format off
#define M_FIRST(port) DG_SET("y." port, 2)
#define SAMPLE(dtype, code, scales) \
    DG_SAMPLE(DG_TYPED("w_source", dtype, 8,4) DG_SHAPED("w_swapped", 4,8) DG_SET("w.type", code) \
              DG_TYPED("x", dtype, 8,6) DG_SHAPED("groups", 2) DG_SHAPED("addend", 2,4,6) \
              M_FIRST("x1") scales) /* NOLINT(bugprone-macro-parentheses): it is a string literal */
#define MX_SCALES \
    DG_TYPED("scale_source", "float8_e8m0", 2,4,2) DG_SHAPED("scale_swapped", 4,2,2) \
    DG_SET("scale.type", 37) DG_TYPED("scale2", "float8_e8m0", 2,6,2) M_FIRST("scale1")
#define CHANNEL_SCALES DG_TYPED("scale", "float32", 2) DG_TYPED("scale2", "float32", 2,6)
// clang-format on

static const dg_rule rules[] = {
    {
        .name = "IA2",
        .pattern =
            DG_DIRECT("w") DG_MAYBE_BITCAST("w") DG_DIRECT("scale") DG_MAYBE_BITCAST("scale") NODE,
        .result = DG_FROM_EITHER("w") DG_FROM_EITHER("scale") NODE,
        .guards = {&dg_guard_mx, GUARDS},
        .rewrite = dg_remove_swaps,
        .near_miss = "w_swapped",
        .sample = SAMPLE("float8_e4m3fn", 36, MX_SCALES),
        .notes = X1_NOTES "scale_source: [R, M, 2]; scale_swapped: [M, R, 2]; scale: [M, R, 2]; y: "
                          "reads x1 and scale1 M first;",
        .notes_after = "w: [K, M]; scale: [R, M, 2]; y: reads x1 and scale1 K first;",
    },
    {
        .name = "IA1",
        .pattern = DG_DIRECT("w") DG_MAYBE_BITCAST("w") NODE,
        .result = DG_FROM_EITHER("w") NODE,
        .guards = {&dg_guard_not_mx, GUARDS},
        .rewrite = dg_remove_swaps,
        .sample = SAMPLE("hifloat8", 34, CHANNEL_SCALES),
        .notes = X1_NOTES "y: reads x1 M first;",
        .notes_after = "w: [K, M]; y: reads x1 K first;",
    },
};

const dg_pass dg_pass_inplace_add_transpose = {
    .name = "QuantGroupedMatmulInplaceAddTransposeFusionPass",
    .summary = "Removes the transposes before QuantGroupedMatmulInplaceAdd's x1 and MX scale1",
    .cann_stage = "AfterInferShape",
    .details = "In the patterns, w is the operator's x1, x its x2 and scale its scale1. CANN reads "
               "x1 as [K, M] whatever its descriptor says, and needs this pass to make a front "
               "end's graph valid. Dougong runs both graphs: each of the two inputs has an axis "
               "order, fixed at load. The operator itself takes only the types that CANN's pass "
               "allows: e4m3, e5m2 or HiFloat8 operands, and a float32 y.",
    .changed = "x1's descriptor goes from [M, K] to [K, M], and an MX scale1's from [M, R, 2] to "
               "[R, M, 2]. Both are then read K first. The node gains no attribute.",
    .kept = DG_SWAP_KEPT_TEXT,
    .never = "A swap of x2 or of scale2 is not fused. A chain of Reshape, Transpose and Reshape is "
             "not fused. An MX node with only one side swapped is not fused. A Transpose that "
             "makes a proper [K, M] input from an [M, K] source stays, although CANN removes it "
             "and so changes the result.",
    .preconditions = {&dg_guard_target},
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

/* Moves the step that follows a grouped product of floats into it. */
#include "passes/moe/experts.h"
#include "passes/passes.h"

static void absorb_swiglu(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_grouped_linear_spec(dg_bound_node(match, "both"));

    dg_spec_set_attr(&spec, (dg_attr)DG_INT("swiglu", 1));
    dg_replace_root(edit, match, &spec);
}

static void absorb_sum(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_grouped_linear_spec(dg_bound_node(match, "out"));
    dg_token_sum sum = dg_edit_token_sum(edit, match);

    spec.in[DG_GROUPED_FACTORS] = sum.factors;
    spec.in[DG_GROUPED_ROW_INDEX] = sum.row_index;
    spec.in[DG_GROUPED_OUTPUT_ROWS] = dg_edit_token_count(edit, match);
    dg_replace_root(edit, match, &spec);
}

/* The routing's other outputs go to the layer's first product. */
static bool rows_are_private(dg_match *match)
{
    static const char *const names[] = {"inverse", "out", "rows", "per_token", "wide", "weighted"};

    for (size_t i = 0; i < DG_COUNT(names); i++) {
        if (!dg_require_private(match, dg_bound(match, names[i])))
            return false;
    }
    return true;
}

static bool product_is_float32(dg_match *match)
{
    return dg_require_dtype(match, "out", DG_TYPE(DG_FLOAT32));
}

static const dg_guard float32_product = {"float32", product_is_float32, "The product is float32."};
static const dg_guard private_rows = {
    "private", rows_are_private,
    "Nothing outside the pattern reads inverse, or any step from out to weighted."};

static const dg_rule rules[] = {
    {
        .name = "swiglu",
        .pattern = DG_GATED_PRODUCT,
        .result = "hidden = GroupedLinear(sorted, w_in, counts)",
        .guards = {&dg_guard_float32, &dg_guard_plain_products, &dg_guard_gate_then_up,
                   &dg_guard_private, &dg_guard_no_control_edges},
        .rewrite = absorb_swiglu,
    },
    {
        .name = "weighted-sum",
        .pattern = DG_SUMMED_PRODUCT,
        .result = "order = MoeInitRoutingV3(tokens, choice).1;"
                  "counts = MoeInitRoutingV3(tokens, choice).2;"
                  "by_row = Gather(factors, order); row_index = Div(order, #k);"
                  "y = GroupedLinear(hidden, w_out, counts, by_row, row_index, _)",
        .guards = {&float32_product, &dg_guard_plain_products, &dg_guard_sum_per_token,
                   &private_rows, &dg_guard_no_control_edges},
        .rewrite = absorb_sum,
    },
};

const dg_pass dg_pass_grouped_epilogue = {
    .name = "grouped-epilogue",
    .summary = "Moves SwiGLU, or the weighted sum over a token's experts, into a grouped product",
    .changed = "The product applies that step to each tile, so its own rows are never stored. A "
               "token's rows are added in the order of their experts.",
    .never = "A product with a bias, one that is read elsewhere, and any dtype but float32.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

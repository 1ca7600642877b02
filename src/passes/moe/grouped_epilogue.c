/* Moves the steps around a grouped product of floats into it. */
#include "passes/moe/experts.h"
#include "passes/passes.h"

static void absorb_swiglu(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_grouped_linear_spec(dg_bound_node(match, "both"));

    dg_spec_set_attr(&spec, (dg_attr)DG_INT("swiglu", 1));
    dg_replace_root(edit, match, &spec);
}

/* A Cast to int32 that cannot change an index is not needed either. */
static void take_choices(dg_node_spec *spec, const dg_match *match)
{
    dg_value *choices = dg_bound(match, "choice");

    if (dg_produced_by(choices, &dg_op_cast) && !dg_has_control_edges(choices->producer) &&
        dg_input(choices->producer, 0)->type.dtype == DG_INT64 &&
        dg_produced_by(dg_input(choices->producer, 0), &dg_op_top_k))
        choices = dg_input(choices->producer, 0);
    spec->in[DG_GROUPED_LIST] = NULL;
    spec->in[DG_GROUPED_CHOICES] = choices;
}

static void absorb_sum(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_grouped_linear_spec(dg_bound_node(match, "out"));

    take_choices(&spec, match);
    spec.in[DG_GROUPED_CHOICES] = dg_edit_as_rows(edit, spec.in[DG_GROUPED_CHOICES],
                                                  &dg_bound_type(match, "per_token")->dims[1], 1);
    spec.in[DG_GROUPED_FACTORS] = dg_bound(match, "factors");
    dg_replace_root(edit, match, &spec);
}

static void absorb_routing(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_grouped_linear_spec(dg_match_root(match));

    take_choices(&spec, match);
    spec.in[DG_GROUPED_X] = dg_bound(match, "tokens");
    dg_replace_root(edit, match, &spec);
}

static bool routing_fits_product(dg_match *match)
{
    const dg_node *routing = dg_bound_node(match, "sorted");

    return routing == dg_bound_node(match, "counts") && dg_attr_int(routing, "active_num") <= 0 &&
           dg_attr_int(routing, "expert_tokens_num_type") ==
               dg_attr_int(dg_match_root(match), "group_list_type") &&
           dg_bound_type(match, "tokens")->dtype == DG_FLOAT32;
}

static const dg_guard same_routing = {
    NULL, routing_fits_product,
    "The rows and their group list come from the same routing node, which drops no rows."};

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

static const dg_guard float32_product = {"float32", product_is_float32, "The matmul is float32."};
static const dg_guard private_rows = {
    "private", rows_are_private,
    "Nothing outside the pattern reads `inverse`, or any value from `out` to `weighted`."};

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
        .result = "y = GroupedLinear(hidden, w_out, _, choice, factors)",
        .guards = {&float32_product, &dg_guard_plain_products, &dg_guard_sum_per_token,
                   &private_rows, &dg_guard_no_control_edges},
        .rewrite = absorb_sum,
    },
    {
        .name = "routing",
        .pattern = "sorted = MoeInitRoutingV3(tokens, choice);"
                   "counts = MoeInitRoutingV3(tokens, choice).2;"
                   "y = GroupedLinear(sorted, w, counts, ...)",
        .result = "y = GroupedLinear(tokens, w, _, choice, ...)",
        .guards = {&same_routing, &dg_guard_no_control_edges},
        .rewrite = absorb_routing,
    },
};

const dg_pass dg_pass_grouped_epilogue = {
    .name = "grouped-epilogue",
    .summary =
        "Fuses the routing, SwiGLU and the sum over a token's experts into the grouped matmuls",
    .changed = "The first matmul reads each token in place, without a sorted copy. Each matmul "
               "applies the following step to its tiles, so its raw result is never stored. The "
               "results for a token are added in the order of their experts.",
    .never = "A grouped matmul is not fused if it has a bias, if its result has other readers, or "
             "if it is not float32.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

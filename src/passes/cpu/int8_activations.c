/* Products with weights in GGUF's types round their input to int8, as that format expects. */
#include "ops/quant/dequantize_blocks.h"
#include "passes/cpu/linear.h"
#include "passes/passes.h"

static bool multiplies_records_exactly(const dg_node *node)
{
    return dg_keeps_its_rows(node) && dg_attr_quant_type(node, "type");
}

static bool root_has_records(dg_match *match)
{
    return multiplies_records_exactly(dg_match_root(match));
}

static const dg_guard has_records = {
    NULL, root_has_records, "The weight has one of GGUF's types, and a is not rounded yet."};

static void round_rows(dg_edit *edit, const dg_match *match)
{
    dg_edit_set_attr(edit, dg_match_root(match), (dg_attr)DG_INT("quantize_a", DG_ROWS_IN_BLOCKS));
}

static bool has_quantised_weights(const dg_settings *settings, const dg_graph *graph)
{
    if (settings->weight_bits || settings->precision == DG_FLOAT32)
        return settings->weight_bits != 0;
    return dg_any_node(graph, multiplies_records_exactly);
}

static const dg_rule rules[] = {{
    .name = "round",
    .pattern = "y = Linear|GroupedLinear(a, b, ...)",
    .result = "y = Linear|GroupedLinear(a, b, ...)",
    .guards = {&has_records},
    .rewrite = round_rows,
}};

const dg_pass dg_pass_int8_activations = {
    .name = "int8-activations",
    .summary = "Multiplies weights in GGUF's types in integers, by rounding the other operand",
    .details = "It changes results, but runs by default, since such a weight is stored for this "
               "arithmetic. With the option `precision` set to float32, the same weights are "
               "multiplied in float32, at a fraction of the speed.",
    .changed = "Each 32 elements of a row become int8, with a float32 scale of their own. Their "
               "products are summed exactly, and then scaled and added up in float32.",
    .kept = "The weights. A row's bits still do not depend on the other rows.",
    .never = "Float weights, and those of DequantizeLinear.",
    .loss_is_wanted = has_quantised_weights,
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

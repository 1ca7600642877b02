/* Products round their input to int8, where their weights are stored for that. */
#include "kernels/quant/outliers.h"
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
    NULL, root_has_records, "The weight has one of GGUF's types, and a is not quantised yet."};

static void round_in_blocks(dg_edit *edit, const dg_match *match)
{
    dg_edit_set_attr(edit, dg_match_root(match), (dg_attr)DG_INT("quantize_a", DG_ROWS_IN_BLOCKS));
}

static bool has_scaled_columns(dg_match *match)
{
    const dg_node *node = dg_match_root(match);
    const dg_product_node product = dg_describe_product(node);
    const dg_type *b = dg_bound_type(match, "b"), *scales = dg_bound_type(match, "scales");

    if (!dg_match_settings(match)->weight_bits && !node->graph->model->info.has_int8_activations)
        return false;
    if (!dg_keeps_its_rows(node) || product.bits || !product.block_size || scales->rank > 1)
        return false;
    return dg_bound_type(match, "a")->dtype == DG_FLOAT32 && b->dtype == DG_INT8 &&
           scales->dtype == DG_FLOAT32 &&
           dg_right_factor(&product, b).inner <= DG_MOST_OUTLIER_DEPTH;
}

static const dg_guard scaled_columns = {
    NULL, has_scaled_columns,
    "The option `quantize` is set, or was set when the model was saved. a is float32, and b is "
    "int8 with one scale per column."};

static void round_whole_rows(dg_edit *edit, const dg_match *match)
{
    dg_edit_set_attr(edit, dg_match_root(match),
                     (dg_attr)DG_INT("quantize_a", DG_ROWS_WITH_OUTLIERS));
    dg_edit_set_attr(edit, dg_match_root(match), (dg_attr)DG_INT("block_size", 0));
}

static bool has_quantised_weights(const dg_settings *settings, const dg_graph *graph)
{
    if (settings->weight_bits || settings->precision == DG_FLOAT32)
        return settings->weight_bits != 0;
    return graph->model->info.has_int8_activations ||
           dg_any_node(graph, multiplies_records_exactly);
}

static const dg_rule rules[] = {
    {
        .name = "blocks",
        .pattern = "y = Linear|GroupedLinear(a, b, ...)",
        .result = "y = Linear|GroupedLinear(a, b, ...)",
        .guards = {&has_records},
        .rewrite = round_in_blocks,
    },
    {
        .name = "rows",
        .pattern = "y = Linear(a, b, c?, residual?, scales, ...)",
        .result = "y = Linear(a, b, c?, residual?, scales, ...)",
        .guards = {&scaled_columns},
        .rewrite = round_whole_rows,
    },
};

const dg_pass dg_pass_int8_activations = {
    .name = "int8-activations",
    .summary =
        "Quantises activations to int8, so that matmuls with quantised weights run in integers",
    .details = "This pass changes results. It runs by default for weights in GGUF's types and for "
               "those that the option `quantize` made, since both are designed for this "
               "arithmetic. If the option `precision` is float32 and `quantize` is not set, such "
               "weights are multiplied in float32 instead, at a fraction of the speed.",
    .changed = "For a weight in one of GGUF's types, each block of 32 activations in a row becomes "
               "int8 with its own scale. For a weight with one scale per column, each row of "
               "activations has one scale. That scale ignores the row's outliers, which do not fit "
               "in int8 and are multiplied separately. The integer sums are exact.",
    .kept = "The weights do not change. The result for a row still does not depend on the other "
            "rows, bit for bit.",
    .never = "The pass does not apply to float weights. It applies to a model's own "
             "DequantizeLinear only if the option `quantize` is set.",
    .loss_is_wanted = has_quantised_weights,
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

/* A weight in one of GGUF's types, before a product or a Gather. */
#include "ops/quant/dequantize_blocks.h"
#include "passes/cpu/linear.h"
#include "passes/moe/experts.h"
#include "passes/passes.h"

static bool depths_come_last(dg_match *match)
{
    const dg_node *product = dg_match_root(match);
    bool is_dense = product->op == &dg_op_linear;

    if (dg_bound_type(match, "right")->rank != (is_dense ? 2 : 3) ||
        dg_type_count(dg_bound_type(match, "b")) == 0)
        return dg_refuse(match, "the weight has shape %s",
                         dg_bound_shape_text(match, "right").text);
    if (is_dense && dg_attr_int(product, "transpose_a"))
        return dg_refuse(match, "the left operand is transposed");
    return dg_attr_int(product, is_dense ? "transpose_b" : "transpose_weight") ||
           dg_refuse(match, "the blocks run along the product's columns");
}

static const dg_guard blocks_along_k = {
    "granularity", depths_come_last,
    "The weight is [N, K], or [E, N, K] for experts. The left operand is not transposed."};

static void multiply_records(dg_edit *edit, const dg_match *match)
{
    const dg_node *root = dg_match_root(match), *right = dg_bound_node(match, "right");
    dg_node_spec spec =
        root->op == &dg_op_linear ? dg_linear_spec(root) : dg_grouped_linear_spec(root);

    spec.in[1] = dg_bound(match, "b");
    dg_spec_set_attr(&spec, *dg_get_attr(right, "type"));
    dg_spec_set_attr(&spec, (dg_attr)DG_INT("K", dg_attr_int(right, "depth")));
    dg_replace_root(edit, match, &spec);
}

static bool takes_whole_rows(dg_match *match)
{
    int rank = dg_bound_type(match, "table")->rank;
    return rank >= 2 && dg_wrap_axis(dg_attr_int(dg_match_root(match), "axis"), rank) == 0;
}

static const dg_guard whole_rows = {NULL, takes_whole_rows, "The Gather is along the first axis."};

static const dg_rule rules[] = {
    {
        .name = "weight",
        .pattern = "right = DequantizeBlocks(#b); y = Linear(a, right, ...)",
        .result = "y = Linear(a, b, ...)",
        .guards = {&blocks_along_k, &dg_guard_no_control_edges},
        .rewrite = multiply_records,
    },
    {
        .name = "experts",
        .pattern = "right = DequantizeBlocks(#b); y = GroupedMatmul|GroupedLinear(a, right, ...)",
        .result = "y = GroupedLinear(a, b, ...)",
        .guards = {&blocks_along_k, &dg_guard_no_control_edges},
        .rewrite = multiply_records,
    },
    {
        .name = "table",
        .pattern = "table = DequantizeBlocks<type=$type, depth=$depth>(#b);"
                   "y = Gather(table, indices)",
        .result = "rows = Gather(b, indices); y = DequantizeBlocks<type=$type, depth=$depth>(rows)",
        .guards = {&whole_rows, &dg_guard_no_control_edges},
    },
};

const dg_pass dg_pass_dequantize_blocks = {
    .name = "dequantize-blocks",
    .summary = "Lets a matmul or a Gather read a weight directly in one of GGUF's quantised types",
    .changed = "The weight takes as many bytes in memory as in the file. A matmul dequantises each "
               "block when it needs it, and a Gather dequantises only the rows that it selects.",
    .kept = "The arithmetic is still float32, unless int8-activations changes it later.",
    .never = "A weight whose blocks do not run along the inner dimension, K, is not fused.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

/* Products of one input with several weights: a gate and its operand, or Q, K and V. */
#include "graph/transaction.h"
#include "kernels/gemm.h"
#include "passes/fused_matmul.h"
#include "passes/passes.h"

#include <stdlib.h>
#include <string.h>

static bool transposes_weight(const dg_node *product)
{
    return dg_product_attr(product, "transpose_b")->i != 0;
}

static bool has_activation(const dg_node *product)
{
    return strcmp(dg_product_attr(product, "activation")->s, "none") != 0;
}

/* Whether it is a @ b + bias in float32, with a constant matrix and bias, and perhaps activated. */
static bool is_linear_layer(const dg_node *node)
{
    if (node->op != &dg_op_matmul && node->op != &dg_op_fused_matmul)
        return false;

    const dg_value *a = dg_input(node, DG_PRODUCT_A), *b = dg_input(node, DG_PRODUCT_B);
    const dg_value *bias = dg_input(node, DG_PRODUCT_C);
    return a->type.dtype == DG_FLOAT32 && a->type.rank >= 2 && b->constant && b->type.rank == 2 &&
           (!bias || bias->constant) && !dg_input(node, DG_PRODUCT_RESIDUAL) &&
           !dg_product_attr(node, "transpose_a")->i && dg_product_attr(node, "alpha")->f == 1 &&
           dg_product_attr(node, "beta")->f == 1;
}

static dg_node_spec spec_of_products(const dg_op_def *op, dg_node *const *products, int count)
{
    dg_node_spec spec = {
        .op = op,
        .in = {dg_input(products[0], DG_PRODUCT_A)},
        .attrs = {DG_INT("transpose_b", transposes_weight(products[0]))},
    };

    for (int i = 0; i < count; i++) {
        spec.in[1 + 2 * i] = dg_input(products[i], DG_PRODUCT_B);
        spec.in[2 + 2 * i] = dg_input(products[i], DG_PRODUCT_C);
    }
    return spec;
}

/* ---- A gate and its operand ---- */

static bool are_gate_and_operand(dg_match *match)
{
    const dg_node *gate = dg_bound_node(match, "gate"), *up = dg_bound_node(match, "up");
    return gate != up && is_linear_layer(gate) && is_linear_layer(up) && !has_activation(up);
}

static bool weights_are_alike(dg_match *match)
{
    if (transposes_weight(dg_bound_node(match, "gate")) !=
        transposes_weight(dg_bound_node(match, "up")))
        return dg_refuse(match, "only one of the weights is transposed");
    if (!dg_shapes_provably_equal(dg_bound_type(match, "b_gate"), dg_bound_type(match, "b_up")))
        return dg_refuse(match, "the weights have shapes %s and %s",
                         dg_bound_shape_text(match, "b_gate").text,
                         dg_bound_shape_text(match, "b_up").text);
    return true;
}

static const dg_guard linear_layers = {
    NULL, are_gate_and_operand,
    "Both are float32 products with a constant matrix, with no scale or residual and at most a "
    "constant bias. Only the gate has an activation."};
static const dg_guard alike_weights = {
    "alike-weights", weights_are_alike,
    "The weights have one shape, and both or neither are transposed."};

static void fuse_gate(dg_edit *edit, const dg_match *match)
{
    dg_node *pair[] = {dg_bound_node(match, "gate"), dg_bound_node(match, "up")};
    dg_node_spec spec = spec_of_products(&dg_op_gated_matmul, pair, 2);

    dg_spec_set_attr(&spec, *dg_product_attr(pair[0], "activation"));
    dg_replace_root(edit, match, &spec);
}

static const dg_rule gate_rules[] = {{
    .name = "gate",
    .pattern = "gate = MatMul|FusedMatMul(a, b_gate, ...); up = MatMul|FusedMatMul(a, b_up, ...);"
               "y = Mul(gate, up)",
    .result = "y = GatedMatMul(a, b_gate, b_up)",
    .guards = {&linear_layers, &alike_weights, &dg_guard_private, &dg_guard_no_control_edges},
    .rewrite = fuse_gate,
}};

const dg_pass dg_pass_matmul_gate = {
    .name = "matmul-gate",
    .summary = "Computes a gated linear unit, such as SwiGLU or GeGLU, in one pass",
    .changed = "GatedMatMul computes a panel of the gate, activates it, and multiplies the same "
               "panel of the other product by it. The gate never leaves the cache.",
    .kept = "Each weight as a constant of its own, so none is copied.",
    .never = "Products of different inputs, a product that is read elsewhere, and a Mul that "
             "broadcasts.",
    .rules = gate_rules,
    .n_rules = DG_COUNT(gate_rules),
};

/* ---- Products side by side ---- */

/* The products of one value that have been met, and not merged yet. */
typedef struct group {
    dg_node *products[DG_MAX_MERGED_PRODUCTS];
    int count;
} group;

/* Groups are settled before any is merged, which may replace the value that another one reads. */
typedef struct member {
    dg_node *product;
    group *group;
} member;

/* The new node takes the first one's place. It can, as the others read only constants besides. */
static void merge_group(dg_pass_run *run, group *found)
{
    dg_edit *edit = run->edit;
    int count = found->count;

    found->count = 0;
    if (count < 2 || !dg_pass_begin_rewrite(run, found->products[0], "merge"))
        return;

    dg_node_spec spec = spec_of_products(&dg_op_merged_matmul, found->products, count);
    spec.n_outputs = count;
    dg_node *merged = dg_edit_add_node(edit, &spec);
    for (int i = 0; i < count; i++) {
        dg_edit_replace(edit, found->products[i]->outputs[0], dg_output(merged, i));
        dg_edit_prune(edit, found->products[i]);
    }
}

static bool can_merge(const dg_node *node)
{
    return is_linear_layer(node) && !has_activation(node) && !dg_has_control_edges(node) &&
           !dg_node_is_dead(node);
}

static void add_to_group(dg_pass_run *run, group *found, dg_node *product)
{
    if (found->count == DG_MAX_MERGED_PRODUCTS ||
        (found->count > 0 && transposes_weight(found->products[0]) != transposes_weight(product)))
        merge_group(run, found);
    found->products[found->count++] = product;
}

static void merge_products(dg_pass_run *run)
{
    dg_graph *graph = run->edit->graph;
    group *groups = calloc((size_t)graph->n_values + 1, sizeof *groups);
    if (!dg_edit_require_memory(run->edit, groups))
        return;

    DG_LIST(member) members = {0};
    for (dg_node *node = graph->first; node; node = node->next) {
        if (!can_merge(node))
            continue;
        member found = {node, &groups[dg_input(node, DG_PRODUCT_A)->id]};
        dg_edit_require_memory(run->edit, DG_LIST_PUSH(&members, found));
    }
    for (size_t i = 0; i < members.count; i++)
        add_to_group(run, members.at[i].group, members.at[i].product);
    for (size_t i = 0; i < members.count; i++)
        merge_group(run, members.at[i].group);
    free(members.at);
    free(groups);
}

const dg_pass dg_pass_matmul_merge = {
    .name = "matmul-merge",
    .summary = "Runs up to three products of one input, such as Q, K and V, as one job",
    .changed = "MergedMatMul shares out the columns of all the products together. That fills more "
               "threads, and they wait for each other once.",
    .kept =
        "Each weight and each result as a tensor of its own, so nothing is copied. The results, "
        "bit for bit.",
    .never = "A product with a scale, an activation or a residual, one whose weight or bias is not "
             "a constant, and one that a control edge orders.",
    .run = merge_products,
};

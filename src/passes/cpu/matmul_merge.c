/* Products of one input with several weights, such as Q, K and V. */
#include "graph/transaction.h"
#include "passes/cpu/linear.h"
#include "passes/passes.h"

#include <stdlib.h>

/* The products of one value that have been met, and not merged yet. */
typedef struct group {
    dg_node *products[DG_MAX_PRODUCTS];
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

    dg_node_spec spec = dg_spec_of_layers(found->products, count);
    spec.n_outputs = count;
    dg_node *merged = dg_edit_add_node(edit, &spec);
    for (int i = 0; i < count; i++) {
        dg_edit_replace(edit, found->products[i]->outputs[0], dg_output(merged, i));
        dg_edit_prune(edit, found->products[i]);
    }
}

static bool can_merge(const dg_node *node)
{
    return dg_is_linear_layer(node) && !dg_steps_of(node) && !dg_has_control_edges(node) &&
           !dg_node_is_dead(node);
}

static void add_to_group(dg_pass_run *run, group *found, dg_node *product)
{
    if (found->count == DG_MAX_PRODUCTS ||
        (found->count > 0 && !dg_layers_are_alike(found->products[0], product)))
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
    .summary = "Runs up to three matmuls of the same input, such as Q, K and V, as one job",
    .changed = "One Linear divides the columns of all the matmuls among the threads. That keeps "
               "more threads busy, and they synchronise only once.",
    .kept = "Each weight and each result stays a separate tensor, so nothing is copied. The "
            "results are the same bit for bit.",
    .never = "A matmul is not merged if it has a scale, fused elementwise steps or a control edge, "
             "or if its weight or bias is not a constant. Nor are matmuls whose weights differ in "
             "axis order or block size.",
    .run = merge_products,
};

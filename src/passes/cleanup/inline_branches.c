/* An If whose condition is known. */
#include "graph/transaction.h"
#include "ops/ops.h"
#include "passes/passes.h"

#include <stdlib.h>

static bool orders_a_node(const dg_graph *graph)
{
    for (const dg_node *node = graph->first; node; node = node->next) {
        if (dg_has_control_edges(node))
            return true;
    }
    return false;
}

/* NULL unless the node is an If that can be replaced. */
static const dg_graph *branch_taken(const dg_node *node)
{
    if (node->op != &dg_op_if || dg_has_control_edges(node) || dg_node_is_dead(node))
        return NULL;

    const dg_ints *condition = &dg_input(node, 0)->ints;
    if (!dg_ints_are_numbers(condition))
        return NULL;
    const dg_graph *branch =
        dg_get_attr(node, condition->at[0] ? "then_branch" : "else_branch")->graph;
    return orders_a_node(branch) ? NULL : branch;
}

/* `copies` holds the outer value for each of the branch's, by id. */
static dg_value *outer_value(dg_edit *edit, dg_value **copies, const dg_value *inner)
{
    if (!inner)
        return NULL;

    dg_value **copy = &copies[inner->id];
    if (!*copy && inner->constant) {
        *copy = dg_edit_constant(edit, inner->constant);
        if (*copy)
            (*copy)->name = inner->name;
    }
    return *copy;
}

static void copy_node(dg_edit *edit, dg_value **copies, const dg_node *node)
{
    dg_node *copy = dg_edit_add_copy(edit, node);

    for (int i = 0; copy && i < node->n_inputs; i++)
        dg_edit_set_input(edit, copy, i, outer_value(edit, copies, dg_input(node, i)));
    for (int i = 0; copy && i < node->n_outputs; i++)
        copies[node->outputs[i]->id] = copy->outputs[i];
}

static void replace_by_branch(dg_edit *edit, dg_node *node, const dg_graph *branch)
{
    dg_value **copies = calloc((size_t)branch->n_values + 1, sizeof(dg_value *));
    if (!dg_edit_require_memory(edit, copies))
        return;

    for (int i = 0; i < branch->n_inputs; i++)
        copies[branch->inputs[i].value->id] = dg_input(node, 1 + i);
    for (const dg_node *inner = branch->first; inner; inner = inner->next)
        copy_node(edit, copies, inner);
    dg_edit_settle(edit);
    for (int i = 0; i < node->n_outputs; i++)
        dg_edit_replace(edit, node->outputs[i],
                        outer_value(edit, copies, branch->outputs[i].use.value));
    free(copies);
}

/* Nothing is pruned on the way, so the walk can go on at the first node of an inlined branch. */
static bool inline_all(dg_pass_run *run)
{
    dg_edit *edit = run->edit;
    bool has_inlined = false;

    for (dg_node *node = edit->graph->first; node && edit->status == DG_OK;) {
        if (has_inlined) /* a rank that is known now may decide the next condition */
            dg_edit_infer(edit, node);

        const dg_graph *branch = branch_taken(node);
        dg_node *before = node;
        if (branch && dg_pass_begin_rewrite(run, node, "known-condition")) {
            before = node->previous;
            replace_by_branch(edit, node, branch);
            has_inlined = true;
        }
        node = before ? before->next : edit->graph->first;
    }
    return has_inlined;
}

static void inline_branches(dg_pass_run *run)
{
    if (!inline_all(run))
        return;
    for (dg_node *node = run->edit->graph->first; node; node = node->next)
        dg_edit_prune(run->edit, node);
}

const dg_pass dg_pass_inline_branches = {
    .name = "inline-branches",
    .summary = "Replaces an If whose condition is known with the branch that it takes",
    .details = "The condition must be a constant, or follow from the shapes. TorchScript exports a "
               "squeeze as such an If, and until it is inlined, the ranks of the tensors after it "
               "are unknown.",
    .changed = "The nodes of the taken branch move into the enclosing graph. The other branch is "
               "removed, with the weights that only it read.",
    .kept = "The branch's nodes keep their names.",
    .never = "An If stays if it or a node of its branch has a control edge. It also stays if its "
             "condition is an input with a default value, which the caller may override.",
    .run = inline_branches,
};

/* Removes the nodes whose results nothing reads. */
#include "passes/passes.h"

static void remove_dead_code(dg_pass_run *run)
{
    dg_node *next;

    /* Pruning reaches only backwards, so the next node survives it. */
    for (dg_node *node = run->edit->graph->first; node; node = next) {
        next = node->next;
        if (!dg_node_is_dead(node))
            continue;
        if (!dg_pass_begin_rewrite(run, node, "unread"))
            return;
        dg_edit_prune(run->edit, node);
    }
}

const dg_pass dg_pass_dead_code = {
    .name = "dead-code",
    .summary = "Removes the nodes whose results nothing reads",
    .changed = "A node is removed if none of its results is read by a node or is an output of the "
               "graph. The nodes that fed only that node are removed with it.",
    .kept = "The graph keeps all its inputs, even those that nothing reads any more.",
    .never = "A node with a control edge is never removed.",
    .run = remove_dead_code,
};

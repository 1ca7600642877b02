/* Checks a graph's structure, after a pass has changed it. */
#include "graph/op.h"

/* Each of these gives what is wrong, or NULL. */

static const char *check_use(const dg_graph *graph, const dg_use *use)
{
    const dg_value *value = use->value;
    if (!value)
        return NULL;

    if ((use->previous ? use->previous->next : value->uses) != use ||
        (use->next && (use->next->previous != use || use->next->value != value)))
        return "an edge is missing from its value's list of uses";
    if (value->producer && (value->producer->removed || value->producer->graph != graph))
        return "it reads the output of a node that is not in the graph";
    return NULL;
}

static const char *check_output(const dg_node *node, int port)
{
    const dg_value *value = node->outputs[port];

    if (value->producer != node || value->port != port)
        return "an output names another producer";
    for (const dg_use *use = value->uses; use; use = use->next) {
        if (use->node && (use->node->removed || &use->node->inputs[use->index] != use))
            return "an output is read by a node that is not in the graph";
    }
    return NULL;
}

static const char *check_node(const dg_graph *graph, const dg_node *node)
{
    const char *fault = NULL;

    if (node->removed || node->graph != graph ||
        (node->next ? node->next->previous : graph->last) != node)
        return "it is not linked into the graph";
    for (int i = 0; !fault && i < node->n_inputs; i++)
        fault = check_use(graph, &node->inputs[i]);
    for (int i = 0; !fault && i < node->n_outputs; i++)
        fault = check_output(node, i);
    for (int i = 0; !fault && i < node->runs_after.count; i++) {
        if (node->runs_after.at[i]->removed)
            fault = "a control edge comes from a removed node";
    }
    return fault;
}

dg_status dg_graph_verify(const dg_graph *graph, dg_error *err)
{
    int64_t unmatched_control_edges = 0;

    for (const dg_node *node = graph->first; node; node = node->next) {
        const char *fault = check_node(graph, node);
        if (fault)
            return dg_node_fail(err, DG_ERR_INTERNAL, node, "%s", fault);
        unmatched_control_edges += node->runs_after.count - node->runs_before.count;
    }
    if (unmatched_control_edges != 0)
        return dg_fail(err, DG_ERR_INTERNAL, "a control edge is known at one end only");

    for (int i = 0; i < graph->n_outputs; i++) {
        const dg_graph_output *output = &graph->outputs[i];
        const char *fault = output->use.value ? check_use(graph, &output->use) : "it has no value";
        if (fault)
            return dg_fail(err, DG_ERR_INTERNAL, "output \"%s\": %s", output->name, fault);
    }
    return DG_OK;
}

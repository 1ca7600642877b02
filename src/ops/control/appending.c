#include "ops/control/appending.h"

#include "graph/subgraphs.h"
#include "ops/ops.h"

enum { NO_OUTPUT = -1 };

static int follow_appends(const dg_graph *graph, int input);

/* The output of the node that continues the sequence at this input. */
static int follow_node(const dg_node *node, int input)
{
    if (node->op == &dg_op_identity || (node->op == &dg_op_sequence_insert && !dg_input(node, 2)))
        return 0;
    if (node->op == &dg_op_if && input > 0 && dg_subgraph(node, 1)) {
        int output = follow_appends(dg_subgraph(node, 0), input - 1);
        return output == follow_appends(dg_subgraph(node, 1), input - 1) ? output : NO_OUTPUT;
    }
    /* A Loop has two inputs before those that it carries, and its body one such output. */
    if (node->op == &dg_op_loop && input >= 2 && input < dg_count_own_inputs(node) &&
        dg_subgraph(node, 0) && dg_only_appends(dg_subgraph(node, 0), input, input - 1))
        return input - 2;
    return NO_OUTPUT;
}

/* The nodes may not have been checked yet. */
static int follow_appends(const dg_graph *graph, int input)
{
    const dg_value *value = input < graph->n_inputs ? graph->inputs[input].value : NULL;

    while (value && dg_has_one_use(value)) {
        const dg_use *use = value->uses;
        if (!use->node)
            return use->index;
        int output = follow_node(use->node, use->index);
        value = output == NO_OUTPUT ? NULL : dg_output(use->node, output);
    }
    return NO_OUTPUT;
}

bool dg_only_appends(const dg_graph *graph, int input, int output)
{
    return follow_appends(graph, input) == output;
}

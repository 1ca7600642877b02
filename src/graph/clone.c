/* Copying a graph, with its subgraphs. */
#include "graph/model.h"

#include <stdlib.h>

struct cloner {
    dg_graph *graph;
    dg_value **values; /* by the original's id */
};

static void copy_facts(dg_value *copy, const dg_value *value)
{
    copy->name = value->name;
    copy->type = value->type;
    copy->ints = value->ints;
    copy->declared = value->declared;
    copy->constant = value->constant;
}

/* An input or a constant is made when it is first met; a node's output exists already. */
static dg_value *clone_value(struct cloner *cloner, const dg_value *value)
{
    dg_value **copy = &cloner->values[value->id];
    if (!*copy) {
        *copy = dg_value_create(cloner->graph, value->name);
        if (*copy)
            copy_facts(*copy, value);
    }
    return *copy;
}

static bool clone_attrs(dg_node *copy, const dg_node *node)
{
    copy->n_attrs = node->n_attrs;
    copy->attrs = dg_arena_copy(&copy->graph->model->arena, node->attrs, (size_t)node->n_attrs,
                                sizeof *node->attrs);
    for (int i = 0; copy->attrs && i < node->n_attrs; i++) {
        if (node->attrs[i].kind != DG_ATTR_GRAPH)
            continue;
        copy->attrs[i].graph = dg_graph_clone_into(copy->graph->model, node->attrs[i].graph);
        if (!copy->attrs[i].graph)
            return false;
    }
    return copy->attrs;
}

static bool clone_node(struct cloner *cloner, const dg_node *node)
{
    dg_node *copy =
        dg_node_create(cloner->graph, node->op, node->name, node->n_inputs, node->n_outputs);
    if (!copy || !clone_attrs(copy, node))
        return false;

    copy->made_by = node->made_by;
    copy->part_of = node->part_of;
    copy->stream = node->stream;
    copy->opset = node->opset;
    copy->n_captured = node->n_captured;
    for (int i = 0; i < node->n_outputs; i++) {
        copy_facts(copy->outputs[i], node->outputs[i]);
        cloner->values[node->outputs[i]->id] = copy->outputs[i];
    }
    dg_node_append(copy);
    return true;
}

/* Every node has an output, so that is the way to its copy. */
static dg_node *copy_of(const struct cloner *cloner, const dg_node *node)
{
    return cloner->values[node->outputs[0]->id]->producer;
}

static bool clone_edges(struct cloner *cloner, const dg_node *node)
{
    dg_node *copy = copy_of(cloner, node);

    for (int i = 0; i < node->n_inputs; i++) {
        const dg_use *use = &node->inputs[i];
        if (use->value && !clone_value(cloner, use->value))
            return false;
        dg_node_connect(copy, i, use->value ? cloner->values[use->value->id] : NULL);
        copy->inputs[i].mark = use->mark;
    }
    for (int i = 0; i < node->runs_after.count; i++) {
        if (!dg_node_add_control_edge(copy_of(cloner, node->runs_after.at[i]), copy))
            return false;
    }
    return true;
}

static bool clone_boundary(struct cloner *cloner, const dg_graph *graph)
{
    cloner->graph->is_subgraph = graph->is_subgraph;
    cloner->graph->ignores_outer_shapes = graph->ignores_outer_shapes;
    for (int i = 0; i < graph->n_inputs; i++) {
        dg_value *value = clone_value(cloner, graph->inputs[i].value);
        if (!value)
            return false;
        cloner->graph->inputs[i] = graph->inputs[i];
        cloner->graph->inputs[i].value = value;
    }
    for (int i = 0; i < graph->n_outputs; i++) {
        dg_value *value = clone_value(cloner, graph->outputs[i].use.value);
        if (!value)
            return false;
        dg_graph_set_output(cloner->graph, i, graph->outputs[i].name, value);
        cloner->graph->outputs[i].declared = graph->outputs[i].declared;
    }
    return true;
}

dg_graph *dg_graph_clone_into(dg_model *model, const dg_graph *graph)
{
    struct cloner cloner = {
        .graph = dg_graph_create(model, graph->name, graph->n_inputs, graph->n_outputs),
        .values = calloc((size_t)graph->n_values + 1, sizeof(dg_value *)),
    };
    bool ok = cloner.graph && cloner.values;

    for (const dg_node *node = graph->first; ok && node; node = node->next)
        ok = clone_node(&cloner, node);
    for (const dg_node *node = graph->first; ok && node; node = node->next)
        ok = clone_edges(&cloner, node);
    ok = ok && clone_boundary(&cloner, graph);

    free(cloner.values);
    return ok ? cloner.graph : NULL;
}

dg_graph *dg_graph_clone(const dg_graph *graph)
{
    return dg_graph_clone_into(graph->model, graph);
}

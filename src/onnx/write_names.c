/* Gives everything that is written a name of its own. */
#include "onnx/writer.h"

/* A map of names holds, for each, the last suffix that was tried after it. */
static bool reserve(dg_writer *writer, dg_map *taken, const char *name)
{
    int *last_suffix = dg_arena_alloc(&writer->arena, 1, sizeof *last_suffix);
    return last_suffix && dg_map_put_name(taken, name, last_suffix);
}

static bool make_unique(dg_writer *writer, dg_map *taken, const char *label, const char **name)
{
    if (!label || !label[0])
        label = "unnamed";

    int *last_suffix = dg_map_get_name(taken, label);
    *name = label;
    while (*name && dg_map_get_name(taken, *name))
        *name = dg_arena_printf(&writer->arena, "%s_%d", label, ++*last_suffix);
    return *name && reserve(writer, taken, *name);
}

static bool name_value(dg_writer *writer, const dg_value *value, dg_graph_names *names)
{
    const char **name = &names->values[value->id];
    return *name || make_unique(writer, &writer->value_names, value->name, name);
}

static bool name_inputs(dg_writer *writer, const dg_graph *graph, const dg_node *owner,
                        const dg_graph_names *outer, dg_graph_names *names)
{
    for (int back = 1; owner && back <= owner->n_captured; back++) {
        const dg_value *captured = dg_input(owner, owner->n_inputs - back);
        names->values[graph->inputs[graph->n_inputs - back].value->id] =
            outer->values[captured->id];
    }
    for (int i = 0; i < graph->n_inputs; i++) {
        if (!name_value(writer, graph->inputs[i].value, names))
            return false;
    }
    return true;
}

/* An output gives its name to the node's result that feeds it. Any other value is copied. */
static bool name_output(dg_writer *writer, const dg_graph_output *output, dg_graph_names *names)
{
    const dg_value *value = output->use.value;
    const char **name = &names->outputs[output->use.index];

    /* The main graph is named first, so the model itself lists this name as an input or twice. */
    if (names->is_main && dg_map_get_name(&writer->value_names, output->name)) {
        *name = output->name;
        return true;
    }
    if (!make_unique(writer, &writer->value_names, output->name, name))
        return false;

    if (value->producer && !names->values[value->id])
        names->values[value->id] = *name;
    else
        names->copiers[output->use.index] = *name;
    return true;
}

const char *dg_weight_name(const dg_writer *writer, const dg_value *value)
{
    return dg_map_get(&writer->weight_names, &value->constant, sizeof(dg_constant *));
}

/* A large one belongs to the main graph, where every subgraph can read it. */
static bool name_constant(dg_writer *writer, const dg_value *value, dg_graph_names *names)
{
    if (!value || !value->constant || names->values[value->id])
        return true;

    const char **name = &names->values[value->id];
    bool is_large = dg_type_bytes(&value->type) > DG_SMALL_CONSTANT_BYTES;
    *name = dg_weight_name(writer, value);
    if (*name)
        return true;
    if (!name_value(writer, value, names))
        return false;
    if (is_large &&
        !dg_map_put(&writer->weight_names, &value->constant, sizeof(dg_constant *), (void *)*name))
        return false;
    if (is_large && !names->is_main)
        return DG_LIST_PUSH(&writer->inner_weights, value);
    names->constants[names->n_constants++] = value;
    return true;
}

static bool name_node(dg_writer *writer, const dg_node *node, dg_graph_names *names)
{
    bool named =
        make_unique(writer, &writer->node_names, node->name, &names->nodes[node->outputs[0]->id]);

    for (int i = 0; named && i < node->n_inputs; i++)
        named = name_constant(writer, dg_input(node, i), names);
    for (int i = 0; named && i < node->n_outputs; i++)
        named = name_value(writer, node->outputs[i], names);
    return named;
}

static bool name_copy(dg_writer *writer, const dg_graph_output *output, dg_graph_names *names)
{
    const char **copier = &names->copiers[output->use.index];
    return !*copier || (name_constant(writer, output->use.value, names) &&
                        make_unique(writer, &writer->node_names, *copier, copier));
}

bool dg_name_graph(dg_writer *writer, const dg_graph *graph, const dg_node *owner,
                   const dg_graph_names *outer, dg_graph_names *names)
{
    dg_arena *arena = &writer->arena;
    *names = (dg_graph_names){
        .is_main = !owner,
        .values = dg_arena_alloc(arena, (size_t)graph->n_values, sizeof(char *)),
        .nodes = dg_arena_alloc(arena, (size_t)graph->n_values, sizeof(char *)),
        .outputs = dg_arena_alloc(arena, (size_t)graph->n_outputs, sizeof(char *)),
        .copiers = dg_arena_alloc(arena, (size_t)graph->n_outputs, sizeof(char *)),
        .constants = dg_arena_alloc(arena, (size_t)graph->n_values, sizeof(dg_value *)),
    };
    bool named = names->values && names->nodes && names->outputs && names->copiers &&
                 names->constants && name_inputs(writer, graph, owner, outer, names);

    for (int i = 0; named && i < graph->n_outputs; i++)
        named = name_output(writer, &graph->outputs[i], names);
    for (const dg_node *node = graph->first; named && node; node = node->next)
        named = name_node(writer, node, names);
    for (int i = 0; named && i < graph->n_outputs; i++)
        named = name_copy(writer, &graph->outputs[i], names);
    return named;
}

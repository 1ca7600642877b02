#include "graph/graph.h"

#include "graph/model.h"
#include "graph/op.h"
#include "graph/stream.h"
#include "tensor/element.h"

/* ---- Looking ---- */

dg_value *dg_output(const dg_node *node, int index)
{
    return node && index < node->n_outputs ? node->outputs[index] : NULL;
}

bool dg_produced_by(const dg_value *value, const dg_op_def *op)
{
    return value && value->producer && value->producer->op == op;
}

bool dg_has_one_use(const dg_value *value)
{
    return value->uses && !value->uses->next;
}

bool dg_is_graph_output(const dg_value *value)
{
    for (const dg_use *use = value->uses; use; use = use->next) {
        if (!use->node)
            return true;
    }
    return false;
}

bool dg_has_control_edges(const dg_node *node)
{
    return node->runs_after.count > 0 || node->runs_before.count > 0;
}

bool dg_node_is_dead(const dg_node *node)
{
    for (int i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i]->uses)
            return false;
    }
    return !dg_has_control_edges(node);
}

int dg_count_nodes(const dg_graph *graph)
{
    int count = 0;
    for (const dg_node *node = graph->first; node; node = node->next)
        count++;
    return count;
}

const dg_tensor *dg_value_tensor(const dg_value *value)
{
    if (!value || !value->constant || !value->constant->tensor.data)
        return NULL;
    return &value->constant->tensor;
}

bool dg_value_scalar(const dg_value *value, double *scalar)
{
    const dg_tensor *tensor = dg_value_tensor(value);
    if (!tensor || dg_type_count(&tensor->type) != 1 ||
        !dg_dtype_in(tensor->type.dtype, DG_TYPES_ORDINARY))
        return false;
    *scalar = dg_load_double(tensor->type.dtype, tensor->data, 0);
    return true;
}

bool dg_type_holds_ints(const dg_type *type)
{
    dg_dtype_set followed = (DG_TYPES_INTEGER | DG_TYPE(DG_BOOL)) & ~DG_TYPE(DG_UINT64);
    return dg_dtype_in(type->dtype, followed) && dg_type_is_static(type) &&
           dg_type_count(type) <= DG_MAX_INTS && !dg_format_is_tiled(type->format);
}

bool dg_ints_are_numbers(const dg_ints *ints)
{
    if (!ints || !ints->known)
        return false;
    for (int i = 0; i < ints->count; i++) {
        if (!dg_dim_is_number(ints->at[i]))
            return false;
    }
    return true;
}

dg_ints dg_ints_of_tensor(const dg_tensor *tensor)
{
    if (!tensor->data || tensor->packed || !dg_type_holds_ints(&tensor->type))
        return (dg_ints){0};

    dg_ints ints = {.known = true, .count = (int)dg_type_count(&tensor->type)};
    for (int i = 0; i < ints.count; i++) {
        int64_t element = dg_load_int(tensor->type.dtype, tensor->data, i);
        ints.at[i] = dg_dim_is_number(element) ? element : DG_DIM_UNKNOWN;
    }
    return ints;
}

void dg_ints_store(const dg_ints *ints, dg_dtype dtype, void *data)
{
    for (int i = 0; i < ints->count; i++)
        dg_store_int(dtype, data, i, ints->at[i]);
}

const dg_op_def *dg_op_as_written(const dg_node *node)
{
    return node->part_of ? node->part_of : node->op;
}

dg_status dg_node_blame(dg_error *err, const dg_node *node)
{
    const char *op = dg_op_as_written(node)->name;

    if (!node->name[0]) /* it runs alone, outside any model */
        return dg_fail_within(err, "%s", op);
    return dg_fail_within(err, "node \"%s\" (%s)", node->name, op);
}

dg_status dg_node_fail(dg_error *err, dg_status status, const dg_node *node, const char *format,
                       ...)
{
    va_list args;
    va_start(args, format);
    dg_vfail(err, status, format, args);
    va_end(args);
    return dg_node_blame(err, node);
}

/* ---- Building ---- */

void dg_use_move(dg_use *use, dg_value *value)
{
    if (use->value) {
        *(use->previous ? &use->previous->next : &use->value->uses) = use->next;
        if (use->next)
            use->next->previous = use->previous;
    }
    use->value = value;
    use->previous = NULL;
    use->next = value ? value->uses : NULL;
    if (use->next)
        use->next->previous = use;
    if (value)
        value->uses = use;
}

dg_graph *dg_graph_create(dg_model *model, const char *name, int n_inputs, int n_outputs)
{
    dg_graph *graph = dg_arena_alloc(&model->arena, 1, sizeof *graph);
    if (!graph)
        return NULL;

    *graph = (dg_graph){
        .model = model,
        .name = name,
        .inputs = dg_arena_alloc(&model->arena, (size_t)n_inputs, sizeof *graph->inputs),
        .n_inputs = n_inputs,
        .outputs = dg_arena_alloc(&model->arena, (size_t)n_outputs, sizeof *graph->outputs),
        .n_outputs = n_outputs,
    };
    return graph->inputs && graph->outputs ? graph : NULL;
}

void dg_graph_set_output(dg_graph *graph, int index, const char *name, dg_value *value)
{
    graph->outputs[index].name = name;
    graph->outputs[index].use.index = index;
    dg_use_move(&graph->outputs[index].use, value);
}

dg_value *dg_value_create(dg_graph *graph, const char *name)
{
    dg_value *value = dg_arena_alloc(&graph->model->arena, 1, sizeof *value);
    if (value) {
        value->name = name;
        value->type.rank = DG_RANK_UNKNOWN;
        value->id = graph->n_values++;
    }
    return value;
}

dg_value *dg_value_of_constant(dg_graph *graph, const char *name, dg_constant *constant)
{
    dg_value *value = constant ? dg_value_create(graph, name) : NULL;
    if (value) {
        value->constant = constant;
        value->type = constant->tensor.type;
        value->ints = dg_ints_of_tensor(&constant->tensor);
    }
    return value;
}

dg_use *dg_uses_create(dg_node *node, int count)
{
    dg_use *uses = dg_arena_alloc(&node->graph->model->arena, (size_t)count, sizeof *uses);
    for (int i = 0; uses && i < count; i++)
        uses[i] = (dg_use){.node = node, .index = i};
    return uses;
}

dg_node *dg_node_create(dg_graph *graph, const dg_op_def *op, const char *name, int n_inputs,
                        int n_outputs)
{
    dg_arena *arena = &graph->model->arena;
    dg_node *node = dg_arena_alloc(arena, 1, sizeof *node);
    if (!node)
        return NULL;

    *node = (dg_node){
        .op = op, .name = name, .n_inputs = n_inputs, .n_outputs = n_outputs, .graph = graph};
    node->inputs = dg_uses_create(node, n_inputs);
    node->outputs = dg_arena_alloc(arena, (size_t)n_outputs, sizeof(dg_value *));
    if (!node->inputs || !node->outputs || !dg_stream_attach(node))
        return NULL;

    for (int i = 0; i < n_outputs; i++) {
        node->outputs[i] = dg_value_create(graph, name);
        if (!node->outputs[i])
            return NULL;
        node->outputs[i]->producer = node;
        node->outputs[i]->port = i;
    }
    return node;
}

void dg_node_insert(dg_node *node, dg_node *next)
{
    dg_graph *graph = node->graph;

    node->next = next;
    node->previous = next ? next->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(next ? &next->previous : &graph->last) = node;
    if (next)
        node->position = next->position;
    else
        node->position = node->previous ? node->previous->position + 1 : 0;
}

void dg_node_append(dg_node *node)
{
    dg_node_insert(node, NULL);
}

void dg_node_connect(dg_node *node, int index, dg_value *value)
{
    dg_use_move(&node->inputs[index], value);
}

/* The array doubles whenever its count is a power of two. It is only ever appended to, or replaced,
 * so restoring the list's two fields undoes a change. */
static bool push_node(dg_node_list *list, dg_node *node)
{
    size_t count = (size_t)list->count;

    if ((count & (count - 1)) == 0) {
        dg_node **grown =
            dg_arena_alloc(&node->graph->model->arena, count ? 2 * count : 1, sizeof(dg_node *));
        if (!grown)
            return false;
        for (size_t i = 0; i < count; i++)
            grown[i] = list->at[i];
        list->at = grown;
    }
    list->at[list->count++] = node;
    return true;
}

bool dg_node_add_control_edge(dg_node *before, dg_node *after)
{
    return push_node(&before->runs_before, after) && push_node(&after->runs_after, before);
}

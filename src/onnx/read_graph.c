/* A graph, in two steps so that nodes may come in any order: first every name is defined, then
 * every use is connected. */
#include "onnx/reader.h"

#include <stdlib.h>
#include <string.h>

/* The names that a node's subgraphs read but do not define. */
typedef struct capture_set {
    DG_LIST(dg_span) names;
    dg_map seen;
} capture_set;

typedef struct graph_scope {
    dg_reader *reader;
    dg_span message;
    dg_graph *graph;
    dg_map values;         /* by name */
    capture_set *captures; /* NULL in the main graph */
    dg_map captured;       /* those of `values` that stand for outer ones */
    dg_read_node *nodes;
    int n_nodes;
} graph_scope;

static dg_status read_graph(graph_scope *scope);

/* ---- Names ---- */

static dg_value *find(const graph_scope *scope, dg_span name)
{
    return name.size ? dg_map_get(&scope->values, name.bytes, name.size) : NULL;
}

/* `value` is NULL if memory was short. */
static dg_status define(graph_scope *scope, dg_span name, dg_value *value)
{
    dg_reader *reader = scope->reader;
    if (!name.size)
        return dg_fail(reader->err, DG_ERR_MODEL, "it has no name");
    if (find(scope, name))
        return dg_fail(reader->err, DG_ERR_MODEL, "\"%s\" is defined twice",
                       dg_reader_label(reader, name));

    if (value)
        value->name = dg_span_text(name, &reader->model->arena);
    if (!value || !value->name || !dg_map_put(&scope->values, name.bytes, name.size, value))
        return dg_out_of_memory(reader->err);
    return DG_OK;
}

static bool capture(capture_set *captures, dg_span name)
{
    return dg_map_get(&captures->seen, name.bytes, name.size) ||
           (dg_map_put(&captures->seen, name.bytes, name.size, captures) &&
            DG_LIST_PUSH(&captures->names, name));
}

/* In a subgraph, a name that it lacks is left for the graph around it to find. */
static dg_status resolve(graph_scope *scope, dg_span name, dg_value **value)
{
    *value = find(scope, name);
    if (*value)
        return DG_OK;
    if (!scope->captures || !name.size)
        return dg_fail(scope->reader->err, DG_ERR_MODEL,
                       "\"%s\" is not defined by any input, initializer or node",
                       dg_reader_label(scope->reader, name));

    *value = dg_value_create(scope->graph, "");
    if (!capture(scope->captures, name) ||
        !dg_map_put(&scope->captured, name.bytes, name.size, *value))
        return dg_out_of_memory(scope->reader->err);
    return define(scope, name, *value);
}

/* ---- Inputs, initializers and outputs ---- */

static dg_status read_initializer(graph_scope *scope, dg_span tensor)
{
    dg_constant *constant;
    if (dg_read_tensor(scope->reader, tensor, &constant))
        return scope->reader->err->status;
    return define(scope, dg_wire_span(tensor, TENSOR_NAME),
                  dg_value_of_constant(scope->graph, "", constant));
}

static dg_status refuse_sparse_initializer(graph_scope *scope, dg_span sparse)
{
    dg_span name = dg_wire_span(dg_wire_span(sparse, SPARSE_VALUES), TENSOR_NAME);
    return dg_fail(scope->reader->err, DG_ERR_UNSUPPORTED,
                   "initializer \"%s\": sparse tensors are not supported",
                   dg_reader_label(scope->reader, name));
}

static dg_status check_fallback(const dg_graph_input *input, const dg_reader *reader)
{
    const dg_type *declared = &input->value->type;
    const dg_type *given = &input->fallback->tensor.type;

    if (given->dtype == declared->dtype && dg_formats_equal(given, declared) &&
        !dg_shapes_provably_differ(given, declared))
        return DG_OK;
    return dg_fail(reader->err, DG_ERR_MODEL, "it is %s, but its initializer is %s",
                   dg_type_text(reader->model->symbols, declared).text,
                   dg_type_text(NULL, given).text);
}

static dg_status read_input(graph_scope *scope, dg_span value_info)
{
    dg_reader *reader = scope->reader;
    dg_span name = dg_wire_span(value_info, VALUE_NAME);
    const dg_value *initializer = find(scope, name);
    dg_constant *fallback = initializer ? initializer->constant : NULL;

    /* Before IR version 4, every initializer had to be listed as an input. */
    if (fallback && reader->ir_version < 4)
        return DG_OK;
    if (fallback && !dg_map_put(&scope->values, name.bytes, name.size, NULL))
        return dg_out_of_memory(reader->err);

    dg_graph_input *input = &scope->graph->inputs[scope->graph->n_inputs++];
    *input = (dg_graph_input){dg_value_create(scope->graph, ""), fallback};
    /* A subgraph's inputs get their types from its node. */
    bool has_type = !scope->captures || dg_wire_span(value_info, VALUE_TYPE).size > 0;
    if (define(scope, name, input->value) ||
        (has_type && dg_read_input_type(reader, value_info, &input->value->type)))
        return reader->err->status;
    return fallback ? check_fallback(input, reader) : DG_OK;
}

static dg_status read_output(graph_scope *scope, dg_span value_info)
{
    dg_graph *graph = scope->graph;
    dg_value *value;

    if (resolve(scope, dg_wire_span(value_info, VALUE_NAME), &value))
        return scope->reader->err->status;
    int index = graph->n_outputs++;
    dg_graph_set_output(graph, index, value->name, value);
    if (dg_read_declared_type(scope->reader, value_info, &graph->outputs[index].declared))
        return scope->reader->err->status;
    if (!value->declared)
        value->declared = graph->outputs[index].declared;
    return DG_OK;
}

static dg_status read_hint(graph_scope *scope, dg_span value_info)
{
    dg_value *value = find(scope, dg_wire_span(value_info, VALUE_NAME));
    return value ? dg_read_declared_type(scope->reader, value_info, &value->declared) : DG_OK;
}

/* Reads every entry of one of the graph's lists. A failure gets the entry's kind and name. */
static dg_status read_each(graph_scope *scope, uint32_t list, const char *kind, uint32_t name_field,
                           dg_status (*read_entry)(graph_scope *scope, dg_span entry))
{
    for (dg_repeated entry = dg_wire_spans(scope->message, list); dg_wire_next(&entry);) {
        if (read_entry(scope, entry.span))
            return dg_fail_within(
                scope->reader->err, "%s \"%s\"", kind,
                dg_reader_label(scope->reader, dg_wire_span(entry.span, name_field)));
    }
    return DG_OK;
}

/* ---- Attributes and subgraphs ---- */

/* A node's attributes, until the node can be made: its subgraphs decide how many inputs it has. */
typedef struct attr_list {
    dg_attr at[DG_MAX_ATTRS];
    graph_scope subgraphs[DG_MAX_ATTRS]; /* zeroed for other kinds */
    int count;
    capture_set captures;
} attr_list;

static dg_status add_attr(dg_reader *reader, dg_span attribute, attr_list *attrs)
{
    if (attrs->count == DG_MAX_ATTRS)
        return dg_fail(reader->err, DG_ERR_MODEL, "it has more than %d attributes", DG_MAX_ATTRS);

    int index = attrs->count++;
    dg_attr *attr = &attrs->at[index];
    if (dg_read_attr(reader, attribute, attr))
        return reader->err->status;
    for (int i = 0; i < index; i++) {
        if (strcmp(attrs->at[i].name, attr->name) == 0)
            return dg_fail(reader->err, DG_ERR_MODEL, "attribute \"%s\" is given twice",
                           attr->name);
    }
    if (attr->kind != DG_ATTR_GRAPH)
        return DG_OK;

    graph_scope *subgraph = &attrs->subgraphs[index];
    *subgraph = (graph_scope){reader, dg_wire_span(attribute, ATTRIBUTE_GRAPH),
                              .captures = &attrs->captures};
    dg_status status = read_graph(subgraph);
    attr->graph = subgraph->graph;
    return status;
}

/* Makes every captured name a last input of the subgraph, also those that only a sibling reads. */
static dg_status close_subgraph(graph_scope *scope)
{
    dg_graph *graph = scope->graph;
    dg_arena *arena = &scope->reader->model->arena;
    size_t n_captured = scope->captures->names.count;
    dg_graph_input *inputs =
        dg_arena_alloc(arena, (size_t)graph->n_inputs + n_captured, sizeof *inputs);
    if (!inputs)
        return dg_out_of_memory(scope->reader->err);

    graph->is_subgraph = true;
    memcpy(inputs, graph->inputs, (size_t)graph->n_inputs * sizeof *inputs);
    graph->inputs = inputs;
    for (size_t i = 0; i < n_captured; i++) {
        dg_span name = scope->captures->names.at[i];
        dg_value *value = dg_map_get(&scope->captured, name.bytes, name.size);
        if (!value) {
            const char *text = dg_span_text(name, arena);
            value = text ? dg_value_create(graph, text) : NULL;
        }
        if (!value)
            return dg_out_of_memory(scope->reader->err);
        inputs[graph->n_inputs++].value = value;
    }
    return DG_OK;
}

static dg_status read_attrs(dg_reader *reader, dg_span node, attr_list *attrs)
{
    dg_status status = DG_OK;
    dg_repeated attribute = dg_wire_spans(node, NODE_ATTRIBUTE);

    while (!status && dg_wire_next(&attribute))
        status = add_attr(reader, attribute.span, attrs);
    for (int i = 0; i < attrs->count; i++) {
        if (!status && attrs->subgraphs[i].graph)
            status = close_subgraph(&attrs->subgraphs[i]);
        dg_map_free(&attrs->subgraphs[i].captured);
    }
    return status;
}

/* ---- Nodes ---- */

/* Those that are left out at the end do not count. */
static int count_names(dg_span node, uint32_t list)
{
    int count = 0;
    for (dg_repeated name = dg_wire_spans(node, list); dg_wire_next(&name);) {
        if (name.span.size)
            count = name.index + 1;
    }
    return count;
}

/* The ports before a variadic one all count, so that no captured value takes their place. */
static int count_inputs(dg_span node, const dg_op_def *op)
{
    int last_port = dg_count_ports(op->inputs) - 1;
    int count = count_names(node, NODE_INPUT);
    return count < last_port && (op->inputs[last_port].flags & DG_VARIADIC) ? last_port : count;
}

static dg_status create_node(graph_scope *scope, dg_read_node *read, const attr_list *attrs)
{
    dg_reader *reader = scope->reader;
    dg_arena *arena = &reader->model->arena;
    size_t n_captured = attrs->captures.names.count;
    const dg_op_def *op = dg_node_operator(read->message);
    const char *name = dg_span_text(dg_node_name(read->message), arena);
    dg_attr *copies = dg_arena_copy(arena, attrs->at, (size_t)attrs->count, sizeof *copies);

    read->captured = dg_arena_copy(&reader->temporary, attrs->captures.names.at, n_captured,
                                   sizeof *read->captured);
    if (name && copies && read->captured)
        read->node = dg_node_create(scope->graph, op, name,
                                    count_inputs(read->message, op) + (int)n_captured,
                                    count_names(read->message, NODE_OUTPUT));
    if (!read->node)
        return dg_out_of_memory(reader->err);

    read->node->attrs = copies;
    read->node->n_attrs = attrs->count;
    read->node->n_captured = (int)n_captured;
    dg_node_append(read->node);
    if (dg_read_marks(reader, read))
        return reader->err->status;
    return dg_resolve_opset(reader, read->message, read->node);
}

static dg_status define_constant(graph_scope *scope, dg_span node)
{
    dg_constant *constant;
    if (dg_read_constant_node(scope->reader, node, &constant))
        return scope->reader->err->status;
    return define(scope, dg_wire_span(node, NODE_OUTPUT),
                  dg_value_of_constant(scope->graph, "", constant));
}

static dg_status define_node(graph_scope *scope, dg_read_node *read)
{
    if (dg_is_constant_node(read->message))
        return define_constant(scope, read->message);

    attr_list attrs = {0};
    dg_status status = read_attrs(scope->reader, read->message, &attrs);
    if (!status)
        status = create_node(scope, read, &attrs);
    dg_map_free(&attrs.captures.seen);
    free(attrs.captures.names.at);

    dg_repeated output = dg_wire_spans(read->message, NODE_OUTPUT);
    while (!status && dg_wire_next(&output)) {
        if (output.span.size)
            status = define(scope, output.span, read->node->outputs[output.index]);
    }
    return status;
}

static dg_status connect_input(graph_scope *scope, dg_node *node, int index, dg_span name)
{
    dg_value *value;
    if (resolve(scope, name, &value))
        return scope->reader->err->status;
    dg_node_connect(node, index, value);
    return DG_OK;
}

static dg_status connect_node(graph_scope *scope, dg_read_node *read)
{
    dg_node *node = read->node;
    if (!node)
        return DG_OK;

    dg_status status = DG_OK;
    dg_repeated input = dg_wire_spans(read->message, NODE_INPUT);
    while (!status && dg_wire_next(&input)) {
        if (input.span.size)
            status = connect_input(scope, node, input.index, input.span);
    }
    for (int i = 0; !status && i < node->n_captured; i++)
        status =
            connect_input(scope, node, node->n_inputs - node->n_captured + i, read->captured[i]);
    return status;
}

static dg_status visit_nodes(graph_scope *scope,
                             dg_status (*visit)(graph_scope *scope, dg_read_node *node))
{
    for (int i = 0; i < scope->n_nodes; i++) {
        if (visit(scope, &scope->nodes[i]))
            return dg_reader_blame_node(scope->reader, scope->nodes[i].message);
    }
    return DG_OK;
}

/* ---- The graph ---- */

static bool create_graph(graph_scope *scope)
{
    dg_model *model = scope->reader->model;
    dg_repeated node = dg_wire_spans(scope->message, GRAPH_NODE);
    const char *name = dg_span_text(dg_wire_span(scope->message, GRAPH_NAME), &model->arena);

    scope->n_nodes = dg_wire_count(node);
    scope->nodes =
        dg_arena_alloc(&scope->reader->temporary, (size_t)scope->n_nodes, sizeof *scope->nodes);
    if (!name || !scope->nodes)
        return false;
    while (dg_wire_next(&node))
        scope->nodes[node.index].message = node.span;

    scope->graph =
        dg_graph_create(model, name, dg_wire_count(dg_wire_spans(scope->message, GRAPH_INPUT)),
                        dg_wire_count(dg_wire_spans(scope->message, GRAPH_OUTPUT)));
    if (scope->graph) /* They are counted again as they are read. */
        scope->graph->n_inputs = scope->graph->n_outputs = 0;
    return scope->graph;
}

static dg_status read_graph(graph_scope *scope)
{
    dg_error *err = scope->reader->err;
    dg_span sparse = dg_wire_span(scope->message, GRAPH_SPARSE_INITIALIZER);

    if (sparse.bytes)
        return refuse_sparse_initializer(scope, sparse);
    if (!create_graph(scope))
        return dg_out_of_memory(err);

    bool failed =
        read_each(scope, GRAPH_INITIALIZER, "initializer", TENSOR_NAME, read_initializer) ||
        read_each(scope, GRAPH_INPUT, "input", VALUE_NAME, read_input) ||
        visit_nodes(scope, define_node) || visit_nodes(scope, connect_node) ||
        read_each(scope, GRAPH_OUTPUT, "output", VALUE_NAME, read_output) ||
        read_each(scope, GRAPH_VALUE_INFO, "value", VALUE_NAME, read_hint) ||
        dg_read_control_edges(scope->reader, scope->nodes, scope->n_nodes) ||
        dg_graph_sort(scope->graph, DG_DATA_EDGES, err);
    dg_map_free(&scope->values);
    return failed ? err->status : DG_OK;
}

dg_status dg_read_main_graph(dg_reader *reader, dg_span graph)
{
    graph_scope scope = {reader, graph};
    dg_status status = read_graph(&scope);

    reader->model->graph = scope.graph;
    return status;
}

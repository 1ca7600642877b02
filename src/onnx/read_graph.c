/* A graph, in two steps so that nodes may come in any order: first every name is defined, then
 * every use is connected. */
#include "graph/subgraphs.h"
#include "onnx/scope.h"

#include <stdlib.h>
#include <string.h>

static dg_status read_graph(dg_scope *scope);

/* ---- Inputs, initializers and outputs ---- */

static dg_status read_initializer(dg_scope *scope, dg_span tensor)
{
    dg_constant *constant = NULL;
    dg_status status = dg_read_initializer(scope->reader, tensor, &constant);
    return dg_scope_define_constant(scope, dg_wire_span(tensor, TENSOR_NAME), status, constant);
}

static dg_status read_sparse_initializers(dg_scope *scope)
{
    dg_repeated sparse = dg_wire_spans(scope->message, GRAPH_SPARSE_INITIALIZER);

    while (dg_wire_next(&sparse)) {
        dg_span name = dg_wire_span(dg_wire_span(sparse.span, SPARSE_VALUES), TENSOR_NAME);
        dg_constant *constant = NULL;
        dg_status status = dg_read_sparse_tensor(scope->reader, sparse.span, &constant);
        if (dg_scope_define_constant(scope, name, status, constant))
            return dg_fail_within(scope->reader->err, "initializer \"%s\"",
                                  dg_reader_label(scope->reader, name));
    }
    return DG_OK;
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

static dg_status read_input(dg_scope *scope, dg_span value_info)
{
    dg_reader *reader = scope->reader;
    dg_span name = dg_wire_span(value_info, VALUE_NAME);
    const dg_value *initializer = dg_scope_find(scope, name);
    dg_constant *fallback = initializer ? initializer->constant : NULL;

    /* Before IR version 4, every initializer had to be listed as an input. */
    if ((fallback && reader->ir_version < 4) || (dg_scope_refusal(scope, name) && !scope->captures))
        return DG_OK;
    if (fallback && !dg_map_put(&scope->values, name.bytes, name.size, NULL))
        return dg_out_of_memory(reader->err);

    dg_graph_input *input = &scope->graph->inputs[scope->graph->n_inputs++];
    *input = (dg_graph_input){dg_value_create(scope->graph, ""), fallback};
    /* A subgraph's inputs get their types from its node. */
    bool has_type = !scope->captures || dg_wire_span(value_info, VALUE_TYPE).size > 0;
    if (dg_scope_define(scope, name, input->value) ||
        (has_type && dg_read_input_type(reader, value_info, &input->value->type)) ||
        dg_read_placeholders(reader, value_info, input))
        return reader->err->status;
    return fallback ? check_fallback(input, reader) : DG_OK;
}

static dg_status read_output(dg_scope *scope, dg_span value_info)
{
    dg_graph *graph = scope->graph;
    dg_value *value;

    if (dg_scope_resolve(scope, dg_wire_span(value_info, VALUE_NAME), &value))
        return scope->reader->err->status;
    int index = graph->n_outputs++;
    dg_graph_set_output(graph, index, value->name, value);
    if (dg_read_declared_type(scope->reader, value_info, &graph->outputs[index].declared))
        return scope->reader->err->status;
    if (!value->declared)
        value->declared = graph->outputs[index].declared;
    return DG_OK;
}

static dg_status read_hint(dg_scope *scope, dg_span value_info)
{
    dg_value *value = dg_scope_find(scope, dg_wire_span(value_info, VALUE_NAME));
    return value ? dg_read_declared_type(scope->reader, value_info, &value->declared) : DG_OK;
}

/* Reads every entry of one of the graph's lists. A failure gets the entry's kind and name. */
static dg_status read_each(dg_scope *scope, uint32_t list, const char *kind, uint32_t name_field,
                           dg_status (*read_entry)(dg_scope *scope, dg_span entry))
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
    dg_scope subgraphs[DG_MAX_ATTRS]; /* zeroed for other kinds */
    int count;
    dg_captures captures;
} attr_list;

static dg_status add_attr(const dg_scope *scope, dg_span attribute, attr_list *attrs)
{
    dg_reader *reader = scope->reader;

    if (dg_is_private_attr(attribute))
        return DG_OK;
    if (!dg_follow_reference(scope->call, attribute).bytes) /* the operator's default applies */
        return DG_OK;
    if (attrs->count == DG_MAX_ATTRS)
        return dg_fail(reader->err, DG_ERR_MODEL, "it has more than %d attributes", DG_MAX_ATTRS);

    int index = attrs->count++;
    dg_attr *attr = &attrs->at[index];
    if (dg_read_attr(reader, scope->call, attribute, attr))
        return reader->err->status;
    for (int i = 0; i < index; i++) {
        if (strcmp(attrs->at[i].name, attr->name) == 0)
            return dg_fail(reader->err, DG_ERR_MODEL, "attribute \"%s\" is given twice",
                           attr->name);
    }
    if (attr->kind != DG_ATTR_GRAPH)
        return DG_OK;

    dg_scope *subgraph = &attrs->subgraphs[index];
    *subgraph = (dg_scope){reader, dg_wire_span(attribute, ATTRIBUTE_GRAPH), .call = scope->call,
                           .depth = scope->depth + 1, .captures = &attrs->captures};
    dg_status status = read_graph(subgraph);
    attr->graph = subgraph->graph;
    return status;
}

/* Makes every captured name a last input of the subgraph, also those that only a sibling reads. */
static dg_status close_subgraph(dg_scope *scope)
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

static dg_status read_attrs(const dg_scope *scope, dg_span node, attr_list *attrs)
{
    dg_status status = DG_OK;
    dg_repeated attribute = dg_wire_spans(node, NODE_ATTRIBUTE);

    while (!status && dg_wire_next(&attribute))
        status = add_attr(scope, attribute.span, attrs);
    for (int i = 0; i < attrs->count; i++) {
        if (!status && attrs->subgraphs[i].graph)
            status = close_subgraph(&attrs->subgraphs[i]);
        dg_map_free(&attrs->subgraphs[i].captured);
    }
    return status;
}

/* ---- Nodes ---- */

/* Those that are left out at the end do not count. */
static int count_names(const dg_scope *scope, dg_span node, uint32_t list)
{
    int count = 0;
    for (dg_repeated name = dg_wire_spans(node, list); dg_wire_next(&name);) {
        if (!dg_scope_omits(scope, name.span))
            count = name.index + 1;
    }
    return count;
}

/* The ports before a variadic one all count, so that no captured value takes their place. */
static int count_inputs(const dg_scope *scope, dg_span node, const dg_op_def *op)
{
    int last_port = dg_count_ports(op->inputs) - 1;
    int count = count_names(scope, node, NODE_INPUT);
    return count < last_port && (op->inputs[last_port].flags & DG_VARIADIC) ? last_port : count;
}

static dg_status create_node(dg_scope *scope, dg_read_node *read, const attr_list *attrs)
{
    dg_reader *reader = scope->reader;
    dg_arena *arena = &reader->model->arena;
    size_t n_captured = attrs->captures.names.count;
    const dg_op_def *op = dg_node_operator(read->message);
    const char *name = dg_scope_label(scope, dg_node_name(read->message));
    dg_attr *copies = dg_arena_copy(arena, attrs->at, (size_t)attrs->count, sizeof *copies);

    read->captured = dg_arena_copy(&reader->temporary, attrs->captures.names.at, n_captured,
                                   sizeof *read->captured);
    if (name && copies && read->captured)
        read->node = dg_node_create(scope->graph, op, name,
                                    count_inputs(scope, read->message, op) + (int)n_captured,
                                    count_names(scope, read->message, NODE_OUTPUT));
    if (!read->node)
        return dg_out_of_memory(reader->err);

    read->node->attrs = copies;
    read->node->n_attrs = attrs->count;
    read->node->n_captured = (int)n_captured;
    dg_node_append(read->node);
    if (dg_read_marks(reader, read))
        return reader->err->status;
    return dg_resolve_opset(reader, scope->call, read->message, read->node);
}

static dg_status define_constant(dg_scope *scope, dg_span node)
{
    dg_constant *constant = NULL;
    dg_status status = dg_read_constant_node(scope->reader, scope->call, node, &constant);
    return dg_scope_define_constant(scope, dg_wire_span(node, NODE_OUTPUT), status, constant);
}

static dg_status define_node(dg_scope *scope, dg_read_node *read)
{
    dg_local_function *function;

    if (dg_find_function(scope->reader, read->message, &function))
        return scope->reader->err->status;
    if (function)
        return dg_define_call(scope, read, function);
    if (dg_is_constant_node(read->message))
        return define_constant(scope, read->message);

    attr_list attrs = {0};
    dg_status status = read_attrs(scope, read->message, &attrs);
    if (!status)
        status = create_node(scope, read, &attrs);
    dg_map_free(&attrs.captures.seen);
    free(attrs.captures.names.at);

    dg_repeated output = dg_wire_spans(read->message, NODE_OUTPUT);
    while (!status && dg_wire_next(&output)) {
        if (!dg_scope_omits(scope, output.span))
            status = dg_scope_define(scope, output.span, read->node->outputs[output.index]);
    }
    return status;
}

static dg_status connect_input(dg_scope *scope, dg_node *node, int index, dg_span name)
{
    dg_value *value;
    if (dg_scope_resolve(scope, name, &value))
        return scope->reader->err->status;
    dg_node_connect(node, index, value);
    return DG_OK;
}

static dg_status connect_node(dg_scope *scope, dg_read_node *read)
{
    dg_node *node = read->node;
    if (!node)
        return read->call ? dg_connect_call(scope, read) : DG_OK;

    dg_status status = DG_OK;
    dg_repeated input = dg_wire_spans(read->message, NODE_INPUT);
    while (!status && dg_wire_next(&input)) {
        if (input.index < dg_count_own_inputs(node) && !dg_scope_omits(scope, input.span))
            status = connect_input(scope, node, input.index, input.span);
    }
    for (int i = 0; !status && i < node->n_captured; i++)
        status = connect_input(scope, node, dg_count_own_inputs(node) + i, read->captured[i]);
    return status;
}

static dg_status visit_nodes(dg_scope *scope,
                             dg_status (*visit)(dg_scope *scope, dg_read_node *node))
{
    for (int i = 0; i < scope->n_nodes; i++) {
        dg_read_node *read = &scope->nodes[i];
        if (visit(scope, read) == DG_OK)
            continue;
        /* Of nested calls only the first is named, which leaves room for the cause. */
        return scope->call && read->call ? scope->reader->err->status
                                         : dg_reader_blame_node(scope->reader, read->message);
    }
    return DG_OK;
}

dg_status dg_define_nodes(dg_scope *scope)
{
    return visit_nodes(scope, define_node);
}

dg_status dg_connect_nodes(dg_scope *scope)
{
    if (visit_nodes(scope, connect_node))
        return scope->reader->err->status;
    return dg_read_control_edges(scope->reader, scope->nodes, scope->n_nodes);
}

/* ---- The graph ---- */

static bool create_graph(dg_scope *scope)
{
    dg_model *model = scope->reader->model;
    const char *name = dg_span_text(dg_wire_span(scope->message, GRAPH_NAME), &model->arena);

    if (!name || !dg_scope_list_nodes(scope, GRAPH_NODE))
        return false;
    scope->graph =
        dg_graph_create(model, name, dg_wire_count(dg_wire_spans(scope->message, GRAPH_INPUT)),
                        dg_wire_count(dg_wire_spans(scope->message, GRAPH_OUTPUT)));
    if (scope->graph) /* They are counted again as they are read. */
        scope->graph->n_inputs = scope->graph->n_outputs = 0;
    return scope->graph;
}

static dg_status read_graph(dg_scope *scope)
{
    dg_error *err = scope->reader->err;

    if (dg_check_nesting(scope->depth, 0, err))
        return err->status;
    if (!create_graph(scope))
        return dg_out_of_memory(err);

    bool failed =
        read_each(scope, GRAPH_INITIALIZER, "initializer", TENSOR_NAME, read_initializer) ||
        read_sparse_initializers(scope) ||
        read_each(scope, GRAPH_INPUT, "input", VALUE_NAME, read_input) || dg_define_nodes(scope) ||
        dg_connect_nodes(scope) ||
        read_each(scope, GRAPH_OUTPUT, "output", VALUE_NAME, read_output) ||
        read_each(scope, GRAPH_VALUE_INFO, "value", VALUE_NAME, read_hint) ||
        dg_graph_sort(scope->graph, DG_DATA_EDGES, err);
    dg_scope_end(scope);
    return failed ? err->status : DG_OK;
}

dg_status dg_read_main_graph(dg_reader *reader, dg_span graph)
{
    dg_scope scope = {reader, graph};
    dg_status status = read_graph(&scope);

    reader->model->graph = scope.graph;
    return status;
}

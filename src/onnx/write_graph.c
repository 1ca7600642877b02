/* Graphs, nodes and attributes. */
#include "graph/subgraphs.h"
#include "onnx/writer.h"
#include "tensor/container.h"

#include <assert.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static void write_graph(dg_writer *writer, uint32_t field, const dg_graph *graph,
                        const dg_node *owner, const dg_graph_names *outer);

int dg_attr_type_code(dg_attr_kind kind)
{
    static const int holds[] = {
        [DG_ATTR_INT] = HOLDS_INT,       [DG_ATTR_FLOAT] = HOLDS_FLOAT,
        [DG_ATTR_STRING] = HOLDS_STRING, [DG_ATTR_INTS] = HOLDS_INTS,
        [DG_ATTR_FLOATS] = HOLDS_FLOATS, [DG_ATTR_TENSOR] = HOLDS_TENSOR,
        [DG_ATTR_GRAPH] = HOLDS_GRAPH,   [DG_ATTR_STRINGS] = HOLDS_STRINGS,
        [DG_ATTR_TYPE] = HOLDS_TYPE,     [DG_ATTR_CHAIN] = 0,
    };
    return holds[kind];
}

/* Only a graph needs its node, and the names around that. */
static void write_attr(dg_writer *writer, uint32_t field, const dg_attr *attr, const dg_node *node,
                       const dg_graph_names *names)
{
    dg_encoder *encoder = &writer->encoder;
    size_t attribute = dg_encode_begin(encoder, field);

    dg_encode_text(encoder, ATTRIBUTE_NAME, attr->name);
    switch (attr->kind) {
    case DG_ATTR_INT:
        dg_encode_int(encoder, ATTRIBUTE_INT, attr->i);
        break;
    case DG_ATTR_FLOAT:
        dg_encode_float(encoder, ATTRIBUTE_FLOAT, attr->f);
        break;
    case DG_ATTR_STRING:
        dg_encode_text(encoder, ATTRIBUTE_STRING, attr->s);
        break;
    case DG_ATTR_INTS:
        for (int i = 0; i < attr->count; i++)
            dg_encode_int(encoder, ATTRIBUTE_INTS, attr->ints[i]);
        break;
    case DG_ATTR_FLOATS:
        for (int i = 0; i < attr->count; i++)
            dg_encode_float(encoder, ATTRIBUTE_FLOATS, attr->floats[i]);
        break;
    case DG_ATTR_STRINGS:
        for (int i = 0; i < attr->count; i++)
            dg_encode_text(encoder, ATTRIBUTE_STRINGS, attr->strings[i]);
        break;
    case DG_ATTR_TENSOR:
        dg_write_tensor(writer, ATTRIBUTE_TENSOR, NULL, attr->tensor);
        break;
    case DG_ATTR_GRAPH:
        write_graph(writer, ATTRIBUTE_GRAPH, attr->graph, node, names);
        break;
    case DG_ATTR_TYPE:
        dg_write_type(writer, ATTRIBUTE_TYPE_PROTO, attr->type);
        break;
    case DG_ATTR_CHAIN: /* only lowered graphs have one */
        break;
    }
    dg_encode_int(encoder, ATTRIBUTE_TYPE, dg_attr_type_code(attr->kind));
    dg_encode_end(encoder, attribute);
}

void dg_write_attr(dg_writer *writer, uint32_t field, const dg_attr *attr)
{
    write_attr(writer, field, attr, NULL, NULL);
}

static const char *node_name(const dg_node *node, const dg_graph_names *names)
{
    return names->nodes[node->outputs[0]->id];
}

/* Takes over the list, which has `failed` if memory ran short while it was made. */
static void write_json_entry(dg_encoder *encoder, const char *key, json_t *list, bool failed)
{
    char *text = failed ? NULL : json_dumps(list, 0);

    if (text)
        dg_encode_entry(encoder, NODE_METADATA, key, text);
    else
        encoder->out_of_memory = true;
    free(text);
    json_decref(list);
}

static void write_control_edges(dg_encoder *encoder, const dg_node *node,
                                const dg_graph_names *names)
{
    json_t *list = json_array();
    int failed = 0;

    for (int i = 0; i < node->runs_after.count; i++)
        failed |=
            json_array_append_new(list, json_string(node_name(node->runs_after.at[i], names)));
    write_json_entry(encoder, DG_KEY_AFTER, list, failed);
}

/* The passes may have removed the nodes from which the marks were first decided. */
static void write_marks(dg_encoder *encoder, const dg_node *node)
{
    json_t *list = json_array();
    int failed = 0;

    for (int i = 0; i < dg_count_own_inputs(node); i++)
        failed |= json_array_append_new(list, json_integer(node->inputs[i].mark));
    write_json_entry(encoder, DG_KEY_MARKS, list, failed);
}

static int least_opset(const dg_node *node)
{
    enum { DROPS_EMPTY_WINDOWS = 22 }; /* before it, ONNX infers windows that start in padding */
    const dg_attr *ceil_mode = dg_find_attr(node, "ceil_mode");

    return ceil_mode && ceil_mode->i != 0 ? DROPS_EMPTY_WINDOWS : node->op->since_opset;
}

static void note_operator(dg_writer *writer, const dg_op_def *op, int opset)
{
    const char *domain = dg_op_domain(op);

    assert(strcmp(domain, DG_DOMAIN_CPU) != 0);
    if (strcmp(domain, DG_DOMAIN_ONNX) == 0)
        writer->opset = (int)dg_max(writer->opset, opset);
    writer->uses_dougong_domain |= strcmp(domain, DG_DOMAIN_DOUGONG) == 0;
    writer->uses_microsoft_domain |= strcmp(domain, DG_DOMAIN_MICROSOFT) == 0;
}

static void note_function(dg_writer *writer, const dg_defined_op *function)
{
    for (size_t i = 0; i < writer->functions.count; i++) {
        if (writer->functions.at[i] == function)
            return;
    }
    writer->encoder.out_of_memory |= !DG_LIST_PUSH(&writer->functions, function);
    for (int i = 0; i < function->formula.n_statements; i++) {
        const dg_op_def *op = function->formula.statements[i].ops[0];
        if (op)
            note_operator(writer, op, op->since_opset);
    }
}

static void write_operator(dg_writer *writer, const dg_node *node)
{
    const dg_op_def *op = node->op;

    note_operator(writer, op, least_opset(node));
    if (dg_as_defined_op(op))
        note_function(writer, dg_as_defined_op(op));
    dg_encode_text(&writer->encoder, NODE_OP_TYPE, op->name);
    if (strcmp(dg_op_domain(op), DG_DOMAIN_ONNX) != 0)
        dg_encode_text(&writer->encoder, NODE_DOMAIN, op->domain);
}

static void write_node(dg_writer *writer, const dg_node *node, const dg_graph_names *names)
{
    dg_encoder *encoder = &writer->encoder;
    size_t message = dg_encode_begin(encoder, GRAPH_NODE);

    for (int i = 0; i < dg_count_own_inputs(node); i++) {
        const dg_value *input = dg_input(node, i);
        dg_encode_text(encoder, NODE_INPUT, input ? names->values[input->id] : "");
    }
    for (int i = 0; i < node->n_outputs; i++)
        dg_encode_text(encoder, NODE_OUTPUT, names->values[node->outputs[i]->id]);
    dg_encode_text(encoder, NODE_NAME, node_name(node, names));
    write_operator(writer, node);
    for (int i = 0; i < node->n_attrs; i++)
        write_attr(writer, NODE_ATTRIBUTE, &node->attrs[i], node, names);
    if (node->runs_after.count)
        write_control_edges(encoder, node, names);
    if (node->op->on_load && strcmp(dg_op_domain(node->op), DG_DOMAIN_DOUGONG) == 0)
        write_marks(encoder, node);
    if (writer->sharding && writer->sharding->graph == node->graph)
        dg_write_node_sharding(writer, node, names);
    dg_encode_end(encoder, message);
}

/* ONNX has no other way to give a value a second name. */
static void write_copy(dg_encoder *encoder, const char *name, const char *from, const char *to)
{
    size_t node = dg_encode_begin(encoder, GRAPH_NODE);
    dg_encode_text(encoder, NODE_INPUT, from);
    dg_encode_text(encoder, NODE_OUTPUT, to);
    dg_encode_text(encoder, NODE_NAME, name);
    dg_encode_text(encoder, NODE_OP_TYPE, "Identity");
    dg_encode_end(encoder, node);
}

/* What inference found; where that cannot be written down, the names that the file declared. A
 * subgraph keeps its declared numbers too: they size the results of a Loop that never runs it. */
static dg_type output_type(const dg_graph *graph, const dg_graph_output *output)
{
    const dg_symbols *symbols = graph->model->symbols;
    dg_type type = output->use.value->type;
    const dg_type *declared = output->declared;

    if (!declared || dg_is_container(&type) || dg_format_is_tiled(type.format) ||
        (type.rank != DG_RANK_UNKNOWN && type.rank != declared->rank))
        return type;
    for (int axis = 0; axis < declared->rank; axis++) {
        dg_dim dim = type.rank == DG_RANK_UNKNOWN ? DG_DIM_UNKNOWN : type.dims[axis];
        bool is_number = dg_dim_is_number(declared->dims[axis]);
        if (!dg_dim_is_number(dim) && is_number && graph->is_subgraph)
            type.dims[axis] = declared->dims[axis];
        else if (!dg_dim_is_number(dim) && !dg_dim_name(symbols, dim))
            type.dims[axis] = is_number ? DG_DIM_UNKNOWN : declared->dims[axis];
    }
    type.rank = declared->rank;
    return type;
}

static void write_inputs(dg_writer *writer, const dg_graph *graph, int count,
                         const dg_graph_names *names)
{
    for (int i = 0; i < count; i++) {
        const dg_graph_input *input = &graph->inputs[i];
        const char *name = names->values[input->value->id];
        dg_write_value_info(writer, GRAPH_INPUT, name, &input->value->type);
        if (input->fallback)
            dg_write_tensor(writer, GRAPH_INITIALIZER, name, input->fallback);
    }
}

static void write_outputs(dg_writer *writer, const dg_graph *graph, const dg_graph_names *names)
{
    for (int i = 0; i < graph->n_outputs; i++) {
        const dg_graph_output *output = &graph->outputs[i];
        dg_type type = output_type(graph, output);
        if (names->copiers[i])
            write_copy(&writer->encoder, names->copiers[i], names->values[output->use.value->id],
                       names->outputs[i]);
        dg_write_value_info(writer, GRAPH_OUTPUT, names->outputs[i], &type);
    }
}

static void write_inner_types(dg_writer *writer, const dg_node *node, const dg_graph_names *names)
{
    for (int i = 0; i < node->n_outputs; i++) {
        const dg_value *value = node->outputs[i];
        if (!dg_is_graph_output(value) && value->type.dtype != DG_UNDEFINED)
            dg_write_value_info(writer, GRAPH_VALUE_INFO, names->values[value->id], &value->type);
    }
}

static void write_graph(dg_writer *writer, uint32_t field, const dg_graph *graph,
                        const dg_node *owner, const dg_graph_names *outer)
{
    dg_encoder *encoder = &writer->encoder;
    dg_graph_names names;
    if (!dg_name_graph(writer, graph, owner, outer, &names)) {
        encoder->out_of_memory = true;
        return;
    }

    size_t message = dg_encode_begin(encoder, field);
    dg_encode_text(encoder, GRAPH_NAME, graph->name && graph->name[0] ? graph->name : "graph");
    write_inputs(writer, graph, graph->n_inputs - (owner ? owner->n_captured : 0), &names);
    for (const dg_node *node = graph->first; node; node = node->next) {
        write_node(writer, node, &names);
        write_inner_types(writer, node, &names);
    }
    write_outputs(writer, graph, &names);
    for (int i = 0; i < names.n_constants; i++) {
        const dg_value *value = names.constants[i];
        dg_write_tensor(writer, GRAPH_INITIALIZER, names.values[value->id], value->constant);
    }
    for (size_t i = 0; names.is_main && i < writer->inner_weights.count; i++) {
        const dg_value *value = writer->inner_weights.at[i];
        dg_write_tensor(writer, GRAPH_INITIALIZER, dg_weight_name(writer, value), value->constant);
    }
    dg_encode_end(encoder, message);
}

void dg_write_main_graph(dg_writer *writer)
{
    write_graph(writer, MODEL_GRAPH, dg_saved_graph(writer->model), NULL, NULL);
}

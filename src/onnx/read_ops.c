/* Which operator a node is, in which opset, and the list of those that Dougong lacks. */
#include "onnx/reader.h"
#include "ops/ops.h"

#include <stdlib.h>
#include <string.h>

static bool is_default_domain(dg_span domain)
{
    return !domain.size || dg_span_is(domain, "ai.onnx");
}

static dg_status read_opset(dg_reader *reader, dg_span import, const char *domain, int newest,
                            int *opset)
{
    int64_t version = dg_wire_int(import, OPSET_VERSION);
    if (version < 1)
        return dg_fail(reader->err, DG_ERR_MODEL, "opset %" PRId64 " of %s does not exist", version,
                       domain);
    if (version > newest)
        return dg_fail(reader->err, DG_ERR_UNSUPPORTED,
                       "opset %" PRId64 " of %s is newer than %d, the newest that Dougong knows",
                       version, domain, newest);
    /* Of several imports of one domain, ONNX binds nodes to the highest. */
    *opset = (int)dg_max(*opset, version);
    return DG_OK;
}

dg_status dg_read_opsets(dg_reader *reader, dg_span model)
{
    if (!dg_wire_has(model, MODEL_OPSET_IMPORT))
        return dg_fail(reader->err, DG_ERR_MODEL, "it imports no opset; it may be truncated");

    dg_status status = DG_OK;
    reader->imports = dg_wire_spans(model, MODEL_OPSET_IMPORT);
    dg_repeated import = reader->imports;
    while (!status && dg_wire_next(&import)) {
        dg_span domain = dg_wire_span(import.span, OPSET_DOMAIN);
        if (is_default_domain(domain))
            status =
                read_opset(reader, import.span, "ai.onnx", ONNX_NEWEST_OPSET, &reader->onnx_opset);
        else if (dg_span_is(domain, DG_DOMAIN_DOUGONG))
            status = read_opset(reader, import.span, DG_DOMAIN_DOUGONG, DOUGONG_OPSET, &(int){0});
        else if (dg_span_is(domain, DG_DOMAIN_MICROSOFT))
            status =
                read_opset(reader, import.span, DG_DOMAIN_MICROSOFT, MICROSOFT_OPSET, &(int){0});
    }
    return status;
}

bool dg_is_constant_node(dg_span node)
{
    return dg_span_is(dg_wire_span(node, NODE_OP_TYPE), "Constant") &&
           is_default_domain(dg_wire_span(node, NODE_DOMAIN));
}

typedef struct op_name {
    char domain[128], type[128];
} op_name;

static bool copy_text(dg_span text, char *to, size_t capacity)
{
    if (!text.size || text.size >= capacity || memchr(text.bytes, '\0', text.size))
        return false;
    memcpy(to, text.bytes, text.size);
    return true;
}

/* Its type is empty if no operator could have such a name. */
static op_name op_name_of(dg_span node)
{
    dg_span domain = dg_wire_span(node, NODE_DOMAIN);
    op_name name = {DG_DOMAIN_ONNX};

    if (is_default_domain(domain) || copy_text(domain, name.domain, sizeof name.domain))
        copy_text(dg_wire_span(node, NODE_OP_TYPE), name.type, sizeof name.type);
    return name;
}

const dg_op_def *dg_node_operator(dg_span node)
{
    op_name name = op_name_of(node);
    const dg_op_alias *alias = dg_find_op_alias(name.domain, name.type);

    if (alias)
        return alias->op;
    return strcmp(name.domain, DG_DOMAIN_CPU) == 0 ? NULL : dg_find_op(name.domain, name.type);
}

static dg_status fail_without_import(const dg_reader *reader, const char *domain)
{
    return dg_fail(reader->err, DG_ERR_MODEL, "the model imports no opset of %s",
                   domain[0] ? domain : "ai.onnx");
}

/* 0 if the model does not import the domain. */
static int64_t imported_opset(const dg_reader *reader, const char *domain)
{
    int64_t opset = domain[0] ? 0 : reader->onnx_opset;

    for (dg_repeated import = reader->imports; dg_wire_next(&import);) {
        if (dg_span_is(dg_wire_span(import.span, OPSET_DOMAIN), domain))
            opset = dg_max(opset, dg_wire_int(import.span, OPSET_VERSION));
    }
    return opset;
}

static dg_status resolve_alias(const dg_reader *reader, const dg_op_alias *alias, dg_node *node)
{
    int64_t opset = imported_opset(reader, alias->domain);

    if (!opset)
        return fail_without_import(reader, alias->domain);
    if (opset < alias->oldest_opset || opset > alias->newest_opset)
        return dg_fail(reader->err, DG_ERR_UNSUPPORTED,
                       "the model has opset %" PRId64 " of this operator's domain, but Dougong "
                       "has it in opsets %d to %d",
                       opset, alias->oldest_opset, alias->newest_opset);
    if (alias->ignores_attrs)
        node->n_attrs = 0;
    return DG_OK;
}

dg_status dg_resolve_opset(const dg_reader *reader, dg_span message, dg_node *node)
{
    const dg_op_def *op = node->op;
    op_name name = op_name_of(message);
    const dg_op_alias *alias = dg_find_op_alias(name.domain, name.type);
    int oldest = op->oldest_opset ? op->oldest_opset : op->since_opset;

    if (alias)
        return resolve_alias(reader, alias, node);
    node->opset = (int)imported_opset(reader, name.domain);
    if (!node->opset)
        return fail_without_import(reader, name.domain);
    if (node->opset < oldest)
        return dg_fail(reader->err, DG_ERR_UNSUPPORTED,
                       "the model has opset %d, but Dougong has this operator from opset %d on",
                       node->opset, oldest);
    return DG_OK;
}

dg_span dg_node_name(dg_span node)
{
    dg_span name = dg_wire_span(node, NODE_NAME);
    dg_repeated output = dg_wire_spans(node, NODE_OUTPUT);

    while (!name.size && dg_wire_next(&output))
        name = output.span;
    return name;
}

dg_status dg_reader_blame_node(dg_reader *reader, dg_span node)
{
    return dg_fail_within(reader->err, "node \"%s\" (%s)",
                          dg_reader_label(reader, dg_node_name(node)),
                          dg_reader_label(reader, dg_wire_span(node, NODE_OP_TYPE)));
}

/* ---- The survey ---- */

typedef struct missing_op {
    const char *name; /* with its domain in front, unless that is the default */
    dg_span first_node;
    int count;
    bool is_function;
} missing_op;

typedef struct op_survey {
    dg_reader *reader;
    dg_map by_name;
    DG_LIST(missing_op *) missing;
} op_survey;

static const char *qualified_name(dg_reader *reader, dg_span domain, dg_span name)
{
    if (is_default_domain(domain))
        return dg_reader_label(reader, name);
    return dg_arena_printf(&reader->temporary, "%s.%s", dg_reader_label(reader, domain),
                           dg_reader_label(reader, name));
}

static bool count_missing(op_survey *survey, dg_span node)
{
    const char *name = qualified_name(survey->reader, dg_wire_span(node, NODE_DOMAIN),
                                      dg_wire_span(node, NODE_OP_TYPE));
    if (!name)
        return false;

    missing_op *op = dg_map_get_name(&survey->by_name, name);
    if (!op) {
        op = dg_arena_copy(&survey->reader->temporary, &(missing_op){name, node}, 1, sizeof *op);
        if (!op || !dg_map_put_name(&survey->by_name, name, op) ||
            !DG_LIST_PUSH(&survey->missing, op))
            return false;
    }
    op->count++;
    return true;
}

static dg_status survey_graph(op_survey *survey, dg_span graph, int depth);

static dg_status survey_node(op_survey *survey, dg_span node, int depth)
{
    dg_error *err = survey->reader->err;
    if (!dg_node_operator(node) && !dg_is_constant_node(node) && !count_missing(survey, node))
        return dg_out_of_memory(err);

    for (dg_repeated attribute = dg_wire_spans(node, NODE_ATTRIBUTE); dg_wire_next(&attribute);) {
        dg_span subgraph = dg_wire_span(attribute.span, ATTRIBUTE_GRAPH);
        if (!subgraph.bytes)
            continue;
        if (depth == DG_MAX_NESTING) {
            dg_fail(err, DG_ERR_UNSUPPORTED, "subgraphs are nested more than %d deep", depth);
            return dg_reader_blame_node(survey->reader, node);
        }
        if (dg_onnx_check_graph(subgraph, err))
            return dg_reader_blame_node(survey->reader, node);
        if (survey_graph(survey, subgraph, depth + 1))
            return err->status;
    }
    return DG_OK;
}

static dg_status survey_graph(op_survey *survey, dg_span graph, int depth)
{
    dg_status status = DG_OK;
    for (dg_repeated node = dg_wire_spans(graph, GRAPH_NODE); !status && dg_wire_next(&node);)
        status = survey_node(survey, node.span, depth);
    return status;
}

static void mark_functions(op_survey *survey, dg_span model)
{
    for (dg_repeated function = dg_wire_spans(model, MODEL_FUNCTION); dg_wire_next(&function);) {
        const char *name =
            qualified_name(survey->reader, dg_wire_span(function.span, FUNCTION_DOMAIN),
                           dg_wire_span(function.span, FUNCTION_NAME));
        missing_op *op = name ? dg_map_get_name(&survey->by_name, name) : NULL;
        if (op)
            op->is_function = true;
    }
}

static void list_missing(const op_survey *survey, bool with_details)
{
    dg_error *err = survey->reader->err;
    size_t count = survey->missing.count;

    dg_fail(err, DG_ERR_UNSUPPORTED, "%zu unsupported operator%s: ", count, count > 1 ? "s" : "");
    for (size_t i = 0; i < count; i++) {
        const missing_op *op = survey->missing.at[i];
        dg_fail_append(err, "%s%s", i ? ", " : "", op->name);
        if (with_details)
            dg_fail_append(err, " (%s%d %s \"%s\")", op->is_function ? "a local function; " : "",
                           op->count, op->count > 1 ? "nodes, such as" : "node,",
                           dg_reader_label(survey->reader, dg_node_name(op->first_node)));
    }
}

dg_status dg_survey_operators(dg_reader *reader, dg_span model)
{
    op_survey survey = {reader};
    dg_status status = survey_graph(&survey, dg_wire_span(model, MODEL_GRAPH), 0);

    if (!status && survey.missing.count) {
        mark_functions(&survey, model);
        list_missing(&survey, true);
        /* Every name matters more than the details, and the file's path is still to come. */
        if (strlen(reader->err->message) > sizeof reader->err->message * 3 / 4)
            list_missing(&survey, false);
        status = reader->err->status;
    }
    dg_map_free(&survey.by_name);
    free(survey.missing.at);
    return status;
}

/* A look at every node before any is read: for the operators that Dougong lacks, all at once, and
 * for nesting and calls that would take too long to read. */
#include "onnx/reader.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_SUBGRAPH_DEPTH = 30, /* protobuf itself gives up soon after */
    MAX_CALL_DEPTH = 100,
    MAX_INLINED_NODES = 500000,
};

typedef struct missing_op {
    const char *name; /* with its domain in front, unless that is the default */
    dg_span first_node;
    int count;
} missing_op;

typedef struct op_survey {
    dg_reader *reader;
    dg_map by_name;
    DG_LIST(missing_op *) missing;
    int subgraph_depth, call_depth;
    int64_t n_inlined; /* the nodes that the calls so far stand for */
} op_survey;

dg_status dg_check_nesting(int subgraph_depth, int call_depth, dg_error *err)
{
    if (subgraph_depth > MAX_SUBGRAPH_DEPTH)
        return dg_fail(err, DG_ERR_UNSUPPORTED, "subgraphs are nested more than %d deep",
                       MAX_SUBGRAPH_DEPTH);
    if (call_depth > MAX_CALL_DEPTH)
        return dg_fail(err, DG_ERR_UNSUPPORTED, "calls of functions are nested more than %d deep",
                       MAX_CALL_DEPTH);
    return DG_OK;
}

static const char *qualified_name(dg_reader *reader, dg_span domain, dg_span name)
{
    if (dg_is_default_domain(domain))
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

static dg_status survey_nodes(op_survey *survey, dg_span owner, uint32_t list);

/* Only the main graph's nodes and its subgraphs' are named, however deep the calls go. */
static dg_status blame(const op_survey *survey, dg_span node)
{
    return survey->call_depth ? survey->reader->err->status
                              : dg_reader_blame_node(survey->reader, node);
}

static dg_status survey_function(op_survey *survey, dg_local_function *function)
{
    dg_reader *reader = survey->reader;
    int64_t n_before = survey->n_inlined;

    function->state = DG_BEING_SURVEYED;
    survey->call_depth++;
    bool failed = dg_check_nesting(0, survey->call_depth, reader->err) ||
                  dg_read_opsets(reader, dg_wire_spans(function->message, FUNCTION_OPSET_IMPORT),
                                 &function->opsets) ||
                  survey_nodes(survey, function->message, FUNCTION_NODE);
    survey->call_depth--;
    function->state = DG_SURVEYED;
    function->n_nodes = survey->n_inlined - n_before;
    return failed ? reader->err->status : DG_OK;
}

/* Each function is walked once, so a blow-up is counted without being made. */
static dg_status survey_call(op_survey *survey, dg_local_function *function)
{
    dg_reader *reader = survey->reader;

    if (function->state == DG_BEING_SURVEYED)
        return dg_fail(reader->err, DG_ERR_MODEL, "function \"%s\" is recursive",
                       dg_reader_label(reader, dg_wire_span(function->message, FUNCTION_NAME)));
    if (function->state == DG_SURVEYED)
        survey->n_inlined += function->n_nodes;
    else if (survey_function(survey, function))
        return reader->err->status;
    if (survey->n_inlined > MAX_INLINED_NODES)
        return dg_fail(reader->err, DG_ERR_UNSUPPORTED,
                       "the calls of functions come to more than %d nodes, which is the limit",
                       MAX_INLINED_NODES);
    return DG_OK;
}

static dg_status survey_subgraphs(op_survey *survey, dg_span node)
{
    dg_error *err = survey->reader->err;
    dg_status status = DG_OK;
    dg_repeated attribute = dg_wire_spans(node, NODE_ATTRIBUTE);

    survey->subgraph_depth++;
    while (!status && dg_wire_next(&attribute)) {
        dg_span subgraph = dg_wire_span(attribute.span, ATTRIBUTE_GRAPH);
        if (!subgraph.bytes)
            continue;
        if (dg_check_nesting(survey->subgraph_depth, 0, err) || dg_onnx_check_graph(subgraph, err))
            status = blame(survey, node);
        else
            status = survey_nodes(survey, subgraph, GRAPH_NODE);
    }
    survey->subgraph_depth--;
    return status;
}

static dg_status survey_node(op_survey *survey, dg_span node)
{
    dg_local_function *function;

    survey->n_inlined += survey->call_depth > 0;
    if (dg_find_function(survey->reader, node, &function))
        return survey->reader->err->status;
    if (function)
        return survey_call(survey, function) ? blame(survey, node) : DG_OK;
    if (!dg_node_operator(node) && !dg_is_constant_node(node) && !count_missing(survey, node))
        return dg_out_of_memory(survey->reader->err);
    return survey_subgraphs(survey, node);
}

static dg_status survey_nodes(op_survey *survey, dg_span owner, uint32_t list)
{
    dg_status status = DG_OK;
    for (dg_repeated node = dg_wire_spans(owner, list); !status && dg_wire_next(&node);)
        status = survey_node(survey, node.span);
    return status;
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
            dg_fail_append(err, " (%d %s \"%s\")", op->count,
                           op->count > 1 ? "nodes, such as" : "node,",
                           dg_reader_label(survey->reader, dg_node_name(op->first_node)));
    }
}

dg_status dg_survey_operators(dg_reader *reader, dg_span model)
{
    op_survey survey = {reader};
    dg_status status = survey_nodes(&survey, dg_wire_span(model, MODEL_GRAPH), GRAPH_NODE);

    if (!status && survey.missing.count) {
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

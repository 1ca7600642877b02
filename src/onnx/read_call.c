/* A call of a local function: the body is read again, straight into the caller's graph. */
#include "onnx/scope.h"

/* The function's inputs or outputs, each with the name that the calling node gives it. */
typedef struct parameters {
    dg_repeated formal, given;
    dg_span actual; /* empty if the node has none */
} parameters;

static parameters parameters_of(const dg_call *call, uint32_t function_field, uint32_t node_field)
{
    return (parameters){dg_wire_spans(call->function->message, function_field),
                        dg_wire_spans(call->node, node_field)};
}

static bool next_parameter(parameters *each)
{
    if (!dg_wire_next(&each->formal))
        return false;
    each->actual = dg_wire_next(&each->given) ? each->given.span : (dg_span){0};
    return true;
}

static dg_status check_count(parameters each, const char *kind, dg_error *err)
{
    int n_given = dg_wire_count(each.given), n_formal = dg_wire_count(each.formal);

    if (n_given > n_formal)
        return dg_fail(err, DG_ERR_MODEL, "it has %d %s, but the function has %d", n_given, kind,
                       n_formal);
    return DG_OK;
}

/* NULL if memory is short. */
static dg_call *create_call(const dg_scope *scope, dg_span node, const dg_local_function *function)
{
    dg_reader *reader = scope->reader;
    dg_call *call = dg_arena_alloc(&reader->temporary, 1, sizeof *call);
    dg_scope *body = dg_arena_alloc(&reader->temporary, 1, sizeof *body);
    const char *caller = dg_scope_label(scope, dg_node_name(node));
    if (!call || !body || !caller)
        return NULL;

    *call = (dg_call){function,    node, caller,
                      scope->call, body, .depth = scope->call ? scope->call->depth + 1 : 1};
    *body = (dg_scope){reader, function->message, scope->graph, call, scope->depth};
    return dg_scope_list_nodes(body, FUNCTION_NODE) ? call : NULL;
}

static dg_status note_omitted_inputs(const dg_scope *scope, dg_call *call)
{
    parameters each = parameters_of(call, FUNCTION_INPUT, NODE_INPUT);

    if (check_count(each, "inputs", scope->reader->err))
        return scope->reader->err->status;
    while (next_parameter(&each)) {
        dg_span name = each.formal.span;
        if (dg_scope_omits(scope, each.actual) &&
            !dg_map_put(&call->omitted, name.bytes, name.size, call))
            return dg_out_of_memory(scope->reader->err);
    }
    return DG_OK;
}

static dg_status define_outputs(dg_scope *scope, const dg_call *call)
{
    parameters each = parameters_of(call, FUNCTION_OUTPUT, NODE_OUTPUT);
    dg_status status = check_count(each, "outputs", scope->reader->err);

    while (!status && next_parameter(&each)) {
        dg_value *value = dg_scope_find(call->body, each.formal.span);
        if (!each.actual.size)
            continue;
        if (!value)
            return dg_fail(scope->reader->err, DG_ERR_MODEL,
                           "no node of the function gives its output \"%s\"",
                           dg_reader_label(scope->reader, each.formal.span));
        status = dg_scope_define(scope, each.actual, value);
    }
    return status;
}

dg_status dg_define_call(dg_scope *scope, dg_read_node *read, const dg_local_function *function)
{
    dg_error *err = scope->reader->err;

    read->call = create_call(scope, read->message, function);
    if (!read->call)
        return dg_out_of_memory(err);

    bool failed = dg_check_nesting(scope->depth, read->call->depth, err) ||
                  note_omitted_inputs(scope, read->call) || dg_define_nodes(read->call->body) ||
                  define_outputs(scope, read->call);
    return failed ? err->status : DG_OK;
}

dg_status dg_connect_call(dg_scope *scope, const dg_read_node *read)
{
    dg_scope *body = read->call->body;

    for (parameters each = parameters_of(read->call, FUNCTION_INPUT, NODE_INPUT);
         next_parameter(&each);) {
        dg_value *value;
        if (dg_scope_omits(scope, each.actual))
            continue;
        if (dg_scope_resolve(scope, each.actual, &value) ||
            dg_scope_bind(body, each.formal.span, value))
            return scope->reader->err->status;
    }
    return dg_connect_nodes(body);
}

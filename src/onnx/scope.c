#include "onnx/scope.h"

bool dg_scope_list_nodes(dg_scope *scope, uint32_t field)
{
    dg_repeated node = dg_wire_spans(scope->message, field);
    int count = dg_wire_count(node);

    scope->nodes = dg_arena_alloc(&scope->reader->temporary, (size_t)count, sizeof *scope->nodes);
    while (scope->nodes && dg_wire_next(&node))
        scope->nodes[scope->n_nodes++].message = node.span;
    return scope->nodes;
}

void dg_scope_end(dg_scope *scope)
{
    for (int i = 0; i < scope->n_nodes; i++) {
        dg_call *call = scope->nodes[i].call;
        if (call) {
            dg_scope_end(call->body);
            dg_map_free(&call->omitted);
        }
    }
    dg_map_free(&scope->values);
    dg_map_free(&scope->refusals);
}

const char *dg_scope_label(const dg_scope *scope, dg_span name)
{
    dg_arena *arena = &scope->reader->model->arena;

    if (!scope->call)
        return dg_span_text(name, arena);
    return dg_arena_printf(arena, "%s/%s", scope->call->caller,
                           dg_reader_label(scope->reader, name));
}

dg_value *dg_scope_find(const dg_scope *scope, dg_span name)
{
    return name.size ? dg_map_get(&scope->values, name.bytes, name.size) : NULL;
}

bool dg_scope_omits(const dg_scope *scope, dg_span name)
{
    return !name.size || (scope->call && dg_map_get(&scope->call->omitted, name.bytes, name.size) &&
                          !dg_scope_find(scope, name));
}

dg_status dg_scope_bind(dg_scope *scope, dg_span name, dg_value *value)
{
    dg_reader *reader = scope->reader;

    if (!name.size)
        return dg_fail(reader->err, DG_ERR_MODEL, "it has no name");
    if (dg_scope_find(scope, name) || dg_scope_refusal(scope, name))
        return dg_fail(reader->err, DG_ERR_MODEL, "\"%s\" is defined twice",
                       dg_reader_label(reader, name));
    if (!dg_map_put(&scope->values, name.bytes, name.size, value))
        return dg_out_of_memory(reader->err);
    return DG_OK;
}

dg_status dg_scope_define(dg_scope *scope, dg_span name, dg_value *value)
{
    if (value)
        value->name = dg_scope_label(scope, name);
    if (!value || !value->name)
        return dg_out_of_memory(scope->reader->err);
    return dg_scope_bind(scope, name, value);
}

dg_status dg_scope_define_constant(dg_scope *scope, dg_span name, dg_status status,
                                   dg_constant *constant)
{
    dg_error *err = scope->reader->err;

    if (status == DG_OK)
        return dg_scope_define(scope, name, dg_value_of_constant(scope->graph, "", constant));
    if (status != DG_ERR_UNSUPPORTED || !name.size || dg_scope_find(scope, name))
        return status;

    dg_error *refusal = dg_arena_copy(&scope->reader->temporary, err, 1, sizeof *err);
    if (!refusal || !dg_map_put(&scope->refusals, name.bytes, name.size, refusal))
        return dg_out_of_memory(err);
    *err = (dg_error){0};
    return DG_OK;
}

const dg_error *dg_scope_refusal(const dg_scope *scope, dg_span name)
{
    return name.size ? dg_map_get(&scope->refusals, name.bytes, name.size) : NULL;
}

static bool capture(dg_captures *captures, dg_span name)
{
    return dg_map_get(&captures->seen, name.bytes, name.size) ||
           (dg_map_put(&captures->seen, name.bytes, name.size, captures) &&
            DG_LIST_PUSH(&captures->names, name));
}

dg_status dg_scope_resolve(dg_scope *scope, dg_span name, dg_value **value)
{
    *value = dg_scope_find(scope, name);
    if (*value)
        return DG_OK;

    const dg_error *refusal = dg_scope_refusal(scope, name);
    if (refusal) {
        *scope->reader->err = *refusal;
        return dg_fail_within(scope->reader->err, "constant \"%s\"",
                              dg_reader_label(scope->reader, name));
    }
    if (!scope->captures || !name.size)
        return dg_fail(scope->reader->err, DG_ERR_MODEL,
                       "\"%s\" is not defined by any input, initializer or node",
                       dg_reader_label(scope->reader, name));

    *value = dg_value_create(scope->graph, "");
    if (!capture(scope->captures, name) ||
        !dg_map_put(&scope->captured, name.bytes, name.size, *value))
        return dg_out_of_memory(scope->reader->err);
    return dg_scope_define(scope, name, *value);
}

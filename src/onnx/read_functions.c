/* The table of a model's local functions, and the attributes that a call passes to one. */
#include "onnx/reader.h"

#include <string.h>

/* No label holds a NUL, so those keep the parts apart. Its `bytes` are NULL if memory is short. */
static dg_span key_of(dg_reader *reader, dg_span domain, dg_span name, dg_span overload)
{
    const char *parts[] = {dg_is_default_domain(domain) ? "" : dg_reader_label(reader, domain),
                           dg_reader_label(reader, name), dg_reader_label(reader, overload)};
    const char *key =
        dg_arena_printf(&reader->temporary, "%s%c%s%c%s", parts[0], 0, parts[1], 0, parts[2]);

    return (dg_span){reader->has_lost_label ? NULL : (const uint8_t *)key,
                     strlen(parts[0]) + strlen(parts[1]) + strlen(parts[2]) + 2};
}

dg_status dg_list_functions(dg_reader *reader, dg_span model)
{
    for (dg_repeated each = dg_wire_spans(model, MODEL_FUNCTION); dg_wire_next(&each);) {
        dg_span name = dg_wire_span(each.span, FUNCTION_NAME);
        dg_span key = key_of(reader, dg_wire_span(each.span, FUNCTION_DOMAIN), name,
                             dg_wire_span(each.span, FUNCTION_OVERLOAD));
        dg_local_function *function = dg_arena_alloc(&reader->temporary, 1, sizeof *function);
        if (!key.bytes || !function)
            return dg_out_of_memory(reader->err);
        if (dg_map_get(&reader->functions, key.bytes, key.size))
            return dg_fail(reader->err, DG_ERR_MODEL, "function \"%s\" is defined twice",
                           dg_reader_label(reader, name));

        function->message = each.span;
        if (!dg_map_put(&reader->functions, key.bytes, key.size, function))
            return dg_out_of_memory(reader->err);
    }
    return DG_OK;
}

dg_status dg_find_function(dg_reader *reader, dg_span node, dg_local_function **function)
{
    *function = NULL;
    if (!reader->functions.count || dg_is_constant_node(node) || dg_node_operator(node))
        return DG_OK;

    dg_span key = key_of(reader, dg_wire_span(node, NODE_DOMAIN), dg_wire_span(node, NODE_OP_TYPE),
                         dg_wire_span(node, NODE_OVERLOAD));
    if (!key.bytes)
        return dg_out_of_memory(reader->err);
    *function = dg_map_get(&reader->functions, key.bytes, key.size);
    return DG_OK;
}

static dg_span find_attribute(dg_span owner, uint32_t list, dg_span name)
{
    for (dg_repeated each = dg_wire_spans(owner, list); dg_wire_next(&each);) {
        dg_span own = dg_wire_span(each.span, ATTRIBUTE_NAME);
        if (own.size && own.size == name.size && memcmp(own.bytes, name.bytes, name.size) == 0)
            return each.span;
    }
    return (dg_span){0};
}

dg_span dg_follow_reference(const dg_call *call, dg_span attribute)
{
    dg_span name = dg_wire_span(attribute, ATTRIBUTE_REFERENCE);
    if (!call || !name.bytes)
        return attribute;

    dg_span given =
        dg_follow_reference(call->outer, find_attribute(call->node, NODE_ATTRIBUTE, name));
    return given.bytes ? given : find_attribute(call->function->message, FUNCTION_DEFAULT, name);
}

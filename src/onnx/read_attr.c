/* Attributes, and the Constant nodes that consist of one. */
#include "onnx/reader.h"
#include "tensor/half.h"

#include <string.h>

static bool read_ints(dg_arena *arena, dg_span attribute, dg_attr *attr)
{
    dg_repeated number = dg_wire_numbers(attribute, ATTRIBUTE_INTS, PB_WT_VARINT);
    attr->count = dg_wire_count(number);
    int64_t *ints = dg_arena_alloc(arena, (size_t)attr->count, sizeof *ints);

    while (ints && dg_wire_next(&number))
        ints[number.index] = (int64_t)number.bits;
    attr->ints = ints;
    return ints;
}

static bool read_floats(dg_arena *arena, dg_span attribute, dg_attr *attr)
{
    dg_repeated number = dg_wire_numbers(attribute, ATTRIBUTE_FLOATS, PB_WT_32BIT);
    attr->count = dg_wire_count(number);
    float *floats = dg_arena_alloc(arena, (size_t)attr->count, sizeof *floats);

    while (floats && dg_wire_next(&number))
        floats[number.index] = dg_float_from_bits((uint32_t)number.bits);
    attr->floats = floats;
    return floats;
}

static bool read_strings(dg_arena *arena, dg_span attribute, dg_attr *attr)
{
    dg_repeated text = dg_wire_spans(attribute, ATTRIBUTE_STRINGS);
    attr->count = dg_wire_count(text);
    const char **strings = dg_arena_alloc(arena, (size_t)attr->count, sizeof *strings);

    while (strings && dg_wire_next(&text)) {
        strings[text.index] = dg_span_text(text.span, arena);
        if (!strings[text.index])
            return false;
    }
    attr->strings = strings;
    return strings;
}

static dg_status refuse_kind(dg_error *err, int64_t holds)
{
    static const char *const names[] = {
        [HOLDS_TENSORS] = "lists of tensors",     [HOLDS_GRAPHS] = "lists of graphs",
        [HOLDS_SPARSE_TENSOR] = "sparse tensors", [HOLDS_SPARSE_TENSORS] = "sparse tensors",
        [HOLDS_TYPES] = "lists of types",
    };

    if ((uint64_t)holds < DG_COUNT(names) && names[holds])
        return dg_fail(err, DG_ERR_UNSUPPORTED, "%s are not supported", names[holds]);
    return dg_fail(err, DG_ERR_MODEL, "it has no valid type");
}

/* A value in another field than the type announces must not be read as 0 or as an empty list. */
static dg_status check_value_matches_type(dg_span attribute, int64_t holds, dg_error *err)
{
    static const uint32_t fields[] = {
        [HOLDS_FLOAT] = ATTRIBUTE_FLOAT,   [HOLDS_INT] = ATTRIBUTE_INT,
        [HOLDS_STRING] = ATTRIBUTE_STRING, [HOLDS_TENSOR] = ATTRIBUTE_TENSOR,
        [HOLDS_GRAPH] = ATTRIBUTE_GRAPH,   [HOLDS_FLOATS] = ATTRIBUTE_FLOATS,
        [HOLDS_INTS] = ATTRIBUTE_INTS,     [HOLDS_STRINGS] = ATTRIBUTE_STRINGS,
    };

    if (holds < HOLDS_FLOAT || holds > HOLDS_STRINGS)
        return refuse_kind(err, holds);
    if (dg_wire_has(attribute, ATTRIBUTE_REFERENCE))
        return dg_fail(err, DG_ERR_MODEL,
                       "it refers to a function's attribute, outside a function");
    if (dg_wire_has(attribute, fields[holds]))
        return DG_OK;
    for (int other = HOLDS_FLOAT; other <= HOLDS_STRINGS; other++) {
        if (dg_wire_has(attribute, fields[other]))
            return dg_fail(err, DG_ERR_MODEL, "its value is not of the type that it declares");
    }
    return DG_OK;
}

/* Every call of a function shares the one constant. */
static dg_status read_function_tensor(dg_reader *reader, dg_span tensor, dg_constant **constant)
{
    *constant = dg_map_get(&reader->function_tensors, &tensor.bytes, sizeof tensor.bytes);
    if (*constant)
        return DG_OK;
    if (dg_read_tensor(reader, tensor, constant))
        return reader->err->status;

    const void *key = dg_arena_copy(&reader->temporary, &tensor.bytes, 1, sizeof tensor.bytes);
    if (!key || !dg_map_put(&reader->function_tensors, key, sizeof tensor.bytes, *constant))
        return dg_out_of_memory(reader->err);
    return DG_OK;
}

static dg_status read_value(dg_reader *reader, const dg_call *call, dg_span attribute,
                            dg_attr *attr)
{
    dg_arena *arena = &reader->model->arena;
    int64_t holds = dg_wire_int(attribute, ATTRIBUTE_TYPE);

    if (holds == HOLDS_TYPE) {
        attr->kind = DG_ATTR_TYPE;
        return dg_read_type_attr(reader, attribute, &attr->type);
    }
    if (check_value_matches_type(attribute, holds, reader->err))
        return reader->err->status;
    switch (holds) {
    case HOLDS_INT:
        attr->kind = DG_ATTR_INT;
        attr->i = dg_wire_int(attribute, ATTRIBUTE_INT);
        return DG_OK;
    case HOLDS_FLOAT:
        attr->kind = DG_ATTR_FLOAT;
        attr->f = dg_wire_float(attribute, ATTRIBUTE_FLOAT);
        return DG_OK;
    case HOLDS_STRING:
        attr->kind = DG_ATTR_STRING;
        attr->s = dg_span_text(dg_wire_span(attribute, ATTRIBUTE_STRING), arena);
        return attr->s ? DG_OK : dg_out_of_memory(reader->err);
    case HOLDS_INTS:
        attr->kind = DG_ATTR_INTS;
        return read_ints(arena, attribute, attr) ? DG_OK : dg_out_of_memory(reader->err);
    case HOLDS_FLOATS:
        attr->kind = DG_ATTR_FLOATS;
        return read_floats(arena, attribute, attr) ? DG_OK : dg_out_of_memory(reader->err);
    case HOLDS_STRINGS:
        attr->kind = DG_ATTR_STRINGS;
        return read_strings(arena, attribute, attr) ? DG_OK : dg_out_of_memory(reader->err);
    case HOLDS_TENSOR:
        attr->kind = DG_ATTR_TENSOR;
        return (call ? read_function_tensor : dg_read_tensor)(
            reader, dg_wire_span(attribute, ATTRIBUTE_TENSOR), &attr->tensor);
    default:
        attr->kind = DG_ATTR_GRAPH;
        return DG_OK;
    }
}

bool dg_is_private_attr(dg_span attribute)
{
    dg_span name = dg_wire_span(attribute, ATTRIBUTE_NAME);
    return name.size >= 2 && memcmp(name.bytes, "__", 2) == 0;
}

dg_status dg_read_attr(dg_reader *reader, const dg_call *call, dg_span attribute, dg_attr *attr)
{
    dg_span value = dg_follow_reference(call, attribute);

    *attr = (dg_attr){dg_span_text(dg_wire_span(attribute, ATTRIBUTE_NAME), &reader->model->arena)};
    if (!attr->name)
        return dg_out_of_memory(reader->err);
    if (!value.bytes)
        return dg_fail(reader->err, DG_ERR_MODEL, "the call gives no attribute \"%s\"",
                       dg_reader_label(reader, dg_wire_span(attribute, ATTRIBUTE_REFERENCE)));
    if (read_value(reader, call, value, attr))
        return dg_fail_within(reader->err, "attribute \"%s\"", attr->name);
    if (attr->kind == DG_ATTR_GRAPH && value.bytes != attribute.bytes)
        return dg_fail(reader->err, DG_ERR_UNSUPPORTED,
                       "attribute \"%s\": passing a graph to a function is not supported",
                       attr->name);
    return DG_OK;
}

static dg_constant *constant_of_numbers(dg_model *model, const dg_attr *attr)
{
    bool is_list = attr->kind == DG_ATTR_INTS || attr->kind == DG_ATTR_FLOATS;
    bool is_float = attr->kind == DG_ATTR_FLOAT || attr->kind == DG_ATTR_FLOATS;
    dg_type type = dg_type_make(is_float ? DG_FLOAT32 : DG_INT64, is_list, &(dg_dim){attr->count});
    const void *scalar = is_float ? (const void *)&attr->f : &attr->i;
    const void *list = is_float ? (const void *)attr->floats : attr->ints;

    dg_constant *constant = dg_constant_create(model, &type);
    if (constant)
        memcpy(constant->tensor.data, is_list ? list : scalar, dg_type_bytes(&type));
    return constant;
}

/* Absent unless there is exactly one. */
static dg_span only_attribute(dg_span node)
{
    dg_span found = {0};
    int count = 0;

    for (dg_repeated attribute = dg_wire_spans(node, NODE_ATTRIBUTE); dg_wire_next(&attribute);) {
        if (!dg_is_private_attr(attribute.span) && count++ == 0)
            found = attribute.span;
    }
    return count == 1 ? found : (dg_span){0};
}

const char *dg_constant_attr_name(dg_attr_kind kind)
{
    static const char *const names[] = {
        [DG_ATTR_INT] = "value_int",
        [DG_ATTR_INTS] = "value_ints",
        [DG_ATTR_FLOAT] = "value_float",
        [DG_ATTR_FLOATS] = "value_floats",
        [DG_ATTR_STRING] = "value_string",
        [DG_ATTR_TENSOR] = "value",
        [DG_ATTR_TYPE] = NULL,
    };
    return names[kind];
}

dg_status dg_read_constant_node(dg_reader *reader, const dg_call *call, dg_span node,
                                dg_constant **constant)
{
    dg_error *err = reader->err;
    dg_span attribute = only_attribute(node);
    dg_span sparse = dg_wire_span(dg_follow_reference(call, attribute), ATTRIBUTE_SPARSE_TENSOR);
    dg_attr attr;

    if (dg_wire_has(node, NODE_INPUT) || dg_wire_count(dg_wire_spans(node, NODE_OUTPUT)) != 1 ||
        !attribute.bytes)
        return dg_fail(err, DG_ERR_MODEL, "it must have no input, one output and one attribute");
    if (sparse.bytes)
        return dg_read_sparse_tensor(reader, sparse, constant);
    if (dg_read_attr(reader, call, attribute, &attr))
        return err->status;

    const char *name = dg_constant_attr_name(attr.kind);
    if (!name || strcmp(attr.name, name) != 0)
        return dg_fail(err, DG_ERR_MODEL, "attribute \"%s\" cannot be %s", attr.name,
                       dg_attr_kind_name(attr.kind));
    if (attr.kind == DG_ATTR_STRING)
        return dg_fail(err, DG_ERR_UNSUPPORTED, "dtype string is not supported");

    *constant =
        attr.kind == DG_ATTR_TENSOR ? attr.tensor : constant_of_numbers(reader->model, &attr);
    return *constant ? DG_OK : dg_out_of_memory(err);
}

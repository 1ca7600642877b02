/* Dtypes and shapes, of tensors and of value infos. */
#include "onnx/reader.h"
#include "tensor/container.h"
#include "tensor/format.h"

static dg_status refuse_dtype(dg_error *err, int64_t code)
{
    const char *name = dg_foreign_dtype_name(code);

    if (code == DG_UNDEFINED)
        return dg_fail(err, DG_ERR_MODEL, "it has no dtype");
    if (name)
        return dg_fail(err, DG_ERR_UNSUPPORTED, "dtype %s is not supported", name);
    return dg_fail(err, DG_ERR_UNSUPPORTED, "dtype number %" PRId64 " is unknown", code);
}

static bool is_supported_dtype(int64_t code)
{
    return (uint64_t)code < DG_DTYPE_LIMIT && dg_dtype_in((dg_dtype)code, DG_TYPES_ALL) &&
           dg_onnx_stored_dtype((dg_dtype)code) == code;
}

/* The dtype with ONNX's `code`, as the metadata in field `metadata` of `owner` refines it. */
static dg_status read_dtype(dg_reader *reader, int64_t code, dg_span owner, uint32_t metadata,
                            dg_dtype *dtype)
{
    if (!is_supported_dtype(code))
        return refuse_dtype(reader->err, code);

    dg_span name = dg_wire_lookup(owner, metadata, DG_KEY_DTYPE);
    *dtype = name.bytes ? dg_dtype_from_name(dg_reader_label(reader, name)) : (dg_dtype)code;
    if (dg_onnx_stored_dtype(*dtype) != code)
        return dg_fail(reader->err, DG_ERR_MODEL, "%s \"%s\" is no dtype that is stored as %s",
                       DG_KEY_DTYPE, dg_reader_label(reader, name), dg_dtype_name((dg_dtype)code));
    return DG_OK;
}

static dg_status read_rank(dg_repeated dims, dg_type *type, dg_error *err)
{
    type->rank = dg_wire_count(dims);
    if (type->rank > DG_MAX_RANK)
        return dg_fail(err, DG_ERR_UNSUPPORTED, "rank %d is above the limit of %d", type->rank,
                       DG_MAX_RANK);
    return DG_OK;
}

/* For a tensor that exists, as opposed to a hint: all of its logical shape must be known. */
static dg_status read_whole_format(dg_reader *reader, dg_span owner, uint32_t metadata,
                                   dg_type *type)
{
    dg_type storage = *type;

    if (dg_type_check_size(type, reader->err) || dg_read_format(reader, owner, metadata, type))
        return reader->err->status;
    if (!dg_format_is_tiled(type->format))
        return DG_OK;
    if (storage.rank == DG_RANK_UNKNOWN)
        return dg_fail(reader->err, DG_ERR_MODEL, "it is %s, so it must declare its storage shape",
                       dg_format_name(type->format));
    return dg_type_fill_open_dims(type, &storage, reader->err);
}

dg_status dg_read_dims(dg_span message, uint32_t field, dg_type *type, dg_error *err)
{
    dg_repeated dim = dg_wire_numbers(message, field, PB_WT_VARINT);

    if (read_rank(dim, type, err))
        return err->status;
    while (dg_wire_next(&dim)) {
        int64_t size = (int64_t)dim.bits;
        if (size < 0)
            return dg_fail(err, DG_ERR_MODEL, "dim %d is negative: %" PRId64, dim.index, size);
        type->dims[dim.index] = size;
    }
    return DG_OK;
}

dg_status dg_read_tensor_type(dg_reader *reader, dg_span tensor, dg_type *type)
{
    int64_t code = dg_wire_int(tensor, TENSOR_DATA_TYPE);

    *type = (dg_type){0};
    if (read_dtype(reader, code, tensor, TENSOR_METADATA, &type->dtype) ||
        dg_read_dims(tensor, TENSOR_DIMS, type, reader->err))
        return reader->err->status;
    return read_whole_format(reader, tensor, TENSOR_METADATA, type);
}

/* Some exporters give every open dim one such name, which does not make them equal. NULL for
 * any other. */
static const char *as_placeholder(dg_span name)
{
    static const char *const placeholders[] = {"?", "*", "-1", "None"};

    for (size_t i = 0; i < DG_COUNT(placeholders); i++) {
        if (dg_span_is(name, placeholders[i]))
            return placeholders[i];
    }
    return NULL;
}

/* The size that the caller gives a free dim, or -1. */
static int64_t overridden_size(const dg_overrides *overrides, dg_span dim)
{
    dg_span name = dg_wire_span(dim, DIM_PARAM), denotation = dg_wire_span(dim, DIM_DENOTATION);
    const int64_t *size =
        name.size ? dg_map_get(&overrides->named_dims, name.bytes, name.size) : NULL;

    if (!size && denotation.size)
        size = dg_map_get(&overrides->denoted_dims, denotation.bytes, denotation.size);
    return size ? *size : -1;
}

/* A dim that has neither a size nor a name is DG_DIM_UNKNOWN. */
static dg_status read_dim(dg_reader *reader, dg_span message, dg_dim *dim)
{
    dg_span name = dg_wire_span(message, DIM_PARAM);
    int64_t size = dg_wire_has(message, DIM_VALUE) ? dg_wire_int(message, DIM_VALUE) : -1;

    *dim = size >= 0 ? size : DG_DIM_UNKNOWN;
    if (size >= 0 || !name.size || as_placeholder(name))
        return DG_OK;

    const char *text = dg_span_text(name, &reader->temporary);
    if (text)
        *dim = dg_dim_symbol(reader->model->symbols, text);
    return *dim == DG_DIM_UNKNOWN ? dg_out_of_memory(reader->err) : DG_OK;
}

static dg_span tensor_type_of(dg_span value_info)
{
    return dg_wire_span(dg_wire_span(value_info, VALUE_TYPE), TYPE_TENSOR);
}

/* `value_info` has the metadata, if there is any. */
static dg_status read_tensor_type(dg_reader *reader, dg_span tensor_type, dg_span value_info,
                                  dg_type *type)
{
    int64_t code = dg_wire_int(tensor_type, TENSOR_TYPE_ELEMENT);
    dg_span shape = dg_wire_span(tensor_type, TENSOR_TYPE_SHAPE);
    dg_repeated dim = dg_wire_spans(shape, SHAPE_DIM);

    *type = (dg_type){.rank = DG_RANK_UNKNOWN};
    dg_status status = read_dtype(reader, code, value_info, VALUE_METADATA, &type->dtype);
    if (!status && shape.bytes)
        status = read_rank(dim, type, reader->err);
    while (!status && dg_wire_next(&dim))
        status = read_dim(reader, dim.span, &type->dims[dim.index]);
    return status;
}

static dg_status check_is_tensor(dg_span any_type, dg_error *err)
{
    static const struct {
        uint32_t field;
        const char *name;
    } others[] = {
        {TYPE_SEQUENCE, "sequences of sequences"},
        {TYPE_MAP, "maps"},
        {TYPE_OPTIONAL, "optionals inside sequences or optionals"},
        {TYPE_SPARSE_TENSOR, "sparse tensors"},
        {TYPE_OPAQUE, "opaque values"},
    };

    for (size_t i = 0; i < DG_COUNT(others); i++) {
        if (dg_wire_has(any_type, others[i].field))
            return dg_fail(err, DG_ERR_UNSUPPORTED, "%s are not supported", others[i].name);
    }
    return DG_OK;
}

/* If the type is this kind of container, goes on to that of its elements. */
static bool enter_container(dg_span *any_type, uint32_t kind)
{
    if (!dg_wire_has(*any_type, kind))
        return false;
    *any_type = dg_wire_span(dg_wire_span(*any_type, kind), CONTAINER_ELEMENT);
    return true;
}

static dg_status read_any_type(dg_reader *reader, dg_span any_type, dg_span value_info,
                               dg_type *type)
{
    bool is_optional = enter_container(&any_type, TYPE_OPTIONAL);
    bool is_sequence = enter_container(&any_type, TYPE_SEQUENCE);

    if (check_is_tensor(any_type, reader->err) ||
        read_tensor_type(reader, dg_wire_span(any_type, TYPE_TENSOR), value_info, type))
        return reader->err->status;
    if (!is_optional && !is_sequence)
        return DG_OK;
    if (!dg_dtype_in(type->dtype, DG_TYPES_BYTES))
        return dg_fail(reader->err, DG_ERR_UNSUPPORTED,
                       "sequences and optionals of %s are not supported",
                       dg_dtype_name(type->dtype));
    /* As in ONNX Runtime, nothing holds a sequence's tensors to the shape that it declares. */
    *type = is_sequence ? dg_container_type(DG_SEQUENCE, type->dtype, DG_RANK_UNKNOWN)
                        : dg_container_type(DG_OPTIONAL_TENSOR, type->dtype, type->rank);
    type->contents.is_optional = is_optional;
    return DG_OK;
}

dg_status dg_read_type_attr(dg_reader *reader, dg_span attribute, const dg_type **type)
{
    dg_type *read = dg_arena_alloc(&reader->model->arena, 1, sizeof *read);
    if (!read)
        return dg_out_of_memory(reader->err);

    *type = read;
    return read_any_type(reader, dg_wire_span(attribute, ATTRIBUTE_TYPE_PROTO), (dg_span){0}, read);
}

dg_status dg_read_input_type(dg_reader *reader, dg_span value_info, dg_type *type)
{
    if (read_any_type(reader, dg_wire_span(value_info, VALUE_TYPE), value_info, type))
        return reader->err->status;

    dg_span shape = dg_wire_span(tensor_type_of(value_info), TENSOR_TYPE_SHAPE);
    for (dg_repeated dim = dg_wire_spans(shape, SHAPE_DIM); dg_wire_next(&dim);) {
        int64_t size = overridden_size(reader->overrides, dim.span);
        if (size >= 0 && !dg_dim_is_number(type->dims[dim.index]))
            type->dims[dim.index] = size;
    }
    for (int axis = 0; axis < type->rank; axis++) {
        if (type->dims[axis] == DG_DIM_UNKNOWN)
            type->dims[axis] = dg_dim_symbol(reader->model->symbols, NULL);
        if (type->dims[axis] == DG_DIM_UNKNOWN)
            return dg_out_of_memory(reader->err);
    }
    return dg_is_container(type) ? DG_OK
                                 : read_whole_format(reader, value_info, VALUE_METADATA, type);
}

dg_status dg_read_placeholders(dg_reader *reader, dg_span value_info, dg_graph_input *input)
{
    dg_span shape = dg_wire_span(tensor_type_of(value_info), TENSOR_TYPE_SHAPE);

    for (dg_repeated dim = dg_wire_spans(shape, SHAPE_DIM); dg_wire_next(&dim);) {
        const char *name = as_placeholder(dg_wire_span(dim.span, DIM_PARAM));
        if (!name || dim.index >= DG_MAX_RANK)
            continue;
        if (!input->placeholders)
            input->placeholders = dg_arena_alloc(&reader->model->arena, DG_MAX_RANK, sizeof name);
        if (!input->placeholders)
            return dg_out_of_memory(reader->err);
        input->placeholders[dim.index] = name;
    }
    return DG_OK;
}

dg_status dg_read_declared_type(dg_reader *reader, dg_span value_info, const dg_type **type)
{
    dg_span tensor_type = tensor_type_of(value_info);
    dg_span shape = dg_wire_span(tensor_type, TENSOR_TYPE_SHAPE);

    *type = NULL;
    if (!is_supported_dtype(dg_wire_int(tensor_type, TENSOR_TYPE_ELEMENT)) ||
        dg_wire_count(dg_wire_spans(shape, SHAPE_DIM)) > DG_MAX_RANK)
        return DG_OK;

    dg_type *hint = dg_arena_alloc(&reader->model->arena, 1, sizeof *hint);
    if (!hint)
        return dg_out_of_memory(reader->err);
    *type = hint;
    if (read_tensor_type(reader, tensor_type, value_info, hint))
        return reader->err->status;
    return dg_read_format(reader, value_info, VALUE_METADATA, hint);
}

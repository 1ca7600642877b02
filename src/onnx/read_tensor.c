/* A TensorProto's data: raw, external, or a list of numbers. */
#include "onnx/reader.h"

#include "tensor/format.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX's raw data is used as it is");

/* Where a dtype's elements are when they are not raw, and how many bytes each number gives. */
typedef struct number_field {
    uint32_t number;
    pb_wire_type_t type;
    size_t width;
} number_field;

static number_field number_field_of(dg_dtype dtype)
{
    size_t width = dg_dtype_bytes(dtype, 1); /* two 4-bit elements share a number */

    if (dtype == DG_FLOAT32 || dtype == DG_COMPLEX64)
        return (number_field){TENSOR_FLOAT_DATA, PB_WT_32BIT, sizeof(float)};
    if (dtype == DG_FLOAT64 || dtype == DG_COMPLEX128)
        return (number_field){TENSOR_DOUBLE_DATA, PB_WT_64BIT, sizeof(double)};
    if (dtype == DG_UINT32 || dtype == DG_UINT64)
        return (number_field){TENSOR_UINT64_DATA, PB_WT_VARINT, width};
    return (number_field){dtype == DG_INT64 ? TENSOR_INT64_DATA : TENSOR_INT32_DATA, PB_WT_VARINT,
                          width};
}

static dg_status check_fits(const dg_type *type, size_t needed, size_t found, const char *unit,
                            dg_error *err)
{
    if (found == needed)
        return DG_OK;
    return dg_fail(err, DG_ERR_MODEL, "its data does not fit its dims: %s needs %zu %s, not %zu",
                   dg_type_text(NULL, type).text, needed, unit, found);
}

static dg_status read_numbers(dg_reader *reader, dg_span tensor, const dg_type *type,
                              dg_constant **constant)
{
    number_field field = number_field_of(type->dtype);
    dg_repeated number = dg_wire_numbers(tensor, field.number, field.type);
    size_t needed = dg_type_bytes(type) / field.width;

    if (check_fits(type, needed, (size_t)dg_wire_count(number), "numbers", reader->err))
        return reader->err->status;
    *constant = dg_constant_create(reader->model, type);
    if (!*constant)
        return dg_out_of_memory(reader->err);

    for (char *out = (*constant)->tensor.data; dg_wire_next(&number); out += field.width) {
        uint64_t bits = type->dtype == DG_BOOL ? number.bits != 0 : number.bits;
        memcpy(out, &bits, field.width);
    }
    return DG_OK;
}

/* Kernels rely on a bool being 0 or 1, which a file does not promise. */
static dg_status normalise_bools(dg_constant *constant, dg_error *err)
{
    if (dg_constant_load(constant, err))
        return err->status;

    uint8_t *bools = constant->tensor.data;
    for (size_t i = 0, count = dg_type_bytes(&constant->tensor.type); i < count; i++)
        bools[i] = bools[i] != 0;
    return DG_OK;
}

/* A file's outline may lack these bytes, so only their place counts. */
static dg_source find_raw_data(const dg_reader *reader, dg_span tensor)
{
    dg_span raw = dg_wire_span(tensor, TENSOR_RAW_DATA);

    if (!reader->file || !raw.size)
        return (dg_source){raw.bytes, .size = raw.size};
    return (dg_source){.file = reader->file,
                       .offset = (size_t)(raw.bytes - reader->outline.bytes),
                       .size = raw.size};
}

static dg_status read_bytes(dg_reader *reader, dg_source data, const dg_type *type,
                            dg_constant **constant)
{
    if (check_fits(type, dg_type_bytes(type), data.size, "bytes", reader->err))
        return reader->err->status;

    *constant = dg_constant_refer(reader->model, type, &data);
    if (!*constant)
        return dg_out_of_memory(reader->err);
    return type->dtype == DG_BOOL ? normalise_bools(*constant, reader->err) : DG_OK;
}

dg_status dg_read_tensor(dg_reader *reader, dg_span tensor, dg_constant **constant)
{
    dg_type type;
    if (dg_read_tensor_type(reader, tensor, &type))
        return reader->err->status;
    if (dg_wire_has(tensor, TENSOR_SEGMENT))
        return dg_fail(reader->err, DG_ERR_UNSUPPORTED, "tensors in segments are not supported");

    dg_source data = find_raw_data(reader, tensor);
    bool is_external = dg_wire_int(tensor, TENSOR_DATA_LOCATION) == LOCATION_EXTERNAL;
    if (is_external && dg_read_external_data(reader, tensor, dg_type_bytes(&type), &data))
        return reader->err->status;
    if (data.size)
        return read_bytes(reader, data, &type, constant);
    return read_numbers(reader, tensor, &type, constant);
}

dg_status dg_read_initializer(dg_reader *reader, dg_span tensor, dg_constant **constant)
{
    dg_span name = dg_wire_span(tensor, TENSOR_NAME);
    const dg_tensor *given =
        name.size ? dg_map_get(&reader->overrides->initializers, name.bytes, name.size) : NULL;
    dg_type type;

    if (!given)
        return dg_read_tensor(reader, tensor, constant);
    if (dg_read_tensor_type(reader, tensor, &type))
        return reader->err->status;

    dg_type stored = dg_type_storage(NULL, &type);
    if (given->type.dtype != stored.dtype || dg_shapes_provably_differ(&given->type, &stored))
        return dg_fail(reader->err, DG_ERR_ARGUMENT, "it is %s, but is overridden with %s",
                       dg_type_text(NULL, &stored).text, dg_type_text(NULL, &given->type).text);

    dg_source data = {given->data, .size = dg_type_bytes(&type)};
    return data.size ? read_bytes(reader, data, &type, constant)
                     : dg_read_tensor(reader, tensor, constant);
}

/* Tensors and the types of values. */
#include "kernels/move/relayout.h"
#include "onnx/writer.h"
#include "tensor/container.h"
#include "tensor/format.h"

#include <stdlib.h>

enum {
    LARGEST_INLINE_BYTES = 1024, /* other tools' shape inference reads only inline tensors */
    DATA_ALIGNMENT = DG_CACHE_LINE,
};

/* The opset from which ONNX's operators generally take the dtype. */
static const int dtype_opsets[DG_DTYPE_LIMIT] = {
    [DG_BFLOAT16] = 22,
    [DG_FLOAT4_E2M1] = 23,
    [DG_FLOAT8_E8M0] = 24,
};

static void write_dtype(dg_writer *writer, uint32_t field, dg_dtype dtype)
{
    writer->opset = (int)dg_max(writer->opset, dtype_opsets[dtype]);
    dg_encode_int(&writer->encoder, field, dg_onnx_stored_dtype(dtype));
}

static void write_format(dg_encoder *encoder, uint32_t field, const dg_type *type)
{
    dg_text shape = {""};

    for (int axis = 0; axis < type->rank; axis++) {
        dg_dim dim = type->dims[axis];
        dg_text_append(&shape, "%s%" PRId64, axis ? "," : "", dg_dim_is_number(dim) ? dim : -1);
    }
    dg_encode_entry(encoder, field, DG_KEY_FORMAT, dg_format_name(type->format));
    dg_encode_entry(encoder, field, DG_KEY_SHAPE, shape.text);
    if (type->origin != dg_format_usual_origin(type->format))
        dg_encode_entry(encoder, field, DG_KEY_ORIGIN, dg_format_name(type->origin));
}

static void write_type_metadata(dg_writer *writer, uint32_t field, const dg_type *type)
{
    if (dg_onnx_stored_dtype(type->dtype) != type->dtype)
        dg_encode_entry(&writer->encoder, field, DG_KEY_DTYPE, dg_dtype_name(type->dtype));
    if (dg_format_is_tiled(type->format) && type->rank != DG_RANK_UNKNOWN)
        write_format(&writer->encoder, field, type);
}

static void write_size_entry(dg_encoder *encoder, const char *key, size_t size)
{
    dg_text text = {""};
    dg_text_append(&text, "%zu", size);
    dg_encode_entry(encoder, TENSOR_EXTERNAL_DATA, key, text.text);
}

static void write_external(dg_writer *writer, const void *bytes, size_t size)
{
    static const char padding[DATA_ALIGNMENT];
    dg_encoder *encoder = &writer->encoder;
    size_t offset = (size_t)dg_round_up((int64_t)writer->data_size, DATA_ALIGNMENT);

    dg_encode_entry(encoder, TENSOR_EXTERNAL_DATA, "location", writer->data_location);
    write_size_entry(encoder, "offset", offset);
    write_size_entry(encoder, "length", size);
    dg_encode_int(encoder, TENSOR_DATA_LOCATION, LOCATION_EXTERNAL);

    if (writer->data_file && !ferror(writer->data_file)) {
        fwrite(padding, 1, offset - writer->data_size, writer->data_file);
        fwrite(bytes, 1, size, writer->data_file);
    }
    writer->data_size = offset + size;
}

/* The plain bytes of a constant that is not loaded, for free(). NULL if memory is short. */
static void *recover_bytes(const dg_writer *writer, const dg_constant *constant)
{
    const dg_packing *packing = constant->packings;
    void *bytes = dg_buffer_alloc(dg_type_bytes(&constant->tensor.type));

    if (bytes && constant->source)
        dg_constant_read_all(constant, bytes);
    else if (bytes)
        dg_layout_unpack(writer->machine, &packing->layout, packing->tensor.data, bytes);
    return bytes;
}

static void write_data(dg_writer *writer, const dg_constant *constant)
{
    size_t size = dg_type_bytes(&constant->tensor.type);
    const void *bytes = constant->tensor.data;
    void *recovered = NULL;

    if (!bytes && !dg_encoder_is_measuring(&writer->encoder)) {
        bytes = recovered = recover_bytes(writer, constant);
        if (!recovered) {
            writer->encoder.out_of_memory = true;
            return;
        }
    }

    if (writer->data_location && size > LARGEST_INLINE_BYTES)
        write_external(writer, bytes, size);
    else
        dg_encode_bytes(&writer->encoder, TENSOR_RAW_DATA, bytes, size);
    free(recovered);
}

void dg_write_tensor(dg_writer *writer, uint32_t field, const char *name,
                     const dg_constant *constant)
{
    dg_encoder *encoder = &writer->encoder;
    const dg_type *type = &constant->tensor.type;
    dg_type storage = dg_type_storage(NULL, type);
    size_t tensor = dg_encode_begin(encoder, field);

    for (int axis = 0; axis < storage.rank; axis++)
        dg_encode_int(encoder, TENSOR_DIMS, storage.dims[axis]);
    write_dtype(writer, TENSOR_DATA_TYPE, type->dtype);
    dg_encode_text(encoder, TENSOR_NAME, name);
    write_data(writer, constant);
    write_type_metadata(writer, TENSOR_METADATA, type);
    dg_encode_end(encoder, tensor);
}

static void write_shape(dg_writer *writer, const dg_type *type)
{
    dg_encoder *encoder = &writer->encoder;
    size_t shape = dg_encode_begin(encoder, TENSOR_TYPE_SHAPE);

    for (int axis = 0; axis < type->rank; axis++) {
        size_t dim = dg_encode_begin(encoder, SHAPE_DIM);
        if (dg_dim_is_number(type->dims[axis]))
            dg_encode_int(encoder, DIM_VALUE, type->dims[axis]);
        else
            dg_encode_text(encoder, DIM_PARAM,
                           dg_dim_name(writer->model->symbols, type->dims[axis]));
        dg_encode_end(encoder, dim);
    }
    dg_encode_end(encoder, shape);
}

static void write_tensor_type(dg_writer *writer, const dg_type *type)
{
    dg_type storage = dg_type_storage(NULL, type);
    size_t tensor_type = dg_encode_begin(&writer->encoder, TYPE_TENSOR);

    write_dtype(writer, TENSOR_TYPE_ELEMENT, type->dtype);
    if (type->rank != DG_RANK_UNKNOWN)
        write_shape(writer, &storage);
    dg_encode_end(&writer->encoder, tensor_type);
}

static void write_container_type(dg_writer *writer, const dg_type *type)
{
    bool is_optional = type->contents.is_optional;
    size_t container =
        dg_encode_begin(&writer->encoder, is_optional ? TYPE_OPTIONAL : TYPE_SEQUENCE);
    dg_type held = is_optional && type->dtype == DG_SEQUENCE ? *type : dg_element_type(type);

    held.contents.is_optional = false;
    dg_write_type(writer, CONTAINER_ELEMENT, &held);
    dg_encode_end(&writer->encoder, container);
}

void dg_write_type(dg_writer *writer, uint32_t field, const dg_type *type)
{
    size_t any_type = dg_encode_begin(&writer->encoder, field);

    (dg_is_container(type) ? write_container_type : write_tensor_type)(writer, type);
    dg_encode_end(&writer->encoder, any_type);
}

void dg_write_value_info(dg_writer *writer, uint32_t field, const char *name, const dg_type *type)
{
    size_t info = dg_encode_begin(&writer->encoder, field);

    dg_encode_text(&writer->encoder, VALUE_NAME, name);
    dg_write_type(writer, VALUE_TYPE, type);
    write_type_metadata(writer, VALUE_METADATA, type);
    dg_encode_end(&writer->encoder, info);
}

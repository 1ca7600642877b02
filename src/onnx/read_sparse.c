/* A SparseTensorProto, which becomes a dense constant. */
#include "onnx/reader.h"
#include "tensor/element.h"

#include <string.h>

#define INDEX_TYPES (DG_TYPE(DG_INT8) | DG_TYPE(DG_INT16) | DG_TYPE(DG_INT32) | DG_TYPE(DG_INT64))

static dg_status read_part(dg_reader *reader, dg_span sparse, uint32_t field, dg_constant **part)
{
    if (dg_read_tensor(reader, dg_wire_span(sparse, field), part))
        return reader->err->status;
    return dg_constant_load(*part, reader->err);
}

/* Each value has either its place in the flattened tensor, or a row of coordinates. */
static dg_status check_parts(const dg_type *dense, const dg_type *values, const dg_type *indices,
                             dg_error *err)
{
    bool has_coordinates = indices->rank == 2 && indices->dims[1] == dense->rank;

    if (dg_dtype_bytes(values->dtype, 2) < 2)
        return dg_fail(err, DG_ERR_UNSUPPORTED, "sparse tensors of %s are not supported",
                       dg_dtype_name(values->dtype));
    if (values->rank != 1 || !dg_dtype_in(indices->dtype, INDEX_TYPES) ||
        (indices->rank != 1 && !has_coordinates) || indices->dims[0] != values->dims[0])
        return dg_fail(err, DG_ERR_MODEL, "values of %s and indices of %s do not make a sparse %s",
                       dg_type_text(NULL, values).text, dg_type_text(NULL, indices).text,
                       dg_type_text(NULL, dense).text);
    return DG_OK;
}

/* -1 if it lies outside. */
static int64_t place_of(const dg_type *dense, const dg_tensor *indices, int64_t value)
{
    bool is_flat = indices->type.rank == 1;
    int rank = is_flat ? 1 : dense->rank;
    int64_t place = 0;

    for (int axis = 0; axis < rank; axis++) {
        int64_t extent = is_flat ? dg_type_count(dense) : dense->dims[axis];
        int64_t index = dg_load_int(indices->type.dtype, indices->data, value * rank + axis);
        if (index < 0 || index >= extent)
            return -1;
        place = place * extent + index;
    }
    return place;
}

static dg_status scatter(const dg_tensor *dense, const dg_tensor *values, const dg_tensor *indices,
                         dg_error *err)
{
    size_t width = dg_dtype_bytes(values->type.dtype, 1);

    memset(dense->data, 0, dg_type_bytes(&dense->type));
    for (int64_t i = 0; i < values->type.dims[0]; i++) {
        int64_t place = place_of(&dense->type, indices, i);
        if (place < 0)
            return dg_fail(err, DG_ERR_MODEL, "the index of value %" PRId64 " lies outside %s", i,
                           dg_type_text(NULL, &dense->type).text);
        memcpy((char *)dense->data + (size_t)place * width,
               (const char *)values->data + (size_t)i * width, width);
    }
    return DG_OK;
}

dg_status dg_read_sparse_tensor(dg_reader *reader, dg_span sparse, dg_constant **constant)
{
    dg_error *err = reader->err;
    dg_constant *values, *indices;

    if (read_part(reader, sparse, SPARSE_VALUES, &values) ||
        read_part(reader, sparse, SPARSE_INDICES, &indices))
        return err->status;

    dg_type type = {values->tensor.type.dtype};
    if (dg_read_dims(sparse, SPARSE_DIMS, &type, err) || dg_type_check_size(&type, err) ||
        check_parts(&type, &values->tensor.type, &indices->tensor.type, err))
        return err->status;
    *constant = dg_constant_create(reader->model, &type);
    if (!*constant)
        return dg_out_of_memory(err);
    return scatter(&(*constant)->tensor, &values->tensor, &indices->tensor, err);
}

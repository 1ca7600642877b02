#include "descriptors.h"

#include "status.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void *create(const char *function, enum kind kind, const void *contents, size_t size)
{
    void *handle = registry_add(kind, contents, size);

    if (!handle)
        fail(function, ACLNN_ERR_INNER, "out of memory");
    return handle;
}

static aclnnStatus destroy(const char *function, enum kind kind, const char *name,
                           const void *handle)
{
    if (handle && !registry_remove(kind, handle, NULL))
        return fail_on_handle(function, ACLNN_ERR_PARAM_INVALID, name);
    return ACLNN_SUCCESS;
}

static bool has_values(const char *function, const char *name, const void *values, uint64_t count)
{
    if (!values && count > 0)
        fail(function, ACLNN_ERR_PARAM_NULLPTR, "%s is null, but its size is %" PRIu64, name,
             count);
    return values || count == 0;
}

/* ---- Tensors ---- */

bool is_nz(dg_format format)
{
    return format >= DG_FORMAT_FRACTAL_NZ && format <= DG_FORMAT_FRACTAL_NZ_C0_32;
}

bool is_empty(const dg_descriptor *descriptor)
{
    for (int axis = 0; axis < descriptor->rank; axis++) {
        if (descriptor->dims[axis] == 0)
            return true;
    }
    return false;
}

bool has_one_element(const dg_descriptor *descriptor)
{
    for (int axis = 0; axis < descriptor->rank; axis++) {
        if (descriptor->dims[axis] != 1)
            return false;
    }
    return true;
}

struct tensor as_storage(struct tensor tensor)
{
    dg_descriptor *descriptor = &tensor.descriptor;

    if (dg_format_is_tiled(descriptor->format)) {
        descriptor->format = DG_FORMAT_ND;
        descriptor->has_strides = false;
        descriptor->rank = descriptor->storage_rank;
        memcpy(descriptor->dims, descriptor->storage_dims, sizeof descriptor->dims);
    }
    return tensor;
}

void swap_last_two(int64_t *values, int count)
{
    int64_t last = values[count - 1];

    values[count - 1] = values[count - 2];
    values[count - 2] = last;
}

static int64_t count_tiles(int64_t size, int64_t tile)
{
    return size / tile + (size % tile > 0);
}

/* Without strides, the tiles may show that the view is the transpose. */
static bool fits_only_turned(const dg_descriptor *nz)
{
    const int64_t *matrix = &nz->dims[nz->rank - 2], *tiles = &nz->storage_dims[nz->rank - 2];

    return nz->storage_rank == nz->rank + 2 && tiles[3] > 0 &&
           count_tiles(matrix[0], tiles[3]) == tiles[0] && count_tiles(matrix[1], 16) == tiles[1] &&
           (count_tiles(matrix[1], tiles[3]) != tiles[0] || count_tiles(matrix[0], 16) != tiles[1]);
}

static void take_tiles_from_shape(dg_descriptor *nz)
{
    int64_t c0 = 256 / dg_dtype_bits(nz->dtype);
    const int64_t *matrix = &nz->dims[nz->rank - 2];
    int64_t tiles[] = {count_tiles(matrix[1], c0), count_tiles(matrix[0], 16), 16, c0};

    memcpy(nz->storage_dims, nz->dims, sizeof nz->dims);
    memcpy(&nz->storage_dims[nz->rank - 2], tiles, sizeof tiles);
    nz->storage_rank = nz->rank + 2;
}

bool see_nz_as_stored(struct tensor *tensor)
{
    dg_descriptor *nz = &tensor->descriptor;

    if (!is_nz(nz->format) || !nz->dtype || nz->rank < 2 || tensor->is_viewed_as_tiles)
        return false;

    bool is_turned = nz->has_strides ? !tensor->is_contiguous && nz->strides[nz->rank - 2] == 1
                                     : fits_only_turned(nz);
    if (is_turned) {
        swap_last_two(nz->dims, nz->rank);
        swap_last_two(nz->strides, nz->rank);
    }
    if (nz->format == DG_FORMAT_FRACTAL_NZ && nz->storage_rank == 1 && nz->rank + 2 <= DG_MAX_RANK)
        take_tiles_from_shape(nz);
    return is_turned;
}

static bool copy_shape(const char *function, const char *name, const int64_t *given, uint64_t count,
                       int64_t *dims, int *rank)
{
    if (!has_values(function, name, given, count))
        return false;
    if (count > DG_MAX_RANK) {
        fail(function, ACLNN_ERR_PARAM_INVALID, "%s has %" PRIu64 " dims, but may have %d", name,
             count, DG_MAX_RANK);
        return false;
    }
    for (*rank = 0; *rank < (int)count; ++*rank)
        dims[*rank] = given[*rank];
    return true;
}

/* Unsigned, since nothing has checked the dims yet. */
static bool is_row_major(const dg_descriptor *descriptor)
{
    uint64_t expected = 1;

    for (int axis = descriptor->rank - 1; axis >= 0; axis--) {
        if (descriptor->dims[axis] > 1 && (uint64_t)descriptor->strides[axis] != expected)
            return is_empty(descriptor);
        expected *= (uint64_t)descriptor->dims[axis];
    }
    return true;
}

/* A view that repeats the storage shape [..., N1, M1, 16, C0] stands for all of its tiles. */
static void take_shape_from_tiles(dg_descriptor *nz)
{
    if (nz->rank < 4 || nz->rank != nz->storage_rank ||
        memcmp(nz->dims, nz->storage_dims, sizeof nz->dims) != 0)
        return;

    const int64_t *tiles = &nz->storage_dims[nz->rank - 4];
    nz->rank -= 2;
    nz->dims[nz->rank - 2] = (int64_t)((uint64_t)tiles[1] * (uint64_t)tiles[2]);
    nz->dims[nz->rank - 1] = (int64_t)((uint64_t)tiles[0] * (uint64_t)tiles[3]);
}

static bool describe(const char *function, const int64_t *viewDims, uint64_t viewDimsNum,
                     aclDataType dataType, const int64_t *stride, int64_t offset, aclFormat format,
                     const int64_t *storageDims, uint64_t storageDimsNum, struct tensor *tensor)
{
    dg_descriptor *descriptor = &tensor->descriptor;

    tensor->dtype_code = dataType;
    tensor->format_code = format;
    *descriptor = (dg_descriptor){.dtype = dg_dtype_from_code(dataType),
                                  .offset = offset,
                                  .format = dg_format_from_code(format),
                                  .has_strides = stride != NULL};
    if (!copy_shape(function, "viewDims", viewDims, viewDimsNum, descriptor->dims,
                    &descriptor->rank) ||
        !copy_shape(function, "storageDims", storageDims, storageDimsNum, descriptor->storage_dims,
                    &descriptor->storage_rank))
        return false;
    if (stride)
        memcpy(descriptor->strides, stride, viewDimsNum * sizeof *stride);
    tensor->is_contiguous = !stride || is_row_major(descriptor);
    if (is_nz(descriptor->format))
        take_shape_from_tiles(descriptor);
    tensor->is_viewed_as_tiles = descriptor->rank != (int)viewDimsNum;
    return true;
}

aclTensor *aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum, aclDataType dataType,
                           const int64_t *stride, int64_t offset, aclFormat format,
                           const int64_t *storageDims, uint64_t storageDimsNum, void *tensorData)
{
    struct tensor tensor = {.data = tensorData};

    if (!describe(__func__, viewDims, viewDimsNum, dataType, stride, offset, format, storageDims,
                  storageDimsNum, &tensor))
        return NULL;
    return create(__func__, KIND_TENSOR, &tensor, sizeof tensor);
}

aclnnStatus aclInitTensor(aclTensor *tensor, const int64_t *viewDims, uint64_t viewDimsNum,
                          aclDataType dataType, const int64_t *stride, int64_t offset,
                          aclFormat format, const int64_t *storageDims, uint64_t storageDimsNum,
                          void *tensorData)
{
    struct tensor anew = {.data = tensorData};

    if (!tensor)
        return fail_on_null(__func__, ACLNN_ERR_PARAM_NULLPTR, "tensor");
    if (!describe(__func__, viewDims, viewDimsNum, dataType, stride, offset, format, storageDims,
                  storageDimsNum, &anew))
        return ACLNN_ERR_PARAM_INVALID;
    if (!registry_write(KIND_TENSOR, tensor, &anew))
        return fail_on_handle(__func__, ACLNN_ERR_PARAM_INVALID, "tensor");
    return ACLNN_SUCCESS;
}

aclnnStatus aclDestroyTensor(const aclTensor *tensor)
{
    return destroy(__func__, KIND_TENSOR, "tensor", tensor);
}

/* ---- Scalars ---- */

aclScalar *aclCreateScalar(void *value, aclDataType dataType)
{
    struct scalar scalar = {dg_dtype_from_code(dataType)};

    if (!has_values(__func__, "value", value, 1))
        return NULL;
    if (scalar.dtype == DG_UNDEFINED) {
        fail(__func__, ACLNN_ERR_PARAM_INVALID, "dataType %d is not supported", (int)dataType);
        return NULL;
    }
    memcpy(scalar.bytes, value, aclDataTypeSize(dataType));
    return create(__func__, KIND_SCALAR, &scalar, sizeof scalar);
}

aclnnStatus aclDestroyScalar(const aclScalar *scalar)
{
    return destroy(__func__, KIND_SCALAR, "scalar", scalar);
}

/* ---- Arrays and lists ---- */

size_t element_size(enum kind kind)
{
    switch (kind) {
    case KIND_INT_ARRAY:
        return sizeof(int64_t);
    case KIND_FLOAT_ARRAY:
        return sizeof(float);
    case KIND_BOOL_ARRAY:
        return sizeof(bool);
    default:
        return sizeof(void *);
    }
}

static void *create_array(const char *function, enum kind kind, const void *values, uint64_t count)
{
    if (!has_values(function, "value", values, count))
        return NULL;
    if (count > PTRDIFF_MAX / 2 / element_size(kind)) {
        fail(function, ACLNN_ERR_INNER, "out of memory for a size of %" PRIu64, count);
        return NULL;
    }
    return create(function, kind, values, count * element_size(kind));
}

static aclnnStatus destroy_list(const char *function, enum kind kind, enum kind member_kind,
                                const void *list)
{
    size_t size = 0;

    registry_size(kind, list, &size);
    const void **members = malloc(size + 1);
    if (!members)
        return fail(function, ACLNN_ERR_INNER, "out of memory");

    bool is_live = registry_read(kind, list, members);
    for (size_t i = 0; is_live && i < size / sizeof *members; i++)
        registry_remove(member_kind, members[i], NULL); /* it may be gone already */
    free(members);
    return destroy(function, kind, "list", list);
}

aclIntArray *aclCreateIntArray(const int64_t *value, uint64_t size)
{
    return create_array(__func__, KIND_INT_ARRAY, value, size);
}

aclnnStatus aclDestroyIntArray(const aclIntArray *array)
{
    return destroy(__func__, KIND_INT_ARRAY, "array", array);
}

aclFloatArray *aclCreateFloatArray(const float *value, uint64_t size)
{
    return create_array(__func__, KIND_FLOAT_ARRAY, value, size);
}

aclnnStatus aclDestroyFloatArray(const aclFloatArray *array)
{
    return destroy(__func__, KIND_FLOAT_ARRAY, "array", array);
}

aclBoolArray *aclCreateBoolArray(const bool *value, uint64_t size)
{
    return create_array(__func__, KIND_BOOL_ARRAY, value, size);
}

aclnnStatus aclDestroyBoolArray(const aclBoolArray *array)
{
    return destroy(__func__, KIND_BOOL_ARRAY, "array", array);
}

aclTensorList *aclCreateTensorList(const aclTensor *const *value, uint64_t size)
{
    return create_array(__func__, KIND_TENSOR_LIST, value, size);
}

aclnnStatus aclDestroyTensorList(const aclTensorList *list)
{
    return destroy_list(__func__, KIND_TENSOR_LIST, KIND_TENSOR, list);
}

aclScalarList *aclCreateScalarList(const aclScalar *const *value, uint64_t size)
{
    return create_array(__func__, KIND_SCALAR_LIST, value, size);
}

aclnnStatus aclDestroyScalarList(const aclScalarList *list)
{
    return destroy_list(__func__, KIND_SCALAR_LIST, KIND_SCALAR, list);
}

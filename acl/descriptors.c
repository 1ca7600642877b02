#include "descriptors.h"

#include "registry.h"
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
                           const void *handle, void *contents)
{
    if (handle && !registry_remove(kind, handle, contents))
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

aclTensor *aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum, aclDataType dataType,
                           const int64_t *stride, int64_t offset, aclFormat format,
                           const int64_t *storageDims, uint64_t storageDimsNum, void *tensorData)
{
    struct tensor tensor = {
        .descriptor = {.dtype = dg_dtype_from_code(dataType),
                       .offset = offset,
                       .format = dg_format_from_code(format),
                       .has_strides = stride != NULL},
        .dtype_code = dataType,
        .format_code = format,
        .data = tensorData,
    };
    dg_descriptor *descriptor = &tensor.descriptor;

    if (!copy_shape(__func__, "viewDims", viewDims, viewDimsNum, descriptor->dims,
                    &descriptor->rank) ||
        !copy_shape(__func__, "storageDims", storageDims, storageDimsNum, descriptor->storage_dims,
                    &descriptor->storage_rank))
        return NULL;
    if (stride)
        memcpy(descriptor->strides, stride, viewDimsNum * sizeof *stride);
    tensor.is_contiguous = !stride || is_row_major(descriptor);
    if (is_nz(descriptor->format))
        take_shape_from_tiles(descriptor);
    return create(__func__, KIND_TENSOR, &tensor, sizeof tensor);
}

aclnnStatus aclDestroyTensor(const aclTensor *tensor)
{
    return destroy(__func__, KIND_TENSOR, "tensor", tensor, NULL);
}

/* ---- Scalars, arrays and lists ---- */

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
    return destroy(__func__, KIND_SCALAR, "scalar", scalar, NULL);
}

aclIntArray *aclCreateIntArray(const int64_t *value, uint64_t size)
{
    struct int_array array = {size};

    if (!has_values(__func__, "value", value, size))
        return NULL;
    for (size_t i = 0; i < size && i < COUNT(array.values); i++)
        array.values[i] = value[i];
    return create(__func__, KIND_INT_ARRAY, &array, sizeof array);
}

aclnnStatus aclDestroyIntArray(const aclIntArray *array)
{
    return destroy(__func__, KIND_INT_ARRAY, "array", array, NULL);
}

aclTensorList *aclCreateTensorList(const aclTensor *const *value, uint64_t size)
{
    struct tensor_list list = {size};

    if (!has_values(__func__, "value", value, size))
        return NULL;
    if (size > 0) {
        list.members = calloc(size, sizeof *list.members);
        if (!list.members) {
            fail(__func__, ACLNN_ERR_INNER, "out of memory for %" PRIu64 " tensors", size);
            return NULL;
        }
        memcpy(list.members, value, size * sizeof *list.members);
        list.first = value[0];
    }

    aclTensorList *handle = create(__func__, KIND_TENSOR_LIST, &list, sizeof list);
    if (!handle)
        free(list.members);
    return handle;
}

aclnnStatus aclDestroyTensorList(const aclTensorList *list)
{
    struct tensor_list removed = {0};
    aclnnStatus status = destroy(__func__, KIND_TENSOR_LIST, "list", list, &removed);

    for (uint64_t i = 0; i < removed.count; i++)
        registry_remove(KIND_TENSOR, removed.members[i], NULL); /* it may be gone already */
    free(removed.members);
    return status;
}

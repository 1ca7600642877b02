#include "value.h"

#include "type_info.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static OrtValue *create_value(const dg_array *array, OrtAllocator *owner,
                              const OrtMemoryInfo *memory)
{
    OrtValue *value = malloc(sizeof *value);

    if (value)
        *value = (OrtValue){1, *array, owner, memory ? *memory : cpu_memory};
    return value;
}

OrtValue *create_output(void)
{
    return create_value(&(dg_array){0}, default_allocator(), NULL);
}

OrtValue *share_value(const OrtValue *value)
{
    OrtValue *shared = (OrtValue *)value;

    if (shared)
        atomic_fetch_add(&shared->references, 1);
    return shared;
}

void ReleaseValue(OrtValue *value)
{
    if (!value || atomic_fetch_sub(&value->references, 1) > 1)
        return;
    if (value->owner)
        AllocatorFree(value->owner, value->array.data);
    free(value);
}

/* Checks the caller's type and shape, and gives an array without data. ONNX Runtime's code for a
 * bad shape depends on the function. */
static OrtStatus *shape_array(ONNXTensorElementDataType type, const int64_t *dims, size_t rank,
                              OrtErrorCode bad_shape, dg_array *array)
{
    OrtStatus *status;

    *array = (dg_array){.rank = (int)rank};
    if ((status = find_dtype(type, &array->dtype)) || (status = check_rank(rank)))
        return status;

    int64_t bits = dg_dtype_bits(array->dtype);
    for (size_t axis = 0; axis < rank; axis++) {
        if (dims[axis] < 0)
            return fail(bad_shape, "dim %zu of the tensor is negative: %" PRId64, axis, dims[axis]);
        if (dims[axis] > 0 && __builtin_mul_overflow(bits, dims[axis], &bits))
            return fail(bad_shape, "the tensor's shape is too large");
        array->dims[axis] = dims[axis];
    }
    return NULL;
}

OrtStatus *CreateTensorAsOrtValue(OrtAllocator *allocator, const int64_t *dims, size_t rank,
                                  ONNXTensorElementDataType type, OrtValue **value)
{
    dg_array array;
    OrtStatus *status;

    if ((status = shape_array(type, dims, rank, ORT_FAIL, &array)) ||
        (status = AllocatorAlloc(allocator, dg_array_bytes(&array), &array.data)))
        return status;
    *value = create_value(&array, allocator, allocator->Info(allocator));
    if (!*value)
        AllocatorFree(allocator, array.data);
    return check_allocated(*value);
}

OrtStatus *CreateTensorWithDataAsOrtValue(const OrtMemoryInfo *memory, void *data, size_t size,
                                          const int64_t *dims, size_t rank,
                                          ONNXTensorElementDataType type, OrtValue **value)
{
    dg_array array;
    OrtStatus *status = shape_array(type, dims, rank, ORT_INVALID_ARGUMENT, &array);

    if (status)
        return status;
    if (size < dg_array_bytes(&array))
        return fail(ORT_INVALID_ARGUMENT, "the tensor needs %zu bytes, but its buffer has %zu",
                    dg_array_bytes(&array), size);
    array.data = data;
    *value = create_value(&array, NULL, memory);
    return check_allocated(*value);
}

OrtStatus *CreateTensorWithDataAndDeleterAsOrtValue(OrtAllocator *deleter, void *data, size_t size,
                                                    const int64_t *dims, size_t rank,
                                                    ONNXTensorElementDataType type,
                                                    OrtValue **value)
{
    OrtStatus *status =
        CreateTensorWithDataAsOrtValue(deleter->Info(deleter), data, size, dims, rank, type, value);

    if (!status)
        (*value)->owner = deleter;
    return status;
}

ONNXType kind_of(const OrtValue *value)
{
    if (!value || value->array.dtype == DG_OPTIONAL_TENSOR)
        return ONNX_TYPE_UNKNOWN;
    if (value->array.dtype == DG_SEQUENCE)
        return value->array.dims[0] > 0 ? ONNX_TYPE_SEQUENCE : ONNX_TYPE_UNKNOWN;
    return ONNX_TYPE_TENSOR;
}

static OrtStatus *check_tensor(const OrtValue *value)
{
    return kind_of(value) == ONNX_TYPE_TENSOR ? NULL : fail(ORT_FAIL, "the value is no tensor");
}

/* ---- Elements ---- */

OrtStatus *GetTensorData(const OrtValue *value, const void **data)
{
    OrtStatus *status = check_tensor(value);

    if (!status)
        *data = value->array.data;
    return status;
}

OrtStatus *GetTensorMutableData(OrtValue *value, void **data)
{
    return GetTensorData(value, (const void **)data);
}

OrtStatus *GetTensorSizeInBytes(const OrtValue *value, size_t *size)
{
    OrtStatus *status = check_tensor(value);

    if (!status)
        *size = dg_array_bytes(&value->array);
    return status;
}

OrtStatus *TensorAt(OrtValue *value, const int64_t *indices, size_t n_indices, void **element)
{
    const dg_array *array = &value->array;
    OrtStatus *status = check_tensor(value);
    int64_t index = 0;

    if (status)
        return status;
    if (dg_dtype_bits(array->dtype) < 8)
        return fail(ORT_INVALID_ARGUMENT, "an element of %s has no address",
                    dg_dtype_name(array->dtype));
    if (n_indices != (size_t)array->rank)
        return fail(ORT_INVALID_ARGUMENT, "a tensor of rank %d cannot take %zu indices",
                    array->rank, n_indices);
    for (int axis = 0; axis < array->rank; axis++) {
        if (indices[axis] < 0 || indices[axis] >= array->dims[axis])
            return fail(ORT_INVALID_ARGUMENT,
                        "index %" PRId64 " is out of range for axis %d, of size %" PRId64,
                        indices[axis], axis, array->dims[axis]);
        index = index * array->dims[axis] + indices[axis];
    }
    *element = (char *)array->data + index * (dg_dtype_bits(array->dtype) / 8);
    return NULL;
}

/* ---- What a value is ---- */

/* NULL for an optional without a value. */
OrtStatus *GetTypeInfo(const OrtValue *value, OrtTypeInfo **info)
{
    dg_tensor_info type = {.dtype = value->array.dtype, .rank = value->array.rank};
    dg_array first;

    *info = NULL;
    memcpy(type.dims, value->array.dims, sizeof type.dims);
    if (dg_array_unpack(&value->array, 0, &first))
        type.element_dtype = first.dtype;
    return kind_of(value) == ONNX_TYPE_UNKNOWN ? NULL : describe_type(&type, info);
}

OrtStatus *GetTensorTypeAndShape(const OrtValue *value, OrtTensorTypeAndShapeInfo **info)
{
    OrtTypeInfo *whole;
    OrtStatus *status;

    if (!(status = check_tensor(value)) && !(status = GetTypeInfo(value, &whole)))
        *info = (OrtTensorTypeAndShapeInfo *)whole;
    return status;
}

OrtStatus *GetTensorElementTypeAndShapeDataReference(const OrtValue *value,
                                                     ONNXTensorElementDataType *type,
                                                     const int64_t **dims, size_t *rank)
{
    *type = element_type_of(value->array.dtype);
    *rank = (size_t)value->array.rank;
    *dims = *rank > 0 ? value->array.dims : NULL;
    return check_tensor(value);
}

OrtStatus *GetTensorMemoryInfo(const OrtValue *value, const OrtMemoryInfo **memory)
{
    *memory = &value->memory;
    return NULL;
}

OrtStatus *GetValueType(const OrtValue *value, ONNXType *type)
{
    *type = kind_of(value);
    return NULL;
}

OrtStatus *HasValue(const OrtValue *value, int *has_value)
{
    *has_value = kind_of(value) != ONNX_TYPE_UNKNOWN;
    return NULL;
}

OrtStatus *IsTensor(const OrtValue *value, int *is_tensor)
{
    *is_tensor = kind_of(value) == ONNX_TYPE_TENSOR;
    return NULL;
}

OrtStatus *IsSparseTensor(const OrtValue *value, int *is_sparse)
{
    (void)value;
    *is_sparse = false;
    return NULL;
}

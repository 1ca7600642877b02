/* Reading back what a descriptor was given. */
#include "descriptors.h"
#include "status.h"

#include <stdlib.h>
#include <string.h>

/* C++'s operator new[], if the process has it. */
extern void *new_array(size_t bytes) __asm__("_Znam") __attribute__((weak));

int64_t *hand_out_dims(const int64_t *dims, int rank)
{
    size_t bytes = (size_t)rank * sizeof *dims;
    int64_t *copy = new_array ? new_array(bytes + 1) : malloc(bytes + 1);

    return copy ? memcpy(copy, dims, bytes) : NULL;
}

/* The tensor as the program described it. */
static aclnnStatus look_at(const char *function, const aclTensor *handle, const void *result,
                           struct tensor *tensor)
{
    *tensor = (struct tensor){0};
    if (!handle || !result)
        return fail_on_null(function, ACLNN_ERR_PARAM_NULLPTR, handle ? "a result" : "tensor");
    if (!registry_read(KIND_TENSOR, handle, tensor))
        return fail_on_handle(function, ACLNN_ERR_PARAM_INVALID, "tensor");

    dg_descriptor *view = &tensor->descriptor;
    if (tensor->is_viewed_as_tiles) {
        view->rank = view->storage_rank;
        memcpy(view->dims, view->storage_dims, sizeof view->dims);
    }
    uint64_t stride = 1;
    for (int axis = view->rank - 1; axis >= 0 && !view->has_strides; axis--) {
        view->strides[axis] = (int64_t)stride;
        stride *= (uint64_t)view->dims[axis];
    }
    return ACLNN_SUCCESS;
}

enum dims { VIEW, STRIDES, STORAGE };

static aclnnStatus get_dims(const char *function, const aclTensor *handle, enum dims which,
                            int64_t **dims, uint64_t *count)
{
    struct tensor tensor;
    const dg_descriptor *descriptor = &tensor.descriptor;
    const int64_t *choices[] = {descriptor->dims, descriptor->strides, descriptor->storage_dims};

    if (!dims)
        return fail_on_null(function, ACLNN_ERR_PARAM_NULLPTR, "a result");

    aclnnStatus status = look_at(function, handle, count, &tensor);
    if (status != ACLNN_SUCCESS)
        return status;

    int rank = which == STORAGE ? descriptor->storage_rank : descriptor->rank;
    *count = (uint64_t)rank;
    *dims = hand_out_dims(choices[which], rank);
    return *dims ? ACLNN_SUCCESS : fail(function, ACLNN_ERR_INNER, "out of memory");
}

aclnnStatus aclGetViewShape(const aclTensor *tensor, int64_t **viewDims, uint64_t *viewDimsNum)
{
    return get_dims(__func__, tensor, VIEW, viewDims, viewDimsNum);
}

aclnnStatus aclGetViewStrides(const aclTensor *tensor, int64_t **strides, uint64_t *stridesNum)
{
    return get_dims(__func__, tensor, STRIDES, strides, stridesNum);
}

aclnnStatus aclGetStorageShape(const aclTensor *tensor, int64_t **storageDims,
                               uint64_t *storageDimsNum)
{
    return get_dims(__func__, tensor, STORAGE, storageDims, storageDimsNum);
}

aclnnStatus aclGetViewOffset(const aclTensor *tensor, int64_t *offset)
{
    struct tensor found;
    aclnnStatus status = look_at(__func__, tensor, offset, &found);

    if (status == ACLNN_SUCCESS)
        *offset = found.descriptor.offset;
    return status;
}

aclnnStatus aclGetFormat(const aclTensor *tensor, aclFormat *format)
{
    struct tensor found;
    aclnnStatus status = look_at(__func__, tensor, format, &found);

    if (status == ACLNN_SUCCESS)
        *format = found.format_code;
    return status;
}

aclnnStatus aclGetDataType(const aclTensor *tensor, aclDataType *dataType)
{
    struct tensor found;
    aclnnStatus status = look_at(__func__, tensor, dataType, &found);

    if (status == ACLNN_SUCCESS)
        *dataType = found.dtype_code;
    return status;
}

aclnnStatus aclGetRawTensorAddr(const aclTensor *tensor, void **addr)
{
    struct tensor found;
    aclnnStatus status = look_at(__func__, tensor, addr, &found);

    if (status == ACLNN_SUCCESS)
        *addr = found.data;
    return status;
}

static aclnnStatus get_size(const char *function, enum kind kind, const char *name,
                            const void *handle, uint64_t *size)
{
    size_t bytes;

    if (!handle || !size)
        return fail_on_null(function, ACLNN_ERR_PARAM_NULLPTR, handle ? "size" : name);
    if (!registry_size(kind, handle, &bytes))
        return fail_on_handle(function, ACLNN_ERR_PARAM_INVALID, name);
    *size = bytes / element_size(kind);
    return ACLNN_SUCCESS;
}

aclnnStatus aclGetIntArraySize(const aclIntArray *array, uint64_t *size)
{
    return get_size(__func__, KIND_INT_ARRAY, "array", array, size);
}

aclnnStatus aclGetFloatArraySize(const aclFloatArray *array, uint64_t *size)
{
    return get_size(__func__, KIND_FLOAT_ARRAY, "array", array, size);
}

aclnnStatus aclGetBoolArraySize(const aclBoolArray *array, uint64_t *size)
{
    return get_size(__func__, KIND_BOOL_ARRAY, "array", array, size);
}

aclnnStatus aclGetTensorListSize(const aclTensorList *list, uint64_t *size)
{
    return get_size(__func__, KIND_TENSOR_LIST, "list", list, size);
}

aclnnStatus aclGetScalarListSize(const aclScalarList *list, uint64_t *size)
{
    return get_size(__func__, KIND_SCALAR_LIST, "list", list, size);
}

#include "type_info.h"

#include <stdlib.h>
#include <string.h>

struct OrtTensorTypeAndShapeInfo {
    ONNXTensorElementDataType type;
    bool has_shape;
    size_t rank;
    int64_t dims[DG_MAX_RANK];
    char *dim_names[DG_MAX_RANK]; /* NULL where there is none */
};

/* A tensor, perhaps in a sequence, perhaps in an optional. The same struct stands for an
 * OrtSequenceTypeInfo and an OrtOptionalTypeInfo. */
struct OrtTypeInfo {
    OrtTensorTypeAndShapeInfo tensor; /* first, so that a pointer to either releases the whole */
    bool is_sequence, is_optional;
};

ONNXTensorElementDataType element_type_of(dg_dtype dtype)
{
    return dtype == DG_FLOAT8_E8M0 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E8M0
                                   : (ONNXTensorElementDataType)dtype;
}

OrtStatus *find_dtype(ONNXTensorElementDataType type, dg_dtype *dtype)
{
    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E8M0)
        *dtype = DG_FLOAT8_E8M0;
    else
        *dtype = type <= ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1 ? (dg_dtype)type : DG_UNDEFINED;

    if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
        return fail(ORT_NOT_IMPLEMENTED, "Dougong has no tensors of strings");
    if (dg_dtype_bits(*dtype) == 0)
        return fail(ORT_NOT_IMPLEMENTED, "Dougong has no tensors of element type %d", (int)type);
    return NULL;
}

OrtStatus *check_rank(size_t rank)
{
    if (rank > DG_MAX_RANK)
        return fail(ORT_NOT_IMPLEMENTED, "rank %zu is above Dougong's limit of %d", rank,
                    DG_MAX_RANK);
    return NULL;
}

OrtStatus *CreateTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo **info)
{
    *info = calloc(1, sizeof **info);
    if (*info)
        (*info)->type = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    return check_allocated(*info);
}

void ReleaseTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo *info)
{
    for (size_t axis = 0; info && axis < DG_MAX_RANK; axis++)
        free(info->dim_names[axis]);
    free(info);
}

OrtStatus *SetTensorElementType(OrtTensorTypeAndShapeInfo *info, ONNXTensorElementDataType type)
{
    info->type = type;
    return NULL;
}

OrtStatus *SetDimensions(OrtTensorTypeAndShapeInfo *info, const int64_t *dims, size_t rank)
{
    OrtStatus *status = check_rank(rank);
    if (status)
        return status;

    info->has_shape = true;
    info->rank = rank;
    for (size_t axis = 0; axis < rank; axis++)
        info->dims[axis] = dims[axis];
    return NULL;
}

OrtStatus *SetSymbolicDimensions(OrtTensorTypeAndShapeInfo *info, const char **names, size_t count)
{
    OrtStatus *status = check_rank(count);

    for (size_t axis = 0; !status && axis < count; axis++) {
        char *copy = names[axis] ? strdup(names[axis]) : NULL;
        free(info->dim_names[axis]);
        info->dim_names[axis] = copy;
        if (names[axis])
            status = check_allocated(copy);
    }
    return status;
}

OrtStatus *GetTensorElementType(const OrtTensorTypeAndShapeInfo *info,
                                ONNXTensorElementDataType *type)
{
    *type = info->type;
    return NULL;
}

bool TensorTypeAndShape_HasShape(const OrtTensorTypeAndShapeInfo *info)
{
    return info->has_shape;
}

OrtStatus *GetDimensionsCount(const OrtTensorTypeAndShapeInfo *info, size_t *rank)
{
    *rank = info->rank;
    return NULL;
}

OrtStatus *GetDimensions(const OrtTensorTypeAndShapeInfo *info, int64_t *dims, size_t capacity)
{
    for (size_t axis = 0; axis < info->rank && axis < capacity; axis++)
        dims[axis] = info->dims[axis];
    return NULL;
}

OrtStatus *GetSymbolicDimensions(const OrtTensorTypeAndShapeInfo *info, const char **names,
                                 size_t capacity)
{
    for (size_t axis = 0; axis < info->rank && axis < capacity; axis++)
        names[axis] = info->dim_names[axis] ? info->dim_names[axis] : "";
    return NULL;
}

/* -1 if a dim is free. */
OrtStatus *GetTensorShapeElementCount(const OrtTensorTypeAndShapeInfo *info, size_t *count)
{
    *count = 1;
    for (size_t axis = 0; axis < info->rank; axis++) {
        if (info->dims[axis] < 0) {
            *count = SIZE_MAX;
            break;
        }
        if (__builtin_mul_overflow(*count, info->dims[axis], count))
            return fail(ORT_FAIL, "the shape has too many elements to count");
    }
    return NULL;
}

/* The shapes of a container's tensors are unknown. */
static OrtStatus *describe_container(ONNXTensorElementDataType type, bool is_sequence,
                                     bool is_optional, OrtTypeInfo **info)
{
    *info = malloc(sizeof **info);
    if (*info)
        **info = (OrtTypeInfo){{type}, is_sequence, is_optional};
    return check_allocated(*info);
}

OrtStatus *describe_type(const dg_tensor_info *type, OrtTypeInfo **info)
{
    if (type->dtype == DG_SEQUENCE || type->dtype == DG_OPTIONAL_TENSOR)
        return describe_container(element_type_of(type->element_dtype), type->dtype == DG_SEQUENCE,
                                  type->is_optional, info);

    OrtTypeInfo *made = calloc(1, sizeof *made);
    if (!made)
        return out_of_memory();

    OrtStatus *status = NULL;
    size_t rank = (size_t)type->rank;
    made->tensor.type = element_type_of(type->dtype);
    if (type->rank >= 0 &&
        ((status = SetDimensions(&made->tensor, type->dims, rank)) ||
         (status = SetSymbolicDimensions(&made->tensor, (const char **)type->dim_names, rank))))
        ReleaseTypeInfo(made);
    else
        *info = made;
    return status;
}

void ReleaseTypeInfo(OrtTypeInfo *info)
{
    ReleaseTensorTypeAndShapeInfo((OrtTensorTypeAndShapeInfo *)info);
}

static ONNXType outermost(const OrtTypeInfo *info)
{
    if (info->is_optional)
        return ONNX_TYPE_OPTIONAL;
    return info->is_sequence ? ONNX_TYPE_SEQUENCE : ONNX_TYPE_TENSOR;
}

OrtStatus *GetOnnxTypeFromTypeInfo(const OrtTypeInfo *info, ONNXType *kind)
{
    *kind = outermost(info);
    return NULL;
}

/* A cast to what the type is not gives NULL. */
static const void *cast(const OrtTypeInfo *info, ONNXType kind)
{
    return outermost(info) == kind ? info : NULL;
}

OrtStatus *CastTypeInfoToTensorInfo(const OrtTypeInfo *info,
                                    const OrtTensorTypeAndShapeInfo **tensor)
{
    *tensor = cast(info, ONNX_TYPE_TENSOR);
    return NULL;
}

OrtStatus *CastTypeInfoToSequenceTypeInfo(const OrtTypeInfo *info,
                                          const OrtSequenceTypeInfo **sequence)
{
    *sequence = cast(info, ONNX_TYPE_SEQUENCE);
    return NULL;
}

OrtStatus *CastTypeInfoToOptionalTypeInfo(const OrtTypeInfo *info,
                                          const OrtOptionalTypeInfo **optional)
{
    *optional = cast(info, ONNX_TYPE_OPTIONAL);
    return NULL;
}

OrtStatus *CastTypeInfoToMapTypeInfo(const OrtTypeInfo *info, const void **map)
{
    (void)info;
    *map = NULL;
    return NULL;
}

OrtStatus *GetSequenceElementType(const OrtSequenceTypeInfo *sequence, OrtTypeInfo **element)
{
    const OrtTypeInfo *info = (const OrtTypeInfo *)sequence;
    return describe_container(info->tensor.type, false, false, element);
}

OrtStatus *GetOptionalContainedTypeInfo(const OrtOptionalTypeInfo *optional, OrtTypeInfo **content)
{
    const OrtTypeInfo *info = (const OrtTypeInfo *)optional;
    return describe_container(info->tensor.type, info->is_sequence, false, content);
}

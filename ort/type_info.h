/* The type of a value, or of a model's input or output. */
#ifndef DOUGONG_ORT_TYPE_INFO_H
#define DOUGONG_ORT_TYPE_INFO_H

#include "status.h"

/* The description has its own copy of the dims' names. */
OrtStatus *describe_type(const dg_tensor_info *type, OrtTypeInfo **info);

ONNXTensorElementDataType element_type_of(dg_dtype dtype);
/* Both refuse what Dougong has no tensors of. */
OrtStatus *find_dtype(ONNXTensorElementDataType type, dg_dtype *dtype);
OrtStatus *check_rank(size_t rank);

#endif

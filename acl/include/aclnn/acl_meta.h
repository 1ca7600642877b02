/* The descriptors that aclnn's operators take, and their statuses. */
#ifndef DOUGONG_ACLNN_ACL_META_H
#define DOUGONG_ACLNN_ACL_META_H

#include "../acl/acl.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t aclnnStatus;

#define ACLNN_SUCCESS 0
#define ACLNN_ERR_PARAM_NULLPTR 161001
#define ACLNN_ERR_PARAM_INVALID 161002
#define ACLNN_ERR_RUNTIME_ERROR 361001
#define ACLNN_ERR_INNER 561000
#define ACLNN_ERR_INNER_TILING_ERROR 561002
#define ACLNN_ERR_INNER_NULLPTR 561103

typedef struct aclTensor aclTensor;
typedef struct aclScalar aclScalar;
typedef struct aclIntArray aclIntArray;
typedef struct aclFloatArray aclFloatArray;
typedef struct aclBoolArray aclBoolArray;
typedef struct aclTensorList aclTensorList;
typedef struct aclScalarList aclScalarList;
typedef struct aclOpExecutor aclOpExecutor;

/* Each copies what it is given, but for a tensor's data, and returns NULL if it fails. Strides and
 * the offset count elements, and NULL strides mean row-major. */
ACL_API aclTensor *aclCreateTensor(const int64_t *viewDims, uint64_t viewDimsNum,
                                   aclDataType dataType, const int64_t *stride, int64_t offset,
                                   aclFormat format, const int64_t *storageDims,
                                   uint64_t storageDimsNum, void *tensorData);
ACL_API aclScalar *aclCreateScalar(void *value, aclDataType dataType);
ACL_API aclIntArray *aclCreateIntArray(const int64_t *value, uint64_t size);
ACL_API aclFloatArray *aclCreateFloatArray(const float *value, uint64_t size);
ACL_API aclBoolArray *aclCreateBoolArray(const bool *value, uint64_t size);
ACL_API aclTensorList *aclCreateTensorList(const aclTensor *const *value, uint64_t size);
ACL_API aclScalarList *aclCreateScalarList(const aclScalar *const *value, uint64_t size);

/* NULL is allowed. A list's members are destroyed with it. */
ACL_API aclnnStatus aclDestroyTensor(const aclTensor *tensor);
ACL_API aclnnStatus aclDestroyScalar(const aclScalar *scalar);
ACL_API aclnnStatus aclDestroyIntArray(const aclIntArray *array);
ACL_API aclnnStatus aclDestroyFloatArray(const aclFloatArray *array);
ACL_API aclnnStatus aclDestroyBoolArray(const aclBoolArray *array);
ACL_API aclnnStatus aclDestroyTensorList(const aclTensorList *list);
ACL_API aclnnStatus aclDestroyScalarList(const aclScalarList *list);

/* Release what these three give with delete[], or with free in a process that has no C++ library.
 */
ACL_API aclnnStatus aclGetViewShape(const aclTensor *tensor, int64_t **viewDims,
                                    uint64_t *viewDimsNum);
ACL_API aclnnStatus aclGetStorageShape(const aclTensor *tensor, int64_t **storageDims,
                                       uint64_t *storageDimsNum);
ACL_API aclnnStatus aclGetViewStrides(const aclTensor *tensor, int64_t **strides,
                                      uint64_t *stridesNum);

ACL_API aclnnStatus aclGetViewOffset(const aclTensor *tensor, int64_t *offset);
ACL_API aclnnStatus aclGetFormat(const aclTensor *tensor, aclFormat *format);
ACL_API aclnnStatus aclGetDataType(const aclTensor *tensor, aclDataType *dataType);
ACL_API aclnnStatus aclGetRawTensorAddr(const aclTensor *tensor, void **addr);
ACL_API aclnnStatus aclGetIntArraySize(const aclIntArray *array, uint64_t *size);
ACL_API aclnnStatus aclGetFloatArraySize(const aclFloatArray *array, uint64_t *size);
ACL_API aclnnStatus aclGetBoolArraySize(const aclBoolArray *array, uint64_t *size);
ACL_API aclnnStatus aclGetTensorListSize(const aclTensorList *list, uint64_t *size);
ACL_API aclnnStatus aclGetScalarListSize(const aclScalarList *list, uint64_t *size);

/* Describes another tensor under the same handle. */
ACL_API aclnnStatus aclInitTensor(aclTensor *tensor, const int64_t *viewDims, uint64_t viewDimsNum,
                                  aclDataType dataType, const int64_t *stride, int64_t offset,
                                  aclFormat format, const int64_t *storageDims,
                                  uint64_t storageDimsNum, void *tensorData);
ACL_API aclnnStatus aclSetRawTensorAddr(aclTensor *tensor, void *addr);

/* A repeatable executor outlasts its second phase, and must be destroyed. */
ACL_API aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor *executor);
ACL_API aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor);

/* Each gives other memory to a tensor that the first phase was given. `index` is not needed. */
ACL_API aclnnStatus aclSetTensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor,
                                     void *addr);
ACL_API aclnnStatus aclSetInputTensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor,
                                          void *addr);
ACL_API aclnnStatus aclSetOutputTensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor,
                                           void *addr);
ACL_API aclnnStatus aclSetDynamicTensorAddr(aclOpExecutor *executor, size_t index,
                                            size_t relativeIndex, aclTensorList *tensors,
                                            void *addr);
ACL_API aclnnStatus aclSetDynamicInputTensorAddr(aclOpExecutor *executor, size_t index,
                                                 size_t relativeIndex, aclTensorList *tensors,
                                                 void *addr);
ACL_API aclnnStatus aclSetDynamicOutputTensorAddr(aclOpExecutor *executor, size_t index,
                                                  size_t relativeIndex, aclTensorList *tensors,
                                                  void *addr);

#ifdef __cplusplus
}
#endif
#endif

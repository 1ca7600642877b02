/* Converts a weight to FRACTAL_NZ within its own buffer. The first phase updates the
 * descriptor, and the second the data. */
#ifndef DOUGONG_ACLNNOP_TRANS_MATMUL_WEIGHT_H
#define DOUGONG_ACLNNOP_TRANS_MATMUL_WEIGHT_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The elements that the weight's buffer needs. The first form is for float16. */
ACL_API aclnnStatus aclnnCalculateMatmulWeightSize(const aclIntArray *shape, uint64_t *size);
ACL_API aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray *shape, aclDataType dataType,
                                                     uint64_t *size);

ACL_API aclnnStatus aclnnTransMatmulWeightGetWorkspaceSize(aclTensor *weight,
                                                           uint64_t *workspaceSize,
                                                           aclOpExecutor **executor);
ACL_API aclnnStatus aclnnTransMatmulWeight(void *workspace, uint64_t workspaceSize,
                                           aclOpExecutor *executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

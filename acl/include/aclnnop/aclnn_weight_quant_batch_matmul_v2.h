/* A float16 matrix times an int8 FRACTAL_NZ weight that has a scale for each column. The other
 * inputs must be NULL, and antiquantGroupSize 0. */
#ifndef DOUGONG_ACLNNOP_WEIGHT_QUANT_BATCH_MATMUL_V2_H
#define DOUGONG_ACLNNOP_WEIGHT_QUANT_BATCH_MATMUL_V2_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnWeightQuantBatchMatmulV2GetWorkspaceSize(
    const aclTensor *x, const aclTensor *weight, const aclTensor *antiquantScale,
    const aclTensor *antiquantOffset, const aclTensor *quantScale, const aclTensor *quantOffset,
    const aclTensor *bias, int antiquantGroupSize, const aclTensor *y, uint64_t *workspaceSize,
    aclOpExecutor **executor);
ACL_API aclnnStatus aclnnWeightQuantBatchMatmulV2(void *workspace, uint64_t workspaceSize,
                                                  aclOpExecutor *executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

/* aclnnGroupedMatmulFinalizeRoutingV3 with a FRACTAL_NZ weight, and without offsets. */
#ifndef DOUGONG_ACLNNOP_GROUPED_MATMUL_FINALIZE_ROUTING_WEIGHT_NZ_H
#define DOUGONG_ACLNNOP_GROUPED_MATMUL_FINALIZE_ROUTING_WEIGHT_NZ_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnGroupedMatmulFinalizeRoutingWeightNzGetWorkspaceSize(
    const aclTensor *x1, const aclTensor *x2, const aclTensor *scale, const aclTensor *bias,
    const aclTensor *pertokenScale, const aclTensor *groupList, const aclTensor *sharedInput,
    const aclTensor *logit, const aclTensor *rowIndex, int64_t dtype, float sharedInputWeight,
    int64_t sharedInputOffset, bool transposeX1, bool transposeX2, int64_t groupListType,
    aclTensor *out, uint64_t *workspaceSize, aclOpExecutor **executor);
ACL_API aclnnStatus aclnnGroupedMatmulFinalizeRoutingWeightNz(void *workspace,
                                                              uint64_t workspaceSize,
                                                              aclOpExecutor *executor,
                                                              aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

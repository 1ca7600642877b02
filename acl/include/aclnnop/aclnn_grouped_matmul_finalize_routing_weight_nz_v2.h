/* aclnnGroupedMatmulFinalizeRoutingV3 with a FRACTAL_NZ weight. */
#ifndef DOUGONG_ACLNNOP_GROUPED_MATMUL_FINALIZE_ROUTING_WEIGHT_NZ_V2_H
#define DOUGONG_ACLNNOP_GROUPED_MATMUL_FINALIZE_ROUTING_WEIGHT_NZ_V2_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnGroupedMatmulFinalizeRoutingWeightNzV2GetWorkspaceSize(
    const aclTensor *x1, const aclTensor *x2, const aclTensor *scale, const aclTensor *bias,
    const aclTensor *offset, const aclTensor *antiquantScale, const aclTensor *antiquantOffset,
    const aclTensor *pertokenScale, const aclTensor *groupList, const aclTensor *sharedInput,
    const aclTensor *logit, const aclTensor *rowIndex, int64_t dtype, float sharedInputWeight,
    int64_t sharedInputOffset, bool transposeX1, bool transposeX2, int64_t groupListType,
    const aclIntArray *tuningConfig, aclTensor *out, uint64_t *workspaceSize,
    aclOpExecutor **executor);
ACL_API aclnnStatus aclnnGroupedMatmulFinalizeRoutingWeightNzV2(void *workspace,
                                                                uint64_t workspaceSize,
                                                                aclOpExecutor *executor,
                                                                aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

/* Multiplies each group of rows by its own expert's weight. A list holds one tensor. */
#ifndef DOUGONG_ACLNNOP_GROUPED_MATMUL_V5_H
#define DOUGONG_ACLNNOP_GROUPED_MATMUL_V5_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnGroupedMatmulV5GetWorkspaceSize(
    const aclTensorList *x, const aclTensorList *weight, const aclTensorList *bias,
    const aclTensorList *scale, const aclTensorList *offset, const aclTensorList *antiquantScale,
    const aclTensorList *antiquantOffset, const aclTensorList *perTokenScale,
    const aclTensor *groupList, const aclTensorList *activationInput,
    const aclTensorList *activationQuantScale, const aclTensorList *activationQuantOffset,
    int64_t splitItem, int64_t groupType, int64_t groupListType, int64_t actType,
    aclIntArray *tuningConfig, aclTensorList *out, aclTensorList *activationFeatureOut,
    aclTensorList *dynQuantScaleOut, uint64_t *workspaceSize, aclOpExecutor **executor);
ACL_API aclnnStatus aclnnGroupedMatmulV5(void *workspace, uint64_t workspaceSize,
                                         aclOpExecutor *executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

/* x = x1 + x2, and its RMS norm. */
#ifndef DOUGONG_ACLNNOP_ADD_RMS_NORM_H
#define DOUGONG_ACLNNOP_ADD_RMS_NORM_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnAddRmsNormGetWorkspaceSize(const aclTensor *x1, const aclTensor *x2,
                                                    const aclTensor *gamma, double epsilon,
                                                    aclTensor *y, aclTensor *rstd, aclTensor *x,
                                                    uint64_t *workspaceSize,
                                                    aclOpExecutor **executor);
ACL_API aclnnStatus aclnnAddRmsNorm(void *workspace, uint64_t workspaceSize,
                                    aclOpExecutor *executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

/* Overwrites x2 with x1 + x2, and x1 with the RMS norm of that sum. */
#ifndef DOUGONG_ACLNNOP_INPLACE_ADD_RMS_NORM_H
#define DOUGONG_ACLNNOP_INPLACE_ADD_RMS_NORM_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnInplaceAddRmsNormGetWorkspaceSize(aclTensor *x1, aclTensor *x2,
                                                           const aclTensor *gamma, double epsilon,
                                                           const aclTensor *rstd,
                                                           uint64_t *workspaceSize,
                                                           aclOpExecutor **executor);
ACL_API aclnnStatus aclnnInplaceAddRmsNorm(void *workspace, uint64_t workspaceSize,
                                           aclOpExecutor *executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

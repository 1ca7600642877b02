/* x = x1 + x2 + bias, and its layer norm. y, mean, rstd and x are all written. */
#ifndef DOUGONG_ACLNNOP_ADD_LAYER_NORM_H
#define DOUGONG_ACLNNOP_ADD_LAYER_NORM_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnAddLayerNormGetWorkspaceSize(const aclTensor *x1, const aclTensor *x2,
                                                      const aclTensor *gamma, const aclTensor *beta,
                                                      const aclTensor *bias, double epsilon,
                                                      bool additionalOutput, const aclTensor *y,
                                                      const aclTensor *mean, const aclTensor *rstd,
                                                      const aclTensor *x, uint64_t *workspaceSize,
                                                      aclOpExecutor **executor);
ACL_API aclnnStatus aclnnAddLayerNorm(void *workspace, uint64_t workspaceSize,
                                      aclOpExecutor *executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

/* The smallest elements along an axis, and the first index of each. */
#ifndef DOUGONG_ACLNNOP_MIN_DIM_H
#define DOUGONG_ACLNNOP_MIN_DIM_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnMinDimGetWorkspaceSize(const aclTensor *self, int64_t dim, bool keepdim,
                                                aclTensor *out, aclTensor *indices,
                                                uint64_t *workspaceSize, aclOpExecutor **executor);
ACL_API aclnnStatus aclnnMinDim(void *workspace, uint64_t workspaceSize, aclOpExecutor *executor,
                                aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

/* Converts to another dtype. */
#ifndef DOUGONG_ACLNNOP_CAST_H
#define DOUGONG_ACLNNOP_CAST_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnCastGetWorkspaceSize(const aclTensor *self, aclDataType dtype,
                                              aclTensor *out, uint64_t *workspaceSize,
                                              aclOpExecutor **executor);
ACL_API aclnnStatus aclnnCast(void *workspace, uint64_t workspaceSize, aclOpExecutor *executor,
                              aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

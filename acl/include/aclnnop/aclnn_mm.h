/* The product of two matrices. b may be FRACTAL_NZ. */
#ifndef DOUGONG_ACLNNOP_MM_H
#define DOUGONG_ACLNNOP_MM_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnMmGetWorkspaceSize(const aclTensor *a, const aclTensor *b, aclTensor *out,
                                            int8_t cubeMathType, uint64_t *workspaceSize,
                                            aclOpExecutor **executor);
ACL_API aclnnStatus aclnnMm(void *workspace, uint64_t workspaceSize, aclOpExecutor *executor,
                            aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

/* An operator aclnnX has two phases. aclnnXGetWorkspaceSize checks the arguments, reads no tensor's
 * data, and gives an executor and a workspace size of 0. aclnnX computes and spends the executor.
 */
#ifndef DOUGONG_ACLNN_ACLNN_BASE_H
#define DOUGONG_ACLNN_ACLNN_BASE_H

#include "acl_meta.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Neither is needed, and the file is not read. aclnnInit fails if DOUGONG_TARGET names no target.
 */
ACL_API aclnnStatus aclnnInit(const char *configPath);
ACL_API aclnnStatus aclnnFinalize(void);

#ifdef __cplusplus
}
#endif
#endif

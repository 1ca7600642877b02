/* AscendCL, as Dougong provides it on the CPU. */
#ifndef DOUGONG_ACL_ACL_H
#define DOUGONG_ACL_ACL_H

#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Fails if DOUGONG_TARGET names no target. The file is not read. */
ACL_API aclError aclInit(const char *configPath);
/* Memory and handles stay valid. */
ACL_API aclError aclFinalize(void);

#ifdef __cplusplus
}
#endif
#endif

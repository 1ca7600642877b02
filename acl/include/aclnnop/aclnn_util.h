/* For the headers of operators that are not Dougong's. */
#ifndef DOUGONG_ACLNNOP_ACLNN_UTIL_H
#define DOUGONG_ACLNNOP_ACLNN_UTIL_H

#include "../aclnn/aclnn_base.h"

#define ACLNN_API ACL_API

#endif

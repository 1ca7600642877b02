/* Programs include this header without calling aclnnPermute, which Dougong does not provide. */
#ifndef DOUGONG_ACLNNOP_PERMUTE_H
#define DOUGONG_ACLNNOP_PERMUTE_H

#include "../aclnn/aclnn_base.h"

#endif

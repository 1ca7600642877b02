/* Adds to each expert's part of y the product over its own group of rows of x1 and x2. */
#ifndef DOUGONG_ACLNNOP_QUANT_GROUPED_MATMUL_INPLACE_ADD_H
#define DOUGONG_ACLNNOP_QUANT_GROUPED_MATMUL_INPLACE_ADD_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

ACL_API aclnnStatus aclnnQuantGroupedMatmulInplaceAddGetWorkspaceSize(
    const aclTensor *x1, const aclTensor *x2, const aclTensor *scale1, const aclTensor *scale2,
    const aclTensor *groupList, aclTensor *y, int64_t groupListType, int64_t groupSize,
    uint64_t *workspaceSize, aclOpExecutor **executor);
ACL_API aclnnStatus aclnnQuantGroupedMatmulInplaceAdd(void *workspace, uint64_t workspaceSize,
                                                      aclOpExecutor *executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

/* Converts between a plain format and a tiled one. Both tensors must be contiguous. */
#ifndef DOUGONG_ACLNNOP_NPU_FORMAT_CAST_H
#define DOUGONG_ACLNNOP_NPU_FORMAT_CAST_H

#include "../aclnn/aclnn_base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The storage shape and format that dst needs. additionalDtype is that of the other matmul operand,
 * or -1. Release the shape with delete[], or with free in a process without C++'s library. */
ACL_API aclnnStatus aclnnNpuFormatCastCalculateSizeAndFormat(const aclTensor *src, int dstFormat,
                                                             int additionalDtype,
                                                             int64_t **dstShape,
                                                             uint64_t *dstShapeSize,
                                                             int *actualFormat);

ACL_API aclnnStatus aclnnNpuFormatCastGetWorkspaceSize(const aclTensor *src, aclTensor *dst,
                                                       uint64_t *workspaceSize,
                                                       aclOpExecutor **executor);
ACL_API aclnnStatus aclnnNpuFormatCast(void *workspace, uint64_t workspaceSize,
                                       aclOpExecutor *executor, aclrtStream stream);

#ifdef __cplusplus
}
#endif
#endif

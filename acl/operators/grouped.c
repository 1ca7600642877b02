/* The grouped products of a mixture of experts. tuningConfig never changes a result. */
#include "aclnnop/aclnn_grouped_matmul_finalize_routing_v3.h"
#include "aclnnop/aclnn_grouped_matmul_finalize_routing_weight_nz.h"
#include "aclnnop/aclnn_grouped_matmul_finalize_routing_weight_nz_v2.h"
#include "aclnnop/aclnn_grouped_matmul_swiglu_quant_v2.h"
#include "aclnnop/aclnn_grouped_matmul_swiglu_quant_weight_nz_v2.h"
#include "aclnnop/aclnn_grouped_matmul_v5.h"
#include "aclnnop/aclnn_quant_grouped_matmul_inplace_add.h"
#include "plan.h"

/* ---- GroupedMatmul ---- */

/* The attribute `dtype` that asks for this output. Any other output gets 0, and is refused for
 * differing from the result. */
static int64_t output_code(dg_dtype dtype)
{
    static const dg_dtype outputs[] = {DG_FLOAT16, DG_BFLOAT16, DG_INT32, DG_FLOAT32};
    int64_t code = COUNT(outputs) - 1;

    while (code > 0 && outputs[code] != dtype)
        code--;
    return code;
}

aclnnStatus aclnnGroupedMatmulV5GetWorkspaceSize(
    const aclTensorList *x, const aclTensorList *weight, const aclTensorList *bias,
    const aclTensorList *scale, const aclTensorList *offset, const aclTensorList *antiquantScale,
    const aclTensorList *antiquantOffset, const aclTensorList *perTokenScale,
    const aclTensor *groupList, const aclTensorList *activationInput,
    const aclTensorList *activationQuantScale, const aclTensorList *activationQuantOffset,
    int64_t splitItem, int64_t groupType, int64_t groupListType, int64_t actType,
    aclIntArray *tuningConfig, aclTensorList *out, aclTensorList *activationFeatureOut,
    aclTensorList *dynQuantScaleOut, uint64_t *workspaceSize, aclOpExecutor **executor)
{
    struct plan plan;

    plan_begin(&plan, __func__);
    struct tensor y = LIST(&plan, out, REQUIRED);
    struct step step = {
        "GroupedMatmul",
        .inputs = {{"x", LIST(&plan, x, REQUIRED)},
                   {"weight", LIST(&plan, weight, MAY_PACK_INT4)},
                   {"bias", LIST(&plan, bias, OPTIONAL)},
                   {"scale", LIST(&plan, scale, OPTIONAL)},
                   {"offset", LIST(&plan, offset, OPTIONAL)},
                   {"per_token_scale", LIST(&plan, perTokenScale, OPTIONAL)},
                   {"group_list", TENSOR(&plan, groupList, OPTIONAL)}},
        .outputs = {{"y", y}},
        .attributes = {INT_ATTRIBUTE("split_item", splitItem),
                       INT_ATTRIBUTE("group_type", groupType),
                       INT_ATTRIBUTE("group_list_type", groupListType),
                       INT_ATTRIBUTE("act_type", actType),
                       {NULL, {"dtype", .i = output_code(y.descriptor.dtype)}}},
    };
    refuse_tensor(&plan, LIST(&plan, antiquantScale, OPTIONAL));
    refuse_tensor(&plan, LIST(&plan, antiquantOffset, OPTIONAL));
    refuse_tensor(&plan, LIST(&plan, activationInput, OPTIONAL));
    refuse_tensor(&plan, LIST(&plan, activationQuantScale, OPTIONAL));
    refuse_tensor(&plan, LIST(&plan, activationQuantOffset, OPTIONAL));
    refuse_tensor(&plan, LIST(&plan, activationFeatureOut, OPTIONAL));
    refuse_tensor(&plan, LIST(&plan, dynQuantScaleOut, OPTIONAL));
    INT_ARRAY(&plan, tuningConfig, OPTIONAL);
    plan_add(&plan, &step);
    return plan_end(&plan, workspaceSize, executor);
}

SECOND_PHASE(aclnnGroupedMatmulV5)

/* ---- InplaceAdd ---- */

aclnnStatus aclnnQuantGroupedMatmulInplaceAddGetWorkspaceSize(
    const aclTensor *x1, const aclTensor *x2, const aclTensor *scale1, const aclTensor *scale2,
    const aclTensor *groupList, aclTensor *y, int64_t groupListType, int64_t groupSize,
    uint64_t *workspaceSize, aclOpExecutor **executor)
{
    struct plan plan;

    plan_begin(&plan, __func__);
    struct tensor sums = TENSOR(&plan, y, REQUIRED);
    struct step step = {
        "QuantGroupedMatmulInplaceAdd",
        .inputs = {{"x1", TENSOR(&plan, x1, REQUIRED)},
                   {"x2", TENSOR(&plan, x2, REQUIRED)},
                   {"scale1", TENSOR(&plan, scale1, OPTIONAL)},
                   {"scale2", TENSOR(&plan, scale2, REQUIRED)},
                   {"group_list", TENSOR(&plan, groupList, REQUIRED)},
                   {"y", sums}},
        .outputs = {{"y", sums}},
        .attributes = {INT_ATTRIBUTE("group_list_type", groupListType),
                       INT_ATTRIBUTE("group_size", groupSize)},
    };
    plan_add(&plan, &step);
    return plan_end(&plan, workspaceSize, executor);
}

SECOND_PHASE(aclnnQuantGroupedMatmulInplaceAdd)

/* ---- SwigluQuant ---- */

static aclnnStatus swiglu(const char *function, unsigned weight_flags, const aclTensor *x,
                          const aclTensorList *weight, const aclTensorList *weightScale,
                          const aclTensorList *weightAssistMatrix, const aclTensor *bias,
                          const aclTensor *xScale, const aclTensor *smoothScale,
                          const aclTensor *groupList, int64_t dequantMode, int64_t dequantDtype,
                          int64_t quantMode, int64_t groupListType, const aclIntArray *tuningConfig,
                          aclTensor *output, aclTensor *outputScale, uint64_t *workspaceSize,
                          aclOpExecutor **executor)
{
    struct plan plan;

    plan_begin(&plan, function);
    struct tensor y = TENSOR(&plan, output, REQUIRED);
    struct step step = {
        "GroupedMatmulSwigluQuantV2",
        .inputs = {{"x", TENSOR(&plan, x, REQUIRED)},
                   {"weight", LIST(&plan, weight, weight_flags | MAY_PACK_INT4)},
                   {"weight_scale", LIST(&plan, weightScale, REQUIRED)},
                   {"weight_assist_matrix", LIST(&plan, weightAssistMatrix, OPTIONAL)},
                   {"x_scale", TENSOR(&plan, xScale, REQUIRED)},
                   {"group_list", TENSOR(&plan, groupList, REQUIRED)}},
        .outputs = {{"y", y}, {"y_scale", TENSOR(&plan, outputScale, REQUIRED)}},
        .attributes = {INT_ATTRIBUTE("dequant_mode", dequantMode),
                       INT_ATTRIBUTE("dequant_dtype", dequantDtype),
                       INT_ATTRIBUTE("quant_mode", quantMode),
                       INT_ATTRIBUTE("group_list_type", groupListType),
                       {"output's dtype", {"quant_dtype", .i = y.dtype_code}}},
    };
    refuse_tensor(&plan, TENSOR(&plan, bias, OPTIONAL));
    refuse_tensor(&plan, TENSOR(&plan, smoothScale, OPTIONAL));
    INT_ARRAY(&plan, tuningConfig, OPTIONAL);
    plan_add(&plan, &step);
    return plan_end(&plan, workspaceSize, executor);
}

aclnnStatus aclnnGroupedMatmulSwigluQuantV2GetWorkspaceSize(
    const aclTensor *x, const aclTensorList *weight, const aclTensorList *weightScale,
    const aclTensorList *weightAssistMatrix, const aclTensor *bias, const aclTensor *xScale,
    const aclTensor *smoothScale, const aclTensor *groupList, int64_t dequantMode,
    int64_t dequantDtype, int64_t quantMode, int64_t groupListType, const aclIntArray *tuningConfig,
    aclTensor *output, aclTensor *outputScale, uint64_t *workspaceSize, aclOpExecutor **executor)
{
    return swiglu(__func__, REQUIRED, x, weight, weightScale, weightAssistMatrix, bias, xScale,
                  smoothScale, groupList, dequantMode, dequantDtype, quantMode, groupListType,
                  tuningConfig, output, outputScale, workspaceSize, executor);
}

SECOND_PHASE(aclnnGroupedMatmulSwigluQuantV2)

aclnnStatus aclnnGroupedMatmulSwigluQuantWeightNzV2GetWorkspaceSize(
    const aclTensor *x, const aclTensorList *weight, const aclTensorList *weightScale,
    const aclTensorList *weightAssistMatrix, const aclTensor *bias, const aclTensor *xScale,
    const aclTensor *smoothScale, const aclTensor *groupList, int64_t dequantMode,
    int64_t dequantDtype, int64_t quantMode, int64_t groupListType, const aclIntArray *tuningConfig,
    aclTensor *output, aclTensor *outputScale, uint64_t *workspaceSize, aclOpExecutor **executor)
{
    return swiglu(__func__, MUST_BE_NZ, x, weight, weightScale, weightAssistMatrix, bias, xScale,
                  smoothScale, groupList, dequantMode, dequantDtype, quantMode, groupListType,
                  tuningConfig, output, outputScale, workspaceSize, executor);
}

SECOND_PHASE(aclnnGroupedMatmulSwigluQuantWeightNzV2)

/* ---- FinalizeRouting ---- */

static aclnnStatus
finalize_routing(const char *function, unsigned weight_flags, const aclTensor *x1,
                 const aclTensor *x2, const aclTensor *scale, const aclTensor *bias,
                 const aclTensor *offset, const aclTensor *antiquantScale,
                 const aclTensor *antiquantOffset, const aclTensor *pertokenScale,
                 const aclTensor *groupList, const aclTensor *sharedInput, const aclTensor *logit,
                 const aclTensor *rowIndex, int64_t dtype, float sharedInputWeight,
                 int64_t sharedInputOffset, bool transposeX1, bool transposeX2,
                 int64_t groupListType, const aclIntArray *tuningConfig, aclTensor *out,
                 uint64_t *workspaceSize, aclOpExecutor **executor)
{
    struct plan plan;

    plan_begin(&plan, function);
    struct tensor y = TENSOR(&plan, out, REQUIRED);
    struct step step = {
        "GroupedMatmulFinalizeRouting",
        .inputs = {{"x", TENSOR(&plan, x1, REQUIRED)},
                   {"w", TENSOR(&plan, x2, weight_flags | MAY_PACK_INT4)},
                   {"scale", TENSOR(&plan, scale, REQUIRED)},
                   {"bias", TENSOR(&plan, bias, OPTIONAL)},
                   {"offset", TENSOR(&plan, offset, OPTIONAL)},
                   {"pertoken_scale", TENSOR(&plan, pertokenScale, OPTIONAL)},
                   {"group_list", TENSOR(&plan, groupList, REQUIRED)},
                   {"shared_input", TENSOR(&plan, sharedInput, OPTIONAL)},
                   {"logit", TENSOR(&plan, logit, OPTIONAL)},
                   {"row_index", TENSOR(&plan, rowIndex, REQUIRED)}},
        .outputs = {{"y", y}},
        .attributes = {INT_ATTRIBUTE("dtype", dtype),
                       FLOAT_ATTRIBUTE("shared_input_weight", sharedInputWeight),
                       INT_ATTRIBUTE("shared_input_offset", sharedInputOffset),
                       INT_ATTRIBUTE("transpose_x", transposeX1),
                       INT_ATTRIBUTE("transpose_w", transposeX2),
                       INT_ATTRIBUTE("group_list_type", groupListType),
                       {NULL, {"output_bs", .i = y.descriptor.dims[0]}}},
    };
    refuse_tensor(&plan, TENSOR(&plan, antiquantScale, OPTIONAL));
    refuse_tensor(&plan, TENSOR(&plan, antiquantOffset, OPTIONAL));
    INT_ARRAY(&plan, tuningConfig, OPTIONAL);
    plan_require(&plan, y.descriptor.rank == 2 && y.descriptor.dims[0] > 0,
                 "out must be a matrix with at least one row");
    plan_add(&plan, &step);
    return plan_end(&plan, workspaceSize, executor);
}

aclnnStatus aclnnGroupedMatmulFinalizeRoutingV3GetWorkspaceSize(
    const aclTensor *x1, aclTensor *x2, const aclTensor *scale, const aclTensor *bias,
    const aclTensor *offset, const aclTensor *antiquantScale, const aclTensor *antiquantOffset,
    const aclTensor *pertokenScale, const aclTensor *groupList, const aclTensor *sharedInput,
    const aclTensor *logit, const aclTensor *rowIndex, int64_t dtype, float sharedInputWeight,
    int64_t sharedInputOffset, bool transposeX1, bool transposeX2, int64_t groupListType,
    const aclIntArray *tuningConfig, aclTensor *out, uint64_t *workspaceSize,
    aclOpExecutor **executor)
{
    return finalize_routing(__func__, REQUIRED, x1, x2, scale, bias, offset, antiquantScale,
                            antiquantOffset, pertokenScale, groupList, sharedInput, logit, rowIndex,
                            dtype, sharedInputWeight, sharedInputOffset, transposeX1, transposeX2,
                            groupListType, tuningConfig, out, workspaceSize, executor);
}

SECOND_PHASE(aclnnGroupedMatmulFinalizeRoutingV3)

aclnnStatus aclnnGroupedMatmulFinalizeRoutingWeightNzGetWorkspaceSize(
    const aclTensor *x1, const aclTensor *x2, const aclTensor *scale, const aclTensor *bias,
    const aclTensor *pertokenScale, const aclTensor *groupList, const aclTensor *sharedInput,
    const aclTensor *logit, const aclTensor *rowIndex, int64_t dtype, float sharedInputWeight,
    int64_t sharedInputOffset, bool transposeX1, bool transposeX2, int64_t groupListType,
    aclTensor *out, uint64_t *workspaceSize, aclOpExecutor **executor)
{
    return finalize_routing(__func__, MUST_BE_NZ, x1, x2, scale, bias, NULL, NULL, NULL,
                            pertokenScale, groupList, sharedInput, logit, rowIndex, dtype,
                            sharedInputWeight, sharedInputOffset, transposeX1, transposeX2,
                            groupListType, NULL, out, workspaceSize, executor);
}

SECOND_PHASE(aclnnGroupedMatmulFinalizeRoutingWeightNz)

aclnnStatus aclnnGroupedMatmulFinalizeRoutingWeightNzV2GetWorkspaceSize(
    const aclTensor *x1, const aclTensor *x2, const aclTensor *scale, const aclTensor *bias,
    const aclTensor *offset, const aclTensor *antiquantScale, const aclTensor *antiquantOffset,
    const aclTensor *pertokenScale, const aclTensor *groupList, const aclTensor *sharedInput,
    const aclTensor *logit, const aclTensor *rowIndex, int64_t dtype, float sharedInputWeight,
    int64_t sharedInputOffset, bool transposeX1, bool transposeX2, int64_t groupListType,
    const aclIntArray *tuningConfig, aclTensor *out, uint64_t *workspaceSize,
    aclOpExecutor **executor)
{
    return finalize_routing(__func__, MUST_BE_NZ, x1, x2, scale, bias, offset, antiquantScale,
                            antiquantOffset, pertokenScale, groupList, sharedInput, logit, rowIndex,
                            dtype, sharedInputWeight, sharedInputOffset, transposeX1, transposeX2,
                            groupListType, tuningConfig, out, workspaceSize, executor);
}

SECOND_PHASE(aclnnGroupedMatmulFinalizeRoutingWeightNzV2)

#include "ops/ops.h"

#include <string.h>

const dg_op_def *const dg_ops[] = {
#define DG_OP(id) &dg_op_##id,
#include "ops/list.h"
#undef DG_OP
    NULL,
};

const dg_op_def *dg_find_op(const char *domain, const char *name)
{
    for (const dg_op_def *const *op = dg_ops; *op; op++) {
        if (dg_same_name((*op)->name, name) &&
            (domain ? strcmp(dg_op_domain(*op), domain) == 0 : !(*op)->expand))
            return *op;
    }
    return NULL;
}

static const dg_op_alias aliases[] = {
    /* ONNX Runtime's quantiser writes these for dtypes that the file's opset lacks. */
    {DG_DOMAIN_MICROSOFT, "QuantizeLinear", 1, 1, &dg_op_quantize_linear},
    {DG_DOMAIN_MICROSOFT, "DequantizeLinear", 1, 1, &dg_op_dequantize_linear},
    /* Its older names for these. */
    {DG_DOMAIN_MICROSOFT, "TransposeMatMul", 1, 1, &dg_op_microsoft_fused_matmul},
    {DG_DOMAIN_MICROSOFT, "Trilu", 1, 1, &dg_op_trilu},
    /* What torch_npu exports. A format cast changes only how the device stores a tensor. */
    {"npu", "NPUAddRmsNorm", 1, 1, &dg_op_add_rms_norm},
    {"npu", "NPUFormatCast", 1, 1, &dg_op_identity, .ignores_attrs = true},
    {DG_DOMAIN_ONNX, "NPUAddRmsNorm", 11, 18, &dg_op_add_rms_norm},
    {DG_DOMAIN_ONNX, "NPUFormatCast", 11, 18, &dg_op_identity, .ignores_attrs = true},
};

const dg_op_alias *dg_find_op_alias(const char *domain, const char *name)
{
    for (size_t i = 0; i < DG_COUNT(aliases); i++) {
        if (strcmp(aliases[i].name, name) == 0 && strcmp(aliases[i].domain, domain) == 0)
            return &aliases[i];
    }
    return NULL;
}

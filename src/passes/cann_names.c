/* What CANN calls the passes that do the same work under a name of Dougong's. */
#include "passes/passes.h"
#include "passes/pipeline.h"

enum { MAX_NAMES = 3 };

static const struct {
    const dg_pass *pass;
    const char *names[MAX_NAMES];
} look_alikes[] = {
    {&dg_pass_layer_norm, {"LayerNormFusionPass", "LayerNormONNXFusionPass"}},
    {&dg_pass_gelu, {"GeluFusionPass", "GeluONNXFusionPass"}},
    {&dg_pass_conv_constants,
     {"ConvBatchnormFusionPass", "AConv2dMulFusion", "AABiasaddConvFusion"}},
    {&dg_pass_add_layer_norm, {"AddLayerNormFusionPass"}},
    {&dg_pass_add_rms_norm, {"AddRmsNormFusionGraphPass", "AddRmsNormFusionPass"}},
    {&dg_pass_conv_epilogue, {"Conv2DPostCubeToExtendConv2DFusionPass"}},
    {&dg_pass_matmul_transpose, {"BatchMatMulTransposeFusionPass"}},
};

const char *dg_cann_name(const dg_pass *pass, int index)
{
    for (size_t i = 0; index < MAX_NAMES && i < DG_COUNT(look_alikes); i++) {
        if (look_alikes[i].pass == pass)
            return look_alikes[i].names[index];
    }
    return NULL;
}

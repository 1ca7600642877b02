#include "aclnnop/aclnn_grouped_matmul_finalize_routing_weight_nz_v2.h"
#include "experts.h"

void test()
{
    Experts layer;
    Tensor out({Experts::TOKENS, Experts::N}, ACL_FLOAT);
    const int64_t tokensPerExpert = 2;
    aclIntArray *tuning = aclCreateIntArray(&tokensPerExpert, 1);

    useTarget("Ascend950");
    Tensor nz = layer.weight.transformToNz();
    auto route = [&](const aclTensor *antiquantScale) {
        return RUN(aclnnGroupedMatmulFinalizeRoutingWeightNzV2, layer.x, nz, layer.scale, nullptr,
                   nullptr, antiquantScale, nullptr, layer.xScale, layer.counts, layer.shared,
                   layer.logit, layer.rowIndex, 0, 0.5F, 1, false, false, 1, tuning, out);
    };

    CHECK_OK(route(nullptr));
    layer.checkRouted(out);

    CHECK_REFUSED(route(layer.scale), 161002, "antiquantScaleOptional is not supported");
    layer.counts.set({2, 0, 1000000});
    CHECK_REFUSED(route(nullptr), 161002, "groupList[2] has size 1000000");
    CHECK_OK(aclDestroyIntArray(tuning));
    CHECK_REFUSED(route(nullptr), 161002, "tuningConfigOptional was never created");
}

#include "aclnnop/aclnn_grouped_matmul_finalize_routing_weight_nz.h"
#include "experts.h"

void test()
{
    Experts layer;
    Tensor out({Experts::TOKENS, Experts::N}, ACL_FLOAT, {1, Experts::TOKENS});
    auto route = [&](const aclTensor *weight) {
        return RUN(aclnnGroupedMatmulFinalizeRoutingWeightNz, layer.x, weight, layer.scale, nullptr,
                   layer.xScale, layer.ends, layer.shared, layer.logit, layer.rowIndex, 0, 0.5F, 1,
                   false, false, 0, out);
    };

    useTarget("Ascend910_93");
    Tensor nz = layer.weight.castToNz();
    CHECK_OK(route(nz));
    layer.checkRouted(out);

    CHECK_REFUSED(route(layer.weight), 161002, "x2 is ND");
    layer.rowIndex.put(1, Experts::TOKENS);
    CHECK_REFUSED(route(nz), 161002, "rowIndex[1]");
    useTarget("Ascend310P");
    CHECK_REFUSED(route(nz), 361001, "does not have");
}

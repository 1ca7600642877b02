#include "aclnnop/aclnn_grouped_matmul_finalize_routing_v3.h"
#include "experts.h"

enum { E = Experts::E, K = Experts::K, N = Experts::N };

static aclnnStatus route(const Experts &layer, aclTensor *weight, const aclTensor *scale,
                         const aclTensor *bias, bool transposeX2)
{
    Tensor out({Experts::TOKENS, N}, ACL_FLOAT);
    aclnnStatus status =
        RUN(aclnnGroupedMatmulFinalizeRoutingV3, layer.x, weight, scale, bias, nullptr, nullptr,
            nullptr, layer.xScale, layer.counts, layer.shared, layer.logit, layer.rowIndex, 0, 0.5F,
            1, false, transposeX2, 1, nullptr, out);

    if (status == ACL_SUCCESS)
        layer.checkRouted(out);
    return status;
}

static void takesTransposedWeights(const Experts &layer)
{
    Tensor flipped({E, N, K}, ACL_INT8);

    for (int64_t i = 0; i < flipped.shape.product(); i++)
        flipped.put(i, layer.weight(i / K / N, i % K, i / K % N));
    CHECK_OK(route(layer, layer.transposedWeight(), layer.scale, nullptr, false));
    CHECK_OK(route(layer, flipped, layer.scale, nullptr, true));
    CHECK_REFUSED(route(layer, flipped, layer.scale, nullptr, false), 161002, "has shape");

    useTarget("Ascend910B");
    CHECK_REFUSED(route(layer, flipped, layer.scale, nullptr, true), 161002, "x2 is int8");
}

// Eight weights go in an int32, a scale is a float's bits, and the bias is 8 * sum(weight * scale).
static void takesInt4Weights(const Experts &layer)
{
    Tensor packed({E, K, N / 8}, ACL_INT32), scale({E, 1, N}, ACL_INT64), bias({E, N}, ACL_FLOAT);

    for (int64_t i = 0; i < packed.shape.product(); i++) {
        uint32_t nibbles = 0;
        for (int j = 0; j < 8; j++)
            nibbles |= (static_cast<int>(layer.weight.at(8 * i + j)) & 15U) << 4 * j;
        packed.put(i, nibbles);
    }
    for (int64_t i = 0; i < bias.shape.product(); i++) {
        double sum = 0;
        for (int64_t k = 0; k < K; k++)
            sum += layer.weight(i / N, k, i % N);
        bias.put(i, 8 * sum * layer.scale.at(i));
        CHECK_OK(aclrtMemcpy(static_cast<int64_t *>(scale.data()) + i, 4,
                             static_cast<float *>(layer.scale.data()) + i, 4,
                             ACL_MEMCPY_DEVICE_TO_DEVICE));
    }
    CHECK_OK(route(layer, packed, scale, bias, false));
    CHECK_REFUSED(route(layer, packed, scale, nullptr, false), 161001, "bias is missing");
}

void test()
{
    Experts layer;

    takesInt4Weights(layer);
    takesTransposedWeights(layer);
}

#include "aclnnop/aclnn_grouped_matmul_swiglu_quant_weight_nz_v2.h"
#include "experts.h"

static aclnnStatus runAndCheck(Experts &layer, Tensor weight)
{
    Tensor output({Experts::M, Experts::N / 2}, ACL_INT8), outputScale({Experts::M}, ACL_FLOAT);
    aclnnStatus status = RUN(aclnnGroupedMatmulSwigluQuantWeightNzV2, layer.x, weight.list(),
                             layer.scale.list(), nullptr, nullptr, layer.xScale, nullptr,
                             layer.counts, 0, 0, 0, 1, nullptr, output, outputScale);

    if (status == ACL_SUCCESS)
        layer.checkSwiglu(output, outputScale);
    return status;
}

// Tiled by the program itself, and described by the storage shape alone.
static Tensor tileByHand(const Tensor &weight, int64_t c0)
{
    enum { E = Experts::E, K = Experts::K, N = Experts::N };
    Dims storage = {E, N / c0, K / 16, 16, c0};
    Tensor nz(storage, ACL_INT8, ACL_FORMAT_FRACTAL_NZ, storage);

    for (int64_t i = 0; i < weight.shape.product(); i++) {
        int64_t expert = i / N / K, k = i / N % K, n = i % N;
        nz.put(((expert * (N / c0) + n / c0) * K + k) * c0 + n % c0, weight.at(i));
    }
    return nz;
}

void test()
{
    Experts layer;

    useTarget("Ascend910B");
    CHECK_OK(runAndCheck(layer, layer.weight.castToNz()));
    CHECK_OK(runAndCheck(layer, tileByHand(layer.weight, 32)));
    CHECK_OK(runAndCheck(layer, tileByHand(layer.weight, 64)));
    CHECK_REFUSED(runAndCheck(layer, layer.transposedWeight()), 161002, "weight is ND");
}

#include "aclnnop/aclnn_grouped_matmul_swiglu_quant_v2.h"
#include "experts.h"

static void quantisesByRow()
{
    Experts layer;
    Tensor weight = layer.transposedWeight();
    Tensor output({Experts::M, Experts::N / 2}, ACL_INT8), outputScale({Experts::M}, ACL_FLOAT);
    auto run = [&](const aclTensor *bias, int64_t quantMode) {
        return RUN(aclnnGroupedMatmulSwigluQuantV2, layer.x, weight.list(), layer.scale.list(),
                   nullptr, bias, layer.xScale, nullptr, layer.ends, 0, 28, quantMode, 0, nullptr,
                   output, outputScale);
    };

    CHECK_OK(run(nullptr, 0));
    layer.checkSwiglu(output, outputScale);

    CHECK_REFUSED(run(layer.scale, 0), 161002, "bias is not supported");
    CHECK_REFUSED(run(nullptr, 2), 161002, "quantMode 2");
}

// The products are [1, -1, 3, 4], so SwiGLU gives 2.193 and -1.076: in steps of 2^-7, 281 and -138.
static void quantisesInMxRuns()
{
    enum { ONE = 0x38, TWO = 0x40, FOUR = 0x48, MINUS = 0x80, UNSCALED = 127 }; // e4m3, and e8m0
    Tensor x({1, 2}, ACL_FLOAT8_E4M3FN), weight({1, 2, 4}, ACL_FLOAT8_E4M3FN);
    Tensor xScale({1, 1, 2}, ACL_FLOAT8_E8M0), scale({1, 1, 4, 2}, ACL_FLOAT8_E8M0);
    Tensor output({1, 2}, ACL_FLOAT8_E4M3FN), outputScale({1, 1, 2}, ACL_FLOAT8_E8M0);
    Tensor groups({1}, ACL_INT64);
    auto run = [&] {
        return RUN(aclnnGroupedMatmulSwigluQuantV2, x, weight.list(), scale.list(), nullptr,
                   nullptr, xScale, nullptr, groups, 2, 0, 2, 1, nullptr, output, outputScale);
    };

    x.set({ONE, ONE});
    weight.set({ONE, 0, TWO, 0, 0, MINUS + ONE, ONE, FOUR});
    xScale.set({UNSCALED, 0});
    CHECK_OK(aclrtMemset(scale.data(), 8, UNSCALED, 8));
    groups.set({1});
    CHECK_OK(run());
    CHECK(output.at(0) == 0x79 && output.at(1) == MINUS + 0x71); // 288 and -144
    CHECK_EQUAL(outputScale.at(0), UNSCALED - 7);

    useTarget("Ascend910B");
    CHECK_REFUSED(run(), 161002, "x is float8_e4m3fn");
}

void test()
{
    quantisesByRow();
    quantisesInMxRuns();
}

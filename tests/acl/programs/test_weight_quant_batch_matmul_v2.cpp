#include "aclnnop/aclnn_weight_quant_batch_matmul_v2.h"
#include "harness.h"

#define MULTIPLY(x, weight, scale, offset, groupSize)                                       \
    RUN(aclnnWeightQuantBatchMatmulV2, x, weight, scale, offset, nullptr, nullptr, nullptr, \
        groupSize, y)

void test()
{
    Tensor x({5, 20}, ACL_FLOAT16), weight({20, 35}, ACL_INT8), scale({35}, ACL_FLOAT16);
    Tensor dequantised({20, 35}, ACL_FLOAT), y({5, 35}, ACL_FLOAT16);

    x.fill();
    weight.fill();
    scale.fill(0.25);
    for (int64_t i = 0; i < weight.shape.product(); i++)
        dequantised.put(i, weight.at(i) * scale.at(i % 35));
    Tensor nz = weight.transformToNz();
    CHECK_OK(MULTIPLY(x, nz, scale, nullptr, 0));
    checkProduct(x, dequantised, y);

    Tensor byRow({20, 1}, ACL_FLOAT16), single({5, 20}, ACL_FLOAT);
    CHECK_REFUSED(MULTIPLY(x, nz, byRow, nullptr, 0), 161002, "antiquantScale has shape [20, 1]");
    CHECK_REFUSED(MULTIPLY(x, nz, scale, nullptr, 32), 161002, "antiquantGroupSize is 32");
    CHECK_REFUSED(MULTIPLY(single, nz, scale, nullptr, 0), 161002, "x is float32");
}

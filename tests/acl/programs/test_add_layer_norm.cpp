#include "aclnnop/aclnn_add_layer_norm.h"
#include "harness.h"

#include <cmath>

void test()
{
    Tensor x1({3, 8}, ACL_FLOAT16, {1, 3}), x2({3, 8}, ACL_FLOAT16), bias({8}, ACL_FLOAT16);
    Tensor gamma({8}, ACL_FLOAT), beta({8}, ACL_FLOAT), y({3, 8}, ACL_FLOAT16, {10, 1});
    Tensor mean({3, 1}, ACL_FLOAT), rstd({3, 1}, ACL_FLOAT), x({3, 8}, ACL_FLOAT16);

    for (Tensor *input : {&x1, &x2, &bias, &gamma, &beta})
        input->fill(0.25);
    CHECK_OK(RUN(aclnnAddLayerNorm, x1, x2, gamma, beta, bias, 0.125, true, y, mean, rstd, x));
    for (int64_t row = 0; row < 3; row++) {
        double average = 0, variance = 0;
        for (int64_t i = 0; i < 8; i++) {
            CHECK_EQUAL(x(row, i), x1(row, i) + x2(row, i) + bias.at(i));
            average += x(row, i) / 8;
        }
        for (int64_t i = 0; i < 8; i++)
            variance += std::pow(x(row, i) - average, 2) / 8;
        double factor = 1 / std::sqrt(variance + 0.125);
        CHECK_NEAR(mean.at(row), average, 1e-6);
        CHECK_NEAR(rstd.at(row), factor, 1e-6);
        for (int64_t i = 0; i < 8; i++)
            CHECK_NEAR(y(row, i), (x(row, i) - average) * factor * gamma.at(i) + beta.at(i), 1e-3);
    }

    Tensor narrow({4}, ACL_FLOAT);
    CHECK_REFUSED(PREPARE(aclnnAddLayerNorm, x1, x2, gamma, beta, gamma, 0, true, y, mean, rstd, x),
                  161002, "bias is float32");
    CHECK_REFUSED(
        PREPARE(aclnnAddLayerNorm, x1, x2, gamma, narrow, nullptr, 0, true, y, mean, rstd, x),
        561002, "beta has shape [4]");
    CHECK_REFUSED(
        PREPARE(aclnnAddLayerNorm, x1, x2, gamma, beta, nullptr, 0, true, y, narrow, rstd, x),
        561002, "\"mean\" is float32[4]");
}

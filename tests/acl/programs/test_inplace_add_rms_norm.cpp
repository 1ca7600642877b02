#include "aclnnop/aclnn_inplace_add_rms_norm.h"
#include "rms_norm.h"

void test()
{
    Tensor x1({2, 16}, ACL_FLOAT), x2({2, 16}, ACL_FLOAT, {1, 2}), gamma({16}, ACL_FLOAT);
    Tensor rstd({2, 1}, ACL_FLOAT);
    double sums[32];

    for (Tensor *input : {&x1, &x2, &gamma})
        input->fill(0.25);
    for (int64_t i = 0; i < 32; i++)
        sums[i] = x1.at(i) + x2.at(i);
    CHECK_OK(RUN(aclnnInplaceAddRmsNorm, x1, x2, gamma, 0.25, rstd));
    for (int64_t i = 0; i < 32; i++)
        CHECK_EQUAL(x2.at(i), sums[i]);
    checkRmsNorm(x2, gamma, 0.25, x1, rstd);
}

#include "aclnnop/aclnn_add_rms_norm.h"
#include "rms_norm.h"

void test()
{
    Tensor x1({2, 16}, ACL_FLOAT), x2({2, 16}, ACL_FLOAT, {0, 1}), gamma({16}, ACL_FLOAT, {3});
    Tensor y({2, 16}, ACL_FLOAT), rstd({2, 1}, ACL_FLOAT), x({2, 16}, ACL_FLOAT, {1, 2});

    for (Tensor *input : {&x1, &x2, &gamma})
        input->fill(0.25);
    CHECK_OK(RUN(aclnnAddRmsNorm, x1, x2, gamma, 0.25, y, rstd, x));
    for (int64_t i = 0; i < 32; i++)
        CHECK_EQUAL(x.at(i), x1.at(i) + x2.at(i));
    checkRmsNorm(x, gamma, 0.25, y, rstd);

    CHECK_REFUSED(PREPARE(aclnnAddRmsNorm, x1, gamma, gamma, 0, y, rstd, x), 161002,
                  "x2 has shape [16]");
}

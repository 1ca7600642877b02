#include "aclnnop/aclnn_quant_grouped_matmul_inplace_add.h"
#include "harness.h"

void test()
{
    enum { HALF = 0x18, ONE = 0x08, TWO = 0x10, SIXTEEN = 0x40 }; // in HiFloat8
    Tensor x1({3, 2}, ACL_HIFLOAT8, {1, 3}), x2({3, 1}, ACL_HIFLOAT8), groups({2}, ACL_INT64);
    Tensor scale1({2}, ACL_FLOAT), scale2({2, 1}, ACL_FLOAT), y({2, 2, 1}, ACL_FLOAT);

    x1.set({ONE, TWO, HALF, SIXTEEN, TWO, ONE});
    x2.set({TWO, ONE, HALF});
    scale1.set({2, 4});
    scale2.set({0.5, 3});
    groups.set({2, 3});
    y.set({100, 200, 300, 400});
    const double products[] = {2.5, 20, 12, 6};
    for (int runs = 1; runs <= 2; runs++) {
        CHECK_OK(RUN(aclnnQuantGroupedMatmulInplaceAdd, x1, x2, scale1, scale2, groups, y, 0, 0));
        for (int64_t i = 0; i < 4; i++)
            CHECK_EQUAL(y.at(i), 100 * (i + 1) + runs * products[i]);
    }

    CHECK_REFUSED(RUN(aclnnQuantGroupedMatmulInplaceAdd, x1, x2, nullptr, scale2, groups, y, 0, 0),
                  161001, "scale1");
    groups.set({2, 4});
    CHECK_REFUSED(RUN(aclnnQuantGroupedMatmulInplaceAdd, x1, x2, scale1, scale2, groups, y, 0, 0),
                  161002, "groupList[1]");
    CHECK_EQUAL(y.at(0), 105);
    useTarget("Ascend910B");
    CHECK_REFUSED(RUN(aclnnQuantGroupedMatmulInplaceAdd, x1, x2, scale1, scale2, groups, y, 0, 0),
                  361001, "does not have");
}

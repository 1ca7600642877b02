#include "aclnnop/aclnn_min_dim.h"
#include "harness.h"

static void searchesTheMiddleAxis()
{
    Tensor self({2, 5, 3}, ACL_INT32), out({2, 3}, ACL_INT32, {1, 2}), indices({2, 3}, ACL_INT64);

    self.fill();
    CHECK_OK(RUN(aclnnMinDim, self, 1, false, out, indices));
    for (int64_t i = 0; i < 6; i++) {
        int64_t best = 0;
        for (int64_t j = 1; j < 5; j++)
            best = self(i / 3, j, i % 3) < self(i / 3, best, i % 3) ? j : best;
        CHECK_EQUAL(indices.at(i), best);
        CHECK_EQUAL(out.at(i), self(i / 3, best, i % 3));
    }

    useTarget("Ascend910B");
    CHECK_REFUSED(PREPARE(aclnnMinDim, self, 1, false, out, indices), 161002, "self is int32");
}

static void searchesBools()
{
    Tensor self({2, 3}, ACL_BOOL), out({2}, ACL_BOOL), indices({2}, ACL_INT32);

    self.set({1, 1, 0, 1, 1, 1});
    CHECK_OK(RUN(aclnnMinDim, self, 1, false, out, indices));
    CHECK(out.at(0) == 0 && indices.at(0) == 2);
    CHECK(out.at(1) == 1 && indices.at(1) == 0);
}

void test()
{
    searchesBools();
    searchesTheMiddleAxis();
}

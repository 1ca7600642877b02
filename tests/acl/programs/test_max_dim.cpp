#include "aclnnop/aclnn_max_dim.h"
#include "harness.h"

static void searchesATransposedView(aclDataType indexType)
{
    Tensor self({2, 3}, ACL_FLOAT, {1, 2}), out({2, 1}, ACL_FLOAT), indices({2, 1}, indexType);

    self.set({1, 7, 7, -4, -5, -2});
    CHECK_OK(RUN(aclnnMaxDim, self, -1, true, out, indices));
    CHECK(out.at(0) == 7 && indices.at(0) == 1);
    CHECK(out.at(1) == -2 && indices.at(1) == 2);

    CHECK_REFUSED(PREPARE(aclnnMaxDim, self, 1, false, out, indices), 161002, "\"out\" is");
    CHECK_REFUSED(PREPARE(aclnnMaxDim, self, 2, true, out, indices), 161002, "dim");
    CHECK_REFUSED(PREPARE(aclnnMaxDim, self, 1, true, out, out), 161002, "indices is float32");
    CHECK_REFUSED(PREPARE(aclnnMaxDim, self, 1, true, indices, indices), 161002, "out is int");
}

static void takesScalarsAndEmptyTensors()
{
    Tensor scalar({}, ACL_FLOAT), empty({0, 3}, ACL_FLOAT);
    Tensor out({1, 1}, ACL_FLOAT), indices({1}, ACL_INT64);

    scalar.set({2.5});
    indices.set({9});
    CHECK_OK(RUN(aclnnMaxDim, empty, 0, false, out, indices));
    CHECK(out.at(0) == 0 && indices.at(0) == 9);
    CHECK_OK(RUN(aclnnMaxDim, scalar, -1, false, out, indices));
    CHECK(out.at(0) == 2.5 && indices.at(0) == 0);
}

void test()
{
    takesScalarsAndEmptyTensors();
    for (const char *target : {"host", "Ascend310P", "Ascend910B", "Ascend950"}) {
        useTarget(target);
        searchesATransposedView(ACL_INT32);
        searchesATransposedView(ACL_INT64);
    }
}

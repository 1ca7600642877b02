// With the other two spellings of an include.
#include "aclnn_add.h"
#include "aclnnop/level2/aclnn_sum.h"
#include "harness.h"

static void followsItsTensors()
{
    Tensor a({2}, ACL_FLOAT), b({2}, ACL_FLOAT), out({2}, ACL_FLOAT), spare({2}, ACL_FLOAT);
    const int64_t dims[] = {2};
    float one = 1;
    aclScalar *alpha = aclCreateScalar(&one, ACL_FLOAT);
    // It starts with the memory of `a`, which must not move with it.
    aclTensor *alias =
        aclCreateTensor(dims, 1, ACL_FLOAT, nullptr, 0, ACL_FORMAT_ND, dims, 1, a.data());
    aclTensor *late =
        aclCreateTensor(dims, 1, ACL_FLOAT, nullptr, 0, ACL_FORMAT_ND, dims, 1, nullptr);
    auto run = [] { return aclnnAdd(nullptr, 0, executor, stream); };

    a.set({1, 2});
    b.set({10, 20});
    CHECK_OK(PREPARE(aclnnAdd, a, alias, alpha, late));
    CHECK_OK(aclSetAclOpExecutorRepeatable(executor));
    CHECK_REFUSED(run(), 161001, "the data of out is null");
    CHECK_OK(aclSetOutputTensorAddr(executor, 0, late, out.data()));
    CHECK(run() == 0 && out.at(1) == 4);

    CHECK_OK(aclSetInputTensorAddr(executor, 1, alias, b.data()));
    CHECK_OK(aclDestroyTensor(alias));
    CHECK_OK(aclSetRawTensorAddr(late, spare.data()));
    CHECK(run() == 0 && spare.at(1) == 22 && out.at(1) == 4);

    CHECK_REFUSED(aclSetTensorAddr(executor, 0, b, a.data()), 161002, "the first phase was given");
    CHECK_OK(aclSetTensorAddr(executor, 2, late, &one));
    CHECK_REFUSED(run(), 161002, "the data of out is not from aclrtMalloc");
    CHECK_OK(aclDestroyAclOpExecutor(executor));
    CHECK_REFUSED(run(), 161002, "destroyed");
    CHECK_REFUSED(aclSetAclOpExecutorRepeatable(nullptr), 561103, "executor is null");
    aclDestroyTensor(late);
    aclDestroyScalar(alpha);
}

static void followsTheMembersOfLists()
{
    Tensor a({1}, ACL_FLOAT), b({1}, ACL_FLOAT), out({1}, ACL_FLOAT);

    b.set({7});
    CHECK_OK(PREPARE(aclnnSum, a.list(), out));
    CHECK_OK(aclSetAclOpExecutorRepeatable(executor));
    CHECK_REFUSED(aclSetDynamicTensorAddr(executor, 0, 1, a.list(), b.data()), 161002,
                  "relativeIndex is 1");
    CHECK_OK(aclSetDynamicInputTensorAddr(executor, 0, 0, a.list(), b.data()));
    CHECK(aclnnSum(nullptr, 0, executor, stream) == 0 && out.at(0) == 7);
    CHECK_OK(aclDestroyAclOpExecutor(executor));
}

void test()
{
    followsItsTensors();
    followsTheMembersOfLists();
}

// What CANN refuses, an Ascend target refuses with the same status. The host lets it pass.
#include "aclnnop/aclnn_add.h"
#include "aclnnop/aclnn_add_rms_norm.h"
#include "aclnnop/aclnn_cast.h"
#include "aclnnop/aclnn_matmul.h"
#include "aclnnop/aclnn_max_dim.h"
#include "aclnnop/aclnn_npu_format_cast.h"
#include "harness.h"

#define CHECK_REFUSED_ON(target, call, status, words) \
    do {                                              \
        useTarget(target);                            \
        CHECK_REFUSED(call, status, words);           \
        useTarget("host");                            \
        CHECK_OK(call);                               \
    } while (false)

static void hasNoMessageBeforeAFailure()
{
    useTarget("Ascend910B");
    CHECK(aclGetRecentErrMsg() == nullptr);
    useTarget("HOST");
    CHECK(aclGetRecentErrMsg() != nullptr);
}

static void refusesNullAndZero()
{
    void *device = nullptr, *host = nullptr;

    CHECK_REFUSED_ON("Ascend910B", aclrtMalloc(&device, 0, ACL_MEM_MALLOC_HUGE_FIRST), 100000,
                     "size is 0");
    CHECK_REFUSED_ON("Ascend950", aclrtMallocHost(&host, 0), 100000, "size is 0");
    CHECK_REFUSED_ON("Ascend910B", aclrtFree(nullptr), 100000, "devPtr is null");
    CHECK_REFUSED_ON("Ascend310P", aclrtFreeHost(nullptr), 100000, "hostPtr is null");
    CHECK_REFUSED_ON("Ascend910B", aclrtDestroyStream(nullptr), 100000, "stream is null");
    CHECK_REFUSED_ON("Ascend910B", aclrtDestroyContext(nullptr), 100000, "context is null");

    useTarget("Ascend910B");
    CHECK_OK(aclDestroyTensor(nullptr));
    CHECK_OK(aclrtMemcpy(nullptr, 0, nullptr, 0, ACL_MEMCPY_HOST_TO_DEVICE));
    CHECK_OK(aclrtFree(device));
    CHECK_OK(aclrtFreeHost(host));
}

static void refusesDtypes(const aclScalar *one)
{
    Tensor wide({2}, ACL_UINT32), ints({2}, ACL_INT32), bools({2}, ACL_BOOL);
    Tensor brain({2}, ACL_BF16), single({2}, ACL_FLOAT), fp8({2}, ACL_FLOAT8_E4M3FN);
    Tensor square({2, 2}, ACL_DOUBLE), norm({1, 2}, ACL_BF16), scale({1, 1}, ACL_FLOAT);

    CHECK_REFUSED_ON("Ascend950", RUN(aclnnAdd, wide, wide, one, wide), 161002, "self is uint32");
    CHECK_REFUSED_ON("Ascend910B", RUN(aclnnAdd, ints, wide, one, ints), 161002, "other is uint32");
    CHECK_REFUSED_ON("Ascend910B", RUN(aclnnAdd, ints, ints, one, bools), 161002, "out is bool");
    CHECK_REFUSED_ON("Ascend310P", RUN(aclnnAdd, brain, brain, one, brain), 161002, "bfloat16");
    CHECK_REFUSED_ON("Ascend910B", RUN(aclnnCast, fp8, ACL_FLOAT, single), 161002,
                     "self is float8");
    CHECK_REFUSED_ON("Ascend310P", RUN(aclnnCast, single, ACL_BF16, brain), 161002, "out is bf");
    CHECK_REFUSED_ON("Ascend950", RUN(aclnnMatmul, square, square, square, 0), 161002, "float64");
    CHECK_REFUSED_ON("Ascend310P", RUN(aclnnAddRmsNorm, norm, norm, brain, 1e-6, norm, scale, norm),
                     161002, "x1 is bfloat16");

    useTarget("Ascend950");
    CHECK_OK(RUN(aclnnCast, fp8, ACL_FLOAT, single));
    CHECK_OK(RUN(aclnnAdd, ints, ints, one, wide));
}

static void refusesShapes(const aclScalar *one)
{
    Tensor nine({1, 1, 1, 1, 1, 1, 1, 1, 2}, ACL_FLOAT), seven({1, 1, 1, 1, 1, 2, 2}, ACL_FLOAT);
    Tensor pair({2}, ACL_FLOAT), value({1}, ACL_FLOAT), index({1}, ACL_INT32);
    Tensor empty({0}, ACL_FLOAT), late({2}, ACL_FLOAT, {1}, 1, 2), apart({2}, ACL_FLOAT, {2}, 0, 2);

    CHECK_REFUSED_ON("Ascend910B", RUN(aclnnAdd, nine, pair, one, nine), 161002, "has rank 9");
    CHECK_REFUSED_ON("Ascend950", RUN(aclnnCast, nine, ACL_FLOAT, nine), 161002, "has rank 9");
    CHECK_REFUSED_ON("Ascend950", RUN(aclnnMatmul, seven, seven, seven, 0), 161002, "has rank 7");
    CHECK_REFUSED_ON("Ascend910B", RUN(aclnnAdd, pair, apart, one, pair), 561103,
                     "other reaches element 2, but its storage shape has 2");
    CHECK_REFUSED_ON("Ascend910B", RUN(aclnnCast, pair, ACL_FLOAT, late), 561103, "view of out");
    CHECK_REFUSED_ON("Ascend910B", RUN(aclnnMaxDim, apart, 0, true, value, index), 161001, "view");
    CHECK_REFUSED_ON("Ascend910B", RUN(aclnnMaxDim, empty, 1, true, value, index), 161002, "dim 1");
}

static void promotesProducts()
{
    Tensor a({1, 2}, ACL_FLOAT16), b({2, 1}, ACL_FLOAT16), brain({2, 1}, ACL_BF16);
    Tensor out({1, 1}, ACL_FLOAT), half({1, 1}, ACL_FLOAT16);

    CHECK_REFUSED_ON("Ascend310P", RUN(aclnnMatmul, out, out, out, 0), 161002, "cubeMathType is 0");
    useTarget("Ascend310P");
    CHECK_OK(RUN(aclnnMatmul, out, out, out, 1));

    useTarget("Ascend910B");
    a.set({2048, 1});
    b.set({1, 1});
    brain.set({1, 2});
    CHECK_OK(RUN(aclnnMatmul, a, b, out, 0));
    CHECK_EQUAL(out.at(0), 2049);
    CHECK_OK(RUN(aclnnMatmul, a, b.castToNz(), out, 0));
    CHECK_EQUAL(out.at(0), 2049);
    CHECK_OK(RUN(aclnnMatmul, a, brain, half, 0));
    CHECK_EQUAL(half.at(0), 2050);
}

static aclnnStatus query(const aclTensor *src, int format)
{
    int64_t *shape = nullptr;
    uint64_t rank = 0;
    int actual = 0;

    return aclnnNpuFormatCastCalculateSizeAndFormat(src, format, -1, &shape, &rank, &actual);
}

static void judgesFormatsBeforeShapes()
{
    Tensor nz({16, 32}, ACL_INT8, ACL_FORMAT_FRACTAL_NZ, {16, 32}), longs({16, 32}, ACL_INT64);

    useTarget("Ascend950");
    CHECK_REFUSED(query(nz, ACL_FORMAT_FRACTAL_NZ), 361001, "no conversion");
    CHECK_REFUSED(query(nz, ACL_FORMAT_NCHW), 361001, "no conversion");
    CHECK_REFUSED(query(nz, ACL_FORMAT_ND), 161002, "src");
    CHECK_REFUSED(query(longs, ACL_FORMAT_ND), 161002, "src is int64");
    CHECK_REFUSED(query(nullptr, ACL_FORMAT_ND), 161002, "src is null");
    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, nz, nullptr), 561103, "dst is null");
}

void test()
{
    int64_t factor = 1;
    aclScalar *one = aclCreateScalar(&factor, ACL_INT64);

    hasNoMessageBeforeAFailure();
    refusesNullAndZero();
    useTarget("host");
    refusesDtypes(one);
    useTarget("host");
    refusesShapes(one);
    promotesProducts();
    judgesFormatsBeforeShapes();
    CHECK_OK(aclDestroyScalar(one));
}

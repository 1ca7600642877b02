#include "aclnnop/aclnn_npu_format_cast.h"
#include "harness.h"

// Gives the status, and checks the answer if there is one.
static aclnnStatus query(const Tensor &src, int format, int additional, int expectedFormat = 0,
                         const Dims &expected = {})
{
    int64_t *shape = nullptr;
    uint64_t rank = 0;
    int actual = 0;
    aclnnStatus status =
        aclnnNpuFormatCastCalculateSizeAndFormat(src, format, additional, &shape, &rank, &actual);

    CHECK(actual == expectedFormat && rank == expected.rank);
    for (uint64_t axis = 0; axis < rank; axis++)
        CHECK_EQUAL(shape[axis], expected.at[axis]);
    delete[] shape;
    return status;
}

static void checkThereAndBack(const Tensor &src, const Tensor &nz, int64_t c0)
{
    Tensor back({17, 17}, src.dtype);

    CHECK_OK(query(nz, ACL_FORMAT_ND, -1, ACL_FORMAT_ND, {17, 17}));
    CHECK_OK(RUN(aclnnNpuFormatCast, nz, back));
    for (int64_t i = 0; i < src.shape.product(); i++) {
        int64_t m = i / 17, n = i % 17;
        CHECK_EQUAL(nz.stored((n / c0 * 32 + m) * c0 + n % c0), src.at(i));
        CHECK_EQUAL(back.at(i), src.at(i));
    }
}

static void followsEachTargetsRules()
{
    Tensor src({17, 17}, ACL_FLOAT), row({1, 17}, ACL_FLOAT16);
    Tensor narrow({17, 17}, ACL_FLOAT, ACL_FORMAT_FRACTAL_NZ, {5, 2, 16, 4});

    src.fill();
    useTarget("Ascend910B");
    CHECK_OK(query(src, 29, -1, 29, {3, 2, 16, 8}));
    CHECK_OK(query(src, 29, ACL_FLOAT16, 29, {2, 2, 16, 16}));
    checkThereAndBack(src, src.castToNz(ACL_FLOAT16), 16);
    CHECK_OK(RUN(aclnnNpuFormatCast, src, narrow));
    checkThereAndBack(src, narrow, 4);

    useTarget("Ascend950");
    CHECK_OK(query(src, 29, ACL_FLOAT16, 50, {2, 2, 16, 16}));
    checkThereAndBack(src, src.castToNz(), 8);
    checkThereAndBack(src, src.castToNz(ACL_FLOAT16), 16);
    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, src, narrow), 161002, "dst: ");
    CHECK_REFUSED(query(row, 29, -1), 161002, "M must be at least 2");
    CHECK_REFUSED(query(src, ACL_FORMAT_NC1HWC0, -1), 361001, "no conversion");

    useTarget("Ascend310P");
    CHECK_REFUSED(query(row, 29, -1), 161002, "Ascend310P does not have aclnnNpuFormatCast");
    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, src, narrow), 361001, "does not have");
}

static void blamesTheDtypeWhereTheTargetHasTheFormat()
{
    Tensor half({17, 17}, ACL_FLOAT16), bytes({17, 17}, ACL_INT8);
    Tensor half16({17, 17}, ACL_FLOAT16, ACL_FORMAT_FRACTAL_NZ_C0_16, {2, 2, 16, 16});
    Tensor bytes32({17, 17}, ACL_INT8, ACL_FORMAT_FRACTAL_NZ_C0_32, {1, 2, 16, 32});

    useTarget("Ascend950");
    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, half, half16), 161002, "no additional dtype");
    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, bytes, bytes32), 161002, "no additional dtype");
    useTarget("Ascend910B");
    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, half, half16), 361001, "no conversion");
    useTarget("host");
    CHECK_OK(RUN(aclnnNpuFormatCast, half, half16));
}

static void tilesChannels()
{
    Dims shape = {2, 3, 1, 20}, storage = {2, 2, 3, 1, 16};
    Tensor src(shape, ACL_FLOAT16, ACL_FORMAT_NHWC, shape);
    Tensor back(shape, ACL_FLOAT16, ACL_FORMAT_NHWC, shape);
    Tensor tiled(shape, ACL_FLOAT16, ACL_FORMAT_NC1HWC0, storage);

    src.fill();
    CHECK_OK(query(src, ACL_FORMAT_NC1HWC0, -1, ACL_FORMAT_NC1HWC0, storage));
    CHECK_OK(RUN(aclnnNpuFormatCast, src, tiled));
    CHECK_OK(RUN(aclnnNpuFormatCast, tiled, back));
    for (int64_t i = 0; i < shape.product(); i++) {
        int64_t n = i / 60, h = i / 20 % 3, c = i % 20;
        CHECK_EQUAL(tiled.stored(((n * 2 + c / 16) * 3 + h) * 16 + c % 16), src.at(i));
        CHECK_EQUAL(back.at(i), src.at(i));
    }
}

static void refusesWhatDoesNotMatch()
{
    Tensor src({17, 17}, ACL_FLOAT16), transposed({17, 17}, ACL_FLOAT16, {1, 17});
    Tensor other({18, 17}, ACL_FLOAT16), nz = src.castToNz();
    Tensor cramped({17, 17}, ACL_FLOAT16, ACL_FORMAT_FRACTAL_NZ, {1, 2, 16, 16});

    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, transposed, nz), 161002, "src is not contiguous");
    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, other, nz), 161002, "view shape");
    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, src, cramped), 161002, "dst: shape [17, 17]");
    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, src, src), 361001, "no conversion to ND");
    CHECK_REFUSED(PREPARE(aclnnNpuFormatCast, nz, nz), 361001, "no conversion to FRACTAL_NZ");
    CHECK_REFUSED(query(src, ACL_FORMAT_NC1HWC0_C04, -1), 361001, "no conversion");
    CHECK_REFUSED(query(src, 29, 99), 161002, "additionalDtype 99");
}

void test()
{
    tilesChannels();
    refusesWhatDoesNotMatch();
    followsEachTargetsRules();
    blamesTheDtypeWhereTheTargetHasTheFormat();
}

#include "aclnnop/aclnn_trans_matmul_weight.h"
#include "harness.h"

static void sizesBuffers()
{
    const int64_t dims[] = {2, 17, 33, 0};
    aclIntArray *matrix = aclCreateIntArray(dims + 1, 2), *batch = aclCreateIntArray(dims, 3);
    aclIntArray *empty = aclCreateIntArray(dims + 2, 2);
    uint64_t size = 0;

    CHECK(aclnnCalculateMatmulWeightSize(matrix, &size) == ACL_SUCCESS && size == 1536);
    CHECK(aclnnCalculateMatmulWeightSizeV2(matrix, ACL_INT8, &size) == ACL_SUCCESS && size == 2048);
    CHECK(aclnnCalculateMatmulWeightSizeV2(batch, ACL_INT32, &size) == ACL_SUCCESS && size == 4096);
    CHECK(aclnnCalculateMatmulWeightSize(empty, &size) == ACL_SUCCESS && size == 0);
    CHECK_REFUSED(aclnnCalculateMatmulWeightSizeV2(empty, ACL_INT8, &size), 161002, "zero");
    CHECK_REFUSED(aclnnCalculateMatmulWeightSize(matrix, nullptr), 161001, "size is null");
    useTarget("Ascend950");
    CHECK_REFUSED(aclnnCalculateMatmulWeightSize(batch, &size), 161002, "rank must be 2");
    for (aclIntArray *array : {matrix, batch, empty})
        CHECK_OK(aclDestroyIntArray(array));
}

static void convertsInPlace(const Tensor &plain)
{
    Tensor nz = plain.transformToNz();

    for (int64_t position = 0; position < 2048; position++) {
        int64_t m = position / 32 % 32, n = position / 1024 * 32 + position % 32;
        CHECK_EQUAL(nz.stored(position), m < 17 && n < 33 ? plain(m, n) : 0);
    }
    CHECK_REFUSED(PREPARE(aclnnTransMatmulWeight, nz), 161002, "the format must be ND");
}

void test()
{
    Tensor dense({17, 33}, ACL_INT8), transposed({17, 33}, ACL_INT8, {1, 17});
    Tensor empty({0, 33}, ACL_INT8), single({17, 33}, ACL_FLOAT), cramped({1, 4096}, ACL_INT8);

    dense.fill();
    transposed.fill();
    convertsInPlace(dense);
    convertsInPlace(transposed);
    CHECK_OK(RUN(aclnnTransMatmulWeight, empty));
    CHECK_REFUSED(PREPARE(aclnnTransMatmulWeight, single), 161002, "the dtype must be");
    CHECK_REFUSED(PREPARE(aclnnTransMatmulWeight, cramped), 161002,
                  "needs 65536 bytes, but its allocation has 4096");
    sizesBuffers();
}

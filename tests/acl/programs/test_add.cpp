#include "aclnnop/aclnn_add.h"
#include "harness.h"

static void broadcastsBetweenViews()
{
    Tensor self({4, 3}, ACL_FLOAT, {1, 4}), other({3}, ACL_FLOAT16, {2}, 5);
    Tensor out({4, 3}, ACL_FLOAT, {8, 2}, 1);
    float factor = 1.5F;
    aclScalar *alpha = aclCreateScalar(&factor, aclDataType::ACL_FLOAT);

    factor = 0; // the scalar is a copy
    self.fill(0.25);
    other.set({1, -2, 3});
    CHECK_OK(RUN(aclnnAdd, self, other, alpha, out));
    for (int64_t i = 0; i < 12; i++) {
        CHECK_EQUAL(out.at(i), self.at(i) + 1.5 * other.at(i % 3));
        CHECK_EQUAL(out.stored(2 * i), 0);
    }

    Tensor wrong({4}, ACL_FLOAT), whole({4, 3}, ACL_INT32), repeated({4, 3}, ACL_FLOAT, {0, 1});
    CHECK_REFUSED(PREPARE(aclnnAdd, self, wrong, alpha, out), 161002, "self, other, alpha: shapes");
    CHECK_REFUSED(PREPARE(aclnnAdd, self, other, alpha, wrong), 161002, "\"out\" is float32[4]");
    CHECK_REFUSED(PREPARE(aclnnAdd, self, other, alpha, whole), 161002, "out is int32");
    CHECK_REFUSED(PREPARE(aclnnAdd, whole, whole, alpha, whole), 161002, "alpha is float32");
    CHECK_REFUSED(PREPARE(aclnnAdd, self, other, alpha, repeated), 161002, "overlap");
    CHECK_REFUSED(PREPARE(aclnnAdd, self, other, nullptr, out), 161001, "alpha is null");
    CHECK_OK(aclDestroyScalar(alpha));
}

static void addsIntegersInPlace()
{
    Tensor self({2}, ACL_INT32), other({}, ACL_INT32);
    int64_t factor = -3;
    aclScalar *alpha = aclCreateScalar(&factor, ACL_INT64);

    self.set({16777217, 5}); // no float32 holds it
    other.set({2});
    CHECK_OK(RUN(aclnnAdd, self, other, alpha, self));
    CHECK_EQUAL(self.at(0), 16777211);
    CHECK_EQUAL(self.at(1), -1);
    CHECK_OK(aclDestroyScalar(alpha));
}

struct Operand {
    aclDataType dtype;
    double value;
};

static double add(Operand a, Operand b, int64_t factor, aclDataType result)
{
    Tensor self({1}, a.dtype), other({1}, b.dtype), out({1}, result);
    aclScalar *alpha = aclCreateScalar(&factor, ACL_INT64);

    self.set({a.value});
    other.set({b.value});
    CHECK_OK(RUN(aclnnAdd, self, other, alpha, out));
    CHECK_OK(aclDestroyScalar(alpha));
    return out.at(0);
}

static void addsInThePromotedDtype(const char *target)
{
    useTarget(target);
    CHECK_EQUAL(add({ACL_FLOAT16, 2048}, {ACL_FLOAT16, 1}, 1, ACL_FLOAT), 2048);
    CHECK_EQUAL(add({ACL_BF16, 256}, {ACL_BF16, 1}, 1, ACL_FLOAT), 256);
    CHECK_EQUAL(add({ACL_FLOAT16, 2048}, {ACL_BF16, 1}, 1, ACL_FLOAT), 2049);
    CHECK_EQUAL(add({ACL_INT32, 2049}, {ACL_FLOAT16, -1}, 1, ACL_FLOAT), 2047);
    CHECK_EQUAL(add({ACL_FLOAT, 16777216}, {ACL_FLOAT, 1}, 1, ACL_DOUBLE), 16777216);
    CHECK_EQUAL(add({ACL_INT8, 100}, {ACL_INT8, 100}, 1, ACL_INT32), -56);
    CHECK_EQUAL(add({ACL_UINT8, 200}, {ACL_INT8, 100}, 1, ACL_INT32), 300);
    CHECK_EQUAL(add({ACL_UINT8, 1}, {ACL_BOOL, 1}, -2, ACL_FLOAT), 255);
    CHECK_EQUAL(add({ACL_BOOL, 1}, {ACL_BOOL, 1}, -1, ACL_INT32), 1);
}

static void roundsABfloat16ProductWhereTheChipDoes()
{
    useTarget("Ascend910B"); // 3 * 87 = 261 lies between two bfloat16 numbers
    CHECK_EQUAL(add({ACL_BF16, -256}, {ACL_BF16, 87}, 3, ACL_BF16), 4);
    useTarget("Ascend950");
    CHECK_EQUAL(add({ACL_BF16, -256}, {ACL_BF16, 87}, 3, ACL_BF16), 5);
}

void test()
{
    for (const char *target : {"Ascend910B", "Ascend950", "host"})
        addsInThePromotedDtype(target);
    roundsABfloat16ProductWhereTheChipDoes();
    useTarget("host");
    broadcastsBetweenViews();
    addsIntegersInPlace();
}

// What real programs get wrong, whichever operator they call.
#include "aclnnop/aclnn_cast.h"
#include "harness.h"

static void releasesTwiceOrLate()
{
    int onStack = 0;
    void *memory = nullptr;

    CHECK_OK(aclrtMalloc(&memory, 8, ACL_MEM_MALLOC_HUGE_FIRST));
    aclTensor *tensor =
        aclCreateTensor(nullptr, 0, ACL_FLOAT, nullptr, 0, ACL_FORMAT_ND, nullptr, 0, memory);
    aclTensorList *list = aclCreateTensorList(&tensor, 1);
    CHECK_OK(aclFinalize());

    CHECK_REFUSED(aclrtFree(&onStack), 100000, "devPtr is not from aclrtMalloc");
    CHECK_REFUSED(aclrtFree(static_cast<char *>(memory) + 4), 100000, "not from aclrtMalloc");
    CHECK_OK(aclrtFree(memory));
    CHECK_REFUSED(aclrtFree(memory), 100000, "has been freed");
    CHECK_REFUSED(aclDestroyTensor(reinterpret_cast<aclTensor *>(list)), 161002, "never created");
    CHECK_OK(aclDestroyTensorList(list));
    CHECK_REFUSED(aclDestroyTensorList(list), 161002, "list was never created, or has been");

    Tensor newer({}, ACL_FLOAT);
    CHECK_REFUSED(aclDestroyTensor(tensor), 161002, "has been destroyed");
    CHECK_REFUSED(PREPARE(aclnnCast, tensor, ACL_FLOAT, newer), 161002, "self was never created");
    CHECK_OK(aclInit(nullptr));
}

static void passesNull()
{
    Tensor x({2}, ACL_FLOAT);

    CHECK(aclCreateIntArray(nullptr, 1) == nullptr);
    CHECK(aclCreateTensorList(nullptr, 1) == nullptr);
    CHECK(aclCreateScalar(nullptr, ACL_FLOAT) == nullptr);
    CHECK(!aclCreateTensor(nullptr, 1, ACL_FLOAT, nullptr, 0, ACL_FORMAT_ND, nullptr, 0, nullptr));
    CHECK_OK(aclDestroyIntArray(nullptr));
    CHECK_OK(aclDestroyTensorList(nullptr));
    CHECK_OK(aclDestroyScalar(nullptr));
    CHECK_OK(aclDestroyTensor(nullptr));
    CHECK_OK(aclrtFree(nullptr));

    CHECK_REFUSED(aclrtMalloc(nullptr, 1, ACL_MEM_MALLOC_HUGE_FIRST), 100000, "devPtr is null");
    CHECK_REFUSED(aclrtCreateStream(nullptr), 100000, "stream is null");
    CHECK_REFUSED(aclrtMemcpy(x.data(), 4, nullptr, 4, ACL_MEMCPY_DEFAULT), 100000, "src is null");
    CHECK_REFUSED(PREPARE(aclnnCast, x, ACL_FLOAT, nullptr), 161001, "out is null");
    CHECK_REFUSED(aclnnCastGetWorkspaceSize(x, ACL_INT8, x, nullptr, &executor), 161001,
                  "workspaceSize is null");
    CHECK_REFUSED(aclnnCastGetWorkspaceSize(x, ACL_FLOAT, x, &workspaceSize, nullptr), 161001,
                  "executor is null");
    CHECK_REFUSED(aclnnCast(nullptr, 0, nullptr, stream), 161001, "executor is null");
}

// Copies a vector of int64 onto itself.
static aclnnStatus copy(void *memory, int64_t length, int64_t stride, int64_t offset)
{
    aclTensor *view =
        aclCreateTensor(&length, 1, ACL_INT64, &stride, offset, ACL_FORMAT_ND, &length, 1, memory);
    aclnnStatus status = RUN(aclnnCast, view, ACL_INT64, view);

    CHECK_OK(aclDestroyTensor(view));
    return status;
}

static void describesMoreThanItHas()
{
    Tensor small({3}, ACL_INT32);
    int64_t onStack[3] = {};

    CHECK_OK(copy(small.data(), 512, 1, 0));
    CHECK_OK(copy(small.data(), 512, -1, 511));
    CHECK_EQUAL(small.stored(1023), 0);
    CHECK_REFUSED(copy(small.data(), 513, 1, 0), 161002,
                  "self needs 4104 bytes, but its allocation has 4096");
    CHECK_REFUSED(copy(small.data(), 2, 512, 0), 161002, "needs 4104 bytes");
    CHECK_REFUSED(copy(small.data(), 1, 1, 512), 161002, "needs 4104 bytes");
    CHECK_REFUSED(copy(small.data(), 3, -1, 1), 161002, "self: its strides reach 2 elements back");
    CHECK_REFUSED(copy(small.data(), 3, INT64_MAX, 0), 161002, "self: stride");
    CHECK_REFUSED(copy(small.data(), 3, 1, INT64_MIN), 161002, "self: offset");
    CHECK_REFUSED(copy(small.data(), -3, 1, 0), 161002, "self: dim 0 is -3");
    CHECK_REFUSED(copy(small.data(), INT64_MAX, 1, 0), 161002, "self: ");
    CHECK_REFUSED(copy(onStack, 3, 1, 0), 161002, "the data of self is not from aclrtMalloc");
    CHECK_REFUSED(copy(nullptr, 3, 1, 0), 161001, "the data of self is null");
    CHECK_OK(copy(nullptr, 0, 1, 0));
}

static void misusesAnExecutor()
{
    Tensor self({1}, ACL_FLOAT), out({1}, ACL_INT32);

    CHECK_OK(RUN(aclnnCast, self, ACL_INT32, out));
    aclOpExecutor *spent = executor;
    CHECK_OK(PREPARE(aclnnCast, self, ACL_INT32, out));
    CHECK_REFUSED(aclnnCast(nullptr, 0, spent, stream), 161002, "has been run already");
    self.set({7}); // the first phase has read no data
    CHECK_OK(aclnnCast(nullptr, 0, executor, stream));
    CHECK_EQUAL(out.at(0), 7);

    CHECK_OK(PREPARE(aclnnCast, Tensor({1}, ACL_FLOAT), ACL_INT32, out));
    CHECK_REFUSED(aclnnCast(nullptr, 0, executor, stream), 161002, "has been freed");
}

void test()
{
    releasesTwiceOrLate();
    passesNull();
    describesMoreThanItHas();
    misusesAnExecutor();
}

#include "aclnnop/aclnn_cast.h"
#include "harness.h"

#include <cstring>
#include <pthread.h>

static void namesTheChip()
{
    const char *const cases[][2] = {{"", "host"},
                                    {"ascend910b", "Ascend910B2"},
                                    {"Ascend910B3", "Ascend910B3"},
                                    {"Ascend910_93", "Ascend910_9391"}};
    Tensor x({1}, ACL_FLOAT);

    for (const auto &row : cases) {
        useTarget(row[0]);
        CHECK(strcmp(aclrtGetSocName(), row[1]) == 0);
    }
    useTarget("Ascend905");
    CHECK(aclrtGetSocName() == nullptr);
    CHECK_REFUSED(aclInit(nullptr), ACL_ERROR_INVALID_PARAM, "DOUGONG_TARGET: unknown target");
    CHECK_REFUSED(PREPARE(aclnnCast, x, ACL_FLOAT, x), 361001, "DOUGONG_TARGET: unknown target");
    useTarget("host");
}

static void movesBytes()
{
    void *device = nullptr, *host = nullptr;
    char text[] = "abcdef";

    CHECK_OK(aclrtMalloc(&device, sizeof text, ACL_MEM_MALLOC_NORMAL_ONLY));
    CHECK_OK(aclrtMallocHost(&host, sizeof text));
    CHECK_OK(aclrtMemcpy(device, sizeof text, text, sizeof text, ACL_MEMCPY_HOST_TO_DEVICE));
    CHECK_OK(aclrtMemset(static_cast<char *>(device) + 1, 6, '-', 2));
    CHECK_OK(aclrtMemcpy(host, sizeof text, device, sizeof text, ACL_MEMCPY_DEFAULT));
    CHECK(strcmp(static_cast<char *>(host), "a--def") == 0);

    CHECK_REFUSED(aclrtMemcpy(text, 2, device, 3, ACL_MEMCPY_DEVICE_TO_HOST), 100000, "destMax");
    CHECK_REFUSED(aclrtMemset(device, 5000, 0, 5000), 100000, "has 4096 bytes");
    CHECK_REFUSED(aclrtFree(host), 100000, "not from aclrtMalloc");
    CHECK_OK(aclrtFreeHost(host));
    CHECK_OK(aclrtFree(device));
    CHECK_REFUSED(aclrtMemcpy(text, 2, device, 2, ACL_MEMCPY_DEVICE_TO_HOST), 100000, "freed");
    CHECK_REFUSED(aclrtMalloc(&device, SIZE_MAX, ACL_MEM_MALLOC_HUGE_ONLY), 200000, "memory");
}

static void keepsContexts()
{
    aclrtContext context = nullptr;

    CHECK_REFUSED(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE, "already");
    CHECK_REFUSED(aclrtCreateContext(&context, -1), 100000, "deviceId -1");
    CHECK_OK(aclrtCreateContext(&context, 0));
    CHECK_OK(aclrtSetCurrentContext(context));
    CHECK_REFUSED(aclrtSynchronizeStream(context), 100000, "stream was never created");
    CHECK_OK(aclrtDestroyContext(context));
    CHECK_REFUSED(aclrtSetCurrentContext(context), 100000, "destroyed");
}

static void *castRepeatedly(void *allRight)
{
    const int64_t one = 1;
    bool ok = aclGetRecentErrMsg()[0] == '\0'; // the other threads' errors are their own

    for (int i = 0; i < 50; i++) {
        void *memory = nullptr;
        ok &= aclrtMalloc(&memory, 4, ACL_MEM_MALLOC_HUGE_FIRST) == ACL_SUCCESS;
        aclTensor *from =
            aclCreateTensor(&one, 1, ACL_INT32, &one, 0, ACL_FORMAT_ND, &one, 1, memory);
        aclTensor *to =
            aclCreateTensor(&one, 1, ACL_FLOAT, &one, 0, ACL_FORMAT_ND, &one, 1, memory);
        aclOpExecutor *own = nullptr;
        uint64_t size = 0;
        float result = -1;

        aclrtMemcpy(memory, 4, &i, 4, ACL_MEMCPY_HOST_TO_DEVICE);
        aclnnCastGetWorkspaceSize(from, ACL_FLOAT, to, &size, &own);
        aclnnCast(nullptr, size, own, nullptr);
        aclrtMemcpy(&result, 4, memory, 4, ACL_MEMCPY_DEVICE_TO_HOST);
        ok &= result == i && !aclDestroyTensor(from) && !aclDestroyTensor(to) && !aclrtFree(memory);
    }
    *static_cast<bool *>(allRight) = ok;
    return nullptr;
}

static void servesSeveralThreads()
{
    pthread_t threads[4];
    bool allRight[4] = {};

    for (int i = 0; i < 4; i++)
        CHECK(pthread_create(&threads[i], nullptr, castRepeatedly, &allRight[i]) == 0);
    for (int i = 0; i < 4; i++)
        CHECK(pthread_join(threads[i], nullptr) == 0 && allRight[i]);
}

void test()
{
    CHECK(aclFloatToFloat16(-1.5F) == 0xbe00 && aclFloat16ToFloat(0x7bff) == 65504);
    CHECK(aclDataTypeSize(ACL_BF16) == 2 && aclDataTypeSize(ACL_COMPLEX128) == 16);
    CHECK(aclDataTypeSize(ACL_DT_UNDEFINED) == 0);
    namesTheChip();
    movesBytes();
    keepsContexts();
    servesSeveralThreads();
}

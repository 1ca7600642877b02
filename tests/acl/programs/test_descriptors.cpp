#include "aclnn/opdev/float4_e2m1.h"
#include "aclnn/opdev/fp16_t.h"
#include "aclnnop/aclnn_cast.h"
#include "harness.h"
#include "securec.h"

#include <cstdlib>
#include <string>
#include <unistd.h>
#include <vector>

using Shape = std::vector<int64_t>;

static Shape ask(aclnnStatus (*query)(const aclTensor *, int64_t **, uint64_t *), aclTensor *tensor)
{
    int64_t *dims = nullptr;
    uint64_t count = 0;

    CHECK_OK(query(tensor, &dims, &count));
    Shape shape(dims, dims + count);
    delete[] dims;
    return shape;
}

static void readsTensorsBack()
{
    const int64_t view[] = {3, 2}, strides[] = {1, 3}, tiles[] = {1, 2, 16, 16};
    aclTensor *tensor =
        aclCreateTensor(view, 2, ACL_BF16, strides, 5, ACL_FORMAT_NCL, view, 1, nullptr);
    aclDataType dtype;
    aclFormat format;
    int64_t offset;
    void *address;

    CHECK(ask(aclGetViewShape, tensor) == Shape({3, 2}));
    CHECK(ask(aclGetViewStrides, tensor) == Shape({1, 3}));
    CHECK(ask(aclGetStorageShape, tensor) == Shape({3}));
    CHECK(aclGetViewOffset(tensor, &offset) == 0 && offset == 5);
    CHECK(aclGetDataType(tensor, &dtype) == 0 && dtype == ACL_BF16);
    CHECK(aclGetFormat(tensor, &format) == 0 && format == ACL_FORMAT_NCL);

    CHECK_OK(aclInitTensor(tensor, tiles, 4, ACL_FLOAT16, nullptr, 0, ACL_FORMAT_FRACTAL_NZ, tiles,
                           4, nullptr));
    CHECK(ask(aclGetViewShape, tensor) == Shape({1, 2, 16, 16}));
    CHECK(ask(aclGetViewStrides, tensor) == Shape({512, 256, 16, 1}));
    CHECK_OK(aclSetRawTensorAddr(tensor, &offset));
    CHECK(aclGetRawTensorAddr(tensor, &address) == 0 && address == &offset);
    CHECK_REFUSED(aclGetViewOffset(tensor, nullptr), 161001, "is null");
    CHECK_OK(aclDestroyTensor(tensor));
    CHECK_REFUSED(aclGetViewOffset(tensor, &offset), 161002, "destroyed");
}

static void keepsArraysAndLists()
{
    const bool flags[] = {true, false, true};
    float numbers[100] = {};
    const aclScalar *scalars[] = {aclCreateScalar(numbers, ACL_FLOAT),
                                  aclCreateScalar(numbers, ACL_INT32)};
    aclBoolArray *bools = aclCreateBoolArray(flags, 3);
    aclFloatArray *floats = aclCreateFloatArray(numbers, 100);
    aclScalarList *list = aclCreateScalarList(scalars, 2);
    uint64_t size = 0;

    CHECK(aclGetBoolArraySize(bools, &size) == 0 && size == 3);
    CHECK(aclGetFloatArraySize(floats, &size) == 0 && size == 100);
    CHECK(aclGetScalarListSize(list, &size) == 0 && size == 2);
    CHECK(aclCreateFloatArray(numbers, UINT64_MAX) == nullptr);
    CHECK_OK(aclDestroyBoolArray(bools));
    CHECK_OK(aclDestroyFloatArray(floats));
    CHECK_OK(aclDestroyScalarList(list));
    CHECK_REFUSED(aclDestroyScalar(scalars[1]), 161002, "destroyed");
    CHECK_REFUSED(aclGetBoolArraySize(bools, &size), 161002, "destroyed");
}

static void convertsHostData()
{
    const float cases[][2] = {{0.25F, 0}, {0.75F, 1}, {-1.3F, -1.5F}, {2.5F, 2}, {5, 4}, {99, 6}};
    char text[4];

    CHECK(op::fp16_t(-1.5).val == 0xbe00 && op::fp16_t(3) * op::fp16_t(0.5F) == 1.5F);
    for (const auto &row : cases)
        CHECK_EQUAL(op::Float4E2M1(row[0]), row[1]);
    CHECK(strcpy_s(text, 4, "BSH") == EOK && strcpy_s(text, 4, "BNSD") != EOK && text[1] == 'S');
}

// What a refused call prints under these values of CANN's variables.
static std::string printed(const char *older, const char *newer, const char *level)
{
    FILE *log = tmpfile();
    int terminal = dup(1);
    char line[200] = "";

    setenv("ASCEND_SLOG_PRINT_TO_STDOUT", older, 1);
    setenv("ASCEND_LOG_PRINT_TO_STDOUT", newer, 1);
    setenv("ASCEND_GLOBAL_LOG_LEVEL", level, 1);
    fflush(stdout);
    dup2(fileno(log), 1);
    PREPARE(aclnnCast, nullptr, ACL_FLOAT, nullptr);
    dup2(terminal, 1);
    close(terminal);
    rewind(log);
    std::string text = fgets(line, sizeof line, log) ? line : "";
    fclose(log);
    return text;
}

static void logsFailures()
{
    const char *line = "[ERROR] aclnnCastGetWorkspaceSize: self is null (status 161001)\n";

    CHECK(printed("1", "", "") == line && printed("0", "1", "3") == line);
    CHECK(printed("1", "0", "").empty() && printed("1", "1", "4").empty());
    CHECK(printed("", "", "0").empty());
}

void test()
{
    CHECK_OK(aclnnInit(nullptr));
    readsTensorsBack();
    keepsArraysAndLists();
    convertsHostData();
    logsFailures();
    CHECK_OK(aclnnFinalize());
}

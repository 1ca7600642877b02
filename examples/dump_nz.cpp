// Converts a 17x17 matrix to FRACTAL_NZ, as a program for an Ascend card would, and dumps both.
//
//     c++ dump_nz.cpp $(pkg-config --cflags --libs dougong-acl) -o dump_nz && ./dump_nz
//     dougong layout check nd.bin nz.bin --shape 17,17 --dtype float16
#include "acl/acl.h"
#include "aclnnop/aclnn_npu_format_cast.h"

#include <cstdlib>

static const int64_t shape[] = {17, 17};
static const int64_t strides[] = {17, 1};

static void require(bool ok, const char *reason)
{
    if (!ok) {
        fprintf(stderr, "%s\n", reason);
        exit(EXIT_FAILURE);
    }
}

static void check(int status)
{
    require(status == ACL_SUCCESS, aclGetRecentErrMsg());
}

struct Matrix {
    aclTensor *tensor;
    void *device;
    size_t bytes;
};

static Matrix createMatrix(aclFormat format, const int64_t *storage, uint64_t rank)
{
    Matrix matrix = {nullptr, nullptr, sizeof(aclFloat16)};

    for (uint64_t axis = 0; axis < rank; axis++)
        matrix.bytes *= storage[axis];
    check(aclrtMalloc(&matrix.device, matrix.bytes, ACL_MEM_MALLOC_HUGE_FIRST));
    matrix.tensor =
        aclCreateTensor(shape, 2, ACL_FLOAT16, strides, 0, format, storage, rank, matrix.device);
    require(matrix.tensor != nullptr, aclGetRecentErrMsg());
    return matrix;
}

static Matrix convertToNz(const Matrix &nd, aclrtStream stream)
{
    int64_t *storage = nullptr;
    uint64_t rank = 0;
    int format = 0;
    check(aclnnNpuFormatCastCalculateSizeAndFormat(nd.tensor, ACL_FORMAT_FRACTAL_NZ, ACL_FLOAT16,
                                                   &storage, &rank, &format));
    Matrix nz = createMatrix(static_cast<aclFormat>(format), storage, rank);
    delete[] storage;

    uint64_t workspaceSize = 0;
    aclOpExecutor *executor = nullptr;
    void *workspace = nullptr;
    check(aclnnNpuFormatCastGetWorkspaceSize(nd.tensor, nz.tensor, &workspaceSize, &executor));
    if (workspaceSize > 0)
        check(aclrtMalloc(&workspace, workspaceSize, ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclnnNpuFormatCast(workspace, workspaceSize, executor, stream));
    check(aclrtSynchronizeStream(stream));
    if (workspace)
        check(aclrtFree(workspace));
    return nz;
}

static void dumpAndRelease(const Matrix &matrix, const char *path)
{
    void *host = nullptr;
    check(aclrtMallocHost(&host, matrix.bytes));
    check(aclrtMemcpy(host, matrix.bytes, matrix.device, matrix.bytes, ACL_MEMCPY_DEVICE_TO_HOST));

    FILE *file = fopen(path, "wb");
    require(file && fwrite(host, matrix.bytes, 1, file) == 1 && fclose(file) == 0,
            "cannot write the dump");
    printf("%s: %zu bytes\n", path, matrix.bytes);

    check(aclrtFreeHost(host));
    check(aclDestroyTensor(matrix.tensor));
    check(aclrtFree(matrix.device));
}

int main()
{
    aclrtStream stream = nullptr;
    check(aclInit(nullptr));
    check(aclrtSetDevice(0));
    check(aclrtCreateStream(&stream));

    aclFloat16 values[17 * 17];
    for (int i = 0; i < 17 * 17; i++)
        values[i] = aclFloatToFloat16(static_cast<float>(i + 1));
    Matrix nd = createMatrix(ACL_FORMAT_ND, shape, 2);
    check(aclrtMemcpy(nd.device, nd.bytes, values, sizeof values, ACL_MEMCPY_HOST_TO_DEVICE));

    Matrix nz = convertToNz(nd, stream);
    dumpAndRelease(nd, "nd.bin");
    dumpAndRelease(nz, "nz.bin");

    check(aclrtDestroyStream(stream));
    check(aclrtResetDevice(0));
    check(aclFinalize());
}

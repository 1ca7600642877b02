#include "harness.h"

#include "aclnnop/aclnn_npu_format_cast.h"
#include "aclnnop/aclnn_trans_matmul_weight.h"

#include <cstdlib>
#include <cstring>

aclrtStream stream;
uint64_t workspaceSize;
aclOpExecutor *executor;

static int failures;

int main()
{
    useTarget("host");
    CHECK_OK(aclInit(nullptr));
    CHECK_OK(aclrtSetDevice(0));
    CHECK_OK(aclrtCreateStream(&stream));
    test();
    CHECK_OK(aclrtDestroyStream(stream));
    CHECK_OK(aclrtResetDevice(0));
    CHECK_OK(aclFinalize());
    return failures > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

void useTarget(const char *name)
{
    setenv("DOUGONG_TARGET", name, 1);
}

aclnnStatus finish(aclnnStatus firstPhase, SecondPhase secondPhase)
{
    if (firstPhase != ACL_SUCCESS)
        return firstPhase;
    CHECK(workspaceSize == 0);

    aclnnStatus status = secondPhase(nullptr, workspaceSize, executor, stream);
    CHECK_OK(aclrtSynchronizeStream(stream));
    return status;
}

// ---- Checks ----

void check(bool holds, const char *what, const char *file, int line)
{
    if (!holds && failures++ < 20)
        printf("%s:%d: %s\n", file, line, what);
}

void checkNear(double actual, double expected, double tolerance, const char *file, int line)
{
    char what[80];

    snprintf(what, sizeof what, "got %.9g, expected %.9g", actual, expected);
    double size = std::abs(expected);
    check(std::abs(actual - expected) <= tolerance * (size > 1 ? size : 1), what, file, line);
}

void checkStatus(int actual, int expected, const char *words, const char *file, int line)
{
    const char *message = aclGetRecentErrMsg() != nullptr ? aclGetRecentErrMsg() : "";
    char what[4096];

    snprintf(what, sizeof what, "got %d \"%s\", expected %d \"%s\"", actual, message, expected,
             words);
    check(actual == expected && strstr(message, words) != nullptr, what, file, line);
}

void checkProduct(const Tensor &a, const Tensor &b, const Tensor &out)
{
    int64_t depth = b.shape.at[0], columns = b.shape.at[1];

    for (int64_t i = 0; i < out.shape.product(); i++) {
        double sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += a.at(i / columns * depth + k) * b(k, i % columns);
        CHECK_EQUAL(out.at(i), sum);
    }
}

// ---- Shapes ----

Dims::Dims(std::initializer_list<int64_t> dims) : Dims(dims.begin(), dims.size())
{
}

Dims::Dims(const int64_t *dims, uint64_t count)
{
    for (; rank < count; rank++)
        at[rank] = dims[rank];
}

int64_t Dims::product() const
{
    int64_t count = 1;
    for (uint64_t axis = 0; axis < rank; axis++)
        count *= at[axis];
    return count;
}

static Dims rowMajor(const Dims &shape)
{
    Dims strides = shape;
    int64_t stride = 1;

    for (uint64_t axis = shape.rank; axis-- > 0; stride *= shape.at[axis])
        strides.at[axis] = stride;
    return strides;
}

// ---- Tensors ----

Tensor::Tensor(const Dims &shape, aclDataType dtype) : Tensor(shape, dtype, ACL_FORMAT_ND, shape)
{
}

Tensor::Tensor(const Dims &shape, aclDataType dtype, const Dims &strides, int64_t offset,
               int64_t capacity)
    : shape(shape), dtype(dtype), strides(strides), offset(offset)
{
    create(ACL_FORMAT_ND, {capacity > 0 ? capacity : positionOf(shape.product() - 1) + 1});
}

Tensor::Tensor(const Dims &shape, aclDataType dtype, aclFormat format, const Dims &storage)
    : shape(shape), dtype(dtype), strides(rowMajor(shape))
{
    create(format, storage);
}

Tensor::Tensor(Tensor &&other) noexcept
    : shape(other.shape), dtype(other.dtype), strides(other.strides), offset(other.offset),
      memory(other.memory), handle(other.handle), owner(other.owner)
{
    other.memory = nullptr;
    other.handle = nullptr;
    other.owner = nullptr;
}

Tensor::~Tensor()
{
    CHECK_OK(owner ? aclDestroyTensorList(owner) : aclDestroyTensor(handle));
    CHECK_OK(aclrtFree(memory));
}

void Tensor::create(aclFormat format, const Dims &storage)
{
    CHECK_OK(aclrtMalloc(&memory, storage.product() * aclDataTypeSize(dtype),
                         ACL_MEM_MALLOC_HUGE_FIRST));
    handle = aclCreateTensor(shape.at, shape.rank, dtype, strides.at, offset, format, storage.at,
                             storage.rank, memory);
    CHECK(handle != nullptr);
}

Tensor::operator aclTensor *() const
{
    return handle;
}

void *Tensor::data() const
{
    return memory;
}

aclTensorList *Tensor::list()
{
    if (!owner)
        owner = aclCreateTensorList(&handle, 1);
    return owner;
}

Tensor Tensor::castToNz(int additionalDtype) const
{
    int64_t *storage = nullptr;
    uint64_t rank = 0;
    int format = 0;

    CHECK_OK(aclnnNpuFormatCastCalculateSizeAndFormat(handle, ACL_FORMAT_FRACTAL_NZ,
                                                      additionalDtype, &storage, &rank, &format));
    Tensor nz(shape, dtype, static_cast<aclFormat>(format), Dims(storage, rank));
    delete[] storage;
    CHECK_OK(RUN(aclnnNpuFormatCast, handle, nz));
    return nz;
}

Tensor Tensor::transformToNz() const
{
    aclIntArray *dims = aclCreateIntArray(shape.at, shape.rank);
    uint64_t capacity = 0;

    CHECK_OK(aclnnCalculateMatmulWeightSizeV2(dims, dtype, &capacity));
    CHECK_OK(aclDestroyIntArray(dims));
    Tensor weight(shape, dtype, strides, 0, static_cast<int64_t>(capacity));
    for (int64_t i = 0; i < shape.product(); i++)
        weight.put(i, at(i));
    CHECK_OK(RUN(aclnnTransMatmulWeight, weight));
    return weight;
}

// ---- Elements ----

union Element {
    double f64;
    float f32;
    uint16_t halves[2]; // a float32's upper half is its bfloat16
    int64_t i64;
    int32_t i32;
    int8_t i8;
    uint8_t u8;
};

int64_t Tensor::positionOf(int64_t rowMajorIndex) const
{
    int64_t position = offset;

    for (uint64_t axis = shape.rank; axis-- > 0; rowMajorIndex /= shape.at[axis])
        position += rowMajorIndex % shape.at[axis] * strides.at[axis];
    return position;
}

char *Tensor::element(int64_t position) const
{
    return static_cast<char *>(memory) + position * aclDataTypeSize(dtype);
}

void Tensor::put(int64_t rowMajorIndex, double value)
{
    size_t size = aclDataTypeSize(dtype);
    Element bits = {value};

    if (dtype == ACL_FLOAT || dtype == ACL_BF16)
        bits.f32 = static_cast<float>(value);
    else if (dtype == ACL_FLOAT16)
        bits.halves[0] = aclFloatToFloat16(static_cast<float>(value));
    else if (dtype != ACL_DOUBLE)
        bits.i64 = static_cast<int64_t>(value);
    CHECK_OK(aclrtMemcpy(element(positionOf(rowMajorIndex)), size,
                         &bits.halves[dtype == ACL_BF16 ? 1 : 0], size, ACL_MEMCPY_HOST_TO_DEVICE));
}

double Tensor::stored(int64_t position) const
{
    size_t size = aclDataTypeSize(dtype);
    Element bits = {};

    CHECK_OK(aclrtMemcpy(&bits.halves[dtype == ACL_BF16 ? 1 : 0], size, element(position), size,
                         ACL_MEMCPY_DEVICE_TO_HOST));
    switch (dtype) {
    case ACL_DOUBLE:
        return bits.f64;
    case ACL_FLOAT:
    case ACL_BF16:
        return bits.f32;
    case ACL_FLOAT16:
        return aclFloat16ToFloat(bits.halves[0]);
    case ACL_INT64:
        return static_cast<double>(bits.i64);
    case ACL_INT32:
        return bits.i32;
    case ACL_INT8:
        return bits.i8;
    default:
        return bits.u8;
    }
}

void Tensor::fill(double step)
{
    static uint32_t state = 1;

    for (int64_t i = 0; i < shape.product(); i++) {
        state = state * 1664525 + 1013904223;
        put(i, (static_cast<int>((state >> 16) % 9) - 4) * step);
    }
}

void Tensor::set(std::initializer_list<double> values)
{
    int64_t index = 0;

    CHECK(static_cast<int64_t>(values.size()) == shape.product());
    for (double value : values)
        put(index++, value);
}

double Tensor::at(int64_t rowMajorIndex) const
{
    return stored(positionOf(rowMajorIndex));
}

double Tensor::operator()(int64_t i, int64_t j) const
{
    return at(i * shape.at[1] + j);
}

double Tensor::operator()(int64_t i, int64_t j, int64_t k) const
{
    return at((i * shape.at[1] + j) * shape.at[2] + k);
}

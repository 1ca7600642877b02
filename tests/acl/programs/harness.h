// What CANN's examples each write out for themselves: set-up, tensors and the two phases. The
// harness has the main function, which calls the program's `test`.
#ifndef TESTS_ACL_HARNESS_H
#define TESTS_ACL_HARNESS_H

#include "acl/acl.h"
#include "aclnn/aclnn_base.h"

#include <initializer_list>

void test();

extern aclrtStream stream;

// A failure is printed with its line, and fails the program once it ends.
void check(bool holds, const char *what, const char *file, int line);
void checkNear(double actual, double expected, double tolerance, const char *file, int line);
void checkStatus(int actual, int expected, const char *words, const char *file, int line);

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
// The tolerance is absolute up to 1 and relative above.
#define CHECK_NEAR(actual, expected, tolerance) \
    checkNear(actual, expected, tolerance, __FILE__, __LINE__)
#define CHECK_EQUAL(actual, expected) CHECK_NEAR(actual, expected, 0)
#define CHECK_OK(call) checkStatus(call, ACL_SUCCESS, "", __FILE__, __LINE__)
// The call gives this status, and aclGetRecentErrMsg has these words.
#define CHECK_REFUSED(call, status, words) checkStatus(call, status, words, __FILE__, __LINE__)

// The results of a first phase.
extern uint64_t workspaceSize;
extern aclOpExecutor *executor;

using SecondPhase = aclnnStatus (*)(void *, uint64_t, aclOpExecutor *, aclrtStream);
aclnnStatus finish(aclnnStatus firstPhase, SecondPhase secondPhase);

#define PREPARE(op, ...) op##GetWorkspaceSize(__VA_ARGS__, &workspaceSize, &executor)
#define RUN(op, ...) finish(PREPARE(op, __VA_ARGS__), op)

void useTarget(const char *name);

struct Dims {
    int64_t at[12] = {};
    uint64_t rank = 0;

    Dims() = default;
    Dims(std::initializer_list<int64_t> dims);
    Dims(const int64_t *dims, uint64_t count);
    int64_t product() const;
};

// Device memory with a descriptor. Elements of the 8-bit floats are read and written as their
// codes.
class Tensor
{
  public:
    Tensor(const Dims &shape, aclDataType dtype);
    // A view. `capacity` counts elements.
    Tensor(const Dims &shape, aclDataType dtype, const Dims &strides, int64_t offset = 0,
           int64_t capacity = 0);
    Tensor(const Dims &shape, aclDataType dtype, aclFormat format, const Dims &storage);
    Tensor(Tensor &&other) noexcept;
    ~Tensor();

    operator aclTensor *() const;
    void *data() const;
    // The tensor as a list of one, which owns its descriptor from then on.
    aclTensorList *list();

    // Small multiples of `step`, different in every call.
    void fill(double step = 1);
    void set(std::initializer_list<double> values);
    void put(int64_t rowMajorIndex, double value);

    double at(int64_t rowMajorIndex) const;
    double operator()(int64_t i, int64_t j) const;
    double operator()(int64_t i, int64_t j, int64_t k) const;
    // By position in memory, whatever the view.
    double stored(int64_t position) const;

    // Copies in FRACTAL_NZ, made by aclnnNpuFormatCast and by aclnnTransMatmulWeight.
    Tensor castToNz(int additionalDtype = -1) const;
    Tensor transformToNz() const;

    const Dims shape;
    const aclDataType dtype;

  private:
    void create(aclFormat format, const Dims &storage);
    char *element(int64_t position) const;
    int64_t positionOf(int64_t rowMajorIndex) const;

    Dims strides;
    int64_t offset = 0;
    void *memory = nullptr;
    aclTensor *handle = nullptr;
    aclTensorList *owner = nullptr;
};

// Checks every element of out = a * b, where b is [K, N] and a has any leading axes.
void checkProduct(const Tensor &a, const Tensor &b, const Tensor &out);

#endif

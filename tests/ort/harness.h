/* What the programs share. They use nothing but ONNX Runtime's interface. */
#ifndef DOUGONG_TESTS_ORT_HARNESS_H
#define DOUGONG_TESTS_ORT_HARNESS_H

#include <onnxruntime_c_api.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* cmocka.h needs the headers above. */
#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define FLOAT ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
#define INT64 ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64

/* y = x + steps * bias, by a loop; picked = y[rows]. All but x[batch, 3] have defaults:
 * steps = 1, bias = [10, 20, 30] and rows = [0]. */
#define MODEL "tests/fixtures/interface.onnx"

static const OrtApi *ort;
static OrtEnv *env;
static OrtAllocator *allocator;
static OrtMemoryInfo *cpu;

/* Releases the status. */
static inline OrtErrorCode code_of(OrtStatus *status, OrtErrorCode expected)
{
    OrtErrorCode code = status ? ort->GetErrorCode(status) : ORT_OK;

    if (status && code != expected)
        print_error("%s\n", ort->GetErrorMessage(status));
    ort->ReleaseStatus(status);
    return code;
}

#define FAILS(code, call) assert_int_equal(code_of(ort->call, code), code)
#define OK(call) FAILS(ORT_OK, call)

static inline int set_up(void **state)
{
    (void)state;
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OK(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &env));
    OK(GetAllocatorWithDefaultOptions(&allocator));
    OK(CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu));
    return 0;
}

static inline int tear_down(void **state)
{
    (void)state;
    ort->ReleaseMemoryInfo(cpu);
    ort->ReleaseEnv(env);
    return 0;
}

#define TEST(name) static void name(__attribute__((unused)) void **state)

static inline OrtSession *open_session(const OrtSessionOptions *options)
{
    OrtSession *session;

    OK(CreateSession(env, MODEL, options, &session));
    return session;
}

static inline OrtValue *wrap_matrix(float *data, int64_t rows, int64_t columns)
{
    OrtValue *value;

    OK(CreateTensorWithDataAsOrtValue(cpu, data, (size_t)(rows * columns) * sizeof *data,
                                      (int64_t[]){rows, columns}, 2, FLOAT, &value));
    return value;
}

/* A scalar, or a vector of one. */
static inline OrtValue *wrap_integer(int64_t *data, size_t rank)
{
    OrtValue *value;

    OK(CreateTensorWithDataAsOrtValue(cpu, data, sizeof *data, (int64_t[]){1}, rank, INT64,
                                      &value));
    return value;
}

static inline void assert_shape(const OrtTensorTypeAndShapeInfo *info,
                                ONNXTensorElementDataType type, const int64_t *dims, size_t rank)
{
    ONNXTensorElementDataType its_type;
    int64_t its_dims[4];
    size_t its_rank;

    OK(GetTensorElementType(info, &its_type));
    OK(GetDimensionsCount(info, &its_rank));
    OK(GetDimensions(info, its_dims, COUNT(its_dims)));
    assert_int_equal(its_type, type);
    assert_int_equal(its_rank, rank);
    assert_memory_equal(its_dims, dims, rank * sizeof *dims);
}

static inline void assert_rows(OrtValue *value, const float *expected, int64_t rows)
{
    OrtTensorTypeAndShapeInfo *info;
    void *data;

    OK(GetTensorTypeAndShape(value, &info));
    assert_shape(info, FLOAT, (int64_t[]){rows, 3}, 2);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    OK(GetTensorMutableData(value, &data));
    assert_memory_equal(data, expected, (size_t)rows * 3 * sizeof *expected);
}

/* Gives its size, which must be below the capacity. */
static inline size_t read_file(const char *path, char *bytes, size_t capacity)
{
    FILE *file = fopen(path, "rb");
    assert_non_null(file);

    size_t size = fread(bytes, 1, capacity, file);
    fclose(file);
    assert_in_range(size, 1, capacity - 1);
    return size;
}

/* Frees the text. */
static inline void assert_given_text(char *text, const char *expected)
{
    assert_string_equal(text, expected);
    OK(AllocatorFree(allocator, text));
}

#endif

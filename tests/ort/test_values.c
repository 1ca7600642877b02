/* Statuses, memory, tensors and their types. */
#include "harness.h"

TEST(a_status_copies_its_message)
{
    char message[] = "mine";
    OrtStatus *status = ort->CreateStatus(ORT_NO_SUCHFILE, message);

    message[0] = 'w';
    assert_string_equal(ort->GetErrorMessage(status), "mine");
    assert_int_equal(code_of(status, ORT_NO_SUCHFILE), ORT_NO_SUCHFILE);
}

TEST(every_version_up_to_the_newest_is_served)
{
    for (uint32_t version = 1; version <= ORT_API_VERSION; version++)
        assert_ptr_equal(OrtGetApiBase()->GetApi(version), ort);
    assert_null(OrtGetApiBase()->GetApi(1000));
    assert_memory_equal(OrtGetApiBase()->GetVersionString(), "1.", 2);
}

TEST(memory_is_described)
{
    OrtMemoryInfo *named, *other;
    const char *name;
    int id, difference;
    OrtMemType memory_type;
    OrtAllocatorType allocator_type;
    OrtMemoryInfoDeviceType device;

    OK(CreateMemoryInfo("Cpu", OrtArenaAllocator, 0, OrtMemTypeDefault, &named));
    OK(CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeCPUOutput, &other));
    OK(CompareMemoryInfo(cpu, named, &difference));
    assert_int_equal(difference, 0);
    OK(CompareMemoryInfo(cpu, other, &difference));
    assert_int_equal(difference, -1);

    OK(MemoryInfoGetName(other, &name));
    OK(MemoryInfoGetId(other, &id));
    OK(MemoryInfoGetMemType(other, &memory_type));
    OK(MemoryInfoGetType(named, &allocator_type));
    ort->MemoryInfoGetDeviceType(other, &device);
    assert_string_equal(name, "Cpu");
    assert_int_equal(id, 0);
    assert_int_equal(memory_type, OrtMemTypeCPUOutput);
    assert_int_equal(allocator_type, OrtArenaAllocator);
    assert_int_equal(device, OrtMemoryInfoDeviceType_CPU);
    ort->ReleaseMemoryInfo(named);
    ort->ReleaseMemoryInfo(other);
    FAILS(ORT_INVALID_ARGUMENT,
          CreateMemoryInfo("Abacus", OrtDeviceAllocator, 0, OrtMemTypeDefault, &other));
}

TEST(the_default_allocator_aligns_its_memory)
{
    const OrtMemoryInfo *info;
    void *memory;

    OK(AllocatorGetInfo(allocator, &info));
    assert_ptr_equal(info, allocator->Info(allocator));
    OK(AllocatorAlloc(allocator, 100, &memory));
    assert_int_equal((uintptr_t)memory % 64, 0);
    memset(memory, 1, 100);
    allocator->Free(allocator, memory);
}

static int n_live_blocks;

static void *counted_alloc(__attribute__((unused)) OrtAllocator *self, size_t size)
{
    n_live_blocks++;
    return malloc(size);
}

static void counted_free(__attribute__((unused)) OrtAllocator *self, void *memory)
{
    n_live_blocks--;
    free(memory);
}

static const OrtMemoryInfo *counted_info(__attribute__((unused)) const OrtAllocator *self)
{
    return cpu;
}

TEST(a_tensor_returns_its_memory_to_the_programs_allocator)
{
    OrtAllocator counted = {1, counted_alloc, counted_free, counted_info};
    OrtValue *own, *adopted;

    OK(CreateTensorAsOrtValue(&counted, (int64_t[]){2, 3}, 2, FLOAT, &own));
    OK(CreateTensorWithDataAndDeleterAsOrtValue(&counted, counted_alloc(&counted, 8), 8,
                                                (int64_t[]){2}, 1, FLOAT, &adopted));
    assert_int_equal(n_live_blocks, 2);
    ort->ReleaseValue(own);
    ort->ReleaseValue(adopted);
    assert_int_equal(n_live_blocks, 0);
}

TEST(a_tensor_shows_the_callers_memory)
{
    float data[6] = {0};
    OrtValue *value = wrap_matrix(data, 2, 3);
    const void *elements;
    void *element;
    int is_tensor, has_value, is_sparse, difference;
    ONNXType kind;
    const OrtMemoryInfo *memory;

    OK(GetTensorData(value, &elements));
    assert_ptr_equal(elements, data);
    OK(TensorAt(value, (int64_t[]){1, 1}, 2, &element));
    assert_ptr_equal(element, &data[4]);
    FAILS(ORT_INVALID_ARGUMENT, TensorAt(value, (int64_t[]){0, 3}, 2, &element));
    FAILS(ORT_INVALID_ARGUMENT, TensorAt(value, (int64_t[]){0}, 1, &element));

    OK(IsTensor(value, &is_tensor));
    OK(HasValue(value, &has_value));
    OK(IsSparseTensor(value, &is_sparse));
    OK(GetValueType(value, &kind));
    assert_true(is_tensor && has_value && !is_sparse && kind == ONNX_TYPE_TENSOR);
    OK(GetTensorMemoryInfo(value, &memory));
    OK(CompareMemoryInfo(memory, cpu, &difference));
    assert_int_equal(difference, 0);
    ort->ReleaseValue(value);
}

TEST(each_element_type_has_its_size)
{
    /* By ONNX Runtime's numbers. 0 for those that Dougong lacks. */
    static const size_t bits[] = {0, 32, 8,  8, 16, 16, 32, 64, 0, 8, 16, 64, 32, 64,
                                  0, 0,  16, 8, 0,  8,  0,  4,  4, 4, 0,  0,  8};

    for (size_t type = 0; type < COUNT(bits); type++) {
        OrtValue *value;
        ONNXTensorElementDataType its_type;
        const int64_t *dims;
        size_t size, rank;

        if (bits[type] == 0)
            continue;
        OK(CreateTensorAsOrtValue(allocator, (int64_t[]){5}, 1, type, &value));
        OK(GetTensorSizeInBytes(value, &size));
        OK(GetTensorElementTypeAndShapeDataReference(value, &its_type, &dims, &rank));
        assert_int_equal(size, (5 * bits[type] + 7) / 8);
        assert_int_equal(its_type, type);
        assert_true(rank == 1 && dims[0] == 5);
        ort->ReleaseValue(value);
    }
}

TEST(bad_tensors_are_refused)
{
    float data[6];
    OrtValue *value;

    FAILS(ORT_INVALID_ARGUMENT,
          CreateTensorWithDataAsOrtValue(cpu, data, sizeof data, (int64_t[]){7}, 1, FLOAT, &value));
    FAILS(ORT_INVALID_ARGUMENT, CreateTensorWithDataAsOrtValue(cpu, data, sizeof data,
                                                               (int64_t[]){-1}, 1, FLOAT, &value));
    FAILS(ORT_FAIL, CreateTensorAsOrtValue(allocator, (int64_t[]){2, -3}, 2, FLOAT, &value));
    FAILS(ORT_FAIL, CreateTensorAsOrtValue(allocator, (int64_t[]){INT64_MAX, 4}, 2, FLOAT, &value));
    FAILS(ORT_NOT_IMPLEMENTED, CreateTensorAsOrtValue(allocator, NULL, 0, 0, &value));
}

TEST(a_shape_can_be_made_by_hand)
{
    OrtTensorTypeAndShapeInfo *info;
    const char *names[2];
    size_t count;

    OK(CreateTensorTypeAndShapeInfo(&info));
    OK(SetTensorElementType(info, INT64));
    OK(SetDimensions(info, (int64_t[]){4, 5}, 2));
    assert_shape(info, INT64, (int64_t[]){4, 5}, 2);
    OK(GetTensorShapeElementCount(info, &count));
    assert_int_equal(count, 20);

    OK(SetDimensions(info, (int64_t[]){-1, 5}, 2));
    OK(SetSymbolicDimensions(info, (const char *[]){"rows", ""}, 2));
    OK(GetSymbolicDimensions(info, names, 2));
    assert_string_equal(names[0], "rows");
    ort->ReleaseTensorTypeAndShapeInfo(info);
}

TEST(pairs_are_added_replaced_and_removed)
{
    OrtKeyValuePairs *pairs;
    const char *const *keys, *const *values;
    size_t count;

    ort->CreateKeyValuePairs(&pairs);
    ort->AddKeyValuePair(pairs, "a", "1");
    ort->AddKeyValuePair(pairs, "b", "2");
    ort->AddKeyValuePair(pairs, "b", "3");
    ort->RemoveKeyValuePair(pairs, "a");
    ort->RemoveKeyValuePair(pairs, "c");
    assert_null(ort->GetKeyValue(pairs, "a"));
    ort->GetKeyValuePairs(pairs, &keys, &values, &count);
    assert_int_equal(count, 1);
    assert_string_equal(keys[0], "b");
    assert_string_equal(values[0], "3");
    ort->ReleaseKeyValuePairs(pairs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_status_copies_its_message),
        cmocka_unit_test(every_version_up_to_the_newest_is_served),
        cmocka_unit_test(memory_is_described),
        cmocka_unit_test(the_default_allocator_aligns_its_memory),
        cmocka_unit_test(a_tensor_returns_its_memory_to_the_programs_allocator),
        cmocka_unit_test(a_tensor_shows_the_callers_memory),
        cmocka_unit_test(each_element_type_has_its_size),
        cmocka_unit_test(bad_tensors_are_refused),
        cmocka_unit_test(a_shape_can_be_made_by_hand),
        cmocka_unit_test(pairs_are_added_replaced_and_removed),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

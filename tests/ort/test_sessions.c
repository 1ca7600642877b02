/* Options, opening a session, and what it says about its model. */
#include "harness.h"

#include <unistd.h>

/* Releases the info. */
static void assert_batch_of_rows(OrtTypeInfo *info, int64_t batch, const char *name)
{
    const OrtTensorTypeAndShapeInfo *tensor;
    const char *names[2];
    ONNXType kind;

    OK(GetOnnxTypeFromTypeInfo(info, &kind));
    assert_int_equal(kind, ONNX_TYPE_TENSOR);
    OK(CastTypeInfoToTensorInfo(info, &tensor));
    assert_true(ort->TensorTypeAndShape_HasShape(tensor));
    assert_shape(tensor, FLOAT, (int64_t[]){batch, 3}, 2);
    OK(GetSymbolicDimensions(tensor, names, 2));
    assert_string_equal(names[0], name);
    assert_string_equal(names[1], "");
    ort->ReleaseTypeInfo(info);
}

TEST(inputs_and_outputs_are_listed)
{
    OrtSession *session = open_session(NULL);
    size_t n_inputs, n_outputs;
    char *name;
    OrtTypeInfo *input, *output;
    const OrtMemoryInfo *memory[2];

    OK(SessionGetInputCount(session, &n_inputs));
    OK(SessionGetOutputCount(session, &n_outputs));
    assert_true(n_inputs == 1 && n_outputs == 2);
    OK(SessionGetInputName(session, 0, allocator, &name));
    assert_given_text(name, "x");
    OK(SessionGetOutputName(session, 1, allocator, &name));
    assert_given_text(name, "picked");
    FAILS(ORT_FAIL, SessionGetInputName(session, 1, allocator, &name));
    FAILS(ORT_FAIL, SessionGetOutputTypeInfo(session, 2, &output));
    OK(SessionGetMemoryInfoForInputs(session, memory, 1));
    OK(SessionGetMemoryInfoForOutputs(session, memory, 2));

    OK(SessionGetInputTypeInfo(session, 0, &input));
    OK(SessionGetOutputTypeInfo(session, 0, &output));
    ort->ReleaseSession(session);
    assert_batch_of_rows(input, -1, "batch");
    assert_batch_of_rows(output, -1, "batch");
}

TEST(inputs_with_defaults_are_overridable_initializers)
{
    OrtSession *session = open_session(NULL);
    size_t count;
    char *name;
    OrtTypeInfo *info;
    const OrtTensorTypeAndShapeInfo *tensor;

    OK(SessionGetOverridableInitializerCount(session, &count));
    assert_int_equal(count, 3);
    OK(SessionGetOverridableInitializerName(session, 1, allocator, &name));
    assert_given_text(name, "bias");
    OK(SessionGetOverridableInitializerTypeInfo(session, 1, &info));
    OK(CastTypeInfoToTensorInfo(info, &tensor));
    assert_shape(tensor, FLOAT, (int64_t[]){3}, 1);
    ort->ReleaseTypeInfo(info);
    ort->ReleaseSession(session);
}

TEST(metadata_outlives_its_session)
{
    OrtSession *session = open_session(NULL);
    OrtModelMetadata *metadata;
    char *text, **keys;
    int64_t version, n_keys;

    OK(SessionGetModelMetadata(session, &metadata));
    ort->ReleaseSession(session);
    OK(ModelMetadataGetProducerName(metadata, allocator, &text));
    assert_given_text(text, "tests");
    OK(ModelMetadataGetGraphName(metadata, allocator, &text));
    assert_given_text(text, "interface");
    OK(ModelMetadataGetDomain(metadata, allocator, &text));
    assert_given_text(text, "");
    OK(ModelMetadataGetDescription(metadata, allocator, &text));
    assert_given_text(text, "Of the model");
    OK(ModelMetadataGetGraphDescription(metadata, allocator, &text));
    assert_given_text(text, "Of the graph");
    OK(ModelMetadataGetVersion(metadata, &version));
    assert_int_equal(version, 7);

    OK(ModelMetadataGetCustomMetadataMapKeys(metadata, allocator, &keys, &n_keys));
    assert_int_equal(n_keys, 1);
    OK(ModelMetadataLookupCustomMetadataMap(metadata, allocator, keys[0], &text));
    assert_given_text(text, "\"斗拱\"\n");
    assert_given_text(keys[0], "word");
    OK(AllocatorFree(allocator, keys));
    OK(ModelMetadataLookupCustomMetadataMap(metadata, allocator, "absent", &text));
    assert_null(text);
    ort->ReleaseModelMetadata(metadata);
}

TEST(a_clone_of_the_options_fixes_the_dims_that_the_model_has)
{
    OrtSessionOptions *options, *clone;
    OrtTypeInfo *info;

    OK(CreateSessionOptions(&options));
    OK(AddFreeDimensionOverrideByName(options, "of_another_model", 9));
    OK(AddFreeDimensionOverrideByName(options, "batch", 5));
    OK(CloneSessionOptions(options, &clone));
    ort->ReleaseSessionOptions(options);

    OrtSession *session = open_session(clone);
    OK(SessionGetInputTypeInfo(session, 0, &info));
    assert_batch_of_rows(info, 5, "");
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(clone);
}

TEST(session_options_are_read_back)
{
    OrtSessionOptions *options;
    OrtKeyValuePairs *entries;
    char value[8];
    size_t size = 2;
    int has_entry, has_pattern;
    ExecutionMode mode;

    OK(CreateSessionOptions(&options));
    OK(AddSessionConfigEntry(options, "my.key", "value"));
    FAILS(ORT_INVALID_ARGUMENT, AddSessionConfigEntry(options, "", "value"));
    OK(HasSessionConfigEntry(options, "my.key", &has_entry));
    assert_true(has_entry);
    FAILS(ORT_INVALID_ARGUMENT, GetSessionConfigEntry(options, "absent", value, &size));
    FAILS(ORT_INVALID_ARGUMENT, GetSessionConfigEntry(options, "my.key", value, &size));
    assert_int_equal(size, sizeof "value");
    OK(GetSessionConfigEntry(options, "my.key", value, &size));
    assert_string_equal(value, "value");
    OK(GetSessionOptionsConfigEntries(options, &entries));
    assert_string_equal(ort->GetKeyValue(entries, "my.key"), "value");
    ort->ReleaseKeyValuePairs(entries);

    OK(DisableMemPattern(options));
    OK(SetSessionExecutionMode(options, ORT_PARALLEL));
    OK(GetMemPatternEnabled(options, &has_pattern));
    OK(GetSessionExecutionMode(options, &mode));
    assert_true(!has_pattern && mode == ORT_PARALLEL);
    FAILS(ORT_INVALID_ARGUMENT, SetSessionGraphOptimizationLevel(options, 50));
    ort->ReleaseSessionOptions(options);
}

TEST(the_cpu_is_a_provider)
{
    OrtSessionOptions *options;
    char **names;
    int count;

    OK(GetAvailableProviders(&names, &count));
    assert_string_equal(names[count - 1], "CPUExecutionProvider");
    OK(ReleaseAvailableProviders(names, count));

    OK(CreateSessionOptions(&options));
    FAILS(ORT_INVALID_ARGUMENT,
          SessionOptionsAppendExecutionProvider(options, "Abacus", NULL, NULL, 0));
    OK(SessionOptionsAppendExecutionProvider(options, "CPU", NULL, NULL, 0));
    ort->ReleaseSession(open_session(options));
    ort->ReleaseSessionOptions(options);
}

TEST(the_cpu_is_a_device)
{
    const OrtEpDevice *const *devices;
    OrtSessionOptions *options;
    size_t count;

    OK(GetEpDevices(env, &devices, &count));
    assert_int_equal(count, 1);
    assert_string_equal(ort->EpDevice_EpName(devices[0]), "CPUExecutionProvider");
    assert_null(ort->GetKeyValue(ort->EpDevice_EpOptions(devices[0]), "absent"));
    assert_non_null(ort->HardwareDevice_Metadata(ort->EpDevice_Device(devices[0])));

    OK(CreateSessionOptions(&options));
    OK(SessionOptionsAppendExecutionProvider_V2(options, env, devices, 1, NULL, NULL, 0));
    ort->ReleaseSession(open_session(options));
    ort->ReleaseSessionOptions(options);
}

TEST(the_optimized_model_is_saved_and_opens_from_memory)
{
    char path[] = "/tmp/dougong-ort-XXXXXX.onnx", bytes[4096];
    OrtSessionOptions *options;
    OrtPrepackedWeightsContainer *container;
    OrtSession *session;
    size_t count;

    close(mkstemps(path, strlen(".onnx")));
    OK(CreateSessionOptions(&options));
    OK(SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
    OK(SetOptimizedModelFilePath(options, path));
    OK(CreatePrepackedWeightsContainer(&container));
    OK(CreateSessionWithPrepackedWeightsContainer(env, MODEL, options, container, &session));
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);

    size_t size = read_file(path, bytes, sizeof bytes);
    unlink(path);
    OK(CreateSessionFromArrayWithPrepackedWeightsContainer(env, bytes, size, NULL, container,
                                                           &session));
    OK(SessionGetOutputCount(session, &count));
    assert_int_equal(count, 2);
    ort->ReleaseSession(session);
    ort->ReleasePrepackedWeightsContainer(container);
    FAILS(ORT_INVALID_PROTOBUF, CreateSessionFromArray(env, bytes, size / 2, NULL, &session));
}

TEST(a_model_in_memory_is_given_its_external_data)
{
    static char bytes[4096], data[16384];
    size_t size = read_file("tests/fixtures/quantised.onnx", bytes, sizeof bytes);
    size_t data_size = read_file("tests/fixtures/quantised.data", data, sizeof data);
    OrtSessionOptions *in_memory, *in_folder;
    OrtSession *session;

    OK(CreateSessionOptions(&in_memory));
    OK(AddExternalInitializersFromFilesInMemory(in_memory, (const char *[]){"quantised.data"},
                                                (char *[]){data}, &data_size, 1));
    OK(CreateSessionFromArray(env, bytes, size, in_memory, &session));
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(in_memory);

    OK(CreateSessionOptions(&in_folder));
    OK(AddSessionConfigEntry(in_folder, "session.model_external_initializers_file_folder_path",
                             "tests/fixtures"));
    OK(CreateSessionFromArray(env, bytes, size, in_folder, &session));
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(in_folder);
}

TEST(failures_to_load_have_their_codes)
{
    OrtSessionOptions *options;
    OrtSession *session;

    FAILS(ORT_NO_SUCHFILE, CreateSession(env, "absent.onnx", NULL, &session));
    FAILS(ORT_INVALID_PROTOBUF, CreateSession(env, "LICENSE", NULL, &session));
    OK(CreateSessionOptions(&options));
    OK(SessionOptionsSetLoadCancellationFlag(options, true));
    FAILS(ORT_MODEL_LOAD_CANCELED, CreateSession(env, MODEL, options, &session));
    ort->ReleaseSessionOptions(options);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inputs_and_outputs_are_listed),
        cmocka_unit_test(inputs_with_defaults_are_overridable_initializers),
        cmocka_unit_test(metadata_outlives_its_session),
        cmocka_unit_test(a_clone_of_the_options_fixes_the_dims_that_the_model_has),
        cmocka_unit_test(session_options_are_read_back),
        cmocka_unit_test(the_cpu_is_a_provider),
        cmocka_unit_test(the_cpu_is_a_device),
        cmocka_unit_test(the_optimized_model_is_saved_and_opens_from_memory),
        cmocka_unit_test(a_model_in_memory_is_given_its_external_data),
        cmocka_unit_test(failures_to_load_have_their_codes),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

/* Run, RunAsync, IoBinding and profiling. */
#include "harness.h"

#include <semaphore.h>
#include <unistd.h>

static float x[] = {1, 2, 3, 4, 5, 6};
static const float y[] = {11, 22, 33, 14, 25, 36};
static const char *const x_name[] = {"x"}, *const output_names[] = {"y", "picked"};

/* Feeds x, and `other` too unless it is NULL. Releases both. */
static OrtStatus *run_for(const char *output, OrtValue **result, OrtValue *input,
                          const char *other_name, OrtValue *other)
{
    OrtSession *session = open_session(NULL);
    OrtStatus *status =
        ort->Run(session, NULL, (const char *[]){"x", other_name},
                 (const OrtValue *[]){input, other}, other_name ? 2 : 1, &output, 1, result);

    ort->ReleaseValue(input);
    ort->ReleaseValue(other);
    ort->ReleaseSession(session);
    return status;
}

#define RUN(code, ...) assert_int_equal(code_of(run_for(__VA_ARGS__), code), code)

TEST(outputs_outlive_their_session)
{
    OrtValue *result = NULL;

    RUN(ORT_OK, "y", &result, wrap_matrix(x, 2, 3), NULL, NULL);
    assert_rows(result, y, 2);
    ort->ReleaseValue(result);
}

TEST(an_initializer_is_overridden)
{
    OrtValue *result = NULL;

    RUN(ORT_OK, "picked", &result, wrap_matrix(x, 2, 3), "rows", wrap_integer((int64_t[]){1}, 1));
    assert_rows(result, y + 3, 1);
    ort->ReleaseValue(result);
}

TEST(the_options_replace_an_initializer)
{
    OrtSessionOptions *options;
    int64_t steps = 0;
    OrtValue *input = wrap_matrix(x, 2, 3), *none = wrap_integer(&steps, 0), *result = NULL;

    OK(CreateSessionOptions(&options));
    OK(AddInitializer(options, "steps", none));
    OrtSession *session = open_session(options);
    OK(Run(session, NULL, x_name, (const OrtValue **)&input, 1, output_names, 1, &result));
    assert_rows(result, x, 2);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseValue(input);
    ort->ReleaseValue(none);
    ort->ReleaseValue(result);
}

TEST(a_preallocated_output_is_written_if_it_fits)
{
    float data[6] = {0};
    OrtValue *fits = wrap_matrix(data, 2, 3), *result = fits, *narrow = wrap_matrix(data, 3, 2);

    RUN(ORT_OK, "y", &result, wrap_matrix(x, 2, 3), NULL, NULL);
    assert_ptr_equal(result, fits);
    assert_memory_equal(data, y, sizeof y);
    RUN(ORT_INVALID_ARGUMENT, "y", &narrow, wrap_matrix(x, 2, 3), NULL, NULL);
    ort->ReleaseValue(fits);
    ort->ReleaseValue(narrow);
}

TEST(empty_tensors_need_no_memory)
{
    OrtValue *result = wrap_matrix(NULL, 0, 3), *rows;

    OK(CreateTensorAsOrtValue(allocator, (int64_t[]){0}, 1, INT64, &rows));
    RUN(ORT_OK, "picked", &result, wrap_matrix(x, 2, 3), "rows", rows);
    assert_rows(result, y, 0);
    ort->ReleaseValue(result);
}

TEST(bad_runs_have_their_codes_and_give_nothing)
{
    OrtValue *result = NULL;
    int64_t nine = 9;

    RUN(ORT_INVALID_ARGUMENT, "absent", &result, wrap_matrix(x, 2, 3), NULL, NULL);
    RUN(ORT_INVALID_ARGUMENT, "y", &result, NULL, NULL, NULL);
    RUN(ORT_INVALID_ARGUMENT, "y", &result, wrap_matrix(x, 3, 2), NULL, NULL);
    RUN(ORT_INVALID_ARGUMENT, "y", &result, wrap_integer(&nine, 1), NULL, NULL);
    RUN(ORT_INVALID_ARGUMENT, "y", &result, wrap_matrix(x, 2, 3), "absent", wrap_integer(&nine, 1));
    RUN(ORT_INVALID_ARGUMENT, "picked", &result, wrap_matrix(x, 2, 3), "rows",
        wrap_integer(&nine, 1));
    assert_null(result);
}

TEST(run_options_are_read_back)
{
    OrtRunOptions *options;
    const char *tag;
    int severity, verbosity;

    OK(CreateRunOptions(&options));
    OK(RunOptionsGetRunLogSeverityLevel(options, &severity));
    assert_int_equal(severity, -1);
    OK(RunOptionsSetRunLogSeverityLevel(options, 3));
    OK(RunOptionsSetRunLogVerbosityLevel(options, 2));
    OK(RunOptionsSetRunTag(options, "tag"));
    OK(AddRunConfigEntry(options, "key", "value"));
    OK(RunOptionsGetRunLogSeverityLevel(options, &severity));
    OK(RunOptionsGetRunLogVerbosityLevel(options, &verbosity));
    OK(RunOptionsGetRunTag(options, &tag));
    assert_true(severity == 3 && verbosity == 2);
    assert_string_equal(tag, "tag");
    assert_string_equal(ort->GetRunConfigEntry(options, "key"), "value");
    ort->ReleaseRunOptions(options);
}

struct outcome {
    sem_t is_done;
    size_t n_outputs;
    OrtStatus *status;
};

static void note_outcome(void *context, __attribute__((unused)) OrtValue **outputs,
                         size_t n_outputs, OrtStatus *status)
{
    struct outcome *outcome = context;

    outcome->n_outputs = n_outputs;
    outcome->status = status;
    sem_post(&outcome->is_done);
}

TEST(an_endless_run_is_terminated_and_the_next_one_ends)
{
    OrtSessionOptions *threads;
    OrtRunOptions *options;
    int64_t steps = INT64_MAX;
    OrtValue *inputs[] = {wrap_matrix(x, 2, 3), wrap_integer(&steps, 0)}, *outputs[2] = {0};
    const char *names[] = {"x", "steps"};
    struct outcome outcome;

    OK(CreateSessionOptions(&threads));
    OK(SetIntraOpNumThreads(threads, 2));
    OrtSession *session = open_session(threads);
    OK(CreateRunOptions(&options));
    sem_init(&outcome.is_done, 0, 0);

    OK(RunAsync(session, options, names, (const OrtValue **)inputs, 2, output_names, 2, outputs,
                note_outcome, &outcome));
    usleep(20000); /* so that it has most likely begun */
    OK(RunOptionsSetTerminate(options));
    sem_wait(&outcome.is_done);
    assert_int_equal(code_of(outcome.status, ORT_FAIL), ORT_FAIL);
    assert_int_equal(outcome.n_outputs, 0);
    FAILS(ORT_FAIL,
          Run(session, options, names, (const OrtValue **)inputs, 1, output_names, 2, outputs));

    OK(RunOptionsUnsetTerminate(options));
    OK(RunAsync(session, options, names, (const OrtValue **)inputs, 1, output_names, 2, outputs,
                note_outcome, &outcome));
    sem_wait(&outcome.is_done);
    assert_null(outcome.status);
    assert_int_equal(outcome.n_outputs, 2);
    assert_rows(outputs[0], y, 2);
    assert_rows(outputs[1], y, 1);

    for (size_t i = 0; i < 2; i++) {
        ort->ReleaseValue(inputs[i]);
        ort->ReleaseValue(outputs[i]);
    }
    ort->ReleaseRunOptions(options);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(threads);
}

static void bind_x(OrtIoBinding *binding, float *data, int64_t rows)
{
    OrtValue *value = wrap_matrix(data, rows, 3);

    OK(BindInput(binding, "x", value));
    ort->ReleaseValue(value);
}

TEST(a_binding_gives_its_outputs_in_the_order_of_binding)
{
    OrtSession *session = open_session(NULL);
    OrtIoBinding *binding;
    OrtValue **values;
    char *names;
    size_t *lengths, count;

    OK(CreateIoBinding(session, &binding));
    bind_x(binding, x + 3, 1);
    bind_x(binding, x, 2);
    OK(BindOutputToDevice(binding, "picked", cpu));
    OK(BindOutputToDevice(binding, "y", cpu));
    OK(RunWithBinding(session, NULL, binding));

    OK(GetBoundOutputNames(binding, allocator, &names, &lengths, &count));
    assert_true(count == 2 && lengths[0] == 6 && lengths[1] == 1);
    assert_memory_equal(names, "pickedy", 7);
    OK(AllocatorFree(allocator, names));
    OK(AllocatorFree(allocator, lengths));
    OK(GetBoundOutputValues(binding, allocator, &values, &count));
    assert_rows(values[0], y, 1);
    assert_rows(values[1], y, 2);

    /* The next run writes to the same values. */
    bind_x(binding, (float[]){4, 5, 6, 1, 2, 3}, 2);
    OK(RunWithBinding(session, NULL, binding));
    bind_x(binding, (float[]){4, 5, 6}, 1);
    FAILS(ORT_INVALID_ARGUMENT, RunWithBinding(session, NULL, binding));
    ort->ReleaseIoBinding(binding);
    assert_rows(values[0], y + 3, 1);
    ort->ReleaseValue(values[0]);
    ort->ReleaseValue(values[1]);
    OK(AllocatorFree(allocator, values));
    ort->ReleaseSession(session);
}

TEST(one_buffer_is_bound_as_an_input_and_an_output)
{
    OrtSession *session = open_session(NULL);
    OrtIoBinding *binding;
    float sums[3] = {1, 2, 3};
    OrtValue *value = wrap_matrix(sums, 1, 3), **values;
    size_t count;

    OK(CreateIoBinding(session, &binding));
    OK(BindInput(binding, "x", value));
    OK(BindOutput(binding, "y", value));
    OK(RunWithBinding(session, NULL, binding));
    OK(RunWithBinding(session, NULL, binding));
    assert_rows(value, (float[]){21, 42, 63}, 1);

    ort->ClearBoundInputs(binding);
    FAILS(ORT_FAIL, RunWithBinding(session, NULL, binding));
    ort->ClearBoundOutputs(binding);
    OK(GetBoundOutputValues(binding, allocator, &values, &count));
    assert_int_equal(count, 0);
    OK(BindOutput(binding, "absent", value));
    FAILS(ORT_INVALID_ARGUMENT, RunWithBinding(session, NULL, binding));
    FAILS(ORT_FAIL, BindInput(binding, "absent", value));
    ort->ReleaseIoBinding(binding);
    ort->ReleaseValue(value);
    ort->ReleaseSession(session);
}

TEST(a_profile_is_a_list_of_events)
{
    OrtSessionOptions *options;
    OrtValue *input = wrap_matrix(x, 2, 3), *outputs[2] = {0};
    char prefix[64], text[16384] = "", *path;
    uint64_t start_ns;

    snprintf(prefix, sizeof prefix, "/tmp/dougong-ort-%d", (int)getpid());
    OK(CreateSessionOptions(&options));
    OK(EnableProfiling(options, prefix));
    OrtSession *session = open_session(options);
    OK(Run(session, NULL, x_name, (const OrtValue **)&input, 1, output_names, 2, outputs));
    ort->ReleaseValue(input);
    OK(SessionGetProfilingStartTimeNs(session, &start_ns));
    assert_true(start_ns > 0);
    OK(SessionEndProfiling(session, allocator, &path));
    assert_memory_equal(path, prefix, strlen(prefix));

    read_file(path, text, sizeof text);
    unlink(path);
    assert_true(text[0] == '[' && strstr(text, "\"Gather\"") && strstr(text, "\"model_run\""));
    OK(AllocatorFree(allocator, path));
    OK(SessionEndProfiling(session, allocator, &path));
    assert_given_text(path, "");
    ort->ReleaseValue(outputs[0]);
    ort->ReleaseValue(outputs[1]);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outputs_outlive_their_session),
        cmocka_unit_test(an_initializer_is_overridden),
        cmocka_unit_test(the_options_replace_an_initializer),
        cmocka_unit_test(a_preallocated_output_is_written_if_it_fits),
        cmocka_unit_test(empty_tensors_need_no_memory),
        cmocka_unit_test(bad_runs_have_their_codes_and_give_nothing),
        cmocka_unit_test(run_options_are_read_back),
        cmocka_unit_test(an_endless_run_is_terminated_and_the_next_one_ends),
        cmocka_unit_test(a_binding_gives_its_outputs_in_the_order_of_binding),
        cmocka_unit_test(one_buffer_is_bound_as_an_input_and_an_output),
        cmocka_unit_test(a_profile_is_a_list_of_events),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

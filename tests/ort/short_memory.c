/* Fails each of the front end's own allocations in turn. The sanitizers find what then leaks. */
#include "harness.h"

static int n_until_failure = -1;

static bool fails(void)
{
    return n_until_failure >= 0 && n_until_failure-- == 0;
}

/* The linker sends the calls of NAME to __wrap_NAME. */
#define WRAP(name, parameters, arguments)                \
    void *__real_##name parameters;                      \
    void *__wrap_##name parameters;                      \
    void *__wrap_##name parameters                       \
    {                                                    \
        return fails() ? NULL : __real_##name arguments; \
    }

WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(reallocarray, (void *memory, size_t count, size_t size), (memory, count, size))
WRAP(strdup, (const char *text), (text))

struct objects {
    OrtSessionOptions *options, *clone;
    OrtKeyValuePairs *entries;
    OrtSession *session;
    OrtTypeInfo *info;
    OrtValue *x, *sequence, *element;
    OrtIoBinding *binding;
};

static OrtStatus *use_everything(struct objects *made)
{
    OrtStatus *status;

#define TRY(call) (status = ort->call)
    (void)(TRY(CreateSessionOptions(&made->options)) ||
           TRY(AddSessionConfigEntry(made->options, "key", "value")) ||
           TRY(AddFreeDimensionOverrideByName(made->options, "n", 1)) ||
           TRY(CloneSessionOptions(made->options, &made->clone)) ||
           TRY(GetSessionOptionsConfigEntries(made->clone, &made->entries)) ||
           TRY(CreateSession(env, MODEL, made->clone, &made->session)) ||
           TRY(SessionGetInputTypeInfo(made->session, 0, &made->info)) ||
           TRY(CreateTensorAsOrtValue(allocator, (int64_t[]){2, 3}, 2, FLOAT, &made->x)) ||
           TRY(CreateValue((const OrtValue **)&made->x, 1, ONNX_TYPE_SEQUENCE, &made->sequence)) ||
           TRY(GetValue(made->sequence, 0, allocator, &made->element)) ||
           TRY(CreateIoBinding(made->session, &made->binding)) ||
           TRY(BindInput(made->binding, "x", made->element)) ||
           TRY(BindOutputToDevice(made->binding, "y", cpu)) ||
           TRY(BindOutputToDevice(made->binding, "picked", cpu)) ||
           TRY(RunWithBinding(made->session, NULL, made->binding)));
    return status;
}

/* What was not made is NULL. */
static void release_all(const struct objects *made)
{
    ort->ReleaseSessionOptions(made->options);
    ort->ReleaseSessionOptions(made->clone);
    ort->ReleaseKeyValuePairs(made->entries);
    ort->ReleaseSession(made->session);
    ort->ReleaseTypeInfo(made->info);
    ort->ReleaseValue(made->x);
    ort->ReleaseValue(made->sequence);
    ort->ReleaseValue(made->element);
    ort->ReleaseIoBinding(made->binding);
}

TEST(every_failed_allocation_is_reported)
{
    int n_failures = 0;

    for (;; n_failures++) {
        struct objects made = {0};
        n_until_failure = n_failures;
        OrtStatus *status = use_everything(&made);
        release_all(&made);
        if (!status)
            break;
        assert_string_equal(ort->GetErrorMessage(status), "out of memory");
        ort->ReleaseStatus(status);
    }
    assert_true(n_failures > 30 && n_until_failure == 0);
    n_until_failure = -1;
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_failed_allocation_is_reported)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

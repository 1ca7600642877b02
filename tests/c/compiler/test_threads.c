/* Several threads on one session. `make test-threads` runs this under ThreadSanitizer. */
#include "sessions.h"

#include <pthread.h>
#include <stdatomic.h>

enum { N_CALLERS = 3, POOL_THREADS = 3, N_SHAPES = 4 };

/* The largest shapes give the kernels enough work to share it. */
static const struct subject {
    const char *path;
    int64_t most_batch, most_length;
    const char *input_of_one_row;
} subjects[] = {
    {FIXTURE("control"), 1, 4096},
    {FIXTURE("quantised"), 64, 1},
    {FIXTURE("llama-dynamo"), 8, 16},
    {FIXTURE("bert-torchscript-eager"), 8, 64, "token_type_ids"},
    {FIXTURE("mixtral-dynamo-top2"), 8, 32},
};

struct shared {
    const char *path;
    dg_options *options;
    dg_session *session;
    struct folder folder;
    struct arrays inputs[N_SHAPES];
    uint64_t expected[N_SHAPES];
    atomic_int n_started, n_wrong;
};

static bool runs_as_expected(struct shared *shared, dg_session *session, int shape, dg_error *err)
{
    uint64_t digest = 0;
    return digest_run(&digest, session, &shared->inputs[shape], err) == DG_OK &&
           digest == shared->expected[shape];
}

static bool does_all_else(struct shared *shared, dg_error *err)
{
    const struct arrays *inputs = &shared->inputs[0];
    dg_session *session = shared->session, *own = NULL;
    char *report = NULL, *tables = NULL;
    bool ok = dg_session_describe(session, DG_DESCRIBE_REPORT_JSON, &report, err) == DG_OK &&
              dg_session_profile(session, inputs->at, inputs->count, NULL, &tables, err) == DG_OK &&
              dg_session_save(session, shared->folder.file, err) == DG_OK &&
              dg_session_open(shared->path, shared->options, &own, err) == DG_OK &&
              runs_as_expected(shared, own, 0, err);

    dg_session_free(own);
    dg_free(tables);
    dg_free(report);
    return ok;
}

static void *call_everything(void *context)
{
    struct shared *shared = context;
    int turn = shared->n_started++;
    dg_error err = {.message = "the results differ"};

    for (int i = 0; i < N_SHAPES; i++) {
        if (runs_as_expected(shared, shared->session, (turn + i) % N_SHAPES, &err) &&
            (i != turn || does_all_else(shared, &err)))
            continue;
        print_error("%s: %s\n", shared->path, err.message);
        shared->n_wrong++;
    }
    return NULL;
}

static void share_a_session(const struct subject *subject)
{
    struct shared shared = {subject->path, dg_options_create(), .folder = make_folder()};
    dg_session *alone = open_session(subject->path, 1);
    pthread_t callers[N_CALLERS];
    dg_error err;

    assert_ok(dg_options_set_threads(shared.options, POOL_THREADS, &err), &err);
    assert_ok(dg_options_set_target(shared.options, "host", &err), &err);
    assert_ok(dg_session_open(subject->path, shared.options, &shared.session, &err), &err);
    for (int i = 0; i < N_SHAPES; i++) {
        int divisor = 1 << (N_SHAPES - 1 - i);
        shared.inputs[i] = make_inputs(alone, dg_ceil_div(subject->most_batch, divisor),
                                       dg_ceil_div(subject->most_length, divisor));
        share_one_row(&shared.inputs[i], subject->input_of_one_row);
        assert_ok(digest_run(&shared.expected[i], alone, &shared.inputs[i], &err), &err);
    }

    for (int i = 0; i < N_CALLERS; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, call_everything, &shared), 0);
    for (int i = 0; i < N_CALLERS; i++)
        pthread_join(callers[i], NULL);
    assert_int_equal(shared.n_wrong, 0);
    /* With no other caller, the largest shape is sure to have the pool. */
    assert_true(runs_as_expected(&shared, shared.session, N_SHAPES - 1, &err));
    assert_int_equal(visit_files(&shared.folder, NULL), 1);

    remove_folder(&shared.folder);
    for (int i = 0; i < N_SHAPES; i++)
        free_arrays(&shared.inputs[i]);
    dg_session_free(shared.session);
    dg_session_free(alone);
    dg_options_free(shared.options);
}

static void test_threads_share_a_session_and_options(void **state)
{
    (void)state;
    for (size_t i = 0; i < DG_COUNT(subjects); i++)
        share_a_session(&subjects[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_threads_share_a_session_and_options),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

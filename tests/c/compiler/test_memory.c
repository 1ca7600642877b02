/* Fails allocations in turn, both once and from then on. Each time the call must report that memory
 * is short, or give its usual result; it must leave no memory, descriptor or file behind; and the
 * session must then work as before.
 *
 * Models that are named on the command line are tried in place of the table's. */
#include "memory_jobs.h"

#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

static const struct subject subjects[] = {
    {FIXTURE("control"), true},
    {FIXTURE("quantised"), true},
    {FIXTURE("audio"), true},
    {FIXTURE("llama-dynamo")},
    {FIXTURE("bert-torchscript-eager"), .input_of_one_row = "token_type_ids"},
    {FIXTURE("bert-dynamo-sdpa"), .key = "skip_padding", .value = "1"},
    {FIXTURE("bert-dynamo-sdpa"), .key = "precision", .value = "bfloat16"},
    {FIXTURE("bert-dynamo-sdpa"), .key = "quantize", .value = "int8"},
    {FIXTURE("vit-dynamo")},
    {"examples/passes/model.onnx", true, .key = "pass_file", .value = OWN_PASSES},
    {FIXTURE("mixtral-dynamo-top2"), false, "Ascend950", "quantize_experts", "int8"},
    {"tests/fixtures/deepseek-v3"},
    {"tests/fixtures/gpt-oss.gguf"},
};

/* ---- Choosing the allocations to fail ---- */

enum { MOST_ALLOCATIONS = 1 << 20, MOST_FRAMES = 64, CALLS_IN_A_PATH = 2, PATH_SLOTS = 1 << 20 };

/* Under a sanitizer a fork costs far more, so each path is tried just once. */
#ifdef IS_SANITIZED
enum { FAILURES_ON_A_PATH = 1, CAN_BE_THOROUGH = false };
#else
enum { FAILURES_ON_A_PATH = 2, CAN_BE_THOROUGH = true }; /* a second finds a leak in a loop */
#endif

static struct {
    bool chooses_all;
    bool is_chosen[MOST_ALLOCATIONS];
    int64_t count;
    uint8_t visits[PATH_SLOTS]; /* by the hash of a path, over all jobs and models */
} survey;

/* Chooses an allocation if its stack holds a run of calls that has seen too few failures. */
static bool note_allocation(int64_t number)
{
    void *frames[MOST_FRAMES];
    int n_frames = backtrace(frames, MOST_FRAMES);

    assert_true(number < MOST_ALLOCATIONS);
    survey.count = number + 1;
    survey.is_chosen[number] = survey.chooses_all;
    for (int i = 0; i + CALLS_IN_A_PATH <= n_frames; i++) {
        uint64_t hash = 0;
        digest_bytes(&hash, frames + i, CALLS_IN_A_PATH * sizeof *frames);
        uint8_t *visits = &survey.visits[random_bits(&hash) % PATH_SLOTS];
        survey.is_chosen[number] |= *visits < FAILURES_ON_A_PATH;
        *visits += *visits < FAILURES_ON_A_PATH;
    }
    return false;
}

/* ---- Failing them, each in a child process, so that the work before it is done only once ---- */

/* The bits of a child's exit status; a sanitizer exits with 1. Unless another allocation followed
 * the one that failed, there is no need to fail them from then on. */
enum { WAS_WRONG = 1, WAS_FOLLOWED = 2 };

static struct {
    const char *job;
    int n_failed, n_wrong;
    bool is_child, persists, was_followed;
    int64_t number;
} fault;

/* True in a child, which is to fail this allocation. */
static bool fork_for(int64_t number)
{
    int ending = 0;

    fault.number = number;
    fault.n_failed++;
    for (int persists = 0; !persists || (persists == 1 && WEXITSTATUS(ending) == WAS_FOLLOWED);
         persists++) {
        fault.persists = persists;
        pid_t child = fork();
        if (child == 0) {
            /* cmocka would catch these, and carry on with the next test. */
            setenv("CMOCKA_TEST_ABORT", "1", true);
            signal(SIGSEGV, SIG_DFL);
            return fault.is_child = true;
        }
        assert_int_equal(waitpid(child, &ending, 0), child);
        if (!WIFEXITED(ending) || WEXITSTATUS(ending) & WAS_WRONG) {
            print_error("%s goes wrong at allocation %" PRId64 "%s\n", fault.job, number,
                        persists ? " and on" : "");
            fault.n_wrong++;
        }
    }
    return false;
}

static bool is_at_fault(int64_t number)
{
    if (!fault.is_child)
        return survey.is_chosen[number] && fork_for(number);
    fault.was_followed |= number > fault.number;
    return number == fault.number || (fault.persists && number > fault.number);
}

struct result {
    dg_status status;
    uint64_t digest;
};

static struct result attempt(struct trial *trial, const struct job *job, bool (*watcher)(int64_t))
{
    trial->digest = 0;
    watch_allocations(watcher);
    dg_status status = job->act(trial);
    watch_allocations(NULL);
    return (struct result){status, trial->digest};
}

/* A new session, since a used one has made its plans and buffers already. */
static void begin_trial(struct trial *trial, const struct job *job)
{
    if (job->needs_session)
        assert_ok(
            dg_session_open(trial->subject->path, trial->options, &trial->session, &trial->err),
            &trial->err);
}

static void end_trial(struct trial *trial)
{
    dg_session_free(trial->session);
    trial->session = NULL;
}

static int lowest_free_descriptor(void)
{
    int fd = open(".", O_RDONLY);
    close(fd);
    return fd;
}

/* What a job gives without a fault, and what is held before and after it. */
struct baseline {
    struct result result;
    int64_t n_held;
    int free_descriptor;
};

/* What is wrong with the job's response to the fault; NULL if nothing is. */
static const char *judge(struct trial *trial, const struct job *job, struct result result,
                         const struct baseline *baseline)
{
    struct result usual = baseline->result;
    size_t n_files = job->writes_file ? visit_files(trial->folder, unlink) : 0;

    if (result.status == DG_ERR_MEMORY)
        result = job->needs_session ? attempt(trial, job, NULL) : usual;
    end_trial(trial);

    if (result.status != usual.status)
        return result.status == DG_OK ? "it succeeds, which it does not usually"
                                      : trial->err.message;
    if (result.digest != usual.digest)
        return "the result changes";
    if (n_files > 0)
        return "a file is left";
    if (lowest_free_descriptor() != baseline->free_descriptor)
        return "a descriptor leaks";
    return memory_held().count != baseline->n_held ? "memory leaks" : NULL;
}

static void fork_for_each_choice(struct trial *trial, const struct job *job, struct result usual)
{
    struct baseline baseline = {usual, memory_held().count, lowest_free_descriptor()};

    begin_trial(trial, job);
    /* A child must not share an open file with its parent, so it does such a job from the start. */
    for (int64_t i = 0; job->writes_file && !fault.is_child && i < survey.count; i++)
        is_at_fault(i);
    struct result result =
        attempt(trial, job, fault.is_child || !job->writes_file ? is_at_fault : NULL);
    if (fault.is_child) {
        const char *wrong = judge(trial, job, result, &baseline);
        if (wrong)
            print_error("%s: ", wrong);
        _exit((wrong ? WAS_WRONG : 0) | (fault.was_followed ? WAS_FOLLOWED : 0));
    }
    end_trial(trial);
}

/* Only a model from the command line may be refused. */
static void fail_in_turn(struct trial *trial, const struct job *job, bool must_succeed)
{
    survey.count = 0;
    survey.chooses_all = CAN_BE_THOROUGH && job->is_thorough && trial->subject->is_small;
    begin_trial(trial, job);
    struct result usual = attempt(trial, job, note_allocation);
    end_trial(trial);
    if (must_succeed)
        assert_ok(usual.status, &trial->err);

    fault.job = job->name;
    fault.n_failed = 0;
    fork_for_each_choice(trial, job, usual);
    if (fault.n_failed > 0)
        print_message("%s: failed %d of %" PRId64 " allocations\n", job->name, fault.n_failed,
                      survey.count);
}

static void try_every_job(const struct subject *subject, bool must_succeed)
{
    struct folder folder = make_folder();
    dg_session *session = open_session(subject->path, 1);
    struct arrays inputs = make_inputs(session, 2, 3);
    struct trial trial = {subject, &folder, .inputs = &inputs};

    share_one_row(&inputs, subject->input_of_one_row);
    print_message("%s\n", subject->path);
    assert_ok(make_options(subject, NULL, &trial.options, &trial.err), &trial.err);
    const char *mesh = subject->is_small ? "dp=2,tp=2" : "pp=2,dp=2,tp=2";
    assert_ok(make_options(subject, mesh, &trial.sharding, &trial.err), &trial.err);
    for (size_t i = 0; i < DG_COUNT(jobs); i++) {
        if (!jobs[i].ignores_model || subject == subjects)
            fail_in_turn(&trial, &jobs[i], must_succeed);
    }

    dg_options_free(trial.options);
    dg_options_free(trial.sharding);
    free_arrays(&inputs);
    dg_session_free(session);
    remove_folder(&folder);
}

static void test_allocations_fail_in_turn(void **state)
{
    char **paths = *state;

    for (size_t i = 0; !paths[0] && i < DG_COUNT(subjects); i++)
        try_every_job(&subjects[i], true);
    for (size_t i = 0; paths[i]; i++)
        try_every_job(&(struct subject){paths[i]}, false);
    assert_int_equal(fault.n_wrong, 0);
}

/* There are more shapes than plans are kept for, so most runs bind anew. */
static void test_memory_stays_flat_over_changing_shapes(void **state)
{
    enum { N_RUNS = 10000, N_SHAPES = 100 };
    dg_session *session = open_session(FIXTURE("control"), 1);
    int64_t settled_bytes = 0;
    uint64_t digest = 0;
    dg_error err;

    (void)state;
    for (int i = 1; i <= N_RUNS; i++) {
        struct arrays inputs = make_inputs(session, 1, 1 + i * 37 % N_SHAPES);
        assert_ok(digest_run(&digest, session, &inputs, &err), &err);
        free_arrays(&inputs);
        if (i == 2 * N_SHAPES)
            settled_bytes = memory_held().bytes;
    }
    /* malloc may round a block up by a few bytes more at one time than at another. */
    assert_in_range(memory_held().bytes, 1, settled_bytes + 4096);
    dg_session_free(session);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(test_allocations_fail_in_turn, argv + (argc > 0)),
        cmocka_unit_test(test_memory_stays_flat_over_changing_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

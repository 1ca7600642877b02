/* Fails allocations in turn, both once and from then on. Each time the call must report that memory
 * is short, or give its usual result; it must leave no memory, descriptor or file behind; and the
 * session must then work as before.
 *
 * Models that are named on the command line are tried in place of the table's. */
#include "allocator.h"
#include "api/session.h"
#include "dougong/dump.h"
#include "dougong/operator.h"
#include "dougong/spmd.h"
#include "onnx/onnx.h"
#include "sessions.h"

#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#define OWN_PASSES "examples/passes/own_operator.json"

struct subject {
    const char *path;
    bool is_small; /* so that every allocation is failed, and not just those on new paths */
    const char *target, *key, *value;
    const char *input_of_one_row;
};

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

struct trial {
    const struct subject *subject;
    const struct folder *folder;
    dg_options *options, *sharding;
    const struct arrays *inputs;
    dg_session *session;
    uint64_t digest;
    dg_error err;
};

/* ---- The jobs ---- */

static dg_status digest_text(struct trial *trial, dg_status status, char **text)
{
    if (status == DG_OK) {
        digest_bytes(&trial->digest, *text, strlen(*text));
        dg_free(*text);
    }
    return status;
}

static dg_status make_options(const struct subject *subject, const char *mesh, dg_options **made,
                              dg_error *err)
{
    dg_options *options = *made = dg_options_create();

    if (!options)
        return dg_out_of_memory(err);
    dg_options_set_auto_sharding(options, mesh);
    bool failed = dg_options_set_threads(options, 1, err) ||
                  dg_options_set_target(options, subject->target ? subject->target : "host", err) ||
                  (subject->key && dg_options_set(options, subject->key, subject->value, err)) ||
                  (mesh && dg_options_set_mesh(options, mesh, err));
    return failed ? err->status : DG_OK;
}

static dg_status choose_options(struct trial *trial)
{
    dg_options *options;
    dg_error *err = &trial->err;
    bool failed = make_options(trial->subject, "tp=2", &options, err) ||
                  dg_options_set_dim(options, "batch", 1, err) ||
                  dg_options_select_pass(options, "gelu", err) ||
                  dg_options_disable_pass(options, "rotary", err) ||
                  dg_options_shard(options, "*.weight", "-,tp", err);

    dg_options_free(options);
    return failed ? err->status : DG_OK;
}

static dg_status run(struct trial *trial)
{
    return digest_run(&trial->digest, trial->session, trial->inputs, &trial->err);
}

static dg_status describe(struct trial *trial)
{
    for (dg_description what = DG_DESCRIBE_REPORT; what <= DG_DESCRIBE_FUSION_RESULT; what++) {
        char *text;
        if (digest_text(trial, dg_session_describe(trial->session, what, &text, &trial->err),
                        &text))
            return trial->err.status;
    }
    return DG_OK;
}

static dg_status load(struct trial *trial)
{
    if (dg_session_open(trial->subject->path, trial->options, &trial->session, &trial->err))
        return trial->err.status;
    watch_allocations(NULL);
    return describe(trial) != DG_OK ? trial->err.status : run(trial);
}

static dg_status digest_saved(struct trial *trial, dg_status status)
{
    watch_allocations(NULL);
    if (status == DG_OK) {
        digest_file(&trial->digest, trial->folder->file);
        assert_int_equal(visit_files(trial->folder, unlink), 1);
    }
    return status;
}

static dg_status save(struct trial *trial)
{
    return digest_saved(trial, dg_session_save(trial->session, trial->folder->file, &trial->err));
}

static dg_status save_in_two_files(struct trial *trial)
{
    dg_scratch scratch = {0};
    dg_machine machine = {trial->session->program->kernels, {1}, &scratch};
    dg_status status = dg_onnx_write_within(trial->session->model, NULL, trial->folder->file,
                                            &machine, 0, &trial->err);

    dg_scratch_free(&scratch);
    if (status == DG_OK)
        assert_int_equal(visit_files(trial->folder, unlink), 2);
    return status;
}

static dg_status save_picture(struct trial *trial)
{
    return digest_saved(trial, dg_session_save_description(trial->session, DG_DESCRIBE_DOT,
                                                           trial->folder->file, &trial->err));
}

/* Its results are times, which cannot be compared. */
static dg_status profile(struct trial *trial)
{
    char *tables = NULL;
    dg_status status = dg_session_profile(trial->session, trial->inputs->at, trial->inputs->count,
                                          trial->folder->file, &tables, &trial->err);

    dg_free(tables);
    if (status == DG_OK)
        assert_int_equal(visit_files(trial->folder, unlink), 1);
    return status;
}

static dg_status verify(struct trial *trial)
{
    char *text;
    dg_status status = dg_verify(trial->subject->path, trial->options, trial->inputs->at,
                                 trial->inputs->count, &text, &trial->err);
    return digest_text(trial, status, &text);
}

/* The first tensors of a dump, with their elements in reverse, so that most differ. */
struct spoilt_dump {
    char files[MOST_ARRAYS][NAME_MAX + 1];
    const char *names[MOST_ARRAYS];
    dg_array arrays[MOST_ARRAYS];
    uint8_t bytes[MOST_ARRAYS][1024];
    size_t count;
};

static dg_status keep_tensor(void *context, const char *stem, const dg_array *tensor, dg_error *err)
{
    struct spoilt_dump *dump = context;
    size_t size = dg_array_bytes(tensor), width = dg_dtype_bytes(tensor->dtype, 1), i = dump->count;

    (void)err;
    if (i == MOST_ARRAYS || size > sizeof *dump->bytes)
        return DG_OK;
    for (size_t at = 0; at < size; at += width)
        memcpy(dump->bytes[i] + at, (const char *)tensor->data + size - width - at, width);
    snprintf(dump->files[i], sizeof *dump->files, "%s.npy", stem);
    dump->names[i] = dump->files[i];
    dump->arrays[dump->count++] = *tensor;
    return DG_OK;
}

static dg_status give_tensor(void *context, const char *file, dg_dtype dtype, dg_array *content,
                             dg_error *err)
{
    const struct spoilt_dump *dump = context;
    size_t i = (size_t)(file - dump->files[0]) / sizeof *dump->files;

    (void)dtype;
    *content = dump->arrays[i];
    if (dg_array_allocate(content, err) != DG_OK)
        return err->status;
    memcpy(content->data, dump->bytes[i], dg_array_bytes(content));
    return DG_OK;
}

static dg_status dump_and_compare(struct trial *trial)
{
    static struct spoilt_dump dump;
    const struct arrays *inputs = trial->inputs;
    dg_options plain = *trial->options;
    dg_error *err = &trial->err;
    char *text = NULL;

    dump.count = 0;
    dg_options_set_optimize(&plain, false);
    if (dg_session_open(trial->subject->path, &plain, &trial->session, err) ||
        dg_session_dump(trial->session, inputs->at, inputs->count,
                        &(dg_dump_writer){.write = keep_tensor, .context = &dump}, err))
        return err->status;

    dg_dump_reader reader = {dump.names, dump.count, give_tensor, NULL, &dump, .wants_json = true};
    dg_status status =
        dg_session_compare(trial->session, inputs->at, inputs->count, &reader, &text, err);
    return digest_text(trial, status == DG_ERR_MISMATCH ? DG_OK : status, &text);
}

static dg_status plan_sharding(struct trial *trial)
{
    const char *path = trial->subject->path;
    dg_error *err = &trial->err;
    char *text;

    return digest_text(trial, dg_describe_sharding(path, trial->sharding, false, &text, err), &text)
               ? err->status
               : digest_text(trial, dg_describe_sharding(path, trial->sharding, true, &text, err),
                             &text);
}

static dg_status choose_mesh(struct trial *trial)
{
    static const char path[] = "tests/fixtures/deepseek-v3/config.json";
    dg_options options = *trial->options;
    dg_error *err = &trial->err;
    char *text;

    options.sharding.cluster.ranks = 2;
    bool failed =
        digest_text(trial, dg_describe_sharding(path, &options, false, &text, err), &text) ||
        digest_text(trial, dg_describe_sharding(path, &options, true, &text, err), &text);
    return failed ? err->status : DG_OK;
}

static dg_status save_sharding(struct trial *trial)
{
    return digest_saved(trial, dg_save_sharding(trial->subject->path, trial->sharding,
                                                trial->folder->file, &trial->err));
}

static dg_status try_sharding_rules(struct trial *trial)
{
    dg_rule_query query = {
        .mesh = (const int64_t[]){2},
        .n_mesh_axes = 1,
        .given = &(dg_dims_mapping){"x", (const int64_t[]){-1, 0}, 2},
        .n_given = 1,
        .formula = "y = Softmax(Einsum<equation=\"mk,nk->mn\">(x, x))",
        .inputs = &(dg_formula_input){"x", (const int64_t[]){4, 6}, 2},
        .n_inputs = 1,
    };
    char *text;

    return digest_text(trial, dg_infer_sharding(&query, &text, &trial->err), &text);
}

static dg_status list_definitions(struct trial *trial)
{
    dg_error *err = &trial->err;
    char *text;
    bool failed = digest_text(trial, dg_describe_ops(NULL, &text, err), &text) ||
                  digest_text(trial, dg_describe_ops("Conv", &text, err), &text) ||
                  digest_text(trial, dg_describe_passes(NULL, &text, err), &text) ||
                  digest_text(trial, dg_describe_passes("attention", &text, err), &text) ||
                  digest_text(trial, dg_describe_targets(NULL, &text, err), &text) ||
                  digest_text(trial, dg_describe_targets("Ascend950", &text, err), &text);
    return failed ? err->status : DG_OK;
}

static dg_status check_own_passes(struct trial *trial)
{
    static const char pass[] = "bias-leaky-relu";
    dg_options *options = dg_options_create();
    dg_error *err = &trial->err;
    char *text;

    if (!options)
        return dg_out_of_memory(err);
    options->most_check_seeds = 40;
    bool failed =
        dg_options_set(options, "pass_file", OWN_PASSES, err) ||
        digest_text(trial, dg_options_describe_passes(options, pass, &text, err), &text) ||
        digest_text(trial, dg_options_draw_pass(options, pass, &text, err), &text) ||
        digest_text(trial, dg_options_guide_files(options, pass, &text, err), &text) ||
        digest_text(trial, dg_check_passes(options, &text, err), &text);
    dg_options_free(options);
    return failed ? err->status : DG_OK;
}

/* A strided input, and an output on top of the other, so that both need copies. */
static dg_status run_one_operator(struct trial *trial)
{
    float a[] = {1, 2, 3, 4}, b[] = {5, 6, 7, 8};
    dg_descriptor inputs[] = {{"A", DG_FLOAT32, 2, {2, 2}, .has_strides = true, .strides = {1, 2}},
                              {"B", DG_FLOAT32, 2, {2, 2}}};
    dg_descriptor output = {"Y"};
    dg_attribute alpha = {"alpha", DG_ATTRIBUTE_FLOAT, .f = 2};
    dg_operator_call call = {"Gemm", &alpha, 1, inputs, 2, &output, 1};
    dg_operator *gemm;

    if (dg_operator_prepare(&call, trial->options, &gemm, &trial->err) != DG_OK)
        return trial->err.status;
    dg_status status = dg_operator_run(gemm, (const void *[]){a, b}, (void *[]){b}, &trial->err);
    dg_operator_free(gemm);
    digest_bytes(&trial->digest, b, sizeof b);
    return status;
}

static const struct job {
    const char *name;
    dg_status (*act)(struct trial *trial);
    bool needs_session;
    bool writes_file;
    bool is_thorough;   /* on a small model, every allocation is failed */
    bool ignores_model; /* so it is done with the first alone */
} jobs[] = {
    {"options", choose_options},
    {"load", load, .is_thorough = true},
    {"run", run, .needs_session = true, .is_thorough = true},
    {"save", save, .needs_session = true, .writes_file = true, .is_thorough = true},
    {"save in two files", save_in_two_files, .needs_session = true, .writes_file = true},
    {"describe", describe, .needs_session = true},
    {"save a picture", save_picture, .needs_session = true, .writes_file = true},
    {"profile", profile, .needs_session = true, .writes_file = true},
    {"verify", verify},
    {"dump and compare", dump_and_compare},
    {"plan a sharding", plan_sharding},
    {"choose a mesh", choose_mesh, .ignores_model = true},
    {"save a sharding", save_sharding, .writes_file = true},
    {"try sharding rules", try_sharding_rules, .ignores_model = true},
    {"list definitions", list_definitions, .ignores_model = true},
    {"check own passes", check_own_passes, .ignores_model = true},
    {"run one operator", run_one_operator},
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

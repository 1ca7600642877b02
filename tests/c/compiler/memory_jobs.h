/* What test_memory.c does while allocations fail. Each job digests its result. */
#ifndef DG_TESTS_MEMORY_JOBS_H
#define DG_TESTS_MEMORY_JOBS_H

#include "allocator.h"
#include "api/session.h"
#include "dougong/dump.h"
#include "dougong/operator.h"
#include "dougong/spmd.h"
#include "onnx/onnx.h"
#include "sessions.h"

#define OWN_PASSES "examples/passes/own_operator.json"

struct subject {
    const char *path;
    bool is_small; /* so that every allocation is failed, and not just those on new paths */
    const char *target, *key, *value;
    const char *input_of_one_row;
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

static dg_status save_portable(struct trial *trial)
{
    return digest_saved(trial, dg_save_portable(trial->subject->path, trial->options,
                                                trial->folder->file, &trial->err));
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
    {"save for other runtimes", save_portable, .writes_file = true, .ignores_model = true},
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

#endif

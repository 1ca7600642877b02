#ifndef DG_API_OPTIONS_H
#define DG_API_OPTIONS_H

#include "dougong/dougong.h"
#include "graph/language.h"
#include "onnx/overrides.h"
#include "passes/file/pass_file.h"
#include "spmd/request.h"

typedef struct dg_fixed_dim {
    const char *name;
    int64_t size;
} dg_fixed_dim;

struct dg_options {
    dg_arena texts;
    int threads;
    int64_t memory_limit; /* 0 means the machine's */
    dg_pass_filter passes;
    dg_target *target;    /* NULL means host */
    dg_settings settings; /* without a target, and with -1 for the target's own L2 */
    DG_LIST(dg_fixed_dim) dims;
    dg_overrides overrides;
    dg_language_request language;
    bool allows_unsupported;
    DG_LIST(const char *) warnings; /* for each session's report */
    uint64_t seed;                  /* as in dg_model; 0 means a fresh one */
    double verify_tolerance;        /* 0 means by dtype */
    dg_sharding_request sharding;
    dg_ranks *ranks; /* borrowed; NULL for a session of one process */
    dg_progress_fn *report_progress;
    void *progress_context;

    dg_pass_file *pass_file; /* the last; or NULL */
    const dg_stage *pipeline;
    bool only_plans_sharding; /* the session stops there, and can't run */
    bool may_lack_weights;    /* nor is it saved, so a config.json will do */
    /* Verification lowers these to find the first rewrite, or kernel, that changes a result. */
    int64_t most_rewrites, most_tuned_nodes;
    int most_check_seeds; /* for each rule; the fuzzer lowers it */
};

dg_options dg_default_options(void);

/* These take NULL, for the defaults. The caller releases the target. */
int dg_options_threads(const dg_options *options);
int64_t dg_options_memory_limit(const dg_options *options);
dg_status dg_options_target(const dg_options *options, dg_target **target, dg_error *err);

dg_settings dg_options_settings(const dg_options *options, const dg_target *target);

/* Opens a target, and checks its support table against the operators' definitions. */
dg_status dg_open_checked_target(const char *name, dg_target **target, dg_error *err);
/* Disables the passes that the file switches off. */
dg_status dg_read_switch_file(dg_options *options, const char *path, dg_error *err);

#endif

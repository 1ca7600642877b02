#ifndef DG_API_OPTIONS_H
#define DG_API_OPTIONS_H

#include "dougong/dougong.h"
#include "passes/pipeline.h"

typedef struct dg_fixed_dim {
    const char *name;
    int64_t size;
} dg_fixed_dim;

struct dg_options {
    dg_arena texts;
    int threads;
    dg_pass_filter passes;
    dg_target *target;    /* NULL means host */
    dg_settings settings; /* without a target, and with -1 for the target's own L2 */
    DG_LIST(dg_fixed_dim) dims;
    double verify_tolerance; /* 0 means by dtype */

    const dg_stage *pipeline;
    /* Verification lowers these to find the first rewrite, or kernel, that changes a result. */
    int64_t most_rewrites, most_tuned_nodes;
};

dg_options dg_default_options(void);

#endif

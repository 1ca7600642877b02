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
    bool use_reference;
    dg_pass_filter passes;
    dg_settings settings;
    DG_LIST(dg_fixed_dim) dims;
};

dg_options dg_default_options(void);

#endif

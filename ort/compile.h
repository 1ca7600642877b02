/* Opens a model with the options of Dougong that answer to a program's. */
#ifndef DOUGONG_ORT_COMPILE_H
#define DOUGONG_ORT_COMPILE_H

#include "status.h"

/* A file, or else bytes. */
struct model {
    const char *path;
    const void *bytes;
    size_t size;
};

OrtStatus *compile(const OrtEnv *env, const struct model *model, const OrtSessionOptions *asked,
                   dg_session **compiled);

#endif

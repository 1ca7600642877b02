/* A compiled model. Bindings and unfinished runs keep it alive after the caller releases it. */
#ifndef DOUGONG_ORT_SESSION_H
#define DOUGONG_ORT_SESSION_H

#include "profile.h"

#include <stdatomic.h>

/* Some of the model's inputs, or its outputs. */
struct ports {
    const dg_tensor_info **at;
    size_t count;
};

struct OrtSession {
    atomic_size_t references;
    dg_session *compiled;
    struct ports inputs, initializers, outputs; /* an input with a default is an initializer */
    struct ports optional_tensors;              /* among the inputs */
    struct profile *profile;                    /* or NULL */
};

/* NULL if none has that name. */
const dg_tensor_info *find_port(const struct ports *ports, const char *name);
/* Another reference, for ReleaseSession. */
OrtSession *share_session(OrtSession *session);

#endif

/* The options of a session and of a run. Those that only tune ONNX Runtime are kept if a program
 * can read them back. */
#ifndef DOUGONG_ORT_OPTIONS_H
#define DOUGONG_ORT_OPTIONS_H

#include "overrides.h"
#include "pairs.h"

#include <stdatomic.h>

struct OrtSessionOptions {
    int threads;
    bool uses_global_threads, skips_passes;
    char *optimized_path, *profile_prefix; /* or NULL */
    struct overrides overrides;
    atomic_bool is_cancelled;
    OrtKeyValuePairs entries;

    ExecutionMode execution_mode;
    bool lacks_memory_pattern;
};

struct OrtRunOptions {
    atomic_bool is_terminated;

    OrtKeyValuePairs entries;
    int log_severity, log_verbosity;
    char *tag; /* or NULL */
};

/* A dg_progress_fn whose context is `is_cancelled` or `is_terminated`. */
bool goes_on(const dg_progress *progress);

#endif

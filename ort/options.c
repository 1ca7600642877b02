#include "options.h"

#include <stdlib.h>
#include <string.h>

bool goes_on(const dg_progress *progress)
{
    return !atomic_load((atomic_bool *)progress->context);
}

/* NULL and an empty text both clear it. */
static OrtStatus *set_text(char **field, const char *text)
{
    char *copy = NULL;

    if (text && *text && !(copy = strdup(text)))
        return out_of_memory();
    free(*field);
    *field = copy;
    return NULL;
}

/* ---- Of a session ---- */

OrtStatus *CreateSessionOptions(OrtSessionOptions **options)
{
    *options = calloc(1, sizeof **options);
    return check_allocated(*options);
}

void ReleaseSessionOptions(OrtSessionOptions *options)
{
    if (!options)
        return;
    free(options->optimized_path);
    free(options->profile_prefix);
    free_overrides(&options->overrides);
    free_pairs(&options->entries);
    free(options);
}

OrtStatus *CloneSessionOptions(const OrtSessionOptions *options, OrtSessionOptions **clone)
{
    OrtSessionOptions *copy = malloc(sizeof *copy);
    if (!copy)
        return out_of_memory();

    *copy = *options;
    copy->optimized_path = copy->profile_prefix = NULL;
    copy->overrides = (struct overrides){0};
    copy->entries = (OrtKeyValuePairs){0};

    OrtStatus *status;
    if ((status = set_text(&copy->optimized_path, options->optimized_path)) ||
        (status = set_text(&copy->profile_prefix, options->profile_prefix)) ||
        (status = copy_overrides(&copy->overrides, &options->overrides)) ||
        (status = set_pairs(&copy->entries, &options->entries)))
        ReleaseSessionOptions(copy);
    else
        *clone = copy;
    return status;
}

OrtStatus *SetIntraOpNumThreads(OrtSessionOptions *options, int threads)
{
    options->threads = threads;
    return NULL;
}

OrtStatus *DisablePerSessionThreads(OrtSessionOptions *options)
{
    options->uses_global_threads = true;
    return NULL;
}

OrtStatus *SetSessionGraphOptimizationLevel(OrtSessionOptions *options,
                                            GraphOptimizationLevel level)
{
    if ((unsigned)level > ORT_ENABLE_LAYOUT && level != ORT_ENABLE_ALL)
        return fail(ORT_INVALID_ARGUMENT, "%d is not a GraphOptimizationLevel", (int)level);
    options->skips_passes = level == ORT_DISABLE_ALL;
    return NULL;
}

OrtStatus *SetOptimizedModelFilePath(OrtSessionOptions *options, const char *path)
{
    return set_text(&options->optimized_path, path);
}

OrtStatus *EnableProfiling(OrtSessionOptions *options, const char *prefix)
{
    return set_text(&options->profile_prefix, prefix && *prefix ? prefix : "onnxruntime_profile_");
}

OrtStatus *DisableProfiling(OrtSessionOptions *options)
{
    return set_text(&options->profile_prefix, NULL);
}

OrtStatus *SessionOptionsSetLoadCancellationFlag(OrtSessionOptions *options, bool is_cancelled)
{
    atomic_store(&options->is_cancelled, is_cancelled);
    return NULL;
}

OrtStatus *AddSessionConfigEntry(OrtSessionOptions *options, const char *key, const char *value)
{
    return set_pair(&options->entries, key, value);
}

OrtStatus *HasSessionConfigEntry(const OrtSessionOptions *options, const char *key, int *has)
{
    *has = GetKeyValue(&options->entries, key) != NULL;
    return NULL;
}

/* With a NULL buffer it only gives the size. */
OrtStatus *GetSessionConfigEntry(const OrtSessionOptions *options, const char *key, char *buffer,
                                 size_t *size)
{
    const char *value = GetKeyValue(&options->entries, key);
    if (!value)
        return fail(ORT_INVALID_ARGUMENT, "there is no config entry \"%s\"", key);

    size_t needed = strlen(value) + 1;
    bool is_too_small = buffer && *size < needed;
    *size = needed;
    if (is_too_small)
        return fail(ORT_INVALID_ARGUMENT, "config entry \"%s\" needs %zu bytes", key, needed);
    if (buffer)
        memcpy(buffer, value, needed);
    return NULL;
}

OrtStatus *GetSessionOptionsConfigEntries(const OrtSessionOptions *options,
                                          OrtKeyValuePairs **entries)
{
    OrtKeyValuePairs *copy;

    CreateKeyValuePairs(&copy);
    OrtStatus *status = copy ? set_pairs(copy, &options->entries) : out_of_memory();
    if (status)
        ReleaseKeyValuePairs(copy);
    else
        *entries = copy;
    return status;
}

OrtStatus *SetSessionExecutionMode(OrtSessionOptions *options, ExecutionMode mode)
{
    if (mode != ORT_SEQUENTIAL && mode != ORT_PARALLEL)
        return fail(ORT_INVALID_ARGUMENT, "%d is not an ExecutionMode", (int)mode);
    options->execution_mode = mode;
    return NULL;
}

OrtStatus *GetSessionExecutionMode(const OrtSessionOptions *options, ExecutionMode *mode)
{
    *mode = options->execution_mode;
    return NULL;
}

OrtStatus *EnableMemPattern(OrtSessionOptions *options)
{
    options->lacks_memory_pattern = false;
    return NULL;
}

OrtStatus *DisableMemPattern(OrtSessionOptions *options)
{
    options->lacks_memory_pattern = true;
    return NULL;
}

OrtStatus *GetMemPatternEnabled(const OrtSessionOptions *options, int *is_enabled)
{
    *is_enabled = !options->lacks_memory_pattern;
    return NULL;
}

/* ---- Of a run ---- */

OrtStatus *CreateRunOptions(OrtRunOptions **options)
{
    *options = calloc(1, sizeof **options);
    if (*options)
        (*options)->log_severity = -1; /* the session's */
    return check_allocated(*options);
}

void ReleaseRunOptions(OrtRunOptions *options)
{
    if (!options)
        return;
    free_pairs(&options->entries);
    free(options->tag);
    free(options);
}

OrtStatus *RunOptionsSetTerminate(OrtRunOptions *options)
{
    atomic_store(&options->is_terminated, true);
    return NULL;
}

OrtStatus *RunOptionsUnsetTerminate(OrtRunOptions *options)
{
    atomic_store(&options->is_terminated, false);
    return NULL;
}

OrtStatus *AddRunConfigEntry(OrtRunOptions *options, const char *key, const char *value)
{
    return set_pair(&options->entries, key, value);
}

const char *GetRunConfigEntry(const OrtRunOptions *options, const char *key)
{
    return GetKeyValue(&options->entries, key);
}

OrtStatus *RunOptionsSetRunTag(OrtRunOptions *options, const char *tag)
{
    return set_text(&options->tag, tag);
}

OrtStatus *RunOptionsGetRunTag(const OrtRunOptions *options, const char **tag)
{
    *tag = options->tag ? options->tag : "";
    return NULL;
}

OrtStatus *RunOptionsSetRunLogSeverityLevel(OrtRunOptions *options, int level)
{
    options->log_severity = level;
    return NULL;
}

OrtStatus *RunOptionsGetRunLogSeverityLevel(const OrtRunOptions *options, int *level)
{
    *level = options->log_severity;
    return NULL;
}

OrtStatus *RunOptionsSetRunLogVerbosityLevel(OrtRunOptions *options, int level)
{
    options->log_verbosity = level;
    return NULL;
}

OrtStatus *RunOptionsGetRunLogVerbosityLevel(const OrtRunOptions *options, int *level)
{
    *level = options->log_verbosity;
    return NULL;
}

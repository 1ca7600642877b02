#include "environment.h"

#include <stdlib.h>
#include <string.h>

struct OrtThreadingOptions {
    int threads;
};

OrtStatus *CreateThreadingOptions(OrtThreadingOptions **options)
{
    *options = calloc(1, sizeof **options);
    return check_allocated(*options);
}

void ReleaseThreadingOptions(OrtThreadingOptions *options)
{
    free(options);
}

OrtStatus *SetGlobalIntraOpNumThreads(OrtThreadingOptions *options, int threads)
{
    options->threads = threads;
    return NULL;
}

OrtStatus *CreateEnvWithCustomLoggerAndGlobalThreadPools(OrtLoggingFunction log, void *context,
                                                         OrtLoggingLevel severity, const char *id,
                                                         const OrtThreadingOptions *threading,
                                                         OrtEnv **env)
{
    size_t length = id ? strlen(id) : 0;

    *env = calloc(1, sizeof **env + length + 1);
    if (!*env)
        return out_of_memory();
    **env = (OrtEnv){threading ? threading->threads : 0, severity, log, context};
    memcpy((*env)->log_id, id ? id : "", length);
    return NULL;
}

OrtStatus *CreateEnvWithCustomLogger(OrtLoggingFunction log, void *context,
                                     OrtLoggingLevel severity, const char *id, OrtEnv **env)
{
    return CreateEnvWithCustomLoggerAndGlobalThreadPools(log, context, severity, id, NULL, env);
}

OrtStatus *CreateEnvWithGlobalThreadPools(OrtLoggingLevel severity, const char *id,
                                          const OrtThreadingOptions *threading, OrtEnv **env)
{
    return CreateEnvWithCustomLoggerAndGlobalThreadPools(NULL, NULL, severity, id, threading, env);
}

OrtStatus *CreateEnv(OrtLoggingLevel severity, const char *id, OrtEnv **env)
{
    return CreateEnvWithGlobalThreadPools(severity, id, NULL, env);
}

OrtStatus *CreateEnvWithOptions(const OrtEnvCreationOptions *options, OrtEnv **env)
{
    if (!options)
        return fail(ORT_INVALID_ARGUMENT, "the environment's options are NULL");
    return CreateEnvWithCustomLoggerAndGlobalThreadPools(options->log, options->log_context,
                                                         options->severity, options->log_id,
                                                         options->threading, env);
}

void ReleaseEnv(OrtEnv *env)
{
    free(env);
}

OrtStatus *UpdateEnvWithCustomLogLevel(OrtEnv *env, OrtLoggingLevel severity)
{
    env->least_severity = severity;
    return NULL;
}

void log_warnings(const OrtEnv *env, const dg_session *session)
{
    if (!env->log || env->least_severity > ORT_LOGGING_LEVEL_WARNING)
        return;
    for (size_t i = 0; dg_session_warning(session, i); i++)
        env->log(env->log_context, ORT_LOGGING_LEVEL_WARNING, "dougong", env->log_id, "",
                 dg_session_warning(session, i));
}

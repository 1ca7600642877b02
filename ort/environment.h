/* What a program sets up once for all its sessions. */
#ifndef DOUGONG_ORT_ENVIRONMENT_H
#define DOUGONG_ORT_ENVIRONMENT_H

#include "status.h"

struct OrtEnv {
    int threads; /* for sessions that have no count of their own; 0 for every core */
    OrtLoggingLevel least_severity;
    OrtLoggingFunction log; /* or NULL */
    void *log_context;
    char log_id[];
};

/* Dougong prints nothing, so only a program's own logger hears a session's warnings. */
void log_warnings(const OrtEnv *env, const dg_session *session);

#endif

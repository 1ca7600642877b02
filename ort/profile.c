#include "profile.h"

#include "memory.h"
#include "session.h"

#include <jansson.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_EVENTS = 1000000 }; /* as in ONNX Runtime */

struct profile {
    char *path;
    int64_t start_ns;
    atomic_bool has_ended;
    pthread_mutex_t lock; /* of the events */
    json_t *events;
};

static int64_t nanoseconds(const struct timespec *time)
{
    return (int64_t)time->tv_sec * 1000000000 + time->tv_nsec;
}

struct profile *start_profile(const char *prefix)
{
    struct profile *profile = malloc(sizeof *profile);
    if (!profile)
        return NULL;

    struct timespec now;
    struct tm local;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%Y-%m-%d_%H-%M-%S", localtime_r(&now.tv_sec, &local));

    *profile =
        (struct profile){NULL, nanoseconds(&now), false, PTHREAD_MUTEX_INITIALIZER, json_array()};
    if (!profile->events ||
        asprintf(&profile->path, "%s_%s_%06ld.json", prefix, date, now.tv_nsec / 1000) < 0) {
        json_decref(profile->events);
        free(profile);
        return NULL;
    }
    return profile;
}

bool is_recording(const struct profile *profile)
{
    return profile && !atomic_load(&profile->has_ended);
}

int64_t profile_time(const struct profile *profile)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (nanoseconds(&now) - profile->start_ns) / 1000;
}

/* Takes over `name` and `facts`. */
static void add_event(struct profile *profile, const char *category, json_t *name, json_int_t start,
                      json_int_t duration, json_t *facts)
{
    json_t *event =
        json_pack("{ss so si si ss sI sI so}", "cat", category, "name", name, "pid", getpid(),
                  "tid", gettid(), "ph", "X", "ts", start, "dur", duration, "args", facts);

    pthread_mutex_lock(&profile->lock);
    if (json_array_size(profile->events) < MOST_EVENTS)
        json_array_append(profile->events, event);
    pthread_mutex_unlock(&profile->lock);
    json_decref(event);
}

void record_run(struct profile *profile, int64_t start, const char *trace)
{
    int64_t end = profile_time(profile);
    json_t *parsed = json_loads(trace, 0, NULL), *steps = json_object_get(parsed, "traceEvents");

    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *op, *node;
        double offset, duration;
        if (json_unpack(json_array_get(steps, i), "{ss sF sF s{ss}}", "name", &op, "ts", &offset,
                        "dur", &duration, "args", "node", &node) == 0)
            add_event(profile, "Node", json_sprintf("%s_kernel_time", node),
                      start + (int64_t)offset, (int64_t)duration,
                      json_pack("{ss ss}", "op_name", op, "provider", "CPUExecutionProvider"));
    }
    add_event(profile, "Session", json_string("model_run"), start, end - start, json_object());
    json_decref(parsed);
}

static OrtStatus *write_profile(struct profile *profile)
{
    pthread_mutex_lock(&profile->lock);
    char *text = json_dumps(profile->events, 0);
    json_array_clear(profile->events);
    pthread_mutex_unlock(&profile->lock);

    OrtStatus *status = check_allocated(text);
    dg_error err;
    if (text && dg_write_file(profile->path, text, strlen(text), &err) != DG_OK)
        status = CreateStatus(ORT_FAIL, err.message);
    free(text);
    return status;
}

void close_profile(struct profile *profile)
{
    if (!profile)
        return;
    if (is_recording(profile))
        ReleaseStatus(write_profile(profile));
    json_decref(profile->events);
    free(profile->path);
    free(profile);
}

/* The path is empty if nothing is being profiled. */
OrtStatus *SessionEndProfiling(OrtSession *session, OrtAllocator *allocator, char **path)
{
    struct profile *profile = session->profile;

    if (!profile || atomic_exchange(&profile->has_ended, true))
        return give_text(allocator, "", path);

    OrtStatus *status = write_profile(profile);
    return status ? status : give_text(allocator, profile->path, path);
}

OrtStatus *SessionGetProfilingStartTimeNs(const OrtSession *session, uint64_t *start_ns)
{
    *start_ns = session->profile ? (uint64_t)session->profile->start_ns : 0;
    return NULL;
}

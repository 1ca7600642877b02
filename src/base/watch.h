/* Tells the caller of the API how long work is getting on, and lets it stop that work. Every
 * function takes NULL for work that nobody watches. */
#ifndef DG_BASE_WATCH_H
#define DG_BASE_WATCH_H

#include "base/pool.h"
#include "base/status.h"

#include <stdatomic.h>

typedef struct dg_watch {
    dg_progress_fn *report;
    dg_progress progress;
    int64_t due_ms; /* of the next report */
    atomic_bool is_stopped;
} dg_watch;

/* Returns `watch`, or NULL if `report` is. */
dg_watch *dg_watch_start(dg_watch *watch, dg_progress_fn *report, void *context);

/* Reports, if that is due. Fails with DG_ERR_STOPPED once the caller has asked to stop. */
dg_status dg_watch_note(dg_watch *watch, const char *activity, int64_t done, int64_t total,
                        dg_error *err);

/* The pool asks between tasks, and long tasks ask between their pieces: if so, they drop the
 * rest. */
bool dg_watch_has_stopped(dg_watch *watch, int worker);

#endif

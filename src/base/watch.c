#include "base/watch.h"

#include <time.h>

enum { INTERVAL_MS = 100 };

/* The coarse clock costs a few nanoseconds, so every step may read it. */
static int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

dg_watch *dg_watch_start(dg_watch *watch, dg_progress_fn *report, void *context)
{
    if (!report)
        return NULL;
    *watch = (dg_watch){report, {.context = context, .activity = ""}, now_ms() + INTERVAL_MS};
    return watch;
}

static void report_if_due(dg_watch *watch)
{
    if (now_ms() < watch->due_ms || atomic_load(&watch->is_stopped))
        return;
    if (!watch->report(&watch->progress))
        atomic_store(&watch->is_stopped, true);
    watch->due_ms = now_ms() + INTERVAL_MS;
}

dg_status dg_watch_note(dg_watch *watch, const char *activity, int64_t done, int64_t total,
                        dg_error *err)
{
    if (!watch)
        return DG_OK;
    watch->progress = (dg_progress){watch->progress.context, activity, done, total};
    report_if_due(watch);
    if (atomic_load(&watch->is_stopped))
        return dg_fail(err, DG_ERR_STOPPED, "stopped on request, while %s", activity);
    return DG_OK;
}

bool dg_watch_has_stopped(dg_watch *watch, int worker)
{
    if (!watch)
        return false;
    if (worker == 0) /* the caller's own thread */
        report_if_due(watch);
    return atomic_load_explicit(&watch->is_stopped, memory_order_relaxed);
}

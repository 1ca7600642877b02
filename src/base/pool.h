/* The process's thread pool, which all callers share. Workers spin from a team's first shared job
 * until just after its release, on the cores that callers leave free, and sleep otherwise. They
 * take the caller's affinity as it is at that first job, and its floating-point mode at every job.
 */
#ifndef DG_BASE_POOL_H
#define DG_BASE_POOL_H

#include <stdbool.h>
#include <stdint.h>

enum { DG_MAX_THREADS = 256 };
/* So many teams can have help at once. A further one works alone until one of them is released. */
enum { DG_POOL_SLOTS = 8 };

/* The calling thread and the workers that may help it. {.size = 1} works alone. */
typedef struct dg_team {
    int size;               /* an upper bound: any job may get fewer threads */
    struct dg_watch *watch; /* of the calling thread's work; or NULL */
    uint64_t id;            /* the pool's own */
} dg_team;

/* Never fails. The caller counts against the cores until the release, even in a team of one. */
dg_team dg_team_acquire(int threads);
void dg_team_release(dg_team *team);

/* A team's first shared job costs a few microseconds more than the later ones. So for a job that is
 * about as brief, this gives a team of one, unless `team` has shared work before. */
const dg_team *dg_team_for_job(const dg_team *team, bool is_brief);

/* `worker` is below the team's size, and no two tasks run under one number at the same time. */
typedef void dg_task_fn(void *context, int64_t task, int worker);

/* Runs tasks 0 to count - 1 and returns when all have ended. Each worker starts on its own run of
 * consecutive tasks, so equal calls leave the same data in the same core's cache; it then helps
 * with the others' runs. Worker 0 is the calling thread. A task must not call this with the same
 * team, or wait for another task.
 *
 * Once the team's watch has stopped, no further task starts. So until the next dg_watch_note, what
 * the tasks wrote may serve as data, but not as an index or a size. */
void dg_parallel_for(const dg_team *team, int64_t count, dg_task_fn *fn, void *context);

typedef void dg_range_fn(void *context, int64_t begin, int64_t end, int worker);

/* Covers 0 to count - 1 with ranges that start at multiples of `grain`: the least work that is
 * worth handing to another thread. */
void dg_parallel_ranges(const dg_team *team, int64_t count, int64_t grain, dg_range_fn *fn,
                        void *context);

#endif

/* The process's thread pool. Workers spin from a team's first shared job until its release, and
 * sleep otherwise. */
#ifndef DG_BASE_POOL_H
#define DG_BASE_POOL_H

#include <stdint.h>

enum { DG_MAX_THREADS = 256 };

/* The calling thread and the workers that it has borrowed. {.size = 1} works alone. */
typedef struct dg_team {
    int size;
    struct dg_watch *watch; /* of the calling thread's work; or NULL */
} dg_team;

/* Never fails: if another caller holds the pool, or threads can't start, the team is smaller. */
dg_team dg_team_acquire(int threads);
void dg_team_release(dg_team *team);

/* `worker` is below the team's size, and no two tasks run under one number at the same time. */
typedef void dg_task_fn(void *context, int64_t task, int worker);

/* Runs tasks 0 to count - 1 and returns when all have ended. Each worker starts on its own run of
 * consecutive tasks, so equal calls leave the same data in the same core's cache; it then helps
 * with the others' runs. A task must not call this. */
void dg_parallel_for(const dg_team *team, int64_t count, dg_task_fn *fn, void *context);

typedef void dg_range_fn(void *context, int64_t begin, int64_t end, int worker);

/* Covers 0 to count - 1 with ranges that start at multiples of `grain`: the least work that is
 * worth handing to another thread. */
void dg_parallel_ranges(const dg_team *team, int64_t count, int64_t grain, dg_range_fn *fn,
                        void *context);

#endif

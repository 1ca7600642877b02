#include "runtime/profile.h"

#include <stdlib.h>
#include <time.h>

static double clock_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static dg_status begin_step(void *context, const dg_run *run)
{
    dg_profile *profile = context;
    dg_timed_step step = {.node = run->node, .parent = profile->current};

    if (!DG_LIST_PUSH(&profile->steps, step))
        return dg_out_of_memory(run->err);
    profile->current = (ptrdiff_t)profile->steps.count - 1;
    profile->steps.at[profile->current].start = clock_seconds() - profile->origin;
    return DG_OK;
}

static void end_step(void *context, const dg_run *run)
{
    dg_profile *profile = context;
    dg_timed_step *step = &profile->steps.at[profile->current];

    step->end = clock_seconds() - profile->origin;
    step->own_seconds += step->end - step->start;
    if (step->parent >= 0)
        profile->steps.at[step->parent].own_seconds -= step->end - step->start;
    profile->current = step->parent;

    step->work = dg_count_work(run);
    for (int i = run->node->n_outputs - 1; i >= 0; i--) {
        if (run->out[i])
            step->result = run->out[i]->type;
    }
}

dg_observer dg_profile_start(dg_profile *profile)
{
    profile->steps.count = 0;
    profile->current = -1;
    profile->origin = clock_seconds();
    return (dg_observer){begin_step, end_step, profile};
}

void dg_profile_stop(dg_profile *profile)
{
    profile->seconds = clock_seconds() - profile->origin;
}

void dg_profile_free(dg_profile *profile)
{
    free(profile->steps.at);
}

/* The time and the work of each step of one run. */
#ifndef DG_RUNTIME_PROFILE_H
#define DG_RUNTIME_PROFILE_H

#include "runtime/program.h"

typedef struct dg_timed_step {
    const dg_node *node;
    dg_type result;     /* of its first output that is needed */
    double start, end;  /* in seconds since the run began */
    double own_seconds; /* without the steps of its subgraphs */
    dg_work work;
    ptrdiff_t parent; /* the step whose subgraph it is in, or -1 */
} dg_timed_step;

/* Zeroed, it is empty. */
typedef struct dg_profile {
    DG_LIST(dg_timed_step) steps; /* in the order in which they started */
    double seconds;               /* the whole run's */
    double origin;                /* the clock as the run began */
    ptrdiff_t current;            /* the step that is running, or -1 */
} dg_profile;

/* Empties the profile and starts its clock. A run with the returned observer fills it. */
dg_observer dg_profile_start(dg_profile *profile);
void dg_profile_stop(dg_profile *profile);
void dg_profile_free(dg_profile *profile);

#endif

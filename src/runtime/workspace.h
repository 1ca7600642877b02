/* All that one run changes. A program keeps one for each run that has overlapped with others, and
 * lends them without a lock, so a fork can't leave one held. */
#ifndef DG_RUNTIME_WORKSPACE_H
#define DG_RUNTIME_WORKSPACE_H

#include "runtime/plan.h"

enum { DG_CACHED_PLANS = 16 };

/* Where a buffer is in this run. */
typedef struct dg_placement {
    void *data;
    bool is_owned;       /* the run allocated it, and has not yet freed it or handed it over */
    size_t bytes;        /* if it is owned */
    const dg_type *type; /* of a donated feed's memory, which its step takes if the result fits */
} dg_placement;

typedef struct dg_workspace {
    atomic_bool is_lent;
    struct dg_workspace *next;

    dg_plan *plans[DG_CACHED_PLANS]; /* the most recently used first */
    char *arena;
    size_t arena_bytes;
    dg_scratch scratch;

    dg_tensor *tensors;       /* by value id */
    dg_placement *placements; /* by buffer, and then for each input that a run had to copy */
    const dg_tensor **in;     /* the context of the step that is running */
    dg_tensor **out;
} dg_workspace;

/* NULL if memory is short. */
dg_workspace *dg_workspace_borrow(dg_program *program);
void dg_workspace_return(dg_workspace *workspace);
void dg_workspaces_free(dg_program *program);

/* Makes `plans[0]` the plan for these inputs, and the arena large enough for it. What the plan
 * needs of the arena is taken from the budget. */
dg_status dg_workspace_prepare(dg_workspace *workspace, const dg_program *program,
                               const dg_tensor *const *inputs, dg_budget *budget, dg_error *err);

#endif

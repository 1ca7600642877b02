/* Reductions over any set of axes, and the search for the largest or smallest element. */
#ifndef DG_KERNELS_ROWS_REDUCE_H
#define DG_KERNELS_ROWS_REDUCE_H

#include "kernels/machine.h"
#include "kernels/walk.h"

typedef enum dg_reduce_kind {
    DG_REDUCE_SUM,
    DG_REDUCE_MEAN,
    DG_REDUCE_MAX,
    DG_REDUCE_MIN,
    DG_REDUCE_PROD,
    DG_REDUCE_L1,
    DG_REDUCE_L2,
    DG_REDUCE_SUM_SQUARE,
    DG_REDUCE_LOG_SUM,
    DG_REDUCE_LOG_SUM_EXP,
} dg_reduce_kind;

/* Writes `count` elements of x, from number `first` on. No two threads call it as one worker. */
typedef struct dg_term_source {
    void (*compute)(void *context, int worker, int64_t first, int64_t count, float *terms);
    void *context;
} dg_term_source;

/* Each result comes from its terms: the elements that differ only along the reduced axes. A NaN is
 * both the largest and the smallest term. Integer sums and products wrap around. */
typedef struct dg_reduction {
    dg_reduce_kind kind;
    const dg_tensor *x; /* of an ordinary dtype */
    unsigned axes;      /* bit i for axis i */
    void *values;       /* of x's dtype; may be NULL if there are `indices` */

    /* For a maximum or minimum of at least one term: which term it is. Else NULL. */
    int64_t *indices;
    bool last_of_ties; /* otherwise the first */

    /* If set, x is float32, has elements, and needs no data. Only dg_reduce takes this, for a sum,
     * mean, maximum, minimum, L1 norm or sum of squares. */
    dg_term_source source;
} dg_reduction;

/* Element by element, in double or in exact integers. */
void dg_reduce_reference(const dg_team *team, const dg_reduction *reduction);
/* With vectors where it can. False if scratch memory is short. */
bool dg_reduce(const dg_machine *machine, const dg_reduction *reduction);

/* For tasks that each have reductions of their own: a workspace for each of the machine's workers,
 * or NULL. */
typedef struct dg_reduce_workspace dg_reduce_workspace;
dg_reduce_workspace *dg_take_reduce_workspaces(const dg_machine *machine);
void dg_reduce_in_task(const dg_kernels *kernels, const dg_reduction *reduction,
                       dg_reduce_workspace *workspaces, int worker);

#endif

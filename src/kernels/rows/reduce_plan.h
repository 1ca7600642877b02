/* What the reference and the tuned reductions share. */
#ifndef DG_KERNELS_ROWS_REDUCE_PLAN_H
#define DG_KERNELS_ROWS_REDUCE_PLAN_H

#include "kernels/rows/reduce.h"

enum { DG_REDUCE_X, DG_REDUCE_RESULT }; /* the operands of the walks */
enum { DG_TERMS_PER_TASK = 1 << 15 };

typedef struct dg_reduce_plan {
    const dg_reduction *reduction;
    dg_walk results; /* over the kept axes */
    dg_walk terms;   /* over the reduced axes, from a result's first term */
    int64_t n_results, n_terms;
} dg_reduce_plan;

dg_reduce_plan dg_plan_reduction(const dg_reduction *reduction);

/* The result whose first term is at offset `start`, computed in double. */
double dg_reduce_in_double(const dg_reduce_plan *plan, int64_t start);

static inline bool dg_reduces_to_extreme(const dg_reduction *reduction)
{
    return reduction->kind == DG_REDUCE_MAX || reduction->kind == DG_REDUCE_MIN;
}

#endif

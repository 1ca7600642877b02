/* The steps that take a tensor from one sharding to another. The report lists them, and
 * partitioning makes a node of each. */
#ifndef DG_SPMD_RESHARD_H
#define DG_SPMD_RESHARD_H

#include "spmd/mesh.h"

/* What happens along one mesh axis, in the order of preference: shrink first and gather last. */
typedef enum dg_step_kind {
    DG_STEP_CUT,            /* copies to blocks, locally */
    DG_STEP_REDUCE_SCATTER, /* partial to blocks */
    DG_STEP_ALL_TO_ALL,     /* blocks of one axis to blocks of another */
    DG_STEP_SWAP,           /* two mesh axes trade the axes that they cut, in one exchange */
    DG_STEP_ALL_REDUCE,     /* partial to copies */
    DG_STEP_ALL_GATHER,     /* blocks to copies */
    DG_STEP_PAD,            /* blocks to a partial sum, locally: zeros outside the own block */
    DG_STEP_KEEP_FIRST,     /* copies to a partial sum, locally: zeros on all but part 0 */
    /* These come only from dg_steps_of_reshard; spmd/experts.h explains them. */
    DG_STEP_DISPATCH,  /* blocks of tokens to copies, of only the rows that a rank's experts need */
    DG_STEP_COMBINE,   /* the experts' partial sum to blocks of tokens, or to copies */
    DG_STEP_REBALANCE, /* blocks of axis 0 to blocks that end elsewhere */
    DG_N_STEP_KINDS,
} dg_step_kind;

typedef struct dg_reshard_step {
    dg_step_kind kind;
    int mesh_axis;
    /* The tensor axis that the mesh axis cuts before the step, and after it; -1 for none. */
    int from_axis, to_axis;
    /* Of a swap: it goes from `to_axis` to `from_axis`. Of an all-reduce: it is reduced too. Else
     * -1. */
    int other_mesh_axis;
    dg_sharding before, after;
} dg_reshard_step;

typedef struct dg_reshard_steps {
    int count;
    dg_reshard_step at[2 * DG_MAX_MESH_AXES];
} dg_reshard_steps;

/* Only a sum can become partial. A tensor axis is freed before another mesh axis cuts it. */
dg_reshard_steps dg_steps_between(const dg_sharding *from, const dg_sharding *to);
/* Makes one all-reduce of two that follow each other, where that is faster. */
void dg_join_all_reduces(const dg_mesh *mesh, dg_reshard_steps *steps);
/* The ranks that take part in it together. */
int dg_count_step_ranks(const dg_mesh *mesh, const dg_reshard_step *step);

/* "all-reduce"... */
const char *dg_step_name(dg_step_kind kind);
bool dg_step_is_collective(dg_step_kind kind);

#endif

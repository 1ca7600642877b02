/* A loop nest over several strided operands, as broadcasts, transposes and reductions need. */
#ifndef DG_KERNELS_WALK_H
#define DG_KERNELS_WALK_H

#include "base/pool.h"
#include "tensor/layout.h"

enum { DG_WALK_OPERANDS = 4 };

typedef struct dg_walk_axis {
    int64_t extent;
    int64_t strides[DG_WALK_OPERANDS]; /* in elements; 0 repeats, and negative goes backwards */
} dg_walk_axis;

/* A zeroed walk visits one element. */
typedef struct dg_walk {
    int rank;
    dg_walk_axis axes[DG_MAX_STORAGE_RANK]; /* outermost first */
} dg_walk;

/* Walks `shape` row-major, with all strides still 0. */
dg_walk dg_walk_over(const dg_type *shape);
/* Makes `operand` a dense tensor of this type, broadcast against the walk's last axes. */
void dg_walk_set_dense(dg_walk *walk, int operand, const dg_type *type);

/* Drops axes of extent 1 and merges those that every operand steps through evenly. At least one
 * axis remains. */
void dg_walk_simplify(dg_walk *walk);
int64_t dg_walk_count(const dg_walk *walk);
/* Each operand's offset at the walk's element number `index`. */
void dg_walk_offsets(const dg_walk *walk, int64_t index, int64_t offsets[DG_WALK_OPERANDS]);

/* `count` elements along the innermost axis, starting at each operand's offset. */
typedef void dg_walk_fn(void *context, const int64_t *offsets, int64_t count, int worker);

/* Visits elements `begin` to `end - 1` of a simplified walk, in order. */
void dg_walk_range(const dg_walk *walk, int64_t begin, int64_t end, dg_walk_fn *fn, void *context,
                   int worker);
/* Visits all of a simplified walk, in ranges that start at multiples of `grain` elements. */
void dg_walk_parallel(const dg_walk *walk, const dg_team *team, int64_t grain, dg_walk_fn *fn,
                      void *context);

#endif

/* Between the two halves of the tuned reductions: reduce.c cuts the results into groups and their
 * terms into slices, and reduce_tiles.c computes one group from one slice, a tile at a time. */
#ifndef DG_KERNELS_ROWS_REDUCE_TILES_H
#define DG_KERNELS_ROWS_REDUCE_TILES_H

#include "kernels/rows/fold.h"
#include "kernels/rows/reduce_plan.h"

enum {
    DG_SMALL_TILE_BYTES = 16 << 10, /* a second look at the tile finds it in the L1 cache */
    DG_LARGE_TILE_BYTES = 128 << 10,
};

/* What is known of some consecutive results, from some of their terms. */
typedef struct dg_partials {
    dg_wide values[DG_FOLD_MAX_RESULTS];
    int64_t indices[DG_FOLD_MAX_RESULTS]; /* only in a search */
} dg_partials;

struct dg_reduce_workspace {
    dg_partials so_far, latest;
    float folded[DG_FOLD_MAX_RESULTS], keyed[DG_FOLD_MAX_RESULTS];
    dg_wide widened[DG_LARGE_TILE_BYTES / sizeof(dg_wide)];
    dg_wide turned[DG_SMALL_TILE_BYTES / sizeof(dg_wide)];
};

typedef struct dg_tiling {
    dg_reduce_plan plan;
    const dg_kernels *kernels;
    dg_dtype hub; /* in which tiles are folded: float32, float64 or int64 */
    bool along;   /* as the terms lie in x */
    /* Lines that would not fill the vectors are transposed first. Such tiles are small. */
    bool turns;
    int64_t result_stride, term_stride; /* of the innermost axis of each walk */
    int64_t tile_results, tile_terms;
} dg_tiling;

/* Up to `tile_results` results along the innermost kept axis. */
typedef struct dg_result_group {
    const dg_tiling *tiling;
    dg_reduce_workspace *work;
    int64_t start;        /* the offset in x of the first result's first term */
    int64_t first, count; /* among the results */
    int worker;
} dg_result_group;

/* These work on the workspace's `so_far`. The first sets it. */
void dg_group_fold(const dg_result_group *group, int64_t first_term, int64_t end_term);
void dg_group_merge(const dg_result_group *group, const dg_wide *later, const int64_t *indices);
void dg_group_store(const dg_result_group *group);

#endif

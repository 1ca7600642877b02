/* How a direct convolution is cut up. y is cut into *boxes*, which stay in the cache. */
#ifndef DG_KERNELS_IMAGE_DIRECT_PLAN_H
#define DG_KERNELS_IMAGE_DIRECT_PLAN_H

#include "kernels/image/alike.h"
#include "kernels/image/direct.h"

/* The batch is an axis of a box too, before the window's. */
enum { DG_IMAGES, DG_BOX_RANK = 1 + DG_WINDOW_RANK, DG_BOX_LAST = DG_BOX_RANK - 1 };

/* An axis is cut into shares, and each of those into boxes, of which the last takes what is left.
 */
typedef struct dg_box_cut {
    int64_t share, size;      /* in results */
    int64_t per_share, count; /* of boxes */
} dg_box_cut;

typedef struct dg_direct_plan {
    const dg_conv *conv;
    const dg_kernels *kernels;
    dg_conv_lanes lanes;
    dg_slide_fn *slide; /* or NULL */
    dg_alike_axis axes[DG_BOX_RANK];
    int64_t x_units[DG_BOX_RANK], y_units[DG_BOX_RANK],
        w_units[DG_BOX_RANK]; /* from a position to the next */
    bool has_gaps, taps_adjoin;
    dg_direct_block block; /* what all have in common */
    dg_epilogue rest;      /* that the kernel leaves */

    /* A *strip* is the columns of one block. A task takes a box through a *slice* of the strips. */
    int64_t group_columns, strip_width, strips_per_group, n_strips, n_slices;
    dg_box_cut cuts[DG_BOX_RANK];
    int64_t box[DG_BOX_RANK]; /* the largest */

    dg_direct_row *rows; /* lists for each worker */
    dg_segment *segments;
    int64_t most_rows, most_segments;

    /* Of channels-first or encoded images, each worker has a box of y and its part of x. */
    float *staged;
    int64_t staged_x[DG_BOX_RANK], staged_x_floats, staged_floats;
    int64_t n_tasks, n_runs; /* a thread takes a run of tasks at once */
    int64_t n_shares; /* of the tasks. Within one, each prefetches the next; 0 if none does */
} dg_direct_plan;

/* False if there is no scratch memory. */
bool dg_plan_direct(dg_direct_plan *plan, const dg_machine *machine, const dg_conv *conv);

#endif

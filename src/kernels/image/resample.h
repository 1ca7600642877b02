/* Resizing a tensor: each position of an axis is made from a few positions of the input's. */
#ifndef DG_KERNELS_IMAGE_RESAMPLE_H
#define DG_KERNELS_IMAGE_RESAMPLE_H

#include "kernels/machine.h"
#include "tensor/tensor.h"

enum { DG_OUTSIDE = -1 }; /* as a position's first source: it gets the resampling's `outside` */

/* `n_taps` sources for each position of the output's axis, or 0 if the axis stays as it is. */
typedef struct dg_resample_taps {
    int64_t n_taps;
    int64_t *sources;
    double *weights; /* one for each source */
} dg_resample_taps;

/* x and y have one ordinary dtype and one rank, and both have elements. */
typedef struct dg_resampling {
    const dg_tensor *x;
    dg_tensor *y;
    dg_resample_taps axes[DG_MAX_RANK];
    double outside;
} dg_resampling;

/* Copies the element at each position's one source. */
void dg_resample_nearest(const dg_team *team, const dg_resampling *resampling);

/* Weighted sums, an axis at a time, in float32 or float64. An integer is rounded to the nearest,
 * and needs float64 if it has more than 8 bits. False if scratch memory is short. */
bool dg_resample_weighted(const dg_machine *machine, const dg_resampling *resampling,
                          dg_dtype computed);

/* ---- What an instruction set supplies ---- */

/* One axis, from [outer, n_sources, inner] to [outer, n_positions, inner]. */
typedef struct dg_resample_pass {
    const dg_resample_taps *taps;
    double outside;
    const void *from;
    void *to;
    int64_t n_sources, n_positions, inner;

    /* If `inner` is short, a vector holds a group of neighbouring positions, and picks each tap's
     * sources from two vectors. Else `group` is 0. */
    int64_t group;
    int32_t *picks; /* [groups][taps][lanes], from the source of the group's first position on */
    float *weights; /* likewise */
} dg_resample_pass;

/* For float32. They fuse no multiplication, so every instruction set gives the same bits. */
typedef struct dg_resample_kernels {
    int64_t lanes;
    dg_range_fn *blend_positions; /* counts through [outer, n_positions] */
    dg_range_fn *blend_groups;    /* through [outer, groups] */
} dg_resample_kernels;

#endif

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

/* Weighted sums, an axis at a time, in float32 or float64. The latter rounds an integer to the
 * nearest, and the former is for floats alone. False if scratch memory is short. */
bool dg_resample_weighted(const dg_machine *machine, const dg_resampling *resampling,
                          dg_dtype computed);

#endif

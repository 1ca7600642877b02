/* What the normalisation operators share. */
#ifndef DG_OPS_NORM_NORM_H
#define DG_OPS_NORM_NORM_H

#include "kernels/rows/norm.h"
#include "ops/sharding.h"

typedef struct dg_norm_variant {
    dg_norm (*describe)(const dg_run *run);
} dg_norm_variant;

/* The type of mean and rstd: the shape of x, with 1 for `axis` and the axes after it. */
dg_type dg_norm_statistics_type(dg_dtype dtype, const dg_type *x, int axis);

dg_status dg_compute_norm(const dg_run *run, const dg_norm *norm, bool use_reference);
/* The same, for the norm that the operator's variant describes. */
dg_status dg_norm_reference(const dg_run *run);
dg_status dg_norm_tuned(const dg_run *run);

#endif

/* Quantising a tensor row by row, for the operators that do so. */
#ifndef DG_OPS_QUANT_DYNAMIC_QUANT_H
#define DG_OPS_QUANT_DYNAMIC_QUANT_H

#include "kernels/quant/quantize.h"
#include "ops/common.h"

typedef struct dg_quantisation {
    const dg_quantize_kernels *kernels;
    const dg_tensor *x; /* its rows lie along the last axis */
    dg_dtype dtype;
    bool is_mx;
    void *y, *scales;

    const float *smoothing;    /* NULL, or a row of factors for each group */
    const int32_t *group_ends; /* NULL for one group of all rows */
    int64_t n_groups;
} dg_quantisation;

dg_status dg_quantise_rows(const dg_run *run, const dg_quantisation *quantisation);

#endif

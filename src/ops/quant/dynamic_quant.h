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
    /* If not NULL, each row's whole range meets that of the codes, which are x / scale + offset. */
    float *offsets;

    const float *smoothing;    /* NULL, or a row of factors for each group */
    const int32_t *group_ends; /* NULL for one group of all rows */
    int64_t n_groups;
} dg_quantisation;

dg_status dg_quantise_rows(const dg_run *run, const dg_quantisation *quantisation);

/* float32, with an element for each row of x. */
dg_type dg_type_of_row_scales(const dg_type *x);
/* Fails if a row of these codes would end within a byte. */
dg_status dg_check_pairs_of_nibbles(const dg_infer *infer, const dg_type *codes);
/* Saturates. `round` serves int8 and int4; the other dtypes round to nearest. */
void dg_store_code(dg_dtype dtype, void *codes, int64_t index, float value, float (*round)(float));

#endif

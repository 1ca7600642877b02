/* Quantising a weight matrix, a column at a time, on threads. */
#ifndef DG_KERNELS_QUANT_QUANTIZE_WEIGHT_H
#define DG_KERNELS_QUANT_QUANTIZE_WEIGHT_H

#include "kernels/quant/quantize.h"

typedef struct dg_weight_quantization {
    int64_t k, n;        /* neither is 0, and k is even for a 4-bit result */
    const float *weight; /* [k][n], or [n][k] */
    bool is_transposed;

    /* int8 gives [k][n], with a float32 scale for each column. One of DG_TYPES_MX gives [n][k],
     * with e8m0 scales [n][dg_mx_scale_count(k)]. */
    dg_dtype to;
    void *out, *scales;
} dg_weight_quantization;

/* It takes scratch memory for a few columns on each thread, and is false if there is none. */
bool dg_quantize_weight(const dg_machine *machine, const dg_weight_quantization *job);

#endif

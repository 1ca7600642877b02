/* The per-ISA pieces of a grouped product, other than the products of gemm_kernel.h and
 * gemm_int_kernel.h. */
#ifndef DG_KERNELS_MATMUL_GROUPED_KERNEL_H
#define DG_KERNELS_MATMUL_GROUPED_KERNEL_H

#include "kernels/matmul/gemm_int_kernel.h"

/* Rows of a panel of float16, bfloat16, fp8 or HiFloat8 weights. */
typedef struct dg_narrow_rows {
    dg_dtype dtype;
    const void *codes;   /* [depth][panel_width] */
    const float *scales; /* [depth / DG_MX_RUN][panel_width]; or NULL */
} dg_narrow_rows;

/* What turns a panel's sums into results:
 *
 *     (sum + int_bias + early_bias + offset * x_total) * x_scale * scale + bias */
typedef struct dg_column_terms {
    bool sums_are_int32; /* otherwise they are float32, and there is no int_bias */
    bool scale_first;    /* before x_scale */
    uint32_t int_bias[DG_MAX_PANEL_WIDTH];
    float early_bias[DG_MAX_PANEL_WIDTH], offset[DG_MAX_PANEL_WIDTH];
    float scale[DG_MAX_PANEL_WIDTH], bias[DG_MAX_PANEL_WIDTH];
} dg_column_terms;

typedef struct dg_grouped_kernels {
    /* Writes scaled float32 [depth][panel_width]. */
    void (*widen)(const dg_narrow_rows *b, int64_t depth, float *to);
    /* The same bits as `widen` and then the float product, for up to DG_MAX_STREAMED_ROWS rows and
     * a whole panel, but b is widened in registers. The block's own b is not read. */
    void (*stream)(const dg_narrow_rows *b, const dg_gemm_block *block);
    /* To float32 [count][panel_width]: from e8m0 [count / 2][panel_width][2], or from the 64-bit
     * scales of int4 weights. */
    void (*widen_scales)(dg_dtype dtype, const void *codes, int64_t count, float *to);

    /* One row of a panel, in place. */
    void (*rescale)(const dg_column_terms *terms, float x_scale, float x_total, float *row);
    /* gate = SiLU(gate) * up, for one row of a panel. */
    void (*swiglu)(float *gate, const float *up);
    /* to += row * factor */
    void (*add_scaled)(const float *row, int64_t count, float factor, float *to);
} dg_grouped_kernels;

#endif

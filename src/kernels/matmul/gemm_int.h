/* Batched matrix products of 8-bit integers, on threads. The sums are exact, wrapping in int32:
 *
 *     sum = (a - a's zero point) * (b - b's zero point) + bias
 *
 * An int32 c is that. A float32 c is epilogue(sum * (a's scale * b's scale)), and an 8-bit c is the
 * same, quantised. */
#ifndef DG_KERNELS_MATMUL_GEMM_INT_H
#define DG_KERNELS_MATMUL_GEMM_INT_H

#include "kernels/matmul/gemm.h"
#include "kernels/quant/quantize.h"

#define DG_TYPES_8BIT_INT (DG_TYPE(DG_INT8) | DG_TYPE(DG_UINT8))

/* A *line* is a row of a or a column of b, counted through the operand's matrices. Line i has entry
 * i modulo the count, so one entry may serve them all. Without entries, the scale is 1 and the zero
 * point 0. */
typedef struct dg_int_operand {
    dg_dtype dtype; /* int8 or uint8, as are the zero points */
    const void *data;
    const void *zero_points;
    int64_t n_zero_points;
    const float *scales;
    int64_t n_scales;
} dg_int_operand;

/* Every matrix is dense, and those of one operand follow each other. */
typedef struct dg_gemm_int {
    int64_t m, n, k;
    dg_walk batch;    /* as in dg_gemm; zeroed for one product */
    dg_int_operand a; /* [m][k] */
    dg_int_operand b; /* [k][n], or [n][k] if it is transposed */
    bool b_is_transposed;
    bool b_is_packed;    /* as dg_gemm_int_weight_layout describes */
    int64_t b_bound;     /* the kernels' `weight_bound`, which makes it faster; or 0 */
    const int32_t *bias; /* one for each column of each of b's matrices; or NULL */
    dg_epilogue epilogue;
    /* c's dtype: int32, float32, int8 or uint8. The rest is for the last two. */
    dg_linear_code c_code;
    void *c; /* [m][n] */
} dg_gemm_int;

/* The layout in which `b`, of rank 2 or more, is read. */
dg_layout dg_gemm_int_weight_layout(const dg_kernels *kernels, const dg_type *b,
                                    bool is_transposed);

/* c must not be empty. False if there is no scratch memory. */
bool dg_gemm_int_run(const dg_machine *machine, const dg_gemm_int *gemm);
/* The same an element at a time, with the epilogue in double. b must not be packed. */
void dg_gemm_int_reference(const dg_team *team, const dg_gemm_int *gemm);

#endif

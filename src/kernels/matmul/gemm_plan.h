/* How products of one left operand are cut into strips, each a band of rows by a panel of a
 * product's columns, or part of one. Strips are numbered along the band first, so a thread's rows
 * of a stay in its cache while b streams past. */
#ifndef DG_KERNELS_MATMUL_GEMM_PLAN_H
#define DG_KERNELS_MATMUL_GEMM_PLAN_H

#include "kernels/matmul/gemm.h"

typedef struct dg_gemm_part {
    const dg_gemm *gemm;
    dg_dtype b_dtype;
    int64_t panel_width;           /* as b is packed */
    int64_t strip_width, n_strips; /* in a band */
} dg_gemm_part;

typedef struct dg_gemm_plan {
    const dg_gemm_kernels *kernels;
    dg_gemm left; /* for a, k and the batch, some of which may have become rows */
    dg_gemm_part parts[DG_MAX_MERGED_PRODUCTS];
    int n_parts;
    bool is_gated; /* then the two parts' strips alternate, and a task takes whole pairs */

    int64_t strip_width, strips_per_band; /* the widest, and those of all parts */
    int64_t band_rows, n_bands;
    int64_t block_depth;
    int64_t n_strips, strips_per_task;
} dg_gemm_plan;

typedef struct dg_gemm_strip {
    const dg_gemm_part *part; /* NULL past the last strip */
    int64_t rows, columns;
    int64_t c_row, c_column; /* rows are counted through the batch */
    dg_matrix a, b;
} dg_gemm_strip;

void dg_gemm_make_plan(dg_gemm_plan *plan, const dg_machine *machine, const dg_gemm *gemms,
                       int count, bool is_gated);
dg_gemm_strip dg_gemm_strip_at(const dg_gemm_plan *plan, int64_t index);

static inline dg_matrix dg_matrix_skip(dg_matrix matrix, int64_t elements)
{
    matrix.data = (const char *)matrix.data + elements * dg_element_bytes(matrix.dtype);
    return matrix;
}

#endif

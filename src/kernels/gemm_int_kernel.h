/* The per-ISA pieces of a matrix product in integers, for the drivers that are built on them.
 *
 * b is int8, int4 or float4_e2m1, and is read as it is stored: in panels of columns. A panel is a
 * sequence of *steps*, each with 32 bits of every column: four or eight consecutive depths. */
#ifndef DG_KERNELS_GEMM_INT_KERNEL_H
#define DG_KERNELS_GEMM_INT_KERNEL_H

#include "kernels/gemm_kernel.h"
#include "tensor/dtype.h"

enum { DG_INT8_RUN_MULTIPLE = 64 };

typedef struct dg_int_shape {
    dg_dtype b_dtype; /* a is float4_e2m1 if b is, and int8 otherwise */
    int64_t depth;
    /* The depth is cut into runs, of which the last may be short. For int8, `run_depth` is a
     * multiple of DG_INT8_RUN_MULTIPLE, and does not affect the result. */
    int64_t n_runs, run_depth;
} dg_int_shape;

typedef struct dg_int_run {
    uint32_t total; /* of its elements, wrapped */
    float scale;    /* the caller may multiply it by a scale of its own */
    int64_t first_spill, end_spill;
} dg_int_run;

/* Elements that were taken out of a quad, lest it saturate. They are multiplied afterwards. */
typedef struct dg_int_spill {
    int64_t step;
    uint32_t quad;
} dg_int_spill;

/* A row of a, as the kernel reads it. A *quad* is four int8 that meet four elements of a column. */
typedef struct dg_int_row {
    uint32_t *quads;
    dg_int_run *runs;
    dg_int_spill *spills;
} dg_int_row;

/* c = a * b for one whole panel of b. With int8, c is int32 and exact, wrapping on overflow. With
 * 4-bit b, each run's exact sum is multiplied by both scales and added in order, in float32. */
typedef struct dg_int_block {
    const dg_int_shape *shape;
    int64_t rows;
    int64_t first_run, end_run; /* unless the first is 0, the sums go on from what c holds */
    const dg_int_row *const *a;
    const void *b;
    const float *b_scales; /* [n_runs][panel_width], for 4-bit b */
    void *c;               /* [rows][c_stride] */
    int64_t c_stride;
    dg_upcoming upcoming;
} dg_int_block;

/* Panels are as wide as those of dg_gemm_kernels. */
typedef struct dg_gemm_int_kernels {
    /* What a prepared row takes: a dg_int_row, and then what that points to. */
    int64_t (*row_bytes)(const dg_int_shape *shape);
    void (*prepare)(const dg_int_shape *shape, const void *elements, dg_int_row *row);
    void (*multiply)(const dg_int_block *block);
} dg_gemm_int_kernels;

#endif

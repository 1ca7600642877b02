/* The per-ISA pieces of a matrix product in integers, for the drivers that are built on them.
 *
 * b has 8 or 4 bits, and is read as it is stored: in panels of columns. A panel is a sequence of
 * *steps*, each with 32 bits of every column: four or eight consecutive depths. */
#ifndef DG_KERNELS_MATMUL_GEMM_INT_KERNEL_H
#define DG_KERNELS_MATMUL_GEMM_INT_KERNEL_H

#include "kernels/matmul/gemm_kernel.h"
#include "tensor/dtype.h"

enum { DG_MAX_PANEL_WIDTH = 64, DG_MAX_STREAMED_ROWS = 4 };
enum { DG_INT8_RUN_MULTIPLE = 64, DG_MAX_BOUNDED_RUN = 384 };

typedef struct dg_int_shape {
    dg_dtype b_dtype; /* int8, int4, uint4, float4_e2m1, or uint8, which counts as 128 less */
    int64_t depth;
    /* The depth is cut into runs, of which the last may be short. For 8 bits, `run_depth` is a
     * multiple of DG_INT8_RUN_MULTIPLE, and does not affect the result. */
    int64_t n_runs, run_depth;
    /* What `weight_bound` gives, or 0. With it, no run is deeper than DG_MAX_BOUNDED_RUN. */
    int64_t b_bound;
} dg_int_shape;

typedef struct dg_int_run {
    uint32_t total, total_of_quads; /* of its elements, with and without the spills; wrapped */
    float scale;                    /* the caller may multiply it by a scale of its own */
    uint32_t loud_groups;           /* a bit for each whose sums might not fit in 16 bits */
    int64_t first_spill, end_spill;
} dg_int_run;

/* An element that was taken out of its quad, because it is no int8 or lest the quad saturate. It is
 * multiplied afterwards. */
typedef struct dg_int_spill {
    uint32_t place; /* in its run */
    int32_t value;
} dg_int_spill;

/* A row of a, as the kernel reads it. A *quad* is four int8 that meet four elements of a column. */
typedef struct dg_int_row {
    uint32_t *quads;
    dg_int_run *runs;
    struct dg_int_group *groups; /* with a bound on b */
    dg_int_spill *spills;
    int64_t total;
} dg_int_row;

/* c = a * b for one whole panel of b. With 8-bit b, c is int32 and exact, wrapping on overflow.
 * With 4-bit b, each run's exact sum is multiplied by both scales and added in order, in float32.
 */
typedef struct dg_int_block {
    const dg_int_shape *shape;
    int64_t rows;
    int64_t first_run, end_run; /* unless the first is 0, the sums go on from what c holds */
    const dg_int_row *const *a;
    const void *b;
    const float *b_scales;      /* [n_runs][panel_width], for 4-bit b */
    const float *b_zero_points; /* likewise; or NULL */
    void *c;                    /* [rows][c_stride] */
    int64_t c_stride;
    dg_upcoming upcoming;
} dg_int_block;

/* Turns one panel's sums into results. In int32, and then in float32:
 *
 *     exact = sum - b_zero_point * a_total + bias        c = epilogue(exact * (a_scale * b_scale))
 */
typedef struct dg_int_sums {
    int64_t rows, columns;
    const void *sums; /* [rows][panel_width] of int32; or without `a`, of float32 and complete */
    const dg_int_row *const *a;
    const float *a_scales; /* one for each row; NULL if c is to be int32 and `exact` */
    int32_t b_zero_points[DG_MAX_PANEL_WIDTH], bias[DG_MAX_PANEL_WIDTH];
    float b_scales[DG_MAX_PANEL_WIDTH];
    dg_epilogue epilogue;
    void *c; /* may be `sums` */
    int64_t c_stride;
} dg_int_sums;

/* A panel of codes that stand for (code - zero point) * scale, with 32 / `bits` in a step. */
typedef struct dg_nbits_panel {
    const void *codes;
    int bits;
    bool is_signed;
    int64_t block_depth;               /* whole steps */
    const float *scales, *zero_points; /* [blocks][panel_width] */
} dg_nbits_panel;

/* Up to DG_MAX_STREAMED_ROWS float rows, in the form that meets such a panel. */
typedef struct dg_streamed_rows {
    int64_t count, depth; /* whole steps */
    float *factors;       /* [count][depth] */
    float *totals;        /* [blocks][count] */
} dg_streamed_rows;

/* Panels are as wide as those of dg_gemm_kernels. */
typedef struct dg_gemm_int_kernels {
    /* What a prepared row takes: a dg_int_row, and then what that points to. */
    int64_t (*row_bytes)(const dg_int_shape *shape);
    /* Against 8-bit b the elements are int8 or uint8, and the zero point is taken off them. Against
     * float4_e2m1 they are float4_e2m1, and otherwise int8. */
    void (*prepare)(const dg_int_shape *shape, dg_dtype dtype, const void *elements,
                    int32_t zero_point, dg_int_row *row);
    /* How large the elements of a plain 8-bit [k][n] or [n][k] get together, which tells when sums
     * fit in 16 bits. 0 if this instruction set gains nothing from that. */
    int64_t (*weight_bound)(dg_dtype dtype, const void *b, int64_t k, int64_t n,
                            bool is_transposed);
    void (*multiply)(const dg_int_block *block);
    void (*finish)(const dg_int_sums *sums);

    /* For float32 rows of a. To [n_blocks][panel_width], from bytes that serve 8 / `bits` blocks.
     */
    void (*unpack_terms)(const void *packed, int bits, int64_t n_blocks, float *to);
    /* The whole steps that hold these depths, as float32 rows. */
    void (*widen)(const dg_nbits_panel *b, int64_t first, int64_t depth, float *to);
    void (*prepare_stream)(const float *a, int64_t k, int bits, int64_t block_depth,
                           const dg_streamed_rows *rows);
    /* c[count][panel_width] = a * b */
    void (*stream)(const dg_streamed_rows *a, const dg_nbits_panel *b, float *c);
} dg_gemm_int_kernels;

#endif

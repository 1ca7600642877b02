/* The per-ISA pieces of a float32 matrix product, for the drivers that are built on them. Strides
 * count elements. */
#ifndef DG_KERNELS_MATMUL_GEMM_KERNEL_H
#define DG_KERNELS_MATMUL_GEMM_KERNEL_H

#include "kernels/matmul/epilogue.h"

/* With fewer rows than this, b is used faster than memory delivers it. */
enum { DG_GEMM_AMPLE_ROWS = 48 };

/* Memory to bring into the cache during a product, usually the next block of b. Zeroed for none. */
typedef struct dg_upcoming {
    const void *data;
    int64_t rows, row_bytes;
    int64_t pitch; /* bytes from one row to the next */
} dg_upcoming;

/* c[rows][columns] = a[rows][depth] * b[depth][columns], for one panel of b. Each element is one
 * chain of multiply-adds in the order of depth, so it does not depend on how a product is cut up.
 */
typedef struct dg_gemm_block {
    int64_t rows, depth;
    int64_t columns; /* from 1 to `panel_width` */
    const float *a;
    const int64_t *a_rows; /* the row of a that each row of c reads; NULL: its own */
    const float *b;        /* each row is read in whole vectors, so it must be padded to `lanes` */
    float *c;
    int64_t a_stride, b_stride, c_stride;
    bool accumulate;             /* the chains go on from what c holds */
    const dg_epilogue *epilogue; /* or NULL */
    dg_upcoming upcoming;
} dg_gemm_block;

static inline const float *dg_gemm_row_of_a(const dg_gemm_block *block, int64_t row)
{
    return block->a + (block->a_rows ? block->a_rows[row] : row) * block->a_stride;
}

/* A float32, float16 or bfloat16 matrix. One of its strides is 1. */
typedef struct dg_matrix {
    const void *data;
    dg_dtype dtype;
    int64_t row_stride, column_stride;
} dg_matrix;

static inline int64_t dg_element_bytes(dg_dtype dtype)
{
    return dtype == DG_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
}

typedef struct dg_gemm_kernels {
    int lanes, tile_rows, panel_width;
    void (*multiply)(const dg_gemm_block *block);
    /* The same for a whole panel of a float16 or bfloat16 `b`, in place of the block's own. */
    void (*multiply_narrow)(const dg_gemm_block *block, const dg_matrix *b);
    /* Copies as row-major float32, and pads each row with zeros to a multiple of `lanes`. */
    void (*widen)(const dg_matrix *from, int64_t rows, int64_t columns, float *to,
                  int64_t to_stride);
    /* Rounds to float16 or bfloat16. */
    void (*narrow)(const float *from, int64_t count, dg_dtype dtype, uint16_t *to);
} dg_gemm_kernels;

/* Of a packed b with `n` columns: a narrow one has a single panel, of whole vectors. */
static inline int64_t dg_gemm_panel_width(const dg_gemm_kernels *kernels, int64_t n)
{
    return dg_min(kernels->panel_width, dg_round_up(n, kernels->lanes));
}

#endif

/* Products that read a KV cache where it lies: queries by keys, and weights by values. */
#ifndef DG_KERNELS_ATTENTION_SIMD_CACHE_PRODUCT_H
#define DG_KERNELS_ATTENTION_SIMD_CACHE_PRODUCT_H

#include "kernels/matmul/kernel.h"
#include "kernels/simd/vec.h"

/* c[rows][columns] = a * b. Both functions write c in whole vectors. */
typedef struct dg_cache_product {
    int64_t rows, columns, depth;
    const float *a;
    float *c;
    int64_t a_stride, c_stride;
    dg_matrix b;
    bool accumulate;      /* the sums go on from what c holds */
    dg_upcoming upcoming; /* contiguous memory to prefetch meanwhile */
} dg_cache_product;

/* The rows of b are contiguous, of float32, float16 or int8, and are read in whole vectors. Each
 * sum is one chain of multiply-adds in the order of depth. */
void DG_PER_ISA(dg_multiply_cache)(const dg_cache_product *product);
/* The columns of b are contiguous, and may be of bfloat16 too. The depth is whole vectors. It takes
 * neither `accumulate` nor `upcoming`. */
void DG_PER_ISA(dg_multiply_cache_rows)(const dg_cache_product *product);

#endif

/* The products of paged attention: queries by a page's keys, and weights by its values. */
#ifndef DG_KERNELS_ATTENTION_SIMD_PAGED_PRODUCT_H
#define DG_KERNELS_ATTENTION_SIMD_PAGED_PRODUCT_H

#include "kernels/matmul/kernel.h"
#include "kernels/simd/vec.h"

/* c[rows][columns] = a * b, where b is float32, float16 or int8. Each sum is one chain of
 * multiply-adds in the order of depth. It reads b and writes c in whole vectors. */
typedef struct dg_page_product {
    int64_t rows, columns, depth;
    const float *a;
    float *c;
    int64_t a_stride, c_stride;
    dg_matrix b;
    bool accumulate;      /* the sums go on from what c holds */
    dg_upcoming upcoming; /* contiguous memory to prefetch meanwhile */
} dg_page_product;

void DG_PER_ISA(dg_multiply_page)(const dg_page_product *product);
/* Widens the elements from `begin` to `end`, rounded up to whole vectors, into the same places. */
void DG_PER_ISA(dg_widen_page)(dg_dtype dtype, const void *from, float *to, int64_t begin,
                               int64_t end);

#endif

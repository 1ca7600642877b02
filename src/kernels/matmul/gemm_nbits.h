/* The product of float32 rows with a weight that stays narrow, on threads:
 *
 *     c = epilogue(a * ((codes - zero point) * scale))
 *
 * Each column has a scale and a zero point for each block of depths. */
#ifndef DG_KERNELS_MATMUL_GEMM_NBITS_H
#define DG_KERNELS_MATMUL_GEMM_NBITS_H

#include "kernels/matmul/strips.h"

/* Code number `index` of 2, 4 or 8 bits, the earlier in the lower bits of a byte. */
static inline uint32_t dg_load_bits(const void *data, int64_t index, int bits)
{
    return ((const uint8_t *)data)[index * bits >> 3] >> (index * bits & 7) & ((1U << bits) - 1);
}

/* [panels][blocks][panel_width] */
typedef struct dg_block_terms {
    dg_dtype dtype;
    const void *data;
    int packed_bits; /* if not 0, they are bytes that each serve 8 / `packed_bits` blocks */
} dg_block_terms;

typedef struct dg_gemm_nbits {
    int64_t m, n, k;
    const float *a; /* [m][k] */
    /* Rounds each block of a to int8, with a scale of its own. Only for codes of 4 bits. */
    bool quantises_a;

    const void *codes;    /* [panels][steps][panel_width] of 32 bits */
    int64_t stored_depth; /* of a panel: whole steps, and at least k */
    int bits;
    bool is_signed;
    int64_t block_depth; /* whole steps */
    dg_block_terms scales, zero_points;
    float common_zero_point; /* if `zero_points` has no data */

    dg_epilogue epilogue;
    float *c; /* [m][n] */
} dg_gemm_nbits;

/* m, n and k are above 0. False if there is no scratch memory. */
bool dg_gemm_nbits_run(const dg_machine *machine, const dg_gemm_nbits *gemm);

#endif

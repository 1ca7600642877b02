/* The inputs of the quantised products, for the passes that build them. The fused ones start with
 * those of ops/matmul/matmul.h: a, b, a bias and a residual. */
#ifndef DG_OPS_MATMUL_MATMUL_QUANTIZED_H
#define DG_OPS_MATMUL_MATMUL_QUANTIZED_H

#include "ops/matmul/matmul.h"

/* FusedMatMulInteger */
enum {
    DG_INTEGER_A_ZERO_POINT = DG_PRODUCT_RESIDUAL + 1,
    DG_INTEGER_B_ZERO_POINT,
    DG_INTEGER_A_SCALE,
    DG_INTEGER_B_SCALE,
};

/* FusedMatMulNBits */
enum { DG_NBITS_SCALES = DG_PRODUCT_RESIDUAL + 1, DG_NBITS_ZERO_POINTS };

/* Its attribute `storage`: MatMulNBits's own, or a matrix whose dtype gives the bits. A matrix's
 * scales and zero points are shaped as for DequantizeLinear, with blocks along k. */
enum { DG_NBITS_BLOBS, DG_NBITS_KN, DG_NBITS_NK };

/* Whether a MatMulNBits or FusedMatMulNBits rounds its input to int8. */
bool dg_nbits_quantises_a(const dg_node *node);

#endif

/* This instruction set's matrix product, which other sources in simd/ may call directly. */
#ifndef DG_KERNELS_MATMUL_SIMD_GEMM_H
#define DG_KERNELS_MATMUL_SIMD_GEMM_H

#include "kernels/matmul/gemm_kernel.h"
#include "kernels/simd/vec.h"

/* A tile's sums, a row of b and an element of a fill the registers: 29 of 32, or 15 of 16. */
enum {
    DG_TILE_ROWS = 6,
    DG_TILE_VECTORS = DG_VEC_REGISTERS / 8,
    DG_PANEL_WIDTH = DG_TILE_VECTORS * DG_LANES,
};

/* The members of dg_gemm_kernels. */
void DG_PER_ISA(dg_gemm_multiply)(const dg_gemm_block *block);
void DG_PER_ISA(dg_gemm_widen)(const dg_matrix *from, int64_t rows, int64_t columns, float *to,
                               int64_t to_stride);
void DG_PER_ISA(dg_gemm_narrow)(const float *from, int64_t count, dg_dtype dtype, uint16_t *to);

extern const dg_gemm_kernels DG_PER_ISA(dg_gemm_kernels);

#endif

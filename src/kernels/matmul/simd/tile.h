/* This instruction set's microkernels, which other sources in a simd/ may call directly. */
#ifndef DG_KERNELS_MATMUL_SIMD_TILE_H
#define DG_KERNELS_MATMUL_SIMD_TILE_H

#include "kernels/matmul/kernel.h"
#include "kernels/simd/vec.h"

enum {
    /* A tile's sums, a row of b and an element of a fill the registers: 29 of 32, or 15 of 16. */
    DG_TILE_ROWS = 6,
    DG_TILE_VECTORS = DG_VEC_REGISTERS / 8,
    DG_PANEL_WIDTH = DG_TILE_VECTORS * DG_LANES,

    /* One row that meets codes needs four chains of multiply-adds, to hide their latency. */
    DG_CODE_VECTORS = 4,
    DG_CODE_PANEL_WIDTH = DG_CODE_VECTORS * DG_LANES,
    DG_MAX_DECODING_ROWS = DG_VEC_REGISTERS / 8,

    /* A vector holds half as many 64-bit elements, but at least one. */
    DG_WIDE_BYTES = DG_LANES > 1 ? DG_LANES * sizeof(float) : sizeof(double),
    DG_WIDE_PANEL_BYTES = DG_TILE_VECTORS * DG_WIDE_BYTES,
    DG_WIDE_TILE_ROWS = 4,
};

_Static_assert((int)DG_CODE_PANEL_WIDTH <= (int)DG_MAX_PANEL_WIDTH, "dg_rescale holds a panel");

/* x86 can also put the result in a factor's register. Given that choice in an unrolled loop, GCC
 * moves the sums around and spills some. */
DG_INLINE dg_vec dg_fma_in_place(dg_vec a, dg_vec b, dg_vec sum)
{
#if defined(DG_SIMD_BF16)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(DG_SIMD_AVX512) || defined(DG_SIMD_AVX2)
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return dg_vec_fma(a, b, sum);
#endif
}

#if defined(DG_SIMD_BF16)
DG_INLINE __m512i dg_round_two(dg_vec low, dg_vec high)
{
    return (__m512i)_mm512_cvtne2ps_pbh(high, low);
}
#endif

/* The columns from vector `v` on. Only the last vector can be partial. */
DG_INLINE int64_t dg_columns_left(int64_t columns, int64_t v, int vectors)
{
    return v < vectors - 1 ? DG_LANES : columns - v * DG_LANES;
}

/* Rows are shared out evenly, 16 as 6 + 5 + 5, because a short tile makes poor use of b. */
typedef struct dg_tiles {
    int64_t count, n_taller;
    int least_rows;
} dg_tiles;

DG_INLINE dg_tiles dg_cut_into_tiles(int64_t rows, int tile_rows)
{
    if (rows <= tile_rows)
        return (dg_tiles){1, 0, (int)rows};

    int64_t count = dg_ceil_div(rows, tile_rows);
    return (dg_tiles){count, rows % count, (int)(rows / count)};
}

DG_INLINE const void *dg_row_of_a(const dg_matmul_block *block, int64_t row, size_t element_bytes)
{
    return (const char *)block->a +
           (block->a_rows ? block->a_rows[row] : row) * block->a_stride * (int64_t)element_bytes;
}

/* copy.c */
void DG_PER_ISA(dg_copy_floats)(const dg_matrix *from, int64_t rows, int64_t columns, float *to,
                                int64_t stride);
/* floats.c: b is float32, or a whole packed panel of float16 or bfloat16. */
void DG_PER_EXTENSION(dg_multiply_floats)(const dg_matmul_block *block);
/* bfloat16.c */
void DG_PER_EXTENSION(dg_round_row)(const float *from, int64_t count, void *to);
void DG_PER_EXTENSION(dg_round_block)(const dg_matmul_block *block, void *to, int64_t stride);
/* codes.c */
void DG_PER_ISA(dg_widen_codes)(const dg_matmul_block *block, void *to, int64_t stride);
void DG_PER_ISA(dg_multiply_codes)(const dg_matmul_block *block);
/* small.c */
void DG_PER_ISA(dg_multiply_small)(const dg_matmul_block *block);
/* wide.c */
void DG_PER_ISA(dg_widen_to_float64)(const dg_matmul_block *block, void *to, int64_t stride);
void DG_PER_ISA(dg_multiply_wide)(const dg_matmul_block *block);
/* finish.c: applies the block's `finish` to some of its rows. */
void DG_PER_ISA(dg_finish_rows)(const dg_matmul_block *block, int64_t first_row, int64_t rows);

#endif

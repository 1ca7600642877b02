/* Rounds float32 operands for the kernel that multiplies pairs of bfloat16. Like that kernel, it
 * takes subnormals for zero. */
#include "kernels/matmul/simd/tile.h"

#if defined(DG_SIMD_BF16)

enum { PER_VECTOR = 2 * DG_LANES };

/* A vector of consecutive elements, with zeros past the `left` that there are. */
DG_INLINE __m512i round_run(const float *from, int64_t left)
{
    if (left >= PER_VECTOR)
        return dg_round_two(dg_vec_load(from), dg_vec_load(from + DG_LANES));
    return dg_round_two(dg_vec_load_upto(from, left, 0),
                        left > DG_LANES ? dg_vec_load_part(from + DG_LANES, left - DG_LANES, 0)
                                        : dg_vec_zero());
}

void DG_PER_EXTENSION(dg_round_row)(const float *from, int64_t count, void *to)
{
    uint16_t *codes = to;
    int64_t i = 0;

    for (; i + PER_VECTOR <= count; i += PER_VECTOR)
        _mm512_storeu_si512(codes + i, round_run(from + i, PER_VECTOR));
    if (i < count)
        _mm512_mask_storeu_epi16(codes + i, (1U << (count - i)) - 1,
                                 round_run(from + i, count - i));
}

/* ---- A block of b, as [depth / 2][stride] pairs ---- */

static void pair_rows(const float *b, int64_t row_stride, int64_t depth, int64_t columns, float *to,
                      int64_t stride)
{
    static const uint16_t in_turns[PER_VECTOR] = {0,  16, 1,  17, 2,  18, 3,  19, 4,  20, 5,
                                                  21, 6,  22, 7,  23, 8,  24, 9,  25, 10, 26,
                                                  11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    const __m512i order = _mm512_loadu_si512(in_turns);

    for (int64_t k = 0; k < depth; k += 2, b += 2 * row_stride, to += stride) {
        for (int64_t i = 0; i < columns; i += DG_LANES) {
            dg_vec even = dg_vec_load_upto(b + i, columns - i, 0);
            dg_vec odd = k + 1 < depth ? dg_vec_load_upto(b + row_stride + i, columns - i, 0)
                                       : dg_vec_zero();
            _mm512_storeu_si512(to + i, _mm512_permutexvar_epi16(order, dg_round_two(even, odd)));
        }
    }
}

/* The depths are neighbours, so a square of pairs is transposed as if it were floats. */
static void pair_columns(const float *b, int64_t column_stride, int64_t depth, int64_t columns,
                         float *to, int64_t stride)
{
    for (int64_t column = 0; column < columns; column += DG_LANES) {
        for (int64_t k = 0; k < depth; k += PER_VECTOR) {
            dg_vec square[DG_LANES];

#pragma GCC unroll 16
            for (int64_t i = 0; i < DG_LANES; i++)
                square[i] = column + i < columns
                                ? (dg_vec)round_run(b + (column + i) * column_stride + k, depth - k)
                                : dg_vec_zero();
            dg_vec_transpose(square);
#pragma GCC unroll 16
            for (int64_t i = 0; i < DG_LANES; i++) {
                if (k + 2 * i < depth)
                    dg_vec_store(to + (k / 2 + i) * stride + column, square[i]);
            }
        }
    }
}

void DG_PER_EXTENSION(dg_round_block)(const dg_matmul_block *block, void *to, int64_t stride)
{
    const dg_matrix b = block->b;
    const float *first = (const float *)b.data + block->first * b.row_stride;

    if (b.column_stride == 1)
        pair_rows(first, b.row_stride, block->depth, block->columns, to, stride);
    else
        pair_columns(first, b.column_stride, block->depth, block->columns, to, stride);
}

#endif

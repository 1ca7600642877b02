/* Float arithmetic on a panel of 2-, 4- or 8-bit codes. Signed codes are made unsigned by flipping
 * their top bits, and their zero points are raised to match. */
#include "kernels/matmul/simd/gemm_int.h"

#include "kernels/matmul/simd/prefetch.h"
#include "kernels/simd/loop.h"

typedef dg_vec panel_row[DG_TILE_VECTORS];

DG_INLINE uint32_t flip_of(const dg_nbits_panel *b, int bits)
{
    return b->is_signed ? UINT32_MAX / ((1U << bits) - 1) << (bits - 1) : 0;
}

DG_INLINE dg_vec zero_points_of(const dg_nbits_panel *b, int64_t block, int64_t v, int bits)
{
    return dg_vec_add(dg_vec_load(b->zero_points + block * DG_PANEL_WIDTH + v * DG_LANES),
                      dg_vec_broadcast(b->is_signed ? (float)(1 << (bits - 1)) : 0));
}

DG_INLINE dg_ivec load_step(const dg_nbits_panel *b, int64_t step, int64_t v, int bits)
{
    return dg_ivec_load((const uint32_t *)b->codes + step * DG_PANEL_WIDTH + v * DG_LANES) ^
           flip_of(b, bits);
}

void DG_PER_ISA(dg_unpack_terms)(const void *packed, int bits, int64_t n_blocks, float *to)
{
    for (int64_t block = 0; block < n_blocks; block++) {
        const uint8_t *bytes = (const uint8_t *)packed + block * bits / 8 * DG_PANEL_WIDTH;
        int shift = (int)(block * bits % 8);

        DG_VECTORISE
        for (int i = 0; i < DG_PANEL_WIDTH; i++)
            to[block * DG_PANEL_WIDTH + i] = (float)(bytes[i] >> shift & ((1 << bits) - 1));
    }
}

/* ---- Widening ---- */

DG_INLINE void widen_codes(dg_nbits_panel b, int64_t first, int64_t depth, float *to, int bits)
{
    const int per_step = 32 / bits;

    for (int64_t k = first, block = first / b.block_depth; k < first + depth; k += per_step) {
        block += k == (block + 1) * b.block_depth;
        for (int64_t v = 0; v < DG_TILE_VECTORS; v++) {
            dg_ivec codes = load_step(&b, k / per_step, v, bits);
            dg_vec zero = zero_points_of(&b, block, v, bits);
            dg_vec scale = dg_vec_load(b.scales + block * DG_PANEL_WIDTH + v * DG_LANES);
#pragma GCC unroll 16
            for (int i = 0; i < per_step; i++) {
                dg_vec code = dg_ivec_to_float(codes >> i * bits & ((1U << bits) - 1));
                dg_vec_store(to + (k - first + i) * DG_PANEL_WIDTH + v * DG_LANES,
                             dg_vec_mul(dg_vec_sub(code, zero), scale));
            }
        }
    }
}

void DG_PER_ISA(dg_widen_codes)(const dg_nbits_panel *b, int64_t first, int64_t depth, float *to)
{
    if (b->bits == 2)
        widen_codes(*b, first, depth, to, 2);
    else if (b->bits == 4)
        widen_codes(*b, first, depth, to, 4);
    else
        widen_codes(*b, first, depth, to, 8);
}

/* ---- Streaming ----
 *
 * A code is masked where it lies in its half of the step, which saves shifting it down. The element
 * of a that meets it has been divided by as much. */

enum { HALF_BITS = 16, STEPS_AHEAD = 16 };

void DG_PER_ISA(dg_prepare_stream)(const float *a, int64_t k, int bits, int64_t block_depth,
                                   const dg_streamed_rows *rows)
{
    float divisors[HALF_BITS + DG_LANES];

    for (int i = 0; i < HALF_BITS + DG_LANES; i++)
        divisors[i] = 1 / (float)(1 << i * bits % HALF_BITS);
    for (int64_t row = 0; row < rows->count; row++) {
        float *factors = rows->factors + row * rows->depth;

        memset(factors + k, 0, (size_t)(rows->depth - k) * sizeof *factors);
        for (int64_t first = 0, block = 0; first < k; first += block_depth, block++) {
            int64_t end = dg_min(first + block_depth, k);
            dg_vec total = dg_vec_zero();

            for (int64_t i = first; i < end; i += DG_LANES) {
                dg_vec x = dg_vec_load_upto(a + row * k + i, end - i, 0);
                total = dg_vec_add(total, x);
                dg_vec_store_upto(factors + i, dg_vec_mul(x, dg_vec_load(divisors + i % HALF_BITS)),
                                  end - i);
            }
            rows->totals[block * rows->count + row] = dg_vec_reduce_add(total);
        }
    }
}

DG_INLINE void add_step(const dg_nbits_panel *b, int64_t step, const float *const *factors,
                        panel_row *sums, int rows, int bits)
{
    const int per_step = 32 / bits;
    dg_ivec codes[DG_TILE_VECTORS];

#pragma GCC unroll 4
    for (int64_t v = 0; v < DG_TILE_VECTORS; v++) {
        int64_t ahead = (step + STEPS_AHEAD) * DG_PANEL_WIDTH + v * DG_LANES;
        __builtin_prefetch(dg_address((uintptr_t)b->codes + (uintptr_t)ahead * sizeof(uint32_t)));
        codes[v] = load_step(b, step, v, bits);
    }
#pragma GCC unroll 16
    for (int i = 0; i < per_step; i++) {
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++) {
            if (i * bits == HALF_BITS)
                codes[v] >>= HALF_BITS;
            dg_vec code = dg_ivec_to_float(codes[v] & ((1U << bits) - 1) << i * bits % HALF_BITS);
#pragma GCC unroll 4
            for (int row = 0; row < rows; row++)
                sums[row][v] = dg_vec_fma(dg_vec_broadcast(factors[row][step * per_step + i]), code,
                                          sums[row][v]);
        }
    }
}

/* If a has fewer than `rows` rows, its last is computed more than once. */
DG_INLINE void stream_rows(dg_streamed_rows a, dg_nbits_panel b, float *c, int rows, int bits)
{
    const int64_t n_steps = a.depth / (32 / bits), block_steps = b.block_depth / (32 / bits);
    const float *factors[DG_MAX_STREAMED_ROWS];

#pragma GCC unroll 4
    for (int row = 0; row < rows; row++)
        factors[row] = a.factors + dg_min(row, a.count - 1) * a.depth;
    memset(c, 0, (size_t)a.count * DG_PANEL_WIDTH * sizeof *c);
    for (int64_t step = 0, block = 0; step < n_steps; block++) {
        panel_row sums[DG_MAX_STREAMED_ROWS];

#pragma GCC unroll 4
        for (int row = 0; row < rows; row++) {
            float total = a.totals[block * a.count + dg_min(row, a.count - 1)];
#pragma GCC unroll 4
            for (int v = 0; v < DG_TILE_VECTORS; v++)
                sums[row][v] =
                    dg_vec_mul(zero_points_of(&b, block, v, bits), dg_vec_broadcast(-total));
        }
        for (int64_t end = dg_min(step + block_steps, n_steps); step < end; step++)
            add_step(&b, step, factors, sums, rows, bits);
#pragma GCC unroll 4
        for (int64_t row = 0; row < rows; row++) {
#pragma GCC unroll 4
            for (int64_t v = 0; v < DG_TILE_VECTORS; v++) {
                dg_vec scale = dg_vec_load(b.scales + block * DG_PANEL_WIDTH + v * DG_LANES);
                if (row < a.count) {
                    float *to = c + row * DG_PANEL_WIDTH + v * DG_LANES;
                    dg_vec_store(to, dg_vec_fma(sums[row][v], scale, dg_vec_load(to)));
                }
            }
        }
    }
}

DG_INLINE void stream_codes(const dg_streamed_rows *a, const dg_nbits_panel *b, float *c, int bits)
{
    if (a->count == 1)
        stream_rows(*a, *b, c, 1, bits);
    else
        stream_rows(*a, *b, c, DG_MAX_STREAMED_ROWS, bits);
}

void DG_PER_ISA(dg_stream_codes)(const dg_streamed_rows *a, const dg_nbits_panel *b, float *c)
{
    if (b->bits == 2)
        stream_codes(a, b, c, 2);
    else if (b->bits == 4)
        stream_codes(a, b, c, 4);
    else
        stream_codes(a, b, c, 8);
}

/* Widens the narrow float weights of a grouped product, and finishes its rows. */
#include "kernels/matmul/grouped.h"
#include "kernels/matmul/grouped_kernel.h"
#include "kernels/matmul/simd/gemm.h"
#include "kernels/matmul/simd/prefetch.h"
#include "kernels/quant/quantize.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/vec_dtype.h"
#include "kernels/simd/vec_int.h"
#include "kernels/simd/vec_math.h"

_Static_assert((int)DG_PANEL_WIDTH <= (int)DG_MAX_PANEL_WIDTH, "dg_column_terms holds a panel");

typedef dg_vec panel_row[DG_TILE_VECTORS];

/* ---- Narrow weights. fp8 goes by way of float16, which the processor converts. ---- */

/* The float16 of the value over 256: the exponent moves over as it is, but for NaN's. */
DG_INLINE uint16_t e4m3_to_small_f16(uint8_t code)
{
    uint16_t bits = (uint16_t)((int8_t)code * 128) & 0xbf80;
    return bits | ((uint16_t)(bits + 0x80) & 0x4000);
}

/* What the result of load_row must be multiplied by, in the run that has this step. */
DG_INLINE void load_factors(dg_dtype dtype, const float *scales, int64_t step, panel_row factors)
{
    dg_vec unit = dg_vec_broadcast(dtype == DG_FLOAT8_E4M3FN ? 256 : 1);

#pragma GCC unroll 4
    for (int64_t v = 0; v < DG_TILE_VECTORS; v++) {
        int64_t index = step / DG_MX_RUN * DG_PANEL_WIDTH + v * DG_LANES;
        factors[v] = scales ? dg_vec_mul(unit, dg_vec_load(scales + index)) : unit;
    }
}

DG_INLINE void load_row(dg_dtype dtype, const void *codes, int64_t step, const panel_row factors,
                        panel_row row)
{
    const uint8_t *bytes = (const uint8_t *)codes + step * DG_PANEL_WIDTH;
    uint16_t halves[DG_PANEL_WIDTH];
    float floats[DG_PANEL_WIDTH];

    if (dtype == DG_HIFLOAT8) {
        DG_VECTORISE
        for (int i = 0; i < DG_PANEL_WIDTH; i++)
            floats[i] = dg_hif8_to_float(bytes[i]);
    } else if (dg_dtype_in(dtype, DG_TYPES_FP8)) {
        DG_VECTORISE
        for (int i = 0; i < DG_PANEL_WIDTH; i++)
            halves[i] = dtype == DG_FLOAT8_E5M2 ? bytes[i] << 8 : e4m3_to_small_f16(bytes[i]);
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < DG_TILE_VECTORS; v++) {
        if (dtype == DG_HIFLOAT8)
            row[v] = dg_vec_load(floats + v * DG_LANES);
        else if (dg_dtype_in(dtype, DG_TYPES_FP8))
            row[v] = dg_vec_mul(dg_vec_load_f16(halves + v * DG_LANES), factors[v]);
        else
            row[v] =
                dg_vec_load_as(dtype, codes, step * DG_PANEL_WIDTH + v * DG_LANES, DG_LANES, 0);
    }
}

DG_INLINE void widen_as(dg_dtype dtype, dg_narrow_rows b, int64_t depth, float *to)
{
    panel_row factors, row;

    for (int64_t step = 0; step < depth;) {
        load_factors(dtype, b.scales, step, factors);
        for (int64_t end = dg_min(step + DG_MX_RUN, depth); step < end; step++) {
            load_row(dtype, b.codes, step, factors, row);
#pragma GCC unroll 4
            for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
                dg_vec_store(to + step * DG_PANEL_WIDTH + v * DG_LANES, row[v]);
        }
    }
}

static void widen(const dg_narrow_rows *b, int64_t depth, float *to)
{
    if (b->dtype == DG_FLOAT16)
        widen_as(DG_FLOAT16, *b, depth, to);
    else if (b->dtype == DG_BFLOAT16)
        widen_as(DG_BFLOAT16, *b, depth, to);
    else if (b->dtype == DG_FLOAT8_E4M3FN)
        widen_as(DG_FLOAT8_E4M3FN, *b, depth, to);
    else if (b->dtype == DG_FLOAT8_E5M2)
        widen_as(DG_FLOAT8_E5M2, *b, depth, to);
    else
        widen_as(DG_HIFLOAT8, *b, depth, to);
}

/* If the block has fewer than `rows` rows, its last is computed more than once. */
DG_INLINE void stream_rows(dg_dtype dtype, dg_narrow_rows b, const dg_gemm_block *block, int rows)
{
    dg_prefetcher prefetcher = dg_plan_prefetch(block->upcoming, block->rows, block->depth);
    int64_t countdown = prefetcher.countdown;
    const float *a[DG_MAX_STREAMED_ROWS];
    float *c[DG_MAX_STREAMED_ROWS];
    panel_row sums[DG_MAX_STREAMED_ROWS], factors, weights;

#pragma GCC unroll 4
    for (int row = 0; row < rows; row++) {
        a[row] = dg_gemm_row_of_a(block, dg_min(row, block->rows - 1));
        c[row] = block->c + dg_min(row, block->rows - 1) * block->c_stride;
#pragma GCC unroll 4
        for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
            sums[row][v] = block->accumulate ? dg_vec_load(c[row] + v * DG_LANES) : dg_vec_zero();
    }
    for (int64_t step = 0; step < block->depth;) {
        load_factors(dtype, b.scales, step, factors);
        for (int64_t end = dg_min(step + DG_MX_RUN, block->depth); step < end; step++) {
            dg_prefetch_step(&prefetcher, &countdown);
            load_row(dtype, b.codes, step, factors, weights);
#pragma GCC unroll 4
            for (int row = 0; row < rows; row++) {
                dg_vec factor = dg_vec_broadcast(a[row][step]);
#pragma GCC unroll 4
                for (int v = 0; v < DG_TILE_VECTORS; v++)
                    sums[row][v] = dg_vec_fma(factor, weights[v], sums[row][v]);
            }
        }
    }
#pragma GCC unroll 4
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
            dg_vec_store(c[row] + v * DG_LANES, sums[row][v]);
    }
}

DG_INLINE void stream_as(dg_dtype dtype, const dg_narrow_rows *b, const dg_gemm_block *block)
{
    if (block->rows == 1)
        stream_rows(dtype, *b, block, 1);
    else
        stream_rows(dtype, *b, block, DG_MAX_STREAMED_ROWS);
}

static void stream(const dg_narrow_rows *b, const dg_gemm_block *block)
{
    if (b->dtype == DG_FLOAT16)
        stream_as(DG_FLOAT16, b, block);
    else if (b->dtype == DG_BFLOAT16)
        stream_as(DG_BFLOAT16, b, block);
    else if (b->dtype == DG_FLOAT8_E4M3FN)
        stream_as(DG_FLOAT8_E4M3FN, b, block);
    else if (b->dtype == DG_FLOAT8_E5M2)
        stream_as(DG_FLOAT8_E5M2, b, block);
    else
        stream_as(DG_HIFLOAT8, b, block);
}

static void widen_mx_scales(const uint8_t *codes, int64_t n_pairs, float *to)
{
    for (int64_t pair = 0; pair < n_pairs; pair++) {
        uint16_t both[DG_PANEL_WIDTH];
        float *runs = to + 2 * pair * DG_PANEL_WIDTH;

        memcpy(both, codes + 2 * pair * DG_PANEL_WIDTH, sizeof both);
        DG_VECTORISE
        for (int i = 0; i < DG_PANEL_WIDTH; i++) {
            runs[i] = dg_e8m0_to_float(both[i] & 0xffU);
            runs[DG_PANEL_WIDTH + i] = dg_e8m0_to_float(both[i] >> 8);
        }
    }
}

static void widen_scales(dg_dtype dtype, const void *codes, int64_t count, float *to)
{
    if (dtype == DG_FLOAT8_E8M0) {
        widen_mx_scales(codes, count / 2, to);
        return;
    }
    DG_VECTORISE
    for (int64_t i = 0; i < count * DG_PANEL_WIDTH; i++)
        to[i] = dg_int4_scale(codes, i);
}

/* ---- Epilogues ---- */

static void rescale(const dg_column_terms *terms, float x_scale, float x_total, float *row)
{
    for (int i = 0; i < DG_PANEL_WIDTH; i += DG_LANES) {
        dg_vec own = dg_vec_broadcast(x_scale);
        dg_vec scale = dg_vec_load(terms->scale + i);
        dg_vec y = terms->sums_are_int32
                       ? dg_ivec_to_float(dg_ivec_load(row + i) + dg_ivec_load(terms->int_bias + i))
                       : dg_vec_load(row + i);

        y = dg_vec_add(y, dg_vec_load(terms->early_bias + i));
        y = dg_vec_fma(dg_vec_load(terms->offset + i), dg_vec_broadcast(x_total), y);
        y = terms->scale_first ? dg_vec_mul(dg_vec_mul(y, scale), own)
                               : dg_vec_mul(dg_vec_mul(y, own), scale);
        dg_vec_store(row + i, dg_vec_add(y, dg_vec_load(terms->bias + i)));
    }
}

static void swiglu(float *gate, const float *up)
{
#pragma GCC unroll 4
    for (int i = 0; i < DG_PANEL_WIDTH; i += DG_LANES)
        dg_vec_store(gate + i, dg_vec_mul(dg_vec_silu(dg_vec_load(gate + i)), dg_vec_load(up + i)));
}

static void add_scaled(const float *row, int64_t count, float factor, float *to)
{
    for (int64_t i = 0; i < count; i += DG_LANES) {
        dg_vec term = dg_vec_mul(dg_vec_load_upto(row + i, count - i, 0), dg_vec_broadcast(factor));
        dg_vec_store_upto(to + i, dg_vec_add(dg_vec_load_upto(to + i, count - i, 0), term),
                          count - i);
    }
}

const dg_grouped_kernels DG_PER_ISA(dg_grouped_kernels) = {
    .widen = widen,
    .stream = stream,
    .widen_scales = widen_scales,
    .rescale = rescale,
    .swiglu = swiglu,
    .add_scaled = add_scaled,
};

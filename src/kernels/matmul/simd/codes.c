/* Float32 rows times a weight of 2, 4 or 8 bits. One function decodes it, as DequantizeLinear
 * would. A few rows meet the result in registers; for more it is stored, and the float kernel does
 * the rest. So both ways give the same bits. */
#include "kernels/matmul/simd/prefetch.h"
#include "kernels/matmul/simd/tile.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/vec_int.h"

enum { WIDTH = DG_CODE_PANEL_WIDTH, VECTORS = DG_CODE_VECTORS };

typedef dg_vec panel_row[VECTORS];

/* What the code is specialised for. */
struct form {
    dg_dtype dtype; /* DG_UINT8 stands for all integers */
    int bits;
    int rows;      /* 0 to store the weights */
    bool looks_up; /* each code in a table, whose entries already lack the zero point */
};

/* Those of the block that is being decoded. */
struct terms {
    panel_row scales, minus_zero_points;
    uint32_t flip; /* makes signed integers unsigned; their zero points are raised to match */
    dg_vec table;
};

DG_INLINE int depths_per_step(struct form form)
{
    return form.bits == 8 && form.dtype != DG_UINT8 ? 1 : 32 / form.bits;
}

/* The float16 of the value over 256: the exponent moves over as it is, but for NaN's. */
DG_INLINE uint16_t e4m3_to_small_f16(uint8_t code)
{
    uint16_t bits = (uint16_t)((int8_t)code * 128) & 0xbf80;
    return bits | ((uint16_t)(bits + 0x80) & 0x4000);
}

/* fp8 goes by way of float16, which the processor converts. */
DG_INLINE void decode_fp8(dg_dtype dtype, const uint8_t *step, panel_row weights)
{
    uint16_t halves[WIDTH];

    DG_VECTORISE
    for (int i = 0; i < WIDTH; i++)
        halves[i] = dtype == DG_FLOAT8_E5M2 ? step[i] << 8 : e4m3_to_small_f16(step[i]);
    DG_EACH_VECTOR(v, VECTORS) {
        weights[v] = dg_vec_load_f16(halves + v * DG_LANES);
        if (dtype == DG_FLOAT8_E4M3FN)
            weights[v] = dg_vec_mul(weights[v], dg_vec_broadcast(256));
    }
}

DG_INLINE void decode_other_floats(struct form form, const uint8_t *step, int i, panel_row weights)
{
    float floats[WIDTH];

    DG_VECTORISE
    for (int j = 0; j < WIDTH; j++) {
        uint32_t code = form.bits == 8 ? step[j] : ((const uint32_t *)step)[j] >> 4 * i & 0xf;
        floats[j] = dg_widen(form.dtype, code);
    }
    DG_EACH_VECTOR(v, VECTORS)
        weights[v] = dg_vec_load(floats + v * DG_LANES);
}

/* A code is masked where it lies in its half of the word, which saves shifting it down. Dividing by
 * as much and taking off the zero point are then one exact step. */
DG_INLINE dg_vec decode_word(struct form form, const struct terms *terms, dg_ivec word, int i,
                             int64_t v)
{
#if defined(DG_SIMD_AVX512)
    if (form.looks_up)
        return _mm512_permutexvar_ps((__m512i)(word >> 4 * i), terms->table);
#endif
    int place = i * form.bits % 16;
    dg_ivec half = (word ^ terms->flip) >> (i * form.bits - place);
    dg_vec code = dg_ivec_to_float(half & ((1U << form.bits) - 1) << place);

    return place == 0 ? dg_vec_add(code, terms->minus_zero_points[v])
                      : dg_vec_fma(code, dg_vec_broadcast(1 / (float)(1 << place)),
                                   terms->minus_zero_points[v]);
}

/* Depth `i` of a step. */
DG_INLINE void decode(struct form form, const struct terms *terms, const uint8_t *step, int i,
                      panel_row weights)
{
    if (form.dtype == DG_UINT8 || form.looks_up) {
        DG_EACH_VECTOR(v, VECTORS)
            weights[v] = decode_word(form, terms, dg_ivec_load(step + v * sizeof(dg_ivec)), i, v);
    } else if (dg_dtype_in(form.dtype, DG_TYPES_FP8)) {
        decode_fp8(form.dtype, step, weights);
    } else {
        decode_other_floats(form, step, i, weights);
    }
    DG_EACH_VECTOR(v, VECTORS)
        weights[v] = dg_vec_mul(weights[v], terms->scales[v]);
}

DG_INLINE struct terms start_terms(const dg_matmul_block *block, struct form form)
{
    bool is_signed = block->b.dtype == DG_INT8 || block->b.dtype == DG_INT4;
    struct terms terms = {
        .flip = is_signed ? UINT32_MAX / ((1U << form.bits) - 1) << (form.bits - 1) : 0};
    float table[16] = {0};

    for (uint32_t code = 0; form.looks_up && code < DG_COUNT(table); code++)
        table[code] = dg_widen(block->b.dtype == DG_UINT8 ? DG_UINT4 : block->b.dtype, code) -
                      (float)block->common_zero_point;
    terms.table = dg_vec_load(table);
    return terms;
}

DG_INLINE void load_terms(const dg_matmul_block *block, int64_t index, struct form form,
                          struct terms *terms)
{
    dg_vec raised = dg_vec_broadcast(
        (float)(block->common_zero_point + (terms->flip ? 1 << (form.bits - 1) : 0)));

    DG_EACH_VECTOR(v, VECTORS) {
        int64_t at = index * WIDTH + v * DG_LANES;
        terms->scales[v] = block->scales ? dg_vec_load(block->scales + at) : dg_vec_broadcast(1);
        terms->minus_zero_points[v] = dg_vec_neg(
            block->zero_points ? dg_vec_add(dg_vec_load(block->zero_points + at), raised) : raised);
    }
}

/* Where the weights go: into the sums of some rows, or else to memory. */
struct sink {
    const float *a[DG_TILE_ROWS];
    panel_row sums[DG_TILE_ROWS];
    float *widened;
};

DG_INLINE void take_step(struct form form, const struct terms *terms, const uint8_t *step,
                         int64_t k, struct sink *sink)
{
    const int per_step = depths_per_step(form);

#pragma GCC unroll 16
    for (int i = 0; i < per_step; i++) {
        panel_row weights;

        decode(form, terms, step, i, weights);
        if (form.rows == 0) {
            DG_EACH_VECTOR(v, VECTORS)
                dg_vec_store(sink->widened + (k + i) * WIDTH + v * DG_LANES, weights[v]);
        }
        DG_EACH_ROW(row, form.rows) {
            dg_vec factor = dg_vec_broadcast(sink->a[row][k + i]);
            DG_EACH_VECTOR(v, VECTORS)
                sink->sums[row][v] = dg_fma_in_place(factor, weights[v], sink->sums[row][v]);
        }
    }
}

/* The whole steps that hold the block's depths. */
DG_INLINE void take_steps(const dg_matmul_block *block, struct form form, struct sink *sink)
{
    const int per_step = depths_per_step(form);
    const int64_t step_bytes = (int64_t)per_step * form.bits / 8 * WIDTH;
    const int64_t first = block->first, depth = block->depth;
    const int64_t block_depth = block->block_depth ? block->block_depth : first + depth + 1;
    const uint8_t *step = (const uint8_t *)block->b.data + first / per_step * step_bytes;
    dg_prefetcher prefetcher =
        dg_plan_prefetch(form.rows ? block->upcoming : (dg_upcoming){0}, depth / per_step);
    int64_t countdown = prefetcher.countdown;
    struct terms terms = start_terms(block, form);

    for (int64_t k = 0, index = first / block_depth; k < depth; index++) {
        load_terms(block, index, form, &terms);
        for (int64_t end = dg_min((index + 1) * block_depth - first, depth); k < end;
             k += per_step, step += step_bytes) {
            dg_prefetch_step(&prefetcher, &countdown);
            take_step(form, &terms, step, k, sink);
        }
    }
}

DG_INLINE void multiply_rows(const dg_matmul_block *block, struct form form)
{
    float *c = block->sums;
    struct sink sink;

    DG_EACH_ROW(row, form.rows) {
        sink.a[row] = dg_row_of_a(block, row, sizeof(float));
        DG_EACH_VECTOR(v, VECTORS)
            sink.sums[row][v] = block->accumulate
                                    ? dg_vec_load(c + row * block->sums_stride + v * DG_LANES)
                                    : dg_vec_zero();
    }
    take_steps(block, form, &sink);
    DG_EACH_ROW(row, form.rows) {
        DG_EACH_VECTOR(v, VECTORS)
            dg_vec_store(c + row * block->sums_stride + v * DG_LANES, sink.sums[row][v]);
    }
}

DG_INLINE void use_codes(const dg_matmul_block *block, float *widened, dg_dtype dtype, int bits,
                         bool looks_up)
{
    if (widened)
        take_steps(block, (struct form){dtype, bits, 0, looks_up},
                   &(struct sink){.widened = widened});
    else if (block->rows == 1)
        multiply_rows(block, (struct form){dtype, bits, 1, looks_up});
    else if (block->rows == 2 || DG_MAX_DECODING_ROWS == 2)
        multiply_rows(block, (struct form){dtype, bits, 2, looks_up});
    else if (block->rows == 3)
        multiply_rows(block, (struct form){dtype, bits, 3, looks_up});
    else
        multiply_rows(block, (struct form){dtype, bits, DG_MAX_DECODING_ROWS, looks_up});
}

static void use_any_codes(const dg_matmul_block *block, float *widened)
{
    dg_dtype dtype = block->b.dtype;

    if (DG_LANES == 16 && block->bits == 4 && !block->zero_points)
        use_codes(block, widened, DG_UINT4, 4, true);
    else if (dtype == DG_FLOAT8_E4M3FN)
        use_codes(block, widened, DG_FLOAT8_E4M3FN, 8, false);
    else if (dtype == DG_FLOAT8_E5M2)
        use_codes(block, widened, DG_FLOAT8_E5M2, 8, false);
    else if (dtype == DG_HIFLOAT8)
        use_codes(block, widened, DG_HIFLOAT8, 8, false);
    else if (DG_LANES != 16 && dtype == DG_FLOAT4_E2M1)
        use_codes(block, widened, DG_FLOAT4_E2M1, 4, false);
    else if (block->bits == 2)
        use_codes(block, widened, DG_UINT8, 2, false);
    else if (block->bits == 4)
        use_codes(block, widened, DG_UINT8, 4, false);
    else
        use_codes(block, widened, DG_UINT8, 8, false);
}

void DG_PER_ISA(dg_widen_codes)(const dg_matmul_block *block, void *to, int64_t stride)
{
    (void)stride;
    use_any_codes(block, to);
}

void DG_PER_ISA(dg_multiply_codes)(const dg_matmul_block *block)
{
    use_any_codes(block, NULL);
    if (block->finish)
        DG_PER_ISA(dg_finish_rows)(block, 0, block->rows);
}

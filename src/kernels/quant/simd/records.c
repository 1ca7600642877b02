/* A batch of groups lies side by side, so that each loop over them is a few vectors. */
#include "kernels/quant/records.h"

#include "kernels/simd/isa.h"
#include "kernels/simd/loop.h"
#include "tensor/half.h"

#include <math.h>

enum { GROUPS = 16, GROUPS_IN_Q4_K = 8, SIX_BITS = 63 };

#define EACH_GROUP(g) DG_VECTORISE for (int(g) = 0; (g) < GROUPS; (g)++)

/* A value is about code * scale + offset. */
struct grid {
    float scale[GROUPS], offset[GROUPS];
};

struct batch {
    float values[DG_QUANT_GROUP][GROUPS];
    float low[GROUPS], high[GROUPS], sum[GROUPS]; /* the range holds 0 */
    float lowest, highest;                        /* of the codes */
    bool has_offsets;

    struct grid best;
    float explained[GROUPS]; /* by it, of the sum of squares */
    int32_t codes[DG_QUANT_GROUP][GROUPS];
};

static void load(struct batch *batch, const float *values, int64_t n_groups)
{
    for (int g = 0; g < GROUPS; g++) {
        for (int i = 0; i < DG_QUANT_GROUP; i++)
            batch->values[i][g] = g < n_groups ? values[g * DG_QUANT_GROUP + i] : 0;
        batch->low[g] = batch->high[g] = batch->sum[g] = 0;
    }
    for (int i = 0; i < DG_QUANT_GROUP; i++) {
        EACH_GROUP(g)
        {
            float x = batch->values[i][g];
            batch->low[g] = x < batch->low[g] ? x : batch->low[g];
            batch->high[g] = x > batch->high[g] ? x : batch->high[g];
            batch->sum[g] += x;
        }
    }
}

DG_INLINE float reciprocal(float x)
{
    return 1 / (x == 0 ? INFINITY : x);
}

DG_INLINE float nearest_code(float steps, float lowest, float highest)
{
    steps = steps > lowest ? steps : lowest;
    steps = steps < highest ? steps : highest;
    return steps + 0x1.8p23F - 0x1.8p23F;
}

/* Rounds to the grid, fits a new one to those codes, and keeps that if it is the best so far. */
static void try_grid(struct batch *batch, const struct grid *grid)
{
    const float lowest = batch->lowest, highest = batch->highest, n = DG_QUANT_GROUP;
    const float most_offset = batch->has_offsets ? 0 : -INFINITY;

    EACH_GROUP(g)
    {
        float inverse = reciprocal(grid->scale[g]), q = 0, qq = 0, qx = 0, x = batch->sum[g];

#pragma GCC unroll 32
        for (int i = 0; i < DG_QUANT_GROUP; i++) {
            float value = batch->values[i][g];
            float code = nearest_code((value - grid->offset[g]) * inverse, lowest, highest);
            q += code;
            qq += code * code;
            qx += code * value;
        }
        float slope = (n * qx - q * x) * reciprocal(n * qq - q * q), start = (x - slope * q) / n;
        float plain = qx * reciprocal(qq);
        float scale = start < most_offset ? slope : plain, offset = start < most_offset ? start : 0;
        float explained = scale * qx + offset * x;
        bool is_better = !(explained <= batch->explained[g]); /* so that a NaN stays one */

        batch->best.scale[g] = is_better ? scale : batch->best.scale[g];
        batch->best.offset[g] = is_better ? offset : batch->best.offset[g];
        batch->explained[g] = is_better ? explained : batch->explained[g];
    }
}

/* Clipping the extremes a little leaves finer steps for the rest. */
static void search(struct batch *batch)
{
    static const float spans[] = {1.1F, 1.05F, 1, 0.96F, 0.92F, 0.88F};
    struct grid grid;

    EACH_GROUP(g)
    batch->explained[g] = -1;
    for (size_t i = 0; i < DG_COUNT(spans); i++) {
        for (int g = 0; g < GROUPS; g++) {
            float low = batch->low[g] * spans[i], high = batch->high[g] * spans[i];
            grid.scale[g] = batch->has_offsets ? (high - low) / batch->highest
                                               : (high > -low ? high : low) / batch->lowest;
            grid.offset[g] = batch->has_offsets ? low : 0;
        }
        try_grid(batch, &grid);
    }
    grid = batch->best;
    try_grid(batch, &grid);
}

/* Stores a float16, and gives what it has become. */
static float store_half(uint8_t *to, float value)
{
    uint16_t code = dg_float_to_f16(value);

    memcpy(to, &code, sizeof code);
    return dg_f16_to_float(code);
}

/* Gives the factor by which the terms' 6-bit codes stand for them, and rounds them to that. */
static void store_six_bit_terms(uint8_t *factor, float *terms, float sign, uint8_t *codes)
{
    float largest = 0;

    for (int g = 0; g < GROUPS_IN_Q4_K; g++)
        largest = isnan(largest) || sign * terms[g] <= largest ? largest : sign * terms[g];

    float step = store_half(factor, largest / SIX_BITS);
    for (int g = 0; g < GROUPS_IN_Q4_K; g++) {
        codes[g] = (uint8_t)nearest_code(sign * terms[g] * reciprocal(step), 0, SIX_BITS);
        terms[g] = sign * step * (float)codes[g];
    }
}

static void store_q4_k_terms(uint8_t *record, float *scales, float *offsets)
{
    uint8_t scale[GROUPS_IN_Q4_K], minimum[GROUPS_IN_Q4_K];

    store_six_bit_terms(record, scales, 1, scale);
    store_six_bit_terms(record + 2, offsets, -1, minimum);
    for (int g = 0; g < GROUPS_IN_Q4_K / 2; g++) {
        record[4 + g] = (uint8_t)(scale[g] | scale[g + 4] >> 4 << 6);
        record[8 + g] = (uint8_t)(minimum[g] | minimum[g + 4] >> 4 << 6);
        record[12 + g] = (uint8_t)((scale[g + 4] & 15) | minimum[g + 4] << 4);
    }
}

static void round_to_best(struct batch *batch)
{
    const float lowest = batch->lowest, highest = batch->highest;
    float inverse[GROUPS];

    EACH_GROUP(g)
    inverse[g] = reciprocal(batch->best.scale[g]);
    for (int i = 0; i < DG_QUANT_GROUP; i++) {
        EACH_GROUP(g)
        batch->codes[i][g] = (int32_t)nearest_code(
            (batch->values[i][g] - batch->best.offset[g]) * inverse[g], lowest, highest);
    }
}

static void store_codes(const struct batch *batch, dg_quant_id id, int g, uint8_t *record)
{
    const int32_t(*codes)[GROUPS] = batch->codes;

    for (int i = 0; id == DG_QUANT_Q8_0 && i < DG_QUANT_GROUP; i++)
        record[2 + i] = (uint8_t)codes[i][g];
    for (int i = 0; id == DG_QUANT_Q4_0 && i < DG_QUANT_GROUP / 2; i++)
        record[2 + i] = (uint8_t)((codes[i][g] + 8) | (codes[i + 16][g] + 8) << 4);
    for (int pair = 0; id == DG_QUANT_Q4_K && pair < GROUPS_IN_Q4_K; pair += 2) {
        for (int i = 0; i < DG_QUANT_GROUP; i++)
            record[16 + 16 * pair + i] =
                (uint8_t)(codes[i][g + pair] | codes[i][g + pair + 1] << 4);
    }
}

static void encode_batch(struct batch *batch, const dg_quant_type *type, int64_t n_records,
                         uint8_t *records)
{
    const int per_record = type->elements / DG_QUANT_GROUP;
    struct grid *best = &batch->best;

    if (type->id == DG_QUANT_Q8_0) {
        *best = (struct grid){0};
        for (int g = 0; g < GROUPS; g++) /* the sum brings a NaN along */
            best->scale[g] = fmaxf(batch->high[g], -batch->low[g]) / INT8_MAX + 0 * batch->sum[g];
    } else {
        search(batch);
    }
    for (int i = 0, g = 0; i < n_records; i++, g += per_record) {
        uint8_t *record = records + (int64_t)i * type->bytes;
        if (batch->has_offsets)
            store_q4_k_terms(record, best->scale + g, best->offset + g);
        else
            best->scale[g] = store_half(record, best->scale[g]);
    }
    round_to_best(batch);
    for (int i = 0; i < n_records; i++)
        store_codes(batch, type->id, i * per_record, records + (int64_t)i * type->bytes);
}

static void encode(const dg_quant_type *type, const float *values, int64_t n_records, void *records)
{
    const int per_record = type->elements / DG_QUANT_GROUP;
    struct batch batch = {.lowest = -INT8_MAX, .highest = INT8_MAX};

    if (type->id != DG_QUANT_Q8_0) {
        batch.has_offsets = type->id == DG_QUANT_Q4_K;
        batch.lowest = batch.has_offsets ? 0 : -8;
        batch.highest = batch.lowest + 15;
    }
    for (int64_t done = 0, count; done < n_records; done += count) {
        count = dg_min(n_records - done, GROUPS / per_record);
        load(&batch, values + done * type->elements, count * per_record);
        encode_batch(&batch, type, count, (uint8_t *)records + done * type->bytes);
    }
}

const dg_record_kernels DG_PER_ISA(dg_record_kernels) = {encode};

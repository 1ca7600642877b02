/* int8 or float4_e2m1 rows times a weight of 4 bits, in blocks with a scale each. A step meets two
 * words: its even depths, and then its odd ones. */
#include "kernels/matmul/simd/int8.h"

/* Up to this depth, int16 holds the sums of products of int8 with raised 4-bit weights. */
enum { MAX_DEPTH_IN_INT16 = 32 };

/* float4_e2m1 is doubled, which makes it whole. */
static int whole_value(dg_dtype dtype, uint32_t nibble)
{
    if (dtype == DG_FLOAT4_E2M1)
        return dg_doubled_e2m1[nibble];
    return dtype == DG_INT4 ? dg_int4_to_int(nibble) : (int32_t)nibble;
}

/* Each block has steps of its own, with zeros for its neighbours' depths. */
DG_INLINE int64_t words_per_block(int64_t block_depth)
{
    return 2 * (block_depth / DG_INT4_STEP + (block_depth % DG_INT4_STEP == 0 ? 0 : 2));
}

/* ---- Rows ---- */

int64_t DG_PER_EXTENSION(dg_int4_row_bytes)(int64_t depth, int64_t block_depth)
{
    int64_t n_words = dg_ceil_div(depth, block_depth) * (words_per_block(block_depth) + 2);
    return (int64_t)(sizeof(dg_prepared_row) + n_words * sizeof(uint32_t) +
                     depth * sizeof(dg_outlier));
}

/* Exchanges the bits under `mask` with those that lie `distance` higher. */
DG_INLINE uint64_t swap_bits(uint64_t x, uint64_t mask, int distance)
{
    uint64_t difference = (x ^ x >> distance) & mask;
    return x ^ difference ^ difference << distance;
}

/* Whole steps of int8. Returns their total. */
static uint32_t separate_steps(const int8_t *from, int64_t count, int8_t *to)
{
    uint32_t total = 0;

    for (int64_t k = 0; k < count; k += DG_INT4_STEP) {
        uint64_t step;

        memcpy(&step, from + k, sizeof step);
        step = swap_bits(swap_bits(step, 0x0000ff000000ff00, 8), 0x00000000ffff0000, 16);
        memcpy(to + k, &step, sizeof step);
    }
#pragma omp simd reduction(+ : total)
    for (int64_t k = 0; k < count; k++)
        total += (uint32_t)from[k];
    return total;
}

/* Returns the total of the block's words. */
DG_INLINE uint32_t fill_block(const dg_int_row *row, int64_t begin, bool is_e2m1, int8_t *bytes,
                              dg_prepared_row *to)
{
    const int8_t *elements = row->elements;
    int64_t k = begin, end = dg_min(begin + row->block_depth, row->depth);
    uint32_t total = 0;

    if (!is_e2m1 && row->zero_point == 0 && begin % DG_INT4_STEP == 0) {
        k = end / DG_INT4_STEP * DG_INT4_STEP;
        total = separate_steps(elements + begin, k - begin, bytes);
    }
    for (; k < end; k++) {
        int value = is_e2m1 ? whole_value(DG_FLOAT4_E2M1, dg_load_nibble(elements, k))
                            : elements[k] - row->zero_point;
        uint64_t place = (uint64_t)(k - begin / DG_INT4_STEP * DG_INT4_STEP);

        if (value < INT8_MIN || value > INT8_MAX) {
            to->outliers[to->n_outliers++] = (dg_outlier){(uint32_t)k, value};
            continue;
        }
        bytes[place / DG_INT4_STEP * DG_INT4_STEP + place % 2 * DG_WORD +
              place % DG_INT4_STEP / 2] = (int8_t)value;
        total += (uint32_t)value;
    }
    return total;
}

int32_t DG_PER_EXTENSION(dg_prepare_for_int4)(const dg_int_row *row, void *prepared)
{
    const int64_t n_blocks = dg_ceil_div(row->depth, row->block_depth);
    const int64_t n_words = words_per_block(row->block_depth);
    const bool is_e2m1 = row->dtype == DG_FLOAT4_E2M1;
    uint32_t total = (uint32_t)(row->zero_point * row->depth);
    dg_prepared_row *to = prepared;

    *to = (dg_prepared_row){.words = (uint32_t *)(to + 1)};
    to->block_totals = to->words + n_blocks * n_words;
    to->block_scales = (float *)(to->block_totals + n_blocks);
    to->outliers = (dg_outlier *)(to->block_scales + n_blocks);
    memset(to->words, 0, (size_t)(n_blocks * n_words) * sizeof *to->words);
    for (int64_t i = 0; i < n_blocks; i++) {
        int8_t *bytes = (int8_t *)(to->words + i * n_words);

        to->block_totals[i] = is_e2m1 ? fill_block(row, i * row->block_depth, true, bytes, to)
                                      : fill_block(row, i * row->block_depth, false, bytes, to);
        /* In float4_e2m1, both sides are doubled. */
        to->block_scales[i] = (is_e2m1 ? 0.25F : 1) * (row->scales ? row->scales[i] : 1);
        total += to->block_totals[i];
    }
    for (int64_t i = 0; i < to->n_outliers; i++)
        total += (uint32_t)to->outliers[i].value;
    return (int32_t)total;
}

/* ---- One tile. `rows` is a constant, so that the sums stay in registers. ---- */

struct tile {
    const dg_matmul_block *block;
    int64_t first_row;
    uint32_t lift;       /* no more than the weights need, so that sums stay small */
    uint8_t nibbles[16]; /* the weight that each code stands for, raised */
    dg_prefetcher prefetcher;
};

/* A vector of columns at a time, for which b's terms are loaded once. */
DG_INLINE void add_scaled_block(const dg_matmul_block *block, const dg_prepared_row *const *a,
                                int64_t index, dg_row_sums *sums, float *c, int rows)
{
    const int64_t stride = block->sums_stride;
    const float *b_scales = block->scales, *zero_points = block->zero_points;
    float a_scales[DG_INT_TILE_ROWS], minus_totals[DG_INT_TILE_ROWS];

    DG_EACH_ROW(row, rows) {
        a_scales[row] = a[row]->block_scales[index];
        minus_totals[row] = -(float)(int32_t)a[row]->block_totals[index];
    }
    DG_EACH_VECTOR(v, DG_TILE_VECTORS) {
        int64_t at = index * DG_PANEL_WIDTH + v * DG_LANES;
        dg_vec b_scale = dg_vec_load(b_scales + at);
        dg_vec zero_point = zero_points ? dg_vec_load(zero_points + at) : dg_vec_zero();
        DG_EACH_ROW(row, rows) {
            float *to = c + row * stride + v * DG_LANES;
            dg_vec sum = dg_vec_fma(zero_point, dg_vec_broadcast(minus_totals[row]),
                                    dg_ivec_to_float(sums[row][v]));
            sum = dg_vec_mul(sum, dg_vec_broadcast(a_scales[row]));
            dg_vec_store(to, dg_vec_fma(sum, b_scale, dg_vec_load(to)));
        }
    }
}

DG_INLINE void add_step(const uint32_t *step, const uint8_t *table, const uint32_t *const *words,
                        int64_t index, bool in_int16, dg_row_sums *sums, int rows)
{
    DG_EACH_VECTOR(odd, 2) {
        dg_ivec weights[DG_TILE_VECTORS];

        DG_EACH_VECTOR(v, DG_TILE_VECTORS)
            weights[v] = dg_ivec_look_up(
                table, dg_ivec_load(step + v * DG_LANES) >> (int)(4 * odd) & 0x0f0f0f0f);
        dg_add_dots(words, index + odd, weights, in_int16, sums, rows);
    }
}

DG_INLINE void multiply_tile(struct tile *tile, bool in_int16, int rows)
{
    const dg_matmul_block *block = tile->block;
    const int64_t block_depth = block->block_depth, end = block->first + block->depth;
    const uint32_t *b = block->b.data, lift = tile->lift;
    const dg_prepared_row *a[DG_INT_TILE_ROWS];
    const uint32_t *words[DG_INT_TILE_ROWS];
    float *c = (float *)block->sums + tile->first_row * block->sums_stride;
    int64_t countdown = tile->prefetcher.countdown;

    DG_EACH_ROW(row, rows) {
        a[row] = dg_prepared_row_at(block, tile->first_row + row);
        words[row] = a[row]->words;
        if (!block->accumulate)
            memset(c + row * block->sums_stride, 0, DG_PANEL_WIDTH * sizeof *c);
    }
    for (int64_t k = block->first, i = k / block_depth; k < end; k += block_depth, i++) {
        int64_t index = i * words_per_block(block_depth), last = dg_min(k + block_depth, end);
        dg_row_sums sums[DG_INT_TILE_ROWS];

        DG_EACH_ROW(row, rows) {
            DG_EACH_VECTOR(v, DG_TILE_VECTORS)
                sums[row][v] = dg_ivec_broadcast(in_int16 ? 0 : -lift * a[row]->block_totals[i]);
        }
        for (int64_t step = k / DG_INT4_STEP; step * DG_INT4_STEP < last; step++, index += 2) {
            dg_prefetch_step(&tile->prefetcher, &countdown);
            add_step(b + step * DG_PANEL_WIDTH, tile->nibbles, words, index, in_int16, sums, rows);
        }
        DG_EACH_ROW(row, rows) {
            DG_EACH_VECTOR(v, DG_TILE_VECTORS) {
                if (in_int16)
                    sums[row][v] =
                        dg_svec_widen((dg_svec)sums[row][v]) - lift * a[row]->block_totals[i];
            }
        }
        add_scaled_block(block, a, i, sums, c, rows);
    }
    tile->prefetcher.countdown = countdown;
}

static __attribute__((noinline)) void multiply_any_tile(struct tile *tile, int rows)
{
    if (DG_DOT_MAY_SATURATE && tile->block->block_depth <= MAX_DEPTH_IN_INT16 &&
        tile->block->block_depth % DG_INT4_STEP == 0)
        DG_WITH_CONSTANT_ROWS(multiply_tile, rows, tile, true);
    else
        DG_WITH_CONSTANT_ROWS(multiply_tile, rows, tile, false);
}

/* ---- A block ---- */

/* Only CANN's form has them: its rows have a zero point, and its signed weights have none. */
static void add_outliers(const dg_matmul_block *block, int64_t row)
{
    const dg_prepared_row *a = dg_prepared_row_at(block, row);
    float *sums = (float *)block->sums + row * block->sums_stride;

    for (const dg_outlier *at = a->outliers; at < a->outliers + a->n_outliers; at++) {
        const uint32_t *step =
            (const uint32_t *)block->b.data + (size_t)(at->depth / DG_INT4_STEP) * DG_PANEL_WIDTH;
        const float *scales = block->scales + at->depth / block->block_depth * DG_PANEL_WIDTH;

        DG_EACH_VECTOR(v, DG_TILE_VECTORS) {
            dg_ivec codes = dg_ivec_load(step + v * DG_LANES) >> at->depth % DG_INT4_STEP * 4;
            dg_ivec products = (((codes & 0xf) ^ 8) - 8) * (uint32_t)at->value;
            dg_vec_store(sums + v * DG_LANES,
                         dg_vec_fma(dg_ivec_to_float(products), dg_vec_load(scales + v * DG_LANES),
                                    dg_vec_load(sums + v * DG_LANES)));
        }
    }
}

void DG_PER_EXTENSION(dg_multiply_int4)(const dg_matmul_block *block)
{
    const dg_dtype dtype = block->b.dtype;
    const dg_tiles tiles = dg_cut_into_tiles(block->rows, DG_INT_TILE_ROWS);
    int raised_by = !DG_DOT_IS_UNSIGNED       ? 0
                    : dtype == DG_FLOAT4_E2M1 ? 12
                    : dtype == DG_INT4        ? 8
                                              : 0;
    struct tile tile = {
        .block = block,
        .lift = (uint32_t)(raised_by + block->common_zero_point),
        .prefetcher = dg_plan_prefetch(block->upcoming, tiles.count * block->depth / DG_INT4_STEP),
    };

    for (uint32_t code = 0; code < sizeof tile.nibbles; code++)
        tile.nibbles[code] = (uint8_t)(whole_value(dtype, code) + raised_by);
    for (int64_t i = 0; i < tiles.count; i++) {
        int rows = tiles.least_rows + (i < tiles.n_taller);

        multiply_any_tile(&tile, rows);
        tile.first_row += rows;
    }
    if (!block->finish)
        return;
    for (int64_t row = 0; row < block->rows; row++)
        add_outliers(block, row);
    DG_PER_ISA(dg_finish_rows)(block, 0, block->rows);
}

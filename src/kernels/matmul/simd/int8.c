/* The register-blocked kernel for 8-bit integers. */
#include "kernels/matmul/simd/int8.h"

enum {
    LIFT = DG_DOT_IS_UNSIGNED ? 128 : 0,
    STEP_WORDS = DG_INT8_STEP / DG_WORD * DG_PANEL_WIDTH,
    MIN_ROWS_IN_INT16 = 8, /* to repay measuring the weights */
};

/* ---- One tile. `rows` is a constant, so that the sums stay in registers. ---- */

struct tile {
    const dg_matmul_block *block;
    int64_t first_step, end_step;
    int64_t first_row;
    dg_prefetcher prefetcher;
};

DG_INLINE void load_step(const dg_matmul_block *block, int64_t step, uint32_t flip,
                         dg_ivec *weights)
{
    DG_EACH_VECTOR(v, DG_TILE_VECTORS)
        weights[v] =
            dg_ivec_load((const uint32_t *)block->b.data + step * STEP_WORDS + v * DG_LANES) ^ flip;
}

#if defined(DG_SIMD_I8MM)

/* Each instruction multiplies two rows by two columns, over eight depths. */
DG_INLINE void add_steps(struct tile *tile, const uint32_t *const *words, dg_row_sums *sums,
                         int rows)
{
    enum { COLUMN_PAIRS = DG_PANEL_WIDTH / 2 };
    const uint32_t *b = tile->block->b.data;
    const uint32_t flip = dg_sign_flip(tile->block->b.dtype, false);
    int64_t countdown = tile->prefetcher.countdown;
    int32x4_t squares[DG_INT_TILE_ROWS / 2][COLUMN_PAIRS] = {0};

    for (int64_t step = tile->first_step; step < tile->end_step; step++) {
        int8x16_t a[DG_INT_TILE_ROWS / 2];

        dg_prefetch_step(&tile->prefetcher, &countdown);
        DG_EACH_ROW(pair, (rows + 1) / 2)
            a[pair] = vcombine_s8(
                vld1_s8((const int8_t *)(words[2 * pair] + 2 * step)),
                vld1_s8((const int8_t *)(words[dg_min(2 * pair + 1, rows - 1)] + 2 * step)));
        DG_EACH_ROW(i, COLUMN_PAIRS) {
            dg_ivec weights = dg_ivec_load(b + step * STEP_WORDS + i * DG_LANES) ^ flip;
            DG_EACH_ROW(pair, (rows + 1) / 2)
                squares[pair][i] = vmmlaq_s32(squares[pair][i], a[pair], (int8x16_t)weights);
        }
    }
    tile->prefetcher.countdown = countdown;
    DG_EACH_ROW(row, rows) {
        DG_EACH_VECTOR(v, DG_TILE_VECTORS) {
            int64x2_t left = (int64x2_t)squares[row / 2][2 * v];
            int64x2_t right = (int64x2_t)squares[row / 2][2 * v + 1];
            sums[row][v] += (dg_ivec)(row % 2 ? vzip2q_s64(left, right) : vzip1q_s64(left, right));
        }
    }
}

#else

DG_INLINE void add_steps(struct tile *tile, const uint32_t *const *words, dg_row_sums *sums,
                         int rows)
{
    const dg_matmul_block block = {.b = tile->block->b};
    const uint32_t flip = dg_sign_flip(block.b.dtype, DG_DOT_IS_UNSIGNED);
    int64_t countdown = tile->prefetcher.countdown;
    dg_ivec weights[DG_TILE_VECTORS];

    for (int64_t step = tile->first_step, end = tile->end_step; step < end; step++) {
        dg_prefetch_step(&tile->prefetcher, &countdown);
        load_step(&block, step, flip, weights);
        dg_add_dots(words, step, weights, false, sums, rows);
    }
    tile->prefetcher.countdown = countdown;
}

#endif

/* The sums of the other vectors are not stored, and so not computed. */
DG_INLINE void multiply_tile(struct tile *tile, int vectors, int rows)
{
    const dg_matmul_block *block = tile->block;
    const int64_t stride = block->sums_stride;
    uint32_t *c = (uint32_t *)block->sums + tile->first_row * stride;
    const uint32_t *words[DG_INT_TILE_ROWS];
    dg_row_sums sums[DG_INT_TILE_ROWS];

    DG_EACH_ROW(row, rows) {
        const dg_prepared_row *a = dg_prepared_row_at(block, tile->first_row + row);
        words[row] = a->words;
        DG_EACH_VECTOR(v, DG_TILE_VECTORS)
            sums[row][v] = block->accumulate ? dg_ivec_load(c + row * stride + v * DG_LANES)
                                             : dg_ivec_broadcast(-(uint32_t)LIFT * a->total);
    }
    add_steps(tile, words, sums, rows);
    DG_EACH_ROW(row, rows) {
        DG_EACH_VECTOR(v, vectors)
            dg_ivec_store(c + row * stride + v * DG_LANES, sums[row][v]);
    }
}

static __attribute__((noinline)) void multiply_any_tile(struct tile *tile, int rows)
{
    enum { HALF = DG_TILE_VECTORS / 2 };

    if (HALF > 1 && !DG_DOT_MAY_SATURATE && rows == DG_INT_TILE_ROWS &&
        tile->block->columns <= HALF * DG_LANES)
        multiply_tile(tile, HALF, DG_INT_TILE_ROWS);
    else
        DG_WITH_CONSTANT_ROWS(multiply_tile, rows, tile, DG_TILE_VECTORS);
}

/* ---- What the words lack, over the panel's whole depth ---- */

/* The word of each column that holds this depth. */
DG_INLINE void load_words(const dg_matmul_block *block, uint32_t depth, uint32_t flip,
                          dg_ivec *words)
{
#if defined(DG_SIMD_I8MM)
    const uint32_t *step =
        (const uint32_t *)block->b.data + (size_t)(depth / DG_INT8_STEP) * STEP_WORDS;

    DG_EACH_VECTOR(v, DG_TILE_VECTORS)
        words[v] = (dg_ivec)vld2q_u32(step + 2 * v * DG_LANES).val[depth / DG_WORD % 2] ^ flip;
#else
    load_step(block, depth / DG_WORD, flip, words);
#endif
}

static void add_outliers(const dg_matmul_block *block, const dg_prepared_row *a, uint32_t *c)
{
    const uint32_t flip = dg_sign_flip(block->b.dtype, true);
    dg_row_sums sums, words;

    DG_EACH_VECTOR(v, DG_TILE_VECTORS)
        sums[v] = dg_ivec_load(c + v * DG_LANES);
    for (const dg_outlier *at = a->outliers; at < a->outliers + a->n_outliers; at++) {
        load_words(block, at->depth, flip, words);
        DG_EACH_VECTOR(v, DG_TILE_VECTORS)
            sums[v] += ((words[v] >> at->depth % DG_WORD * 8 & 0xff) - 128) * (uint32_t)at->value;
    }
    DG_EACH_VECTOR(v, DG_TILE_VECTORS)
        dg_ivec_store(c + v * DG_LANES, sums[v]);
}

/* Two chains of sums, to hide their latency. */
static void sum_columns(const dg_matmul_block *block, int64_t depth, dg_row_sums totals)
{
    const uint32_t flip = dg_sign_flip(block->b.dtype, DG_DOT_IS_UNSIGNED);
    const uint32_t ones[] = {0x01010101, 0x01010101U >> (dg_round_up(depth, DG_WORD) - depth) * 8};
    dg_ivec weights[DG_TILE_VECTORS];
    dg_row_sums sums[2] = {0};
    int64_t last = (depth - 1) / DG_WORD, step = 0;

    for (; step + 2 <= last; step += 2) {
        DG_EACH_ROW(i, 2) {
            load_step(block, step + i, flip, weights);
            dg_add_dots((const uint32_t *[]){ones}, 0, weights, false, &sums[i], 1);
        }
    }
    for (; step <= last; step++) {
        load_step(block, step, flip, weights);
        dg_add_dots((const uint32_t *[]){ones}, step == last, weights, false, sums, 1);
    }
    DG_EACH_VECTOR(v, DG_TILE_VECTORS)
        totals[v] = sums[0][v] + sums[1][v] - (uint32_t)(LIFT * depth);
}

/* Of b's columns, once some row has needed them. */
struct totals {
    bool are_known;
    dg_row_sums sums;
};

static void finish_rows(const dg_matmul_block *block, int64_t first_row, int64_t rows,
                        struct totals *totals)
{
    for (int64_t row = first_row; row < first_row + rows; row++) {
        const dg_prepared_row *a = dg_prepared_row_at(block, row);
        uint32_t *sums = (uint32_t *)block->sums + row * block->sums_stride;

        if (a->n_outliers > 0)
            add_outliers(block, a, sums);
        if (a->offset == 0)
            continue;
        if (!totals->are_known)
            sum_columns(block, a->depth, totals->sums);
        totals->are_known = true;
        DG_EACH_VECTOR(v, DG_TILE_VECTORS)
            dg_ivec_store(sums + v * DG_LANES, dg_ivec_load(sums + v * DG_LANES) +
                                                   totals->sums[v] * (uint32_t)a->offset);
    }
    DG_PER_ISA(dg_finish_rows)(block, first_row, rows);
}

void DG_PER_EXTENSION(dg_multiply_int8)(const dg_matmul_block *block)
{
    struct totals totals = {0};

    if (DG_DOT_MAY_SATURATE && block->rows >= MIN_ROWS_IN_INT16 && block->depth > 0) {
        DG_PER_ISA(dg_multiply_in_int16)(block);
        if (block->finish)
            finish_rows(block, 0, block->rows, &totals);
        return;
    }

    const dg_tiles tiles = dg_cut_into_tiles(block->rows, DG_INT_TILE_ROWS);
    struct tile tile = {block, block->first / DG_INT8_STEP,
                        dg_ceil_div(block->first + block->depth, DG_INT8_STEP)};

    tile.prefetcher =
        dg_plan_prefetch(block->upcoming, tiles.count * (tile.end_step - tile.first_step));
    for (int64_t i = 0; i < tiles.count; i++) {
        int rows = tiles.least_rows + (i < tiles.n_taller);

        dg_prefetch_results(block, tile.first_row, rows);
        multiply_any_tile(&tile, rows);
        if (block->finish)
            finish_rows(block, tile.first_row, rows, &totals);
        tile.first_row += rows;
    }
}

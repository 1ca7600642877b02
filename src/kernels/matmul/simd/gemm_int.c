/* The register-blocked kernel of a matrix product in integers.
 *
 * Where the dot product wants its weights unsigned, they are raised by a constant as they are
 * loaded, and each sum starts at minus that constant times the row's total. */
#include "kernels/matmul/simd/gemm_int.h"

#include "kernels/matmul/simd/prefetch.h"

/* What the weights are raised by: no more than they need, so that 4-bit sums stay small. */
DG_INLINE uint32_t lift_of(dg_dtype dtype)
{
    if (!DG_DOT_IS_UNSIGNED || dtype == DG_UINT4)
        return 0;
    if (dtype == DG_FLOAT4_E2M1)
        return 12;
    return dtype == DG_INT4 ? 8 : 128;
}

/* Up to this depth, the halves of a sum hold products of int8 with raised 4-bit weights. */
enum { MAX_DEPTH_IN_HALVES = 32 };

/* ---- One tile. `rows` is a constant, so that the sums stay in registers. ---- */

struct tile {
    const dg_int_block *block;
    int64_t first_row;
    int rows;
    uint8_t nibbles[16]; /* the weight that each 4-bit code stands for, raised */
    dg_prefetcher prefetcher;
};

DG_INLINE void start_sums(const dg_int_row *const *a, int64_t run, uint32_t lift, dg_row_sums *sums,
                          int rows)
{
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++)
            sums[row][v] = dg_ivec_broadcast(-lift * a[row]->runs[run].total_of_quads);
    }
}

DG_INLINE void add_products(const uint32_t *const *quads, int64_t index, const dg_ivec *weights,
                            dg_row_sums *sums, int rows)
{
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
        dg_ivec quad = dg_ivec_broadcast(quads[row][index]);
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++)
            sums[row][v] = dg_ivec_dot(sums[row][v], weights[v], quad);
    }
}

DG_INLINE void load_bytes(const uint32_t *step, uint32_t flip, dg_ivec *weights)
{
#pragma GCC unroll 4
    for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
        weights[v] = dg_ivec_load(step + v * DG_LANES) ^ flip;
}

DG_INLINE void load_nibbles(const uint32_t *step, int shift, const uint8_t *table, dg_ivec *weights)
{
#pragma GCC unroll 4
    for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
        weights[v] =
            dg_ivec_look_up(table, dg_ivec_load(step + v * DG_LANES) >> shift & 0x0f0f0f0f);
}

DG_INLINE void add_to_c(dg_row_sums *sums, int rows, uint32_t *c, int64_t stride)
{
#pragma GCC unroll 8
    for (int64_t row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < DG_TILE_VECTORS; v++) {
            uint32_t *to = c + row * stride + v * DG_LANES;
            dg_ivec_store(to, dg_ivec_load(to) + sums[row][v]);
        }
    }
}

void DG_PER_DOT(dg_add_spills)(const dg_int_block *block, int64_t row, int64_t run)
{
    const dg_int_row *a = block->a[row];
    uint32_t flip = dg_sign_flip(block->shape->b_dtype, true);
    dg_ivec weights[DG_TILE_VECTORS];
    dg_row_sums sums[1];

#pragma GCC unroll 4
    for (int v = 0; v < DG_TILE_VECTORS; v++)
        sums[0][v] = dg_ivec_broadcast(128 * (a->runs[run].total_of_quads - a->runs[run].total));
    for (int64_t i = a->runs[run].first_spill; i < a->runs[run].end_spill; i++) {
        uint64_t depth = (uint64_t)(run * block->shape->run_depth) + a->spills[i].place;
        load_bytes((const uint32_t *)block->b + depth / DG_QUAD * DG_PANEL_WIDTH, flip, weights);
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++) {
            dg_ivec raised = weights[v] >> (uint32_t)(depth % DG_QUAD * 8) & 0xff;
            sums[0][v] += raised * (uint32_t)a->spills[i].value;
        }
    }
    add_to_c(sums, 1, (uint32_t *)block->c + row * block->c_stride, 0);
}

DG_INLINE void multiply_bytes(struct tile *tile, int64_t run, int rows)
{
    const dg_int_block *block = tile->block;
    const dg_int_shape *shape = block->shape;
    const dg_int_row *const *a = block->a + tile->first_row;
    const uint32_t *b = block->b;
    const uint32_t *quads[DG_INT_TILE_ROWS];
    uint32_t flip = dg_sign_flip(shape->b_dtype, DG_DOT_IS_UNSIGNED);
    int64_t end = dg_ceil_div(dg_min((run + 1) * shape->run_depth, shape->depth), DG_QUAD);
    int64_t countdown = tile->prefetcher.countdown;
    dg_ivec weights[DG_TILE_VECTORS];
    dg_row_sums sums[DG_INT_TILE_ROWS];

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++)
        quads[row] = a[row]->quads;
    start_sums(a, run, lift_of(DG_INT8), sums, rows);
    for (int64_t step = run * shape->run_depth / DG_QUAD; step < end; step++) {
        dg_prefetch_step(&tile->prefetcher, &countdown);
        load_bytes(b + step * DG_PANEL_WIDTH, flip, weights);
        add_products(quads, step, weights, sums, rows);
    }
    tile->prefetcher.countdown = countdown;

    uint32_t *c = (uint32_t *)block->c + tile->first_row * block->c_stride;
    add_to_c(sums, rows, c, block->c_stride);
    dg_add_any_spills(block, tile->first_row, rows, run);
}

/* A vector of columns at a time, for which b's terms are loaded once. */
DG_INLINE void add_scaled_run(const struct tile *tile, int64_t run, dg_row_sums *sums, int rows)
{
    const dg_int_block block = *tile->block;
    float *c = (float *)block.c + tile->first_row * block.c_stride;
    float a_scales[DG_INT_TILE_ROWS], minus_totals[DG_INT_TILE_ROWS];

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
        const dg_int_run *of_a = &block.a[tile->first_row + row]->runs[run];
        a_scales[row] = of_a->scale;
        minus_totals[row] = -(float)(int32_t)of_a->total;
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < DG_TILE_VECTORS; v++) {
        int64_t index = run * DG_PANEL_WIDTH + v * DG_LANES;
        dg_vec b_scales = dg_vec_load(block.b_scales + index);
        dg_vec zero_points =
            block.b_zero_points ? dg_vec_load(block.b_zero_points + index) : dg_vec_zero();
#pragma GCC unroll 8
        for (int64_t row = 0; row < rows; row++) {
            float *to = c + row * block.c_stride + v * DG_LANES;
            dg_vec sum = dg_vec_fma(zero_points, dg_vec_broadcast(minus_totals[row]),
                                    dg_ivec_to_float(sums[row][v]));
            sum = dg_vec_mul(sum, dg_vec_broadcast(a_scales[row]));
            dg_vec_store(to, dg_vec_fma(sum, b_scales, dg_vec_load(to)));
        }
    }
}

typedef dg_halves row_halves[DG_TILE_VECTORS];

DG_INLINE void add_to_halves(const uint32_t *const *quads, int64_t index, const dg_ivec *weights,
                             row_halves *halves, int rows)
{
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
        dg_ivec quad = dg_ivec_broadcast(quads[row][index]);
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++)
            halves[row][v] = dg_halves_dot(halves[row][v], weights[v], quad);
    }
}

DG_INLINE void join_halves(row_halves *halves, dg_row_sums *sums, int rows)
{
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++)
            sums[row][v] += dg_join_halves(halves[row][v]);
    }
}

DG_INLINE void multiply_nibbles(struct tile *tile, int rows, bool in_halves)
{
    const dg_int_block *block = tile->block;
    const dg_int_shape shape = *block->shape;
    const dg_int_row *const *a = block->a + tile->first_row;
    const uint32_t *b = block->b;
    const uint32_t *quads[DG_INT_TILE_ROWS];
    int64_t quads_per_run = 2 * dg_steps_per_run(&shape);
    int64_t countdown = tile->prefetcher.countdown;
    dg_ivec weights[DG_TILE_VECTORS];
    dg_row_sums sums[DG_INT_TILE_ROWS];

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++)
        quads[row] = a[row]->quads;
    for (int64_t run = block->first_run; run < block->end_run; run++) {
        int64_t end = dg_min((run + 1) * shape.run_depth, shape.depth);
        int64_t index = run * quads_per_run;
        row_halves halves[DG_INT_TILE_ROWS] = {0};

        if (!in_halves)
            start_sums(a, run, lift_of(shape.b_dtype), sums, rows);
        for (int64_t step = run * shape.run_depth / DG_OCTET; step * DG_OCTET < end; step++) {
            dg_prefetch_step(&tile->prefetcher, &countdown);
#pragma GCC unroll 2
            for (int shift = 0; shift < 8; shift += 4) {
                load_nibbles(b + step * DG_PANEL_WIDTH, shift, tile->nibbles, weights);
                if (in_halves)
                    add_to_halves(quads, index++, weights, halves, rows);
                else
                    add_products(quads, index++, weights, sums, rows);
            }
        }
        if (in_halves) {
            start_sums(a, run, lift_of(shape.b_dtype), sums, rows);
            join_halves(halves, sums, rows);
        }
        add_scaled_run(tile, run, sums, rows);
    }
    tile->prefetcher.countdown = countdown;
}

DG_INLINE void multiply_tile(struct tile *tile, int rows)
{
    const dg_int_block *block = tile->block;

    for (int row = 0; block->first_run == 0 && row < rows; row++) /* zero in either dtype */
        memset((float *)block->c + (tile->first_row + row) * block->c_stride, 0,
               DG_PANEL_WIDTH * sizeof(float));
    if (dg_has_byte_weights(block->shape)) {
        for (int64_t run = block->first_run; run < block->end_run; run++)
            multiply_bytes(tile, run, rows);
    } else if (DG_DOT_MAY_SATURATE && block->shape->run_depth <= MAX_DEPTH_IN_HALVES &&
               block->shape->run_depth % DG_OCTET == 0) {
        multiply_nibbles(tile, rows, true);
    } else {
        multiply_nibbles(tile, rows, false);
    }
}

static __attribute__((noinline)) void multiply_any_tile(struct tile *tile)
{
    if (tile->rows == DG_INT_TILE_ROWS)
        multiply_tile(tile, DG_INT_TILE_ROWS);
    else if (tile->rows == 1)
        multiply_tile(tile, 1);
    else if (tile->rows == 2)
        multiply_tile(tile, 2);
    else if (tile->rows == 3)
        multiply_tile(tile, 3);
    else if (DG_INT_TILE_ROWS > 4 && tile->rows == 4)
        multiply_tile(tile, 4);
    else
        multiply_tile(tile, DG_INT_TILE_ROWS - 1);
}

/* Rows are shared out evenly, as in the float product. */
static void multiply(const dg_int_block *block)
{
    const dg_int_shape *shape = block->shape;
    if (DG_DOT_MAY_SATURATE && shape->b_bound > 0 && block->rows > DG_INT_TILE_ROWS) {
        DG_PER_ISA(dg_multiply_in_halves)(block);
        return;
    }

    int64_t n_tiles = dg_ceil_div(block->rows, DG_INT_TILE_ROWS);
    int64_t depth = (block->end_run - block->first_run) * shape->run_depth;
    int64_t n_steps = depth / (dg_has_byte_weights(shape) ? DG_QUAD : DG_OCTET);
    struct tile tile = {
        .block = block,
        .prefetcher = dg_plan_prefetch(block->upcoming, block->rows, n_tiles * n_steps),
    };

    for (uint32_t code = 0; !dg_has_byte_weights(shape) && code < sizeof tile.nibbles; code++)
        tile.nibbles[code] =
            (uint8_t)(dg_whole_value(shape->b_dtype, code) + (int)lift_of(shape->b_dtype));
    for (int64_t i = 0; i < n_tiles; i++) {
        tile.rows = (int)(block->rows / n_tiles) + (i < block->rows % n_tiles);
        multiply_any_tile(&tile);
        tile.first_row += tile.rows;
    }
}

const dg_gemm_int_kernels DG_PER_DOT(dg_gemm_int_kernels) = {
    .row_bytes = DG_PER_DOT(dg_int_row_bytes),
    .prepare = DG_PER_DOT(dg_prepare_int_row),
    .weight_bound = DG_PER_DOT(dg_int_weight_bound),
    .multiply = multiply,
    .finish = DG_PER_ISA(dg_finish_sums),
    .unpack_terms = DG_PER_ISA(dg_unpack_terms),
    .widen = DG_PER_ISA(dg_widen_codes),
    .prepare_stream = DG_PER_ISA(dg_prepare_stream),
    .stream = DG_PER_ISA(dg_stream_codes),
};

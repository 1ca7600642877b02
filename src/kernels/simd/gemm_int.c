/* The register-blocked kernel of a matrix product in integers.
 *
 * Where the dot product wants its weights unsigned, they are raised by a constant as they are
 * loaded, and each sum starts at minus that constant times the row's total. */
#include "kernels/gemm_int_kernel.h"
#include "kernels/simd/gemm.h"
#include "kernels/simd/prefetch.h"
#include "kernels/simd/vec_int.h"
#include "tensor/narrow.h"

enum {
    QUAD = 4,
    OCTET = 8, /* the depths in a step of 4-bit elements */
    /* Unlike a float tile, this one leaves registers for products and constants. */
    TILE_ROWS = DG_VEC_REGISTERS == 32 ? 6 : 4,
};

/* float4_e2m1 is doubled, which makes it whole. */
static int8_t whole_value(dg_dtype dtype, uint32_t nibble)
{
    static const int8_t doubled_e2m1[16] = {0, 1,  2,  3,  4,  6,  8,  12,
                                            0, -1, -2, -3, -4, -6, -8, -12};
    return (int8_t)(dtype == DG_INT4 ? dg_int4_to_int(nibble) : doubled_e2m1[nibble]);
}

/* What the weights are raised by. */
DG_INLINE uint32_t lift_of(bool is_4bit)
{
    if (!DG_DOT_IS_UNSIGNED)
        return 0;
    return is_4bit ? 16 : 128;
}

/* ---- Rows of a ----
 *
 * For 4-bit b, each step has two quads: its even depths, then its odd ones. Each run has steps of
 * its own, with zeros for the depths that belong to its neighbours. */

static int64_t steps_per_run(const dg_int_shape *shape)
{
    return shape->run_depth / OCTET + (shape->run_depth % OCTET == 0 ? 0 : 2);
}

static int64_t count_quads(const dg_int_shape *shape)
{
    int64_t count = shape->b_dtype == DG_INT8 ? dg_ceil_div(shape->depth, QUAD)
                                              : 2 * shape->n_runs * steps_per_run(shape);
    return dg_round_up(count, DG_INT8_RUN_MULTIPLE / QUAD);
}

static int64_t row_bytes(const dg_int_shape *shape)
{
    int64_t n_quads = count_quads(shape);
    int64_t n_spills = DG_DOT_MAY_SATURATE && shape->b_dtype == DG_INT8 ? n_quads : 0;

    return (int64_t)(sizeof(dg_int_row) + n_quads * sizeof(uint32_t) +
                     shape->n_runs * sizeof(dg_int_run) + n_spills * sizeof(dg_int_spill));
}

/* Without its odd elements no quad saturates, nor do they alone. Quantised activations are mostly
 * small, so few quads spill, and the others take the processor's fastest multiplication. */
static void spill(dg_int_row *row, dg_int_run *run, int64_t first_step, unsigned lanes)
{
    const uint32_t odd_bytes = 0xff00ff00;

    for (; lanes != 0; lanes &= lanes - 1) {
        int64_t step = first_step + __builtin_ctz(lanes);
        row->spills[run->end_spill++] = (dg_int_spill){step, row->quads[step] & odd_bytes};
        row->quads[step] &= ~odd_bytes;
    }
}

static void prepare_for_int8(const dg_int_shape *shape, const void *elements, dg_int_row *row)
{
    int64_t n_quads = count_quads(shape);
    int64_t step = 0, n_spills = 0;

    memcpy(row->quads, elements, (size_t)shape->depth);
    memset((char *)row->quads + shape->depth, 0, (size_t)(n_quads * QUAD - shape->depth));
    for (int64_t i = 0; i < shape->n_runs; i++) {
        dg_int_run run = {.scale = 1, .first_spill = n_spills, .end_spill = n_spills};
        int64_t end = dg_min(step + shape->run_depth / QUAD, n_quads);
        dg_ivec totals = {0};

        for (; step < end; step += DG_LANES) {
            dg_ivec quads = dg_ivec_load(row->quads + step);
            totals = dg_ivec_dot(totals, dg_ivec_broadcast(0x01010101), quads);
            if (DG_DOT_MAY_SATURATE)
                spill(row, &run, step, dg_ivec_saturating(quads));
        }
        for (int lane = 0; lane < DG_LANES; lane++)
            run.total += totals[lane];
        row->runs[i] = run;
        n_spills = run.end_spill;
    }
}

DG_INLINE void prepare_runs(const dg_int_shape *shape, const void *elements, dg_int_row *row,
                            bool is_e2m1)
{
    int64_t run_bytes = steps_per_run(shape) * OCTET;

    memset(row->quads, 0, (size_t)(shape->n_runs * run_bytes));
    for (int64_t run = 0; run < shape->n_runs; run++) {
        int64_t begin = run * shape->run_depth;
        int64_t end = dg_min(begin + shape->run_depth, shape->depth);
        int8_t *bytes = (int8_t *)row->quads + run * run_bytes;
        uint32_t total = 0;

        for (int64_t k = begin; k < end; k++) {
            int value = is_e2m1 ? whole_value(DG_FLOAT4_E2M1, dg_load_nibble(elements, k))
                                : ((const int8_t *)elements)[k];
            uint64_t place = (uint64_t)(k - begin / OCTET * OCTET);
            bytes[place / OCTET * OCTET + place % 2 * QUAD + place % OCTET / 2] = (int8_t)value;
            total += (uint32_t)value;
        }
        row->runs[run] = (dg_int_run){total, is_e2m1 ? 0.25F : 1}; /* both sides are doubled */
    }
}

static void prepare(const dg_int_shape *shape, const void *elements, dg_int_row *row)
{
    *row = (dg_int_row){.runs = (dg_int_run *)(row + 1)};
    row->quads = (uint32_t *)(row->runs + shape->n_runs);
    row->spills = (dg_int_spill *)(row->quads + count_quads(shape));

    if (shape->n_runs == 0)
        return;
    if (shape->b_dtype == DG_INT8)
        prepare_for_int8(shape, elements, row);
    else if (shape->b_dtype == DG_INT4)
        prepare_runs(shape, elements, row, false);
    else
        prepare_runs(shape, elements, row, true);
}

/* ---- One tile. `rows` is a constant, so that the sums stay in registers. ---- */

struct tile {
    const dg_int_block *block;
    int64_t first_row;
    int rows;
    uint8_t nibbles[16]; /* the weight that each 4-bit code stands for, raised */
    dg_prefetcher prefetcher;
};

typedef dg_ivec row_sums[DG_TILE_VECTORS];

DG_INLINE void start_sums(const dg_int_row *const *a, int64_t run, uint32_t lift, row_sums *sums,
                          int rows)
{
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++)
            sums[row][v] = dg_ivec_broadcast(-lift * a[row]->runs[run].total);
    }
}

DG_INLINE void add_products(const uint32_t *const *quads, int64_t index, const dg_ivec *weights,
                            row_sums *sums, int rows)
{
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
        dg_ivec quad = dg_ivec_broadcast(quads[row][index]);
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++)
            sums[row][v] = dg_ivec_dot(sums[row][v], weights[v], quad);
    }
}

DG_INLINE void load_bytes(const uint32_t *step, dg_ivec *weights)
{
#pragma GCC unroll 4
    for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
        weights[v] = dg_ivec_load(step + v * DG_LANES) ^ lift_of(false) * 0x01010101;
}

DG_INLINE void load_nibbles(const uint32_t *step, int shift, const uint8_t *table, dg_ivec *weights)
{
#pragma GCC unroll 4
    for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
        weights[v] =
            dg_ivec_look_up(table, dg_ivec_load(step + v * DG_LANES) >> shift & 0x0f0f0f0f);
}

DG_INLINE void add_to_c(row_sums *sums, int rows, uint32_t *c, int64_t stride)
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

static __attribute__((noinline)) void add_spills(const dg_int_row *row, int64_t run,
                                                 const uint32_t *b, uint32_t *c)
{
    dg_ivec weights[DG_TILE_VECTORS];
    row_sums sums[1] = {0};

    for (int64_t i = row->runs[run].first_spill; i < row->runs[run].end_spill; i++) {
        const uint32_t *quad = &row->spills[i].quad;
        load_bytes(b + row->spills[i].step * DG_PANEL_WIDTH, weights);
        add_products(&quad, 0, weights, sums, 1);
    }
    add_to_c(sums, 1, c, 0);
}

DG_INLINE void multiply_bytes(struct tile *tile, int64_t run, int rows)
{
    const dg_int_block *block = tile->block;
    const dg_int_shape *shape = block->shape;
    const dg_int_row *const *a = block->a + tile->first_row;
    const uint32_t *b = block->b;
    const uint32_t *quads[TILE_ROWS];
    int64_t end = dg_ceil_div(dg_min((run + 1) * shape->run_depth, shape->depth), QUAD);
    int64_t countdown = tile->prefetcher.countdown;
    dg_ivec weights[DG_TILE_VECTORS];
    row_sums sums[TILE_ROWS];

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++)
        quads[row] = a[row]->quads;
    start_sums(a, run, lift_of(false), sums, rows);
    for (int64_t step = run * shape->run_depth / QUAD; step < end; step++) {
        dg_prefetch_step(&tile->prefetcher, &countdown);
        load_bytes(b + step * DG_PANEL_WIDTH, weights);
        add_products(quads, step, weights, sums, rows);
    }
    tile->prefetcher.countdown = countdown;

    uint32_t *c = (uint32_t *)block->c + tile->first_row * block->c_stride;
    add_to_c(sums, rows, c, block->c_stride);
    for (int64_t row = 0; DG_DOT_MAY_SATURATE && row < rows; row++)
        add_spills(a[row], run, b, c + row * block->c_stride);
}

DG_INLINE void add_scaled_run(const struct tile *tile, int64_t run, row_sums *sums, int rows)
{
    const dg_int_block *block = tile->block;
    const float *b_scales = block->b_scales + run * DG_PANEL_WIDTH;

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
        float *c = (float *)block->c + (tile->first_row + row) * block->c_stride;
        dg_vec a_scale = dg_vec_broadcast(block->a[tile->first_row + row]->runs[run].scale);
#pragma GCC unroll 4
        for (int64_t v = 0; v < DG_TILE_VECTORS; v++) {
            dg_vec sum = dg_vec_mul(dg_ivec_to_float(sums[row][v]), a_scale);
            dg_vec b_scale = dg_vec_load(b_scales + v * DG_LANES);
            dg_vec_store(c + v * DG_LANES, dg_vec_fma(sum, b_scale, dg_vec_load(c + v * DG_LANES)));
        }
    }
}

DG_INLINE void multiply_nibbles(struct tile *tile, int rows)
{
    const dg_int_block *block = tile->block;
    const dg_int_shape shape = *block->shape;
    const dg_int_row *const *a = block->a + tile->first_row;
    const uint32_t *b = block->b;
    const uint32_t *quads[TILE_ROWS];
    int64_t quads_per_run = 2 * steps_per_run(&shape);
    int64_t countdown = tile->prefetcher.countdown;
    dg_ivec weights[DG_TILE_VECTORS];
    row_sums sums[TILE_ROWS];

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++)
        quads[row] = a[row]->quads;
    for (int64_t run = block->first_run; run < block->end_run; run++) {
        int64_t end = dg_min((run + 1) * shape.run_depth, shape.depth);
        int64_t index = run * quads_per_run;

        start_sums(a, run, lift_of(true), sums, rows);
        for (int64_t step = run * shape.run_depth / OCTET; step * OCTET < end; step++) {
            dg_prefetch_step(&tile->prefetcher, &countdown);
            load_nibbles(b + step * DG_PANEL_WIDTH, 0, tile->nibbles, weights);
            add_products(quads, index++, weights, sums, rows);
            load_nibbles(b + step * DG_PANEL_WIDTH, 4, tile->nibbles, weights);
            add_products(quads, index++, weights, sums, rows);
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
    if (block->shape->b_dtype != DG_INT8) {
        multiply_nibbles(tile, rows);
        return;
    }
    for (int64_t run = block->first_run; run < block->end_run; run++)
        multiply_bytes(tile, run, rows);
}

static __attribute__((noinline)) void multiply_any_tile(struct tile *tile)
{
    if (tile->rows == TILE_ROWS)
        multiply_tile(tile, TILE_ROWS);
    else if (tile->rows == 1)
        multiply_tile(tile, 1);
    else if (tile->rows == 2)
        multiply_tile(tile, 2);
    else if (tile->rows == 3)
        multiply_tile(tile, 3);
    else if (TILE_ROWS > 4 && tile->rows == 4)
        multiply_tile(tile, 4);
    else
        multiply_tile(tile, TILE_ROWS - 1);
}

/* Rows are shared out evenly, as in the float product. */
static void multiply(const dg_int_block *block)
{
    dg_dtype dtype = block->shape->b_dtype;
    int64_t n_tiles = dg_ceil_div(block->rows, TILE_ROWS);
    int64_t depth = (block->end_run - block->first_run) * block->shape->run_depth;
    int64_t n_steps = depth / (dtype == DG_INT8 ? QUAD : OCTET);
    struct tile tile = {
        .block = block,
        .prefetcher = dg_plan_prefetch(block->upcoming, block->rows, n_tiles * n_steps),
    };

    for (uint32_t code = 0; dtype != DG_INT8 && code < sizeof tile.nibbles; code++)
        tile.nibbles[code] = (uint8_t)(whole_value(dtype, code) + (int)lift_of(true));
    for (int64_t i = 0; i < n_tiles; i++) {
        tile.rows = (int)(block->rows / n_tiles) + (i < block->rows % n_tiles);
        multiply_any_tile(&tile);
        tile.first_row += tile.rows;
    }
}

const dg_gemm_int_kernels DG_PER_DOT(dg_gemm_int_kernels) = {
    .row_bytes = row_bytes,
    .prepare = prepare,
    .multiply = multiply,
};

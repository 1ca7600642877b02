/* The 8-bit product on x86 without VNNI, in two instructions for each quad instead of three.
 *
 * The multiplication gives each column two sums of 16 bits, its *halves*, and widening them is the
 * third instruction. Here they are widened only once in a *group* of eight steps. In between they
 * may wrap around: they come out right if the true sum fits. By Cauchy and Schwarz it does if the
 * sums of squares of both factors are small enough, which is checked for a against a bound on b.
 * A *loud* group, which fails the check, is summed in 32 bits. So the result is always exact. */
#include "kernels/matmul/simd/gemm_int.h"

#include "kernels/matmul/simd/prefetch.h"

#if defined(DG_SIMD_AVX512) || defined(DG_SIMD_AVX2)

/* ---- Rows of a ---- */

/* Gives the first lane of each group the sums over the group's lanes, which stop at UINT16_MAX. */
DG_INLINE dg_ivec add_over_groups(dg_halves x)
{
    dg_x86_ivec sums = (dg_x86_ivec)x;

    sums = DG_X86(adds_epu16)(sums, DG_X86(shuffle_epi32)(sums, _MM_SHUFFLE(2, 3, 0, 1)));
    sums = DG_X86(adds_epu16)(sums, DG_X86(shuffle_epi32)(sums, _MM_SHUFFLE(1, 0, 3, 2)));
#if defined(DG_SIMD_AVX512)
    dg_x86_ivec swapped = _mm512_shuffle_i32x4(sums, sums, _MM_SHUFFLE(2, 3, 0, 1));
#else
    dg_x86_ivec swapped = _mm256_permute2x128_si256(sums, sums, 1);
#endif
    return (dg_ivec)DG_X86(adds_epu16)(sums, swapped);
}

/* Each square is negated, because -128 is an int8 and 128 is not. */
DG_INLINE dg_halves square_pairs(dg_ivec quads)
{
    dg_x86_ivec magnitudes = DG_X86(abs_epi8)((dg_x86_ivec)quads);
    dg_x86_ivec negated = DG_X86(sub_epi8)(DG_X86(set1_epi8)(0), magnitudes);
    return -dg_halves_dot((dg_halves){0}, (dg_ivec)magnitudes, (dg_ivec)negated);
}

void DG_PER_ISA(dg_measure_groups)(const dg_int_shape *shape, dg_int_row *row)
{
    const uint16_t limit =
        (uint16_t)dg_min((int64_t)INT16_MAX * INT16_MAX / shape->b_bound, UINT16_MAX - 1);
    const int64_t run_steps = shape->run_depth / DG_QUAD;
    const int64_t n_steps = dg_ceil_div(shape->depth, DG_QUAD);

    for (int64_t run = 0; run < shape->n_runs; run++) {
        int64_t first = run * run_steps, end = dg_min(first + run_steps, n_steps);

        for (int64_t step = first; step < end; step += DG_LANES) {
            dg_ivec quads = dg_ivec_load(row->quads + step);
            dg_halves raised =
                dg_halves_dot((dg_halves){0}, quads ^ 0x80808080, dg_ivec_broadcast(0x01010101));
            dg_halves lacking = 128 * DG_GROUP_DEPTH / 2 - (dg_halves)add_over_groups(raised);
            dg_ivec in_halves = (dg_ivec)(lacking * 128), whole = dg_join_halves(lacking) * 128;
            unsigned loud =
                dg_ivec_nonzero((dg_ivec)((dg_halves)add_over_groups(square_pairs(quads)) > limit));
#pragma GCC unroll 2
            for (int lane = 0; lane < DG_LANES; lane += DG_GROUP_STEPS) {
                row->groups[(step + lane) / DG_GROUP_STEPS] =
                    (dg_int_group){in_halves[lane], whole[lane]};
                row->runs[run].loud_groups |= (loud >> lane & 1)
                                              << (step + lane - first) / DG_GROUP_STEPS;
            }
        }
    }
}

/* ---- One tile, through one run. `rows` is a constant, so that the sums stay in registers. ---- */

/* Each sum takes two registers: one for its halves. */
enum {
    TILE_ROWS = DG_VEC_REGISTERS == 32 ? 6 : 2,
    TILE_VECTORS = 2,
    TILE_WIDTH = TILE_VECTORS * DG_LANES,
    LINES_PER_GROUP = 3,
};

typedef dg_ivec row_sums[TILE_VECTORS];

struct tile {
    const dg_int_block *block;
    int64_t run, n_groups;
    const uint32_t *b; /* the run's part of the panel, raised */
    int64_t first_row, first_column;
    uintptr_t upcoming, advance; /* what each group prefetches, and the bytes to the next's */
};

/* Where a tile's rows are in the run. */
struct rows {
    const uint32_t *quads[TILE_ROWS];
    const dg_int_group *groups[TILE_ROWS];
};

/* Short of registers, the compiler would load a vector anew for each row, and regroup the chains of
 * additions. It can do neither to a value that has passed through here. */
DG_INLINE dg_halves pinned(dg_halves x)
{
    __asm__("" : "+v"(x));
    return x;
}

DG_INLINE void add_quiet_group(const struct rows *at, const uint32_t *b, int64_t group,
                               row_sums *sums, int rows)
{
    dg_halves partial[TILE_ROWS][TILE_VECTORS];

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int v = 0; v < TILE_VECTORS; v++)
            partial[row][v] = (dg_halves)dg_ivec_broadcast(at->groups[row][group].halves);
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < DG_GROUP_STEPS; i++) {
        int64_t step = group * DG_GROUP_STEPS + i;
#pragma GCC unroll 4
        for (int64_t v = 0; v < TILE_VECTORS; v++) {
            dg_halves weights =
                pinned((dg_halves)dg_ivec_load(b + step * TILE_WIDTH + v * DG_LANES));
#pragma GCC unroll 8
            for (int row = 0; row < rows; row++) {
                dg_ivec quad = dg_ivec_broadcast(at->quads[row][step]);
                partial[row][v] = pinned(dg_halves_dot(partial[row][v], (dg_ivec)weights, quad));
            }
        }
    }
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int v = 0; v < TILE_VECTORS; v++)
            sums[row][v] += dg_join_halves(partial[row][v]);
    }
}

DG_INLINE void add_loud_group(const struct rows *at, const uint32_t *b, int64_t group,
                              row_sums *sums, int rows)
{
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int v = 0; v < TILE_VECTORS; v++)
            sums[row][v] += at->groups[row][group].whole;
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < DG_GROUP_STEPS; i++) {
        int64_t step = group * DG_GROUP_STEPS + i;
#pragma GCC unroll 4
        for (int64_t v = 0; v < TILE_VECTORS; v++) {
            dg_halves weights =
                pinned((dg_halves)dg_ivec_load(b + step * TILE_WIDTH + v * DG_LANES));
#pragma GCC unroll 8
            for (int row = 0; row < rows; row++) {
                dg_ivec quad = dg_ivec_broadcast(at->quads[row][step]);
                sums[row][v] =
                    (dg_ivec)pinned((dg_halves)dg_ivec_dot(sums[row][v], (dg_ivec)weights, quad));
            }
        }
    }
}

DG_INLINE void multiply_tile(struct tile *tile, int rows)
{
    const dg_int_block *block = tile->block;
    const uint64_t first_group = (uint64_t)(tile->run * block->shape->run_depth) / DG_GROUP_DEPTH;
    const int64_t c_stride = block->c_stride;
    uint32_t *c = (uint32_t *)block->c + tile->first_row * c_stride + tile->first_column;
    uint32_t loud = 0;
    struct rows at;
    row_sums sums[TILE_ROWS];

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
        const dg_int_row *a = block->a[tile->first_row + row];
        at.quads[row] = a->quads + first_group * DG_GROUP_STEPS;
        at.groups[row] = a->groups + first_group;
        loud |= a->runs[tile->run].loud_groups;
#pragma GCC unroll 4
        for (int64_t v = 0; v < TILE_VECTORS; v++)
            sums[row][v] =
                tile->run == 0 ? (dg_ivec){0} : dg_ivec_load(c + row * c_stride + v * DG_LANES);
    }
    for (int64_t group = 0; group < tile->n_groups; group++) {
#pragma GCC unroll 4
        for (uintptr_t i = 0; i < LINES_PER_GROUP; i++)
            __builtin_prefetch(dg_address(tile->upcoming + i * DG_CACHE_LINE), 0, 2);
        tile->upcoming += tile->advance;
        if (loud >> group & 1)
            add_loud_group(&at, tile->b, group, sums, rows);
        else
            add_quiet_group(&at, tile->b, group, sums, rows);
    }
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int64_t v = 0; v < TILE_VECTORS; v++)
            dg_ivec_store(c + row * c_stride + v * DG_LANES, sums[row][v]);
    }
    tile->first_row += rows;
}

static void multiply_tiles(struct tile *tile)
{
    while (tile->block->rows - tile->first_row >= TILE_ROWS)
        multiply_tile(tile, TILE_ROWS);
    while (tile->block->rows - tile->first_row >= 2)
        multiply_tile(tile, 2);
    if (tile->first_row < tile->block->rows)
        multiply_tile(tile, 1);
}

/* A tile's width of these steps, filled up to whole groups. */
static void raise_weights(const uint32_t *b, int64_t n_steps, uint32_t flip, uint32_t *raised)
{
    int64_t n_lacking = dg_round_up(n_steps, DG_GROUP_STEPS) - n_steps;

    for (int64_t step = 0; step < n_steps; step++) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < TILE_WIDTH; i += DG_LANES)
            dg_ivec_store(raised + step * TILE_WIDTH + i,
                          dg_ivec_load(b + step * DG_PANEL_WIDTH + i) ^ flip);
    }
    memset(raised + n_steps * TILE_WIDTH, 0, (size_t)n_lacking * TILE_WIDTH * sizeof *raised);
}

/* The weights are raised once for all rows, into a buffer that stays in the first cache. */
void DG_PER_ISA(dg_multiply_in_halves)(const dg_int_block *block)
{
    _Alignas(DG_CACHE_LINE) uint32_t raised[DG_MAX_BOUNDED_RUN / DG_QUAD * TILE_WIDTH];
    const dg_int_shape *shape = block->shape;
    const uint32_t flip = dg_sign_flip(shape->b_dtype, true);
    const int64_t n_groups = (block->end_run - block->first_run) * shape->run_depth /
                             DG_GROUP_DEPTH * dg_ceil_div(block->rows, TILE_ROWS) *
                             (DG_PANEL_WIDTH / TILE_WIDTH);
    struct tile tile = {
        .block = block,
        .b = raised,
        .upcoming = (uintptr_t)block->upcoming.data,
        .advance = dg_min(dg_ceil_div(block->upcoming.rows * block->upcoming.row_bytes, n_groups),
                          (int64_t)LINES_PER_GROUP * DG_CACHE_LINE),
    };

    for (tile.run = block->first_run; tile.run < block->end_run; tile.run++) {
        int64_t first = tile.run * shape->run_depth;
        int64_t n_steps = dg_ceil_div(dg_min(shape->run_depth, shape->depth - first), DG_QUAD);
        const uint32_t *b = (const uint32_t *)block->b + first / DG_QUAD * DG_PANEL_WIDTH;

        tile.n_groups = dg_ceil_div(n_steps, DG_GROUP_STEPS);
        for (tile.first_column = 0; tile.first_column < DG_PANEL_WIDTH;
             tile.first_column += TILE_WIDTH) {
            raise_weights(b + tile.first_column, n_steps, flip, raised);
            tile.first_row = 0;
            multiply_tiles(&tile);
        }
        dg_add_any_spills(block, 0, (int)block->rows, tile.run);
    }
}

#endif

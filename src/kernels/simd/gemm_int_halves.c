/* The 8-bit product on x86 without VNNI, in two instructions for each quad instead of three.
 *
 * The multiplication gives each column two sums of 16 bits, its *halves*, and widening them is the
 * third instruction. Here they are widened only once in a *group* of eight steps. In between they
 * may wrap around: they come out right if the true sum fits. By Cauchy and Schwarz it does if the
 * sums of squares of both factors are small enough, which is checked for a against a bound on b.
 * A *loud* group, which fails the check, is summed in 32 bits. So the result is always exact. */
#include "kernels/simd/gemm_int.h"

#include "kernels/simd/prefetch.h"

#if defined(DG_SIMD_AVX512) || defined(DG_SIMD_AVX2)

typedef uint16_t halves __attribute__((vector_size(sizeof(dg_ivec))));

#if defined(DG_SIMD_AVX512)
#define X86(name) _mm512_##name
typedef __m512i native;
#else
#define X86(name) _mm256_##name
typedef __m256i native;
#endif

DG_INLINE halves multiply_pairs(dg_ivec unsigned_bytes, dg_ivec signed_bytes)
{
    return (halves)X86(maddubs_epi16)((native)unsigned_bytes, (native)signed_bytes);
}

DG_INLINE dg_ivec join_halves(halves x)
{
    return (dg_ivec)X86(madd_epi16)((native)x, X86(set1_epi16)(1));
}

/* ---- Rows of a ---- */

/* Gives the first lane of each group the sums over the group's lanes, which stop at UINT16_MAX. */
DG_INLINE dg_ivec add_over_groups(halves x)
{
    native sums = (native)x;

    sums = X86(adds_epu16)(sums, X86(shuffle_epi32)(sums, _MM_SHUFFLE(2, 3, 0, 1)));
    sums = X86(adds_epu16)(sums, X86(shuffle_epi32)(sums, _MM_SHUFFLE(1, 0, 3, 2)));
#if defined(DG_SIMD_AVX512)
    native swapped = _mm512_shuffle_i32x4(sums, sums, _MM_SHUFFLE(2, 3, 0, 1));
#else
    native swapped = _mm256_permute2x128_si256(sums, sums, 1);
#endif
    return (dg_ivec)X86(adds_epu16)(sums, swapped);
}

/* Each square is negated, because -128 is an int8 and 128 is not. */
DG_INLINE halves square_pairs(dg_ivec quads)
{
    native magnitudes = X86(abs_epi8)((native)quads);
    native negated = X86(sub_epi8)(X86(set1_epi8)(0), magnitudes);
    return -multiply_pairs((dg_ivec)magnitudes, (dg_ivec)negated);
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
            halves raised = multiply_pairs(quads ^ 0x80808080, dg_ivec_broadcast(0x01010101));
            halves lacking = 128 * DG_GROUP_DEPTH / 2 - (halves)add_over_groups(raised);
            dg_ivec in_halves = (dg_ivec)(lacking * 128), whole = join_halves(lacking) * 128;
            unsigned loud =
                dg_ivec_nonzero((dg_ivec)((halves)add_over_groups(square_pairs(quads)) > limit));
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

struct tile {
    const dg_int_block *block;
    int64_t run, n_groups;
    const uint32_t *b; /* the run's part of the panel, raised */
    int64_t first_row;
    uintptr_t upcoming; /* the next line to prefetch */
    int64_t lines_per_group;
};

/* Where a tile's rows are in the run. */
struct rows {
    const uint32_t *quads[DG_INT_TILE_ROWS];
    const dg_int_group *groups[DG_INT_TILE_ROWS];
    uint32_t *c;
    int64_t c_stride;
};

DG_INLINE void add_vector_to_c(const struct rows *at, int64_t row, int64_t v, dg_ivec sums)
{
    uint32_t *c = at->c + row * at->c_stride + v * DG_LANES;
    dg_ivec_store(c, dg_ivec_load(c) + sums);
}

DG_INLINE void add_quiet_group(const struct rows *at, const uint32_t *b, int64_t group, int rows)
{
    halves sums[DG_INT_TILE_ROWS][DG_TILE_VECTORS];

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++)
            sums[row][v] = (halves)dg_ivec_broadcast(at->groups[row][group].halves);
    }
#pragma GCC unroll 1
    for (int64_t step = group * DG_GROUP_STEPS; step < (group + 1) * DG_GROUP_STEPS; step++) {
#pragma GCC unroll 8
        for (int row = 0; row < rows; row++) {
            dg_ivec quad = dg_ivec_broadcast(at->quads[row][step]);
#pragma GCC unroll 4
            for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
                sums[row][v] +=
                    multiply_pairs(dg_ivec_load(b + step * DG_PANEL_WIDTH + v * DG_LANES), quad);
        }
    }
#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++)
            add_vector_to_c(at, row, v, join_halves(sums[row][v]));
    }
}

DG_INLINE void add_loud_group(const struct rows *at, const uint32_t *b, int64_t group, int rows)
{
#pragma GCC unroll 1
    for (int row = 0; row < rows; row++) {
        dg_row_sums sums;
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++)
            sums[v] = dg_ivec_broadcast(at->groups[row][group].whole);
#pragma GCC unroll 1
        for (int64_t step = group * DG_GROUP_STEPS; step < (group + 1) * DG_GROUP_STEPS; step++) {
            dg_ivec quad = dg_ivec_broadcast(at->quads[row][step]);
#pragma GCC unroll 4
            for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
                sums[v] = dg_ivec_dot(sums[v],
                                      dg_ivec_load(b + step * DG_PANEL_WIDTH + v * DG_LANES), quad);
        }
#pragma GCC unroll 4
        for (int v = 0; v < DG_TILE_VECTORS; v++)
            add_vector_to_c(at, row, v, sums[v]);
    }
}

DG_INLINE void multiply_tile(struct tile *tile, int rows)
{
    const dg_int_block *block = tile->block;
    const int64_t first_step = tile->run * block->shape->run_depth / DG_QUAD;
    struct rows at = {
        .c = (uint32_t *)block->c + tile->first_row * block->c_stride,
        .c_stride = block->c_stride,
    };
    uint32_t loud = 0;

#pragma GCC unroll 8
    for (int row = 0; row < rows; row++) {
        const dg_int_row *a = block->a[tile->first_row + row];
        at.quads[row] = a->quads + first_step;
        at.groups[row] = a->groups + first_step / DG_GROUP_STEPS;
        loud |= a->runs[tile->run].loud_groups;
        if (tile->run == 0)
            memset(at.c + row * at.c_stride, 0, DG_PANEL_WIDTH * sizeof *at.c);
    }
    for (int64_t group = 0; group < tile->n_groups; group++) {
        for (int64_t i = 0; i < tile->lines_per_group; i++, tile->upcoming += DG_CACHE_LINE)
            __builtin_prefetch(dg_address(tile->upcoming), 0, 2);
        if (loud >> group & 1)
            add_loud_group(&at, tile->b, group, rows);
        else
            add_quiet_group(&at, tile->b, group, rows);
    }
    dg_add_any_spills(block, tile->first_row, rows, tile->run);
    tile->first_row += rows;
}

/* The rows that do not fill a tile go in twos, and the last alone. */
static void multiply_tiles(struct tile *tile)
{
    while (tile->block->rows - tile->first_row >= DG_INT_TILE_ROWS)
        multiply_tile(tile, DG_INT_TILE_ROWS);
    while (tile->block->rows - tile->first_row >= 2)
        multiply_tile(tile, 2);
    if (tile->first_row < tile->block->rows)
        multiply_tile(tile, 1);
}

/* Each run of the panel is raised once, into a buffer that stays in the first cache. */
void DG_PER_ISA(dg_multiply_in_halves)(const dg_int_block *block)
{
    _Alignas(DG_CACHE_LINE) uint32_t raised[DG_MAX_BOUNDED_RUN / DG_QUAD * DG_PANEL_WIDTH];
    const dg_int_shape *shape = block->shape;
    const uint32_t flip = dg_sign_flip(shape->b_dtype, true);
    const int64_t n_lines = block->upcoming.rows * block->upcoming.row_bytes / DG_CACHE_LINE;
    const int64_t n_groups = (block->end_run - block->first_run) * shape->run_depth /
                             DG_GROUP_DEPTH * dg_ceil_div(block->rows, DG_INT_TILE_ROWS);
    struct tile tile = {
        .block = block,
        .b = raised,
        .upcoming = (uintptr_t)block->upcoming.data,
        .lines_per_group = dg_ceil_div(n_lines, n_groups),
    };

    for (tile.run = block->first_run; tile.run < block->end_run; tile.run++) {
        int64_t first = tile.run * shape->run_depth;
        int64_t n_steps = dg_ceil_div(dg_min(shape->run_depth, shape->depth - first), DG_QUAD);
        const uint32_t *b = (const uint32_t *)block->b + first / DG_QUAD * DG_PANEL_WIDTH;

        tile.first_row = 0;
        tile.n_groups = dg_ceil_div(n_steps, DG_GROUP_STEPS);
        for (int64_t i = 0; i < n_steps * DG_PANEL_WIDTH; i += DG_LANES)
            dg_ivec_store(raised + i, dg_ivec_load(b + i) ^ flip);
        memset(raised + n_steps * DG_PANEL_WIDTH, 0,
               (size_t)(tile.n_groups * DG_GROUP_STEPS - n_steps) * DG_PANEL_WIDTH * sizeof *b);
        multiply_tiles(&tile);
    }
}

#endif

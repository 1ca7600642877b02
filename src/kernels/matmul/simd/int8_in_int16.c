/* The 8-bit product on x86 without VNNI, in two instructions for each word instead of three.
 *
 * The multiplication gives each column two sums of 16 bits, and widening them is the third
 * instruction. Here they are widened only once in a group of eight steps. In between they may wrap
 * around: they come out right if the true sum fits. By Cauchy and Schwarz it does if the sums of
 * squares of both factors are small enough. A group that fails this check is summed in 32 bits, so
 * the result is always exact. */
#include "kernels/matmul/simd/int8.h"

#if defined(DG_SIMD_AVX512) || defined(DG_SIMD_AVX2)

/* ---- Rows of a ---- */

/* Gives the first lane of each group the sums over the group's lanes, which stop at UINT16_MAX. */
DG_INLINE dg_ivec add_over_groups(dg_svec x)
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
DG_INLINE dg_svec square_pairs(dg_ivec words)
{
    dg_x86_ivec magnitudes = DG_X86(abs_epi8)((dg_x86_ivec)words);
    dg_x86_ivec negated = DG_X86(sub_epi8)(DG_X86(set1_epi8)(0), magnitudes);
    return -dg_svec_dot((dg_svec){0}, (dg_ivec)magnitudes, (dg_ivec)negated);
}

void DG_PER_ISA(dg_measure_groups)(dg_prepared_row *row)
{
    for (int64_t step = 0; step * DG_WORD < row->depth; step += DG_LANES) {
        dg_ivec words = dg_ivec_load(row->words + step);
        dg_svec raised =
            dg_svec_dot((dg_svec){0}, words ^ 0x80808080, dg_ivec_broadcast(0x01010101));
        dg_svec lacking = 128 * DG_GROUP_DEPTH / 2 - (dg_svec)add_over_groups(raised);
        dg_ivec narrow = (dg_ivec)(lacking * 128), wide = dg_svec_widen(lacking) * 128;
        dg_ivec squares = add_over_groups(square_pairs(words));
#pragma GCC unroll 2
        for (int lane = 0; lane < DG_LANES; lane += DG_GROUP_STEPS) {
            int64_t group = (step + lane) / DG_GROUP_STEPS;
            row->starts[group] = (dg_group_start){narrow[lane], wide[lane]};
            row->squares[group] = (uint16_t)dg_max(squares[lane] & 0xffff, squares[lane] >> 16);
        }
    }
}

/* ---- One tile. `rows` is a constant, so that the sums stay in registers. ---- */

/* Each sum takes two registers: one for its 16-bit parts. */
enum {
    TILE_ROWS = DG_VEC_REGISTERS == 32 ? 6 : 2,
    TILE_VECTORS = 2,
    TILE_WIDTH = TILE_VECTORS * DG_LANES,
    LINES_PER_GROUP = 3,
};

typedef dg_ivec row_sums[TILE_VECTORS];

/* Up to DG_GROUPS_AT_ONCE groups of a tile's columns, which stay in the first cache. */
struct tile {
    const dg_matmul_block *block;
    int64_t first_group, n_groups;
    int64_t first_row, first_column;
    uintptr_t upcoming, advance; /* what each group prefetches, and the bytes to the next's */
    uint16_t limits[DG_GROUPS_AT_ONCE]; /* on a's squares */
    _Alignas(DG_CACHE_LINE) uint32_t raised[DG_GROUPS_AT_ONCE * DG_GROUP_STEPS * TILE_WIDTH];
};

/* Where a tile's rows are at the first group. */
struct rows {
    const uint32_t *words[TILE_ROWS];
    const dg_group_start *starts[TILE_ROWS];
};

/* Short of registers, the compiler would load a vector anew for each row, and regroup the chains of
 * additions. It can do neither to a value that has passed through here. */
DG_INLINE dg_ivec pinned(dg_ivec x)
{
    __asm__("" : "+v"(x));
    return x;
}

DG_INLINE void add_group(const struct rows *at, const uint32_t *b, int64_t group, bool in_int16,
                         row_sums *sums, int rows)
{
    DG_EACH_ROW(i, DG_GROUP_STEPS) {
        int64_t step = group * DG_GROUP_STEPS + i;
        DG_EACH_VECTOR(v, TILE_VECTORS) {
            dg_ivec weights = pinned(dg_ivec_load(b + step * TILE_WIDTH + v * DG_LANES));
            DG_EACH_ROW(row, rows) {
                dg_ivec word = dg_ivec_broadcast(at->words[row][step]);
                sums[row][v] =
                    pinned(in_int16 ? (dg_ivec)dg_svec_dot((dg_svec)sums[row][v], weights, word)
                                    : dg_ivec_dot(sums[row][v], weights, word));
            }
        }
    }
}

DG_INLINE void add_group_in_int16(const struct rows *at, const uint32_t *b, int64_t group,
                                  row_sums *sums, int rows)
{
    row_sums partial[TILE_ROWS];

    DG_EACH_ROW(row, rows) {
        DG_EACH_VECTOR(v, TILE_VECTORS)
            partial[row][v] = dg_ivec_broadcast(at->starts[row][group].narrow);
    }
    add_group(at, b, group, true, partial, rows);
    DG_EACH_ROW(row, rows) {
        DG_EACH_VECTOR(v, TILE_VECTORS)
            sums[row][v] += dg_svec_widen((dg_svec)partial[row][v]);
    }
}

DG_INLINE void add_group_in_int32(const struct rows *at, const uint32_t *b, int64_t group,
                                  row_sums *sums, int rows)
{
    DG_EACH_ROW(row, rows) {
        DG_EACH_VECTOR(v, TILE_VECTORS)
            sums[row][v] += at->starts[row][group].wide;
    }
    add_group(at, b, group, false, sums, rows);
}

DG_INLINE void multiply_tile(struct tile *tile, int rows)
{
    const dg_matmul_block *block = tile->block;
    const int64_t stride = block->sums_stride;
    uint32_t *c = (uint32_t *)block->sums + tile->first_row * stride + tile->first_column;
    __m256i limits = _mm256_loadu_si256((const void *)tile->limits), largest = limits;
    struct rows at;
    row_sums sums[TILE_ROWS];

    DG_EACH_ROW(row, rows) {
        const dg_prepared_row *a = dg_prepared_row_at(block, tile->first_row + row);
        at.words[row] = a->words + tile->first_group * DG_GROUP_STEPS;
        at.starts[row] = a->starts + tile->first_group;
        largest = _mm256_max_epu16(
            largest, _mm256_loadu_si256((const void *)(a->squares + tile->first_group)));
        DG_EACH_VECTOR(v, TILE_VECTORS)
            sums[row][v] = tile->first_group == 0 ? (dg_ivec){0}
                                                  : dg_ivec_load(c + row * stride + v * DG_LANES);
    }

    unsigned fits = (unsigned)_mm256_movemask_epi8(_mm256_cmpeq_epi16(largest, limits));
    for (int64_t group = 0; group < tile->n_groups; group++, fits >>= sizeof(uint16_t)) {
        DG_EACH_VECTOR(i, LINES_PER_GROUP)
            __builtin_prefetch(dg_address(tile->upcoming + (uintptr_t)i * DG_CACHE_LINE), 0, 2);
        tile->upcoming += tile->advance;
        if (fits & 1)
            add_group_in_int16(&at, tile->raised, group, sums, rows);
        else
            add_group_in_int32(&at, tile->raised, group, sums, rows);
    }
    DG_EACH_ROW(row, rows) {
        DG_EACH_VECTOR(v, TILE_VECTORS)
            dg_ivec_store(c + row * stride + v * DG_LANES, sums[row][v]);
    }
    tile->first_row += rows;
}

static void multiply_tiles(struct tile *tile)
{
    tile->first_row = 0;
    while (tile->block->rows - tile->first_row >= TILE_ROWS)
        multiply_tile(tile, TILE_ROWS);
    while (tile->block->rows - tile->first_row >= 2)
        multiply_tile(tile, 2);
    if (tile->first_row < tile->block->rows)
        multiply_tile(tile, 1);
}

/* ---- The weights, once for all rows ---- */

DG_INLINE uint32_t largest_lane(dg_x86_ivec x)
{
#if defined(DG_SIMD_AVX512)
    __m256i half = _mm256_max_epu16(_mm512_castsi512_si256(x), _mm512_extracti64x4_epi64(x, 1));
#else
    __m256i half = x;
#endif
    __m128i quarter =
        _mm_max_epu16(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
    return (uint16_t)~_mm_cvtsi128_si32(_mm_minpos_epu16(~quarter));
}

/* Raises some steps, and returns a bound on their sums of squares. It squares half of each
 * magnitude, rounded up, so that those fit in 16 bits but for the very largest. */
DG_INLINE uint32_t raise_group(const uint32_t *b, int64_t n_steps, uint32_t flip, uint32_t *raised)
{
    const dg_x86_ivec zero = DG_X86(set1_epi8)(0);
    dg_x86_ivec squares[TILE_VECTORS] = {zero, zero};

    DG_EACH_ROW(step, DG_GROUP_STEPS) {
        DG_EACH_VECTOR(v, TILE_VECTORS) {
            dg_ivec weights = step < n_steps
                                  ? dg_ivec_load(b + step * DG_PANEL_WIDTH + v * DG_LANES) ^ flip
                                  : (dg_ivec){0};
            dg_x86_ivec halved = DG_X86(avg_epu8)(DG_X86(abs_epi8)((dg_x86_ivec)weights), zero);

            dg_ivec_store(raised + step * TILE_WIDTH + v * DG_LANES, weights ^ 0x80808080);
            squares[v] = DG_X86(adds_epu16)(squares[v], DG_X86(maddubs_epi16)(halved, halved));
        }
    }
    return 4 * (largest_lane(DG_X86(max_epu16)(squares[0], squares[1])) + 1);
}

static void raise_weights(struct tile *tile, int64_t end_step)
{
    const uint32_t flip = dg_sign_flip(tile->block->b.dtype, false);

    for (int64_t group = 0; group < tile->n_groups; group++) {
        int64_t step = (tile->first_group + group) * DG_GROUP_STEPS;
        const uint32_t *b =
            (const uint32_t *)tile->block->b.data + step * DG_PANEL_WIDTH + tile->first_column;
        uint32_t *raised = tile->raised + group * DG_GROUP_STEPS * TILE_WIDTH;
        uint32_t bound = end_step - step >= DG_GROUP_STEPS
                             ? raise_group(b, DG_GROUP_STEPS, flip, raised)
                             : raise_group(b, end_step - step, flip, raised);

        tile->limits[group] = (uint16_t)dg_min(INT16_MAX * INT16_MAX / bound, UINT16_MAX - 1);
    }
}

void DG_PER_ISA(dg_multiply_in_int16)(const dg_matmul_block *block)
{
    const int64_t end_step = dg_ceil_div(block->first + block->depth, DG_WORD);
    const int64_t end_group = dg_ceil_div(end_step, DG_GROUP_STEPS);
    const int64_t n_prefetches = dg_ceil_div(block->depth, DG_GROUP_DEPTH) *
                                 dg_ceil_div(block->rows, TILE_ROWS) *
                                 (DG_PANEL_WIDTH / TILE_WIDTH);
    struct tile tile;

    tile.block = block;
    tile.upcoming = (uintptr_t)block->upcoming.data;
    tile.advance =
        dg_min(dg_ceil_div(block->upcoming.rows * block->upcoming.row_bytes, n_prefetches),
               (int64_t)LINES_PER_GROUP * DG_CACHE_LINE);
    memset(tile.limits, 0, sizeof tile.limits);
    for (tile.first_group = block->first / DG_GROUP_DEPTH; tile.first_group < end_group;
         tile.first_group += DG_GROUPS_AT_ONCE) {
        tile.n_groups = dg_min(end_group - tile.first_group, DG_GROUPS_AT_ONCE);
        for (tile.first_column = 0; tile.first_column < DG_PANEL_WIDTH;
             tile.first_column += TILE_WIDTH) {
            raise_weights(&tile, end_step);
            multiply_tiles(&tile);
        }
    }
}

#endif

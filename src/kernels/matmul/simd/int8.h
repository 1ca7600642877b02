/* What the integer kernels share. A step of their b has 32 bits of each column, and each row of a
 * meets it with *words* of four int8. With i8mm, a step of 8-bit b has 64.
 *
 * Where the dot product wants its weights unsigned, they are raised by a constant as they are
 * loaded, and each sum starts at minus that constant times the row's total. */
#ifndef DG_KERNELS_MATMUL_SIMD_INT8_H
#define DG_KERNELS_MATMUL_SIMD_INT8_H

#include "kernels/matmul/simd/prefetch.h"
#include "kernels/matmul/simd/tile.h"
#include "kernels/simd/vec_int.h"

enum {
    DG_WORD = 4,
#if defined(DG_SIMD_I8MM)
    DG_INT8_STEP = 8,
#else
    DG_INT8_STEP = 4,
#endif
    DG_INT4_STEP = 8,
    /* Unlike a float tile, this one leaves registers for products and constants. */
    DG_INT_TILE_ROWS = DG_VEC_REGISTERS == 32 ? 6 : 4,
};

typedef dg_ivec dg_row_sums[DG_TILE_VECTORS];

/* An element that was taken out of its word, because it is no int8 or lest the word saturate. It is
 * multiplied afterwards. */
typedef struct dg_outlier {
    uint32_t depth;
    int32_t value;
} dg_outlier;

/* Where x86 lacks VNNI, the sums of a *group* of steps may be kept in int16. */
enum { DG_GROUP_STEPS = 8, DG_GROUP_DEPTH = DG_GROUP_STEPS * DG_WORD, DG_GROUPS_AT_ONCE = 16 };

/* What a group's sums start at, to make up for raising the weights: as two int16, and as int32. */
typedef struct dg_group_start {
    uint32_t narrow, wide;
} dg_group_start;

/* A prepared row. What it points to follows it. */
typedef struct dg_prepared_row {
    uint32_t *words;
    dg_outlier *outliers; /* in the order of their depths */
    int64_t n_outliers, depth;

    /* For 8-bit b. */
    uint32_t total; /* of the words */
    int32_t offset; /* has been taken off every element, beyond the zero point */
    dg_group_start *starts;
    uint16_t *squares; /* of each group: the larger sum of squares of what meets in one int16 */

    /* For 4-bit b, of each block. */
    uint32_t *block_totals;
    float *block_scales;
} dg_prepared_row;

DG_INLINE const dg_prepared_row *dg_prepared_row_at(const dg_matmul_block *block, int64_t row)
{
    return dg_row_of_a(block, row, 1);
}

/* The exclusive or that makes a word of int8 or uint8 unsigned, or else signed. */
DG_INLINE uint32_t dg_sign_flip(dg_dtype dtype, bool to_unsigned)
{
    return (dtype == DG_INT8) == to_unsigned ? 0x80808080 : 0;
}

DG_INLINE void dg_add_dots(const uint32_t *const *words, int64_t index, const dg_ivec *weights,
                           bool in_int16, dg_row_sums *sums, int rows)
{
    DG_EACH_ROW(row, rows) {
        dg_ivec word = dg_ivec_broadcast(words[row][index]);
        DG_EACH_VECTOR(v, DG_TILE_VECTORS)
            sums[row][v] = in_int16 ? (dg_ivec)dg_svec_dot((dg_svec)sums[row][v], weights[v], word)
                                    : dg_ivec_dot(sums[row][v], weights[v], word);
    }
}

/* Calls an inline function whose last argument is the tile's rows, as a constant. */
#define DG_WITH_CONSTANT_ROWS(function, rows, ...)       \
    do {                                                 \
        if ((rows) == DG_INT_TILE_ROWS)                  \
            function(__VA_ARGS__, DG_INT_TILE_ROWS);     \
        else if ((rows) == 1)                            \
            function(__VA_ARGS__, 1);                    \
        else if ((rows) == 2)                            \
            function(__VA_ARGS__, 2);                    \
        else if ((rows) == 3)                            \
            function(__VA_ARGS__, 3);                    \
        else if (DG_INT_TILE_ROWS > 4 && (rows) == 4)    \
            function(__VA_ARGS__, 4);                    \
        else                                             \
            function(__VA_ARGS__, DG_INT_TILE_ROWS - 1); \
    } while (0)

/* int8_rows.c and int8.c: the sums are int32 and exact, wrapping on overflow. uint8 weights count
 * as 128 less. */
int64_t DG_PER_EXTENSION(dg_int8_row_bytes)(int64_t depth, int64_t block_depth);
int32_t DG_PER_EXTENSION(dg_prepare_for_int8)(const dg_int_row *row, void *prepared);
void DG_PER_EXTENSION(dg_multiply_int8)(const dg_matmul_block *block);

/* int8_in_int16.c, only if DG_DOT_MAY_SATURATE. The second leaves out outliers and offsets. */
void DG_PER_ISA(dg_measure_groups)(dg_prepared_row *row);
void DG_PER_ISA(dg_multiply_in_int16)(const dg_matmul_block *block);

/* int4.c: each block's exact sum is multiplied by both scales and added in order, in float32. */
int64_t DG_PER_EXTENSION(dg_int4_row_bytes)(int64_t depth, int64_t block_depth);
int32_t DG_PER_EXTENSION(dg_prepare_for_int4)(const dg_int_row *row, void *prepared);
void DG_PER_EXTENSION(dg_multiply_int4)(const dg_matmul_block *block);

#endif

/* `unit` is a constant wherever that pays, so each memcpy is a plain move. */
#include "kernels/move/copy_tile.h"

#include "base/util.h"

#include <stdbool.h>
#include <string.h>

enum {
    VECTOR_BYTES = 16, /* what every instruction set has; memory sets the pace, not width */
    STRIP_DEPTH_BYTES = 256,
    MEMSET_BYTES = 256, /* from here on, its wider stores repay the call */
};

DG_INLINE void move_units(dg_unit_tile tile, int64_t unit)
{
    if (tile.n_columns <= DG_THIN_TILE &&
        tile.n_rows > tile.n_columns) /* the longer loop goes inside */
        tile = (dg_unit_tile){tile.to,        tile.from,   tile.n_columns,   tile.n_rows,
                              tile.to_column, tile.to_row, tile.from_column, tile.from_row};
    for (int64_t row = 0; row < tile.n_rows; row++) {
        char *to = tile.to + row * tile.to_row;
        const char *from = tile.from + row * tile.from_row;
#pragma GCC unroll 4
        for (int64_t i = 0; i < tile.n_columns; i++)
            memcpy(to + i * tile.to_column, from + i * tile.from_column, (size_t)unit);
    }
}

/* Each row repeats one unit. */
DG_INLINE void fill_rows(dg_unit_tile tile, int64_t unit)
{
    int64_t bytes = tile.n_columns * unit;

    for (int64_t row = 0; row < tile.n_rows; row++) {
        char *to = tile.to + row * tile.to_row;
        char vector[VECTOR_BYTES];
        for (int64_t i = 0; i < VECTOR_BYTES; i += unit)
            memcpy(vector + i, tile.from + row * tile.from_row, (size_t)unit);
        if (bytes >= MEMSET_BYTES && memcmp(vector, vector + 1, (size_t)unit - 1) == 0) {
            memset(to, vector[0], (size_t)bytes);
            continue;
        }
#pragma GCC unroll 4
        for (int64_t i = 0; i < bytes - VECTOR_BYTES; i += VECTOR_BYTES)
            memcpy(to + i, vector, VECTOR_BYTES);
        memcpy(to + bytes - VECTOR_BYTES, vector, VECTOR_BYTES);
    }
}

typedef uint8_t vector8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vector16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vector32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vector64 __attribute__((vector_size(VECTOR_BYTES)));

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) \
    (vector8) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) \
    (vector8) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

/* Each alternates the units in one half of two vectors. */
DG_INLINE vector8 interleave_low(vector8 a, vector8 b, int64_t unit)
{
    if (unit == 8)
        return SHUFFLE(vector64, a, b, 0, 2);
    if (unit == 4)
        return SHUFFLE(vector32, a, b, 0, 4, 1, 5);
    if (unit == 2)
        return SHUFFLE(vector16, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    return SHUFFLE(vector8, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

DG_INLINE vector8 interleave_high(vector8 a, vector8 b, int64_t unit)
{
    if (unit == 8)
        return SHUFFLE(vector64, a, b, 1, 3);
    if (unit == 4)
        return SHUFFLE(vector32, a, b, 2, 6, 3, 7);
    if (unit == 2)
        return SHUFFLE(vector16, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    return SHUFFLE(vector8, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}

/* Each takes every other unit of two vectors, which undoes the two above. */
DG_INLINE vector8 take_even(vector8 a, vector8 b, int64_t unit)
{
    if (unit == 4)
        return SHUFFLE(vector32, a, b, 0, 2, 4, 6);
    return SHUFFLE(vector8, a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}

DG_INLINE vector8 take_odd(vector8 a, vector8 b, int64_t unit)
{
    if (unit == 4)
        return SHUFFLE(vector32, a, b, 1, 3, 5, 7);
    return SHUFFLE(vector8, a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
}

/* Some vectors that hold a matrix of units, in runs that lie `stride` bytes apart. */
typedef struct block {
    int n_runs, n_vectors;
    int64_t stride;
} block;

DG_INLINE int64_t place_in(block shape, int vector)
{
    int per_run = shape.n_vectors / shape.n_runs;
    return vector / per_run * shape.stride + (int64_t)(vector % per_run) * VECTOR_BYTES;
}

/* A matrix of 2^k rows is transposed by k perfect shuffles, and one of 2^k columns by undoing k. */
DG_INLINE void transpose_block(char *to, block target, const char *from, block source, int n_rows,
                               int64_t unit)
{
    const int n = source.n_vectors, n_columns = (int)(n * VECTOR_BYTES / unit / n_rows);
    const bool undoes = n_rows & (n_rows - 1);
    const int rounds = __builtin_ctz((unsigned)(undoes ? n_columns : n_rows));
    vector8 lines[2][VECTOR_BYTES];

#pragma GCC unroll 16
    for (int i = 0; i < n; i++)
        memcpy(&lines[0][i], from + place_in(source, i), VECTOR_BYTES);
#pragma GCC unroll 5
    for (int round = 0; round < rounds; round++) {
        const vector8 *old = lines[round % 2];
        vector8 *shuffled = lines[1 - round % 2];
#pragma GCC unroll 8
        for (int i = 0; i < n; i += 2) {
            if (undoes) {
                shuffled[i / 2] = take_even(old[i], old[i + 1], unit);
                shuffled[(i + n) / 2] = take_odd(old[i], old[i + 1], unit);
            } else {
                shuffled[i] = interleave_low(old[i / 2], old[(i + n) / 2], unit);
                shuffled[i + 1] = interleave_high(old[i / 2], old[(i + n) / 2], unit);
            }
        }
    }
#pragma GCC unroll 16
    for (int i = 0; i < n; i++)
        memcpy(to + place_in(target, i), &lines[rounds % 2][i], VECTOR_BYTES);
}

/* Between `n` planes, and pixels of `n` units that lie side by side. The last block overlaps the
 * one before it. */
DG_INLINE void transpose_pixels(dg_unit_tile tile, bool makes_pixels, int n, int64_t unit)
{
    const int width = (int)(2 * VECTOR_BYTES / unit);
    int64_t n_pixels = makes_pixels ? tile.n_rows : tile.n_columns;
    block planes = {n, 2 * n, makes_pixels ? tile.from_column : tile.to_row}, pixels = {1, 2 * n};

    for (int64_t i = 0; i < n_pixels; i += width) {
        int64_t at = dg_min(i, n_pixels - width) * unit;
        if (makes_pixels)
            transpose_block(tile.to + at * n, pixels, tile.from + at, planes, n, unit);
        else
            transpose_block(tile.to + at, planes, tile.from + at * n, pixels, width, unit);
    }
}

/* False, with nothing done, unless one side of a transposing tile is such pixels. */
DG_INLINE bool move_pixels(dg_unit_tile tile, int n, int64_t unit)
{
    int64_t width = 2 * VECTOR_BYTES / unit;

    if (tile.n_columns == n && tile.to_row == n * unit && tile.n_rows >= width)
        transpose_pixels(tile, true, n, unit);
    else if (tile.n_rows == n && tile.from_column == n * unit && tile.n_columns >= width)
        transpose_pixels(tile, false, n, unit);
    else
        return false;
    return true;
}

/* The last square along each edge overlaps the one before it. */
DG_INLINE void transpose_squares(dg_unit_tile tile, int64_t unit)
{
    const int n = (int)(VECTOR_BYTES / unit);
    block target = {n, n, tile.to_row}, source = {n, n, tile.from_column};

    for (int64_t i = 0; i < tile.n_rows; i += n) {
        int64_t row = dg_min(i, tile.n_rows - n);
        for (int64_t j = 0; j < tile.n_columns; j += n) {
            int64_t column = dg_min(j, tile.n_columns - n);
            transpose_block(tile.to + row * tile.to_row + column * unit, target,
                            tile.from + column * tile.from_column + row * unit, source, n, unit);
        }
    }
}

/* For units of which a vector holds several. */
DG_INLINE void move_small_units(dg_unit_tile tile, int64_t unit)
{
    bool writes_vectors = tile.to_column == unit && tile.n_columns * unit >= VECTOR_BYTES;
    bool reads_vectors = tile.from_row == unit && tile.n_rows * unit >= VECTOR_BYTES;
    bool transposes = tile.to_column == unit && tile.from_row == unit;

    if (writes_vectors && tile.from_column == 0)
        fill_rows(tile, unit);
    else if (writes_vectors && reads_vectors)
        transpose_squares(tile, unit);
    else if (!transposes || (unit != 1 && unit != 4) || /* the dtypes of images */
             !(move_pixels(tile, 3, unit) || move_pixels(tile, unit == 1 ? 4 : 2, unit)))
        move_units(tile, unit);
}

void dg_move_tile(dg_unit_tile tile, int64_t unit)
{
    if (unit == 1)
        move_small_units(tile, 1);
    else if (unit == 2)
        move_small_units(tile, 2);
    else if (unit == 4)
        move_small_units(tile, 4);
    else if (unit == 8)
        move_small_units(tile, 8);
    else if (unit == 16)
        move_units(tile, 16);
    else if (unit == 32)
        move_units(tile, 32);
    else if (unit == 64)
        move_units(tile, 64);
    else
        move_units(tile, unit);
}

DG_INLINE void prefetch_runs(const char *start, int64_t n_runs, int64_t stride, int64_t bytes)
{
    for (int64_t run = 0; run < n_runs; run++) {
        for (int64_t i = 0; i < bytes; i += DG_CACHE_LINE)
            __builtin_prefetch(start + run * stride + i, 0, 2);
        /* A run that starts inside a line, as numpy's do, reaches into one more. */
        __builtin_prefetch(start + run * stride + bytes - 1, 0, 2);
    }
}

/* A transposing tile touches too many places for the processor to foresee. So it goes in strips,
 * and asks for all of a strip's cache lines at once instead of waiting for each. */
void dg_stream_tile(dg_unit_tile tile, int64_t unit)
{
    int64_t depth = dg_ceil_div(STRIP_DEPTH_BYTES, unit);
    dg_unit_tile strip = tile;

    for (int64_t row = 0; row < tile.n_rows; row += depth) {
        strip.to = tile.to + row * tile.to_row;
        strip.from = tile.from + row * tile.from_row;
        strip.n_rows = dg_min(depth, tile.n_rows - row);
        prefetch_runs(strip.from, strip.n_columns, strip.from_column, strip.n_rows * unit);
        prefetch_runs(strip.to, strip.n_rows, strip.to_row, strip.n_columns * unit);
        dg_move_tile(strip, unit);
    }
}

/* What this instruction set's kernels of kernels/image/direct.h share. */
#ifndef DG_KERNELS_IMAGE_SIMD_DIRECT_H
#define DG_KERNELS_IMAGE_SIMD_DIRECT_H

#include "kernels/image/direct.h"
#include "kernels/matmul/simd/epilogue.h"
#include "kernels/matmul/simd/prefetch.h"
#include "kernels/matmul/simd/tile.h"

/* Hides a number from the compiler, which would otherwise make an induction variable of each
 * address that depends on it, and run out of registers. */
DG_INLINE int64_t dg_opaque(int64_t number)
{
    __asm__("" : "+r"(number));
    return number;
}

/* It may lie past the end of the array. */
DG_INLINE const void *dg_ahead(const float *floats, int64_t offset)
{
    return dg_address((uintptr_t)floats + (uintptr_t)offset * sizeof(float));
}

/* One vector of columns of a tile's sums. */
typedef struct dg_tile_column {
    dg_vec sums[DG_MOST_DIRECT_ROWS];
    int64_t y[DG_MOST_DIRECT_ROWS]; /* of each row */
    int rows;                       /* a constant */
    int64_t column, left;
} dg_tile_column;

DG_INLINE void dg_activate_column(const dg_epilogue *epilogue, dg_function activation,
                                  dg_tile_column *tile)
{
    DG_EACH_ROW(row, tile->rows)
        dg_activate_vectors(epilogue, activation, &tile->sums[row], 1);
}

/* Applies the block's epilogue, a step at a time for all the rows, and stores them. */
DG_INLINE void dg_finish_column(const dg_direct_block *block, dg_tile_column *tile)
{
    const dg_epilogue *epilogue = &block->epilogue;
    const dg_vec bias = dg_load_bias(epilogue, tile->column, tile->left);
    float *y = block->y + tile->column;

    DG_EACH_ROW(row, tile->rows)
        tile->sums[row] = dg_vec_add(tile->sums[row], bias);
    if (epilogue->residual) {
        DG_EACH_ROW(row, tile->rows)
            __builtin_prefetch(
                dg_ahead(epilogue->residual + tile->column + tile->y[row], block->lead.y));
        DG_EACH_ROW(row, tile->rows)
            dg_add_vectors(epilogue->residual + tile->column + tile->y[row], tile->left,
                           &tile->sums[row], 1);
    }
    if (epilogue->activation.function == DG_FN_CLAMP)
        dg_activate_column(epilogue, DG_FN_CLAMP, tile);
    else if (epilogue->activation.function == DG_FN_HARD_SWISH)
        dg_activate_column(epilogue, DG_FN_HARD_SWISH, tile);
    if (block->lead.y) {
        DG_EACH_ROW(row, tile->rows)
            __builtin_prefetch(dg_ahead(y + tile->y[row], block->lead.y), 1);
    }
    if (block->affine) {
        DG_EACH_ROW(row, tile->rows)
            tile->sums[row] = dg_vec_fma(tile->sums[row], dg_vec_broadcast(block->affine->alpha),
                                         dg_vec_broadcast(block->affine->beta));
    }
    DG_EACH_ROW(row, tile->rows)
        dg_vec_store_upto(y + tile->y[row], tile->sums[row], tile->left);
}

/* depthwise.c */
dg_slide_fn *DG_PER_ISA(dg_find_slide)(const dg_window_axis *axis, int64_t channels);

#endif

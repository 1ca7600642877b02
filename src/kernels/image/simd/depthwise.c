/* Depthwise convolution with the common widths and strides. A row of the window stays in registers
 * while the pixels under a tile of results pass, so each pixel is loaded once for all its taps. */
#include "kernels/image/simd/depthwise.h"

#include "kernels/matmul/simd/tile.h"

enum { TILE = DG_MOST_DIRECT_ROWS, MOST_TAPS = 7 };

/* Constants, so that the sums and the weights stay in registers. */
struct form {
    int taps, stride;
};

struct tile {
    int64_t x, y;    /* its first pixel, which may lie in the padding, and its first result */
    unsigned inside; /* a bit for each pixel that is needed, and lies in the line */
    int64_t count;   /* of results */
};

DG_INLINE void add_row(const dg_direct_block *block, struct form form, struct tile tile,
                       dg_segment row, dg_vec sums[TILE])
{
    const int64_t pitch = block->w_stride;
    dg_vec weights[MOST_TAPS];

    DG_EACH_ROW(tap, form.taps)
        weights[tap] = dg_vec_load(block->w + row.w + tap * pitch);
#pragma GCC unroll 32
    for (int pixel = 0; pixel < (TILE - 1) * form.stride + form.taps; pixel++, row.x += pitch) {
        if (__builtin_expect(!(tile.inside >> pixel & 1), 0))
            continue;

        dg_vec x = dg_vec_load(block->x + row.x);
        DG_EACH_ROW(result, TILE) {
            int64_t tap = pixel - result * form.stride;
            if (tap >= 0 && tap < form.taps)
                sums[result] = dg_fma_in_place(x, weights[tap], sums[result]);
        }
    }
}

/* The last vector of channels overlaps the one before, if they are no multiple of the lanes. */
DG_INLINE void multiply_tile(const dg_direct_block *block, struct form form, struct tile tile)
{
    for (int64_t next = 0; next < block->columns; next += DG_LANES) {
        const int64_t column = dg_min(next, block->columns - DG_LANES);
        dg_vec sums[TILE], bias = block->bias ? dg_vec_load(block->bias + column) : dg_vec_zero();

        DG_EACH_ROW(result, TILE)
            sums[result] = dg_vec_zero();
        for (const dg_segment *row = block->segments; row < block->segments + block->n_segments;
             row++)
            add_row(block, form, tile, (dg_segment){tile.x + row->x + column, row->w + column},
                    sums);
        float *y = block->y + tile.y + column;
        DG_EACH_ROW(result, TILE) {
            if (result < tile.count)
                dg_vec_store(y + result * block->w_stride, dg_vec_add(sums[result], bias));
        }
    }
}

static unsigned bits_below(int64_t count)
{
    return (1U << dg_min(dg_max(count, 0), 31)) - 1;
}

DG_INLINE void slide_along(const dg_direct_block *given, const dg_slide *slide, struct form form)
{
    const dg_direct_block block = *given; /* a copy, which no store can change */

    for (const dg_direct_row *line = block.rows; line < block.rows + block.n_rows; line++) {
        for (int64_t done = 0; done < slide->count; done += TILE) {
            int64_t origin = (slide->first + done) * form.stride - slide->axis->pad_begin;
            int64_t count = dg_min(slide->count - done, TILE);
            int64_t end =
                dg_min((count - 1) * form.stride + form.taps, slide->axis->pixels - origin);

            multiply_tile(&block, form,
                          (struct tile){line->x + origin * block.w_stride,
                                        line->y + done * block.w_stride,
                                        bits_below(end) & ~bits_below(-origin), count});
        }
    }
}

static void slide_any(const dg_direct_block *block, const dg_slide *slide)
{
    const int64_t taps = slide->axis->taps;

    if (slide->axis->stride == 2 && taps == 3)
        slide_along(block, slide, (struct form){3, 2});
    else if (slide->axis->stride == 2)
        slide_along(block, slide, (struct form){5, 2});
    else if (taps == 3)
        slide_along(block, slide, (struct form){3, 1});
    else if (taps == 5)
        slide_along(block, slide, (struct form){5, 1});
    else
        slide_along(block, slide, (struct form){MOST_TAPS, 1});
}

dg_slide_fn *DG_PER_ISA(dg_find_slide)(const dg_window_axis *axis, int64_t channels)
{
    bool has_form = axis->taps == 3 || axis->taps == 5
                        ? axis->stride <= 2
                        : axis->taps == MOST_TAPS && axis->stride == 1;

    return DG_LANES > 1 && has_form && axis->dilation == 1 && channels >= DG_LANES ? slide_any
                                                                                   : NULL;
}

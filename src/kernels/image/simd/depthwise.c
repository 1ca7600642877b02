/* Depthwise convolution with the common widths and strides. A row of the window stays in registers
 * while the pixels under a tile of results pass, so each pixel is loaded once for all its taps. */
#include "kernels/image/simd/direct.h"

enum { TILE = DG_MOST_DIRECT_ROWS, MOST_TAPS = 7 };

/* Constants, so that the sums and the weights stay in registers. */
struct form {
    int taps, stride;
};

struct tile {
    const dg_direct_block *block;
    int64_t x;       /* its first pixel, which may lie in the padding */
    unsigned inside; /* a bit for each pixel that is needed, and lies in the line */
};

DG_INLINE void add_row(struct tile tile, struct form form, dg_segment row, dg_vec sums[TILE])
{
    const int64_t pitch = tile.block->w_stride;
    const float *pixels = tile.block->x;
    dg_vec weights[MOST_TAPS];

    DG_EACH_ROW(tap, form.taps)
        weights[tap] = dg_vec_load(tile.block->w + row.w + tap * pitch);
#pragma GCC unroll 32
    for (int pixel = 0; pixel < (TILE - 1) * form.stride + form.taps; pixel++) {
        if (__builtin_expect(tile.inside >> pixel & 1, 1)) {
            dg_vec x = dg_vec_load(pixels + row.x);
            DG_EACH_ROW(result, TILE) {
                int64_t tap = pixel - result * form.stride;
                if (tap >= 0 && tap < form.taps)
                    sums[result] = dg_fma_in_place(x, weights[tap], sums[result]);
            }
        }
        row.x = dg_opaque(row.x + pitch);
    }
}

DG_INLINE void add_rows(struct tile tile, struct form form, dg_tile_column *results)
{
    const dg_segment *end = tile.block->segments + tile.block->n_segments;

    for (const dg_segment *row = tile.block->segments; row < end; row++) {
        tile.inside = (unsigned)dg_opaque(tile.inside);
        add_row(tile, form,
                (dg_segment){tile.x + row->x + results->column, row->w + results->column},
                results->sums);
    }
}

/* Only the last rows of the window are new: the line above has read the others. */
DG_INLINE void prefetch_pixels(struct tile tile, struct form form, int64_t column)
{
    const dg_direct_block *block = tile.block;

    for (int64_t row = dg_max(block->n_segments - form.stride, 0); row < block->n_segments; row++) {
        int64_t at = tile.x + block->segments[row].x + column + block->lead.x * form.stride;
        for (int i = 0; i < TILE * form.stride; i++, at += block->w_stride)
            __builtin_prefetch(dg_ahead(block->x, at));
    }
}

/* The last vector of channels overlaps the one before, if they are no multiple of the lanes. Rows
 * beyond `count` are stored first, where the last result then replaces them. */
DG_INLINE void multiply_tile(struct tile tile, struct form form, int64_t y, int64_t count)
{
    const dg_direct_block *block = tile.block;
    dg_tile_column results = {.rows = TILE, .left = DG_LANES}, reversed = results;

    DG_EACH_ROW(row, TILE)
        reversed.y[TILE - 1 - row] = y + dg_min(row, count - 1) * block->w_stride;
    for (int64_t column = 0; column < block->columns; column += DG_LANES) {
        results.column = reversed.column = dg_min(column, block->columns - DG_LANES);
        if (block->lead.x && column % (DG_CACHE_LINE / sizeof(float)) == 0)
            prefetch_pixels(tile, form, column);
        DG_EACH_ROW(row, TILE)
            results.sums[row] = dg_vec_zero();
        if (form.taps == 3 && form.stride == 1)
            add_rows(tile, (struct form){3, 1}, &results);
        else if (form.taps == 3)
            add_rows(tile, (struct form){3, 2}, &results);
        else if (form.taps == 5 && form.stride == 1)
            add_rows(tile, (struct form){5, 1}, &results);
        else if (form.taps == 5)
            add_rows(tile, (struct form){5, 2}, &results);
        else
            add_rows(tile, (struct form){MOST_TAPS, 1}, &results);
        DG_EACH_ROW(row, TILE)
            reversed.sums[TILE - 1 - row] = results.sums[row];
        dg_finish_column(block, &reversed);
    }
}

static unsigned bits_below(int64_t count)
{
    return (1U << dg_min(dg_max(count, 0), 31)) - 1;
}

static void slide_along(const dg_direct_block *block, const dg_slide *slide)
{
    const struct form form = {(int)slide->axis->taps, (int)slide->axis->stride};

    for (const dg_direct_row *line = block->rows; line < block->rows + block->n_rows; line++) {
        for (int64_t done = 0; done < slide->count; done += TILE) {
            int64_t origin = (slide->first + done) * form.stride - slide->axis->pad_begin;
            int64_t count = dg_min(slide->count - done, TILE);
            int64_t end =
                dg_min((count - 1) * form.stride + form.taps, slide->axis->pixels - origin);
            struct tile tile = {block, line->x + origin * block->w_stride,
                                bits_below(end) & ~bits_below(-origin)};

            multiply_tile(tile, form, line->y + done * block->w_stride, count);
        }
    }
}

dg_slide_fn *DG_PER_ISA(dg_find_slide)(const dg_window_axis *axis, int64_t channels)
{
    bool has_form = axis->taps == 3 || axis->taps == 5
                        ? axis->stride <= 2
                        : axis->taps == MOST_TAPS && axis->stride == 1;

    return DG_LANES > 1 && has_form && axis->dilation == 1 && channels >= DG_LANES ? slide_along
                                                                                   : NULL;
}

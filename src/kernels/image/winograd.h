/* 3x3 convolution by Winograd's F(2x2, 3x3) or F(4x4, 3x3). A *tile* of results comes from a square
 * of pixels that is two wider. That square and the filter are each transformed into 16 or 36
 * *points*, and the tile follows from their products, where the direct way takes 36 or 144.
 *
 * The transforms add terms that cancel later. A result that is not finite, or that those terms
 * dwarf, is therefore computed again in the direct way. */
#ifndef DG_KERNELS_IMAGE_WINOGRAD_H
#define DG_KERNELS_IMAGE_WINOGRAD_H

#include "kernels/image/conv.h"

enum {
    DG_SMALL_TILE = 2, /* the sides */
    DG_LARGE_TILE = 4,
    DG_TILE_BORDER = 2, /* what a square has more */
    DG_MOST_TILE_PLACES = DG_LARGE_TILE * DG_LARGE_TILE,
    DG_MOST_POINTS = (DG_LARGE_TILE + DG_TILE_BORDER) * (DG_LARGE_TILE + DG_TILE_BORDER),
    DG_WINOGRAD_TAPS = 9,
};

/* It goes by the sizes of one image alone. */
bool dg_winograd_pays(const dg_conv *conv);
/* As dg_conv_run. */
bool dg_winograd_run(const dg_machine *machine, const dg_conv *conv);

/* ---- What an instruction set supplies ---- */

/* A run of floats for each point or tap, `stride` apart. Runs are padded to whole vectors. */
typedef struct dg_planes {
    float *data;
    int64_t stride;
} dg_planes;

/* Some columns of a tile's results. */
typedef struct dg_tile_output {
    float *y; /* row 0 */
    int64_t y_stride, columns;
    int64_t rows[DG_MOST_TILE_PLACES]; /* of y and of the epilogue; -1 beyond the image */
    const dg_epilogue *epilogue;
    /* Writes a place's sums for all the columns, in the direct way. */
    void (*convolve)(const void *context, int place, float *sums);
    const void *context;
} dg_tile_output;

/* `side` is that of a tile. */
typedef struct dg_winograd_kernels {
    void (*transform_pixels)(int side, const float *const *square, int64_t channels,
                             dg_planes points);
    /* Of `count` adjacent weights. */
    void (*transform_weights)(int side, const float *taps, int64_t tap_stride, int64_t count,
                              dg_planes points);
    void (*finish_tile)(int side, dg_planes products, const dg_tile_output *output);
} dg_winograd_kernels;

#endif

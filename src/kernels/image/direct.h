/* Convolutions whose products are too narrow or too shallow for the matmul driver, and transposed
 * ones. A few results stay in registers while all their taps pass, and x is read where it lies. */
#ifndef DG_KERNELS_IMAGE_DIRECT_H
#define DG_KERNELS_IMAGE_DIRECT_H

#include "kernels/image/conv.h"

/* What the lanes of a vector hold. Each kind has its own layout of the weight. */
typedef enum dg_conv_lanes {
    DG_LANES_OF_OUTPUTS, /* panels, as the driver has them */
    DG_LANES_OF_INPUTS,  /* [groups][outputs][taps][inputs], for few outputs */
    DG_LANES_OF_GROUPS,  /* [taps][groups], for a depthwise weight */
} dg_conv_lanes;

dg_conv_lanes dg_choose_conv_lanes(const dg_kernels *kernels, const dg_filters *filters);

/* As dg_conv_run. */
bool dg_direct_run(const dg_machine *machine, const dg_conv *conv);

/* ---- What an instruction set supplies. Offsets and strides count floats. ---- */

enum { DG_MOST_DIRECT_ROWS = 8 }; /* of a tile */

/* Where a result's first tap lies, and where it goes. */
typedef struct dg_direct_row {
    int64_t x, y;
} dg_direct_row;

/* Where some terms of a result start: from its first tap, and in a filter. */
typedef struct dg_segment {
    int64_t x, w;
} dg_segment;

/* Memory that is needed next. Lanes of outputs prefetch a cache line of it at each term. */
typedef struct dg_lookahead {
    struct {
        uintptr_t next, end;
    } spans[6];
    int count; /* the last goes first */
} dg_lookahead;

/* y = epilogue(the sum of all segments' terms), for results that have the same taps. */
typedef struct dg_direct_block {
    const float *x, *w;
    float *y;
    /* Lanes of inputs take only its bias. The others also take a residual, then a clamp or a
     * hard-swish, and then `affine`, if that is not NULL. */
    dg_epilogue epilogue;
    const dg_formula *affine;
    dg_direct_row lead; /* how far ahead to prefetch, in x and in y; or zeros */
    dg_lookahead *ahead;
    const dg_direct_row *rows; /* the last is repeated, to fill a tile */
    const dg_segment *segments;
    int64_t n_rows, n_segments, columns;
    int64_t depth;    /* of a segment */
    int64_t x_stride; /* from one of its terms to the next */
    int64_t w_stride; /* the same in a panel; else from one filter, or one tap, to the next */
} dg_direct_block;

/* A depthwise window's way along some results of a line. The block's rows are then lines, from
 * their first pixel of x and from that first result, and its segments are rows of the window. */
typedef struct dg_slide {
    const dg_window_axis *axis;
    int64_t first, count;
} dg_slide;

typedef void dg_slide_fn(const dg_direct_block *block, const dg_slide *slide);

enum { DG_PLANES_AT_ONCE = 4, DG_PLANE_RUN = 128 };

/* y[plane][i] = bias[plane] + the sum of w[plane][term] * x[offsets[term] + i]. It may go on to a
 * multiple of DG_PLANE_RUN. */
typedef struct dg_plane_block {
    const float *x;
    float *y;
    int64_t y_stride, count;
    const int64_t *offsets;
    int64_t n_terms;
    int n_planes; /* 1 or DG_PLANES_AT_ONCE */
    const float *w[DG_PLANES_AT_ONCE];
    float bias[DG_PLANES_AT_ONCE];
} dg_plane_block;

typedef struct dg_direct_kernels {
    int lanes;
    void (*multiply[DG_LANES_OF_GROUPS + 1])(const dg_direct_block *block);
    void (*multiply_planes)(const dg_plane_block *block);
    /* The kernel that loads each pixel once for all the taps of a row; NULL if it has none. */
    dg_slide_fn *(*find_slide)(const dg_window_axis *axis, int64_t channels);
    /* For sums of integers: adds to each column in int32, and then scales it. */
    void (*rescale)(float *sums, int64_t rows, int64_t columns, const uint32_t *addends,
                    const float *scales);
} dg_direct_kernels;

#endif

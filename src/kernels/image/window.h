/* A window that slides over a batch of images, as in convolution and pooling. It stops at one
 * *place* for each pixel of the output, and there each of its *taps* lies on a pixel of the input
 * or in the padding. Places, taps and pixels are numbered row-major. */
#ifndef DG_KERNELS_IMAGE_WINDOW_H
#define DG_KERNELS_IMAGE_WINDOW_H

#include "base/util.h"

#include <stdbool.h>

enum { DG_WINDOW_RANK = 3, DG_WINDOW_LAST = DG_WINDOW_RANK - 1 };

/* At place p, tap t lies on pixel p * stride + t * dilation - pad_begin. */
typedef struct dg_window_axis {
    int64_t pixels, places, taps;
    int64_t stride, dilation;
    int64_t pad_begin, pad_end;
} dg_window_axis;

#define DG_UNIT_AXIS ((dg_window_axis){1, 1, 1, 1, 1})

/* Whether each place reads its own pixel, and no other. */
static inline bool dg_axis_is_pointwise(const dg_window_axis *axis)
{
    return axis->taps == 1 && axis->stride == 1 && axis->pad_begin == 0 &&
           axis->pixels == axis->places;
}

/* Images with fewer axes have unit axes in front. */
typedef struct dg_window {
    int64_t images;
    dg_window_axis axes[DG_WINDOW_RANK];
} dg_window;

/* In one image. */
int64_t dg_window_pixels(const dg_window *window);
int64_t dg_window_places(const dg_window *window);
int64_t dg_window_taps(const dg_window *window);

/* Swaps places and taps, to go through all the places of one tap. */
dg_window dg_window_by_taps(dg_window window);

typedef struct dg_place {
    int64_t image;
    int64_t at[DG_WINDOW_RANK];
} dg_place;

/* `index` counts through the batch. */
dg_place dg_place_at(const dg_window *window, int64_t index);

static inline void dg_place_next(const dg_window *window, dg_place *place)
{
    for (int axis = DG_WINDOW_LAST; axis >= 0; axis--) {
        if (++place->at[axis] < window->axes[axis].places)
            return;
        place->at[axis] = 0;
    }
    place->image++;
}

/* Goes past `count` places, which lie in one row. */
static inline void dg_place_skip(const dg_window *window, dg_place *place, int64_t count)
{
    place->at[DG_WINDOW_LAST] += count - 1;
    dg_place_next(window, place);
}

/* ---- The taps that lie inside the image ---- */

/* How many taps lie less than `distance` pixels beyond the first. */
int64_t dg_taps_before(const dg_window_axis *axis, int64_t distance);

typedef struct dg_tap {
    int64_t index;
    int64_t pixel; /* within its image */
} dg_tap;

/* for (dg_taps taps = dg_taps_inside(window, &place); taps.left > 0; dg_taps_next(&taps)) */
typedef struct dg_taps {
    dg_tap tap;
    int64_t left; /* this one included */
    int64_t extents[DG_WINDOW_RANK], at[DG_WINDOW_RANK];
    dg_tap steps[DG_WINDOW_RANK];
} dg_taps;

dg_taps dg_taps_inside(const dg_window *window, const dg_place *place);

static inline void dg_taps_next(dg_taps *taps)
{
    taps->left--;
    for (int axis = DG_WINDOW_LAST; axis >= 0; axis--) {
        bool wraps = ++taps->at[axis] == taps->extents[axis];
        int64_t steps = wraps ? 1 - taps->extents[axis] : 1;

        taps->tap.index += steps * taps->steps[axis].index;
        taps->tap.pixel += steps * taps->steps[axis].pixel;
        if (!wraps)
            return;
        taps->at[axis] = 0;
    }
}

/* The taps that lie in the image or its padding. A last place may reach beyond both. */
int64_t dg_taps_within_padding(const dg_window *window, const dg_place *place);

/* ---- The same, along one axis ---- */

typedef struct dg_tap_span {
    int64_t first, count;
    int64_t pixel; /* of the first */
} dg_tap_span;

dg_tap_span dg_taps_along(const dg_window_axis *axis, int64_t place);
int64_t dg_count_alike_along(const dg_window_axis *axis, int64_t place);
int64_t dg_padded_taps_along(const dg_window_axis *axis, int64_t place);

/* ---- Patches: a convolution's input as the rows of a matrix ---- */

/* Some adjacent channels of channels-last images, of any dtype. */
typedef struct dg_patch_source {
    const void *data;     /* the first of those channels, in the first pixel */
    int64_t pixel_bytes;  /* of all channels */
    int64_t wanted_bytes; /* of each pixel */
    int64_t tap_bytes;    /* in a patch: those, and then any padding */
    uint8_t padding;      /* every byte of it */
} dg_patch_source;

/* Writes a row of [taps][tap_bytes] for each of `count` places. */
void dg_gather_patches(const dg_window *window, const dg_patch_source *source, int64_t first_place,
                       int64_t count, void *rows);

#endif

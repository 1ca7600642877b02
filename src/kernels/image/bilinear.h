/* Bilinear samples of a float32 image that is surrounded by zeros, many points at a time. It is the
 * common case of a stencil, and quicker where few channels share one. */
#ifndef DG_KERNELS_IMAGE_BILINEAR_H
#define DG_KERNELS_IMAGE_BILINEAR_H

#include "kernels/machine.h"

#include <stdbool.h>

enum { DG_BILINEAR_POINTS = 256 };

/* So that a float32 has every position, with some bits to spare, and an int32 every pixel. */
static inline bool dg_bilinear_takes(int64_t height, int64_t width)
{
    return height > 0 && width > 0 && height < 1 << 21 && width < 1 << 21 &&
           height * width <= INT32_MAX;
}

typedef struct dg_bilinear {
    int64_t height, width, channels;
    int64_t count;                          /* of points */
    float positions[2][DG_BILINEAR_POINTS]; /* in rows and in columns; any float is safe */
    const float *factors;                   /* for each point; or NULL */
    const float *x;
    float *y;
    int64_t x_stride, y_stride; /* of the outer axis */
} dg_bilinear;

typedef struct dg_bilinear_kernels {
    void (*channels_first)(const dg_bilinear *job); /* x is [channels][pixels], and y likewise */
    void (*channels_last)(const dg_bilinear *job);
} dg_bilinear_kernels;

#endif

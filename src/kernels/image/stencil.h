/* Sampling an image between its pixels. A *stencil* names the pixels that make one sample, and
 * their weights: those of every row with every column. All channels share it. */
#ifndef DG_KERNELS_IMAGE_STENCIL_H
#define DG_KERNELS_IMAGE_STENCIL_H

#include "kernels/machine.h"
#include "tensor/element.h"

typedef struct dg_stencil_term {
    int64_t offset; /* in elements */
    double weight;
} dg_stencil_term;

typedef struct dg_stencil_terms {
    dg_stencil_term *at;
    int64_t count;
} dg_stencil_terms;

typedef struct dg_stencil {
    dg_stencil_terms rows, columns;
    bool takes_largest; /* of the weighted pixels, instead of their sum */
    double start;       /* of the sum, or of the largest */
} dg_stencil;

static inline void dg_add_term(dg_stencil_terms *terms, int64_t offset, double weight)
{
    terms->at[terms->count++] = (dg_stencil_term){offset, weight};
}

/* Builds a stencil axis by axis: gives the empty list for the terms of the next one. Its columns so
 * far join its rows, which need room for all their pairs. */
static inline dg_stencil_terms *dg_stencil_next_axis(dg_stencil *stencil, int axis)
{
    dg_stencil_terms *rows = &stencil->rows, *columns = &stencil->columns;

    if (axis == 0) {
        rows->at[0] = (dg_stencil_term){0, 1};
        rows->count = 1;
    } else {
        for (int64_t r = rows->count - 1; r >= 0; r--) {
            dg_stencil_term row = rows->at[r];
            for (int64_t c = 0; c < columns->count; c++)
                rows->at[r * columns->count + c] = (dg_stencil_term){
                    row.offset + columns->at[c].offset, row.weight * columns->at[c].weight};
        }
        rows->count *= columns->count;
    }
    columns->count = 0;
    return columns;
}

/* floor(), without the call that it is on older x86. The result must fit. */
static inline int64_t dg_pixel_below(double position)
{
    int64_t whole = (int64_t)position;
    return whole - ((double)whole > position);
}

/* The sample of the channel that starts at element `first` of x. */
DG_INLINE double dg_sample_channel(const dg_stencil *stencil, dg_dtype dtype, const void *x,
                                   int64_t first)
{
    double result = stencil->start;

    for (int64_t r = 0; r < stencil->rows.count; r++) {
        const dg_stencil_term row = stencil->rows.at[r];
        for (int64_t c = 0; c < stencil->columns.count; c++) {
            int64_t index = first + row.offset + stencil->columns.at[c].offset;
            double term =
                row.weight * stencil->columns.at[c].weight * dg_load_real(dtype, x, index);
            if (!stencil->takes_largest)
                result += term;
            else if (term > result)
                result = term;
        }
    }
    return result;
}

typedef struct dg_stencil_kernels {
    /* The samples of adjacent channels of a channels-last image. */
    void (*sample)(const dg_stencil *stencil, const float *x, int64_t channels, float *y);
} dg_stencil_kernels;

#endif

/* Sorts the results along one axis of a convolution by the taps that reach them. The padding, and
 * the gaps that a transposed convolution's stride leaves, then cost neither copies nor products. */
#ifndef DG_KERNELS_IMAGE_ALIKE_H
#define DG_KERNELS_IMAGE_ALIKE_H

#include "kernels/image/window.h"

/* Evenly spaced results that the same evenly spaced taps reach. */
typedef struct dg_alike {
    int64_t result, count;
    int64_t tap, n_taps;
    int64_t source; /* the pixel of x that the first tap brings to the first result */
} dg_alike;

/* A result is in at most one of the list's entries; in none if it is left out by the stride. */
typedef struct dg_alike_axis {
    int64_t sources, results, taps; /* the sizes of x, y and the kernel */
    int64_t result_step, source_per_result;
    int64_t tap_step, source_per_tap;
    bool has_gaps; /* some results are in no entry */
    dg_alike *list;
    int64_t count;
    /* Pixel s of x may reach result r if s * result_step - r * source_per_result + lead is from 0
     * to span - 1. */
    int64_t span, lead;
} dg_alike_axis;

/* The most entries that the list may need. A transposed convolution's window slides over y. */
int64_t dg_most_alike(const dg_window_axis *axis, bool is_transposed);
dg_alike_axis dg_list_alike(const dg_window_axis *axis, bool is_transposed, dg_alike *list);

/* The part of an entry that lies among these results. Its count may be 0. */
dg_alike dg_alike_within(const dg_alike_axis *axis, dg_alike alike, int64_t begin, int64_t end);

/* The first pixel of x that these results may read, and how many from there. */
int64_t dg_first_source(const dg_alike_axis *axis, int64_t begin);
int64_t dg_most_sources(const dg_alike_axis *axis, int64_t n_results);

#endif

/* What the drivers of convolutions and quantised products share: b in panels, and c cut into
 * strips. A strip is a band of c's rows by one panel of its columns. */
#ifndef DG_KERNELS_MATMUL_STRIPS_H
#define DG_KERNELS_MATMUL_STRIPS_H

#include "kernels/machine.h"
#include "kernels/matmul/gemm_int_kernel.h"
#include "tensor/layout.h"

enum { DG_MAX_STRIP_ROWS = 128 };

/* Adds the axes [panels][steps][panel_width][the `per_step` depths in a step]. */
void dg_layout_add_panels(dg_layout *layout, const dg_kernels *kernels, int depth_axis,
                          int column_axis, int64_t per_step);

typedef struct dg_strips {
    int64_t n_matrices, m, n, k;
    int64_t panel_width, n_panels;
    int64_t band_rows, n_bands; /* of each matrix */
} dg_strips;

typedef struct dg_strip {
    int64_t band; /* counted through the matrices */
    int64_t matrix, row, rows;
    int64_t panel, column, columns;
} dg_strip;

/* For `n_matrices` products of [m][k] by [k][n], of which only k may be 0. */
dg_strips dg_cut_into_strips(const dg_machine *machine, int64_t n_matrices, int64_t m, int64_t n,
                             int64_t k);

typedef void dg_strip_fn(void *context, const dg_strip *strip, int worker);

/* Goes along each band first, so a thread's rows of a stay in its cache while b streams past. */
void dg_for_each_strip(const dg_machine *machine, const dg_strips *strips, dg_strip_fn *fn,
                       void *context);

/* A worker's band of prepared rows, and the sums of its strip. */
typedef struct dg_int_band {
    _Alignas(DG_CACHE_LINE) int64_t band; /* which one it holds; -1 for none */
    /* If not 0, it has been taken off every element, and a further row is full of it. */
    int32_t offset;
    dg_int_row *rows[DG_MAX_STRIP_ROWS + 1];
    void *sums; /* [band_rows + 1][panel_width] of 32 bits */
} dg_int_band;

/* One for each of the machine's threads; without a shape they have no rows. NULL if there is no
 * scratch memory. */
dg_int_band *dg_take_int_bands(const dg_machine *machine, const dg_strips *strips,
                               const dg_int_shape *shape);

#endif

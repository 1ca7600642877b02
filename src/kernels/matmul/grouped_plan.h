/* What the parts of the tuned grouped product share.
 *
 *   grouped_rows.c     brings the rows of x into the form that a kernel reads
 *   grouped_weight.c   finds or makes a panel of the weight, and its scales
 *   grouped_panel.c    multiplies a band of rows by one panel
 *   grouped_run.c      shares that work out, and applies the epilogues
 *
 * int8, int4 and float4_e2m1 weights go to the integer kernel, and the others to the float one. */
#ifndef DG_KERNELS_MATMUL_GROUPED_PLAN_H
#define DG_KERNELS_MATMUL_GROUPED_PLAN_H

#include "kernels/matmul/gemm_int_kernel.h"
#include "kernels/matmul/grouped.h"
#include "kernels/matmul/grouped_kernel.h"

enum { DG_MAX_BAND_ROWS = 384 };

/* Consecutive rows that meet the same weight. */
typedef struct dg_band {
    int64_t expert, first_row, rows;
    /* All of k, unless the groups split it. `first_run` is the depth of the first MX scale. */
    int64_t first_step, depth, first_run;
} dg_band;

/* The depths of a group; and its rows, unless the groups split k. */
dg_band dg_group_band(const dg_grouped *product, const dg_group *group);

static inline int64_t dg_line_of_x(const dg_grouped *product, int64_t row)
{
    return product->x_rows ? product->x_rows[row] : row;
}

/* ---- Rows ---- */

typedef struct dg_prepared_rows {
    int64_t count; /* those that are in a group */

    bool are_integers;
    dg_int_shape shape;
    char *prepared; /* a dg_int_row every `pitch` bytes. After the last: all 8s, for int4 weights */
    int64_t pitch;

    const float *floats; /* with MX scales applied; x itself if it is float32 */
    const int64_t *index;
    int64_t stride;
} dg_prepared_rows;

static inline dg_int_row *dg_int_row_at(const dg_prepared_rows *rows, int64_t row)
{
    return (void *)(rows->prepared + row * rows->pitch);
}

/* On the machine's threads. False if there is no scratch memory. */
bool dg_grouped_prepare_rows(const dg_machine *machine, const dg_grouped *product,
                             dg_prepared_rows *rows);

/* ---- Panels ---- */

/* One of the weight's panels, and the band that it is wanted for. */
typedef struct dg_panel_place {
    const dg_band *band; /* NULL for none */
    int64_t panel;
} dg_panel_place;

/* A worker's view of a product, with buffers of its own. */
typedef struct dg_grouped_worker {
    const dg_grouped *product;
    const dg_prepared_rows *rows;
    const dg_kernels *kernels;
    int64_t first_cache_bytes, second_cache_bytes;
    void *panel;       /* for a weight that is not packed */
    void *scale_codes; /* likewise for its scales along k */
    float *scales;     /* [runs or slices][panel_width] */
    float *widened;    /* a block of a narrow float panel */
} dg_grouped_worker;

/* Both take buffers for the worker's other members; false if there is no scratch memory. */
bool dg_grouped_take_weight_buffers(dg_grouped_worker *worker, dg_scratch *scratch);
bool dg_grouped_take_buffers(dg_grouped_worker *worker, dg_scratch *scratch);

/* Where a panel is stored; NULL if the weight is not packed. */
const void *dg_packed_panel(const dg_grouped_worker *worker, dg_panel_place place);
/* Packs it, if need be. */
const void *dg_provide_panel(const dg_grouped_worker *worker, dg_panel_place place);
/* Fills the worker's `scales`, if the form has scales along k. */
void dg_provide_scales(const dg_grouped_worker *worker, dg_panel_place place);

/* Writes a whole panel of C, scaled: [band rows][c_stride] of float32, or of int32 if y is. It may
 * write one row more. `next` is brought into the cache meanwhile. */
void dg_multiply_panel(const dg_grouped_worker *worker, dg_panel_place place, dg_panel_place next,
                       float *c, int64_t c_stride);

#endif

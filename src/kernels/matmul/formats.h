/* How each kind of weight is stored for its kernel: in *panels* of columns, each a sequence of
 * *steps* that hold a few consecutive depths of every column. Scales and zero points of blocks lie
 * in panels of the same width, with one depth in a step. */
#ifndef DG_KERNELS_MATMUL_FORMATS_H
#define DG_KERNELS_MATMUL_FORMATS_H

#include "kernels/matmul/kernel.h"
#include "kernels/matmul/matmul.h"

/* The row of the kernels' table for these codes, of which only the dtype, bits and type are read.
 */
const dg_weight_format *dg_find_weight_format(const dg_kernels *kernels, dg_dtype arithmetic,
                                              const dg_matrices *codes);

/* The format that multiplies two bfloat16 as they are; NULL if the processor cannot. */
const dg_weight_format *dg_bfloat16_format(const dg_kernels *kernels);

/* A weight with few columns has one narrower panel, if its kernel allows that. */
static inline int64_t dg_panel_width(const dg_weight_format *format, int64_t n)
{
    return dg_min(format->panel_width, dg_round_up(n, format->column_multiple));
}

/* Whether packing a constant is worth its padding. */
static inline bool dg_is_worth_packing(const dg_weight_format *format, int64_t n)
{
    return !format->reads_plain || 2 * n >= format->column_multiple;
}

enum { DG_NO_AXIS = -1 };

/* Where a logical array keeps its columns and its depths. */
typedef struct dg_panel_axes {
    int column, depth;
    int outer_depth; /* an axis of the depth outside `depth`, such as a filter's taps */
    int pair;        /* the axis whose lowest bit is that of the depth; it may be `column` */
} dg_panel_axes;

/* Adds the axes of `n` columns in panels, after those that choose the matrix. `codes` is NULL for
 * scales or zero points. */
void dg_layout_add_panels(dg_layout *layout, const dg_weight_format *format,
                          const dg_matrices *codes, dg_panel_axes axes, int64_t n);

/* The same for a weight whose last axes are [n][records][bytes]. */
void dg_layout_add_records(dg_layout *layout, const dg_weight_format *format,
                           const dg_quant_type *type, int64_t n);

/* Makes the array's strides those of a layout whose first `n_outer` axes choose the matrix. */
void dg_matrices_set_packed(dg_matrices *array, const dg_layout *layout, int n_outer);

#endif

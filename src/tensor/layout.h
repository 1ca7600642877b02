/* Blocked layouts: one description for the kernels' packed weights and for tiled device formats.
 *
 * Storage is a dense row-major array. Each of its axes walks one logical axis in steps, so the
 * logical index along an axis is the sum of `position * step` over the storage axes that walk it.
 * Positions whose index is past the logical size are padding, and hold zero bits.
 * Where blocks overhang the block outside them, so is the overhang; dg_layout_offset and
 * dg_layout_index do not serve such a layout.
 *
 * A [K, N] matrix in panels of 64 columns is {1, 64, ceil(N/64)}, {0, 1, K}, {1, 1, 64}. */
#ifndef DG_TENSOR_LAYOUT_H
#define DG_TENSOR_LAYOUT_H

#include "tensor/quant_type.h"
#include "tensor/tensor.h"

enum { DG_MAX_STORAGE_RANK = DG_MAX_RANK + 4 };

typedef struct dg_layout_axis {
    int logical_axis;
    int64_t step, extent;
} dg_layout_axis;

typedef struct dg_layout {
    dg_type logical; /* static */
    int rank;
    dg_layout_axis axes[DG_MAX_STORAGE_RANK];
    /* If set, the last axis is the bytes of such a record, and those of the axis before it are
     * interleaved, as kernels/move/records.h says. */
    const dg_quant_type *records;
} dg_layout;

/* A layout without axes yet. Add them outermost first. */
dg_layout dg_layout_begin(const dg_type *logical);
/* An axis that covers the whole logical axis in blocks of `step`. */
void dg_layout_add_blocks(dg_layout *layout, int logical_axis, int64_t step);
/* An axis of `extent` positions inside a block. */
void dg_layout_add_inner(dg_layout *layout, int logical_axis, int64_t step, int64_t extent);

/* Stored elements and bytes, padding included. */
int64_t dg_layout_count(const dg_layout *layout);
size_t dg_layout_bytes(const dg_layout *layout);

/* Where the element at a logical index is stored, in elements. */
int64_t dg_layout_offset(const dg_layout *layout, const int64_t *index);
/* The inverse. False in padding, where the index lies outside the logical shape. */
bool dg_layout_index(const dg_layout *layout, int64_t offset, int64_t *index);

bool dg_layouts_equal(const dg_layout *a, const dg_layout *b);

#endif

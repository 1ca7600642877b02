/* The one converter between plain tensors and blocked layouts. It moves bits and never changes a
 * value. The plain side may have any alignment, as a weight in a model's bytes has. */
#ifndef DG_KERNELS_MOVE_RELAYOUT_H
#define DG_KERNELS_MOVE_RELAYOUT_H

#include "kernels/machine.h"
#include "tensor/layout.h"

/* `strides` are the plain side's, in elements, one for each logical axis; NULL means dense.
 * Padding is written as zero bits. Neither function takes scratch memory. */
void dg_layout_pack(const dg_machine *machine, const dg_layout *layout, const void *plain,
                    const int64_t *strides, void *stored);
/* The same for part of a larger tensor, from its element `start` on, which may be within a byte. */
void dg_layout_pack_part(const dg_machine *machine, const dg_layout *layout, const void *plain,
                         int64_t start, const int64_t *strides, void *stored);

/* Some of a layout's positions: the same axes with smaller extents, and the logical box that they
 * cover. It starts and ends at whole bytes of the storage, unless it is all of it. */
typedef struct dg_layout_piece {
    dg_layout layout;
    int64_t stored_start;
} dg_layout_piece;

/* On the calling thread. `plain` is the piece's box, dense; `stored` is the whole storage. */
void dg_layout_pack_piece(const dg_layout *layout, const dg_layout_piece *piece, const void *plain,
                          void *stored);

/* The plain side is dense. Padding is never read. */
void dg_layout_unpack(const dg_machine *machine, const dg_layout *layout, const void *stored,
                      void *plain);

#endif

/* Hands out ranges of an arena that does not exist yet, and so finds how large it must be. */
#ifndef DG_RUNTIME_OFFSETS_H
#define DG_RUNTIME_OFFSETS_H

#include "base/memory.h"

/* A zeroed one is ready. */
typedef struct dg_offsets {
    DG_LIST(struct dg_gap) gaps; /* in order, and never adjacent */
    size_t end;
} dg_offsets;

/* Takes the smallest gap that fits, aligned to a cache line. False if no arena could be so large.
 */
bool dg_offsets_take(dg_offsets *offsets, size_t bytes, size_t *offset);
/* False if memory is short. */
bool dg_offsets_give_back(dg_offsets *offsets, size_t offset, size_t bytes);
void dg_offsets_free(dg_offsets *offsets);

#endif

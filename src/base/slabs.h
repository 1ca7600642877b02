/* Buffers that live equally long, side by side in large allocations. Weights that are each smaller
 * than a huge page then lie on huge pages all the same, and stream from memory faster. */
#ifndef DG_BASE_SLABS_H
#define DG_BASE_SLABS_H

#include "base/memory.h"

/* Zeroed, it is empty and ready. */
typedef struct dg_slabs {
    DG_LIST(void *) all;
    char *next;
    size_t left;  /* in the slab that is being filled */
    size_t taken; /* in all */
} dg_slabs;

/* Uninitialised, and aligned to a cache line. NULL if memory is short. */
void *dg_slabs_take(dg_slabs *slabs, size_t bytes);
void dg_slabs_free(dg_slabs *slabs);

#endif

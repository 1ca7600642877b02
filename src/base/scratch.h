/* Temporary memory for one step of a run. It keeps its size, so a repeated run allocates nothing.
 */
#ifndef DG_BASE_SCRATCH_H
#define DG_BASE_SCRATCH_H

#include <stddef.h>

/* A zeroed one is ready. Only the thread that owns it may call these. */
typedef struct dg_scratch {
    char *bytes;
    size_t capacity;
    size_t taken;                       /* since the last reset, overflow included */
    struct dg_scratch_overflow *extras; /* what did not fit */
    /* Until the next reset: counts all that the step allocates, here or elsewhere. Or NULL. */
    struct dg_budget *budget;
} dg_scratch;

/* Uninitialised, aligned to a cache line, and valid until the next reset. NULL if it can't. */
void *dg_scratch_take(dg_scratch *scratch, size_t bytes);
void dg_scratch_reset(dg_scratch *scratch);
void dg_scratch_free(dg_scratch *scratch);

#endif

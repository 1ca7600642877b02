/* The strided copy under every transpose, slice, broadcast and change of layout. */
#ifndef DG_KERNELS_MOVE_COPY_H
#define DG_KERNELS_MOVE_COPY_H

#include "kernels/walk.h"

/* The operands of a copy's walk. The strides of the others stay 0. */
enum { DG_COPY_TO, DG_COPY_FROM };

/* The least that is worth handing to another thread. */
enum { DG_COPY_GRAIN_BYTES = 32 << 10 };

/* The team for moving `count` pieces of so many bytes. */
static inline const dg_team *dg_team_for_copy(const dg_team *team, int64_t count, int64_t bytes)
{
    enum { BRIEF_BYTES = 384 << 10, LEAST_COST = 6 };
    return dg_team_for_job(team, count < BRIEF_BYTES / dg_max(bytes, LEAST_COST));
}

typedef struct dg_copy {
    dg_dtype dtype; /* only its width matters, which may be 4 bits */
    void *to;       /* neither side need be aligned, and they must not overlap */
    const void *from;
    int64_t to_offset, from_offset; /* where the walk starts, in elements */
    /* Its axes may be in any order. The destination's strides are positive and reach no element
     * twice; the source's may also be 0 or negative. */
    dg_walk walk;
} dg_copy;

void dg_copy_strided(const dg_team *team, const dg_copy *copy);

#endif

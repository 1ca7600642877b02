/* Rearranging one axis of a value by rearranging the weights that it is computed from. The
 * operators' sharding rules say which axes of a node's inputs follow that of its result. */
#ifndef DG_PASSES_SPLICE_H
#define DG_PASSES_SPLICE_H

#include "graph/edit.h"

/* The axis is seen as `units` equal stretches. The result has `count` of them from `start` on, each
 * `repeats` times, and then the same of `second`. */
typedef struct dg_splice {
    dg_value *first;
    dg_value *second; /* may be NULL */
    int axis;
    int64_t units, start, count, repeats;

    /* Optional: whether a constant must stay as it is. */
    bool (*is_spared)(const void *context, const dg_value *constant);
    const void *context;
} dg_splice;

/* Whether the axis leads back to constants alone, through results that have no other reader. Two
 * values must be computed alike, but for those constants. A lack of memory fails the edit. */
bool dg_can_splice(dg_edit *edit, const dg_splice *splice);
/* Adds the nodes again, for the new constants. Those stay in their files until they are packed. */
dg_value *dg_edit_splice(dg_edit *edit, const dg_splice *splice);

#endif

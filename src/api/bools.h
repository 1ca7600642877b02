/* A caller's true may be any byte but 0, as in numpy and in PIL's bitmaps. Most kernels need 1. */
#ifndef DG_API_BOOLS_H
#define DG_API_BOOLS_H

#include "graph/graph.h"

/* If the feed of this input has other bytes than 0 and 1, and a reader needs those, points it at a
 * copy in the arena. False if memory is short. */
bool dg_normalise_bools(const dg_value *input, dg_tensor *feed, dg_arena *arena);

#endif

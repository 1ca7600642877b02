/* Grouped-query attention on more ranks than it has key heads. */
#ifndef DG_SPMD_KEY_HEADS_H
#define DG_SPMD_KEY_HEADS_H

#include "spmd/plan.h"

/* The `parts` for a mesh: 1 unless it cuts the layers of a decoder graph. */
int dg_key_head_parts(const dg_mesh *mesh, const dg_graph *graph);
/* Repeats each key and value head of a decoder graph, and its KV cache, until `parts` divides their
 * number. Attention whose query heads it does not divide is left alone. The graph is left sorted.
 */
dg_status dg_repeat_key_heads(dg_graph *graph, int parts, dg_error *err);

#endif

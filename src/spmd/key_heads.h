/* Grouped-query attention on more ranks than it has key heads. */
#ifndef DG_SPMD_KEY_HEADS_H
#define DG_SPMD_KEY_HEADS_H

#include "graph/op.h"

/* Repeats each key and value head of a decoder graph, and its KV cache, until `parts` divides their
 * number. Attention whose query heads it does not divide is left alone. The graph is left sorted.
 */
dg_status dg_repeat_key_heads(dg_graph *graph, int parts, dg_error *err);

#endif

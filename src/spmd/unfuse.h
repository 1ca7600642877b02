/* Taking fused weights apart for sharding, and joining their blocks afterwards. */
#ifndef DG_SPMD_UNFUSE_H
#define DG_SPMD_UNFUSE_H

#include "graph/op.h"

/* Where a product with a weight is only read in pieces of its columns, by Split, Slice or Gather,
 * makes a product for each piece. Q, K and V, or a gate and its operand, can then be cut alike,
 * which no cut of the fused weight does. This is no pass, because only automatic sharding wants it.
 *
 * A weight for which `is_spared` holds stays fused. The graph is left sorted. */
dg_status dg_unfuse_products(dg_graph *graph,
                             bool (*is_spared)(const void *context, const dg_value *weight),
                             const void *context, dg_error *err);

/* For a rank's graph: joins two grouped products of the same rows, such as its blocks of the gate
 * and of the up projection, so that they run as one again. */
dg_status dg_fuse_grouped_products(dg_graph *graph, dg_error *err);

#endif

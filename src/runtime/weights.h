/* Giving each constant the form in which it is read. */
#ifndef DG_RUNTIME_WEIGHTS_H
#define DG_RUNTIME_WEIGHTS_H

#include "graph/op.h"

/* The constant as it is. Its data is there after dg_finish_weights. */
const dg_tensor *dg_plain_weight(dg_constant *constant);

/* A constant input as the node's tuned path wants it: packed, or else plain. Nodes that want the
 * same layout share one copy. NULL if memory is short. */
const dg_tensor *dg_weight_for(const dg_node *node, int input, const dg_machine *machine);

/* Refuses at once if the constants that are still in files could not all be loaded. */
dg_status dg_check_weights_fit(const dg_graph *graph, dg_error *err);

/* Keeps one form of each of the model's constants that is only read packed, loads the rest, and
 * checks and closes the files. `graph` is the one that runs. */
dg_status dg_finish_weights(const dg_graph *graph, const dg_team *team, dg_error *err);

#endif

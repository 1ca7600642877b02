/* Giving each constant the form in which it is read. */
#ifndef DG_RUNTIME_WEIGHTS_H
#define DG_RUNTIME_WEIGHTS_H

#include "graph/op.h"

/* The constant as it is. Its data is there after dg_finish_weights. */
const dg_tensor *dg_plain_weight(dg_constant *constant);

/* A constant input as the node's tuned path wants it: packed, or else plain. Nodes that want the
 * same layout share one copy. NULL if memory is short. */
const dg_tensor *dg_weight_for(const dg_node *node, int input, const dg_machine *machine);

/* Keeps one form of each constant that is only read packed, loads the rest, and closes the files.
 */
dg_status dg_finish_weights(dg_model *model, dg_error *err);

#endif

/* An elementwise node as the steps of a chain. */
#ifndef DG_OPS_ELEMENTWISE_STEPS_H
#define DG_OPS_ELEMENTWISE_STEPS_H

#include "graph/graph.h"
#include "kernels/elementwise/chain.h"

/* The chain's inputs are the node's; it does not read the constants that became parameters. False
 * if the node is not elementwise, or must stay a node of its own. */
bool dg_chain_of_node(const dg_node *node, dg_chain *chain);

/* Makes `first` also do what `second` does to its result, if one step can, with the same bits. */
bool dg_merge_steps(dg_chain_step *first, const dg_chain_step *second);

#endif

/* Elementwise nodes as the steps of a chain, and the nodes that hold such a chain. */
#ifndef DG_OPS_ELEMENTWISE_STEPS_H
#define DG_OPS_ELEMENTWISE_STEPS_H

#include "kernels/elementwise/elementwise.h"
#include "ops/common.h"

/* Whether its nodes are elementwise, and so may become steps. */
bool dg_has_steps(const dg_op_def *op);

/* The chain's inputs are the node's; it does not read the constants that became parameters. False
 * if the node is not elementwise, or must stay a node of its own. */
bool dg_chain_of_node(const dg_node *node, dg_chain *chain);

/* Makes `first` also do what `second` does to its result, if one step can, with the same bits. */
bool dg_merge_steps(dg_chain_step *first, const dg_chain_step *second);

/* Whether its last step is a QuantizeLinear. No step may follow one, so that --verify sees the
 * codes. */
bool dg_ends_quantised(const dg_chain *chain);

/* ---- Fused nodes ---- */

/* The attribute "steps"; NULL if the node has none. */
const dg_chain *dg_steps_of(const dg_node *node);

/* For a node whose inputs are all its chain's: the type of the chain's result, and its job. */
dg_status dg_infer_chain(const dg_infer *infer, dg_type *result);
dg_chain_job dg_chain_job_of(const dg_run *run, const dg_tensor *result);

#endif

/* What the passes that build Linear share. Their patterns call a MatMul's result `product`. */
#ifndef DG_PASSES_CPU_LINEAR_H
#define DG_PASSES_CPU_LINEAR_H

#include "ops/matmul/product.h"
#include "passes/common.h"

/* Both operands of the product have a known rank of at least 2. */
extern const dg_guard dg_guard_matrices;

/* The matched MatMul or Linear. */
dg_product_node dg_matched_product(const dg_match *match);
/* The same as a Linear, to change and add. */
dg_node_spec dg_linear_spec(const dg_node *product);

/* ---- For rounding the rows of a Linear or GroupedLinear ---- */

/* Whether it is one of those, and takes its rows as they are. */
bool dg_keeps_its_rows(const dg_node *node);
/* In the graph, or in a subgraph at any depth. */
bool dg_any_node(const dg_graph *graph, bool (*holds)(const dg_node *node));

/* ---- For joining products of one input ---- */

/* Whether it is a @ b + bias in float32, perhaps with steps, where b is one matrix of any format,
 * and all that belongs to b is constant. */
bool dg_is_linear_layer(const dg_node *node);
/* Whether two of those take their input alike, and store their weights alike. */
bool dg_layers_are_alike(const dg_node *first, const dg_node *second);
/* One Linear with the weights of them all, and the first one's steps. */
dg_node_spec dg_spec_of_layers(dg_node *const *layers, int count);

#endif

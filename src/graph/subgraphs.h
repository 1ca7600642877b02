/* Keeping a graph's subgraphs as cheap as the same nodes would be outside them. */
#ifndef DG_GRAPH_SUBGRAPHS_H
#define DG_GRAPH_SUBGRAPHS_H

#include "graph/graph.h"

/* Its inputs, without the values that its subgraphs capture. */
static inline int dg_count_own_inputs(const dg_node *node)
{
    return node->n_inputs - node->n_captured;
}

/* The node's subgraphs, in the order of its attributes; NULL past the last. */
dg_graph *dg_subgraph(const dg_node *node, int index);

/* A merged model is one node that picks a subgraph by an input, and callers feed dummies for what
 * only the other subgraphs read. In such a graph, this marks them, so that no subgraph relies on
 * the sizes of its dummies. Inference comes next. */
void dg_allow_dummy_inputs(dg_graph *graph);

/* At every depth, a captured constant becomes a constant of the subgraphs, with the same data, and
 * a node's result that no subgraph reads any more is no longer captured. The graph has been
 * inferred. */
dg_status dg_trim_captures(dg_graph *graph, dg_error *err);

/* Passes work on one graph at a time, so two branches each make their own copy of what they derive
 * from a weight. This makes the large constants of subgraphs one wherever they are equal; the
 * others are left for dg_model_sweep. No transaction may be open. */
dg_status dg_share_equal_constants(dg_graph *graph, dg_error *err);

#endif

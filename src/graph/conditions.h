/* A general graph is right for every feed that fits its inputs' ranks and fixed dims. A specialised
 * one is simpler, but right only under conditions: dims of one name are equal, and the sizes that
 * dg_dim_rely_on_range was asked about are in range. */
#ifndef DG_GRAPH_CONDITIONS_H
#define DG_GRAPH_CONDITIONS_H

#include "graph/graph.h"

/* Gives each free dim of the inputs a symbol of its own, under the name that it has in `names`.
 * Inference comes next. */
void dg_graph_generalise(dg_graph *graph, const dg_symbols *names);
/* Gives the inputs checked symbols, one for each name. Inference comes next. */
void dg_graph_specialise(dg_graph *graph);
/* Whether the specialised graph, once inferred, has any. */
dg_status dg_graph_has_conditions(const dg_graph *graph, bool *has_any, dg_error *err);

/* Fails with DG_ERR_SHAPE if the feeds break a condition. Feeds that do not fit the inputs at all
 * are left for binding to refuse. */
dg_status dg_check_conditions(const dg_graph *graph, const dg_tensor *const *inputs, dg_error *err);

#endif

/* The conditions of a specialised graph (graph/conditions.h), as a saved model keeps them. */
#ifndef DG_ONNX_CONDITIONS_H
#define DG_ONNX_CONDITIONS_H

#include "graph/graph.h"

/* The caller frees the text. NULL if memory is short. */
char *dg_write_conditions(const dg_graph *graph);
/* For a graph that has just been specialised. */
dg_status dg_read_conditions(const dg_graph *graph, const char *text, dg_error *err);

#endif

/* The graph as text, a line per node:
 *
 *     probs: float32[batch, 10] = Softmax(logits) {axis = -1} */
#ifndef DG_GRAPH_PRINT_H
#define DG_GRAPH_PRINT_H

#include "graph/graph.h"

#include <stdio.h>

void dg_graph_print(const dg_graph *graph, FILE *out);
void dg_graph_print_indented(const dg_graph *graph, int indent, FILE *out);
/* Whether the graph's text gives this constant's elements in the place of its name. */
bool dg_is_spelled_out(const dg_tensor *tensor);
/* As one list. */
void dg_print_elements(const dg_tensor *tensor, FILE *out);
void dg_attr_print_value(const dg_attr *attr, FILE *out);
/* For a message. An attribute of no kind is "left out". */
dg_text dg_attr_text(const dg_attr *attr);
/* With control characters escaped. */
void dg_print_name(const char *name, FILE *out);

#endif

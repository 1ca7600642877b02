/* A loop that only appends to a sequence need not carry it. Its body gets an empty one each time,
 * and the loop collects what comes back. So n iterations take time in proportion to n, and the body
 * is not bound again for every length. */
#ifndef DG_OPS_CONTROL_APPENDING_H
#define DG_OPS_CONTROL_APPENDING_H

#include "graph/graph.h"

/* Whether this output of the graph is that input with more tensors at its end, and nothing else
 * looks at the sequence on its way. */
bool dg_only_appends(const dg_graph *graph, int input, int output);

#endif

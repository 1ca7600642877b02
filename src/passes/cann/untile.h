/* Taking operands out of their device formats, for the kernels. */
#ifndef DG_PASSES_CANN_UNTILE_H
#define DG_PASSES_CANN_UNTILE_H

#include "graph/op.h"

/* Gives every DG_TAKES_NZ port plain data, in subgraphs too: a constant is converted now, and any
 * other value by a TransData. This is no pass, because a graph can't run without it. */
dg_status dg_untile_operands(dg_graph *graph, const dg_machine *machine, dg_error *err);

#endif

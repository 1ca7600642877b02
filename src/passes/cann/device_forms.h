/* Taking out of a graph what only the device has, for the kernels. */
#ifndef DG_PASSES_CANN_DEVICE_FORMS_H
#define DG_PASSES_CANN_DEVICE_FORMS_H

#include "graph/op.h"

/* Gives every DG_TAKES_NZ port plain data, in subgraphs too: a constant is converted now, and any
 * other value by a TransData. Each operator that has a `decompose` is replaced. This is no pass,
 * because a graph can't run without it. */
dg_status dg_leave_device_forms(dg_graph *graph, const dg_machine *machine, dg_error *err);

#endif

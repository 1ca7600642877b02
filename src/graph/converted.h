/* A constant in another float dtype, converted a piece at a time as it is packed. */
#ifndef DG_GRAPH_CONVERTED_H
#define DG_GRAPH_CONVERTED_H

#include "graph/model.h"
#include "kernels/machine.h"

/* If the original is loaded, so is the result, since a pass may free the original. NULL if memory
 * is short. */
dg_constant *dg_converted_constant(dg_model *model, const dg_machine *machine,
                                   const dg_constant *original, dg_dtype dtype);

#endif

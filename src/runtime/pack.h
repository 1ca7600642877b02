/* Packing a constant. One that is still in its file is read a piece at a time, each into memory
 * that its thread's cache holds already, so the plain weight is never resident. */
#ifndef DG_RUNTIME_PACK_H
#define DG_RUNTIME_PACK_H

#include "graph/constant.h"
#include "kernels/machine.h"

/* False if memory is short. If the team's watch stops it, `stored` is unfinished. */
bool dg_pack_constant(const dg_machine *machine, const dg_constant *constant,
                      const dg_layout *layout, void *stored);

#endif

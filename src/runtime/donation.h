/* A caller may give one piece of memory as a feed and as an output. */
#ifndef DG_RUNTIME_DONATION_H
#define DG_RUNTIME_DONATION_H

#include "runtime/plan.h"

/* For each of the graph's inputs, the output that has its memory, or DG_NO_OUTPUT. The list is in
 * scratch memory; NULL if that is short. */
const int *dg_find_donations(const dg_graph *graph, const dg_tensor *const *inputs,
                             dg_tensor *const *outputs, dg_scratch *scratch);

/* Whether a run reads all that it needs of this input before it writes this output over it. */
bool dg_donation_is_safe(const dg_plan *plan, const dg_graph *graph, int input, int output,
                         const dg_tensor *destination);

#endif

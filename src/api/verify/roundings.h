/* Lets verification hold a quantised model to the tolerance of a float one.
 *
 * A last-bit difference in what a node quantises can flip a rounding, and each later quantisation
 * multiplies the flips, until the results differ as much as quantising itself changes them. So the
 * reference run records what each such node reads. A later run whose own value is within the
 * tolerance of that goes on from the recorded one, and so rounds alike. Where a fused step
 * hides that value, it goes on from the recorded codes, if its own differ by a few flips. */
#ifndef DG_API_VERIFY_ROUNDINGS_H
#define DG_API_VERIFY_ROUNDINGS_H

#include "runtime/program.h"

/* A zeroed one is empty. */
typedef struct dg_roundings {
    DG_LIST(struct dg_rounded) inputs;
    size_t next; /* where the search for a run's next one starts */
    double tolerance;
} dg_roundings;

dg_observer dg_record_roundings(dg_roundings *roundings);
dg_observer dg_follow_roundings(dg_roundings *roundings, double tolerance);
/* False if the run that followed lacked some of those nodes, as when a mesh has cut them up. */
bool dg_met_all_roundings(const dg_roundings *roundings);
void dg_roundings_free(dg_roundings *roundings);

#endif

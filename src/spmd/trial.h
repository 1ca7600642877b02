/* Trying a graph's sharding rules on some mappings, in one direction. The planner propagates them,
 * but each rule gives its answer for one node, and nothing is done about what must be sent. */
#ifndef DG_SPMD_TRIAL_H
#define DG_SPMD_TRIAL_H

#include "spmd/plan.h"

typedef struct dg_trial {
    const dg_graph *graph; /* sorted and inferred */
    dg_mesh mesh;
    const dg_sharding **given; /* by the value's id; NULL where nothing is */
    bool reverse; /* ignore what is given for the graph's inputs, and not for its outputs */
} dg_trial;

/* The plan gets each node's rule, what the node requires, and how its outputs are produced. A
 * conflict fails. Free the plan even then. */
dg_status dg_try_rules(dg_sharding_plan *plan, const dg_trial *trial, dg_error *err);

#endif

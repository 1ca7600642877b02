/* Choosing a mesh for some number of ranks: each candidate is planned, and the fastest that fits in
 * a rank's memory wins. The choice depends on the graph and the request alone. */
#ifndef DG_SPMD_MESH_CHOICE_H
#define DG_SPMD_MESH_CHOICE_H

#include "spmd/estimate.h"

typedef enum dg_mesh_verdict {
    DG_MESH_FITS,
    DG_MESH_IS_TOO_LARGE,
    DG_MESH_HAS_NO_PLAN, /* and so no estimate */
} dg_mesh_verdict;

typedef struct dg_candidate {
    dg_mesh mesh;
    dg_mesh_verdict verdict;
    dg_estimate estimate;
    dg_text remark; /* why it has no plan, or what stays whole because a size does not divide */
} dg_candidate;

/* By verdict, and then the fastest first. */
typedef DG_LIST(dg_candidate) dg_candidates;

/* False if memory is short. */
bool dg_judge_plan(const dg_sharding_plan *plan, const dg_sharding_request *request,
                   dg_candidate *candidate);

/* For the cluster's `ranks`. The graphs are as dg_plan_sharding takes them, but with their key
 * heads not yet repeated. Fails unless the first candidate fits, and then says what would do. The
 * caller frees the list either way. */
dg_status dg_choose_mesh(const dg_graph *graph, const dg_graph *original,
                         const dg_sharding_request *request, dg_candidates *candidates,
                         dg_error *err);

#endif

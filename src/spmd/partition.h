/* From a plan to one rank's local graph. */
#ifndef DG_SPMD_PARTITION_H
#define DG_SPMD_PARTITION_H

#include "comm/communicator.h"
#include "spmd/plan.h"

/* A copy of the plan's graph, or of this rank's stage, in which every value is this rank's block,
 * with a node for each step of each reshard. Its inputs and outputs are whole, but for state. All
 * ranks of a stage have the same collectives in the same order. */
dg_status dg_partition(const dg_sharding_plan *plan, int rank, dg_graph **local, dg_error *err);
/* This rank's peers in the other pipeline stages, and itself. */
dg_rank_line dg_stage_ranks(const dg_sharding_plan *plan, int rank);

#endif

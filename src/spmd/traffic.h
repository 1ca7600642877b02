/* What a plan costs: its collectives, and the memory of the rank with the largest blocks. Every
 * figure is planned, not measured, and counts a symbolic size as 1 unless it is given `sizes`. */
#ifndef DG_SPMD_TRAFFIC_H
#define DG_SPMD_TRAFFIC_H

#include "spmd/plan.h"

/* Of one run of a decoder graph. Every function takes NULL instead. */
typedef struct dg_run_sizes {
    int64_t tokens, wanted;
} dg_run_sizes;

double dg_nominal_size(const dg_sharding_plan *plan, const dg_run_sizes *sizes, dg_dim dim);
/* Of the largest block, along one axis and in all. */
double dg_block_extent(const dg_sharding_plan *plan, const dg_run_sizes *sizes,
                       const dg_value *value, const dg_sharding *sharding, int axis);
double dg_block_elements(const dg_sharding_plan *plan, const dg_run_sizes *sizes,
                         const dg_value *value, const dg_sharding *sharding);
double dg_block_bytes_at(const dg_sharding_plan *plan, const dg_run_sizes *sizes,
                         const dg_value *value, const dg_sharding *sharding);

/* Of the largest block. Unknown sizes stay unknown. */
dg_type dg_largest_block(const dg_sharding_plan *plan, const dg_value *value,
                         const dg_sharding *sharding);
double dg_block_bytes(const dg_sharding_plan *plan, const dg_value *value,
                      const dg_sharding *sharding);
double dg_whole_bytes(const dg_sharding_plan *plan, const dg_value *value);
/* The largest block over the mean one, along the axes whose sizes are numbers. */
double dg_imbalance(const dg_sharding_plan *plan, const dg_value *value,
                    const dg_sharding *sharding);

/* for (dg_collective each = {0}; dg_next_collective(plan, &each);) */
typedef struct dg_collective {
    const dg_run_sizes *sizes; /* the caller's */
    const dg_reshard *reshard;
    dg_reshard_step step;
    const dg_node *node; /* that forces it; NULL for an output of the graph */
    double bytes_sent;   /* by the rank with the largest blocks, as src/comm/ sends them */
    int n_exchanges; /* one after another, each with a message to every other rank of the group */
    int n_steps_seen;
} dg_collective;

bool dg_next_collective(const dg_sharding_plan *plan, dg_collective *collective);
bool dg_stage_has_collective(const dg_sharding_plan *plan, int stage,
                             const dg_collective *collective);
/* What a rank of the stage sends to the next, and as its part in broadcasting the outputs. */
double dg_bytes_to_next_stage(const dg_sharding_plan *plan, const dg_run_sizes *sizes, int stage);
double dg_bytes_broadcast(const dg_sharding_plan *plan, const dg_run_sizes *sizes, int stage);
/* Those two, and its collectives. */
double dg_bytes_sent(const dg_sharding_plan *plan, const dg_run_sizes *sizes, int stage);
/* Of the node: "its axis 1 is sliced". It names no tensor, so equal layers give equal reasons. */
dg_text dg_collective_reason(const dg_sharding_plan *plan, const dg_collective *collective);

/* Whether the value is a weight that a rank keeps: one that more than other weights is made of. */
bool dg_is_kept_weight(const dg_sharding_plan *plan, const dg_value *value);
/* Of the largest block of such a weight. One that a node widens counts as it is stored. */
double dg_kept_bytes(const dg_sharding_plan *plan, const dg_value *weight,
                     const dg_sharding *sharding);

typedef struct dg_plan_totals {
    double whole_weight_bytes; /* this and `has_symbolic_sizes` are only in a whole plan's */
    double weight_bytes;
    double state_bytes; /* for a size of 1 along its free axis: a page of the KV cache */
    double peak_bytes;  /* weights and live tensors, in the graph's order and before any fusion */
    double bytes_sent;
    bool has_symbolic_sizes;
} dg_plan_totals;

/* These two are false if memory is short. */
bool dg_total_stage(const dg_sharding_plan *plan, const dg_run_sizes *sizes, int stage,
                    dg_plan_totals *totals);
/* Each figure is the largest of any stage. */
bool dg_total_plan(const dg_sharding_plan *plan, dg_plan_totals *totals);

#endif

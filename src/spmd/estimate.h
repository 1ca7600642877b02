/* What a plan asks of each pipeline stage's ranks, and how long that would take on a cluster. It
 * goes by the plan's nodes and collectives, and knows nothing of transformers. */
#ifndef DG_SPMD_ESTIMATE_H
#define DG_SPMD_ESTIMATE_H

#include "spmd/plan.h"

/* In bytes, for the rank with the largest blocks. */
typedef struct dg_stage_cost {
    double weights;
    double cache_per_token, cache;            /* the second with every sequence at the context */
    double memory;                            /* weights, cache and live tensors */
    double sent_in_decoding, sent_in_prefill; /* a token */
} dg_stage_cost;

typedef struct dg_estimate {
    double memory;                    /* of the rank that needs most */
    double decode_rate, prefill_rate; /* of a language model, in tokens a second */
    double seconds;                   /* for its whole workload, or for one run of another model */
} dg_estimate;

dg_cluster dg_cluster_with_defaults(dg_cluster cluster);
/* Of a language model: neither its prompt nor its new tokens exceed the context. */
dg_workload dg_workload_of(const dg_sharding_request *request, const dg_model *model);

/* These two are false if memory is short. The first is for a language model. */
bool dg_cost_stage(const dg_sharding_plan *plan, const dg_sharding_request *request, int stage,
                   dg_stage_cost *cost);
bool dg_estimate_plan(const dg_sharding_plan *plan, const dg_sharding_request *request,
                      dg_estimate *estimate);

#endif

/* Layers of experts, where the tokens are cut or the experts are dealt out.
 *
 * Along a mesh axis that cuts only the tokens, each rank runs the layer on its own, and nothing is
 * sent. Along one that deals out the experts, the layer is planned for all tokens, as if they were
 * gathered before it and its partial result reduced. But a rank looks only at the tokens that chose
 * its experts, so only their rows are sent: the gather is a dispatch, and the reduction a combine.
 */
#ifndef DG_SPMD_EXPERTS_H
#define DG_SPMD_EXPERTS_H

#include "ops/moe/expert_layer.h"
#include "spmd/planner.h"
#include "spmd/traffic.h"

struct dg_layer_plan {
    dg_expert_layer of;
    int token_axis, expert_axis; /* of the mesh; or DG_UNCUT */
    struct dg_layer_plan *next;  /* in the graph's order */
};

static inline const dg_value *dg_tokens_of(const dg_layer_plan *layer)
{
    return layer->of.routing->inputs[DG_ROUTING_TOKENS].value;
}

static inline const dg_value *dg_choices_of(const dg_layer_plan *layer)
{
    return layer->of.routing->inputs[DG_ROUTING_CHOICES].value;
}

/* ---- experts.c, in the order of the phases ---- */

/* Before any cut is made. */
void dg_find_layers_of_experts(dg_planner *planner);
/* After propagation: a layer's result is cut as its tokens are, and that spreads in turn. */
void dg_carry_tokens_through_layers(dg_planner *planner);
/* After dg_settle_nodes. */
void dg_settle_layers(dg_planner *planner);
/* After dg_settle_values: makes dispatches and combines of the reshards around each layer. */
void dg_plan_token_exchanges(dg_planner *planner);

/* ---- rebalance.c ---- */

/* Lets any mesh axis cut a view between [batch, sequence, ...] and a layer's [tokens, ...]. */
void dg_allow_rebalancing(dg_planner *planner);
/* After dg_settle_values: lists those views whose blocks may not be the same tokens on both sides.
 */
void dg_plan_rebalancing(dg_planner *planner);

/* ---- token_traffic.c. Routing is taken to be even: each set of experts is as likely. ---- */

/* Of the tokens, the share that chooses an expert of the first of so many ranks, and the mean share
 * for the others. */
double dg_share_of_first(const dg_expert_layer *layer, int n_ranks);
double dg_share_of_others(const dg_expert_layer *layer, int n_ranks);
/* Of an all-reduce's bytes, the share saved by a combine that leaves every rank all tokens. */
double dg_saving_of_combine(const dg_expert_layer *layer, int n_ranks);
/* Less does not repay packing the rows, nor the second exchange that two ranks then need. */
#define DG_LEAST_SAVING 0.3

/* For a dispatch, a combine or a rebalancing of blocks of `held` bytes. */
void dg_count_token_messages(dg_collective *collective, double held, int n_ranks);
/* Why the step is taken; NULL if it has nothing to do with a layer of experts. */
const char *dg_token_step_reason(const dg_reshard *reshard, const dg_reshard_step *step);

#endif

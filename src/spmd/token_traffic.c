/* The steps that move tokens to experts and back, and what they are expected to send. */
#include "spmd/experts.h"

#include <math.h>

/* ---- Steps ---- */

dg_reshard_steps dg_steps_of_reshard(const dg_mesh *mesh, const dg_reshard *reshard)
{
    const dg_layer_plan *layer = reshard->layer;

    if (reshard->is_rebalancing)
        return (dg_reshard_steps){1,
                                  {{DG_STEP_REBALANCE, reshard->from.dims_mapping[0], 0, 0, -1,
                                    reshard->from, reshard->to}}};

    dg_reshard_steps steps = dg_steps_between(&reshard->from, &reshard->to);
    for (dg_reshard_step *step = steps.at; layer && step < steps.at + steps.count; step++) {
        if (step->mesh_axis != layer->expert_axis)
            continue;
        if (reshard->value == layer->of.result)
            step->kind = DG_STEP_COMBINE;
        else if (reshard->value == dg_tokens_of(layer))
            step->kind = DG_STEP_DISPATCH;
    }
    dg_join_all_reduces(mesh, &steps);
    return steps;
}

const char *dg_token_step_reason(const dg_reshard *reshard, const dg_reshard_step *step)
{
    if (step->kind == DG_STEP_REBALANCE)
        return "unless the mesh axis divides the batch, some tokens change ranks to even the "
               "blocks";
    if (!reshard->layer || step->mesh_axis != reshard->layer->expert_axis)
        return NULL;
    if (step->kind == DG_STEP_DISPATCH)
        return "an all-to-all takes each token once to each rank that has one of its experts; the "
               "bytes are for even routing";
    if (step->kind == DG_STEP_COMBINE)
        return "an all-to-all adds each token's results from the ranks that have its experts; the "
               "bytes are for even routing";
    return "the router's choices and factors tell each rank which tokens it gets";
}

/* ---- Bytes ---- */

/* The chance that a token chooses one of so many experts. */
static double share_of_experts(const dg_expert_layer *layer, int64_t count)
{
    double missed = 1;

    for (int64_t i = 0; count > 0 && missed > 0 && i < layer->n_chosen; i++)
        missed *= (double)(layer->n_experts - count - i) / (double)(layer->n_experts - i);
    return 1 - missed;
}

double dg_share_of_first(const dg_expert_layer *layer, int n_ranks)
{
    return share_of_experts(layer, dg_ceil_div(layer->n_experts, n_ranks));
}

double dg_share_of_others(const dg_expert_layer *layer, int n_ranks)
{
    int64_t block = dg_ceil_div(layer->n_experts, n_ranks), n_full = layer->n_experts / block;

    return ((double)(n_full - 1) * share_of_experts(layer, block) +
            share_of_experts(layer, layer->n_experts % block)) /
           (n_ranks - 1);
}

/* Its second half gathers as much as the all-reduce's does. */
double dg_saving_of_combine(const dg_expert_layer *layer, int n_ranks)
{
    return (1 - dg_share_of_first(layer, n_ranks)) / 2;
}

/* Of axis 0, the most that a rank holds and must give away. */
static double share_rebalanced(const dg_reshard *reshard, int n_ranks)
{
    dg_dim extent = reshard->value->type.dims[0];
    int64_t most = 0;

    if (!dg_dim_is_number(extent) || extent == 0)
        return 0;
    for (int rank = 0; rank < n_ranks; rank++) {
        dg_block_bounds held = dg_bounds_of_units(extent, reshard->n_units[0], n_ranks, rank);
        dg_block_bounds wanted = dg_bounds_of_units(extent, reshard->n_units[1], n_ranks, rank);
        int64_t kept = dg_min(held.end, wanted.end) - dg_max(held.begin, wanted.begin);
        most = dg_max(most, held.end - held.begin - dg_max(kept, 0));
    }
    return (double)most / (double)dg_ceil_div(extent, n_ranks);
}

void dg_count_token_messages(dg_collective *collective, double held, int n_ranks)
{
    const dg_reshard *reshard = collective->reshard;
    dg_step_kind kind = collective->step.kind;
    bool gathers = kind == DG_STEP_COMBINE && collective->step.to_axis < 0;
    double share;

    if (kind == DG_STEP_REBALANCE)
        share = share_rebalanced(reshard, n_ranks);
    else if (kind == DG_STEP_DISPATCH)
        share = dg_share_of_others(&reshard->layer->of, n_ranks) * (n_ranks - 1);
    else
        share =
            (dg_share_of_first(&reshard->layer->of, n_ranks) + gathers) * (n_ranks - 1) / n_ranks;
    collective->bytes_sent = round(held * share);
    collective->n_exchanges = 1 + gathers;
}

#include "spmd/traffic.h"

#include "comm/communicator.h"
#include "graph/model.h"
#include "ops/ops.h"
#include "spmd/experts.h"

#include <math.h>
#include <stdlib.h>

/* ---- Sizes ---- */

static int count_parts(const dg_sharding_plan *plan, const dg_sharding *sharding, int axis)
{
    int8_t mesh_axis = sharding->dims_mapping[axis];
    return mesh_axis == DG_UNCUT ? 1 : plan->mesh.sizes[mesh_axis];
}

dg_type dg_largest_block(const dg_sharding_plan *plan, const dg_value *value,
                         const dg_sharding *sharding)
{
    dg_type block = value->type;

    for (int axis = 0; axis < sharding->rank; axis++)
        block.dims[axis] = dg_dim_ceil_div(plan->graph->model->symbols, block.dims[axis],
                                           count_parts(plan, sharding, axis));
    return block;
}

struct feeding {
    const dg_graph *graph;
    const dg_run_sizes *sizes;
};

static dg_dim size_of_symbol(void *context, dg_dim symbol)
{
    const struct feeding *feeding = context;
    const dg_graph_input *inputs = feeding->graph->inputs;

    if (feeding->sizes && symbol == inputs[DG_DECODER_TOKENS].value->type.dims[0])
        return feeding->sizes->tokens;
    if (feeding->sizes && symbol == inputs[DG_DECODER_LOGIT_ROWS].value->type.dims[0])
        return feeding->sizes->wanted;
    return 1;
}

double dg_nominal_size(const dg_sharding_plan *plan, const dg_run_sizes *sizes, dg_dim dim)
{
    const dg_substitution numbers = {plan->graph->model->symbols, NULL, size_of_symbol,
                                     &(struct feeding){plan->graph, sizes}};
    dg_polynomial polynomial;
    double size = 0;

    if (dg_dim_is_number(dim))
        return (double)dim;
    if (!dg_dim_expand(numbers.from, dim, &polynomial))
        return 1;
    for (const dg_term *term = polynomial.terms; term < polynomial.terms + polynomial.n_terms;
         term++) {
        double product = (double)term->coefficient;
        for (int i = 0; sizes && i < DG_MAX_FACTORS && term->factors[i]; i++)
            product *= (double)dg_max(dg_dim_substitute(&numbers, term->factors[i]), 1);
        size += product;
    }
    return fmax(size, 1);
}

double dg_block_extent(const dg_sharding_plan *plan, const dg_run_sizes *sizes,
                       const dg_value *value, const dg_sharding *sharding, int axis)
{
    return ceil(dg_nominal_size(plan, sizes, value->type.dims[axis]) /
                count_parts(plan, sharding, axis));
}

double dg_block_elements(const dg_sharding_plan *plan, const dg_run_sizes *sizes,
                         const dg_value *value, const dg_sharding *sharding)
{
    double count = 1;

    for (int axis = 0; axis < sharding->rank; axis++)
        count *= dg_block_extent(plan, sizes, value, sharding, axis);
    return count;
}

double dg_block_bytes_at(const dg_sharding_plan *plan, const dg_run_sizes *sizes,
                         const dg_value *value, const dg_sharding *sharding)
{
    double bits = dg_dtype_bits(dg_block_dtype(plan, value, sharding));
    return ceil(bits * dg_block_elements(plan, sizes, value, sharding) / 8);
}

double dg_block_bytes(const dg_sharding_plan *plan, const dg_value *value,
                      const dg_sharding *sharding)
{
    return dg_block_bytes_at(plan, NULL, value, sharding);
}

double dg_imbalance(const dg_sharding_plan *plan, const dg_value *value,
                    const dg_sharding *sharding)
{
    double ratio = 1;

    for (int axis = 0; axis < sharding->rank; axis++) {
        dg_dim size = value->type.dims[axis];
        int n_parts = count_parts(plan, sharding, axis);
        if (dg_dim_is_number(size) && size > 0)
            ratio *= (double)dg_round_up(size, n_parts) / (double)size;
    }
    return ratio;
}

/* ---- Collectives ---- */

static void count_messages(const dg_sharding_plan *plan, dg_collective *collective)
{
    const dg_reshard_step *step = &collective->step;
    double n_ranks = dg_count_step_ranks(&plan->mesh, step);
    double held =
        dg_block_bytes_at(plan, collective->sizes, collective->reshard->value, &step->before);
    double for_others = held * (n_ranks - 1) / n_ranks;

    collective->n_exchanges = step->kind == DG_STEP_ALL_REDUCE && n_ranks > 2 ? 2 : 1;
    if (step->kind == DG_STEP_DISPATCH || step->kind == DG_STEP_COMBINE ||
        step->kind == DG_STEP_REBALANCE)
        dg_count_token_messages(collective, held, (int)n_ranks);
    else if (step->kind == DG_STEP_ALL_GATHER)
        collective->bytes_sent = held * (n_ranks - 1);
    else if (step->kind == DG_STEP_SWAP) /* some rank keeps nothing of its block */
        collective->bytes_sent = held;
    else
        collective->bytes_sent =
            ceil(step->kind == DG_STEP_ALL_REDUCE ? 2 * for_others : for_others);
}

bool dg_next_collective(const dg_sharding_plan *plan, dg_collective *collective)
{
    size_t index = collective->reshard ? collective->reshard->index : 0;

    for (; index < plan->reshards.count; index++, collective->n_steps_seen = 0) {
        const dg_reshard *reshard = plan->reshards.at[index];
        dg_reshard_steps steps = dg_steps_of_reshard(&plan->mesh, reshard);

        while (collective->n_steps_seen < steps.count) {
            collective->step = steps.at[collective->n_steps_seen++];
            if (!dg_step_is_collective(collective->step.kind))
                continue;
            collective->reshard = reshard;
            collective->node = reshard->use ? reshard->use->node : reshard->value->producer;
            count_messages(plan, collective);
            return true;
        }
    }
    return false;
}

/* ---- Memory ---- */

static bool is_used_in(const dg_sharding_plan *plan, int stage, const dg_use *use)
{
    return !use->node || stage == DG_ANY_STAGE || dg_stage_computes(plan, stage, use->node);
}

static bool is_kept_by(const dg_sharding_plan *plan, int stage, const dg_value *value)
{
    if (!dg_plan_of_value(plan, value)->is_weight)
        return false;
    for (const dg_use *use = value->uses; use; use = use->next) {
        if (is_used_in(plan, stage, use) &&
            (!use->node || !dg_plan_of_value(plan, use->node->outputs[0])->is_weight))
            return true;
    }
    return false;
}

bool dg_is_kept_weight(const dg_sharding_plan *plan, const dg_value *value)
{
    return is_kept_by(plan, DG_ANY_STAGE, value);
}

double dg_whole_bytes(const dg_sharding_plan *plan, const dg_value *value)
{
    dg_sharding whole = dg_sharding_whole(value->type.rank);
    return dg_block_bytes(plan, value, &whole);
}

double dg_kept_bytes(const dg_sharding_plan *plan, const dg_value *weight,
                     const dg_sharding *sharding)
{
    const dg_node *node = weight->producer;
    double bytes = dg_block_bytes(plan, weight, sharding), stored = 0;

    if (bytes == 0 ||
        !(dg_produced_by(weight, &dg_op_cast) || dg_produced_by(weight, &dg_op_dequantize_blocks) ||
          dg_produced_by(weight, &dg_op_dequantize_linear)))
        return bytes;
    for (int i = 0; i < node->n_inputs; i++)
        stored += dg_input(node, i) ? dg_whole_bytes(plan, dg_input(node, i)) : 0;
    return ceil(stored * (bytes / dg_whole_bytes(plan, weight)));
}

static bool replaces_state(const dg_sharding_plan *plan, const dg_value *value)
{
    const dg_use *use = value->uses;
    return use && !use->node && dg_state_of_output(plan->graph, use->index);
}

/* In all the forms that a rank has of it, but for the one in which it keeps a weight or state. */
static double live_bytes(const dg_sharding_plan *plan, const dg_run_sizes *sizes,
                         const dg_value *value)
{
    const dg_value_plan *entry = dg_plan_of_value(plan, value);
    bool is_kept = entry->is_weight || entry->is_state || replaces_state(plan, value);
    double bytes = is_kept ? 0 : dg_block_bytes_at(plan, sizes, value, &entry->held);

    if (entry->to_held && !is_kept)
        bytes += dg_block_bytes_at(plan, sizes, value, &entry->produced);
    for (const dg_reshard *reshard = entry->reshards; reshard; reshard = reshard->next)
        bytes += dg_block_bytes_at(plan, sizes, value, &reshard->to);
    return bytes;
}

static double peak_of_live_bytes(const dg_sharding_plan *plan, const dg_run_sizes *sizes, int stage,
                                 int *uses_left)
{
    double live = 0;

    for (int id = 0; id < plan->graph->n_values; id++) {
        const dg_value *value = plan->values[id].value;
        if (!value || !dg_stage_has(plan, stage, value))
            continue;
        uses_left[id] = dg_stage_sends(plan, stage, value);
        for (const dg_use *use = value->uses; use; use = use->next)
            uses_left[id] += is_used_in(plan, stage, use);
        if (!value->producer || !dg_stage_computes(plan, stage, value->producer))
            live += live_bytes(plan, sizes, value);
    }

    double peak = live;
    for (const dg_node *node = plan->graph->first; node; node = node->next) {
        if (!dg_stage_computes(plan, stage, node))
            continue;
        for (int i = 0; i < node->n_outputs; i++) {
            if (node->outputs[i]->uses)
                live += live_bytes(plan, sizes, node->outputs[i]);
        }
        peak = fmax(peak, live);
        for (int i = 0; i < node->n_inputs; i++) {
            const dg_value *value = dg_input(node, i);
            if (value && --uses_left[value->id] == 0)
                live -= live_bytes(plan, sizes, value);
        }
    }
    return peak;
}

/* ---- Totals ---- */

bool dg_stage_has_collective(const dg_sharding_plan *plan, int stage,
                             const dg_collective *collective)
{
    int owner = dg_plan_of_value(plan, collective->reshard->value)->stage;

    if (collective->node)
        return dg_stage_computes(plan, stage, collective->node);
    return owner == DG_ANY_STAGE ? dg_stage_has(plan, stage, collective->reshard->value)
                                 : owner == stage;
}

double dg_bytes_to_next_stage(const dg_sharding_plan *plan, const dg_run_sizes *sizes, int stage)
{
    double bytes = 0;

    for (int id = 0; id < plan->graph->n_values; id++) {
        const dg_value_plan *entry = &plan->values[id];
        if (entry->value && dg_stage_sends(plan, stage, entry->value))
            bytes += dg_block_bytes_at(plan, sizes, entry->value, &entry->held);
    }
    return bytes;
}

double dg_bytes_broadcast(const dg_sharding_plan *plan, const dg_run_sizes *sizes, int stage)
{
    double bytes = 0;

    for (int i = 0; i < plan->graph->n_outputs; i++) {
        const dg_value *output = plan->graph->outputs[i].use.value;
        dg_sharding whole = dg_sharding_whole(output->type.rank);
        if (dg_output_is_broadcast(plan, i))
            bytes += dg_block_bytes_at(plan, sizes, output, &whole) *
                     dg_count_broadcast_sends(plan->n_stages, dg_plan_of_value(plan, output)->stage,
                                              stage);
    }
    return bytes;
}

double dg_bytes_sent(const dg_sharding_plan *plan, const dg_run_sizes *sizes, int stage)
{
    double bytes =
        dg_bytes_to_next_stage(plan, sizes, stage) + dg_bytes_broadcast(plan, sizes, stage);

    for (dg_collective each = {sizes}; dg_next_collective(plan, &each);)
        bytes += dg_stage_has_collective(plan, stage, &each) ? each.bytes_sent : 0;
    return bytes;
}

bool dg_total_stage(const dg_sharding_plan *plan, const dg_run_sizes *sizes, int stage,
                    dg_plan_totals *totals)
{
    int *uses_left = calloc((size_t)plan->graph->n_values + 1, sizeof *uses_left);
    if (!uses_left)
        return false;
    *totals = (dg_plan_totals){.peak_bytes = peak_of_live_bytes(plan, sizes, stage, uses_left),
                               .bytes_sent = dg_bytes_sent(plan, sizes, stage)};
    free(uses_left);

    for (int id = 0; id < plan->graph->n_values; id++) {
        const dg_value_plan *entry = &plan->values[id];
        if (!entry->value || !dg_stage_has(plan, stage, entry->value))
            continue;
        if (entry->is_state)
            totals->state_bytes += dg_block_bytes(plan, entry->value, &entry->held);
        else if (is_kept_by(plan, stage, entry->value))
            totals->weight_bytes += dg_kept_bytes(plan, entry->value, &entry->held);
    }
    totals->peak_bytes += totals->weight_bytes;
    return true;
}

bool dg_total_plan(const dg_sharding_plan *plan, dg_plan_totals *totals)
{
    dg_plan_totals next;

    *totals = (dg_plan_totals){0};
    for (int stage = 0; stage < plan->n_stages; stage++) {
        if (!dg_total_stage(plan, NULL, stage, &next))
            return false;
        totals->weight_bytes = fmax(totals->weight_bytes, next.weight_bytes);
        totals->state_bytes = fmax(totals->state_bytes, next.state_bytes);
        totals->peak_bytes = fmax(totals->peak_bytes, next.peak_bytes);
        totals->bytes_sent = fmax(totals->bytes_sent, next.bytes_sent);
    }
    for (int id = 0; id < plan->graph->n_values; id++) {
        const dg_value *value = plan->values[id].value;
        if (!value)
            continue;
        dg_sharding whole = dg_sharding_whole(value->type.rank);
        totals->has_symbolic_sizes |= value->uses && !dg_type_is_static(&value->type);
        if (dg_is_kept_weight(plan, value))
            totals->whole_weight_bytes += dg_kept_bytes(plan, value, &whole);
    }
    return true;
}

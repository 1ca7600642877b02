/* Automatic cuts of the batch, and of stacks of experts. */
#include "spmd/experts.h"
#include "spmd/strands.h"

/* ---- Experts ---- */

static const char *idle_ranks_text(const dg_finder *work, int64_t n_experts)
{
    int n_ranks = work->planner->mesh->sizes[work->expert_axis];
    int64_t idle = n_ranks - dg_ceil_div(n_experts, dg_max(dg_ceil_div(n_experts, n_ranks), 1));

    if (idle == 0)
        return "";
    return dg_planner_text(work->planner,
                           "; %d does not divide %" PRId64 " experts, and leaves %" PRId64
                           " rank%s without any",
                           n_ranks, n_experts, idle, idle == 1 ? "" : "s");
}

static void cut_experts(const dg_finder *work, const dg_site *site)
{
    dg_planner *planner = work->planner;
    const dg_sharding_rule *rule = &site->plan.rule;
    const dg_expert_groups *groups = &rule->groups;
    const dg_value *weight = dg_input(site->node, groups->weight_input);

    if (!groups->list || !dg_is_weight(work, weight))
        return;
    if (!dg_rule_allows_cut(rule, planner->mesh, groups->letter, work->expert_axis)) {
        dg_planner_note(planner, DG_NOTE_AUTO, site->node->name,
                        "the experts stay whole: the rule %s does not let them be cut",
                        dg_rule_notation(rule).text);
    } else if (dg_may_cut(planner, weight, 0, work->expert_axis)) {
        dg_propose_cut(planner, weight, 0, work->expert_axis, (dg_cut_cause){"auto: experts"});
        dg_planner_note(
            planner, DG_NOTE_AUTO, site->node->name, "the experts are dealt out along %s%s",
            planner->mesh->names[work->expert_axis], idle_ranks_text(work, groups->n_experts));
    }
}

void dg_deal_out_experts(const dg_finder *work)
{
    for (size_t i = 0; work->expert_axis != DG_NO_AXIS && i < work->planner->n_sites; i++)
        cut_experts(work, &work->planner->sites[i]);
    dg_propagate(work->planner);
}

/* ---- The batch ---- */

/* The batch is axis 0 of the first input that must be fed, and of the others of that size, which
 * this gives. */
static dg_dim mark_batch(const dg_finder *work)
{
    const dg_graph *graph = work->planner->plan->graph;
    const dg_value *first = NULL;

    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_value *input = graph->inputs[i].value;
        if (graph->inputs[i].fallback || input->type.rank < 1)
            continue;
        first = first ? first : input;
        if (dg_dims_provably_equal(input->type.dims[0], first->type.dims[0]))
            dg_strand_of(work, input, 0)->is_batch = true;
    }
    for (const dg_layer_plan *layer = work->planner->layers; layer; layer = layer->next)
        dg_strand_of(work, layer->of.result, 0)->is_batch |=
            dg_strand_of(work, dg_tokens_of(layer), 0)->is_batch;
    return first ? first->type.dims[0] : 1;
}

static bool cut_batch_of(const dg_finder *work, const dg_value *value, dg_dim batch)
{
    for (int axis = 0; axis < value->type.rank; axis++) {
        if (value->type.dims[axis] == batch && dg_strand_of(work, value, axis)->is_batch &&
            dg_may_cut(work->planner, value, axis, work->batch_axis)) {
            dg_propose_cut(work->planner, value, axis, work->batch_axis,
                           (dg_cut_cause){"auto: batch"});
            return true;
        }
    }
    return false;
}

/* What a rank is expected to send for the layers of experts, with the batch whole along their mesh
 * axis and with it cut. */
struct costs {
    double if_whole, if_cut;
};

static struct costs compare_costs(const dg_planner *planner, int n_ranks)
{
    const dg_sharding_plan *plan = planner->plan;
    struct costs sum = {0};

    for (const dg_layer_plan *layer = planner->layers; layer; layer = layer->next) {
        double result = dg_whole_bytes(plan, layer->of.result);
        double saving = dg_saving_of_combine(&layer->of, n_ranks);

        sum.if_whole += 2 * result * (saving >= DG_LEAST_SAVING ? 1 - saving : 1);
        sum.if_cut +=
            dg_whole_bytes(plan, dg_tokens_of(layer)) * dg_share_of_others(&layer->of, n_ranks) +
            result * dg_share_of_first(&layer->of, n_ranks) +
            2 * dg_whole_bytes(plan, dg_choices_of(layer)); /* with their factors */
    }
    for (int i = 0; i < plan->graph->n_outputs; i++)
        sum.if_cut += dg_whole_bytes(plan, plan->graph->outputs[i].use.value);

    double others = (double)(n_ranks - 1) / n_ranks;
    return (struct costs){others * sum.if_whole, others * sum.if_cut};
}

/* Along which an annotation has cut the tokens of the first layer of experts; or DG_UNCUT. */
static int axis_of_tokens(const dg_planner *planner)
{
    const dg_layer_plan *first = planner->layers;
    return first ? dg_wish_of(planner, dg_tokens_of(first))->sharding.dims_mapping[0] : DG_UNCUT;
}

/* Without dp, the axis of the experts may cut the batch too. A decoder's step has none: its
 * attention needs all the tokens. */
static bool prefers_dispatch(const dg_finder *work, dg_dim batch)
{
    dg_planner *planner = work->planner;

    if (work->expert_axis == DG_NO_AXIS || !planner->layers ||
        planner->plan->graph->model->language || axis_of_tokens(planner) != DG_UNCUT)
        return false;

    int n_ranks = planner->mesh->sizes[work->expert_axis];
    const char *axis = planner->mesh->names[work->expert_axis];
    if (!dg_dim_is_number(batch) || batch < n_ranks) {
        dg_planner_note(planner, DG_NOTE_AUTO, NULL,
                        "the batch stays whole along %s: it is not known to be at least %d", axis,
                        n_ranks);
        return false;
    }
    struct costs costs = compare_costs(planner, n_ranks);
    dg_planner_note(
        planner, DG_NOTE_AUTO, NULL,
        "to dispatch tokens along %s and gather the outputs, a rank sends %s, against %s "
        "with the batch whole",
        axis, dg_bytes_text(costs.if_cut).text, dg_bytes_text(costs.if_whole).text);
    return costs.if_cut < costs.if_whole;
}

/* The cut starts where the work is, and not at the inputs: so what is cheaply made of them, such as
 * a mask, stays whole for as long as some node needs it whole. */
void dg_cut_batch(dg_finder *work)
{
    dg_planner *planner = work->planner;
    const dg_graph *graph = planner->plan->graph;
    dg_dim batch = mark_batch(work);
    bool has_cut = false;
    int weight;

    if (work->model_axis == work->expert_axis && axis_of_tokens(planner) == work->expert_axis)
        work->model_axis = DG_NO_AXIS; /* its ranks hold different tokens, so they share no layer */
    if (work->batch_axis == DG_NO_AXIS && prefers_dispatch(work, batch))
        work->batch_axis = work->expert_axis;
    if (work->batch_axis == DG_NO_AXIS)
        return;
    for (size_t i = 0; batch != 1 && i < planner->n_sites; i++) {
        if (dg_find_rows(work, &planner->sites[i], &weight))
            has_cut |= cut_batch_of(work, planner->sites[i].node->outputs[0], batch);
    }
    for (int i = 0; batch != 1 && i < graph->n_outputs; i++)
        has_cut |= cut_batch_of(work, graph->outputs[i].use.value, batch);
    dg_planner_note(planner, DG_NOTE_AUTO, NULL, "%s along %s",
                    has_cut ? "the batch, axis 0 of the inputs, is cut" : "no batch is left to cut",
                    planner->mesh->names[work->batch_axis]);
}

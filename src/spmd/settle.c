/* From wishes to the plan: what each node works in, how each value is held, and the reshards. */
#include "spmd/planner.h"

/* ---- Nodes ---- */

/* A node may cut an operand whose wish did not take the cut. */
static void record_causes(const dg_planner *planner, const dg_site *site, int operand,
                          const dg_sharding *sharding)
{
    const char *letters = site->plan.rule.in[operand].letters;
    dg_cut_cause *causes =
        dg_plan_of_value(planner->plan, dg_operand_value(site->node, operand))->causes;

    for (int axis = 0; axis < sharding->rank; axis++) {
        if (sharding->dims_mapping[axis] != DG_UNCUT && !causes[axis].annotation)
            causes[axis] = dg_cause_of_factor(planner, site, &site->plan.merged, letters[axis]);
    }
}

static void settle_node(dg_planner *planner, dg_site *site)
{
    const dg_node *node = site->node;
    dg_node_plan *plan = &site->plan;

    plan->merged = dg_merge_wishes(planner, site, true);
    for (int i = 0; i < dg_count_operands(node); i++) {
        const dg_value *value = dg_operand_value(node, i);
        if (!value)
            continue;
        dg_sharding *settled = i < node->n_inputs
                                   ? &plan->required[i]
                                   : &dg_plan_of_value(planner->plan, value)->produced;
        *settled = dg_merged_sharding(&plan->rule, &plan->merged, i);
        record_causes(planner, site, i, settled);
    }

    for (int i = 0; i < plan->merged.n_conflicts; i++)
        dg_planner_note(
            planner, DG_NOTE_CONFLICT, node->name, "%s; the first has its way",
            dg_conflict_text(&plan->rule, planner->mesh, &plan->merged.conflicts[i]).text);
    if (plan->rule.is_fallback)
        dg_planner_note(planner, DG_NOTE_FALLBACK, node->name,
                        "every rank computes all of it: %s %s", node->op->name,
                        dg_fallback_text(&plan->rule).text);
}

void dg_settle_nodes(dg_planner *planner)
{
    for (size_t i = 0; i < planner->n_sites; i++)
        settle_node(planner, &planner->sites[i]);
}

/* ---- Values ---- */

static bool reads_elements(const dg_sharding_plan *plan, const dg_use *use)
{
    return !use->node ||
           dg_plan_of_node(plan, use->node)->rule.in[use->index].role != DG_OPERAND_TYPE_ONLY;
}

static dg_sharding required_by(const dg_sharding_plan *plan, const dg_use *use)
{
    if (use->node)
        return dg_plan_of_node(plan, use->node)->required[use->index];

    const dg_value *state = dg_state_of_output(plan->graph, use->index);
    return state ? dg_plan_of_value(plan, state)->held : dg_sharding_whole(use->value->type.rank);
}

/* The cuts that all readers require. False if nothing reads the value's elements. */
static bool find_common_cuts(const dg_sharding_plan *plan, const dg_value *value,
                             dg_sharding *common)
{
    bool is_read = false;

    for (const dg_use *use = value->uses; use; use = use->next) {
        if (!reads_elements(plan, use))
            continue;
        dg_sharding required = required_by(plan, use);
        if (!is_read)
            *common = required;
        is_read = true;
        for (int axis = 0; axis < required.rank; axis++) {
            if (required.dims_mapping[axis] != common->dims_mapping[axis])
                common->dims_mapping[axis] = DG_UNCUT;
        }
    }
    return is_read;
}

/* What all readers cut is cut before the reduction, or scattered by it. */
static dg_sharding reduced(const dg_sharding *produced, const dg_sharding *common)
{
    dg_sharding held = *produced;

    held.partial = common->partial;
    held.kind = common->kind;
    for (int axis = 0; axis < held.rank; axis++) {
        int8_t mesh_axis = common->dims_mapping[axis];
        if (mesh_axis != DG_UNCUT && produced->partial && dg_axis_cut_by(produced, mesh_axis) < 0 &&
            held.dims_mapping[axis] == DG_UNCUT)
            held.dims_mapping[axis] = mesh_axis;
    }
    return held;
}

/* Without an annotation a value stays as it comes, so that nothing is cut only to be gathered. Of
 * a weight or of state, a rank keeps no more than its readers need. */
static dg_sharding choose_held(const dg_planner *planner, const dg_value_plan *entry)
{
    const dg_wish *wish = dg_wish_of(planner, entry->value);
    dg_sharding common;

    if (!find_common_cuts(planner->plan, entry->value, &common))
        return entry->produced;
    if (wish->is_annotated)
        return wish->sharding;
    bool is_kept = entry->is_state || (entry->is_weight && !entry->produced.partial);
    return is_kept ? common : reduced(&entry->produced, &common);
}

dg_reshard *dg_add_reshard(dg_planner *planner, dg_reshard content)
{
    dg_sharding_plan *plan = planner->plan;
    dg_reshard *reshard = dg_planner_alloc(planner, 1, sizeof *reshard);

    if (!reshard || !DG_LIST_PUSH(&plan->reshards, reshard)) {
        planner->out_of_memory = true;
        return NULL;
    }
    *reshard = content;
    reshard->index = plan->reshards.count - 1;
    return reshard;
}

static void hold(dg_planner *planner, const dg_value *value)
{
    dg_value_plan *entry = dg_plan_of_value(planner->plan, value);

    entry->held = choose_held(planner, entry);
    if (value->constant || entry->is_state)
        entry->produced = entry->held;
    if (!dg_shardings_equal(&entry->produced, &entry->held))
        entry->to_held = dg_add_reshard(planner, (dg_reshard){value, entry->produced, entry->held});
}

/* Readers that require the same share one. */
static dg_reshard *reshard_for(dg_planner *planner, const dg_use *use)
{
    dg_value_plan *entry = dg_plan_of_value(planner->plan, use->value);
    dg_sharding required = required_by(planner->plan, use);

    if (dg_shardings_equal(&entry->held, &required))
        return NULL;
    for (dg_reshard *reshard = entry->reshards; reshard; reshard = reshard->next) {
        if (dg_shardings_equal(&reshard->to, &required))
            return reshard;
    }
    entry->reshards = dg_add_reshard(
        planner, (dg_reshard){use->value, entry->held, required, use, .next = entry->reshards});
    return entry->reshards;
}

static void connect_inputs(dg_planner *planner, dg_site *site)
{
    for (int i = 0; i < site->node->n_inputs; i++) {
        const dg_use *use = &site->node->inputs[i];
        if (use->value && reads_elements(planner->plan, use))
            site->plan.reshards[i] = reshard_for(planner, use);
        else if (use->value)
            site->plan.required[i] = dg_plan_of_value(planner->plan, use->value)->held;
    }
}

void dg_settle_values(dg_planner *planner)
{
    dg_sharding_plan *plan = planner->plan;

    for (int id = 0; id < plan->graph->n_values; id++) {
        if (plan->values[id].value && !plan->values[id].value->producer)
            hold(planner, plan->values[id].value);
    }
    for (dg_site *site = planner->sites; site < planner->sites + planner->n_sites; site++) {
        connect_inputs(planner, site);
        for (int i = 0; i < site->node->n_outputs; i++)
            hold(planner, site->node->outputs[i]);
    }
    for (int i = 0; i < plan->graph->n_outputs; i++)
        plan->outputs[i] = reshard_for(planner, &plan->graph->outputs[i].use);
}

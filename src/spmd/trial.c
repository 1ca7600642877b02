#include "spmd/trial.h"

#include "spmd/planner.h"

#include <stdlib.h>

static bool is_result(const dg_value *value)
{
    return value->producer && (!value->uses || dg_is_graph_output(value));
}

static bool starts_from(const dg_trial *trial, const dg_value *value)
{
    return trial->reverse ? value->producer != NULL : !is_result(value);
}

static void find_seeds(dg_planner *planner, const dg_trial *trial)
{
    for (int id = 0; id < trial->graph->n_values; id++) {
        const dg_value *value = planner->plan->values[id].value;
        if (value && !value->producer) /* each reader of a weight takes the block that it needs */
            dg_wish_of(planner, value)->closed_axes = ~0U;
        if (!value || !trial->given[id] || !starts_from(trial, value))
            continue;

        dg_seed seed = {value, .sharding = *trial->given[id], .origin = value->name};
        planner->out_of_memory |= !DG_LIST_PUSH(&planner->seeds, seed);
    }
}

static dg_status refuse_conflict(const dg_planner *planner, dg_error *err)
{
    for (const dg_site *site = planner->sites; site < planner->sites + planner->n_sites; site++) {
        const dg_node_plan *plan = &site->plan;
        if (plan->merged.n_conflicts > 0)
            return dg_node_fail(
                err, DG_ERR_ARGUMENT, site->node, "in %s, %s", dg_rule_notation(&plan->rule).text,
                dg_conflict_text(&plan->rule, planner->mesh, plan->merged.conflicts).text);
    }
    return DG_OK;
}

/* An input whose elements are not read stays as it lies. */
static void leave_unread_inputs(const dg_planner *planner, const dg_site *site)
{
    for (int i = 0; i < site->node->n_inputs; i++) {
        if (site->plan.rule.in[i].role == DG_OPERAND_TYPE_ONLY)
            site->plan.required[i] = dg_wish_of(planner, dg_input(site->node, i))->sharding;
    }
}

dg_status dg_try_rules(dg_sharding_plan *plan, const dg_trial *trial, dg_error *err)
{
    dg_planner planner = {plan, &plan->mesh};

    *plan = (dg_sharding_plan){trial->graph, trial->mesh};
    if (dg_prepare_planner(&planner, DG_ONE_NODE))
        find_seeds(&planner, trial);
    if (!planner.out_of_memory) {
        dg_propagate_seeds(&planner);
        dg_settle_nodes(&planner);
        for (size_t i = 0; i < planner.n_sites; i++)
            leave_unread_inputs(&planner, &planner.sites[i]);
    }
    free(planner.seeds.at);
    return planner.out_of_memory ? dg_out_of_memory(err) : refuse_conflict(&planner, err);
}

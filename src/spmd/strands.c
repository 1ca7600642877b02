#include "spmd/strands.h"

dg_strand *dg_root_of(dg_strand *each)
{
    while (each->parent) {
        if (each->parent->parent)
            each->parent = each->parent->parent;
        each = each->parent;
    }
    return each;
}

dg_strand *dg_strand_of(const dg_finder *work, const dg_value *value, int axis)
{
    return dg_root_of(&work->members[value->id][axis]);
}

static void unite(dg_strand *a, dg_strand *b)
{
    if (a == b)
        return;
    dg_strand *after_a = a->next;
    a->next = b->next;
    b->next = after_a;
    b->parent = a;
}

static bool create_members(dg_finder *work)
{
    const dg_sharding_plan *plan = work->planner->plan;

    work->members =
        dg_planner_alloc(work->planner, (size_t)plan->graph->n_values, sizeof(dg_strand *));
    for (int id = 0; work->members && id < plan->graph->n_values; id++) {
        int rank = plan->values[id].held.rank;
        dg_strand *axes = dg_planner_alloc(work->planner, (size_t)rank, sizeof *axes);
        for (int axis = 0; axes && axis < rank; axis++)
            axes[axis] = (dg_strand){plan->values[id].value, axis, .next = &axes[axis]};
        work->members[id] = axes;
    }
    return !work->planner->out_of_memory;
}

static void tie_axes(const dg_finder *work, const dg_site *site)
{
    const dg_sharding_rule *rule = &site->plan.rule;
    dg_strand *strands[DG_N_FACTORS] = {0};

    for (int i = 0; i < dg_count_operands(site->node); i++) {
        for (int axis = 0; axis < rule->in[i].rank; axis++) {
            char letter = rule->in[i].letters[axis];
            if (dg_is_always_whole(rule, letter))
                continue;
            dg_strand **first = &strands[dg_factor_index(letter)];
            dg_strand *strand = dg_strand_of(work, dg_operand_value(site->node, i), axis);
            *first = *first ? *first : strand;
            unite(dg_root_of(*first), strand);
        }
    }
}

bool dg_find_strands(dg_finder *work)
{
    if (!create_members(work))
        return false;
    for (size_t i = 0; i < work->planner->n_sites; i++)
        tie_axes(work, &work->planner->sites[i]);
    return true;
}

bool dg_is_weight(const dg_finder *work, const dg_value *value)
{
    return value && dg_plan_of_value(work->planner->plan, value)->is_weight;
}

bool dg_activation_has(const dg_finder *work, const dg_site *site, char letter)
{
    for (int i = 0; i < site->node->n_inputs; i++) {
        if (!dg_is_weight(work, dg_input(site->node, i)) &&
            dg_axis_with_letter(&site->plan.rule.in[i], letter) >= 0)
            return true;
    }
    return false;
}

dg_strand *dg_find_rows(const dg_finder *work, const dg_site *site, int *input)
{
    const dg_sharding_rule *rule = &site->plan.rule;

    for (*input = 0; *input < site->node->n_inputs; ++*input) {
        const dg_value *value = dg_input(site->node, *input);
        for (int axis = 0; dg_is_weight(work, value) && axis < rule->in[*input].rank; axis++) {
            char letter = rule->in[*input].letters[axis];
            if (letter != DG_WHOLE && rule->factors[dg_factor_index(letter)].is_reduced &&
                dg_activation_has(work, site, letter))
                return &work->members[value->id][axis];
        }
    }
    return NULL;
}

/* Two ways to send less than a reduction after every node that makes a partial result. */
#include "spmd/planner.h"

/* ---- Experts ----
 *
 * A rank's grouped product reads only the rows of its own experts. So between two such products
 * over the same groups, with only row-wise nodes in between, the other rows may hold anything. */

/* -1 unless the node is a grouped product whose experts are cut. */
static int expert_mesh_axis(const dg_site *site)
{
    const dg_expert_groups *groups = &site->plan.rule.groups;
    return groups->list ? site->plan.merged.mesh_axes[dg_factor_index(groups->letter)] : DG_UNCUT;
}

static bool own_same_rows(const dg_site *a, const dg_site *b)
{
    const dg_expert_groups *first = &a->plan.rule.groups, *second = &b->plan.rule.groups;

    return first->list == second->list && first->list_type == second->list_type &&
           dg_dims_provably_equal(first->n_experts, second->n_experts) &&
           expert_mesh_axis(a) == expert_mesh_axis(b);
}

/* Rows that can be cut anywhere are computed apart from each other. */
static bool is_row_wise(const dg_sharding_rule *rule, int input)
{
    char letter = rule->in[input].letters[0];
    if (rule->in[input].rank == 0 || letter == DG_WHOLE)
        return false;

    const dg_factor *rows = &rule->factors[dg_factor_index(letter)];
    for (int i = 0; i < rule->node->n_outputs; i++) {
        if (rule->node->outputs[i]->uses && rule->out[i].letters[0] != letter)
            return false;
    }
    return !rows->is_pinned && !rows->must_divide[0] && !rows->must_divide[1];
}

/* `ends` has, by value id, a grouped product whose own rows are all that is read of the value; or
 * NULL. These give the same for one use, and for all of a value's. */

static const dg_site *end_of_use(const dg_planner *planner, const dg_site **ends, const dg_use *use)
{
    const dg_site *site = use->node ? dg_site_of(planner, use->node) : NULL;
    const dg_site *end = NULL;

    if (site && expert_mesh_axis(site) != DG_UNCUT)
        return dg_has_bit(site->plan.rule.groups.row_inputs, use->index) ? site : NULL;
    if (!site || !is_row_wise(&site->plan.rule, use->index))
        return NULL;
    for (int i = 0; i < use->node->n_outputs; i++) {
        const dg_value *output = use->node->outputs[i];
        if (!output->uses)
            continue;
        if (!ends[output->id] || (end && !own_same_rows(end, ends[output->id])))
            return NULL;
        end = ends[output->id];
    }
    /* Ranks that hold different rows right can't share the node's work. */
    for (int factor = 0; end && factor < DG_N_FACTORS; factor++) {
        if (site->plan.merged.mesh_axes[factor] == expert_mesh_axis(end))
            return NULL;
    }
    return end;
}

static const dg_site *end_of_value(const dg_planner *planner, const dg_site **ends,
                                   const dg_value *value)
{
    const dg_site *end = NULL;

    if (dg_wish_of(planner, value)->is_annotated)
        return NULL;
    for (const dg_use *use = value->uses; use; use = use->next) {
        const dg_site *other = end_of_use(planner, ends, use);
        if (!other || (end && !own_same_rows(end, other)))
            return NULL;
        end = other;
    }
    return end;
}

static void remove_partial(dg_sharding *sharding, unsigned mesh_axes)
{
    sharding->partial &= ~mesh_axes;
    if (!sharding->partial)
        sharding->kind = DG_PARTIAL_NONE;
}

void dg_keep_rows_with_their_experts(dg_planner *planner)
{
    const dg_sharding_plan *plan = planner->plan;
    const dg_site **ends =
        dg_planner_alloc(planner, (size_t)plan->graph->n_values, sizeof(dg_site *));

    for (size_t position = planner->n_sites; ends && position-- > 0;) {
        const dg_site *site = &planner->sites[position];
        for (int i = 0; i < site->node->n_outputs; i++) {
            dg_value_plan *entry = dg_plan_of_value(plan, site->node->outputs[i]);
            const dg_site *end = ends[entry->value->id] = end_of_value(planner, ends, entry->value);
            if (!end || !site->plan.rule.groups.keeps_rows || !own_same_rows(site, end))
                continue;
            entry->own_rows_only = 1U << expert_mesh_axis(site);
            remove_partial(&entry->produced, entry->own_rows_only);
        }
    }
}

/* ---- Linear nodes ---- */

/* The mesh axes along which the input is a partial sum that only this node wants reduced. */
static unsigned pending_sum(const dg_planner *planner, const dg_site *site, int input)
{
    const dg_value *value = dg_input(site->node, input);
    if (!value || !dg_has_one_use(value) || !dg_dtype_in(value->type.dtype, DG_TYPES_FLOAT) ||
        value->type.dtype != site->node->outputs[0]->type.dtype ||
        dg_wish_of(planner, value)->is_annotated || site->bound_inputs[input])
        return 0;

    const dg_sharding *produced = &dg_plan_of_value(planner->plan, value)->produced;
    for (int axis = 0; axis < produced->rank; axis++) {
        int8_t cut = produced->dims_mapping[axis];
        if (cut != DG_UNCUT && cut != site->plan.required[input].dims_mapping[axis])
            return 0; /* it is about to be exchanged, or to grow */
    }
    return produced->kind == DG_PARTIAL_SUM ? produced->partial : 0;
}

static void add_partial_sum(dg_sharding *sharding, unsigned mesh_axes)
{
    sharding->partial |= mesh_axes;
    sharding->kind = DG_PARTIAL_SUM;
}

static bool may_grow(const dg_node *node, int input)
{
    dg_symbols *symbols = node->graph->model->symbols;
    const dg_type *from = &dg_input(node, input)->type, *to = &node->outputs[0]->type;
    dg_dim before = dg_dim_product(symbols, from->dims, from->rank);
    dg_dim after = dg_dim_product(symbols, to->dims, to->rank);

    return !dg_dim_at_least(symbols, dg_dim_sub(symbols, before, after), 0);
}

/* Reduces the node's result instead of inputs `first` to `last`, unless it may be larger. */
static bool defer(const dg_planner *planner, dg_site *site, int first, int last)
{
    dg_value_plan *result = dg_plan_of_value(planner->plan, site->node->outputs[0]);
    unsigned mesh_axes = pending_sum(planner, site, first) & pending_sum(planner, site, last);

    for (int factor = 0; factor < DG_N_FACTORS; factor++) {
        if (site->plan.merged.mesh_axes[factor] != DG_UNCUT)
            mesh_axes &= ~(1U << site->plan.merged.mesh_axes[factor]);
    }
    if (!mesh_axes || (may_grow(site->node, first) && may_grow(site->node, last)))
        return false;

    for (int i = first; i <= last; i++)
        add_partial_sum(&site->plan.required[i], mesh_axes);
    add_partial_sum(&result->produced, mesh_axes);
    return true;
}

void dg_defer_reductions(dg_planner *planner)
{
    for (dg_site *site = planner->sites; site < planner->sites + planner->n_sites; site++) {
        unsigned flags = site->node->op->flags;
        if (site->plan.rule.is_fallback || site->node->n_outputs != 1)
            continue;
        if (flags & DG_OP_ADDITIVE)
            defer(planner, site, 0, 1);
        else if (flags & (DG_OP_LINEAR | DG_OP_VIEW) && !defer(planner, site, 0, 0) &&
                 flags & DG_OP_COMMUTATIVE)
            defer(planner, site, 1, 1);
    }
}

/* Partial results: the dtype of their parts, and how late they may be reduced. */
#include "spmd/bounds.h"
#include "spmd/planner.h"

#include <math.h>

/* ---- Experts ----
 *
 * A rank's grouped product reads only the rows of its own experts. So between two such products
 * over the same groups, with only row-wise nodes in between, the other rows may hold anything. */

static bool own_same_rows(const dg_site *a, const dg_site *b)
{
    const dg_expert_groups *first = &a->plan.rule.groups, *second = &b->plan.rule.groups;

    return first->list == second->list && first->list_type == second->list_type &&
           dg_dims_provably_equal(first->n_experts, second->n_experts) &&
           dg_mesh_axis_of_experts(a) == dg_mesh_axis_of_experts(b);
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

    if (site && dg_mesh_axis_of_experts(site) != DG_UNCUT)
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
        if (site->plan.merged.mesh_axes[factor] == dg_mesh_axis_of_experts(end))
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
            entry->own_rows_only = 1U << dg_mesh_axis_of_experts(site);
            remove_partial(&entry->produced, entry->own_rows_only);
        }
    }
}

/* ---- The dtype of the parts ----
 *
 * Parts may be far larger than their sum, which cancels them. So they are never rounded to 16 bits,
 * and a node that could overflow one works in a dtype with more range. */

static dg_dtype wider_of(dg_dtype a, dg_dtype b)
{
    return dg_dtype_bits(a) >= dg_dtype_bits(b) ? a : b;
}

/* One in which sums of the dtype's values cannot overflow; but float64 has none. */
static dg_dtype dtype_with_headroom(dg_dtype dtype)
{
    return dtype == DG_FLOAT16 ? DG_FLOAT32 : DG_FLOAT64;
}

static bool cuts_only_selections(const dg_site *site)
{
    for (int i = 0; i < DG_N_FACTORS; i++) {
        const dg_factor *factor = &site->plan.rule.factors[i];
        if (factor->is_reduced && !factor->is_selected &&
            site->plan.merged.mesh_axes[i] != DG_UNCUT)
            return false;
    }
    return true;
}

/* For the parts that the node's own cuts make. */
static void choose_part_dtype(const dg_site *site, dg_value_plan *result)
{
    dg_dtype dtype = result->value->type.dtype;
    dg_partial_kind kind = result->produced.kind;

    result->has_disjoint_parts = cuts_only_selections(site);
    result->sums_experts = site->plan.rule.groups.list != NULL;
    if (result->has_disjoint_parts || !dg_dtype_in(dtype, DG_TYPES_FLOAT))
        return;
    if (kind == DG_PARTIAL_PRODUCT)
        result->part_dtype = DG_FLOAT64;
    else if (kind == DG_PARTIAL_SUM && site->node->op->flags & DG_OP_SUMMING)
        result->part_dtype = dtype_with_headroom(dtype);
    else if (kind == DG_PARTIAL_SUM)
        result->part_dtype = wider_of(dtype, DG_FLOAT32);
}

/* ---- Linear nodes ---- */

static dg_value_plan *plan_of_input(const dg_planner *planner, const dg_node *node, int input)
{
    return dg_plan_of_value(planner->plan, dg_input(node, input));
}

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

/* Whether the node's only reader adds its result to another partial sum. */
static bool meets_another_sum(const dg_planner *planner, const dg_node *node)
{
    const dg_use *use = node->outputs[0]->uses;

    return dg_has_one_use(node->outputs[0]) && use->node && use->node->op->flags & DG_OP_ADDITIVE &&
           pending_sum(planner, dg_site_of(planner, use->node), 1 - use->index);
}

/* These two give a dtype in which the node can work on each part of an input without overflowing
 * it, or DG_UNDEFINED if there is none. */

static dg_dtype dtype_for_scaling(const dg_planner *planner, const dg_node *node, int input)
{
    const dg_value_plan *sum = plan_of_input(planner, node, input);
    double factor = dg_magnitude_bound(dg_input(node, 1 - input));

    if (!isfinite(factor))
        return DG_UNDEFINED;
    if (factor <= 1 || sum->has_disjoint_parts || sum->sums_experts)
        return sum->part_dtype;
    /* Wider parts cost traffic, which only a saved reduction repays. */
    return sum->part_dtype != DG_FLOAT64 && meets_another_sum(planner, node) ? DG_FLOAT64
                                                                             : DG_UNDEFINED;
}

static dg_dtype dtype_for_passing(const dg_planner *planner, const dg_node *node, int input)
{
    const dg_value_plan *sum = plan_of_input(planner, node, input);
    dg_dtype dtype = sum->value->type.dtype;
    unsigned flags = node->op->flags;

    if (!(flags & DG_OP_SUMMING))
        return flags & DG_OP_COMMUTATIVE ? dtype_for_scaling(planner, node, input)
                                         : sum->part_dtype;
    /* Each rank adds some of the true terms, as in a cut product. */
    if (sum->has_disjoint_parts || sum->sums_experts ||
        (flags & DG_OP_ADDITIVE && plan_of_input(planner, node, 1 - input)->sums_experts))
        return wider_of(sum->part_dtype, DG_FLOAT32);
    return dtype == DG_FLOAT64 ? DG_UNDEFINED
                               : wider_of(sum->part_dtype, dtype_with_headroom(dtype));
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

/* Of two partial sums that are added, one may have parts along further mesh axes, as routed experts
 * have beside a shared one. The other then counts on the first of those ranks alone. */
static unsigned further_mesh_axes(const dg_planner *planner, const dg_site *site, int input)
{
    return may_grow(site->node, input)
               ? 0
               : pending_sum(planner, site, input) &
                     ~plan_of_input(planner, site->node, input)->combined_axes;
}

/* Reduces the node's result instead of inputs `first` to `last`, unless it may be larger, or may
 * then differ by more than rounding. */
static bool defer(const dg_planner *planner, dg_site *site, int first, int last)
{
    const dg_node *node = site->node;
    dg_value_plan *result = dg_plan_of_value(planner->plan, node->outputs[0]);
    unsigned mesh_axes = pending_sum(planner, site, first) & pending_sum(planner, site, last);

    if (mesh_axes && first == last) /* only a sum with another is worth giving up a combine */
        mesh_axes &= ~plan_of_input(planner, node, first)->combined_axes;
    else if (mesh_axes)
        mesh_axes |=
            further_mesh_axes(planner, site, first) | further_mesh_axes(planner, site, last);
    for (int factor = 0; factor < DG_N_FACTORS; factor++) {
        if (site->plan.merged.mesh_axes[factor] != DG_UNCUT)
            mesh_axes &= ~(1U << site->plan.merged.mesh_axes[factor]);
    }
    if (!mesh_axes || (may_grow(node, first) && may_grow(node, last)))
        return false;

    dg_dtype for_first = dtype_for_passing(planner, node, first);
    dg_dtype for_last = dtype_for_passing(planner, node, last);
    if (for_first == DG_UNDEFINED || for_last == DG_UNDEFINED)
        return false;

    for (int i = first; i <= last; i++)
        add_partial_sum(&site->plan.required[i], mesh_axes);
    add_partial_sum(&result->produced, mesh_axes);
    result->part_dtype = wider_of(result->part_dtype, wider_of(for_first, for_last));
    result->has_disjoint_parts &= !(node->op->flags & DG_OP_SUMMING) &&
                                  plan_of_input(planner, node, first)->has_disjoint_parts;
    result->sums_experts = first == last && plan_of_input(planner, node, first)->sums_experts;
    return true;
}

static void defer_if_linear(const dg_planner *planner, dg_site *site)
{
    unsigned flags = site->node->op->flags;

    if (site->plan.rule.is_fallback || site->node->n_outputs != 1)
        return;
    if (flags & DG_OP_ADDITIVE)
        defer(planner, site, 0, 1);
    else if (flags & (DG_OP_LINEAR | DG_OP_VIEW) && !defer(planner, site, 0, 0) &&
             flags & DG_OP_COMMUTATIVE)
        defer(planner, site, 1, 1);
}

void dg_plan_partial_results(dg_planner *planner)
{
    for (size_t i = 0; i < planner->n_sites; i++) {
        const dg_site *site = &planner->sites[i];
        choose_part_dtype(site, dg_plan_of_value(planner->plan, site->node->outputs[0]));
    }
    for (size_t i = 0; i < planner->n_sites; i++)
        defer_if_linear(planner, &planner->sites[i]);
}

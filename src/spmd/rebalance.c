/* Exporters flatten [batch, sequence, ...] into tokens before a layer of experts. A rank's block of
 * the sequences is its block of the tokens only if the mesh axis divides the batch. Rather than
 * gather them all when that is not proved, the ranks pass on the few tokens that differ. In a run
 * whose batch does divide, those are none. */
#include "ops/sharding.h"
#include "spmd/experts.h"

/* The operand of a view whose axis 0 joins the first axes of the other; -1 if there is none. */
static int find_joined_side(const dg_site *site)
{
    const dg_sharding_rule *rule = &site->plan.rule;

    if (rule->is_fallback || site->node->op->sharding->localise != dg_localise_as_reshape ||
        rule->in->rank == 0 || rule->out->rank == 0 ||
        rule->in->letters[0] != rule->out->letters[0] ||
        !rule->in->inner[0][0] == !rule->out->inner[0][0])
        return -1;
    return rule->in->inner[0][0] ? 0 : site->node->n_inputs;
}

static bool has_tokens_of_a_layer(const dg_planner *planner, const dg_value *value)
{
    const dg_layer_plan *layer = planner->layers;

    while (layer && layer->of.n_tokens != value->type.dims[0])
        layer = layer->next;
    return layer && !dg_plan_of_value(planner->plan, value)->is_weight;
}

void dg_allow_rebalancing(dg_planner *planner)
{
    for (dg_site *site = planner->sites; site < planner->sites + planner->n_sites; site++) {
        dg_sharding_rule *rule = &site->plan.rule;
        int joined = find_joined_side(site);
        if (joined < 0 || !has_tokens_of_a_layer(planner, dg_operand_value(site->node, joined)))
            continue;
        dg_factor *factor = dg_rule_factor(rule, rule->in->letters[0]);
        factor->must_divide[0] = factor->must_divide[1] = 0;
    }
}

static void plan_for_view(dg_planner *planner, dg_site *site, int joined)
{
    const dg_node *node = site->node;
    const dg_value *value = dg_operand_value(node, joined);
    const dg_sharding *sharding =
        joined == 0 ? site->plan.required : &dg_plan_of_value(planner->plan, value)->produced;
    dg_dim before = dg_input(node, 0)->type.dims[0], after = node->outputs[0]->type.dims[0];
    dg_symbols *symbols = node->graph->model->symbols;
    dg_dim extent = value->type.dims[0];

    if (sharding->dims_mapping[0] == DG_UNCUT)
        return;
    int n_parts = planner->mesh->sizes[sharding->dims_mapping[0]];
    if (!dg_dims_provably_equal(dg_block_of_units(symbols, extent, before, n_parts, 0),
                                dg_block_of_units(symbols, extent, after, n_parts, 0)))
        site->plan.rebalancing = dg_add_reshard(
            planner, (dg_reshard){value, *sharding, *sharding, node->inputs, .is_rebalancing = true,
                                  .n_units = {before, after}});
}

void dg_plan_rebalancing(dg_planner *planner)
{
    for (size_t i = 0; planner->layers && i < planner->n_sites; i++) {
        dg_site *site = &planner->sites[i];
        int joined = find_joined_side(site);
        if (joined >= 0 && !site->plan.own_tokens_only)
            plan_for_view(planner, site, joined);
    }
}

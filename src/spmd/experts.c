#include "spmd/experts.h"

#include <string.h>

static dg_site *site_at(const dg_planner *planner, const dg_layer_plan *layer, int index)
{
    return dg_site_of(planner, layer->of.nodes[index].node);
}

/* ---- Before propagation, and after it ---- */

static const dg_sharding_rule *rule_of(void *planner, const dg_node *node)
{
    return &dg_site_of(planner, node)->plan.rule;
}

/* The layer's tokens are cut everywhere or nowhere, which propagation cannot know. */
static void keep_cuts_out(const dg_planner *planner, const dg_layer_plan *layer)
{
    for (int i = 0; i < layer->of.n_nodes; i++) {
        dg_sharding_rule *rule = &site_at(planner, layer, i)->plan.rule;
        if (layer->of.nodes[i].is_in_token_order && rule->out->letters[0] != DG_WHOLE)
            rule->factors[dg_factor_index(rule->out->letters[0])].is_pinned = true;
    }
}

void dg_find_layers_of_experts(dg_planner *planner)
{
    dg_layer_plan **last = &planner->layers, found = {.token_axis = DG_UNCUT, DG_UNCUT};

    for (size_t i = 0; i < planner->n_sites; i++) {
        if (!dg_find_expert_layer(planner->sites[i].node, rule_of, planner, &found.of))
            continue;
        if (!(*last = dg_planner_alloc(planner, 1, sizeof found)))
            return;
        **last = found;
        keep_cuts_out(planner, *last);
        last = &(*last)->next;
    }
    dg_allow_rebalancing(planner);
}

/* The first value at the layer's edge whose tokens are cut; or NULL. */
static const dg_value *find_cut_tokens(const dg_planner *planner, const dg_layer_plan *layer)
{
    const dg_value *edges[] = {dg_tokens_of(layer), dg_choices_of(layer), layer->of.result};

    for (size_t i = 0; i < DG_COUNT(edges); i++) {
        if (dg_wish_of(planner, edges[i])->sharding.dims_mapping[0] != DG_UNCUT)
            return edges[i];
    }
    return NULL;
}

static dg_cut_cause cause_of_cut(const dg_planner *planner, const dg_layer_plan *layer)
{
    const dg_value *source = find_cut_tokens(planner, layer);
    return (dg_cut_cause){dg_plan_of_value(planner->plan, source)->causes[0].annotation,
                          layer->of.routing, source};
}

void dg_carry_tokens_through_layers(dg_planner *planner)
{
    for (dg_layer_plan *layer = planner->layers; layer; layer = layer->next) {
        const dg_value *source = find_cut_tokens(planner, layer);
        if (!source)
            continue;
        layer->token_axis = (int)dg_wish_of(planner, source)->sharding.dims_mapping[0];
        dg_propose_cut(planner, layer->of.result, 0, layer->token_axis,
                       cause_of_cut(planner, layer));
        dg_propagate(planner);
    }
}

/* ---- Which mesh axes do what in a layer ---- */

static bool cuts_anything(const dg_merged *merged, int mesh_axis)
{
    return memchr(merged->mesh_axes, mesh_axis, DG_N_FACTORS) != NULL;
}

static bool is_annotated_along(const dg_planner *planner, const dg_layer_plan *layer,
                               const dg_node *node, int mesh_axis)
{
    for (int i = 0; i < node->n_outputs; i++) {
        const dg_wish *wish = dg_wish_of(planner, node->outputs[i]);
        if (node->outputs[i] != layer->of.result && wish->is_annotated &&
            dg_axis_cut_by(&wish->sharding, mesh_axis) >= 0)
            return true;
    }
    return false;
}

/* The mesh axis that deals out the experts of all the layer's products, and cuts nothing else. */
static int find_expert_axis(const dg_planner *planner, const dg_layer_plan *layer)
{
    int found = DG_UNCUT;

    for (int i = 0; found == DG_UNCUT && i < layer->of.n_nodes; i++)
        found = dg_mesh_axis_of_experts(site_at(planner, layer, i));
    for (int i = 0; found != DG_UNCUT && i < layer->of.n_nodes; i++) {
        const dg_site *site = site_at(planner, layer, i);
        if (site->plan.rule.groups.list ? dg_mesh_axis_of_experts(site) != found
                                        : cuts_anything(&site->plan.merged, found))
            return DG_UNCUT;
        if (is_annotated_along(planner, layer, site->node, found))
            return DG_UNCUT;
    }
    return found;
}

/* The node's cuts, but for any that an annotation has made of its rows. */
static dg_merged other_cuts(const dg_site *site, unsigned token_operands)
{
    dg_merged merged = site->plan.merged;

    for (int i = 0; token_operands >> i; i++) {
        char letter = site->plan.rule.in[i].letters[0];
        if (dg_has_bit(token_operands, i) && letter != DG_WHOLE)
            merged.mesh_axes[dg_factor_index(letter)] = DG_UNCUT;
    }
    return merged;
}

/* Sorted rows differ from a block of all the sorted rows, so they must never be exchanged. */
static bool is_held_otherwise(const dg_planner *planner, const dg_layer_plan *layer,
                              const dg_value *value, bool has_tokens)
{
    const dg_wish *wish = dg_wish_of(planner, value);

    if (!wish->is_annotated || value == layer->of.result)
        return false;
    return has_tokens ? wish->sharding.dims_mapping[0] != layer->token_axis
                      : !dg_sharding_is_whole(&wish->sharding);
}

static bool can_run_on_own_tokens(const dg_planner *planner, const dg_layer_plan *layer)
{
    for (int i = 0; i < layer->of.n_nodes; i++) {
        const dg_node *node = layer->of.nodes[i].node;
        unsigned operands = layer->of.nodes[i].token_operands;
        dg_merged merged = other_cuts(site_at(planner, layer, i), operands);

        if (cuts_anything(&merged, layer->token_axis))
            return false;
        for (int port = 0; port < node->n_outputs; port++) {
            if (is_held_otherwise(planner, layer, node->outputs[port],
                                  dg_has_bit(operands, node->n_inputs + port)))
                return false;
        }
    }
    return true;
}

static void cut_tokens_of_node(const dg_planner *planner, const dg_layer_plan *layer, int index)
{
    dg_site *site = site_at(planner, layer, index);
    const dg_node *node = site->node;
    unsigned operands = layer->of.nodes[index].token_operands;
    dg_merged merged = other_cuts(site, operands);

    for (int i = 0; i < dg_count_operands(node); i++) {
        if (!dg_has_bit(operands, i))
            continue;
        dg_value_plan *entry = dg_plan_of_value(planner->plan, dg_operand_value(node, i));
        dg_sharding *sharding = i < node->n_inputs ? &site->plan.required[i] : &entry->produced;

        *sharding = dg_merged_sharding(&site->plan.rule, &merged, i);
        sharding->dims_mapping[0] = (int8_t)layer->token_axis;
        if (!entry->causes[0].annotation)
            entry->causes[0] = cause_of_cut(planner, layer);
        if (i >= node->n_inputs && entry->value->type.dims[0] != layer->of.n_tokens)
            entry->n_units = layer->of.n_tokens;
    }
    if (site->plan.rule.out->letters[0] != DG_WHOLE)
        merged.mesh_axes[dg_factor_index(site->plan.rule.out->letters[0])] =
            (int8_t)layer->token_axis;
    site->plan.merged = merged;
    site->plan.own_tokens_only = 1U << layer->token_axis;
}

void dg_settle_layers(dg_planner *planner)
{
    for (dg_layer_plan *layer = planner->layers; layer; layer = layer->next) {
        int m = layer->expert_axis = find_expert_axis(planner, layer);

        if (m != DG_UNCUT &&
            dg_saving_of_combine(&layer->of, planner->mesh->sizes[m]) >= DG_LEAST_SAVING)
            dg_plan_of_value(planner->plan, layer->of.result)->combined_axes = 1U << m;
        if (layer->token_axis == DG_UNCUT || !can_run_on_own_tokens(planner, layer))
            continue;
        for (int i = 0; i < layer->of.n_nodes; i++)
            cut_tokens_of_node(planner, layer, i);
        dg_planner_note(planner, DG_NOTE_AUTO, layer->of.routing->name,
                        "each rank along %s routes only its own tokens",
                        planner->mesh->names[layer->token_axis]);
    }
}

/* ---- Dispatch and combine ---- */

static bool is_read_only_by(const dg_planner *planner, const dg_reshard *reshard,
                            const dg_use *reader)
{
    for (const dg_use *use = reshard->value->uses; use; use = use->next) {
        if (use != reader &&
            (!use->node || dg_site_of(planner, use->node)->plan.reshards[use->index] == reshard))
            return false;
    }
    return true;
}

/* The choices and their factors are gathered in full, and so are tokens that others need too. */
static void plan_dispatch(const dg_planner *planner, const dg_layer_plan *layer)
{
    for (int i = 0; i < layer->of.n_nodes; i++) {
        const dg_site *site = site_at(planner, layer, i);
        for (int input = 0; input < site->node->n_inputs; input++) {
            dg_reshard *reshard = site->plan.reshards[input];
            if (reshard && dg_has_bit(layer->of.nodes[i].token_operands, input) &&
                reshard->from.dims_mapping[0] == layer->expert_axis &&
                reshard->to.dims_mapping[0] == DG_UNCUT &&
                (reshard->value != dg_tokens_of(layer) ||
                 is_read_only_by(planner, reshard, &layer->of.routing->inputs[DG_ROUTING_TOKENS])))
                reshard->layer = layer;
        }
    }
}

static bool contains(const dg_layer_plan *layer, const dg_node *node)
{
    for (int i = 0; i < layer->of.n_nodes; i++) {
        if (layer->of.nodes[i].node == node)
            return true;
    }
    return false;
}

/* Then a rank's part of the result is zero for the tokens that chose none of its experts. */
static bool only_experts_make_parts(const dg_planner *planner, const dg_layer_plan *layer)
{
    for (int i = 0; i < layer->of.n_nodes; i++) {
        const dg_site *site = site_at(planner, layer, i);
        for (int input = 0; input < site->node->n_inputs; input++) {
            if (dg_has_bit(site->plan.required[input].partial, layer->expert_axis) &&
                !contains(layer, dg_input(site->node, input)->producer))
                return false;
        }
    }
    return true;
}

static bool plan_combine(const dg_planner *planner, const dg_layer_plan *layer)
{
    const dg_value_plan *result = dg_plan_of_value(planner->plan, layer->of.result);
    int m = layer->expert_axis;
    int8_t before = result->produced.dims_mapping[0], after = result->held.dims_mapping[0];
    bool scatters = before == DG_UNCUT && after == m;
    bool copies = before == after && dg_axis_cut_by(&result->held, m) < 0;

    if (!dg_has_bit(result->produced.partial & ~result->held.partial, m) ||
        !(scatters || (copies && result->combined_axes)) ||
        !only_experts_make_parts(planner, layer))
        return false;
    result->to_held->layer = layer;
    return true;
}

/* For a layer whose tokens are not cut along the axis of its experts. */
static void explain_scheme(dg_planner *planner, const dg_layer_plan *layer, bool combines)
{
    int m = layer->expert_axis;
    double saving = dg_saving_of_combine(&layer->of, planner->mesh->sizes[m]);
    const char *scheme = "an all-reduce adds their results: a combine would save only";

    if (combines)
        scheme = "a combine adds their results, and saves";
    else if (saving >= DG_LEAST_SAVING)
        scheme = "their results join another reduction, or a combine would save";
    dg_planner_note(planner, DG_NOTE_AUTO, layer->of.routing->name,
                    "the ranks along %s hold the same tokens, so none is dispatched, and %s %.0f%% "
                    "of the bytes",
                    planner->mesh->names[m], scheme, 100 * saving);
}

void dg_plan_token_exchanges(dg_planner *planner)
{
    for (const dg_layer_plan *layer = planner->layers; layer && !planner->out_of_memory;
         layer = layer->next) {
        if (layer->expert_axis == DG_UNCUT)
            continue;
        plan_dispatch(planner, layer);
        bool combines = plan_combine(planner, layer);
        if (layer->token_axis != layer->expert_axis)
            explain_scheme(planner, layer, combines);
    }
    dg_plan_rebalancing(planner);
}

/* Planning, phase by phase. */
#include "spmd/experts.h"

#include <stdlib.h>

void *dg_planner_alloc(dg_planner *planner, size_t count, size_t size)
{
    void *memory = dg_arena_alloc(&planner->plan->arena, count, size);
    planner->out_of_memory |= !memory;
    return memory;
}

static DG_PRINTF(2, 0) const
    char *format_text(dg_planner *planner, const char *format, va_list args)
{
    const char *text = dg_arena_vprintf(&planner->plan->arena, format, args);
    planner->out_of_memory |= !text;
    return text ? text : "";
}

const char *dg_planner_text(dg_planner *planner, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    const char *text = format_text(planner, format, args);
    va_end(args);
    return text;
}

void dg_planner_note(dg_planner *planner, dg_note_kind kind, const char *subject,
                     const char *format, ...)
{
    va_list args;

    va_start(args, format);
    dg_note note = {kind, subject, format_text(planner, format, args)};
    va_end(args);
    planner->out_of_memory |= !DG_LIST_PUSH(&planner->plan->notes, note);
}

const dg_value **dg_list_values(dg_planner *planner, const dg_graph *graph)
{
    const dg_value **values =
        dg_planner_alloc(planner, (size_t)graph->n_values, sizeof(dg_value *));
    if (!values)
        return NULL;

    for (int i = 0; i < graph->n_inputs; i++)
        values[graph->inputs[i].value->id] = graph->inputs[i].value;
    for (int i = 0; i < graph->n_outputs; i++)
        values[graph->outputs[i].use.value->id] = graph->outputs[i].use.value;
    for (const dg_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < dg_count_operands(node); i++) {
            const dg_value *value = dg_operand_value(node, i);
            if (value)
                values[value->id] = value;
        }
    }
    return values;
}

static bool prepare_values(dg_planner *planner)
{
    dg_sharding_plan *plan = planner->plan;
    size_t count = (size_t)plan->graph->n_values;
    const dg_value **values = dg_list_values(planner, plan->graph);

    plan->values = dg_planner_alloc(planner, count, sizeof *plan->values);
    planner->wishes = dg_planner_alloc(planner, count, sizeof *planner->wishes);
    for (size_t id = 0; !planner->out_of_memory && id < count; id++) {
        if (!values[id])
            continue;
        dg_sharding whole = dg_sharding_whole(values[id]->type.rank);
        plan->values[id] = (dg_value_plan){
            .value = values[id],
            .produced = whole,
            .held = whole,
            .part_dtype = values[id]->type.dtype,
            .is_weight = values[id]->constant != NULL,
            .stage = DG_ANY_STAGE,
            .causes = dg_planner_alloc(planner, (size_t)whole.rank, sizeof(dg_cut_cause)),
        };
        planner->wishes[id].sharding = whole;
    }
    for (int i = 0; !planner->out_of_memory && i < plan->graph->n_outputs; i++) {
        const dg_value *state = dg_state_of_output(plan->graph, i);
        if (state)
            dg_plan_of_value(plan, state)->is_state = true;
    }
    return !planner->out_of_memory;
}

static void mark_derived_weights(const dg_sharding_plan *plan, const dg_node *node)
{
    bool reads_only_weights = true;

    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *value = dg_input(node, i);
        reads_only_weights &= !value || dg_plan_of_value(plan, value)->is_weight;
    }
    for (int i = 0; i < node->n_outputs; i++)
        dg_plan_of_value(plan, node->outputs[i])->is_weight = reads_only_weights;
}

static void prepare_site(dg_planner *planner, const dg_node *node, dg_rule_scope scope)
{
    dg_sharding_plan *plan = planner->plan;
    dg_site *site = &planner->sites[planner->n_sites];
    size_t n_inputs = (size_t)node->n_inputs;

    site->node = node;
    site->position = planner->n_sites++;
    site->bound_inputs = dg_planner_alloc(planner, n_inputs, sizeof(dg_seed *));
    site->operands =
        dg_planner_alloc(planner, (size_t)dg_count_operands(node), sizeof(dg_sharding));
    site->plan.required = dg_planner_alloc(planner, n_inputs, sizeof(dg_sharding));
    site->plan.reshards = dg_planner_alloc(planner, n_inputs, sizeof(dg_reshard *));
    planner->out_of_memory |= !dg_sharding_rule_of(node, scope, &plan->arena, &site->plan.rule);
    plan->nodes[node->outputs[0]->id] = &site->plan;
    mark_derived_weights(plan, node);
}

static bool prepare_nodes(dg_planner *planner, dg_rule_scope scope)
{
    dg_sharding_plan *plan = planner->plan;
    const dg_graph *graph = plan->graph;
    size_t count = (size_t)dg_count_nodes(graph);

    plan->nodes = dg_planner_alloc(planner, (size_t)graph->n_values, sizeof(dg_node_plan *));
    plan->outputs = dg_planner_alloc(planner, (size_t)graph->n_outputs, sizeof(dg_reshard *));
    planner->sites = dg_planner_alloc(planner, count, sizeof *planner->sites);
    planner->queue = dg_planner_alloc(planner, 2 * count, sizeof *planner->queue);
    for (const dg_node *node = graph->first; node && !planner->out_of_memory; node = node->next)
        prepare_site(planner, node, scope);
    return !planner->out_of_memory;
}

bool dg_prepare_planner(dg_planner *planner, dg_rule_scope scope)
{
    return prepare_values(planner) && prepare_nodes(planner, scope);
}

static dg_status choose_mesh(dg_sharding_plan *plan, const dg_sharding_request *request,
                             dg_error *err)
{
    const dg_device_specs *specs = &plan->graph->model->device_specs;

    plan->mesh = request->mesh;
    if (plan->mesh.n_axes > 0)
        return DG_OK;
    if (specs->n_configurations == 0)
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "sharding needs a mesh, such as tp=2, or a number of ranks to choose one "
                       "for, since the model has no device "
                       "configuration of its own");
    if (dg_mesh_add_axis(&plan->mesh, "devices", specs->configurations[0].n_devices, err) != DG_OK)
        return dg_fail_within(err, "device configuration \"%s\"", specs->configurations[0].name);
    return DG_OK;
}

/* The graph's outputs must be whole, and an annotation asks for what it takes to meet it. A
 * dispatch needs the router's choices. */
static bool was_asked_for(const dg_planner *planner, const dg_reshard *reshard)
{
    const dg_use *use = reshard->use;
    if (!use || !use->node || reshard->layer)
        return true;

    const dg_seed *seed = dg_site_of(planner, use->node)->bound_inputs[use->index];
    return seed && dg_shardings_equal(&seed->sharding, &reshard->to);
}

static dg_status refuse_gathers(const dg_planner *planner, dg_error *err)
{
    const dg_sharding_plan *plan = planner->plan;
    size_t count = 0;

    for (dg_collective each = {0}; dg_next_collective(plan, &each);) {
        if (each.step.kind != DG_STEP_ALL_GATHER || was_asked_for(planner, each.reshard) ||
            count++ > 0)
            continue;
        dg_node_fail(err, DG_ERR_ARGUMENT, each.node,
                     "strict sharding refuses the all-gather of \"%s\" on %s: %s",
                     each.reshard->value->name, plan->mesh.names[each.step.mesh_axis],
                     dg_collective_reason(plan, &each).text);
    }
    if (count > 1)
        dg_fail_append(err, "; the plan has %zu such all-gathers", count);
    return count ? err->status : DG_OK;
}

static dg_status run_phases(dg_planner *planner, const dg_graph *original,
                            const dg_sharding_request *request, dg_error *err)
{
    if (!dg_prepare_planner(planner, DG_WHOLE_GRAPH))
        return dg_out_of_memory(err);
    if (dg_find_seeds(planner, original, request, err) != DG_OK)
        return err->status;

    dg_find_stage_axis(planner);
    dg_find_layers_of_experts(planner);
    dg_propagate_seeds(planner);
    if (dg_sharding_is_automatic(request, planner->plan->graph))
        dg_shard_automatically(planner);
    else if (planner->seeds.count == 0 && planner->plan->notes.count == 0 &&
             dg_mesh_count_ranks(planner->mesh) > planner->plan->n_stages)
        dg_planner_note(planner, DG_NOTE_IGNORED, NULL,
                        "nothing is annotated and automatic sharding is off, so every rank of %s "
                        "computes the whole %s",
                        dg_mesh_text(planner->mesh).text,
                        planner->plan->n_stages > 1 ? "of its stage" : "model");
    dg_carry_tokens_through_layers(planner);
    dg_settle_nodes(planner);
    dg_settle_layers(planner);
    dg_keep_rows_with_their_experts(planner);
    dg_plan_partial_results(planner);
    dg_settle_values(planner);
    dg_plan_token_exchanges(planner);

    if (planner->out_of_memory)
        return dg_out_of_memory(err);
    if (dg_plan_stages(planner, err) != DG_OK)
        return err->status;
    return request->is_strict ? refuse_gathers(planner, err) : DG_OK;
}

dg_status dg_plan_sharding(dg_sharding_plan *plan, const dg_graph *graph, const dg_graph *original,
                           const dg_sharding_request *request, dg_error *err)
{
    dg_planner planner = {plan, &plan->mesh};

    *plan = (dg_sharding_plan){graph};
    if (choose_mesh(plan, request, err) != DG_OK)
        return err->status;
    dg_status status = run_phases(&planner, original, request, err);
    free(planner.seeds.at);
    return status;
}

void dg_sharding_plan_free(dg_sharding_plan *plan)
{
    free(plan->reshards.at);
    free(plan->notes.at);
    dg_arena_free(&plan->arena);
    *plan = (dg_sharding_plan){0};
}

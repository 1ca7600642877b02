/* A sharding plan for programs. docs/reference/sharding-plans.md lists the keys. */
#include "describe/describe.h"
#include "describe/json.h"
#include "spmd/traffic.h"

#include <math.h>

static json_t *bytes_json(double bytes)
{
    return json_integer((json_int_t)fmin(bytes, 0x1p62));
}

static json_t *mesh_axes_json(const dg_mesh *mesh, unsigned mesh_axes)
{
    json_t *array = json_array();
    int failures = 0;

    for (int axis = 0; axis < mesh->n_axes; axis++) {
        if (mesh_axes >> axis & 1)
            failures |= json_array_append_new(array, json_string(mesh->names[axis]));
    }
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *sharding_json(const dg_mesh *mesh, const dg_sharding *sharding)
{
    json_t *mapping = json_array();
    int failures = 0;

    for (int axis = 0; axis < sharding->rank; axis++) {
        int8_t cut = sharding->dims_mapping[axis];
        failures |=
            json_array_append_new(mapping, json_string(cut == DG_UNCUT ? "-" : mesh->names[cut]));
    }
    return json_pack("{so so ss*}", "mapping", dg_json_whole_or_nothing(mapping, failures),
                     "partial", mesh_axes_json(mesh, sharding->partial), "reduction",
                     sharding->partial ? dg_partial_kind_name(sharding->kind) : NULL);
}

static json_t *shape_json(const dg_symbols *symbols, const dg_type *type)
{
    json_t *array = type->rank == DG_RANK_UNKNOWN ? json_null() : json_array();
    int failures = 0;

    for (int axis = 0; axis < type->rank; axis++) {
        dg_dim dim = type->dims[axis];
        failures |= json_array_append_new(array, dg_dim_is_number(dim)
                                                     ? json_integer(dim)
                                                     : json_string(dg_dim_text(symbols, dim).text));
    }
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *causes_json(const dg_value_plan *tensor)
{
    json_t *array = json_array();
    int failures = 0;

    for (int axis = 0; axis < tensor->held.rank; axis++) {
        const dg_cut_cause *cause = &tensor->causes[axis];
        if (!cause->annotation)
            continue;
        json_t *source = cause->source
                             ? json_pack("{ss si si}", "tensor", cause->source->name, "id",
                                         cause->source->id, "axis", cause->source_axis)
                             : json_null();
        failures |= json_array_append_new(
            array, json_pack("{si ss ss? so}", "axis", axis, "annotation", cause->annotation,
                             "node", cause->node ? cause->node->name : NULL, "from", source));
    }
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *tensors_json(const dg_sharding_plan *plan)
{
    const dg_symbols *symbols = plan->graph->model->symbols;
    json_t *array = json_array();
    int failures = 0;

    for (int id = 0; id < plan->graph->n_values; id++) {
        const dg_value_plan *tensor = &plan->values[id];
        const dg_value *value = tensor->value;
        if (!value || !value->uses)
            continue;
        dg_type block = dg_largest_block(plan, value, &tensor->held);
        failures |= json_array_append_new(
            array,
            json_pack(
                "{ss si ss sb so so so sf so so}", "name", value->name, "id", id, "dtype",
                dg_dtype_name(value->type.dtype), "is_weight", dg_is_kept_weight(plan, value),
                "shape", shape_json(symbols, &value->type), "local_shape",
                shape_json(symbols, &block), "held", sharding_json(&plan->mesh, &tensor->held),
                "imbalance", dg_imbalance(plan, value, &tensor->held), "own_rows_only",
                mesh_axes_json(&plan->mesh, tensor->own_rows_only), "causes", causes_json(tensor)));
    }
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *operands_json(const dg_sharding_plan *plan, const dg_node *node, bool of_inputs)
{
    json_t *array = json_array();
    int failures = 0;

    for (int i = 0; i < (of_inputs ? node->n_inputs : node->n_outputs); i++) {
        const dg_value *value = of_inputs ? dg_input(node, i) : node->outputs[i];
        if (!value || !value->uses)
            continue;
        const dg_value_plan *tensor = dg_plan_of_value(plan, value);
        const dg_sharding *own =
            of_inputs ? &dg_plan_of_node(plan, node)->required[i] : &tensor->produced;
        failures |= json_array_append_new(
            array, json_pack("{ss si so so}", "tensor", value->name, "id", value->id, "held",
                             sharding_json(&plan->mesh, &tensor->held),
                             of_inputs ? "required" : "produced", sharding_json(&plan->mesh, own)));
    }
    return dg_json_whole_or_nothing(array, failures);
}

/* {"sliced": [1]} */
static json_t *own_axes_json(const dg_sharding_rule *rule)
{
    if (!rule->own_axes || !rule->node->op->sharding->own_axes)
        return json_object();

    json_t *axes = json_array();
    int failures = 0;
    for (int axis = 0; axis < DG_MAX_RANK; axis++) {
        if (rule->own_axes >> axis & 1)
            failures |= json_array_append_new(axes, json_integer(axis));
    }
    return json_pack("{so}", rule->node->op->sharding->own_axes,
                     dg_json_whole_or_nothing(axes, failures));
}

static json_t *without_influence_json(const dg_op_def *op)
{
    dg_name_list names = dg_names_without_influence(op);
    json_t *array = json_array();
    int failures = 0;

    for (int i = 0; i < names.count; i++)
        failures |= json_array_append_new(array, json_string(names.at[i]));
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *nodes_json(const dg_sharding_plan *plan)
{
    json_t *array = json_array();
    int failures = 0;

    for (const dg_node *node = plan->graph->first; node; node = node->next) {
        const dg_sharding_rule *rule = &dg_plan_of_node(plan, node)->rule;
        failures |= json_array_append_new(
            array, json_pack("{ss ss ss so so so so}", "name", node->name, "op", node->op->name,
                             "notation", dg_rule_notation(rule).text, "axes", own_axes_json(rule),
                             "without_influence", without_influence_json(node->op), "inputs",
                             operands_json(plan, node, true), "outputs",
                             operands_json(plan, node, false)));
    }
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *collectives_json(const dg_sharding_plan *plan)
{
    const dg_mesh *mesh = &plan->mesh;
    json_t *array = json_array();
    int failures = 0;

    for (dg_collective each = {0}; dg_next_collective(plan, &each);) {
        const dg_reshard_step *step = &each.step;
        failures |= json_array_append_new(
            array,
            json_pack("{ss ss ss* ss so so so ss? ss}", "kind", dg_step_name(step->kind),
                      "mesh_axis", mesh->names[step->mesh_axis], "other_mesh_axis",
                      step->other_mesh_axis >= 0 ? mesh->names[step->other_mesh_axis] : NULL,
                      "tensor", each.reshard->value->name, "from",
                      sharding_json(mesh, &step->before), "to", sharding_json(mesh, &step->after),
                      "bytes_per_rank", bytes_json(each.bytes_sent), "node",
                      each.node ? each.node->name : NULL, "reason",
                      dg_collective_reason(plan, &each).text));
    }
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *stage_json(const dg_sharding_plan *plan, int stage)
{
    json_t *sent = json_array();
    dg_plan_totals totals = {0};
    int failures = !dg_total_stage(plan, NULL, stage, &totals);

    for (int id = 0; id < plan->graph->n_values; id++) {
        const dg_value *value = plan->values[id].value;
        if (value && dg_stage_sends(plan, stage, value))
            failures |= json_array_append_new(sent, json_string(value->name));
    }
    return json_pack("{ss ss so so so}", "first_node", plan->stages[stage].first->name, "last_node",
                     plan->stages[stage].last->name, "sends",
                     dg_json_whole_or_nothing(sent, failures), "weight_bytes_per_rank",
                     bytes_json(totals.weight_bytes), "sent_bytes_per_rank",
                     bytes_json(totals.bytes_sent));
}

static json_t *stages_json(const dg_sharding_plan *plan)
{
    json_t *array = json_array();
    int failures = 0;

    for (int stage = 0; plan->stages && stage < plan->n_stages; stage++)
        failures |= json_array_append_new(array, stage_json(plan, stage));
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *notes_json(const dg_sharding_plan *plan, dg_note_kind kind)
{
    json_t *array = json_array();
    int failures = 0;

    for (size_t i = 0; i < plan->notes.count; i++) {
        const dg_note *note = &plan->notes.at[i];
        if (note->kind == kind)
            failures |= json_array_append_new(
                array, json_pack("{ss? ss}", "subject", note->subject, "text", note->text));
    }
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *mesh_json(const dg_mesh *mesh)
{
    json_t *object = json_object();
    int failures = 0;

    for (int axis = 0; axis < mesh->n_axes; axis++)
        failures |= json_object_set_new(object, mesh->names[axis], json_integer(mesh->sizes[axis]));
    return dg_json_whole_or_nothing(object, failures);
}

static json_t *stage_cost_json(const dg_sharding_plan *plan, const dg_sharding_request *request,
                               int stage)
{
    dg_stage_cost cost;

    if (!dg_cost_stage(plan, request, stage, &cost))
        return NULL;
    return json_pack("{so so so so so so}", "memory_bytes", bytes_json(cost.memory), "weight_bytes",
                     bytes_json(cost.weights), "cache_bytes", bytes_json(cost.cache),
                     "cache_bytes_per_token", bytes_json(cost.cache_per_token),
                     "decode_sent_bytes_per_token", bytes_json(cost.sent_in_decoding),
                     "prefill_sent_bytes_per_token", bytes_json(cost.sent_in_prefill));
}

static json_t *language_json(const dg_sharding_plan *plan, const dg_sharding_request *request)
{
    const dg_model *model = plan->graph->model;
    dg_workload workload = dg_workload_of(request, model);
    json_t *stages = json_array();
    int failures = 0;

    for (int stage = 0; stage < plan->n_stages; stage++)
        failures |= json_array_append_new(stages, stage_cost_json(plan, request, stage));
    return json_pack("{sI sI sI sI so}", "context", (json_int_t)model->language->context,
                     "sequences", (json_int_t)workload.sequences, "prompt_tokens",
                     (json_int_t)workload.prompt_tokens, "new_tokens",
                     (json_int_t)workload.new_tokens, "stages",
                     dg_json_whole_or_nothing(stages, failures));
}

static json_t *cluster_json(const dg_sharding_request *request)
{
    dg_cluster cluster = dg_cluster_with_defaults(request->cluster);

    return json_pack("{so sf sf sf sf}", "rank_memory",
                     cluster.memory ? json_integer(cluster.memory) : json_null(), "rank_bandwidth",
                     cluster.bandwidth, "rank_flops", cluster.flops, "link_speed",
                     cluster.link_bits, "link_latency", cluster.latency);
}

static json_t *estimate_json(const dg_estimate *estimate)
{
    if (estimate->decode_rate == 0)
        return json_pack("{so sf}", "memory_bytes", bytes_json(estimate->memory), "seconds",
                         estimate->seconds);
    return json_pack("{so sf sf sf}", "memory_bytes", bytes_json(estimate->memory), "seconds",
                     estimate->seconds, "decode_tokens_per_s", estimate->decode_rate,
                     "prefill_tokens_per_s", estimate->prefill_rate);
}

static json_t *candidates_json(const dg_candidates *candidates)
{
    json_t *array = json_array();
    int failures = 0;

    for (size_t i = 0; i < candidates->count; i++) {
        const dg_candidate *each = &candidates->at[i];
        failures |= json_array_append_new(
            array, json_pack("{so sb so ss?}", "mesh", mesh_json(&each->mesh), "fits",
                             each->verdict == DG_MESH_FITS, "estimate",
                             each->verdict == DG_MESH_HAS_NO_PLAN ? json_null()
                                                                  : estimate_json(&each->estimate),
                             "remark", *each->remark.text ? each->remark.text : NULL));
    }
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *summary_json(const dg_sharding_plan *plan)
{
    dg_plan_totals totals;

    if (!dg_total_plan(plan, &totals))
        return NULL;
    return json_pack(
        "{so si so so so so sb}", "mesh", mesh_json(&plan->mesh), "ranks",
        dg_mesh_count_ranks(&plan->mesh), "weight_bytes", bytes_json(totals.whole_weight_bytes),
        "weight_bytes_per_rank", bytes_json(totals.weight_bytes), "peak_bytes_per_rank",
        bytes_json(totals.peak_bytes), "sent_bytes_per_rank", bytes_json(totals.bytes_sent),
        "has_symbolic_sizes", totals.has_symbolic_sizes);
}

bool dg_print_sharding_json(const dg_sharding_plan *plan, const dg_sharding_request *request,
                            const dg_candidates *candidates, FILE *out)
{
    static const char *const note_keys[DG_N_NOTE_KINDS] = {
        [DG_NOTE_AUTO] = "auto",
        [DG_NOTE_CONFLICT] = "conflicts",
        [DG_NOTE_FALLBACK] = "fallbacks",
        [DG_NOTE_IGNORED] = "ignored",
    };
    json_t *object = summary_json(plan);
    int failures = json_object_set_new(object, "collectives", collectives_json(plan));

    for (dg_note_kind kind = 0; kind < DG_N_NOTE_KINDS; kind++)
        failures |= json_object_set_new(object, note_keys[kind], notes_json(plan, kind));
    failures |= json_object_set_new(object, "stages", stages_json(plan));
    if (plan->graph->model->language)
        failures |= json_object_set_new(object, "language", language_json(plan, request));
    if (candidates->count > 0) {
        failures |= json_object_set_new(object, "cluster", cluster_json(request));
        failures |= json_object_set_new(object, "candidates", candidates_json(candidates));
    }
    failures |= json_object_set_new(object, "tensors", tensors_json(plan));
    failures |= json_object_set_new(object, "nodes", nodes_json(plan));
    return dg_json_dump(dg_json_whole_or_nothing(object, failures), out);
}

/* What dg_infer_sharding answers. */
#include "base/page.h"
#include "describe/describe.h"
#include "describe/json.h"

#include <stdlib.h>

struct answer {
    json_t *mappings, *partial;
    int failures;
};

static json_t *mapping_json(const dg_sharding *sharding)
{
    json_t *array = json_array();
    int failures = 0;

    for (int axis = 0; axis < sharding->rank; axis++)
        failures |= json_array_append_new(array, json_integer(sharding->dims_mapping[axis]));
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *partial_axes_json(const dg_sharding *sharding)
{
    json_t *array = json_array();
    int failures = 0;

    for (int m = 0; m < DG_MAX_MESH_AXES; m++) {
        if (sharding->partial & 1U << m)
            failures |= json_array_append_new(array, json_integer(m));
    }
    return dg_json_whole_or_nothing(array, failures);
}

/* A tensor that the answer has already stays as it is. */
static void add_operands(struct answer *answer, const dg_sharding_plan *plan, const dg_map *tensors,
                         const dg_node *node)
{
    for (int i = 0; i < dg_count_operands(node); i++) {
        const dg_value *value = dg_operand_value(node, i);
        bool is_output = i >= node->n_inputs;
        if (!value || dg_map_get_name(tensors, value->name) != value ||
            (is_output && !dg_output_is_needed(node, value->port)) ||
            json_object_get(answer->mappings, value->name))
            continue;

        const dg_sharding *sharding = is_output ? &dg_plan_of_value(plan, value)->produced
                                                : &dg_plan_of_node(plan, node)->required[i];
        answer->failures |=
            json_object_set_new(answer->mappings, value->name, mapping_json(sharding));
        if (sharding->partial)
            answer->failures |=
                json_object_set_new(answer->partial, value->name, partial_axes_json(sharding));
    }
}

static json_t *node_json(const dg_sharding_plan *plan, const dg_map *tensors, const dg_node *node)
{
    const dg_sharding_rule *rule = &dg_plan_of_node(plan, node)->rule;
    struct answer answer = {json_object(), json_object()};

    add_operands(&answer, plan, tensors, node);
    json_t *json = json_pack("{ss ss so so ss}", "op", node->op->name, "notation",
                             dg_rule_notation(rule).text, "mappings", answer.mappings, "partial",
                             answer.partial, "log", dg_rule_log(rule).text);
    return dg_json_whole_or_nothing(json, answer.failures);
}

/* The texts that the nodes have under this key. */
static json_t *joined(const json_t *nodes, const char *key, const char *separator)
{
    dg_page page;
    dg_error ignored;
    char *text;

    if (!dg_page_open(&page))
        return NULL;
    for (size_t i = 0; i < json_array_size(nodes); i++)
        fprintf(page.out, "%s%s", i ? separator : "",
                json_string_value(json_object_get(json_array_get(nodes, i), key)));
    if (dg_page_close(&page, true, &text, &ignored) != DG_OK)
        return NULL;

    json_t *json = json_string(text);
    free(text);
    return json;
}

bool dg_print_trial_json(const dg_sharding_plan *plan, const dg_map *tensors, FILE *out)
{
    struct answer all = {json_object(), json_object()};
    json_t *nodes = json_array();

    for (const dg_node *node = plan->graph->first; node; node = node->next) {
        add_operands(&all, plan, tensors, node);
        all.failures |= json_array_append_new(nodes, node_json(plan, tensors, node));
    }
    json_t *json =
        json_pack("{so so so so sO*}", "notation", joined(nodes, "notation", "; "), "mappings",
                  all.mappings, "partial", all.partial, "log", joined(nodes, "log", "\n"), "nodes",
                  json_array_size(nodes) > 1 ? nodes : NULL);
    json_decref(nodes);
    return dg_json_dump(dg_json_whole_or_nothing(json, all.failures), out);
}

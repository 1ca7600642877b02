#include "describe/json.h"

#include "describe/describe.h"
#include "graph/op.h"

#include <string.h>

bool dg_json_dump(json_t *json, FILE *out)
{
    bool ok = json && json_dumpf(json, out, JSON_INDENT(1)) == 0;
    json_decref(json);
    fputc('\n', out);
    return ok;
}

json_t *dg_json_whole_or_nothing(json_t *json, int failures)
{
    if (!failures)
        return json;
    json_decref(json);
    return NULL;
}

static json_t *counts_json(const dg_op_counts *counts)
{
    json_t *object = json_object();
    int failures = 0;

    for (size_t i = 0; i < counts->count; i++)
        failures |=
            json_object_set_new(object, counts->at[i].name, json_integer(counts->at[i].count));
    return dg_json_whole_or_nothing(object, failures);
}

static json_t *decisions_json(const dg_report *report)
{
    json_t *array = json_array();
    int failures = 0;

    for (size_t i = 0; i < report->decisions.count; i++) {
        const dg_decision *decision = &report->decisions.at[i];
        json_t *object =
            json_pack("{ss ss? sb ss? ss? ss?}", "pass", decision->pass, "node", decision->node,
                      "applied", decision->applied, "pattern", decision->rule, "guard",
                      decision->guard, "reason", decision->reason);
        failures |= json_array_append_new(array, object);
    }
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *unsupported_json(const dg_report *report)
{
    json_t *array = json_array();
    int failures = 0;

    for (size_t i = 0; i < report->unsupported.count; i++) {
        const dg_objection *refusal = report->unsupported.at[i];
        for (size_t k = 0; k < refusal->nodes.count; k++)
            failures |= json_array_append_new(
                array, json_pack("{ss ss ss}", "node", refusal->nodes.at[k], "op", refusal->op,
                                 "reason", refusal->reason));
    }
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *warnings_json(const dg_report *report)
{
    json_t *array = json_array();
    int failures = 0;

    for (size_t i = 0; i < report->warnings.count; i++)
        failures |= json_array_append_new(array, json_string(report->warnings.at[i]));
    return dg_json_whole_or_nothing(array, failures);
}

static json_t *bytes_json(int64_t bytes)
{
    return bytes < 0 ? json_null() : json_integer(bytes);
}

bool dg_print_report_json(const dg_report *report, FILE *out)
{
    json_t *object = json_object();
    int failures = json_object_set_new(object, "target", json_string(report->target));

    failures |= json_object_set_new(object, "unsupported", unsupported_json(report));
    failures |= json_object_set_new(object, "ops_before", counts_json(&report->before.ops));
    failures |= json_object_set_new(object, "ops_after", counts_json(&report->after.ops));
    if (report->functions.count > 0)
        failures |= json_object_set_new(object, "own_ops", counts_json(&report->functions));
    failures |= json_object_set_new(object, "planned_bytes_before",
                                    bytes_json(report->before.planned_bytes));
    failures |=
        json_object_set_new(object, "planned_bytes_after", bytes_json(report->after.planned_bytes));
    failures |= json_object_set_new(object, "decisions", decisions_json(report));
    failures |= json_object_set_new(object, "warnings", warnings_json(report));
    return dg_json_dump(dg_json_whole_or_nothing(object, failures), out);
}

static int set_text(json_t *object, const char *key, const char *text)
{
    return json_object_set_new(object, key, json_string(text ? text : ""));
}

bool dg_print_model_json(const dg_model *model, FILE *out)
{
    const dg_model_info *info = &model->info;
    json_t *object = json_object();
    json_t *metadata = json_object();
    int failures = 0;

    for (int i = 0; i < info->n_properties; i++)
        failures |= set_text(metadata, info->properties[i].key, info->properties[i].value);
    failures |= set_text(object, "producer_name", info->producer_name);
    failures |= set_text(object, "producer_version", info->producer_version);
    failures |= set_text(object, "graph_name", model->graph->name);
    failures |= set_text(object, "domain", info->domain);
    failures |= set_text(object, "description", info->description);
    failures |= set_text(object, "graph_description", info->graph_description);
    failures |= json_object_set_new(object, "version", json_integer(info->version));
    failures |= json_object_set_new(object, "metadata", metadata);
    return dg_json_dump(dg_json_whole_or_nothing(object, failures), out);
}

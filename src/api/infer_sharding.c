/* Trying the sharding rules of a graph, which comes as an ONNX model or as a formula. */
#include "dougong/spmd.h"

#include "api/descriptor.h"
#include "base/map.h"
#include "base/page.h"
#include "base/suggest.h"
#include "describe/describe.h"
#include "onnx/onnx.h"
#include "passes/cann/device_forms.h"
#include "rewrite/formula.h"
#include "spmd/trial.h"

#include <string.h>

struct subject {
    dg_model *model;
    /* The values that the caller has named, by name. Those within an operator that stands for
     * several have borrowed names. */
    dg_map tensors;
};

/* ---- From a formula ---- */

static dg_dtype dtype_for_readers(const dg_pattern *formula, int name)
{
    dg_dtype_set taken = DG_TYPES_ALL;

    for (int i = 0; i < formula->n_statements; i++) {
        const dg_statement *call = &formula->statements[i];
        for (int term = 0; call->n_ops > 0 && term < call->n_terms; term++) {
            if (call->terms[term].kind == DG_TERM_NAME && call->terms[term].name == name)
                taken &= dg_port_at(call->ops[0]->inputs, term)->dtypes;
        }
    }
    return dg_usual_dtype(taken);
}

static dg_status add_input(dg_graph *graph, int index, const dg_pattern *formula,
                           const dg_formula_input *input, dg_arguments *arguments, dg_error *err)
{
    int name = dg_pattern_find(formula, input->tensor);

    if (name < 0 || formula->is_defined[name])
        return dg_fail(err, DG_ERR_ARGUMENT, "the formula has no such input");
    if (arguments->values[name])
        return dg_fail(err, DG_ERR_ARGUMENT, "its shape is given twice");

    dg_value *value = dg_value_create(graph, formula->names[name]);
    if (!value)
        return dg_out_of_memory(err);
    graph->inputs[index].value = arguments->values[name] = value;
    return dg_checked_type(input->dtype ? input->dtype : dtype_for_readers(formula, name),
                           input->rank, input->dims, &value->type, err);
}

static dg_status add_inputs(dg_graph *graph, const dg_pattern *formula, const dg_rule_query *query,
                            dg_arguments *arguments, dg_error *err)
{
    for (int i = 0; i < graph->n_inputs; i++) {
        if (add_input(graph, i, formula, &query->inputs[i], arguments, err) != DG_OK)
            return dg_fail_within(err, "tensor \"%s\"", query->inputs[i].tensor);
    }
    for (int name = 0; name < formula->n_names; name++) {
        if (!formula->is_defined[name] && !arguments->values[name])
            return dg_fail(err, DG_ERR_ARGUMENT, "the formula's input \"%s\" needs a shape",
                           formula->names[name]);
    }
    if (formula->n_variables > 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "the formula's $%s needs a value in its place",
                       formula->variables[0]);
    return DG_OK;
}

/* What nothing reads is an output. */
static dg_status name_results(struct subject *subject, const dg_pattern *formula,
                              const dg_arguments *arguments, dg_error *err)
{
    dg_graph *graph = subject->model->graph;

    graph->n_outputs = 0;
    for (int name = 0; name < formula->n_names; name++) {
        dg_value *value = arguments->values[name];
        if (!value || dg_is_nested_call(formula, name))
            continue;
        if (!formula->is_read[name])
            dg_graph_set_output(graph, graph->n_outputs++, formula->names[name], value);
        if (dg_map_get_name(&subject->tensors, value->name) != value) /* as after `a = b` */
            value->name = formula->names[name];
        if (!dg_map_put_name(&subject->tensors, formula->names[name], value))
            return dg_out_of_memory(err);
    }
    return dg_graph_verify(graph, err);
}

static dg_status read_formula(const dg_rule_query *query, struct subject *subject, dg_error *err)
{
    dg_model *model = subject->model = dg_model_create();
    dg_pattern *formula = model ? dg_arena_alloc(&model->arena, 1, sizeof *formula) : NULL;
    dg_arguments arguments = {0};

    if (query->n_inputs > DG_MAX_NAMES)
        return dg_fail(err, DG_ERR_ARGUMENT, "a formula has at most %d names", DG_MAX_NAMES);
    if (formula)
        model->graph = dg_graph_create(model, "formula", (int)query->n_inputs, DG_MAX_NAMES);
    if (!formula || !model->graph)
        return dg_out_of_memory(err);
    if (dg_target_open(NULL, &model->target, err) ||
        dg_pattern_parse(formula, query->formula, err) ||
        dg_check_formula(formula, DG_OP_COLLECTIVE, err) ||
        add_inputs(model->graph, formula, query, &arguments, err))
        return err->status;

    dg_edit edit = dg_edit_begin(model->graph, err);
    for (int name = 0; name < formula->n_names; name++)
        arguments.node_names[name] = formula->names[name];
    dg_build_formula(&edit, formula, &arguments);
    return dg_edit_commit(&edit) != DG_OK ? err->status
                                          : name_results(subject, formula, &arguments, err);
}

/* ---- From a model ---- */

/* A value that a node makes borrows the node's name, which must not pass for a tensor's. */
static bool list_tensors(struct subject *subject)
{
    for (dg_node *node = subject->model->graph->first; node; node = node->next) {
        node->name = dg_arena_strndup(&subject->model->arena, node->name, strlen(node->name));
        if (!node->name)
            return false;
        for (int i = 0; i < dg_count_operands(node); i++) {
            const dg_value *value = dg_operand_value(node, i);
            if (value && !dg_map_put_name(&subject->tensors, value->name, (void *)value))
                return false;
        }
    }
    return true;
}

static dg_status read_model(const dg_rule_query *query, struct subject *subject, dg_error *err)
{
    if (dg_onnx_read_bytes(query->model, query->model_size, dg_cpu_memory_bytes(), NULL,
                           &subject->model, err) != DG_OK)
        return err->status;
    if (!list_tensors(subject))
        return dg_out_of_memory(err);
    if (dg_target_open(NULL, &subject->model->target, err) != DG_OK)
        return err->status;
    return dg_graph_infer(subject->model->graph, err);
}

/* ---- Either ---- */

/* A value that replaces another takes over its very name. */
static bool follow_replacements(struct subject *subject)
{
    for (const dg_node *node = subject->model->graph->first; node; node = node->next) {
        for (int i = 0; i < dg_count_operands(node); i++) {
            const dg_value *value = dg_operand_value(node, i);
            const dg_value *old = value ? dg_map_get_name(&subject->tensors, value->name) : NULL;
            if (old && old->name == value->name && !old->uses &&
                !dg_map_put_name(&subject->tensors, value->name, (void *)value))
                return false;
        }
    }
    return true;
}

/* Gives the graph the operators that a plan would see. */
static dg_status spell_out(struct subject *subject, dg_error *err)
{
    dg_scratch scratch = {0};
    dg_machine machine = {dg_kernels_select(0), {.size = 1}, &scratch};
    dg_status status = dg_leave_device_forms(subject->model->graph, &machine, err);

    dg_scratch_free(&scratch);
    return status != DG_OK || follow_replacements(subject) ? status : dg_out_of_memory(err);
}

static dg_status make_mesh(const dg_rule_query *query, dg_mesh *mesh, dg_error *err)
{
    for (size_t m = 0; m < query->n_mesh_axes; m++) {
        dg_text name = {0};
        dg_text_append(&name, "%zu", m);
        if (dg_mesh_add_axis(mesh, name.text, query->mesh[m], err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

static dg_status refuse_name(const struct subject *subject, const char *name, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (const dg_node *node = subject->model->graph->first; node; node = node->next) {
        for (int i = 0; i < dg_count_operands(node); i++) {
            const dg_value *value = dg_operand_value(node, i);
            if (value && dg_map_get_name(&subject->tensors, value->name))
                dg_suggestion_offer(&suggestion, value->name);
        }
    }
    return dg_suggestion_fail(&suggestion, "tensor", err);
}

static dg_status take_mappings(const dg_rule_query *query, const struct subject *subject,
                               dg_trial *trial, dg_error *err)
{
    const dg_graph *graph = trial->graph = subject->model->graph;
    const dg_sharding **given = trial->given =
        dg_arena_alloc(&graph->model->arena, (size_t)graph->n_values, sizeof(dg_sharding *));
    dg_sharding *taken = dg_arena_alloc(&graph->model->arena, query->n_given, sizeof *taken);

    if (!given || !taken)
        return dg_out_of_memory(err);
    for (size_t i = 0; i < query->n_given; i++) {
        const dg_dims_mapping *mapping = &query->given[i];
        const dg_value *value = dg_map_get_name(&subject->tensors, mapping->tensor);
        if (!value)
            return refuse_name(subject, mapping->tensor, err);
        if (dg_sharding_from_mapping(&trial->mesh, value->type.rank, mapping->mesh_axes,
                                     mapping->rank, &taken[i], err) != DG_OK)
            return dg_fail_within(err, "tensor \"%s\"", mapping->tensor);
        given[value->id] = &taken[i];
    }
    return DG_OK;
}

static dg_status answer(const dg_trial *trial, const dg_map *tensors, char **json, dg_error *err)
{
    dg_sharding_plan plan;
    dg_page page;
    dg_status status = dg_try_rules(&plan, trial, err);

    if (status == DG_OK && !dg_page_open(&page))
        status = dg_out_of_memory(err);
    else if (status == DG_OK)
        status = dg_page_close(&page, dg_print_trial_json(&plan, tensors, page.out), json, err);
    dg_sharding_plan_free(&plan);
    return status;
}

dg_status dg_infer_sharding(const dg_rule_query *query, char **json, dg_error *err)
{
    dg_trial trial = {.reverse = query->reverse};
    struct subject subject = {0};
    bool is_formula = !query->model && query->formula;

    *json = NULL;
    bool failed = make_mesh(query, &trial.mesh, err) ||
                  (is_formula ? read_formula : read_model)(query, &subject, err) ||
                  spell_out(&subject, err);
    if (subject.model && dg_symbols_lost_a_dim(subject.model->symbols))
        failed = dg_out_of_memory(err);
    failed = failed || take_mappings(query, &subject, &trial, err) ||
             answer(&trial, &subject.tensors, json, err);
    dg_map_free(&subject.tensors);
    dg_model_free(subject.model);
    return failed ? err->status : DG_OK;
}

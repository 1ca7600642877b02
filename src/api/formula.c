/* Building an operator from formulas. */
#include "dougong/formula.h"

#include "api/operator.h"
#include "api/options.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "rewrite/formula.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct port {
    const char *name;
    dg_value *value;
    dg_view view;
};

struct dg_builder {
    dg_operator *prepared; /* NULL once it is finished */
    dg_graph *graph;
    DG_LIST(dg_value *) values;
    DG_LIST(struct port) inputs, outputs;
    dg_pattern formula; /* the latest */
};

dg_status dg_builder_create(const dg_options *options, dg_builder **builder, dg_error *err)
{
    dg_builder *made = malloc(sizeof *made);

    *builder = NULL;
    if (!made)
        return dg_out_of_memory(err);
    memset(made, 0, offsetof(dg_builder, formula));
    if (dg_operator_create(options, &made->prepared, err) == DG_OK) {
        dg_model *model = made->prepared->model;
        made->graph = model->graph = dg_graph_create(model, "formula", 0, 0);
        if (made->graph) {
            *builder = made;
            return DG_OK;
        }
        dg_out_of_memory(err);
    }
    dg_builder_free(made);
    return err->status;
}

void dg_builder_free(dg_builder *builder)
{
    if (!builder)
        return;
    dg_operator_free(builder->prepared);
    free(builder->values.at);
    free(builder->inputs.at);
    free(builder->outputs.at);
    free(builder);
}

/* ---- Values ---- */

static dg_status number(dg_builder *builder, dg_value *value, int64_t *index, dg_error *err)
{
    *index = (int64_t)builder->values.count;
    return value && DG_LIST_PUSH(&builder->values, value) ? DG_OK : dg_out_of_memory(err);
}

/* NULL after a failure. */
static dg_value *value_at(const dg_builder *builder, int64_t index, dg_error *err)
{
    if (index >= 0 && (size_t)index < builder->values.count)
        return builder->values.at[index];
    dg_fail(err, DG_ERR_ARGUMENT, "there is no value %" PRId64, index);
    return NULL;
}

static dg_status read_port(dg_builder *builder, const dg_descriptor *descriptor, struct port *port,
                           dg_error *err)
{
    const char *name = descriptor->port ? descriptor->port : "";

    port->name = dg_arena_strndup(&builder->graph->model->arena, name, strlen(name));
    return port->name ? dg_view_of(descriptor, &port->view, err) : dg_out_of_memory(err);
}

dg_status dg_builder_input(dg_builder *builder, const dg_descriptor *input, int64_t *value,
                           dg_error *err)
{
    struct port port;

    if (read_port(builder, input, &port, err) != DG_OK)
        return err->status;
    port.value = dg_value_create(builder->graph, port.name);
    if (!port.value || !DG_LIST_PUSH(&builder->inputs, port))
        return dg_out_of_memory(err);
    port.value->type = port.view.type;
    return number(builder, port.value, value, err);
}

dg_status dg_builder_constant(dg_builder *builder, const dg_array *array, int64_t *value,
                              dg_error *err)
{
    dg_type type;

    if (dg_checked_type(array->dtype, array->rank, array->dims, &type, err) != DG_OK)
        return err->status;

    dg_edit edit = dg_edit_begin(builder->graph, err);
    dg_value *constant = dg_edit_tensor(&edit, &type, array->data);
    return dg_edit_commit(&edit) != DG_OK ? err->status : number(builder, constant, value, err);
}

dg_descriptor dg_builder_describe(const dg_builder *builder, int64_t value)
{
    dg_error ignored;
    const dg_value *found = value_at(builder, value, &ignored);

    return found ? dg_descriptor_of_type(NULL, &found->type) : (dg_descriptor){0};
}

dg_status dg_builder_output(dg_builder *builder, int64_t value, const dg_descriptor *output,
                            dg_error *err)
{
    struct port port = {.value = value_at(builder, value, err)};

    if (!port.value || read_port(builder, output, &port, err) != DG_OK)
        return err->status;
    if (dg_view_check_writable(&port.view, err) != DG_OK)
        return dg_fail_within(err, "output \"%s\"", port.name);
    return DG_LIST_PUSH(&builder->outputs, port) ? DG_OK : dg_out_of_memory(err);
}

/* ---- Formulas ---- */

static dg_attr variable_of(const dg_binding *binding)
{
    switch (binding->kind) {
    case DG_BIND_INT:
        return (dg_attr)DG_INT(NULL, binding->i);
    case DG_BIND_FLOAT:
        return (dg_attr)DG_FLOAT(NULL, (float)binding->f);
    case DG_BIND_STRING:
        return (dg_attr)DG_STRING(NULL, binding->s);
    case DG_BIND_INTS:
        return (dg_attr)DG_INTS(NULL, binding->ints, (int)binding->count);
    case DG_BIND_FLOATS:
        return (dg_attr){NULL, DG_ATTR_FLOATS, (int)binding->count, .floats = binding->floats};
    default:
        return (dg_attr){0};
    }
}

static dg_status bind(const dg_builder *builder, const dg_binding *binding, dg_arguments *arguments,
                      double *unrounded, dg_error *err)
{
    int name = dg_pattern_find(&builder->formula, binding->name);
    int variable = dg_pattern_find_variable(&builder->formula, binding->name);
    bool is_several = binding->kind == DG_BIND_VALUES && binding->count > 0;

    if (binding->count > DG_MAX_ITEMS)
        return dg_fail(err, DG_ERR_ARGUMENT, "a list has at most %d items", DG_MAX_ITEMS);
    if (variable >= 0) {
        arguments->variables[variable] = variable_of(binding);
        unrounded[variable] = binding->f;
    }
    if (name < 0 || (binding->kind != DG_BIND_VALUE && !is_several))
        return DG_OK;
    arguments->values[name] = value_at(builder, is_several ? binding->ints[0] : binding->i, err);
    return arguments->values[name] ? DG_OK : err->status;
}

/* The node was built with the first of them. */
static void add_further_operands(const dg_builder *builder, dg_edit *edit,
                                 const dg_binding *several)
{
    const dg_pattern *formula = &builder->formula;
    const dg_statement *call = formula->statements;
    int last = call->n_terms - 1;

    if (formula->n_statements != 1 || call->n_ops == 0 || last < 0 ||
        call->terms[last].name != dg_pattern_find(formula, several->name))
        dg_edit_fail(edit, DG_ERR_ARGUMENT, "the list %s must end a formula of one call",
                     several->name);
    /* From the last, so that the inputs grow only once. */
    for (size_t i = several->count; edit->status == DG_OK && i-- > 1;) {
        dg_value *value = value_at(builder, several->ints[i], edit->err);
        if (value)
            dg_edit_set_input(edit, builder->graph->last, last + (int)i, value);
        else
            edit->status = edit->err->status;
    }
}

static dg_status give_results(dg_builder *builder, const dg_arguments *arguments,
                              dg_binding *bindings, size_t count, dg_error *err)
{
    for (dg_binding *binding = bindings; binding < bindings + count; binding++) {
        int name = dg_pattern_find(&builder->formula, binding->name);
        if (name < 0 || !builder->formula.is_defined[name])
            continue;
        binding->kind = arguments->values[name] ? DG_BIND_VALUE : DG_BIND_NOTHING;
        if (arguments->values[name] &&
            number(builder, arguments->values[name], &binding->i, err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

dg_status dg_builder_apply(dg_builder *builder, const char *formula, dg_binding *bindings,
                           size_t count, dg_error *err)
{
    double unrounded[DG_MAX_VARIABLES];
    dg_arguments arguments = {.unrounded = unrounded};

    if (dg_pattern_parse(&builder->formula, formula, err) != DG_OK ||
        dg_check_formula(&builder->formula, DG_OP_COLLECTIVE, err) != DG_OK)
        return err->status;
    for (size_t i = 0; i < count; i++) {
        if (bind(builder, &bindings[i], &arguments, unrounded, err) != DG_OK)
            return err->status;
    }
    for (int i = 0; i < DG_MAX_NAMES; i++)
        arguments.node_names[i] = "";

    dg_edit edit = dg_edit_begin(builder->graph, err);
    dg_build_formula(&edit, &builder->formula, &arguments);
    for (size_t i = 0; i < count; i++) {
        if (bindings[i].kind == DG_BIND_VALUES)
            add_further_operands(builder, &edit, &bindings[i]);
    }
    if (dg_edit_commit(&edit) != DG_OK)
        return err->status;
    return give_results(builder, &arguments, bindings, count, err);
}

/* ---- Finishing ---- */

static dg_status connect_ports(dg_builder *builder, dg_error *err)
{
    dg_operator *prepared = builder->prepared;
    dg_graph *graph = builder->graph;
    dg_arena *arena = &graph->model->arena;
    size_t n_inputs = builder->inputs.count, n_outputs = builder->outputs.count;

    graph->inputs = dg_arena_alloc(arena, n_inputs, sizeof *graph->inputs);
    graph->outputs = dg_arena_alloc(arena, n_outputs, sizeof *graph->outputs);
    prepared->inputs = dg_arena_alloc(arena, n_inputs, sizeof(dg_view));
    prepared->outputs = dg_arena_alloc(arena, n_outputs, sizeof(dg_view));
    if (!graph->inputs || !graph->outputs || !prepared->inputs || !prepared->outputs)
        return dg_out_of_memory(err);
    for (; graph->n_inputs < (int)n_inputs; graph->n_inputs++) {
        graph->inputs[graph->n_inputs].value = builder->inputs.at[graph->n_inputs].value;
        prepared->inputs[graph->n_inputs] = builder->inputs.at[graph->n_inputs].view;
    }
    for (; graph->n_outputs < (int)n_outputs; graph->n_outputs++) {
        const struct port *port = &builder->outputs.at[graph->n_outputs];
        dg_graph_set_output(graph, graph->n_outputs, port->name, port->value);
        prepared->outputs[graph->n_outputs] = port->view;
    }
    return DG_OK;
}

/* A formula that serves every dtype is full of them. */
static dg_status drop_idle_casts(dg_graph *graph, dg_error *err)
{
    dg_edit edit = dg_edit_begin(graph, err);

    for (dg_node *node = graph->first; node; node = node->next) {
        if ((node->op == &dg_op_cast || node->op == &dg_op_cast_like) &&
            node->outputs[0]->type.dtype == dg_input(node, 0)->type.dtype)
            dg_edit_replace(&edit, node->outputs[0], dg_input(node, 0));
    }
    return dg_edit_commit(&edit);
}

/* Only the passes that pay within one run. */
static dg_status optimise(dg_graph *graph, const dg_machine *machine, dg_error *err)
{
    static const dg_pass *const passes[] = {&dg_pass_dead_code, &dg_pass_constant_folding,
                                            &dg_pass_elementwise, NULL};
    static const dg_stage pipeline[] = {{"formula", DG_LOWERING, passes}, {NULL}};
    dg_settings settings = {.target = graph->model->target, .fold_budget = 4096};
    dg_report report = {.pipeline = pipeline};
    dg_compilation compilation = {pipeline, &(dg_pass_filter){0}, &settings, machine, &report,
                                  INT64_MAX};
    dg_status status = drop_idle_casts(graph, err);

    if (status == DG_OK)
        status = dg_run_phase(&compilation, DG_LOWERING, graph, err);
    dg_report_free(&report);
    return status;
}

dg_status dg_builder_finish(dg_builder *builder, dg_operator **prepared, dg_error *err)
{
    *prepared = NULL;
    if (connect_ports(builder, err) != DG_OK ||
        dg_operator_compile(builder->prepared, optimise, err) != DG_OK)
        return err->status;
    *prepared = builder->prepared;
    builder->prepared = NULL;
    return DG_OK;
}

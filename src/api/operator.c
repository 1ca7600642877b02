/* Preparing a single operator: build its node, infer, ask the target, and make a program. */
#include "api/operator.h"

#include "api/options.h"
#include "base/suggest.h"
#include "graph/edit.h"
#include "graph/support.h"
#include "ops/ops.h"
#include "passes/cann/device_forms.h"
#include "tensor/format.h"

#include <stdlib.h>
#include <string.h>

/* ---- The node ---- */

static bool is_public(const dg_op_def *op)
{
    return strcmp(dg_op_domain(op), DG_DOMAIN_CPU) != 0;
}

static const dg_op_def *find_operator(const char *name, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name};

    for (const dg_op_def *const *op = dg_ops; *op; op++) {
        if (dg_same_name((*op)->name, name) && is_public(*op))
            return *op;
    }
    for (const dg_op_def *const *op = dg_ops; *op; op++) {
        if (is_public(*op))
            dg_suggestion_offer(&suggestion, (*op)->name);
    }
    dg_suggestion_fail(&suggestion, "operator", err);
    return NULL;
}

/* The call's inputs, or its outputs. */
struct side {
    const char *kind;
    const dg_port *ports;
    const dg_descriptor *descriptors;
    int count;
    int *slots;  /* for each descriptor: which of the node's inputs or outputs it is */
    int n_slots; /* that the node has */
};

/* -1 after a failure. */
static int find_port(const struct side *side, const char *name, dg_error *err)
{
    dg_suggestion suggestion = {.typed = name ? name : ""};

    for (int port = 0; port < dg_count_ports(side->ports); port++) {
        if (strcmp(side->ports[port].name, suggestion.typed) == 0)
            return port;
        dg_suggestion_offer(&suggestion, side->ports[port].name);
    }
    dg_suggestion_fail(&suggestion, side->kind, err);
    return -1;
}

static dg_status assign_slots(struct side *side, dg_arena *arena, dg_error *err)
{
    int n_given[DG_MAX_PORTS] = {0};

    side->slots = dg_arena_alloc(arena, (size_t)side->count, sizeof *side->slots);
    if (!side->slots)
        return dg_out_of_memory(err);
    for (int i = 0; i < side->count; i++) {
        int port = find_port(side, side->descriptors[i].port, err);
        if (port < 0)
            return err->status;
        if (n_given[port] > 0 && !(side->ports[port].flags & DG_VARIADIC))
            return dg_fail(err, DG_ERR_ARGUMENT, "%s \"%s\" is given twice", side->kind,
                           side->ports[port].name);
        side->slots[i] = port + n_given[port]++;
        side->n_slots = (int)dg_max(side->n_slots, side->slots[i] + 1);
    }
    return DG_OK;
}

static const char *port_name(const struct side *side, int index)
{
    return dg_port_at(side->ports, side->slots[index])->name;
}

static int count_required(const dg_port *outputs)
{
    int count = dg_count_ports(outputs);
    while (count > 1 && (outputs[count - 1].flags & DG_OPTIONAL))
        count--;
    return count;
}

static dg_status read_attribute(const dg_attribute *given, dg_attr *attr, dg_error *err)
{
    const char *name = given->name;

    if (!name)
        return dg_fail(err, DG_ERR_ARGUMENT, "an attribute has no name");
    if (given->kind == DG_ATTRIBUTE_INT)
        *attr = (dg_attr)DG_INT(name, given->i);
    else if (given->kind == DG_ATTRIBUTE_FLOAT)
        *attr = (dg_attr)DG_FLOAT(name, given->f);
    else if (given->kind == DG_ATTRIBUTE_STRING && given->s)
        *attr = (dg_attr)DG_STRING(name, given->s);
    else if (given->kind == DG_ATTRIBUTE_INTS && given->n_ints <= DG_MAX_ITEMS &&
             (given->ints || given->n_ints == 0))
        *attr = (dg_attr)DG_INTS(name, given->ints, (int)given->n_ints);
    else
        return dg_fail(err, DG_ERR_ARGUMENT, "attribute \"%s\" has no valid value of its kind",
                       name);
    return DG_OK;
}

static dg_status add_attributes(dg_node *node, const dg_operator_call *call, dg_error *err)
{
    dg_arena *arena = &node->graph->model->arena;

    node->attrs = dg_arena_alloc(arena, call->n_attributes, sizeof *node->attrs);
    if (!node->attrs)
        return dg_out_of_memory(err);
    for (; node->n_attrs < (int)call->n_attributes; node->n_attrs++) {
        dg_attr *attr = &node->attrs[node->n_attrs];
        if (read_attribute(&call->attributes[node->n_attrs], attr, err) != DG_OK)
            return err->status;
        if (!dg_attr_own(attr, arena))
            return dg_out_of_memory(err);
    }
    return DG_OK;
}

static dg_status add_inputs(dg_node *node, const struct side *side, dg_view *views, dg_error *err)
{
    for (int i = 0; i < side->count; i++) {
        dg_value *value = dg_value_create(node->graph, port_name(side, i));
        if (!value)
            return dg_out_of_memory(err);
        if (dg_view_of(&side->descriptors[i], &views[i], err) != DG_OK)
            return dg_fail_within(err, "input \"%s\"", value->name);
        value->type = views[i].type;
        node->graph->inputs[i].value = value;
        dg_node_connect(node, side->slots[i], value);
    }
    return DG_OK;
}

static dg_status add_outputs(dg_node *node, const struct side *side, dg_view *views, dg_error *err)
{
    for (int i = 0; i < side->count; i++) {
        dg_value *value = node->outputs[side->slots[i]];
        value->name = port_name(side, i);
        dg_graph_set_output(node->graph, i, value->name, value);
        if (side->descriptors[i].dtype == DG_UNDEFINED)
            continue;
        if (dg_view_of(&side->descriptors[i], &views[i], err) != DG_OK ||
            dg_view_check_writable(&views[i], err) != DG_OK)
            return dg_fail_within(err, "output \"%s\"", value->name);
        value->declared = &views[i].type;
    }
    return DG_OK;
}

static dg_status build_graph(dg_operator *prepared, const dg_op_def *op,
                             const dg_operator_call *call, dg_error *err)
{
    dg_model *model = prepared->model;
    struct side in = {"input", op->inputs, call->inputs, (int)call->n_inputs};
    struct side out = {"output", op->outputs, call->outputs, (int)call->n_outputs,
                       .n_slots = count_required(op->outputs)};

    prepared->inputs = dg_arena_alloc(&model->arena, call->n_inputs, sizeof(dg_view));
    prepared->outputs = dg_arena_alloc(&model->arena, call->n_outputs, sizeof(dg_view));
    model->graph = dg_graph_create(model, op->name, in.count, out.count);
    if (!prepared->inputs || !prepared->outputs || !model->graph)
        return dg_out_of_memory(err);
    if (assign_slots(&in, &model->arena, err) || assign_slots(&out, &model->arena, err))
        return err->status;

    dg_node *node = dg_node_create(model->graph, op, "", in.n_slots, out.n_slots);
    if (!node)
        return dg_out_of_memory(err);
    node->opset = op->since_opset;
    dg_node_append(node);
    if (add_attributes(node, call, err) || add_inputs(node, &in, prepared->inputs, err))
        return err->status;
    return add_outputs(node, &out, prepared->outputs, err);
}

/* ---- Checking it ---- */

static dg_status check_support(const dg_graph *graph, dg_error *err)
{
    for (const dg_node *node = graph->first; node; node = node->next) {
        dg_support_verdict verdict = dg_judge_node(node);
        if (verdict.is_refused)
            return dg_node_fail(err, DG_ERR_TARGET, node, "%s", verdict.reason.text);
    }
    return DG_OK;
}

/* As in a session, a plain array may stand for a tiled result's storage. Sizes that depend on the
 * data are checked by the run. */
static dg_status check_output(const dg_graph_output *output, dg_symbols *symbols,
                              const dg_view *view, dg_error *err)
{
    dg_type result = output->use.value->type;

    if (!dg_format_is_tiled(view->type.format))
        result = dg_type_storage(symbols, &result);

    bool same_dtype = view->type.dtype == result.dtype;
    if (same_dtype && dg_formats_equal(&view->type, &result) &&
        !dg_shapes_provably_differ(&view->type, &result))
        return DG_OK;
    return dg_fail(err, same_dtype ? DG_ERR_SHAPE : DG_ERR_DTYPE,
                   "output \"%s\" is %s, but the result is %s", output->name,
                   dg_type_text(NULL, &view->type).text, dg_type_text(symbols, &result).text);
}

static dg_status describe_output(const dg_graph_output *output, dg_view *view, dg_error *err)
{
    const dg_type *result = &output->use.value->type;

    if (!dg_type_is_static(result))
        return dg_fail(err, DG_ERR_SHAPE,
                       "output \"%s\" must be described, since its shape depends on the data",
                       output->name);
    *view = (dg_view){*result, dg_type_storage(NULL, result)};
    return dg_checked_strides(&view->stored, NULL, &view->strides, err);
}

static dg_status settle_outputs(dg_operator *prepared, dg_error *err)
{
    const dg_graph *graph = prepared->model->graph;
    dg_status status = DG_OK;

    for (int i = 0; status == DG_OK && i < graph->n_outputs; i++) {
        dg_view *view = &prepared->outputs[i];
        if (view->type.dtype == DG_UNDEFINED)
            status = describe_output(&graph->outputs[i], view, err);
        else
            status = check_output(&graph->outputs[i], graph->model->symbols, view, err);
    }
    return status;
}

/* ---- Preparing ---- */

dg_status dg_operator_create(const dg_options *options, dg_operator **prepared, dg_error *err)
{
    *prepared = calloc(1, sizeof **prepared);

    dg_model *model = *prepared ? dg_model_create() : NULL;
    if (!model)
        return dg_out_of_memory(err);
    (*prepared)->model = model;
    (*prepared)->threads = dg_options_threads(options);
    model->budget.limit = dg_options_memory_limit(options);
    return dg_options_target(options, &model->target, err);
}

dg_status dg_operator_compile(dg_operator *prepared, dg_optimiser *optimise, dg_error *err)
{
    dg_graph *graph = prepared->model->graph;
    dg_isa_set isas;

    if (settle_outputs(prepared, err) != DG_OK)
        return dg_fail_within(err, "%s", graph->name);
    if (dg_allowed_isas(&isas, err) != DG_OK)
        return err->status;

    dg_scratch scratch = {0};
    dg_machine machine = {dg_kernels_select(isas), {.size = 1}, &scratch};
    dg_status status = dg_leave_device_forms(graph, &machine, err);
    if (status == DG_OK && optimise)
        status = optimise(graph, &machine, err);
    if (status == DG_OK)
        status = dg_program_schedule(graph, &prepared->program, err);
    if (status == DG_OK)
        status = dg_program_pack(prepared->program, &machine, INT64_MAX, err);
    dg_scratch_free(&scratch);
    return status;
}

static dg_status prepare(dg_operator *prepared, const dg_operator_call *call, dg_error *err)
{
    const dg_op_def *op = find_operator(call->name ? call->name : "", err);
    if (!op)
        return err->status;
    if (call->n_inputs > DG_MAX_ITEMS || call->n_outputs > DG_MAX_ITEMS ||
        call->n_attributes > DG_MAX_ITEMS)
        return dg_fail(err, DG_ERR_ARGUMENT, "a call has at most %d inputs, outputs or attributes",
                       DG_MAX_ITEMS);

    dg_model *model = prepared->model;
    if (build_graph(prepared, op, call, err) != DG_OK)
        return dg_fail_within(err, "%s", op->name);
    if (dg_graph_infer(model->graph, err) != DG_OK || check_support(model->graph, err) != DG_OK)
        return err->status;
    return dg_operator_compile(prepared, NULL, err);
}

dg_status dg_operator_prepare(const dg_operator_call *call, const dg_options *options,
                              dg_operator **prepared, dg_error *err)
{
    if (dg_operator_create(options, prepared, err) || prepare(*prepared, call, err)) {
        dg_operator_free(*prepared);
        *prepared = NULL;
        return err->status;
    }

    for (size_t i = 0; i < call->n_outputs; i++) {
        dg_descriptor *output = &call->outputs[i];
        if (output->dtype == DG_UNDEFINED)
            *output = dg_descriptor_of_type(output->port, &(*prepared)->outputs[i].type);
    }
    return DG_OK;
}

void dg_operator_free(dg_operator *prepared)
{
    if (!prepared)
        return;
    dg_program_release(prepared->program);
    dg_model_free(prepared->model);
    free(prepared);
}

dg_dtype dg_dtype_from_code(int code)
{
    return dg_dtype_from_cann_code(code);
}

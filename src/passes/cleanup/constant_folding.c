/* Computes once what depends only on constants. */
#include "base/watch.h"
#include "graph/declared.h"
#include "graph/model.h"
#include "graph/transaction.h"
#include "ops/ops.h"
#include "passes/common.h"
#include "passes/passes.h"
#include "passes/weights.h"
#include "rewrite/function.h"

#include <stdlib.h>

static bool reads_only_constants(const dg_node *node)
{
    for (int i = 0; i < node->n_attrs; i++) {
        if (node->attrs[i].kind == DG_ATTR_GRAPH)
            return false;
    }
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_use *use = &node->inputs[i];
        if (use->value && (!use->value->constant || dg_use_needs_untiling(use)))
            return false;
    }
    /* A file has no way to store a sequence. */
    if (dg_dtype_in(node->outputs[0]->type.dtype, DG_TYPES_CONTAINER))
        return false;
    return !node->op->decompose && !dg_as_defined_op(node->op) && !node->stream &&
           !dg_has_control_edges(node) && !dg_node_is_dead(node);
}

/* Packing transposes a weight for nothing, where folding would first copy it. */
static bool is_left_for_packing(const dg_node *node)
{
    const dg_value *weight = dg_input(node, 0);
    bool is_widened = dg_target_follows(node->graph->model->target, dg_pass_widen_arithmetic.name);
    dg_dtype_set packed = DG_TYPE(DG_FLOAT32) | (is_widened ? DG_TYPES_HALF : 0);

    if (node->op != &dg_op_transpose || weight->type.rank != 2 ||
        !dg_dtype_in(weight->type.dtype, packed) ||
        dg_type_bytes(&weight->type) <= DG_SMALL_CONSTANT_BYTES)
        return false;
    for (const dg_use *use = node->outputs[0]->uses; use; use = use->next) {
        if (!use->node || use->node->op != &dg_op_matmul || use->index != 1 ||
            dg_input(use->node, 0)->type.rank < 2)
            return false;
    }
    return true;
}

static double static_bytes(const dg_value *value)
{
    return value && dg_type_is_static(&value->type) ? (double)dg_type_bytes(&value->type) : 0;
}

static bool fits_budget(dg_pass_run *run, const dg_node *node)
{
    double growth = 0;
    double budget = (double)run->settings->fold_budget;

    for (int i = 0; i < node->n_outputs; i++)
        growth += static_bytes(node->outputs[i]);
    for (int i = 0; i < node->n_inputs; i++)
        growth -= static_bytes(dg_input(node, i));
    if (growth > budget)
        dg_pass_refuse(run, node, "budget",
                       "the result is %s larger than the inputs; fold_budget is %s",
                       dg_bytes_text(growth).text, dg_bytes_text(budget).text);
    return growth <= budget;
}

static bool reads_declared_weight(const dg_node *node)
{
    for (int i = 0; i < node->n_inputs; i++) {
        if (dg_input(node, i) && dg_is_declared(dg_input(node, i)->constant->source))
            return true;
    }
    return false;
}

/* What is made of a weight that is only declared is only declared too. */
static void declare_outputs(dg_pass_run *run, dg_node *node)
{
    dg_edit *edit = run->edit;

    if (!dg_pass_begin_rewrite(run, node, "fold"))
        return;
    for (int i = 0; i < node->n_outputs; i++) {
        const dg_type *type = &node->outputs[i]->type;
        if (node->outputs[i]->uses && dg_type_is_static(type))
            dg_edit_replace(edit, node->outputs[i],
                            dg_edit_constant(edit, dg_constant_declare(edit->graph->model, type)));
    }
}

/* Computes the node into `results`, whose data the caller frees. */
static dg_status evaluate(const dg_node *node, const dg_machine *machine, dg_tensor *results,
                          dg_error *err)
{
    int n_in = dg_input_slots(node);
    int n_out = dg_output_slots(node);
    const dg_tensor **in = dg_scratch_take(machine->scratch, (size_t)n_in * sizeof(dg_tensor *));
    dg_tensor **out = dg_scratch_take(machine->scratch, (size_t)n_out * sizeof(dg_tensor *));
    if (!in || !out)
        return dg_out_of_memory(err);

    for (int i = 0; i < n_in; i++) {
        const dg_value *value = dg_input(node, i);
        if (value && dg_constant_load(value->constant, err) != DG_OK)
            return dg_node_blame(err, node);
        in[i] = dg_value_tensor(value);
    }
    for (int i = 0; i < n_out; i++)
        out[i] = dg_output_is_needed(node, i) ? &results[i] : NULL;

    dg_budget budget = node->graph->model->budget;
    machine->scratch->budget = &budget;
    /* Unlike the tuned path, this makes a saved model the same on every processor. */
    dg_status status = dg_evaluate(&(dg_run){node, in, out, machine, err}, DG_FOLDING_PATH);
    if (status == DG_OK) /* the results of work that was stopped are unfinished */
        status = dg_watch_note(machine->team.watch, "folding constants", 0, 0, err);
    machine->scratch->budget = NULL;
    return dg_budget_explain(&budget, status, err);
}

static void fold_view(dg_edit *edit, dg_node *node)
{
    dg_value *folded =
        dg_edit_constant_view(edit, dg_input(node, 0)->constant, &node->outputs[0]->type);

    dg_edit_replace(edit, node->outputs[0], folded);
}

static void replace_outputs(dg_edit *edit, dg_node *node, dg_tensor *results)
{
    for (int i = 0; i < node->n_outputs; i++) {
        if (!node->outputs[i]->uses)
            continue;
        dg_constant *constant = dg_constant_adopt(edit->graph->model, &results[i]);
        results[i].data = NULL;
        dg_edit_replace(edit, node->outputs[i], dg_edit_constant(edit, constant));
    }
}

static void fold_computation(dg_pass_run *run, dg_node *node)
{
    dg_error failure;
    dg_tensor *results = calloc((size_t)node->n_outputs, sizeof *results);
    if (!dg_edit_require_memory(run->edit, results))
        return;

    dg_status status = evaluate(node, run->machine, results, &failure);
    dg_scratch_reset(run->machine->scratch);
    if (status == DG_OK && dg_pass_begin_rewrite(run, node, "fold"))
        replace_outputs(run->edit, node, results);
    else if (status == DG_ERR_MEMORY || status == DG_ERR_STOPPED)
        run->edit->status = dg_fail(run->edit->err, status, "%s", failure.message);
    else if (status != DG_OK)
        dg_pass_refuse(run, node, "computes", "%s", failure.message);

    for (int i = 0; i < node->n_outputs; i++)
        free(results[i].data);
    free(results);
}

/* Frees the earlier results that only this folded node read, so that a chain on a weight holds two
 * copies of it and no more. An undo cannot need them: it leaves no value that the pass made. */
static void release_intermediates(const dg_node *node, int n_old_values)
{
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *value = dg_input(node, i);
        if (value && value->id >= n_old_values && dg_has_one_use(value))
            dg_constant_release(value->constant);
    }
}

static void fold_constants(dg_pass_run *run)
{
    dg_edit *edit = run->edit;
    int n_old_values = edit->graph->n_values;

    for (dg_node *node = edit->graph->first; node && edit->status == DG_OK; node = node->next) {
        if (!reads_only_constants(node) || is_left_for_packing(node) || dg_is_widened_late(node) ||
            dg_is_dequantised_late(node, run->settings))
            continue;
        /* Its inputs may have become constants just now, which makes its size known. */
        dg_edit_infer(edit, node);
        if (edit->status != DG_OK || !(dg_is_widened_early(node) || fits_budget(run, node)))
            continue;

        if (reads_declared_weight(node))
            declare_outputs(run, node);
        else if (!(node->op->flags & DG_OP_VIEW))
            fold_computation(run, node);
        else if (dg_type_is_static(&node->outputs[0]->type) &&
                 dg_pass_begin_rewrite(run, node, "fold"))
            fold_view(edit, node);
        if (dg_node_is_dead(node))
            release_intermediates(node, n_old_values);
        dg_edit_prune(edit, node);
    }
}

const dg_pass dg_pass_constant_folding = {
    .name = "constant-folding",
    .summary = "Precomputes the nodes whose inputs are all constants",
    .changed = "Each such node becomes a constant.",
    .kept = "The constant has the name of the node's output.",
    .never =
        "A node is not folded if its result would be larger than its inputs by more than the "
        "option `fold_budget`. Nor is it folded if it has a control edge or a subgraph, draws "
        "random numbers, makes a sequence or an optional, or reads an input's default value, which "
        "the caller may override. CANN's dense matmuls stay. So does the Transpose of a large "
        "MatMul weight, which packing absorbs without a copy, and the Cast, DequantizeLinear or "
        "DequantizeBlocks of a weight that lowering keeps in low precision.",
    .run = fold_constants,
};

#include "rewrite/function.h"

#include "graph/model.h"
#include "graph/subgraphs.h"
#include "graph/transaction.h"

/* Builds the node's formula on `values`, which then hold its outputs. */
static void build(dg_edit *edit, const dg_node *node, dg_value **values)
{
    const dg_pattern *formula = &dg_as_defined_op(node->op)->formula;
    dg_arguments arguments = {0};

    for (int i = 0; i < node->n_inputs; i++)
        arguments.values[dg_pattern_find(formula, node->op->inputs[i].name)] = values[i];
    for (int i = 0; i < formula->n_variables; i++)
        arguments.variables[i] = *dg_get_attr(node, formula->variables[i]);
    dg_build_formula(edit, formula, &arguments);
    for (int i = 0; i < node->n_outputs; i++)
        values[i] = arguments.values[dg_pattern_find(formula, node->op->outputs[i].name)];
}

/* ---- Inference builds the formula in a model of its own ---- */

static dg_value *stand_in(dg_edit *edit, const char *name, const dg_operand *operand)
{
    dg_value *value = dg_value_create(edit->graph, name);
    if (!dg_edit_require_memory(edit, value))
        return NULL;

    value->type = *operand->type;
    value->ints = operand->ints ? *operand->ints : (dg_ints){0};
    if (operand->tensor) {
        value->constant = dg_arena_copy(&edit->graph->model->arena,
                                        &(dg_constant){*operand->tensor}, 1, sizeof(dg_constant));
        dg_edit_require_memory(edit, value->constant);
    }
    return value;
}

static dg_status infer_in(dg_graph *graph, const dg_infer *infer)
{
    const dg_node *node = infer->node;
    dg_edit edit = dg_edit_begin(graph, infer->err);
    dg_value *values[DG_MAX_PORTS] = {0};

    edit.cursor = dg_node_create(graph, node->op, node->name, 0, 1);
    if (dg_edit_require_memory(&edit, edit.cursor)) {
        edit.cursor->part_of = node->op;
        dg_node_append(edit.cursor);
    }
    for (int i = 0; i < node->n_inputs; i++)
        values[i] = stand_in(&edit, node->op->inputs[i].name, &infer->in[i]);
    build(&edit, node, values);
    for (int i = 0; edit.status == DG_OK && i < node->n_outputs; i++)
        infer->out[i] = (dg_inferred){values[i]->type, values[i]->ints};
    edit.touched.count = 0; /* each node has been inferred once already */
    return dg_edit_commit(&edit);
}

dg_status dg_infer_function(const dg_infer *infer)
{
    dg_model *model = dg_model_create();
    dg_graph *graph = model ? dg_graph_create(model, "formula", 0, 0) : NULL;
    if (!graph) {
        dg_model_free(model);
        return dg_out_of_memory(infer->err);
    }

    dg_symbols *own_symbols = model->symbols;
    model->symbols = infer->symbols;
    model->target = dg_target_share(infer->node->graph->model->target);
    dg_status status = infer_in(graph, infer);
    model->symbols = own_symbols;
    dg_model_free(model);
    return status;
}

/* ---- Spelling out ---- */

static void spell_out(dg_edit *edit, dg_node *node)
{
    dg_value *values[DG_MAX_PORTS];

    edit->cursor = node;
    edit->author = node->made_by;
    node->part_of = node->op; /* the new nodes inherit it */
    for (int i = 0; i < node->n_inputs; i++)
        values[i] = dg_input(node, i);
    build(edit, node, values);
    for (int i = 0; edit->status == DG_OK && i < node->n_outputs; i++)
        dg_edit_replace(edit, node->outputs[i], values[i]);
    for (int i = 0; edit->status == DG_OK && i < node->n_outputs; i++)
        dg_edit_prune(edit, values[i]->producer);
    dg_edit_prune(edit, node);
}

static dg_status spell_out_all(dg_graph *graph, dg_op_counts *counts, bool *found, dg_error *err)
{
    dg_edit edit = dg_edit_begin(graph, err);

    for (dg_node *node = graph->first; node && edit.status == DG_OK; node = node->next) {
        for (int i = 0; edit.status == DG_OK && dg_subgraph(node, i); i++)
            edit.status = spell_out_all(dg_subgraph(node, i), counts, found, err);
        if (!dg_as_defined_op(node->op))
            continue;
        *found = true;
        dg_edit_require_memory(&edit, !counts || dg_count_op(counts, node->op->name));
        spell_out(&edit, node);
    }
    return dg_edit_commit(&edit);
}

dg_status dg_spell_out_functions(dg_graph *graph, dg_op_counts *counts, dg_error *err)
{
    bool found = false;

    if (spell_out_all(graph, counts, &found, err) != DG_OK)
        return err->status;
    return found ? dg_graph_infer(graph, err) : DG_OK;
}

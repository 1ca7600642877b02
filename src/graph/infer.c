/* Giving the graph's values their types. */
#include "graph/model.h"
#include "graph/transaction.h"
#include "tensor/container.h"

static void record(dg_edit *edit, dg_value *value, const dg_type *type, const dg_ints *ints)
{
    if (!dg_edit_step(edit))
        return;

    DG_REMEMBER(edit, &value->type);
    value->type = *type;
    /* A symbol of its own lets later nodes prove that they pass an unknown size along. */
    for (int axis = 0; axis < type->rank; axis++) {
        if (type->dims[axis] == DG_DIM_UNKNOWN)
            value->type.dims[axis] = dg_dim_symbol(edit->graph->model->symbols, NULL);
    }
    if (value->ints.known || ints->known) {
        DG_REMEMBER(edit, &value->ints);
        value->ints = *ints;
    }
}

static void check_output_dtype(dg_edit *edit, const dg_node *node, int index, dg_dtype dtype)
{
    const dg_port *port = dg_port_at(node->op->outputs, index);

    if (edit->status == DG_OK && port->dtypes && !dg_dtype_in(dtype, port->dtypes))
        edit->status = dg_node_fail(edit->err, DG_ERR_DTYPE, node,
                                    "output %s would be %s; Dougong supports %s here", port->name,
                                    dg_dtype_name(dtype), dg_dtype_set_text(port->dtypes).text);
}

void dg_edit_infer(dg_edit *edit, dg_node *node)
{
    if (edit->status == DG_OK)
        edit->status = dg_check_node(node, edit->err);
    if (edit->status != DG_OK || !node->op->infer)
        return;

    dg_scratch_reset(&edit->scratch);
    int n_in = dg_input_slots(node);
    dg_operand *in = dg_scratch_take(&edit->scratch, (size_t)n_in * sizeof *in);
    dg_inferred *out = dg_scratch_take(&edit->scratch, (size_t)dg_output_slots(node) * sizeof *out);
    if (!dg_edit_require_memory(edit, in && out))
        return;

    for (int i = 0; i < n_in; i++)
        in[i] = dg_operand_of(dg_input(node, i));
    edit->status =
        dg_apply_inference(&(dg_infer){node, edit->graph->model->symbols, in, out, edit->err});
    for (int i = 0; edit->status == DG_OK && i < node->n_outputs; i++) {
        check_output_dtype(edit, node, i, out[i].type.dtype);
        record(edit, node->outputs[i], &out[i].type, &out[i].ints);
    }
}

static void pass_type(const dg_value *outer, const dg_graph_input *input, bool with_shape)
{
    dg_value *inner = input->value;

    inner->type = outer->type;
    inner->ints = with_shape ? outer->ints : (dg_ints){0};
    if (!with_shape && dg_is_container(&inner->type))
        inner->type.contents.rank = DG_RANK_UNKNOWN;
    else if (!with_shape)
        inner->type.rank = DG_RANK_UNKNOWN;
    /* No pass must read a size from a dummy. */
    for (int axis = 0; input->may_be_dummy && axis < inner->type.rank; axis++) {
        if (!dg_dim_is_number(inner->type.dims[axis]))
            inner->type.dims[axis] = DG_DIM_UNKNOWN;
    }
}

static dg_status try_subgraph(const dg_node *node, dg_graph *subgraph, dg_error *err)
{
    for (int back = 1; back <= node->n_captured; back++)
        pass_type(dg_input(node, node->n_inputs - back),
                  &subgraph->inputs[subgraph->n_inputs - back], !subgraph->ignores_outer_shapes);
    return node->op->infer_subgraph ? node->op->infer_subgraph(node, err)
                                    : dg_graph_infer(subgraph, err);
}

/* A branch may suit only the shapes for which it is taken. Each gets a second attempt only once, or
 * nesting would make the time exponential. */
static dg_status infer_subgraph(const dg_node *node, dg_graph *subgraph, dg_error *err)
{
    dg_error first_attempt;

    if (dg_check_node(node, err) != DG_OK)
        return err->status;
    if (try_subgraph(node, subgraph, &first_attempt) == DG_OK)
        return DG_OK;
    if (first_attempt.status == DG_ERR_SHAPE && !subgraph->ignores_outer_shapes) {
        subgraph->ignores_outer_shapes = true;
        if (try_subgraph(node, subgraph, &(dg_error){0}) == DG_OK)
            return DG_OK;
    }
    *err = first_attempt;
    return dg_node_blame(err, node);
}

static void upgrade(dg_edit *edit, dg_node *node)
{
    int opset = node->opset;

    node->opset = 0;
    if (opset == 0 || opset >= node->op->since_opset || !node->op->upgrade)
        return;
    node->op->upgrade(edit, node, opset);
    dg_edit_prune(edit, node);
}

dg_value *dg_edit_expand(dg_edit *edit, dg_node *node)
{
    dg_node *cursor = edit->cursor;

    dg_edit_infer(edit, node);
    if (edit->status != DG_OK)
        return NULL;

    node->part_of = node->op; /* the new nodes inherit it */
    edit->cursor = node;
    dg_value *result = node->op->expand(edit, node);
    edit->cursor = cursor;
    if (edit->status != DG_OK)
        return NULL;
    dg_edit_move_control_edges(edit, node, result->producer);
    dg_edit_replace(edit, node->outputs[0], result);
    dg_edit_prune(edit, node);
    return result;
}

dg_status dg_graph_infer(dg_graph *graph, dg_error *err)
{
    dg_edit edit = dg_edit_begin(graph, err);

    for (dg_node *node = graph->first; node && edit.status == DG_OK; node = node->next) {
        int opset = node->opset;
        edit.cursor = node;
        upgrade(&edit, node);
        if (node->op->expand && !node->removed)
            dg_edit_expand(&edit, node);
        if (opset != 0 && node->op->on_load && !node->removed)
            node->op->on_load(&edit, node);
        for (int i = 0; edit.status == DG_OK && i < node->n_attrs; i++) {
            if (node->attrs[i].kind == DG_ATTR_GRAPH && !node->removed)
                edit.status = infer_subgraph(node, node->attrs[i].graph, err);
        }
        dg_edit_touch(&edit, node);
        dg_edit_settle(&edit);
        /* A failure undoes only its own node's upgrade: a log of all would only cost memory. */
        dg_edit_checkpoint(&edit);
        if (edit.status != DG_OK)
            node->opset = opset;
    }
    return dg_edit_commit(&edit);
}

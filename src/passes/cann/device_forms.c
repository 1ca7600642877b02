#include "passes/cann/device_forms.h"

#include "graph/declared.h"
#include "graph/model.h"
#include "kernels/move/relayout.h"
#include "ops/common.h"
#include "tensor/format.h"

static dg_value *untiled_constant(dg_edit *edit, const dg_value *tiled, const dg_machine *machine)
{
    dg_layout layout = dg_type_layout(&tiled->type);
    if (dg_is_declared(tiled->constant->source))
        return dg_edit_constant(edit, dg_constant_declare(edit->graph->model, &layout.logical));

    dg_constant *plain = dg_constant_create(edit->graph->model, &layout.logical);
    if (!plain || dg_constant_load(tiled->constant, edit->err) != DG_OK)
        return dg_edit_constant(edit, NULL);

    dg_layout_unpack(machine, &layout, tiled->constant->tensor.data, plain->tensor.data);
    return dg_edit_constant(edit, plain);
}

static dg_value *untiled_value(dg_edit *edit, dg_value *tiled)
{
    return dg_edit_add(edit,
                       &(dg_node_spec){
                           .op = &dg_op_trans_data,
                           .in = {tiled},
                           .attrs = {DG_STRING("src_format", dg_format_name(tiled->type.format)),
                                     DG_STRING("dst_format", "ND")},
                       });
}

/* The cursor is at the value's first reader, and the others share its plain copy. */
static void untile(dg_edit *edit, dg_value *tiled, const dg_machine *machine)
{
    dg_value *plain =
        tiled->constant ? untiled_constant(edit, tiled, machine) : untiled_value(edit, tiled);
    if (!plain)
        return;

    plain->name = tiled->name;
    for (dg_use *use = tiled->uses, *next; use; use = next) {
        next = use->next;
        if (dg_use_needs_untiling(use))
            dg_edit_set_input(edit, use->node, use->index, plain);
    }
}

static void decompose(dg_edit *edit, dg_node *node)
{
    node->part_of = dg_op_as_written(node); /* the new nodes inherit it */
    dg_value *result = node->op->decompose(edit, node);
    if (edit->status != DG_OK)
        return;
    dg_edit_move_control_edges(edit, node, result->producer);
    dg_edit_replace(edit, node->outputs[0], result);
    dg_edit_prune(edit, node);
}

dg_status dg_leave_device_forms(dg_graph *graph, const dg_machine *machine, dg_error *err)
{
    dg_edit edit = dg_edit_begin(graph, err);

    for (dg_node *node = graph->first; node && edit.status == DG_OK; node = node->next) {
        edit.cursor = node;
        for (int i = 0; i < node->n_inputs; i++) {
            if (dg_use_needs_untiling(&node->inputs[i]))
                untile(&edit, node->inputs[i].value, machine);
        }
        for (int i = 0; edit.status == DG_OK && i < node->n_attrs; i++) {
            if (node->attrs[i].kind == DG_ATTR_GRAPH)
                edit.status = dg_leave_device_forms(node->attrs[i].graph, machine, err);
        }
        if (node->op->decompose)
            decompose(&edit, node);
    }
    return dg_edit_commit(&edit);
}

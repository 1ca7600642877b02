#include "runtime/weights.h"

#include "graph/model.h"
#include "kernels/relayout.h"

const dg_tensor *dg_plain_weight(dg_constant *constant)
{
    constant->is_read_plain = true;
    return &constant->tensor;
}

static dg_packing *pack(dg_model *model, dg_constant *constant, const dg_layout *layout,
                        const dg_machine *machine)
{
    dg_packing *packing = dg_arena_alloc(&model->arena, 1, sizeof *packing);
    void *data = packing ? dg_buffer_alloc(dg_layout_bytes(layout)) : NULL;
    if (!data)
        return NULL;

    dg_layout_pack_part(machine, layout, dg_constant_bytes(constant), constant->source_start,
                        constant->source_strides, data);
    /* Now, so that the file and its packed copy are never both resident in full. */
    dg_constant_drop_pages(constant);

    *packing =
        (dg_packing){*layout, {constant->tensor.type, data, &packing->layout}, constant->packings};
    constant->packings = packing;
    return packing;
}

const dg_tensor *dg_weight_for(const dg_node *node, int input, const dg_machine *machine)
{
    dg_constant *constant = dg_input(node, input)->constant;
    dg_layout layout;

    if (!node->op->weight_layout ||
        !node->op->weight_layout(node, input, machine->kernels, &layout))
        return dg_plain_weight(constant);

    dg_packing *packing = constant->packings;
    while (packing && !dg_layouts_equal(&packing->layout, &layout))
        packing = packing->next;
    if (!packing)
        packing = pack(node->graph->model, constant, &layout, machine);
    return packing ? &packing->tensor : NULL;
}

dg_status dg_finish_weights(dg_model *model, dg_error *err)
{
    for (dg_constant *constant = model->constants; constant; constant = constant->next) {
        bool is_small = dg_type_bytes(&constant->tensor.type) <= DG_SMALL_CONSTANT_BYTES;
        if (constant->packings && !constant->is_read_plain && !is_small)
            dg_constant_drop_plain(constant);
        else if (dg_constant_load(constant, err) != DG_OK)
            return err->status;
    }
    dg_model_close_files(model);
    return DG_OK;
}

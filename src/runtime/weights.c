#include "runtime/weights.h"

#include "base/watch.h"
#include "graph/model.h"
#include "graph/subgraphs.h"
#include "runtime/pack.h"

const dg_tensor *dg_plain_weight(dg_constant *constant)
{
    constant->is_read_plain = true;
    return &constant->tensor;
}

static dg_packing *pack(dg_model *model, dg_constant *constant, const dg_layout *layout,
                        const dg_machine *machine)
{
    dg_packing *packing = dg_arena_alloc(&model->arena, 1, sizeof *packing);
    size_t bytes = dg_layout_bytes(layout);
    if (!packing || !dg_budget_take(&model->budget, bytes))
        return NULL;

    void *data = dg_slabs_take(&model->packed_weights, bytes);
    if (!data || !dg_pack_constant(machine, constant, layout, data))
        return NULL;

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

/* NULL if no node reads the constant. */
static const dg_use *find_reader(const dg_graph *graph, const dg_constant *constant)
{
    const dg_graph *subgraph;
    const dg_use *found = NULL;

    for (const dg_node *node = graph->first; node && !found; node = node->next) {
        for (const dg_use *use = node->inputs; use < node->inputs + node->n_inputs; use++) {
            if (use->value && use->value->constant == constant)
                return use;
        }
        for (int i = 0; !found && (subgraph = dg_subgraph(node, i)); i++)
            found = find_reader(subgraph, constant);
    }
    return found;
}

static dg_status refuse_weight(const dg_graph *graph, const dg_constant *constant,
                               const char *words, dg_error *err)
{
    const dg_use *use = find_reader(graph, constant);
    dg_text type = dg_type_text(NULL, &constant->tensor.type);

    if (!use)
        return dg_fail(err, DG_ERR_MEMORY, "%s a constant, %s", words, type.text);
    return dg_node_fail(err, DG_ERR_MEMORY, use->node, "%s \"%s\", %s", words, use->value->name,
                        type.text);
}

dg_status dg_check_weights_fit(const dg_graph *graph, dg_error *err)
{
    dg_model *model = graph->model;
    const dg_constant *largest = NULL;
    size_t total = 0;

    for (const dg_constant *constant = model->constants; constant; constant = constant->next) {
        size_t bytes = dg_type_bytes(&constant->tensor.type);
        if (!constant->source || constant->rounded)
            continue;
        if (!largest || bytes > dg_type_bytes(&largest->tensor.type))
            largest = constant;
        if (total < INT64_MAX) /* many may share one part of a file */
            total += bytes;
    }
    if (largest && !dg_budget_take(&model->budget, total))
        return refuse_weight(graph, largest, "out of memory for the weights; the largest is", err);
    dg_budget_give_back(&model->budget, total);
    return DG_OK;
}

dg_status dg_finish_weights(const dg_graph *graph, const dg_team *team, dg_error *err)
{
    dg_model *model = graph->model;

    for (dg_constant *constant = model->constants; constant; constant = constant->next) {
        bool is_small = dg_type_bytes(&constant->tensor.type) <= DG_SMALL_CONSTANT_BYTES;
        if ((constant->packings || constant->rounded) && !constant->is_read_plain && !is_small)
            dg_constant_release(constant);
        else if (dg_constant_load_with(team, constant, err) != DG_OK)
            return refuse_weight(graph, constant, "out of memory for", err);
        /* This also catches a stop that left it, or the last packing, unfinished. */
        if (dg_watch_note(team->watch, "loading weights", 0, 0, err) != DG_OK)
            return err->status;
    }
    if (dg_model_check_files(model, DG_OK, err) != DG_OK)
        return err->status;
    dg_model_close_files(model);
    return DG_OK;
}

#include "graph/model.h"

#include <stdlib.h>
#include <string.h>

/* A model may have a file for each weight. The rest are opened for each read. */
enum { MOST_DESCRIPTORS = 16 };

dg_model *dg_model_create(void)
{
    dg_model *model = calloc(1, sizeof *model);
    if (!model)
        return NULL;

    model->budget.limit = INT64_MAX;
    model->arena.budget = &model->budget;
    model->symbols = dg_symbols_create();
    if (!model->symbols) {
        free(model);
        return NULL;
    }
    return model;
}

void dg_model_free(dg_model *model)
{
    if (!model)
        return;
    for (dg_constant *constant = model->constants; constant; constant = constant->next)
        dg_constant_release(constant);
    dg_model_close_files(model);
    free(model->files.at);
    dg_slabs_free(&model->packed_weights);
    dg_symbols_free(model->symbols);
    dg_target_release(model->target);
    dg_arena_free(&model->arena);
    free(model);
}

dg_status dg_model_open_file(dg_model *model, const char *path, dg_file **file, dg_error *err)
{
    const char *kept_path = dg_arena_strndup(&model->arena, path, strlen(path));

    *file = dg_arena_alloc(&model->arena, 1, sizeof **file);
    if (!kept_path || !*file || !DG_LIST_RESERVE(&model->files, 1))
        return dg_out_of_memory(err);
    if (dg_file_open(*file, kept_path, err) != DG_OK)
        return err->status;
    if (model->files.count >= MOST_DESCRIPTORS)
        dg_file_close(*file);
    model->files.at[model->files.count++] = *file;
    return DG_OK;
}

dg_status dg_model_check_files(const dg_model *model, dg_status status, dg_error *err)
{
    for (size_t i = 0; status != DG_ERR_STOPPED && i < model->files.count; i++) {
        if (dg_file_check(model->files.at[i], err) != DG_OK)
            return err->status;
    }
    return status;
}

void dg_model_close_files(dg_model *model)
{
    while (model->files.count > 0)
        dg_file_close(model->files.at[--model->files.count]);
}

static dg_constant *add_constant(dg_model *model, const dg_type *type)
{
    dg_constant *constant = dg_arena_alloc(&model->arena, 1, sizeof *constant);
    if (constant) {
        constant->tensor.type = *type;
        constant->budget = &model->budget;
        constant->next = model->constants;
        model->constants = constant;
    }
    return constant;
}

dg_constant *dg_constant_adopt(dg_model *model, const dg_tensor *tensor)
{
    dg_constant *constant = add_constant(model, &tensor->type);
    if (!constant) {
        free(tensor->data);
        return NULL;
    }
    constant->tensor.data = tensor->data;
    dg_budget_add(&model->budget, dg_type_bytes(&tensor->type));
    return constant;
}

dg_constant *dg_constant_create(dg_model *model, const dg_type *type)
{
    dg_constant *constant = add_constant(model, type);
    if (constant)
        constant->tensor.data = dg_budget_alloc(&model->budget, dg_type_bytes(type));
    return constant && constant->tensor.data ? constant : NULL;
}

dg_constant *dg_constant_refer(dg_model *model, const dg_type *type, const dg_source *source)
{
    dg_error ignored;
    const dg_source *kept = dg_arena_copy(&model->arena, source, 1, sizeof *source);
    dg_constant *constant = kept ? add_constant(model, type) : NULL;
    if (!constant)
        return NULL;

    constant->source = kept;
    bool is_small = dg_type_bytes(type) <= DG_SMALL_CONSTANT_BYTES;
    return is_small && dg_constant_load(constant, &ignored) != DG_OK ? NULL : constant;
}

dg_constant *dg_constant_derive(dg_model *model, const dg_type *type,
                                const dg_derivation *derivation, const dg_team *at_once)
{
    const dg_source source = {.size = dg_type_bytes(type), .derivation = derivation};
    dg_constant *constant = dg_constant_refer(model, type, &source);
    dg_error ignored;

    return constant && at_once && dg_constant_load_with(at_once, constant, &ignored) != DG_OK
               ? NULL
               : constant;
}

dg_constant *dg_constant_block(dg_model *model, const dg_constant *whole, const dg_type *type,
                               const int64_t *begin)
{
    int64_t *strides = dg_arena_alloc(&model->arena, DG_MAX_RANK, sizeof *strides);
    dg_source loaded = {whole->tensor.data, .size = dg_type_bytes(&whole->tensor.type)};
    const dg_source *source =
        whole->source ? whole->source : dg_arena_copy(&model->arena, &loaded, 1, sizeof loaded);
    dg_constant *block = strides && source ? add_constant(model, type) : NULL;
    if (!block)
        return NULL;

    dg_type_strides(&whole->tensor.type, strides);
    if (whole->source_strides && !whole->tensor.data) { /* a block of a block */
        memcpy(strides, whole->source_strides, DG_MAX_RANK * sizeof *strides);
        block->source_start = whole->source_start;
    }
    block->source = source;
    block->source_strides = strides;
    for (int axis = 0; axis < type->rank; axis++)
        block->source_start += begin[axis] * strides[axis];

    dg_error ignored;
    bool can_wait = whole->source && dg_type_bytes(type) > DG_SMALL_CONSTANT_BYTES;
    return can_wait || dg_constant_load(block, &ignored) == DG_OK ? block : NULL;
}

static void reach_value(const dg_value *value)
{
    if (value && value->constant)
        value->constant->reached = true;
}

static void reach_graph(const dg_graph *graph)
{
    for (int i = 0; i < graph->n_inputs; i++) {
        if (graph->inputs[i].fallback)
            graph->inputs[i].fallback->reached = true;
    }
    for (int i = 0; i < graph->n_outputs; i++)
        reach_value(graph->outputs[i].use.value);

    for (const dg_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->n_inputs; i++)
            reach_value(node->inputs[i].value);
        for (int i = 0; i < node->n_attrs; i++) {
            if (node->attrs[i].kind == DG_ATTR_TENSOR)
                node->attrs[i].tensor->reached = true;
            else if (node->attrs[i].kind == DG_ATTR_GRAPH)
                reach_graph(node->attrs[i].graph);
        }
    }
}

void dg_model_sweep(dg_model *model, const dg_graph *other)
{
    reach_graph(model->graph);
    if (model->device_graph)
        reach_graph(model->device_graph);
    if (other)
        reach_graph(other);

    for (dg_constant *constant = model->constants; constant; constant = constant->next) {
        if (constant->rounded && !constant->rounded->reached)
            constant->rounded = NULL;
    }
    for (dg_constant **link = &model->constants; *link;) {
        dg_constant *constant = *link;
        if (constant->reached) {
            constant->reached = false;
            link = &constant->next;
        } else {
            dg_constant_release(constant);
            *link = constant->next;
        }
    }
}

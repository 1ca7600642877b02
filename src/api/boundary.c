/* The model's inputs and outputs, as the caller sees them: a tiled one has its storage shape. */
#include "api/session.h"
#include "onnx/onnx.h"
#include "tensor/format.h"

#include <string.h>

static void describe_type(dg_tensor_info *info, const dg_symbols *symbols, const dg_type *type)
{
    dg_type storage = dg_type_storage(NULL, type);

    info->dtype = storage.dtype;
    info->rank = storage.rank;
    info->is_optional = type->contents.is_optional;
    info->element_dtype = type->contents.dtype;
    for (int axis = 0; axis < storage.rank; axis++) {
        dg_dim dim = storage.dims[axis];
        info->dims[axis] = dg_dim_is_number(dim) ? dim : -1;
        info->dim_names[axis] = dg_dim_name(symbols, dim);
    }
}

/* Where inference knows nothing of a rank or a dim, what the file says is of more use. */
static void borrow_shape(dg_tensor_info *info, const dg_symbols *symbols, const dg_type *declared)
{
    dg_tensor_info said = {0};

    describe_type(&said, symbols, declared);
    bool takes_all = info->rank == DG_RANK_UNKNOWN;
    if (takes_all)
        info->rank = said.rank;
    for (int axis = 0; said.rank == info->rank && axis < info->rank; axis++) {
        if (takes_all || (info->dims[axis] < 0 && !info->dim_names[axis])) {
            info->dims[axis] = said.dims[axis];
            info->dim_names[axis] = said.dim_names[axis];
        }
    }
}

static bool allocate(dg_boundary *boundary, dg_model *model, int count)
{
    boundary->count = (size_t)count;
    boundary->infos = dg_arena_alloc(&model->arena, boundary->count, sizeof *boundary->infos);
    return boundary->infos;
}

static bool index_by_name(dg_boundary *boundary)
{
    for (size_t i = 0; i < boundary->count; i++) {
        if (!dg_map_put_name(&boundary->by_name, boundary->infos[i].name, &boundary->infos[i]))
            return false;
    }
    return true;
}

dg_status dg_describe_boundaries(dg_session *session, const dg_graph *graph, dg_error *err)
{
    dg_model *model = session->model;

    if (!allocate(&session->inputs, model, graph->n_inputs) ||
        !allocate(&session->outputs, model, graph->n_outputs))
        return dg_out_of_memory(err);

    for (int i = 0; i < graph->n_inputs; i++) {
        dg_tensor_info *info = &session->inputs.infos[i];
        info->name = graph->inputs[i].value->name;
        info->has_default = graph->inputs[i].fallback;
        describe_type(info, model->symbols, &graph->inputs[i].value->type);
        if (graph->inputs[i].placeholders)
            memcpy(info->placeholders, graph->inputs[i].placeholders, sizeof info->placeholders);
    }
    for (int i = 0; i < graph->n_outputs; i++) {
        dg_tensor_info *info = &session->outputs.infos[i];
        info->name = graph->outputs[i].name;
        describe_type(info, model->symbols, &graph->outputs[i].use.value->type);
        if (graph->outputs[i].declared)
            borrow_shape(info, model->symbols, graph->outputs[i].declared);
    }
    if (!index_by_name(&session->inputs) || !index_by_name(&session->outputs))
        return dg_out_of_memory(err);
    return DG_OK;
}

const dg_tensor_info *dg_session_input(const dg_session *session, size_t index)
{
    return index < session->inputs.count ? &session->inputs.infos[index] : NULL;
}

const dg_tensor_info *dg_session_output(const dg_session *session, size_t index)
{
    return index < session->outputs.count ? &session->outputs.infos[index] : NULL;
}

dg_array dg_array_of_tensor(const char *name, const dg_tensor *tensor)
{
    dg_type storage = dg_type_storage(NULL, &tensor->type);
    dg_array array = {name, storage.dtype, storage.rank, .data = tensor->data};

    memcpy(array.dims, storage.dims, (size_t)array.rank * sizeof *array.dims);
    return array;
}

dg_status dg_array_read_onnx(const char *path, dg_array *array, dg_error *err)
{
    dg_tensor tensor;

    if (dg_onnx_read_tensor_file(path, &tensor, err) != DG_OK)
        return err->status;
    *array = dg_array_of_tensor(array->name, &tensor);
    return DG_OK;
}

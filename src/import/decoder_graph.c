#include "import/decoder_graph.h"

#include "ops/attention/paged_attention.h"

static const struct {
    const char *name;
    dg_dtype dtype;
    const char *dims[2];
} step_inputs[] = {
    [DG_DECODER_TOKENS] = {"tokens", DG_INT32, {"tokens"}},
    [DG_DECODER_POSITIONS] = {"positions", DG_INT32, {"tokens"}},
    [DG_DECODER_SEQUENCES] = {"sequences", DG_INT32, {"tokens"}},
    [DG_DECODER_PAGE_TABLE] = {"page_table", DG_INT32, {"rows", "table_width"}},
    [DG_DECODER_LOGIT_ROWS] = {"logit_rows", DG_INT32, {"wanted"}},
    {"is_long", DG_BOOL},
};

enum { IS_LONG = DG_COUNT(step_inputs) - 1 };

static bool add_step_input(dg_graph *graph, int index)
{
    dg_value *value = graph->inputs[index].value = dg_value_create(graph, step_inputs[index].name);
    if (!value)
        return false;

    const char *const *dims = step_inputs[index].dims;
    value->type = (dg_type){step_inputs[index].dtype};
    for (int axis = 0; axis < 2 && dims[axis]; axis++)
        value->type.dims[value->type.rank++] = dg_dim_symbol(graph->model->symbols, dims[axis]);
    return true;
}

static dg_graph_input *cache_input(const dg_graph *graph, int layer)
{
    return &graph->inputs[graph->n_inputs - (graph->n_outputs - 1) + layer];
}

static bool add_cache(dg_graph *graph, int layer)
{
    const char *name = dg_arena_printf(&graph->model->arena, "next_cache.%d", layer);

    graph->outputs[1 + layer].name = name;
    cache_input(graph, layer)->value = name ? dg_value_create(graph, name + strlen("next_")) : NULL;
    return cache_input(graph, layer)->value;
}

bool dg_decoder_graph_create(dg_model *model, const dg_language_info *info, int layers)
{
    int n_step_inputs = IS_LONG + (info->rope_switch > 0);
    dg_graph *graph = dg_graph_create(model, info->family, n_step_inputs + layers, 1 + layers);

    model->graph = graph;
    model->language = dg_arena_copy(&model->arena, info, 1, sizeof *info);
    model->is_specialised = true; /* no step can do without dims of one name being equal */
    bool ok = graph && model->language;
    for (int i = 0; ok && i < n_step_inputs; i++)
        ok = add_step_input(graph, i);
    for (int layer = 0; ok && layer < layers; layer++)
        ok = add_cache(graph, layer);
    return ok;
}

dg_value *dg_decoder_is_long(const dg_graph *graph)
{
    return dg_decoder_input(graph, IS_LONG);
}

dg_value *dg_decoder_cache(dg_graph *graph, int layer, dg_dtype dtype, int64_t kv_heads,
                           int64_t head_size, int64_t value_size)
{
    dg_value *cache = cache_input(graph, layer)->value;

    cache->type = dg_type_make(dtype, 3,
                               (dg_dim[]){dg_dim_symbol(graph->model->symbols, "pages"), kv_heads,
                                          dg_page_elements(dtype, head_size, value_size)});
    return cache;
}

void dg_decoder_set_next_cache(dg_graph *graph, int layer, dg_value *cache)
{
    dg_graph_set_output(graph, 1 + layer, graph->outputs[1 + layer].name, cache);
}

void dg_decoder_set_logits(dg_graph *graph, dg_value *logits)
{
    dg_graph_set_output(graph, 0, "logits", logits);
}

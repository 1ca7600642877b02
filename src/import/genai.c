#include "import/genai.h"

#include "graph/edit.h"
#include "import/sampling.h"
#include "onnx/onnx.h"
#include "ops/ops.h"

#include <string.h>

static void read_onnx(const dg_config *decoder)
{
    dg_checkpoint *checkpoint = decoder->checkpoint;
    const char *name = dg_config_text(decoder, "filename", "");
    dg_model *model;

    if (!name[0] || strchr(name, '/'))
        dg_config_refuse(decoder, "filename", DG_ERR_UNSUPPORTED, "must name a file of the folder");

    const char *path = dg_folder_path(checkpoint, name);
    if (dg_checkpoint_ok(checkpoint))
        checkpoint->status =
            dg_onnx_read_file(path, checkpoint->model->budget.limit, NULL, &model, checkpoint->err);
    if (dg_checkpoint_ok(checkpoint)) {
        dg_model_free(checkpoint->model);
        checkpoint->model = model;
    }
}

static void read_info(const dg_config *whole, const dg_language_request *request,
                      dg_language_info *info)
{
    dg_checkpoint *checkpoint = whole->checkpoint;
    dg_config model = dg_config_within(whole, "model"), search = dg_config_within(whole, "search");
    const char *family = dg_config_text(&model, "type", "decoder");

    info->family = dg_arena_strndup(&checkpoint->model->arena, family, strlen(family));
    dg_checkpoint_require_memory(checkpoint, info->family);
    info->vocabulary = dg_config_count(&model, "vocab_size", DG_NO_FALLBACK, INT32_MAX);
    info->context = dg_config_count(&model, "context_length", DG_NO_FALLBACK, DG_MOST_CONTEXT);
    if (request->context > info->context) /* its rope tables end there */
        dg_config_refuse(&model, "context_length", DG_ERR_UNSUPPORTED,
                         "a context of %" PRId64 " was asked for", request->context);
    if (request->context)
        info->context = request->context;
    dg_read_genai_sampling(&model, &search, info);
}

static const dg_value *find_input_ids(const dg_config *decoder)
{
    dg_config inputs = dg_config_within(decoder, "inputs");
    const char *name = dg_config_text(&inputs, "input_ids", "input_ids");
    const dg_graph *graph = decoder->checkpoint->model->graph;

    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_value *value = graph->inputs[i].value;
        if (strcmp(value->name, name) == 0 && value->type.rank == 2)
            return value;
    }
    dg_checkpoint_fail(decoder->checkpoint, DG_ERR_UNSUPPORTED,
                       "the model has no input \"%s\" of shape [batch, sequence]", name);
    return NULL;
}

static const dg_value *find_logits(const dg_config *decoder, int64_t vocabulary)
{
    dg_config outputs = dg_config_within(decoder, "outputs");
    const char *name = dg_config_text(&outputs, "logits", "logits");
    const dg_graph *graph = decoder->checkpoint->model->graph;

    for (int i = 0; i < graph->n_outputs; i++) {
        const dg_value *value = graph->outputs[i].use.value;
        if (strcmp(graph->outputs[i].name, name) == 0 && value->type.rank == 3 &&
            value->type.dims[2] == vocabulary)
            return value;
    }
    dg_checkpoint_fail(decoder->checkpoint, DG_ERR_UNSUPPORTED,
                       "the model has no output \"%s\" of shape [batch, sequence, %" PRId64 "]",
                       name, vocabulary);
    return NULL;
}

/* No cache of GroupQueryAttention is kept, so one that holds only a window makes no difference. */
static void forget_sliding_caches(dg_graph *graph)
{
    for (dg_node *node = graph->first; node; node = node->next) {
        for (int i = 0; node->op == &dg_op_group_query_attention && i < node->n_attrs; i++) {
            if (strcmp(node->attrs[i].name, "sliding_window_cache") == 0)
                node->attrs[i] = (dg_attr)DG_INT("sliding_window_cache", 0);
        }
    }
}

void dg_import_genai(dg_checkpoint *checkpoint, const dg_language_request *request)
{
    dg_config whole = dg_config_read(checkpoint, DG_GENAI_CONFIG);
    dg_config model = dg_config_within(&whole, "model");
    dg_config decoder = dg_config_within(&model, "decoder");
    dg_language_info info = {0};

    read_onnx(&decoder);
    read_info(&whole, request, &info);
    if (!dg_checkpoint_ok(checkpoint))
        return;

    const dg_value *input_ids = find_input_ids(&decoder);
    forget_sliding_caches(checkpoint->model->graph);
    if (dg_checkpoint_ok(checkpoint))
        checkpoint->status = dg_graph_infer(checkpoint->model->graph, checkpoint->err);

    const dg_value *logits = find_logits(&decoder, info.vocabulary);
    if (dg_checkpoint_ok(checkpoint))
        checkpoint->status = dg_convert_genai_graph(checkpoint->model, input_ids, logits, &info,
                                                    request->cache_dtype, checkpoint->err);
}

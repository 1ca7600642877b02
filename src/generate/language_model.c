#include "generate/language_model.h"

#include "base/hash.h"
#include "comm/communicator.h"

#include <stdlib.h>

dg_status dg_language_model_create(const dg_decoder_session *graph, const dg_kernels *kernels,
                                   dg_language_model **created, dg_error *err)
{
    dg_language_model *model = calloc(1, sizeof *model);
    if (!model) {
        graph->free(graph->session);
        return dg_out_of_memory(err);
    }

    model->holders = 1;
    model->info = graph->model->language;
    model->ranks = graph->model->ranks;
    model->number = model->ranks ? model->ranks->n_meetings : 0;
    dg_status status = dg_decoder_init(&model->decoder, graph, err);
    if (status == DG_OK && !dg_sampler_init(&model->sampler, kernels, model->info->vocabulary))
        status = dg_out_of_memory(err);
    if (status == DG_OK)
        *created = model;
    else
        dg_language_model_free(model);
    return status;
}

void dg_language_model_free(dg_language_model *model)
{
    if (!model || --model->holders > 0)
        return;
    dg_sampler_free(&model->sampler);
    dg_decoder_free(&model->decoder);
    free(model);
}

const dg_session *dg_language_model_session(const dg_language_model *model)
{
    return model->decoder.graph.session;
}

size_t dg_language_model_cache_bytes(const dg_language_model *model)
{
    return dg_page_pool_bytes(&model->decoder.pool);
}

dg_status dg_begin_together(const dg_language_model *model, uint64_t purpose, dg_error *err)
{
    purpose = dg_hash(purpose, &model->number, sizeof model->number);
    return model->ranks ? dg_ranks_begin(model->ranks, dg_short_hash(purpose), err) : DG_OK;
}

dg_status dg_conclude_together(const dg_language_model *model, dg_status status, dg_error *err)
{
    return model->ranks ? dg_ranks_conclude(model->ranks, status, err) : status;
}

dg_status dg_check_tokens(const dg_language_model *model, const int32_t *tokens, size_t n_tokens,
                          dg_error *err)
{
    for (size_t i = 0; i < n_tokens; i++) {
        if (tokens[i] < 0 || tokens[i] >= model->info->vocabulary)
            return dg_fail(err, DG_ERR_VALUE,
                           "token %" PRId32 ", at index %zu, is outside the vocabulary of %" PRId64,
                           tokens[i], i, model->info->vocabulary);
    }
    return DG_OK;
}

dg_status dg_language_model_sample(dg_language_model *model, const dg_sampling *sampling,
                                   const float *logits, const int32_t *history, size_t n_history,
                                   int32_t *token, dg_error *err)
{
    if (dg_check_sampling(sampling, err) != DG_OK ||
        dg_check_tokens(model, history, n_history, err) != DG_OK)
        return err->status;
    return dg_sample(&model->sampler, sampling, logits, history, n_history, token, err);
}

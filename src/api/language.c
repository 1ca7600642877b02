/* Opening a language model: a checkpoint's session, handed to src/generate/. */
#include "api/session.h"
#include "generate/language_model.h"
#include "ops/attention/paged_attention.h"

bool dg_session_language(const dg_session *session, dg_language *language)
{
    const dg_language_info *info = session->model->language;

    if (info)
        *language = (dg_language){
            .family = info->family,
            .vocabulary = info->vocabulary,
            .context = info->context,
            .page_tokens = DG_PAGE_TOKENS,
            .stop_tokens = info->stop_tokens,
            .n_stop_tokens = info->n_stop_tokens,
            .sampling = {.repetition_penalty = info->repetition_penalty,
                         .temperature = info->temperature,
                         .top_k = info->top_k,
                         .top_p = info->top_p,
                         .min_p = info->min_p},
        };
    return info;
}

static dg_status run(dg_session *session, dg_watch *watch, const dg_array *inputs, size_t n_inputs,
                     dg_array *outputs, size_t n_outputs, dg_error *err)
{
    return dg_session_run_observed(session, NULL, watch, inputs, n_inputs, outputs, n_outputs, err);
}

dg_status dg_language_model_open(const char *path, const dg_options *options,
                                 dg_language_model **model, dg_error *err)
{
    dg_session *session;

    *model = NULL;
    if (dg_session_open(path, options, &session, err) != DG_OK)
        return err->status;
    if (!session->model->language) {
        dg_session_free(session);
        return dg_fail(err, DG_ERR_MODEL,
                       "%s is an ONNX graph; a language model is a GGUF file, a Hugging Face "
                       "folder or an ONNX Runtime GenAI folder",
                       path);
    }
    dg_decoder_session graph = {session,         session->model,       run,
                                dg_session_free, session->stage_ranks, session->run_overhead};
    return dg_language_model_create(&graph, session->program->kernels, model, err);
}

#include "generate/generation.h"

#include <stdlib.h>

static dg_status check_request(const dg_language_model *model, const dg_request *request,
                               dg_error *err)
{
    if (request->n_prompt == 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "the prompt has no tokens");
    if (request->n_prompt >= (size_t)model->info->context)
        return dg_fail(err, DG_ERR_VALUE,
                       "the context is full: it holds %" PRId64
                       " tokens, and a prompt of %zu leaves no room for a reply",
                       model->info->context, request->n_prompt);
    if (request->sequence && dg_sequence_check(request->sequence, model, err) != DG_OK)
        return err->status;
    if (dg_check_tokens(model, request->prompt, request->n_prompt, err) != DG_OK)
        return err->status;
    return dg_check_sampling(&request->sampling, err);
}

/* The prompt's last token is always run again, for its logits. */
static void keep_common_prefix(dg_sequence *sequence, const int32_t *prompt, size_t n_prompt)
{
    size_t n = 0;

    while (n < sequence->tokens.count && n < n_prompt - 1 && sequence->tokens.at[n] == prompt[n])
        n++;
    dg_sequence_cut(sequence, n);
}

dg_status dg_generation_start(dg_generation *generation, dg_language_model *model,
                              const dg_request *request, dg_error *err)
{
    if (check_request(model, request, err) != DG_OK)
        return err->status;

    bool is_limited = request->max_tokens > 0 && request->max_tokens <= INT32_MAX;
    *generation = (dg_generation){
        .sequence = request->sequence,
        .last_length = is_limited ? request->n_prompt + request->max_tokens : SIZE_MAX,
        .sampling = request->sampling,
        .skips_drafts = request->skips_drafts,
    };
    if (!DG_LIST_RESERVE(&generation->tokens, request->n_prompt))
        return dg_out_of_memory(err);
    memcpy(generation->tokens.at, request->prompt, request->n_prompt * sizeof(int32_t));
    generation->tokens.count = request->n_prompt;

    if (request->sequence) {
        request->sequence->holders++;
    } else if (dg_sequence_create(model, &generation->sequence, err) != DG_OK) {
        free(generation->tokens.at);
        return err->status;
    }
    keep_common_prefix(generation->sequence, generation->tokens.at, request->n_prompt);
    generation->sequence->is_busy = true;
    return DG_OK;
}

void dg_generation_end(dg_generation *generation)
{
    generation->sequence->is_busy = false;
    dg_sequence_free(generation->sequence);
    free(generation->tokens.at);
    *generation = (dg_generation){0};
}

/* No draft passes the reply's end, or crosses `rope_switch`, which would change earlier logits. */
static size_t room_for_draft(const dg_generation *generation, size_t room)
{
    const dg_language_info *info = generation->sequence->model->info;
    int64_t length = (int64_t)generation->tokens.count;
    int64_t end = info->context - 1;

    if (generation->last_length < (size_t)info->context)
        end = (int64_t)generation->last_length - 1;
    if (length <= info->rope_switch)
        end = dg_min(end, info->rope_switch);
    return (size_t)dg_min(dg_min(end - length, (int64_t)room), DG_MOST_DRAFTED);
}

bool dg_generation_plan(dg_generation *generation, size_t room, bool may_draft,
                        dg_extension *extension)
{
    size_t n_unread = dg_generation_unread(generation);
    size_t n_drafted = 0;

    if (!DG_LIST_RESERVE(&generation->tokens, DG_MOST_DRAFTED + 1))
        return false;
    if (may_draft && !generation->skips_drafts && n_unread == 1)
        n_drafted = dg_draft(&generation->drafter, generation->tokens.at, generation->tokens.count,
                             room_for_draft(generation, room - 1));
    *extension = (dg_extension){
        .sequence = generation->sequence,
        .tokens = generation->tokens.at + generation->sequence->tokens.count,
        .n_tokens = n_unread <= room ? n_unread + n_drafted : room,
        .n_logits = n_unread <= room ? 1 + n_drafted : 0,
    };
    return true;
}

/* `length` counts the token. */
static dg_finish finish_of(const dg_generation *generation, int32_t token, size_t length)
{
    const dg_language_info *info = generation->sequence->model->info;

    for (size_t i = 0; i < info->n_stop_tokens; i++) {
        if (token == info->stop_tokens[i])
            return DG_FINISH_STOP_TOKEN;
    }
    if (length == generation->last_length)
        return DG_FINISH_MAX_TOKENS;
    return length == (size_t)info->context ? DG_FINISH_CONTEXT : DG_FINISH_NOT_YET;
}

/* Each row is sampled just as it would be without a draft, so a draft changes no token. */
dg_status dg_generation_choose(const dg_generation *generation, const dg_extension *extension,
                               const float *logits, dg_event *events, size_t *n_events,
                               dg_error *err)
{
    dg_sampler *sampler = &generation->sequence->model->sampler;
    const int32_t *tokens = generation->tokens.at;

    *n_events = 0;
    for (size_t length = generation->tokens.count; *n_events < extension->n_logits; length++) {
        int32_t token;
        if (dg_sample(sampler, &generation->sampling, logits, tokens, length, &token, err) != DG_OK)
            return err->status;
        logits += sampler->vocabulary;

        dg_finish finish = finish_of(generation, token, length + 1);
        events[(*n_events)++] = (dg_event){generation->number, token, finish};
        if (finish || *n_events == extension->n_logits || token != tokens[length])
            break;
    }
    return DG_OK;
}

void dg_generation_accept(dg_generation *generation, const dg_extension *extension,
                          const dg_event *events, size_t n_events)
{
    if (n_events == 0)
        return;
    for (size_t i = 0; i < n_events; i++)
        generation->tokens.at[generation->tokens.count++] = events[i].token;
    dg_sequence_cut(generation->sequence, generation->tokens.count - 1);
    dg_draft_note(&generation->drafter, extension->n_logits - 1, n_events - 1);
}

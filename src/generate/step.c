/* Extending sequences. Everything is reserved before the first run, and the runs write only past
 * the sequences' ends. The lengths advance after the last run, so a failure changes nothing. */
#include "base/hash.h"
#include "generate/sequence.h"

#include <stdlib.h>

/* A sequence that crosses the model's `rope_switch` is computed again, into `fresh` pages. */
static dg_status reserve(const dg_extension *extension, dg_page_list *fresh, dg_token_span *span,
                         dg_error *err)
{
    dg_sequence *sequence = extension->sequence;
    int64_t rope_switch = sequence->model->info->rope_switch;
    size_t length = sequence->tokens.count;
    size_t end = length + extension->n_tokens;
    bool is_long = rope_switch && (int64_t)end > rope_switch;
    bool starts_again = is_long != sequence->is_long;
    dg_page_list *pages = starts_again ? fresh : &sequence->pages;
    size_t begin = starts_again ? 0 : length;

    if (!DG_LIST_RESERVE(&sequence->tokens, extension->n_tokens))
        return dg_out_of_memory(err);
    memcpy(sequence->tokens.at + length, extension->tokens, extension->n_tokens * sizeof(int32_t));
    if (dg_pages_reserve(&sequence->model->decoder.pool, pages, begin, end, err) != DG_OK)
        return err->status;
    *span = (dg_token_span){
        .tokens = sequence->tokens.at,
        .pages = pages->at,
        .begin = (int64_t)begin,
        .end = (int64_t)end,
        .first_wanted = (int64_t)(end - extension->n_logits),
        .is_long = is_long,
    };
    return DG_OK;
}

static void advance(dg_sequence *sequence, dg_page_list *fresh, const dg_token_span *span)
{
    if (span->is_long != sequence->is_long) {
        dg_page_list stale = sequence->pages;
        sequence->pages = *fresh;
        *fresh = stale;
    }
    sequence->is_long = span->is_long;
    sequence->tokens.count = (size_t)span->end;
}

static uint64_t purpose_of(const dg_extension *extensions, size_t n_extensions)
{
    uint64_t hash = DG_EMPTY_HASH;

    for (const dg_extension *one = extensions; one < extensions + n_extensions; one++) {
        const size_t sizes[] = {one->sequence->tokens.count, one->n_tokens, one->n_logits};
        hash = dg_hash(hash, sizes, sizeof sizes);
        hash = dg_hash(hash, one->tokens, one->n_tokens * sizeof *one->tokens);
    }
    return hash;
}

dg_status dg_extend_sequences(const dg_step *step, dg_watch *watch, dg_error *err)
{
    dg_language_model *model = step->model;
    const dg_extension *extensions = step->extensions;
    size_t n_extensions = step->n_extensions;
    dg_token_span *spans = calloc(n_extensions + 1, sizeof *spans);
    dg_page_list *fresh = calloc(n_extensions + 1, sizeof *fresh);
    dg_status status = dg_begin_together(model, purpose_of(extensions, n_extensions), err);
    size_t n_tried = 0;

    if (status == DG_OK && !(spans && fresh))
        status = dg_out_of_memory(err);
    for (; status == DG_OK && n_tried < n_extensions; n_tried++)
        status = reserve(&extensions[n_tried], &fresh[n_tried], &spans[n_tried], err);
    if (status == DG_OK)
        status = dg_decoder_run(&model->decoder, spans, n_extensions, step->logits, watch, err);
    if (status == DG_OK)
        status = step->finish(step, err);
    status = dg_conclude_together(model, status, err);
    for (size_t i = 0; i < n_tried; i++) {
        dg_sequence *sequence = extensions[i].sequence;
        if (status == DG_OK)
            advance(sequence, &fresh[i], &spans[i]);
        dg_sequence_cut(sequence, sequence->tokens.count);
        dg_pages_cut(&model->decoder.pool, &fresh[i], 0);
        free(fresh[i].at);
    }
    free(fresh);
    free(spans);
    return status;
}

/* ---- The caller's own steps ---- */

static dg_status check_extension(const dg_language_model *model, const dg_extension *extension,
                                 const float *logits, dg_error *err)
{
    if (dg_sequence_check(extension->sequence, model, err) != DG_OK)
        return err->status;

    size_t length = extension->sequence->tokens.count;
    if (extension->n_tokens == 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "there are no tokens to extend the sequence with");
    if (extension->n_tokens > (size_t)model->info->context - length)
        return dg_fail(err, DG_ERR_VALUE,
                       "the context is full: it holds %" PRId64
                       " tokens, and a sequence of %zu cannot take %zu more",
                       model->info->context, length, extension->n_tokens);
    if (extension->n_logits > extension->n_tokens)
        return dg_fail(err, DG_ERR_ARGUMENT, "%zu tokens cannot give %zu rows of logits",
                       extension->n_tokens, extension->n_logits);
    if (extension->n_logits > 0 && !logits)
        return dg_fail(err, DG_ERR_ARGUMENT, "the array for the logits is NULL");
    return dg_check_tokens(model, extension->tokens, extension->n_tokens, err);
}

static dg_status check_step(const dg_language_model *model, const dg_extension *extensions,
                            size_t n_extensions, const float *logits, dg_error *err)
{
    size_t n_good = 0;

    while (n_good < n_extensions &&
           check_extension(model, &extensions[n_good], logits, err) == DG_OK)
        extensions[n_good++].sequence->is_busy = true;
    for (size_t i = 0; i < n_good; i++)
        extensions[i].sequence->is_busy = false;
    if (n_good == n_extensions)
        return DG_OK;
    return n_extensions == 1 ? err->status : dg_fail_within(err, "entry %zu of the step", n_good);
}

static dg_status share_logits(const dg_step *step, dg_error *err)
{
    size_t row_bytes = (size_t)step->model->info->vocabulary * sizeof *step->logits;
    size_t n_rows = 0;

    for (size_t i = 0; i < step->n_extensions; i++)
        n_rows += step->extensions[i].n_logits;
    return dg_decoder_share(&step->model->decoder, step->logits, n_rows * row_bytes, err);
}

dg_status dg_language_model_step(dg_language_model *model, const dg_extension *extensions,
                                 size_t n_extensions, float *logits, dg_progress_fn *report,
                                 void *context, dg_error *err)
{
    dg_watch watch;

    if (check_step(model, extensions, n_extensions, logits, err) != DG_OK)
        return dg_conclude_together(model, err->status, err);
    return dg_extend_sequences(&(dg_step){model, extensions, n_extensions, logits, share_logits},
                               dg_watch_start(&watch, report, context), err);
}

/* A sequence's life, and its pages. */
#include "generate/sequence.h"

#include "ops/attention/paged_attention.h"

#include <stdlib.h>

static size_t pages_for(size_t n_tokens)
{
    return (size_t)dg_ceil_div((int64_t)n_tokens, DG_PAGE_TOKENS);
}

void dg_pages_cut(dg_page_pool *pool, dg_page_list *pages, size_t n_tokens)
{
    while (pages->count > pages_for(n_tokens))
        dg_page_release(pool, pages->at[--pages->count]);
}

dg_status dg_pages_reserve(dg_page_pool *pool, dg_page_list *pages, size_t begin, size_t end,
                           dg_error *err)
{
    if (!DG_LIST_RESERVE(pages, pages_for(end) - pages->count))
        return dg_out_of_memory(err);
    if (begin % DG_PAGE_TOKENS != 0 &&
        dg_page_make_private(pool, &pages->at[begin / DG_PAGE_TOKENS], err) != DG_OK)
        return err->status;
    for (; pages->count < pages_for(end); pages->count++) {
        if (dg_page_take(pool, &pages->at[pages->count], err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

dg_status dg_sequence_create(dg_language_model *model, dg_sequence **sequence, dg_error *err)
{
    *sequence = malloc(sizeof **sequence);
    if (!*sequence)
        return dg_out_of_memory(err);
    **sequence = (dg_sequence){.model = model, .holders = 1};
    model->holders++;
    return DG_OK;
}

static bool copy_into(dg_sequence *fork, const dg_sequence *sequence)
{
    if (!DG_LIST_RESERVE(&fork->tokens, sequence->tokens.count) ||
        !DG_LIST_RESERVE(&fork->pages, sequence->pages.count))
        return false;
    for (size_t i = 0; i < sequence->tokens.count; i++)
        fork->tokens.at[fork->tokens.count++] = sequence->tokens.at[i];
    for (size_t i = 0; i < sequence->pages.count; i++) {
        fork->pages.at[fork->pages.count++] = sequence->pages.at[i];
        dg_page_share(&fork->model->decoder.pool, sequence->pages.at[i]);
    }
    fork->is_long = sequence->is_long;
    return true;
}

dg_status dg_sequence_fork(const dg_sequence *sequence, dg_sequence **fork, dg_error *err)
{
    dg_status status = dg_sequence_create(sequence->model, fork, err);
    if (status != DG_OK || copy_into(*fork, sequence))
        return status;
    dg_sequence_free(*fork);
    *fork = NULL;
    return dg_out_of_memory(err);
}

void dg_sequence_free(dg_sequence *sequence)
{
    if (!sequence || --sequence->holders > 0)
        return;
    dg_sequence_cut(sequence, 0);
    dg_language_model_free(sequence->model);
    free(sequence->tokens.at);
    free(sequence->pages.at);
    free(sequence);
}

size_t dg_sequence_length(const dg_sequence *sequence)
{
    return sequence->tokens.count;
}

const int32_t *dg_sequence_tokens(const dg_sequence *sequence)
{
    return sequence->tokens.at;
}

dg_status dg_sequence_check(const dg_sequence *sequence, const dg_language_model *model,
                            dg_error *err)
{
    if (!sequence)
        return dg_fail(err, DG_ERR_ARGUMENT, "the sequence is NULL");
    if (sequence->model != model)
        return dg_fail(err, DG_ERR_ARGUMENT, "the sequence belongs to another model");
    if (sequence->is_busy)
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "the sequence is named twice, or is in a request that has not ended");
    return DG_OK;
}

void dg_sequence_cut(dg_sequence *sequence, size_t length)
{
    sequence->tokens.count = length;
    dg_pages_cut(&sequence->model->decoder.pool, &sequence->pages, length);
}

dg_status dg_sequence_truncate(dg_sequence *sequence, size_t length, dg_error *err)
{
    if (sequence->is_busy)
        return dg_fail(err, DG_ERR_ARGUMENT, "the sequence is in a request that has not ended");
    if (length > sequence->tokens.count)
        return dg_fail(err, DG_ERR_ARGUMENT, "cannot truncate a sequence of %zu tokens to %zu",
                       sequence->tokens.count, length);
    dg_sequence_cut(sequence, length);
    return DG_OK;
}

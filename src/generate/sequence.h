#ifndef DG_GENERATE_SEQUENCE_H
#define DG_GENERATE_SEQUENCE_H

#include "generate/language_model.h"

typedef DG_LIST(int32_t) dg_page_list;

struct dg_sequence {
    dg_language_model *model;
    size_t holders; /* its creator and a request; each frees it once */
    DG_LIST(int32_t) tokens;
    dg_page_list pages;
    bool is_long; /* as its keys were rotated */
    bool is_busy; /* in a request, or in the step that is being checked */
};

/* Fails unless it is that model's and is not busy. */
dg_status dg_sequence_check(const dg_sequence *sequence, const dg_language_model *model,
                            dg_error *err);
/* dg_sequence_truncate, unchecked. */
void dg_sequence_cut(dg_sequence *sequence, size_t length);

/* Releases those that `n_tokens` do not need. */
void dg_pages_cut(dg_page_pool *pool, dg_page_list *pages, size_t n_tokens);
/* Makes the pages for tokens `begin` to `end - 1` writable. After a failure, cut them again. */
dg_status dg_pages_reserve(dg_page_pool *pool, dg_page_list *pages, size_t begin, size_t end,
                           dg_error *err);

typedef struct dg_step {
    dg_language_model *model;
    const dg_extension *extensions;
    size_t n_extensions;
    float *logits;
    /* Uses the logits, which not every rank has (dg_decoder_has_logits). The step fails with it. */
    dg_status (*finish)(const struct dg_step *step, dg_error *err);
    void *context;
} dg_step;

/* dg_language_model_step, unchecked. */
dg_status dg_extend_sequences(const dg_step *step, dg_watch *watch, dg_error *err);

#endif

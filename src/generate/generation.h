/* One request's progress: what it gives a step, and what it makes of the logits. */
#ifndef DG_GENERATE_GENERATION_H
#define DG_GENERATE_GENERATION_H

#include "generate/draft.h"
#include "generate/sequence.h"

typedef struct dg_generation {
    int64_t number;
    /* The prompt and the reply so far, with room for a draft. `sequence` holds a shorter prefix. */
    DG_LIST(int32_t) tokens;
    dg_sequence *sequence;
    size_t last_length; /* of `tokens`, by max_tokens */
    dg_sampling sampling;
    bool skips_drafts;
    dg_drafter drafter;
} dg_generation;

/* Checks the request. A failure leaves nothing to end. */
dg_status dg_generation_start(dg_generation *generation, dg_language_model *model,
                              const dg_request *request, dg_error *err);
void dg_generation_end(dg_generation *generation);

/* The tokens that its sequence has yet to take: 1, once the prompt has been read. */
static inline size_t dg_generation_unread(const dg_generation *generation)
{
    return generation->tokens.count - generation->sequence->tokens.count;
}

/* Its part of the next step, of at most `room` tokens. False if memory is short. */
bool dg_generation_plan(dg_generation *generation, size_t room, bool may_draft,
                        dg_extension *extension);

/* Samples from the extension's rows while the draft is right. It writes at most one event for each
 * row, and changes nothing else. */
dg_status dg_generation_choose(const dg_generation *generation, const dg_extension *extension,
                               const float *logits, dg_event *events, size_t *n_events,
                               dg_error *err);
/* Takes those tokens, and drops the rest of the draft. */
void dg_generation_accept(dg_generation *generation, const dg_extension *extension,
                          const dg_event *events, size_t n_events);

#endif

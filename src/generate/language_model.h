/* What a language model's sequences and schedulers share. */
#ifndef DG_GENERATE_LANGUAGE_MODEL_H
#define DG_GENERATE_LANGUAGE_MODEL_H

#include "generate/decoder.h"
#include "generate/sampler.h"

struct dg_language_model {
    size_t holders; /* its creator, its sequences and its schedulers; each frees it once */
    const dg_language_info *info;
    dg_ranks *ranks; /* NULL in one process */
    uint32_t number; /* tells it from the other models on its ranks */
    dg_decoder decoder;
    dg_sampler sampler;
};

/* Takes over the session, even if it fails. */
dg_status dg_language_model_create(const dg_decoder_session *graph, const dg_kernels *kernels,
                                   dg_language_model **created, dg_error *err);

/* dg_ranks_begin and dg_ranks_conclude, if the model is on ranks. Each rank numbers its own pages,
 * and may free a sequence when it likes. They agree on the tokens, and on whether a call failed. */
dg_status dg_begin_together(const dg_language_model *model, uint64_t purpose, dg_error *err);
dg_status dg_conclude_together(const dg_language_model *model, dg_status status, dg_error *err);

/* Fails if one is outside the vocabulary. */
dg_status dg_check_tokens(const dg_language_model *model, const int32_t *tokens, size_t n_tokens,
                          dg_error *err);

#endif

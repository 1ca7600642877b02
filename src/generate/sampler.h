/* Chooses a token from a row of logits. */
#ifndef DG_GENERATE_SAMPLER_H
#define DG_GENERATE_SAMPLER_H

#include "base/status.h"
#include "dougong/language.h"
#include "kernels/machine.h"

/* Only working memory: a choice leaves no state behind. */
typedef struct dg_sampler {
    const dg_kernels *kernels;
    int64_t vocabulary;
    int64_t n_blocks;        /* of the candidates */
    float *scores;           /* for each candidate: its logit, and later its probability */
    int32_t *tokens;         /* for each candidate, once top_k has dropped some */
    float *heap;             /* for top_k */
    float *largest, *masses; /* for each block */
} dg_sampler;

/* False if memory is short. Free it even then. */
bool dg_sampler_init(dg_sampler *sampler, const dg_kernels *kernels, int64_t vocabulary);
void dg_sampler_free(dg_sampler *sampler);

dg_status dg_check_sampling(const dg_sampling *sampling, dg_error *err);
/* dg_language_model_sample, unchecked. It fails only if no token has a chance. */
dg_status dg_sample(dg_sampler *sampler, const dg_sampling *sampling, const float *logits,
                    const int32_t *history, size_t n_history, int32_t *token, dg_error *err);

#endif

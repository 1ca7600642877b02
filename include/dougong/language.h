/* Language models, on token ids. docs/guide/generate-text.md is the guide.
 *
 * A model, its sequences and its schedulers are used by one thread at a time. They may be freed in
 * any order. A call that fails, or is stopped, leaves every sequence as it was.
 *
 * With a mesh and ranks in its options, a model is sharded. Every rank makes the same calls, and
 * gets the same logits and events. Opening, stepping and adding a request fail on all or on none.
 */
#ifndef DOUGONG_LANGUAGE_H
#define DOUGONG_LANGUAGE_H

#include "dougong/dougong.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How a token is chosen. The rules apply in this order, as in transformers. */
typedef struct dg_sampling {
    float repetition_penalty; /* 1 is none */
    float temperature;        /* 0 takes the likeliest token */
    int64_t top_k;            /* 0 keeps all */
    float top_p;              /* 1 keeps all */
    float min_p;              /* 0 keeps all */
    uint64_t seed;
} dg_sampling;

/* What a checkpoint says of itself. Its pointers live as long as the session. */
typedef struct dg_language {
    const char *family;
    int64_t vocabulary;
    int64_t context;     /* the most tokens in a sequence */
    int64_t page_tokens; /* the KV cache grows by so many at a time */
    const int32_t *stop_tokens;
    size_t n_stop_tokens;
    dg_sampling sampling; /* its defaults */
} dg_language;

/* False unless the session was opened from a checkpoint. */
DG_API bool dg_session_language(const dg_session *session, dg_language *language);

/* ---- Models ---- */

/* A session with its KV cache. */
typedef struct dg_language_model dg_language_model;

/* `path` is a GGUF file, a Hugging Face folder or an ONNX Runtime GenAI folder. `options` may be
 * NULL. */
DG_API dg_status dg_language_model_open(const char *path, const dg_options *options,
                                        dg_language_model **model, dg_error *err);
DG_API void dg_language_model_free(dg_language_model *model);

/* For dg_session_language, its warnings and its descriptions. It lives as long as the model. */
DG_API const dg_session *dg_language_model_session(const dg_language_model *model);
/* What the KV cache holds now. */
DG_API size_t dg_language_model_cache_bytes(const dg_language_model *model);

/* ---- Sequences ---- */

/* Some tokens, with their keys and values. */
typedef struct dg_sequence dg_sequence;

DG_API dg_status dg_sequence_create(dg_language_model *model, dg_sequence **sequence,
                                    dg_error *err);
/* A copy, which shares the KV cache's pages until one of the two writes to them. */
DG_API dg_status dg_sequence_fork(const dg_sequence *sequence, dg_sequence **fork, dg_error *err);
DG_API void dg_sequence_free(dg_sequence *sequence);

DG_API size_t dg_sequence_length(const dg_sequence *sequence);
/* Valid until the sequence is next given to a step. */
DG_API const int32_t *dg_sequence_tokens(const dg_sequence *sequence);
/* Keeps the first `length` tokens. */
DG_API dg_status dg_sequence_truncate(dg_sequence *sequence, size_t length, dg_error *err);

typedef struct dg_extension {
    dg_sequence *sequence;
    const int32_t *tokens;
    size_t n_tokens; /* at least 1 */
    size_t n_logits; /* how many of them, from the end, get a row of logits */
} dg_extension;

/* Extends each of these sequences, in shared passes over the weights. `logits` gets the rows of one
 * extension after another, each as long as the vocabulary. A row has the same bits whatever else is
 * in the step, and however the tokens were cut into steps. `report` may be NULL. */
DG_API dg_status dg_language_model_step(dg_language_model *model, const dg_extension *extensions,
                                        size_t n_extensions, float *logits, dg_progress_fn *report,
                                        void *context, dg_error *err);

/* Chooses the token that follows `history`, from its row of logits. The choice depends on nothing
 * but the arguments, and the draw only on the seed and the history's length. A NaN is never
 * chosen. */
DG_API dg_status dg_language_model_sample(dg_language_model *model, const dg_sampling *sampling,
                                          const float *logits, const int32_t *history,
                                          size_t n_history, int32_t *token, dg_error *err);

/* ---- Generating ---- */

/* Runs many requests together. A request's tokens do not depend on the others. */
typedef struct dg_scheduler dg_scheduler;

typedef struct dg_request {
    const int32_t *prompt; /* it is copied */
    size_t n_prompt;
    size_t max_tokens; /* 0 is no limit */
    dg_sampling sampling;
    /* Or NULL. It is cut to what it has in common with the prompt, which is not computed again, and
     * it keeps the reply. Until the request ends, nothing else can change it. */
    dg_sequence *sequence;
    bool skips_drafts; /* drafts change the speed, and no token */
} dg_request;

typedef enum dg_finish {
    DG_FINISH_NOT_YET,
    DG_FINISH_STOP_TOKEN, /* the event's token is one of the model's stop tokens */
    DG_FINISH_MAX_TOKENS,
    DG_FINISH_CONTEXT, /* it is full */
} dg_finish;

/* A request's next token. */
typedef struct dg_event {
    int64_t request;
    int32_t token;
    dg_finish finish;
} dg_event;

DG_API dg_status dg_scheduler_create(dg_language_model *model, dg_scheduler **scheduler,
                                     dg_error *err);
DG_API void dg_scheduler_free(dg_scheduler *scheduler);

/* Requests are numbered from 0, in the order that they are added. `number` may be NULL. */
DG_API dg_status dg_scheduler_add(dg_scheduler *scheduler, const dg_request *request,
                                  int64_t *number, dg_error *err);
/* Does nothing if the request has ended. */
DG_API void dg_scheduler_cancel(dg_scheduler *scheduler, int64_t number);
DG_API bool dg_scheduler_is_idle(const dg_scheduler *scheduler);

/* One pass over the weights. A request gets no token while its prompt is being read, and several
 * if a draft was right. The events are valid until the next step. `report` may be NULL. */
DG_API dg_status dg_scheduler_step(dg_scheduler *scheduler, const dg_event **events,
                                   size_t *n_events, dg_progress_fn *report, void *context,
                                   dg_error *err);
/* Takes steps until so much time has passed or the scheduler is idle, for a caller whose own calls
 * are costly. If one fails, it still gives the events of those before. On ranks, it takes
 * one step. */
DG_API dg_status dg_scheduler_run(dg_scheduler *scheduler, double seconds, const dg_event **events,
                                  size_t *n_events, dg_progress_fn *report, void *context,
                                  dg_error *err);

#ifdef __cplusplus
}
#endif
#endif

/* Runs a decoder graph (graph/language.h) on the pages of its KV cache. */
#ifndef DG_GENERATE_DECODER_H
#define DG_GENERATE_DECODER_H

#include "base/watch.h"
#include "comm/communicator.h"
#include "dougong/dougong.h"
#include "generate/page_pool.h"
#include "graph/model.h"
#include "spmd/pieces.h"

/* The session of a decoder graph, and what the API does with one. */
typedef struct dg_decoder_session {
    dg_session *session;
    dg_model *model;
    dg_status (*run)(dg_session *session, dg_watch *watch, const dg_array *inputs, size_t n_inputs,
                     dg_array *outputs, size_t n_outputs, dg_error *err);
    void (*free)(dg_session *session);
    dg_rank_line stage_ranks; /* this rank's pipeline; zeroed in one process */
    double run_overhead;      /* for dg_tokens_per_run */
} dg_decoder_session;

/* Consecutive tokens of one sequence. */
typedef struct dg_token_span {
    const int32_t *tokens; /* these two are the whole sequence's */
    const int32_t *pages;
    int64_t begin, end;
    int64_t first_wanted; /* the tokens from here on get logits */
    bool is_long;         /* see `rope_switch` */
} dg_token_span;

typedef struct dg_decoder {
    dg_decoder_session graph;
    dg_page_pool pool;
    /* The graph's, in its order. The caches come last. */
    dg_array *inputs, *outputs;
    size_t n_inputs, n_outputs;

    int32_t tokens[DG_MOST_RUN_TOKENS], positions[DG_MOST_RUN_TOKENS];
    int32_t sequences[DG_MOST_RUN_TOKENS], logit_rows[DG_MOST_RUN_TOKENS];
    DG_LIST(int32_t) page_table;
    bool is_long;
} dg_decoder;

/* Takes over the session. Free the decoder even if this fails, and do not move it. */
dg_status dg_decoder_init(dg_decoder *decoder, const dg_decoder_session *graph, dg_error *err);
void dg_decoder_free(dg_decoder *decoder);

/* Stores the spans' keys and values in their pages, and writes the wanted rows of logits, in as
 * many runs as that takes. On ranks, it belongs between dg_ranks_begin and dg_ranks_conclude. */
dg_status dg_decoder_run(dg_decoder *decoder, const dg_token_span *spans, size_t n_spans,
                         float *logits, dg_watch *watch, dg_error *err);

/* In a pipeline, the logits are written only in the last stage. */
bool dg_decoder_has_logits(const dg_decoder *decoder);
/* Gives that stage's `data` to the others. */
dg_status dg_decoder_share(const dg_decoder *decoder, void *data, size_t bytes, dg_error *err);

#endif

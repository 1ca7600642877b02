/* A *decoder graph*: what a checkpoint becomes, and what generation runs. The tokens of all the
 * sequences in a step lie one after another.
 *
 *   input   tokens       int32 [tokens]
 *           positions    int32 [tokens]              within its sequence
 *           sequences    int32 [tokens]              its sequence's row of the page table
 *           page_table   int32 [rows, table_width]   as PagedAttention takes it
 *           logit_rows   int32 [wanted]              the tokens whose logits are computed
 *           is_long      bool  []                    only with a `rope_switch`
 *           cache.N      [pages, ...]                for each layer N, from 0
 *   output  logits       float32 [wanted, vocabulary]
 *           next_cache.N                             which may be given the memory of cache.N */
#ifndef DG_GRAPH_LANGUAGE_H
#define DG_GRAPH_LANGUAGE_H

#include "tensor/dtype.h"

enum {
    DG_DECODER_TOKENS,
    DG_DECODER_POSITIONS,
    DG_DECODER_SEQUENCES,
    DG_DECODER_PAGE_TABLE,
    DG_DECODER_LOGIT_ROWS
};

enum { DG_MOST_CONTEXT = 1 << 24 }; /* float32 holds every position */

/* The user's options. Zero leaves each to the checkpoint. */
typedef struct dg_language_request {
    dg_dtype cache_dtype;
    int64_t context;
} dg_language_request;

/* What a checkpoint says beside its graph. It lives in the model's arena. */
typedef struct dg_language_info {
    const char *family; /* such as "granitemoe" */
    int64_t vocabulary, context;
    /* If not 0, a longer sequence rotates all its tokens by other angles (LongRoPE). A step's
     * sequences must then agree in `is_long`, and one that grows past this is computed again. */
    int64_t rope_switch;

    const int32_t *stop_tokens;
    size_t n_stop_tokens;
    /* Its defaults for sampling. A temperature of 0 is greedy, and a top_k of 0 keeps all. */
    float temperature, top_p, min_p, repetition_penalty;
    int64_t top_k;
} dg_language_info;

#endif

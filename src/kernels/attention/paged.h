/* Causal attention for the packed tokens of many sequences, with a KV cache in pages. A step first
 * stores all its keys and values, in the order of the tokens, and then its queries read them. */
#ifndef DG_KERNELS_ATTENTION_PAGED_H
#define DG_KERNELS_ATTENTION_PAGED_H

#include "kernels/attention/attention.h"
#include "kernels/attention/rotary.h"

enum { DG_PAGE_TOKENS = 64 };

/* Neighbouring tokens of a step that have consecutive positions in one sequence. */
typedef struct dg_span {
    int64_t token, position; /* of the first */
    int64_t count;
    const int32_t *pages; /* its sequence's row of the page table */
} dg_span;

typedef struct dg_paged_attention {
    int64_t tokens, kv_heads, group; /* a group of queries shares one head of keys and values */
    int64_t depth, value_depth;
    float scale, softcap; /* 0 for no cap */
    int64_t window;       /* how many keys a query sees at most */
    const float *q, *k, *v;
    float *y;
    const float *sinks; /* or NULL */

    dg_pairing pairing;
    int64_t pairs;
    const float *cos, *sin; /* [tokens, pairs] */

    dg_dtype dtype;
    char *cache;
    int64_t key_bytes, value_bytes, page_bytes; /* of one head in one page */
    const dg_span *spans;
    int64_t n_spans;
} dg_paged_attention;

/* One head of one page. The keys are transposed, so that a vector holds one depth of many. */
typedef struct dg_page {
    char *values; /* [DG_PAGE_TOKENS, value_depth]; a vector may run on into the keys */
    char *keys;   /* [depth, DG_PAGE_TOKENS] */
    /* With int8: a float for each key, and then one for each value. They need not be aligned. */
    char *scales;
} dg_page;

enum { DG_PAGE_SCALE_BYTES = sizeof(float) * DG_PAGE_TOKENS }; /* of the keys, or of the values */

/* The one that holds this position. */
static inline dg_page dg_page_at(const dg_paged_attention *attention, const dg_span *span,
                                 int64_t kv_head, int64_t position)
{
    int64_t index = span->pages[position / DG_PAGE_TOKENS] * attention->kv_heads + kv_head;
    char *values = attention->cache + index * attention->page_bytes;
    char *keys = values + attention->value_bytes;

    return (dg_page){values, keys, keys + attention->key_bytes};
}

/* The keys that some query of the span sees. */
static inline dg_key_range dg_keys_of_span(const dg_paged_attention *attention, const dg_span *span)
{
    return (dg_key_range){dg_max(span->position + 1 - attention->window, 0),
                          span->position + span->count};
}

/* Both are false if scratch memory is short. */
bool dg_paged_attention_reference(const dg_machine *machine, const dg_paged_attention *attention);
bool dg_paged_attention_run(const dg_machine *machine, const dg_paged_attention *attention);

/* ---- What an instruction set supplies ---- */

enum {
    /* Parts start at multiples of this position. Results depend on it. */
    DG_PART_KEYS = 4 * DG_PAGE_TOKENS,
    DG_PAGED_STRIP = 24, /* rows whose scores exist at one time */
};

/* A span's queries for one head of keys, and some of the keys that they see. It has a row for each
 * token and each head of the group. */
typedef struct dg_piece {
    dg_span span;
    int64_t kv_head;
    dg_key_range keys;
    const char *next_keys; /* of the page that its thread is likely to read next; or NULL */
} dg_piece;

/* Of a row's result for some keys: the sums of the weighted values, and at the end its
 * dg_softmax_state. */
static inline int64_t dg_result_floats(const dg_paged_attention *attention)
{
    const int64_t line = DG_CACHE_LINE / sizeof(float);
    return dg_round_up(attention->value_depth, line) + line;
}

typedef struct dg_paged_kernels {
    int64_t (*scratch_floats)(const dg_paged_attention *attention, int64_t rows);
    /* The span lies within one page. */
    void (*store)(const dg_paged_attention *attention, const dg_span *span, int64_t kv_head,
                  float *scratch);
    /* Writes y. The piece has all the keys that it sees. */
    void (*attend)(const dg_paged_attention *attention, const dg_piece *piece, float *scratch);
    /* The same bits in two steps, for at most one strip: the results of each part, and then y. */
    void (*attend_part)(const dg_paged_attention *attention, const dg_piece *piece, float *results,
                        float *scratch);
    void (*join)(const dg_paged_attention *attention, const dg_piece *piece, float *results,
                 int64_t n_parts, float *scratch);
} dg_paged_kernels;

#endif

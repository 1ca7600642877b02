/* PagedAttention: causal attention for the packed tokens of many sequences, with a KV cache in
 * pages.
 *
 * Token t's key and value are stored at position p = positions[t] of its sequence, which is in page
 * page_table[sequences[t]][p / DG_PAGE_TOKENS]. Its query then sees positions 0 to p there, or the
 * last `window` of them. While values are finite, its result has the same bits whatever other
 * tokens share the step.
 *
 * Attributes: heads, kv_heads, scale (0: 1 / sqrt(head size)), softcap (0: none), window (0: none),
 * interleaved (rotate neighbours instead of halves). */
#ifndef DG_OPS_ATTENTION_PAGED_ATTENTION_H
#define DG_OPS_ATTENTION_PAGED_ATTENTION_H

#include "kernels/attention/paged.h"
#include "ops/common.h"

enum {
    DG_PAGED_QUERY,     /* float32 [tokens, heads * head size] */
    DG_PAGED_KEY,       /* float32 [tokens, kv_heads * head size] */
    DG_PAGED_VALUE,     /* float32 [tokens, kv_heads * value size] */
    DG_PAGED_CACHE,     /* float32, float16 or int8 [pages, kv_heads, dg_page_elements] */
    DG_PAGED_POSITIONS, /* int32 [tokens] */
    DG_PAGED_SEQUENCES, /* int32 [tokens] */
    DG_PAGED_TABLE,     /* int32 [rows, table width]; only the pages that queries see are read */
    /* Optional, float32 [tokens, pairs]: they rotate the first 2 * pairs of each query and key. */
    DG_PAGED_COS,
    DG_PAGED_SIN,
    DG_PAGED_SINKS, /* optional, float32 [heads]: one more score, whose value is 0 */
};

/* The outputs: float32 [tokens, heads * value size], and the cache with the new tokens. */
enum { DG_PAGED_OUTPUT, DG_PAGED_NEXT_CACHE };

/* Of one head in one page. Their order is the operator's own, and what a page holds past its
 * sequence's end has no influence. */
int64_t dg_page_elements(dg_dtype dtype, int64_t head_size, int64_t value_size);

#endif

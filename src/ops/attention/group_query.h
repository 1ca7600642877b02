/* GroupQueryAttention's ports and a step's lengths, for its own sources alone. */
#ifndef DG_OPS_ATTENTION_GROUP_QUERY_H
#define DG_OPS_ATTENTION_GROUP_QUERY_H

#include "ops/attention/rotary.h"
#include "ops/attention/scaled_cache.h"

enum {
    Q,
    K,
    V,
    PAST_KEY,
    PAST_VALUE,
    LAST_KEYS,
    TOTAL,
    COS,
    SIN,
    POSITIONS,
    BIAS,
    SINK,
    K_SCALE,
    V_SCALE,
    VALID_TOKENS = 16
};
enum { Y, PRESENT_KEY, PRESENT_VALUE, SCORES };
enum { NO_SCORES, BEFORE_SOFTMAX, AFTER_SOFTMAX }; /* qk_output */

dg_status dg_infer_group_query(const dg_infer *infer);

typedef struct dg_group_step {
    const dg_run *run;
    bool tuned;
    dg_heads added[V + 1]; /* the new queries, keys and values */
    int64_t batch, length, total;
    int64_t past_capacity;
    const int32_t *last_keys;
    const int32_t *valid_tokens; /* or NULL */
    dg_angles angles;            /* without data unless the node rotates */

    /* dg_plan_caches sets these. */
    int64_t keys;     /* the rows of the cache that attention reads */
    int64_t eviction; /* the tokens that a sliding cache drops at a time; else 0 */
} dg_group_step;

/* The tokens of a sequence after this step. */
static inline int64_t count_tokens(const dg_group_step *step, int64_t sequence)
{
    return (int64_t)step->last_keys[sequence] + 1;
}

static inline bool is_first_prompt(const dg_group_step *step)
{
    return !step->valid_tokens && step->length == step->total;
}

static inline int64_t count_valid(const dg_group_step *step, int64_t sequence)
{
    return step->valid_tokens ? step->valid_tokens[sequence] : step->length;
}

/* The position of its first query. */
static inline int64_t count_past(const dg_group_step *step, int64_t sequence)
{
    return is_first_prompt(step) ? 0 : count_tokens(step, sequence) - count_valid(step, sequence);
}

static inline bool brings_keys(const dg_group_step *step)
{
    return step->added[K].dims[DG_LENGTH] > 0;
}

/* Fails unless the lengths fit the caches. */
dg_status dg_plan_caches(dg_group_step *step);
/* The position of the first key that the past cache holds of a sequence. */
int64_t dg_count_evicted(const dg_group_step *step, int64_t sequence);
/* For input K or V: writes the present, and gives the past and new tokens for attention. */
dg_status dg_fill_cache(const dg_group_step *step, int input, dg_heads *cache);

#endif

/* GroupQueryAttention's caches.
 *
 * A sliding cache holds the latest tokens, from its first row on. When they do not fit, it drops as
 * many as leave the window, so what it holds follows from the number of tokens alone.
 *
 * Attention reads the present where it can. If that has 4 bits, or lacks keys that the step's first
 * queries still see, the past and the new tokens are *staged* in scratch memory. */
#include "ops/attention/group_query.h"

/* How many of a sequence's first tokens are gone once it has so many. */
static int64_t evicted_at(const dg_group_step *step, int64_t tokens)
{
    if (!step->eviction)
        return 0;
    return dg_round_up(dg_max(tokens - step->past_capacity, 0), step->eviction);
}

/* The tokens that the past cache has seen. */
static int64_t count_earlier(const dg_group_step *step, int64_t sequence)
{
    return brings_keys(step) ? count_past(step, sequence) : count_tokens(step, sequence);
}

int64_t dg_count_evicted(const dg_group_step *step, int64_t sequence)
{
    return evicted_at(step, count_earlier(step, sequence));
}

/* Those that it still holds. */
static int64_t count_cached(const dg_group_step *step, int64_t sequence)
{
    return count_earlier(step, sequence) - dg_count_evicted(step, sequence);
}

static int64_t count_added(const dg_group_step *step, int64_t sequence)
{
    return brings_keys(step) ? count_valid(step, sequence) : 0;
}

static dg_status check_lengths(const dg_group_step *step, int64_t i)
{
    int64_t tokens = count_tokens(step, i), valid = count_valid(step, i);

    if (valid < 0 || valid > step->length)
        return dg_run_fail(step->run, DG_ERR_VALUE,
                           "query_seqlens[%" PRId64 "] is %" PRId64 ", with %" PRId64 " new tokens",
                           i, valid, step->length);
    if (tokens < 0 || tokens > step->total || count_past(step, i) < 0 ||
        count_cached(step, i) > step->past_capacity)
        return dg_run_fail(step->run, DG_ERR_VALUE,
                           "seqlens_k[%" PRId64 "] is %" PRId64 ", which does not fit %" PRId64
                           " new tokens, a past cache of %" PRId64
                           " and a total_sequence_length of %" PRId64,
                           i, tokens - 1, valid, step->past_capacity, step->total);
    return DG_OK;
}

dg_status dg_plan_caches(dg_group_step *step)
{
    int64_t window = dg_attr_int(step->run->node, "local_window_size");

    step->keys = step->total;
    if (dg_attr_int(step->run->node, "sliding_window_cache")) {
        if (window > step->past_capacity)
            return dg_run_fail(step->run, DG_ERR_SHAPE,
                               "a sliding cache of %" PRId64
                               " tokens cannot hold a window of %" PRId64,
                               step->past_capacity, window);
        step->eviction = step->past_capacity - window + 1;
        step->keys = 0;
    }
    for (int64_t i = 0; i < step->batch; i++) {
        if (check_lengths(step, i) != DG_OK)
            return step->run->err->status;
        step->keys = dg_max(step->keys, count_cached(step, i) + count_added(step, i));
    }
    return DG_OK;
}

static dg_heads some_tokens(dg_heads heads, int64_t sequence, int64_t first, int64_t count)
{
    return dg_slice_heads(dg_slice_heads(heads, DG_BATCH, sequence, 1), DG_LENGTH, first, count);
}

static void clear_from(const dg_group_step *step, dg_heads cache, int64_t sequence, int64_t first)
{
    dg_copy_heads(step->run, some_tokens(cache, sequence, first, cache.dims[DG_LENGTH] - first),
                  (dg_heads){&(float){0}, cache.dtype});
}

/* Each sequence gets its past keys or values, then the new ones, then zeros. In the past's own
 * memory only the new ones are written. */
static void append(const dg_group_step *step, int input, dg_heads cache)
{
    const dg_tensor *past = step->run->in[PAST_KEY + input - K];

    for (int64_t i = 0; i < step->batch; i++) {
        int64_t old = count_cached(step, i), added = count_added(step, i);
        dg_copy_heads(step->run, some_tokens(cache, i, old, added),
                      some_tokens(step->added[input], i, 0, added));
        if (past && past->data == cache.data)
            continue;
        if (past)
            dg_copy_cache(step->run, some_tokens(cache, i, 0, old),
                          some_tokens(dg_heads_of(past, 0), i, 0, old));
        clear_from(step, cache, i, old + added);
    }
}

static void store_staged(const dg_group_step *step, dg_heads staged, dg_heads present,
                         bool is_in_place)
{
    for (int64_t i = 0; i < step->batch; i++) {
        int64_t tokens = count_tokens(step, i), evicted = evicted_at(step, tokens);
        int64_t shift = evicted - dg_count_evicted(step, i), held = tokens - evicted;
        int64_t kept = is_in_place && shift == 0 ? count_cached(step, i) : 0;

        dg_copy_cache(step->run, some_tokens(present, i, kept, held - kept),
                      some_tokens(staged, i, shift + kept, held - kept));
        if (!is_in_place)
            clear_from(step, present, i, held);
    }
}

dg_status dg_fill_cache(const dg_group_step *step, int input, dg_heads *cache)
{
    const dg_run *run = step->run;
    const dg_tensor *past = run->in[PAST_KEY + input - K];
    const dg_tensor *present = run->out[PRESENT_KEY + input - K];
    bool has_nibbles = past && past->type.dtype == DG_UINT8;
    bool is_staged = has_nibbles || (past && step->eviction && step->keys > step->past_capacity);
    const dg_tensor *target = is_staged ? NULL : present;

    if (past && !present && !is_staged && !brings_keys(step)) {
        *cache = dg_heads_of(past, 0);
        return DG_OK;
    }
    *cache = step->added[input];
    cache->dims[DG_LENGTH] = target ? target->type.dims[DG_LENGTH] : step->keys;
    if (past || present)
        cache->dtype = has_nibbles ? DG_INT8 : (past ? past : present)->type.dtype;
    if (dg_heads_to_write(run, target, cache) != DG_OK)
        return run->err->status;
    append(step, input, *cache);
    if (is_staged && present)
        store_staged(step, *cache, dg_heads_of(present, 0), past->data == present->data);
    return DG_OK;
}

/* GroupQueryAttention's inference. */
#include "ops/attention/group_query.h"
#include "ops/movement.h"

static dg_status check_settings(const dg_infer *infer)
{
    const dg_node *node = infer->node;
    const dg_operand *in = infer->in;
    int64_t stage = dg_attr_int(node, "qk_output"), bits = dg_attr_int(node, "kv_cache_bit_width");
    bool has_nibbles = in[PAST_KEY].type && in[PAST_KEY].type->dtype == DG_UINT8;

    if (has_nibbles ? bits != 4 : bits != 0 && bits != 8)
        return dg_refuse_attr(infer, "kv_cache_bit_width", "4 with a uint8 cache, and else 0 or 8");
    if (dg_attr_int(node, "sliding_window_cache") &&
        (dg_attr_int(node, "local_window_size") < 1 || !in[PAST_KEY].type || stage != NO_SCORES))
        return dg_infer_fail(infer, DG_ERR_MODEL,
                             "sliding_window_cache needs a local_window_size and a past cache, and "
                             "gives no qk_output");
    if (stage < NO_SCORES || stage > AFTER_SOFTMAX || (!stage && dg_output_is_needed(node, SCORES)))
        return dg_refuse_attr(infer, "qk_output", "1 or 2, or 0 if output_qk is not read");
    if (dg_attr_int(node, "local_window_size") != -1 && !dg_attr_int(node, "causal"))
        return dg_refuse_attr(infer, "local_window_size", "-1 in a node that is not causal");
    if (!in[K].type != !in[V].type)
        return dg_infer_fail(infer, DG_ERR_MODEL, "key and value must come together");
    if (!in[PAST_KEY].type != !in[PAST_VALUE].type)
        return dg_infer_fail(infer, DG_ERR_MODEL, "past_key and past_value must come together");
    if (dg_attr_int(node, "do_rotary") && (!in[COS].type || !in[SIN].type))
        return dg_infer_fail(infer, DG_ERR_MODEL, "do_rotary needs cos_cache and sin_cache");
    return dg_check_one_element(infer, TOTAL);
}

/* `q` is the type of the queries at rank 4. */
static dg_status infer_caches(const dg_infer *infer, dg_type q, int64_t key_heads)
{
    static const char *const scale_kinds[] = {"k_quant_type", "v_quant_type"};
    const dg_type *past = infer->in[PAST_KEY].type;
    dg_dim total = dg_operand_int(infer, TOTAL, 0);
    dg_dim added[] = {q.dims[DG_BATCH], q.dims[DG_LENGTH],
                      dg_dim_mul(infer->symbols, key_heads, q.dims[DG_DEPTH])};
    const dg_type *key = infer->in[K].type;
    dg_type cache = q;

    if (past && key && key->rank == 3 && !dg_dims_provably_differ(key->dims[1], 0))
        added[1] = key->dims[1];
    if (dg_dims_provably_differ(total, q.dims[DG_LENGTH]) && total < q.dims[DG_LENGTH])
        return dg_infer_fail(infer, DG_ERR_VALUE,
                             "total_sequence_length is %" PRId64 ", but %" PRId64 " tokens are new",
                             total, q.dims[DG_LENGTH]);
    cache.dims[DG_HEADS] = key_heads;
    cache.dims[DG_LENGTH] = 0;
    if (past)
        cache.dims[DG_LENGTH] = past->rank == DG_HEAD_RANK ? past->dims[DG_LENGTH] : DG_DIM_UNKNOWN;
    for (int i = 0; i < 2; i++) {
        dg_type *stored = &infer->out[PRESENT_KEY + i].type;
        if (dg_require_shape(infer, K + i, DG_COUNT(added), added) != DG_OK ||
            dg_infer_stored_cache(infer, past ? PAST_KEY + i : Q, &cache, stored) != DG_OK ||
            dg_require_shape(infer, PAST_KEY + i, stored->rank, stored->dims) != DG_OK ||
            dg_check_cache_dtype(infer, PAST_KEY + i, Q) != DG_OK ||
            dg_check_cache_scale(infer, PAST_KEY + i, K_SCALE + i, scale_kinds[i], &cache) != DG_OK)
            return infer->err->status;
        if (!dg_attr_int(infer->node, "sliding_window_cache"))
            stored->dims[DG_LENGTH] = dg_dim_max(infer->symbols, cache.dims[DG_LENGTH], total);
    }
    return DG_OK;
}

static dg_status check_per_token(const dg_infer *infer, const dg_type *q)
{
    const dg_type *bias = infer->in[BIAS].type;
    dg_dim tokens[] = {q->dims[DG_BATCH], q->dims[DG_LENGTH]};
    dg_type scores = *q;

    if (dg_dims_provably_differ(dg_operand_count(infer, LAST_KEYS), tokens[0]))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "seqlens_k has shape %s, for a batch of %" PRId64,
                             dg_shape_text(infer->symbols, infer->in[LAST_KEYS].type).text,
                             tokens[0]);
    scores.dims[DG_HEAD_RANK - 1] = dg_operand_int(infer, TOTAL, 0);
    infer->out[SCORES].type = scores;
    if ((bias && dg_check_broadcasts_to(infer, "attention_bias", bias, &scores) != DG_OK) ||
        dg_require_shape(infer, SINK, 1, &q->dims[DG_HEADS]) != DG_OK ||
        dg_require_shape(infer, VALID_TOKENS, 1, tokens) != DG_OK)
        return infer->err->status;
    if (!dg_attr_int(infer->node, "do_rotary"))
        return DG_OK;
    if (dg_require_shape(infer, POSITIONS, DG_COUNT(tokens), tokens) != DG_OK)
        return infer->err->status;
    return dg_check_angle_tables(infer, COS, q->dims[DG_DEPTH]);
}

dg_status dg_infer_group_query(const dg_infer *infer)
{
    int64_t heads, key_heads;
    dg_type q;

    if (check_settings(infer) != DG_OK || dg_read_head_count(infer, "num_heads", &heads) != DG_OK ||
        dg_read_head_count(infer, "kv_num_heads", &key_heads) != DG_OK ||
        dg_check_head_groups(infer, heads, key_heads) != DG_OK ||
        dg_infer_split_heads(infer, Q, infer->in[K].type ? heads : heads + 2 * key_heads, &q) !=
            DG_OK)
        return infer->err->status;

    q.dims[DG_HEADS] = heads;
    infer->out[Y].type = (dg_type){
        q.dtype,
        3,
        {q.dims[DG_BATCH], q.dims[DG_LENGTH], dg_dim_mul(infer->symbols, heads, q.dims[DG_DEPTH])}};
    if (infer_caches(infer, q, key_heads) != DG_OK)
        return infer->err->status;
    return check_per_token(infer, &q);
}

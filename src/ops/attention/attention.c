/* ONNX's Attention. */
#include "ops/attention/heads.h"

#include <math.h>

enum { Q, K, V, MASK, PAST_KEY, PAST_VALUE, VALID_KEYS };
enum { Y, PRESENT_KEY, PRESENT_VALUE, SCORES };

static const char *const head_counts[] = {
    [Q] = "q_num_heads", [K] = "kv_num_heads", [V] = "kv_num_heads"};

/* Whether the mask's last axis provably has so many. */
static bool mask_spans(const dg_value *mask, const dg_value *tokens)
{
    return mask && tokens && mask->type.rank > 0 && tokens->ints.known && tokens->ints.count == 1 &&
           dg_dims_provably_equal(mask->type.dims[mask->type.rank - 1], tokens->ints.at[0]);
}

/* Until opset 24 a mask was broadcast along the keys too, not padded. */
static void broadcast_mask(dg_edit *edit, dg_node *node)
{
    dg_value *mask = dg_input(node, MASK);
    dg_value *keys = dg_edit_count_tokens(edit, dg_input(node, K), dg_input(node, PAST_KEY));

    if (!mask_spans(mask, keys))
        dg_edit_set_input(edit, node, MASK,
                          dg_edit_add(edit, &(dg_node_spec){&dg_op_expand, {mask, keys}}));
    else
        dg_edit_prune(edit, keys->producer);
}

/* Opset 25 forbids the counts of heads where the shapes give them. */
static void attention_upgrade(dg_edit *edit, dg_node *node, int opset)
{
    if (opset < 24 && dg_input(node, K) && dg_input(node, MASK))
        broadcast_mask(edit, node);
    if (dg_input(node, Q) && dg_input(node, Q)->type.rank == DG_HEAD_RANK) {
        dg_edit_remove_attr(edit, node, head_counts[Q]);
        dg_edit_remove_attr(edit, node, head_counts[K]);
    }
}

/* ---- Inference ---- */

static dg_status check_settings(const dg_infer *infer)
{
    static const char *const windows[] = {"left_window_size", "right_window_size"};
    const dg_operand *in = infer->in;
    int64_t mode = dg_attr_int(infer->node, "qk_matmul_output_mode");
    int64_t precision = dg_attr_int(infer->node, "softmax_precision");

    if (mode < DG_SCORES_SCALED || mode > DG_SCORES_NORMALISED)
        return dg_refuse_attr(infer, "qk_matmul_output_mode", "from 0 to 3");
    if (precision < 0 || precision >= DG_DTYPE_LIMIT ||
        !dg_dtype_in((dg_dtype)precision, DG_TYPES_FLOAT))
        return dg_refuse_attr(infer, "softmax_precision", "the code of a float type");
    for (size_t i = 0; i < DG_COUNT(windows); i++) {
        if (dg_attr_int(infer->node, windows[i]) < -1)
            return dg_refuse_attr(infer, windows[i], "at least -1");
    }
    if (!in[PAST_KEY].type != !in[PAST_VALUE].type)
        return dg_infer_fail(infer, DG_ERR_MODEL, "past_key and past_value must come together");
    if (in[PAST_KEY].type && in[VALID_KEYS].type)
        return dg_infer_fail(infer, DG_ERR_MODEL, "nonpad_kv_seqlen cannot go with past_key");
    return DG_OK;
}

/* An input's type, at rank 4. */
static dg_status infer_heads(const dg_infer *infer, int input, dg_type *type)
{
    const dg_type *given = infer->in[input].type;
    int64_t count;

    if (infer->in[Q].type->rank == DG_HEAD_RANK) {
        *type = dg_type_of_rank(given->dtype, DG_HEAD_RANK);
        if (dg_require_shape(infer, input, type->rank, type->dims) != DG_OK)
            return infer->err->status;
        if (given->rank == DG_HEAD_RANK)
            *type = *given;
        return DG_OK;
    }
    if (dg_read_head_count(infer, head_counts[input], &count) != DG_OK)
        return infer->err->status;
    return dg_infer_split_heads(infer, input, count, type);
}

static dg_status check_fit(const dg_infer *infer, const dg_type *types)
{
    const dg_dim *q = types[Q].dims, *k = types[K].dims, *v = types[V].dims;
    bool fit = !dg_dims_provably_differ(q[DG_BATCH], k[DG_BATCH]) &&
               !dg_dims_provably_differ(q[DG_DEPTH], k[DG_DEPTH]);

    for (int axis = 0; axis < DG_DEPTH; axis++)
        fit = fit && !dg_dims_provably_differ(k[axis], v[axis]);
    if (!fit)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "as [batch, heads, length, depth], Q %s, K %s and V %s do not fit",
                             dg_shape_text(infer->symbols, &types[Q]).text,
                             dg_shape_text(infer->symbols, &types[K]).text,
                             dg_shape_text(infer->symbols, &types[V]).text);
    return dg_check_head_groups(infer, q[DG_HEADS], k[DG_HEADS]);
}

static dg_dim past_length(const dg_type *past)
{
    if (!past)
        return 0;
    return past->rank == DG_HEAD_RANK ? past->dims[DG_LENGTH] : DG_DIM_UNKNOWN;
}

/* Of the keys or values, once the new ones have joined the past. */
static dg_dtype cache_dtype(const dg_infer *infer, int input)
{
    const dg_type *past = infer->in[PAST_KEY + input - K].type;
    return (past ? past : infer->in[input].type)->dtype;
}

static dg_status infer_cache(const dg_infer *infer, int past, dg_type added, dg_type *present)
{
    dg_dim length = past_length(infer->in[PAST_KEY].type);

    added.dtype = present->dtype;
    *present = added;
    present->dims[DG_LENGTH] = dg_dim_add(infer->symbols, length, added.dims[DG_LENGTH]);
    added.dims[DG_LENGTH] = length;
    return dg_require_shape(infer, past, added.rank, added.dims);
}

/* The mask may be shorter than the keys, and then hides the rest. */
static dg_status check_mask(const dg_infer *infer, dg_type scores)
{
    const dg_type *mask = infer->in[MASK].type;

    if (!mask)
        return DG_OK;
    if (mask->rank > 0) {
        dg_dim length = mask->dims[mask->rank - 1], *keys = &scores.dims[DG_HEAD_RANK - 1];
        if (dg_dims_provably_differ(length, *keys) && length < *keys)
            *keys = length;
    }
    return dg_check_broadcasts_to(infer, "attn_mask", mask, &scores);
}

static dg_status attention_infer(const dg_infer *infer)
{
    dg_inferred *out = infer->out;
    dg_type types[V + 1];

    out[PRESENT_KEY].type.dtype = cache_dtype(infer, K);
    out[PRESENT_VALUE].type.dtype = cache_dtype(infer, V);
    if (check_settings(infer) != DG_OK || dg_check_cache_dtype(infer, K, Q) != DG_OK ||
        dg_check_cache_dtype(infer, PAST_KEY, Q) != DG_OK ||
        (infer->in[Q].type->dtype != DG_FLOAT32 &&
         dg_check_cache_dtype(infer, PAST_VALUE, V) != DG_OK))
        return infer->err->status;
    if (infer->in[Q].type->rank == DG_RANK_UNKNOWN)
        return DG_OK;
    for (int i = Q; i <= V; i++) {
        if (infer_heads(infer, i, &types[i]) != DG_OK)
            return infer->err->status;
    }
    if (check_fit(infer, types) != DG_OK ||
        infer_cache(infer, PAST_KEY, types[K], &out[PRESENT_KEY].type) != DG_OK ||
        infer_cache(infer, PAST_VALUE, types[V], &out[PRESENT_VALUE].type) != DG_OK ||
        dg_require_shape(infer, VALID_KEYS, 1, types[Q].dims) != DG_OK)
        return infer->err->status;

    dg_type *y = &out[Y].type;
    dg_dim heads_in_row = infer->in[Q].type->rank == 3 ? types[Q].dims[DG_HEADS] : 1;
    *y = *infer->in[Q].type;
    y->dims[y->rank - 1] = dg_dim_mul(infer->symbols, heads_in_row, types[V].dims[DG_DEPTH]);
    out[SCORES].type = types[Q];
    out[SCORES].type.dims[DG_HEAD_RANK - 1] = out[PRESENT_KEY].type.dims[DG_LENGTH];
    return check_mask(infer, out[SCORES].type);
}

/* ---- Execution ---- */

static dg_heads input_heads(const dg_run *run, int input)
{
    return dg_heads_of(run->in[input], dg_attr_int(run->node, head_counts[input]));
}

/* The past keys or values, followed by the new ones. */
static dg_status extend_cache(const dg_run *run, int input, const dg_tensor *past,
                              const dg_tensor *present, dg_heads *all)
{
    dg_heads added = input_heads(run, input);
    int64_t old_length = past ? past->type.dims[DG_LENGTH] : 0;

    *all = added;
    if (!past && !present)
        return DG_OK;
    all->dims[DG_LENGTH] += old_length;
    all->dtype = past ? past->type.dtype : added.dtype;
    if (dg_heads_to_write(run, present, all) != DG_OK)
        return run->err->status;
    if (past)
        dg_copy_heads(run, dg_slice_heads(*all, DG_LENGTH, 0, old_length), dg_heads_of(past, 0));
    dg_copy_heads(run, dg_slice_heads(*all, DG_LENGTH, old_length, added.dims[DG_LENGTH]), added);
    return DG_OK;
}

static dg_status set_mask(const dg_run *run, dg_attention *attention)
{
    dg_tensor mask;

    if (!run->in[MASK])
        return DG_OK;
    if (dg_additive_mask(run, run->in[MASK], &mask) != DG_OK)
        return run->err->status;
    dg_attention_set_per_score(attention, DG_ATTENTION_MASK, &mask);
    return DG_OK;
}

/* How far a query sees to one side. */
static int64_t reach(const dg_node *node, const char *name)
{
    int64_t size = dg_attr_int(node, name);
    return size < 0 ? DG_OPEN_WINDOW : dg_min(size, DG_OPEN_WINDOW);
}

static dg_status set_windows(const dg_run *run, dg_attention *attention)
{
    const dg_attention_head *head = &attention->first;
    const dg_type *mask = run->in[MASK] ? &run->in[MASK]->type : NULL;
    const int64_t *valid_keys = run->in[VALID_KEYS] ? run->in[VALID_KEYS]->data : NULL;
    int64_t batch = attention->axes[DG_BATCH].extent;
    int64_t behind = reach(run->node, "left_window_size");
    int64_t ahead = dg_attr_int(run->node, "is_causal") ? 0 : reach(run->node, "right_window_size");
    int64_t past = run->in[PAST_KEY] ? run->in[PAST_KEY]->type.dims[DG_LENGTH] : 0;
    int64_t end = mask && mask->rank > 0 ? mask->dims[mask->rank - 1] : head->keys;
    dg_key_window *windows = dg_run_scratch(run, (size_t)batch * sizeof *windows);

    if (!windows)
        return run->err->status;
    for (int64_t i = 0; i < batch; i++) {
        int64_t keys = valid_keys ? valid_keys[i] : head->keys;
        if (keys < 0 || keys > head->keys)
            return dg_run_fail(run, DG_ERR_VALUE,
                               "nonpad_kv_seqlen[%" PRId64 "] is %" PRId64 ", with %" PRId64
                               " keys",
                               i, keys, head->keys);
        int64_t offset = valid_keys ? keys - head->queries : past;
        windows[i] = (dg_key_window){offset - behind, offset + ahead, dg_min(keys, end)};
    }
    attention->windows = windows;
    return DG_OK;
}

static dg_status compute(const dg_run *run, bool tuned)
{
    const dg_attr *scale = dg_find_attr(run->node, "scale");
    dg_heads q = input_heads(run, Q), k, v;

    if (extend_cache(run, K, run->in[PAST_KEY], run->out[PRESENT_KEY], &k) != DG_OK ||
        extend_cache(run, V, run->in[PAST_VALUE], run->out[PRESENT_VALUE], &v) != DG_OK)
        return run->err->status;

    dg_attention attention =
        dg_attention_of_heads(q, k, v, dg_heads_of(run->out[Y], q.dims[DG_HEADS]));
    if (scale)
        attention.first.scale = scale->f;
    attention.first.softcap = fmaxf(dg_attr_float(run->node, "softcap"), 0);
    attention.first.stage = (dg_score_stage)dg_attr_int(run->node, "qk_matmul_output_mode");
    dg_attention_set_per_score(&attention, DG_ATTENTION_SCORES, run->out[SCORES]);
    if (set_mask(run, &attention) != DG_OK || set_windows(run, &attention) != DG_OK)
        return run->err->status;
    return dg_attend(run, &attention, tuned);
}

static dg_status attention_reference(const dg_run *run)
{
    return dg_run_in_float32(run, 0, compute, false);
}

/* Only the reference has a softmax in double precision. */
static dg_status attention_tuned(const dg_run *run)
{
    return dg_run_in_float32(run, 0, compute,
                             dg_attr_int(run->node, "softmax_precision") != DG_FLOAT64);
}

static void count_work(const dg_run *run, dg_work *work)
{
    int64_t past = run->in[PAST_KEY] ? run->in[PAST_KEY]->type.dims[DG_LENGTH] : 0;
    int64_t keys = past + input_heads(run, K).dims[DG_LENGTH];
    const dg_tensor *valid = run->in[VALID_KEYS];

    if (valid && run->in[K]->type.rank == DG_HEAD_RANK) {
        keys = 0;
        for (int64_t i = 0; i < dg_type_count(&valid->type); i++)
            keys = dg_max(keys, ((const int64_t *)valid->data)[i]);
        dg_count_used_cache(run->in[K], keys, work);
        dg_count_used_cache(run->in[V], keys, work);
    }
    dg_count_attention(run, dg_type_count(&run->in[Q]->type), keys, work);
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    const dg_node *node = rule->node;
    bool is_flat = rule->in[Q].rank == 3;
    dg_dim heads[K + 1];

    for (int i = Q; i <= K; i++)
        heads[i] = is_flat ? dg_attr_int(node, head_counts[i]) : rule->in[i].type->dims[DG_HEADS];

    const char *group = dg_dims_provably_equal(heads[Q], heads[K]) ? "" : "g";
    if (is_flat || *group)
        dg_rule_factor(rule, 'h')->must_divide[0] = heads[K];
    dg_name_heads(&rule->in[Q], group);
    dg_name_heads(&rule->out[Y], group);
    for (int i = K; i < node->n_inputs; i++) {
        if (i == MASK)
            dg_name_scores(rule, &rule->in[i], heads[Q]);
        else if (i == VALID_KEYS)
            dg_spell_axes(&rule->in[i], 0, "b");
        else
            dg_name_heads(&rule->in[i], "");
    }
    for (int i = PRESENT_KEY; i < node->n_outputs; i++)
        dg_name_heads(&rule->out[i], i == SCORES ? group : "");
}

static void localise(dg_local_node *local)
{
    dg_localise_head_count(local, head_counts[Q]);
    dg_localise_head_count(local, head_counts[K]);
}

static const dg_sharding_def sharding = {
    .summary = "b(hg)11,bh11,bh11 -> b(hg)11. The KV cache is sharded like K, and the mask "
               "broadcasts. h is the heads of K. A mesh axis must divide h if heads are grouped, "
               "or share an axis with the head size.",
    .build = build_rule,
    .depends_on = {"q_num_heads", "kv_num_heads"},
    .localise = localise,
};

const dg_op_def dg_op_attention = {
    .name = "Attention",
    .summary =
        "Softmax(scale * Q @ K' + mask) @ V, with grouped heads, sliding windows and a KV cache",
    .since_opset = 25,
    .oldest_opset = 23,
    .inputs =
        DG_PORTS({"Q", DG_TYPES_AS_FLOAT32}, {"K", DG_TYPES_AS_FLOAT32, .flags = DG_STAYS_NARROW},
                 {"V", DG_TYPES_AS_FLOAT32, .flags = DG_STAYS_NARROW},
                 {"attn_mask", DG_TYPES_ORDINARY, .flags = DG_OPTIONAL},
                 {"past_key", DG_TYPES_AS_FLOAT32, .flags = DG_CACHE_PORT},
                 {"past_value", DG_TYPES_AS_FLOAT32, .flags = DG_CACHE_PORT},
                 {"nonpad_kv_seqlen", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_AS_FLOAT32},
                        {"present_key", DG_TYPES_AS_FLOAT32, .flags = DG_CACHE_PORT},
                        {"present_value", DG_TYPES_AS_FLOAT32, .flags = DG_CACHE_PORT},
                        {"qk_matmul_output", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS(
        {DG_INT("is_causal", 0)}, {DG_INT("q_num_heads", 0)}, {DG_INT("kv_num_heads", 0)},
        {DG_INT("left_window_size", -1)}, {DG_INT("right_window_size", -1)},
        {DG_INT("qk_matmul_output_mode", DG_SCORES_SCALED)}, {DG_FLOAT("scale", 0), DG_NO_DEFAULT},
        {DG_FLOAT("softcap", 0)}, {DG_INT("softmax_precision", DG_FLOAT32)}),
    .sharding = &sharding,
    .upgrade = attention_upgrade,
    .infer = attention_infer,
    .reference = attention_reference,
    .tuned = attention_tuned,
    .count_work = count_work,
};

/* ONNX Runtime's GroupQueryAttention, as its CPU kernel has it.
 *
 * seqlens_k + 1 says how many tokens each sequence has after this step. The present cache is as
 * long as total_sequence_length, or as the past one if that has room to spare. If the new tokens
 * are the total, they are a first prompt, which may be padded on the right. So may any step's, if
 * query_seqlens says how many are valid. A layer that shares another's cache brings no new keys. */
#include "ops/attention/group_query.h"

#include <float.h>
#include <math.h>

/* ---- Execution ---- */

static dg_group_step describe(const dg_run *run, bool tuned)
{
    int64_t heads = dg_attr_int(run->node, "num_heads");
    int64_t key_heads = dg_attr_int(run->node, "kv_num_heads");
    dg_group_step step = {
        .run = run,
        .tuned = tuned,
        .batch = run->in[Q]->type.dims[0],
        .length = run->in[Q]->type.dims[1],
        .total = *(const int32_t *)run->in[TOTAL]->data,
        .past_capacity = run->in[PAST_KEY] ? run->in[PAST_KEY]->type.dims[DG_LENGTH] : 0,
        .last_keys = run->in[LAST_KEYS]->data,
        .valid_tokens = run->in[VALID_TOKENS] ? run->in[VALID_TOKENS]->data : NULL,
    };

    for (int i = Q; i <= V; i++) {
        int64_t count = i == Q ? heads : key_heads;
        if (run->in[K])
            step.added[i] = dg_heads_of(run->in[i], count);
        else
            step.added[i] = dg_slice_heads(dg_heads_of(run->in[Q], heads + 2 * key_heads), DG_HEADS,
                                           i == Q ? 0 : heads + (i - K) * key_heads, count);
    }
    return step;
}

static int64_t group_size(const dg_group_step *step)
{
    return step->added[Q].dims[DG_HEADS] / step->added[K].dims[DG_HEADS];
}

static dg_status find_angles(dg_group_step *step)
{
    const dg_run *run = step->run;
    const int64_t *given = run->in[POSITIONS] ? run->in[POSITIONS]->data : NULL;
    int64_t tokens = step->batch * step->length;
    int64_t *positions = dg_run_scratch(run, (size_t)tokens * sizeof *positions);

    if (!positions)
        return run->err->status;
    for (int64_t i = 0; i < tokens; i++) {
        if (i % step->length >= count_valid(step, i / step->length))
            positions[i] = 0; /* padding may lie beyond the tables */
        else if (!given)
            positions[i] = count_past(step, i / step->length) + i % step->length;
        else if (is_first_prompt(step)) /* a first prompt counts on from the first position */
            positions[i] = dg_min(given[0], INT64_MAX - step->length) + i % step->length;
        else
            positions[i] = given[i];
    }
    step->angles.pairing =
        dg_attr_int(run->node, "rotary_interleaved") ? DG_PAIR_NEIGHBOURS : DG_PAIR_HALVES;
    return dg_look_up_angles(run, COS, positions, tokens, &step->angles);
}

static dg_status rotate(dg_group_step *step, int input)
{
    dg_heads turned = step->added[input];

    if (input == K && !brings_keys(step))
        return DG_OK;
    if (dg_heads_to_write(step->run, NULL, &turned) != DG_OK)
        return step->run->err->status;
    dg_rotate_heads(step->run, turned, step->added[input], &step->angles, step->tuned);
    step->added[input] = turned;
    return DG_OK;
}

/* For a quantised cache, the new keys or values become codes, and the queries take the keys'
 * scales. */
static dg_status apply_scales(dg_group_step *step, int input)
{
    const dg_tensor *scales = step->run->in[input == V ? V_SCALE : K_SCALE];
    dg_heads scaled = step->added[input];

    if (!scales)
        return DG_OK;
    if (dg_heads_to_write(step->run, NULL, &scaled) != DG_OK)
        return step->run->err->status;
    if (input == Q)
        dg_scale_heads(scaled, step->added[Q], scales, group_size(step));
    else
        dg_quantize_heads(scaled, step->added[input], scales,
                          step->run->in[PAST_KEY + input - K]->type.dtype);
    step->added[input] = scaled;
    return DG_OK;
}

static const dg_key_window *list_windows(const dg_group_step *step)
{
    int64_t size = dg_attr_int(step->run->node, "local_window_size");
    int64_t behind = size < 0 ? DG_OPEN_WINDOW : dg_min(size - 1, DG_OPEN_WINDOW);
    int64_t ahead = dg_attr_int(step->run->node, "causal") ? 0 : DG_OPEN_WINDOW;
    dg_key_window *windows = dg_run_scratch(step->run, (size_t)step->batch * sizeof *windows);

    for (int64_t i = 0; windows && i < step->batch; i++) {
        int64_t evicted = dg_count_evicted(step, i), past = count_past(step, i) - evicted;
        windows[i] = (dg_key_window){past - behind, past + ahead, count_tokens(step, i) - evicted};
    }
    return windows;
}

/* ONNX Runtime has two kernels. To the one that takes these steps, the lowest float hides a key as
 * -infinity does, so that a query with no other key gives zeros. */
static bool hides_by_lowest_float(const dg_group_step *step)
{
    const dg_node *node = step->run->node;

    return dg_attr_int(node, "causal") && dg_attr_float(node, "softcap") == 0 &&
           dg_attr_int(node, "qk_output") == NO_SCORES && step->total > 1;
}

/* A bias goes by position, and the rows of a sliding cache do not. */
static dg_status drop_evicted_keys(const dg_group_step *step, const dg_tensor *bias,
                                   dg_tensor *resident)
{
    dg_heads from = dg_broadcast_heads(bias), to = step->added[Q];

    to.dims[DG_DEPTH] = step->keys;
    if (dg_heads_to_write(step->run, NULL, &to) != DG_OK)
        return step->run->err->status;
    *resident = (dg_tensor){dg_type_make(DG_FLOAT32, DG_HEAD_RANK, to.dims), to.data};
    memset(to.data, 0, dg_type_bytes(&resident->type));
    for (int64_t i = 0; i < step->batch; i++) {
        int64_t evicted = dg_count_evicted(step, i), count = count_tokens(step, i) - evicted;
        dg_copy_heads(
            step->run, dg_slice_heads(dg_slice_heads(to, DG_BATCH, i, 1), DG_DEPTH, 0, count),
            dg_slice_heads(dg_slice_heads(from, DG_BATCH, i, 1), DG_DEPTH, evicted, count));
    }
    return DG_OK;
}

static dg_status set_bias(const dg_group_step *step, dg_attention *attention)
{
    const dg_tensor *given = step->run->in[BIAS];
    dg_tensor bias, resident;

    if (given && hides_by_lowest_float(step)) {
        if (dg_copy_as_float32(step->run, given, &bias) != DG_OK)
            return step->run->err->status;
        float *elements = bias.data;
        for (int64_t i = 0, count = dg_type_count(&bias.type); i < count; i++)
            elements[i] = elements[i] == -FLT_MAX ? -INFINITY : elements[i];
        given = &bias;
    }
    if (given && step->keys < step->total) {
        if (drop_evicted_keys(step, given, &resident) != DG_OK)
            return step->run->err->status;
        given = &resident;
    }
    dg_attention_set_per_score(attention, DG_ATTENTION_MASK, given);
    return DG_OK;
}

/* A smooth softmax has a sink of 0. */
static void set_sink(const dg_run *run, dg_attention *attention)
{
    static const float zero = 0;

    if (run->in[SINK]) {
        attention->first.sink.data = run->in[SINK]->data;
        attention->axes[DG_HEADS].strides[DG_ATTENTION_SINK] = 1;
    } else if (dg_attr_int(run->node, "smooth_softmax") == 1) {
        attention->first.sink.data = (float *)&zero;
    }
}

/* output_qk has 0 outside a query's window, even before the softmax. */
static void zero_hidden_scores(const dg_attention *attention)
{
    for (int64_t index = 0; index < dg_attention_count_heads(attention); index++) {
        dg_attention_head head = dg_attention_head_at(attention, index);
        for (int64_t query = 0; query < head.queries; query++) {
            dg_key_range seen = dg_keys_in_window(&head, query, query);
            for (int64_t key = 0; key < head.keys; key++) {
                if (key < seen.begin || key >= seen.end)
                    *dg_strided_at(&head.scores, query, key) = 0;
            }
        }
    }
}

static dg_status attend(const dg_group_step *step, dg_heads k, dg_heads v)
{
    const dg_run *run = step->run;
    float scale = dg_attr_float(run->node, "scale");
    dg_heads y = dg_heads_of(run->out[Y], step->added[Q].dims[DG_HEADS]);
    dg_attention attention = dg_attention_of_heads(step->added[Q], k, v, y);

    attention.first.keys = step->keys;
    if (scale != 0)
        attention.first.scale = scale;
    attention.first.softcap = fmaxf(dg_attr_float(run->node, "softcap"), 0);
    attention.first.stage = dg_attr_int(run->node, "qk_output") == BEFORE_SOFTMAX
                                ? DG_SCORES_MASKED
                                : DG_SCORES_NORMALISED;
    dg_attention_set_per_score(&attention, DG_ATTENTION_SCORES, run->out[SCORES]);
    set_sink(run, &attention);
    attention.windows = list_windows(step);
    if (!attention.windows || set_bias(step, &attention) != DG_OK ||
        dg_attend(run, &attention, step->tuned) != DG_OK)
        return run->err->status;
    if (run->in[V_SCALE])
        dg_scale_heads(y, y, run->in[V_SCALE], group_size(step));
    if (run->out[SCORES])
        zero_hidden_scores(&attention);
    return DG_OK;
}

static dg_status compute(const dg_run *run, bool tuned)
{
    dg_group_step step = describe(run, tuned);
    dg_heads k, v;

    if (dg_plan_caches(&step) != DG_OK)
        return run->err->status;
    if (dg_attr_int(run->node, "do_rotary") &&
        (find_angles(&step) != DG_OK || rotate(&step, Q) != DG_OK || rotate(&step, K) != DG_OK))
        return run->err->status;
    for (int i = Q; i <= V; i++) {
        if (apply_scales(&step, i) != DG_OK)
            return run->err->status;
    }
    if (dg_fill_cache(&step, K, &k) != DG_OK || dg_fill_cache(&step, V, &v) != DG_OK)
        return run->err->status;
    return attend(&step, k, v);
}

#define TABLES (DG_INPUT_BIT(COS) | DG_INPUT_BIT(SIN))

static dg_status attention_reference(const dg_run *run)
{
    return dg_run_in_float32(run, TABLES, compute, false);
}

static dg_status attention_tuned(const dg_run *run)
{
    return dg_run_in_float32(run, TABLES, compute, true);
}

static void count_work(const dg_run *run, dg_work *work)
{
    int64_t total = *(const int32_t *)run->in[TOTAL]->data;

    dg_count_attention(run, dg_type_count(&run->out[Y]->type), total, work);
    for (int i = 0; i < 2; i++) {
        const dg_tensor *past = run->in[PAST_KEY + i], *present = run->out[PRESENT_KEY + i];
        if (past && present && past->data == present->data) {
            dg_count_used_cache(past, 0, work);
            dg_count_used_cache(present, total, work);
        }
    }
    for (int i = COS; i <= SIN; i++) /* of which it reads next to nothing */
        work->bytes -= run->in[i] ? (double)dg_type_bytes(&run->in[i]->type) : 0;
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    const dg_node *node = rule->node;
    int64_t heads = dg_attr_int(node, "num_heads"), key_heads = dg_attr_int(node, "kv_num_heads");

    for (int i = Q; i <= PAST_VALUE; i++)
        dg_name_heads(&rule->in[i], i == Q && heads > key_heads ? "g" : "");
    for (int i = Y; i < node->n_outputs; i++)
        dg_name_heads(&rule->out[i], (i == Y || i == SCORES) && heads > key_heads ? "g" : "");
    dg_rule_factor(rule, 'h')->must_divide[0] = key_heads;
    if (!dg_input(node, K) || dg_input(node, SINK) || dg_input(node, K_SCALE) ||
        dg_input(node, V_SCALE))
        dg_rule_pin(rule, 'h');

    dg_spell_axes(&rule->in[LAST_KEYS], 0, "b");
    if (dg_input(node, VALID_TOKENS))
        dg_spell_axes(&rule->in[VALID_TOKENS], 0, "b");
    if (dg_input(node, POSITIONS)) /* the whole batch may go by the first of them */
        dg_rule_pin(rule, 'b');
    if (dg_input(node, BIAS))
        dg_name_scores(rule, &rule->in[BIAS], heads);
}

static void localise(dg_local_node *local)
{
    dg_localise_head_count(local, "num_heads");
    dg_localise_head_count(local, "kv_num_heads");
}

static const dg_sharding_def sharding = {
    .summary = "b1(hg),b1h,b1h,bh11,bh11,b -> b1(hg),bh11,bh11. h is kv_num_heads, which a mesh "
               "axis must divide. The heads are whole with a packed query, head_sink or scales, "
               "and so is a batch with position_ids.",
    .build = build_rule,
    .parameters = DG_INPUT_BIT(TOTAL),
    .depends_on = {"num_heads", "kv_num_heads"},
    .localise = localise,
};

#define CACHE_TYPES (DG_TYPES_AS_FLOAT32 | DG_TYPES_8BIT_INT)
#define PRESENT_OF(past) (DG_CACHE_PORT | DG_MAY_REUSE(past) | DG_REUSES_ONLY_FEEDS)

const dg_op_def dg_op_group_query_attention = {
    .name = "GroupQueryAttention",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary =
        "A decoder's attention, with rotary embedding and a growing or preallocated KV cache",
    .since_opset = 1,
    .inputs = DG_PORTS(
        {"query", DG_TYPES_AS_FLOAT32, 'T'}, {"key", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
        {"value", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
        {"past_key", CACHE_TYPES, .flags = DG_CACHE_PORT},
        {"past_value", CACHE_TYPES, .flags = DG_CACHE_PORT}, {"seqlens_k", DG_TYPE(DG_INT32)},
        {"total_sequence_length", DG_TYPE(DG_INT32)},
        {"cos_cache", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
        {"sin_cache", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
        {"position_ids", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
        {"attention_bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
        {"head_sink", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
        {"k_scale", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
        {"v_scale", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}, DG_REFUSED_PORT("q_norm_weight"),
        DG_REFUSED_PORT("k_norm_weight"),
        {"query_seqlens", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_AS_FLOAT32},
                        {"present_key", CACHE_TYPES, .flags = PRESENT_OF(PAST_KEY)},
                        {"present_value", CACHE_TYPES, .flags = PRESENT_OF(PAST_VALUE)},
                        {"output_qk", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS(
        {DG_INT("num_heads", 0), DG_REQUIRED}, {DG_INT("kv_num_heads", 0), DG_REQUIRED},
        {DG_INT("causal", 1)}, {DG_INT("local_window_size", -1)}, {DG_INT("do_rotary", 0)},
        {DG_INT("rotary_interleaved", 0)}, {DG_FLOAT("scale", 0)}, {DG_FLOAT("softcap", 0)},
        {DG_INT("smooth_softmax", 0)}, {DG_INT("qk_output", 0)},
        {DG_INT("sliding_window_cache", 0)}, {DG_STRING("k_quant_type", "NONE")},
        {DG_STRING("v_quant_type", "NONE")}, {DG_INT("kv_cache_bit_width", 0)},
        /* These matter only with q_norm_weight and k_norm_weight. */
        {DG_FLOAT("qk_norm_epsilon", 1e-6F)}, {DG_FLOAT("q_norm_epsilon", 0), DG_NO_DEFAULT},
        {DG_FLOAT("k_norm_epsilon", 0), DG_NO_DEFAULT}),
    .sharding = &sharding,
    .infer = dg_infer_group_query,
    .reference = attention_reference,
    .tuned = attention_tuned,
    .count_work = count_work,
};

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

struct step {
    const dg_run *run;
    bool tuned;
    dg_heads added[V + 1]; /* the new queries, keys and values */
    int64_t batch, length, total;
    int64_t past_capacity;
    const int32_t *last_keys;
    const int32_t *valid_tokens; /* or NULL */
    dg_angles angles;            /* without data unless the node rotates */
};

static struct step describe(const dg_run *run, bool tuned)
{
    int64_t heads = dg_attr_int(run->node, "num_heads");
    int64_t key_heads = dg_attr_int(run->node, "kv_num_heads");
    struct step step = {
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

/* The tokens of a sequence after this step. */
static int64_t count_tokens(const struct step *step, int64_t sequence)
{
    return (int64_t)step->last_keys[sequence] + 1;
}

static int64_t group_size(const struct step *step)
{
    return step->added[Q].dims[DG_HEADS] / step->added[K].dims[DG_HEADS];
}

static bool is_first_prompt(const struct step *step)
{
    return !step->valid_tokens && step->length == step->total;
}

static int64_t count_valid(const struct step *step, int64_t sequence)
{
    return step->valid_tokens ? step->valid_tokens[sequence] : step->length;
}

/* The position of its first query. */
static int64_t count_past(const struct step *step, int64_t sequence)
{
    return is_first_prompt(step) ? 0 : count_tokens(step, sequence) - count_valid(step, sequence);
}

static bool brings_keys(const struct step *step)
{
    return step->added[K].dims[DG_LENGTH] > 0;
}

/* The keys that come from the past cache. */
static int64_t count_cached(const struct step *step, int64_t sequence)
{
    return brings_keys(step) ? count_past(step, sequence) : count_tokens(step, sequence);
}

static dg_status check_lengths(const struct step *step)
{
    for (int64_t i = 0; i < step->batch; i++) {
        int64_t tokens = count_tokens(step, i), past = count_past(step, i);
        if (count_valid(step, i) < 0 || count_valid(step, i) > step->length)
            return dg_run_fail(step->run, DG_ERR_VALUE,
                               "query_seqlens[%" PRId64 "] is %" PRId64 ", with %" PRId64
                               " new tokens",
                               i, count_valid(step, i), step->length);
        if (tokens < 0 || tokens > step->total || past < 0 ||
            count_cached(step, i) > step->past_capacity)
            return dg_run_fail(
                step->run, DG_ERR_VALUE,
                "seqlens_k[%" PRId64 "] is %" PRId64 ", which does not fit %" PRId64
                " new tokens, a past cache of %" PRId64 " and a total_sequence_length of %" PRId64,
                i, tokens - 1, count_valid(step, i), step->past_capacity, step->total);
    }
    return DG_OK;
}

static dg_status find_angles(struct step *step)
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

static dg_status rotate(struct step *step, int input)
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

/* For an int8 cache, the new keys or values become codes, and the queries take the keys' scales. */
static dg_status apply_scales(struct step *step, int input)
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
        dg_quantize_heads(scaled, step->added[input], scales);
    step->added[input] = scaled;
    return DG_OK;
}

static dg_heads some_tokens(dg_heads heads, int64_t sequence, int64_t first, int64_t count)
{
    return dg_slice_heads(dg_slice_heads(heads, DG_BATCH, sequence, 1), DG_LENGTH, first, count);
}

/* Each sequence gets its past keys or values, then the new ones, then zeros. In the past's own
 * memory only the new ones are written. */
static dg_status fill_cache(const struct step *step, int input, dg_heads *cache)
{
    const dg_run *run = step->run;
    const dg_tensor *past = run->in[PAST_KEY + input - K];
    const dg_tensor *present = run->out[PRESENT_KEY + input - K];
    int64_t capacity = dg_max(step->total, step->past_capacity);
    float zero = 0;

    *cache = past ? dg_heads_of(past, 0) : step->added[input];
    if (past && !present && !brings_keys(step))
        return DG_OK;
    cache->dims[DG_LENGTH] = capacity;
    cache->dtype = present ? present->type.dtype : cache->dtype;
    if (dg_heads_to_write(run, present, cache) != DG_OK)
        return run->err->status;
    for (int64_t i = 0; i < step->batch; i++) {
        int64_t old = count_cached(step, i), added = brings_keys(step) ? count_valid(step, i) : 0;
        int64_t used = old + added;
        dg_copy_heads(run, some_tokens(*cache, i, old, added),
                      some_tokens(step->added[input], i, 0, added));
        if (past && past->data == cache->data)
            continue;
        if (past)
            dg_copy_heads(run, some_tokens(*cache, i, 0, old),
                          some_tokens(dg_heads_of(past, 0), i, 0, old));
        dg_copy_heads(run, some_tokens(*cache, i, used, capacity - used),
                      (dg_heads){&zero, cache->dtype});
    }
    return DG_OK;
}

static const dg_key_window *list_windows(const struct step *step)
{
    int64_t size = dg_attr_int(step->run->node, "local_window_size");
    int64_t behind = size < 0 ? DG_OPEN_WINDOW : dg_min(size - 1, DG_OPEN_WINDOW);
    int64_t ahead = dg_attr_int(step->run->node, "causal") ? 0 : DG_OPEN_WINDOW;
    dg_key_window *windows = dg_run_scratch(step->run, (size_t)step->batch * sizeof *windows);

    for (int64_t i = 0; windows && i < step->batch; i++) {
        int64_t past = count_past(step, i);
        windows[i] = (dg_key_window){past - behind, past + ahead, count_tokens(step, i)};
    }
    return windows;
}

/* ONNX Runtime has two kernels. To the one that takes these steps, the lowest float hides a key as
 * -infinity does, so that a query with no other key gives zeros. */
static bool hides_by_lowest_float(const struct step *step)
{
    const dg_node *node = step->run->node;

    return dg_attr_int(node, "causal") && dg_attr_float(node, "softcap") == 0 &&
           dg_attr_int(node, "qk_output") == NO_SCORES && step->total > 1;
}

static dg_status set_bias(const struct step *step, dg_attention *attention)
{
    const dg_tensor *given = step->run->in[BIAS];
    dg_tensor bias;

    if (given && hides_by_lowest_float(step)) {
        if (dg_copy_as_float32(step->run, given, &bias) != DG_OK)
            return step->run->err->status;
        float *elements = bias.data;
        for (int64_t i = 0, count = dg_type_count(&bias.type); i < count; i++)
            elements[i] = elements[i] == -FLT_MAX ? -INFINITY : elements[i];
        given = &bias;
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

static dg_status attend(const struct step *step, dg_heads k, dg_heads v)
{
    const dg_run *run = step->run;
    float scale = dg_attr_float(run->node, "scale");
    dg_heads y = dg_heads_of(run->out[Y], step->added[Q].dims[DG_HEADS]);
    dg_attention attention = dg_attention_of_heads(step->added[Q], k, v, y);

    attention.first.keys = step->total;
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
    struct step step = describe(run, tuned);
    dg_heads k, v;

    if (check_lengths(&step) != DG_OK)
        return run->err->status;
    if (dg_attr_int(run->node, "do_rotary") &&
        (find_angles(&step) != DG_OK || rotate(&step, Q) != DG_OK || rotate(&step, K) != DG_OK))
        return run->err->status;
    for (int i = Q; i <= V; i++) {
        if (apply_scales(&step, i) != DG_OK)
            return run->err->status;
    }
    if (fill_cache(&step, K, &k) != DG_OK || fill_cache(&step, V, &v) != DG_OK)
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

#define CACHE_TYPES (DG_TYPES_AS_FLOAT32 | DG_TYPE(DG_INT8))
#define PRESENT_OF(past) (DG_CACHE_PORT | DG_MAY_REUSE(past) | DG_REUSES_ONLY_FEEDS)

const dg_op_def dg_op_group_query_attention = {
    .name = "GroupQueryAttention",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "A decoder's attention, with rotary embedding and a growing or preallocated cache",
    .since_opset = 1,
    .inputs = {{"query", DG_TYPES_AS_FLOAT32, 'T'},
               {"key", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
               {"value", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
               {"past_key", CACHE_TYPES, .flags = DG_CACHE_PORT},
               {"past_value", CACHE_TYPES, .flags = DG_CACHE_PORT},
               {"seqlens_k", DG_TYPE(DG_INT32)},
               {"total_sequence_length", DG_TYPE(DG_INT32)},
               {"cos_cache", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
               {"sin_cache", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
               {"position_ids", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
               {"attention_bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
               {"head_sink", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
               {"k_scale", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
               {"v_scale", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
               DG_REFUSED_PORT("q_norm_weight"),
               DG_REFUSED_PORT("k_norm_weight"),
               {"query_seqlens", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL}},
    .outputs = {{"output", DG_TYPES_AS_FLOAT32},
                {"present_key", CACHE_TYPES, .flags = PRESENT_OF(PAST_KEY)},
                {"present_value", CACHE_TYPES, .flags = PRESENT_OF(PAST_VALUE)},
                {"output_qk", DG_TYPES_AS_FLOAT32, .flags = DG_OPTIONAL}},
    .attrs = {{DG_INT("num_heads", 0), DG_REQUIRED},
              {DG_INT("kv_num_heads", 0), DG_REQUIRED},
              {DG_INT("causal", 1)},
              {DG_INT("local_window_size", -1)},
              {DG_INT("do_rotary", 0)},
              {DG_INT("rotary_interleaved", 0)},
              {DG_FLOAT("scale", 0)},
              {DG_FLOAT("softcap", 0)},
              {DG_INT("smooth_softmax", 0)},
              {DG_INT("qk_output", 0)},
              {DG_INT("sliding_window_cache", 0)},
              {DG_STRING("k_quant_type", "NONE")},
              {DG_STRING("v_quant_type", "NONE")},
              {DG_INT("kv_cache_bit_width", 0)},
              /* These matter only with q_norm_weight and k_norm_weight. */
              {DG_FLOAT("qk_norm_epsilon", 1e-6F)},
              {DG_FLOAT("q_norm_epsilon", 0), DG_NO_DEFAULT},
              {DG_FLOAT("k_norm_epsilon", 0), DG_NO_DEFAULT}},
    .sharding = &sharding,
    .infer = dg_infer_group_query,
    .reference = attention_reference,
    .tuned = attention_tuned,
    .count_work = count_work,
};

#include "ops/attention/paged_attention.h"

#include "ops/attention/heads.h"

#include <math.h>
#include <string.h>

#define FLOAT32 DG_TYPE(DG_FLOAT32)
#define CACHE_TYPES (FLOAT32 | DG_TYPE(DG_FLOAT16) | DG_TYPE(DG_INT8))

int64_t dg_page_elements(dg_dtype dtype, int64_t head_size, int64_t value_size)
{
    int64_t scale_bytes = dtype == DG_INT8 ? 2 * DG_PAGE_SCALE_BYTES : 0;
    return DG_PAGE_TOKENS * (head_size + value_size) + scale_bytes;
}

/* ---- Inference ---- */

static dg_status check_settings(const dg_infer *infer)
{
    static const char *const counts[] = {"heads", "kv_heads"};
    const dg_node *node = infer->node;

    for (size_t i = 0; i < DG_COUNT(counts); i++) {
        int64_t count = dg_attr_int(node, counts[i]);
        if (count < 1 || count > INT32_MAX)
            return dg_refuse_attr(infer, counts[i], "from 1 to 2147483647");
    }
    if (dg_attr_int(node, "window") < 0)
        return dg_refuse_attr(infer, "window", "0 or more");
    if (!infer->in[DG_PAGED_COS].type != !infer->in[DG_PAGED_SIN].type)
        return dg_infer_fail(infer, DG_ERR_MODEL, "cos and sin must come together");
    return DG_OK;
}

/* Of an input that must be a matrix, and may be left out. */
static dg_dim dim_of(const dg_infer *infer, int input, int axis)
{
    const dg_type *type = infer->in[input].type;
    return type && type->rank == 2 ? type->dims[axis] : DG_DIM_UNKNOWN;
}

static dg_status require_matrix(const dg_infer *infer, int input, dg_dim rows, dg_dim columns)
{
    return dg_require_shape(infer, input, 2, (dg_dim[]){rows, columns});
}

static dg_status infer_head_size(const dg_infer *infer, int input, int64_t heads, dg_dim *size)
{
    dg_dim width = dim_of(infer, input, 1);

    *size = dg_dim_div(infer->symbols, width, heads);
    if (dg_dim_is_number(width) && (width == 0 || width % heads != 0 || *size > INT32_MAX))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the width of %s, %" PRId64 ", does not divide into %" PRId64 " heads",
                             infer->node->op->inputs[input].name, width, heads);
    return require_matrix(infer, input, dim_of(infer, DG_PAGED_QUERY, 0), width);
}

static dg_status check_angles(const dg_infer *infer, dg_dim tokens, dg_dim depth)
{
    dg_dim pairs = dim_of(infer, DG_PAGED_COS, 1);

    if (dg_dim_is_number(pairs) && dg_dim_is_number(depth) && pairs > depth / 2)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "cos has %" PRId64
                             " angles for each token, but a head has only %" PRId64 " elements",
                             pairs, depth);
    if (require_matrix(infer, DG_PAGED_COS, tokens, pairs) != DG_OK)
        return infer->err->status;
    return require_matrix(infer, DG_PAGED_SIN, tokens, pairs);
}

static dg_status attention_infer(const dg_infer *infer)
{
    const dg_type *cache = infer->in[DG_PAGED_CACHE].type;
    dg_dim heads = dg_attr_int(infer->node, "heads");
    dg_dim kv_heads = dg_attr_int(infer->node, "kv_heads");
    dg_dim tokens = dim_of(infer, DG_PAGED_QUERY, 0), depth, value_depth;

    if (check_settings(infer) != DG_OK || dg_check_head_groups(infer, heads, kv_heads) != DG_OK ||
        infer_head_size(infer, DG_PAGED_QUERY, heads, &depth) != DG_OK ||
        infer_head_size(infer, DG_PAGED_VALUE, kv_heads, &value_depth) != DG_OK)
        return infer->err->status;

    dg_dim pool[] = {cache->rank == 3 ? cache->dims[0] : DG_DIM_UNKNOWN, kv_heads, DG_DIM_UNKNOWN};
    if (dg_dim_is_number(depth) && dg_dim_is_number(value_depth))
        pool[2] = dg_page_elements(cache->dtype, depth, value_depth);
    if (require_matrix(infer, DG_PAGED_KEY, tokens, dg_dim_mul(infer->symbols, kv_heads, depth)) !=
            DG_OK ||
        dg_require_shape(infer, DG_PAGED_CACHE, DG_COUNT(pool), pool) != DG_OK ||
        dg_require_shape(infer, DG_PAGED_POSITIONS, 1, &tokens) != DG_OK ||
        dg_require_shape(infer, DG_PAGED_SEQUENCES, 1, &tokens) != DG_OK ||
        require_matrix(infer, DG_PAGED_TABLE, DG_DIM_UNKNOWN, DG_DIM_UNKNOWN) != DG_OK ||
        dg_require_shape(infer, DG_PAGED_SINKS, 1, &heads) != DG_OK)
        return infer->err->status;

    infer->out[DG_PAGED_OUTPUT].type =
        (dg_type){DG_FLOAT32, 2, {tokens, dg_dim_mul(infer->symbols, heads, value_depth)}};
    infer->out[DG_PAGED_NEXT_CACHE].type = *cache;
    return check_angles(infer, tokens, depth);
}

/* ---- Execution ---- */

static const void *data_of(const dg_run *run, int input)
{
    return run->in[input] ? run->in[input]->data : NULL;
}

/* All but the spans and the cache's memory. */
static dg_paged_attention describe(const dg_run *run)
{
    const dg_node *node = run->node;
    const dg_type *q = &run->in[DG_PAGED_QUERY]->type, *cache = &run->in[DG_PAGED_CACHE]->type;
    int64_t heads = dg_attr_int(node, "heads"), kv_heads = cache->dims[1];
    int64_t depth = q->dims[1] / heads, window = dg_attr_int(node, "window");
    int64_t value_depth = run->in[DG_PAGED_VALUE]->type.dims[1] / kv_heads;
    int64_t element_bytes = (int64_t)dg_dtype_bytes(cache->dtype, 1);
    float scale = dg_attr_float(node, "scale");

    return (dg_paged_attention){
        .tokens = q->dims[0],
        .kv_heads = kv_heads,
        .group = heads / kv_heads,
        .depth = depth,
        .value_depth = value_depth,
        .scale = scale != 0 ? scale : 1 / sqrtf((float)depth),
        .softcap = dg_attr_float(node, "softcap"),
        .window = window ? dg_min(window, DG_OPEN_WINDOW) : DG_OPEN_WINDOW,
        .q = data_of(run, DG_PAGED_QUERY),
        .k = data_of(run, DG_PAGED_KEY),
        .v = data_of(run, DG_PAGED_VALUE),
        .y = run->out[DG_PAGED_OUTPUT]->data,
        .sinks = data_of(run, DG_PAGED_SINKS),
        .pairing = dg_attr_int(node, "interleaved") ? DG_PAIR_NEIGHBOURS : DG_PAIR_HALVES,
        .pairs = run->in[DG_PAGED_COS] ? run->in[DG_PAGED_COS]->type.dims[1] : 0,
        .cos = data_of(run, DG_PAGED_COS),
        .sin = data_of(run, DG_PAGED_SIN),
        .dtype = cache->dtype,
        .key_bytes = DG_PAGE_TOKENS * depth * element_bytes,
        .value_bytes = DG_PAGE_TOKENS * value_depth * element_bytes,
        .page_bytes = cache->dims[2] * element_bytes,
    };
}

static dg_status check_token(const dg_run *run, int64_t token, int64_t sequence, int64_t position)
{
    const dg_dim *table = run->in[DG_PAGED_TABLE]->type.dims;

    if (sequence < 0 || sequence >= table[0])
        return dg_run_fail(run, DG_ERR_VALUE,
                           "sequences[%" PRId64 "] is %" PRId64 ", but page_table has %" PRId64
                           " rows",
                           token, sequence, table[0]);
    if (position < 0 || position / DG_PAGE_TOKENS >= table[1])
        return dg_run_fail(run, DG_ERR_VALUE,
                           "positions[%" PRId64 "] is %" PRId64
                           ", but a row of page_table has %" PRId64 " pages of %d tokens",
                           token, position, table[1], DG_PAGE_TOKENS);
    return DG_OK;
}

/* The span that starts at this token, which has been checked. It ends within the page table. */
static dg_span span_at(const dg_run *run, int64_t token)
{
    const dg_tensor *table = run->in[DG_PAGED_TABLE];
    const int32_t *positions = run->in[DG_PAGED_POSITIONS]->data;
    const int32_t *sequences = run->in[DG_PAGED_SEQUENCES]->data;
    int64_t width = table->type.dims[1];
    dg_span span = {token, positions[token], 1,
                    (const int32_t *)table->data + sequences[token] * width};

    for (int64_t next = token + 1; next < run->in[DG_PAGED_POSITIONS]->type.dims[0]; next++) {
        if (sequences[next] != sequences[token] || positions[next] != span.position + span.count ||
            positions[next] / DG_PAGE_TOKENS >= width)
            break;
        span.count++;
    }
    return span;
}

static dg_status check_pages(const dg_run *run, int64_t sequence, const dg_span *span,
                             dg_key_range seen)
{
    int64_t n_pages = run->in[DG_PAGED_CACHE]->type.dims[0];

    for (int64_t i = seen.begin / DG_PAGE_TOKENS; i * DG_PAGE_TOKENS < seen.end; i++) {
        if (span->pages[i] < 0 || span->pages[i] >= n_pages)
            return dg_run_fail(run, DG_ERR_VALUE,
                               "page_table[%" PRId64 "][%" PRId64 "] is %" PRId32
                               ", but the cache has %" PRId64 " pages",
                               sequence, i, span->pages[i], n_pages);
    }
    return DG_OK;
}

static dg_status find_spans(const dg_run *run, dg_paged_attention *attention)
{
    const int32_t *positions = run->in[DG_PAGED_POSITIONS]->data;
    const int32_t *sequences = run->in[DG_PAGED_SEQUENCES]->data;
    dg_span *span = dg_run_scratch_matrix(run, attention->tokens, sizeof *span);

    if (!span)
        return run->err->status;
    attention->spans = span;
    for (int64_t token = 0; token < attention->tokens; token += span++->count) {
        if (check_token(run, token, sequences[token], positions[token]) != DG_OK)
            return run->err->status;
        *span = span_at(run, token);
        if (check_pages(run, sequences[token], span, dg_keys_of_span(attention, span)) != DG_OK)
            return run->err->status;
        attention->n_spans++;
    }
    return DG_OK;
}

static dg_status compute(const dg_run *run,
                         bool (*attend)(const dg_machine *, const dg_paged_attention *))
{
    const dg_tensor *cache = run->in[DG_PAGED_CACHE];
    dg_paged_attention attention = describe(run);

    if (find_spans(run, &attention) != DG_OK)
        return run->err->status;
    attention.cache = run->out[DG_PAGED_NEXT_CACHE]->data;
    if (attention.cache != cache->data)
        memcpy(attention.cache, cache->data, dg_type_bytes(&cache->type));
    if (attention.tokens > 0 && !attend(run->machine, &attention))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

static dg_status attention_reference(const dg_run *run)
{
    return compute(run, dg_paged_attention_reference);
}

static dg_status attention_tuned(const dg_run *run)
{
    return compute(run, dg_paged_attention_run);
}

/* In place, it touches only the keys and values that its queries see. */
static void count_work(const dg_run *run, dg_work *work)
{
    const dg_tensor *cache = run->in[DG_PAGED_CACHE];
    dg_paged_attention attention = describe(run);
    double token_bytes = (double)(attention.kv_heads * attention.page_bytes) / DG_PAGE_TOKENS;
    double score_operations = 2 * (double)(attention.kv_heads * attention.group) *
                              (double)(attention.depth + attention.value_depth);

    if (run->out[DG_PAGED_NEXT_CACHE]->data == cache->data)
        work->bytes -= 2 * (double)dg_type_bytes(&cache->type);
    for (int64_t token = 0; token < attention.tokens;) {
        dg_span span = span_at(run, token);
        dg_key_range seen = dg_keys_of_span(&attention, &span);
        work->bytes += token_bytes * (double)(seen.end - seen.begin);
        for (int64_t position = span.position; position < seen.end; position++, token++)
            work->operations += score_operations * (double)dg_min(position + 1, attention.window);
    }
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    const dg_node *node = rule->node;
    int64_t kv_heads = dg_attr_int(node, "kv_heads");
    dg_rule_operand *cut[] = {&rule->in[DG_PAGED_QUERY],   &rule->in[DG_PAGED_KEY],
                              &rule->in[DG_PAGED_VALUE],   &rule->in[DG_PAGED_CACHE],
                              &rule->out[DG_PAGED_OUTPUT], &rule->out[DG_PAGED_NEXT_CACHE]};

    for (size_t i = 0; i < DG_COUNT(cut); i++)
        cut[i]->letters[1] = 'h';
    if (dg_input(node, DG_PAGED_SINKS))
        rule->in[DG_PAGED_SINKS].letters[0] = 'h';
    dg_rule_factor(rule, 'h')->must_divide[0] = kv_heads;
    dg_rule_factor(rule, 'h')->must_divide[1] = dg_attr_int(node, "heads");
    dg_rule_factor(rule, 'h')->counts = DG_COUNTS_QUERY_HEADS;
}

static void localise(dg_local_node *local)
{
    dg_localise_head_count(local, "heads");
    dg_localise_head_count(local, "kv_heads");
}

static const dg_sharding_def sharding = {
    .summary = "1h,1h,1h,1h1 -> 1h,1h1. h is kv_heads, which a mesh axis must divide. In a "
               "checkpoint they are repeated until it does.",
    .build = build_rule,
    .depends_on = {"kv_heads"},
    .localise = localise,
};

const dg_op_def dg_op_paged_attention = {
    .name = "PagedAttention",
    .domain = DG_DOMAIN_DOUGONG,
    .summary = "Causal attention for the packed tokens of many sequences, with a paged KV cache",
    .since_opset = 1,
    .inputs =
        DG_PORTS({"query", FLOAT32}, {"key", FLOAT32}, {"value", FLOAT32}, {"cache", CACHE_TYPES},
                 {"positions", DG_TYPE(DG_INT32)}, {"sequences", DG_TYPE(DG_INT32)},
                 {"page_table", DG_TYPE(DG_INT32)}, {"cos", FLOAT32, .flags = DG_OPTIONAL},
                 {"sin", FLOAT32, .flags = DG_OPTIONAL}, {"sinks", FLOAT32, .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", FLOAT32},
                        {"next_cache", CACHE_TYPES, .flags = DG_MAY_REUSE(DG_PAGED_CACHE)}),
    .attrs = DG_ATTRS({DG_INT("heads", 0), DG_REQUIRED}, {DG_INT("kv_heads", 0), DG_REQUIRED},
                      {DG_FLOAT("scale", 0)}, {DG_FLOAT("softcap", 0)}, {DG_INT("window", 0)},
                      {DG_INT("interleaved", 0)}),
    .sharding = &sharding,
    .infer = attention_infer,
    .reference = attention_reference,
    .tuned = attention_tuned,
    .count_work = count_work,
};

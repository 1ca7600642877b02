/* Paged attention as it is defined: each span's keys and values are gathered from their pages, for
 * the reference of plain attention. */
#include "kernels/attention/paged.h"
#include "tensor/element.h"

#include <math.h>
#include <string.h>

/* A key or a value in its page. */
struct entry {
    dg_dtype dtype;
    char *elements;
    int64_t first, stride, count;
    char *scale;
};

static struct entry entry_at(const dg_paged_attention *attention, const dg_span *span,
                             int64_t kv_head, int64_t position, bool is_key)
{
    dg_page page = dg_page_at(attention, span, kv_head, position);
    int64_t slot = position % DG_PAGE_TOKENS, width = attention->value_depth;
    struct entry entry = {attention->dtype, page.values, slot * width, 1, width};

    if (is_key)
        entry = (struct entry){attention->dtype, page.keys, slot, DG_PAGE_TOKENS, attention->depth};
    if (attention->dtype == DG_INT8)
        entry.scale = page.scales + (is_key ? 0 : DG_PAGE_SCALE_BYTES) + slot * sizeof(float);
    return entry;
}

static void write_entry(struct entry entry, const float *x)
{
    float scale = 0;

    if (entry.scale) {
        for (int64_t i = 0; i < entry.count; i++)
            scale = isnan(x[i]) || fabsf(x[i]) > scale ? fabsf(x[i]) : scale;
        scale /= INT8_MAX;
        memcpy(entry.scale, &scale, sizeof scale);
    }
    for (int64_t i = 0; i < entry.count; i++)
        dg_store_double(entry.dtype, entry.elements, entry.first + i * entry.stride,
                        entry.scale ? nearbyintf(x[i] / scale) : x[i]);
}

static void read_entry(struct entry entry, float *x)
{
    float scale = 1;

    if (entry.scale)
        memcpy(&scale, entry.scale, sizeof scale);
    for (int64_t i = 0; i < entry.count; i++)
        x[i] = scale *
               (float)dg_load_double(entry.dtype, entry.elements, entry.first + i * entry.stride);
}

static float *take_floats(const dg_machine *machine, int64_t count)
{
    return dg_scratch_take(machine->scratch, (size_t)count * sizeof(float));
}

/* NULL if scratch memory is short. */
static float *rotated(const dg_machine *machine, const dg_paged_attention *attention,
                      const float *x, int64_t heads)
{
    int64_t depth = attention->depth, pairs = attention->pairs;
    dg_rotary rotary = {
        .pairing = attention->pairing,
        .width = depth,
        .pairs = pairs,
        .x = x,
        .cos = pairs ? attention->cos : x,
        .sin = pairs ? attention->sin : x,
        .y = take_floats(machine, attention->tokens * heads * depth),
        .rows = {.rank = 2,
                 .axes = {{attention->tokens, {heads * depth, heads * depth, pairs, pairs}},
                          {heads, {depth, depth}}}},
    };

    if (rotary.y)
        dg_rotary_reference(machine, &rotary);
    return rotary.y;
}

static void store_span(const dg_paged_attention *attention, const dg_span *span, const float *keys)
{
    for (int64_t i = 0; i < span->count; i++) {
        for (int64_t head = 0; head < attention->kv_heads; head++) {
            int64_t row = (span->token + i) * attention->kv_heads + head;
            write_entry(entry_at(attention, span, head, span->position + i, true),
                        keys + row * attention->depth);
            write_entry(entry_at(attention, span, head, span->position + i, false),
                        attention->v + row * attention->value_depth);
        }
    }
}

/* Into [keys, kv_heads, depth] and [keys, kv_heads, value_depth]. */
static void gather_span(const dg_paged_attention *attention, const dg_span *span, float *k,
                        float *v)
{
    dg_key_range seen = dg_keys_of_span(attention, span);

    for (int64_t key = seen.begin, row = 0; key < seen.end; key++) {
        for (int64_t head = 0; head < attention->kv_heads; head++, row++) {
            read_entry(entry_at(attention, span, head, key, true), k + row * attention->depth);
            read_entry(entry_at(attention, span, head, key, false),
                       v + row * attention->value_depth);
        }
    }
}

static bool attend_span(const dg_machine *machine, const dg_paged_attention *paged,
                        const dg_span *span, float *q, float *k, float *v)
{
    dg_key_range seen = dg_keys_of_span(paged, span);
    int64_t heads = paged->kv_heads * paged->group, past = span->position - seen.begin;
    int64_t depth = paged->depth, width = paged->value_depth;
    dg_attention attention = {
        .first = {.queries = span->count,
                  .keys = seen.end - seen.begin,
                  .depth = depth,
                  .value_depth = width,
                  .scale = paged->scale,
                  .softcap = paged->softcap,
                  .q = {q + span->token * heads * depth, heads * depth, 1},
                  .kt = {k, 1, paged->kv_heads * depth},
                  .v = {v, paged->kv_heads * width, 1},
                  .y = {paged->y + span->token * heads * width, heads * width, 1},
                  .sink = {(float *)paged->sinks}},
        .rank = 2,
        .axes = {{1}, {heads, {depth, depth, width, width, [DG_ATTENTION_SINK] = 1}}},
        .key_repeats = paged->group,
        .value_repeats = paged->group,
        .windows = &(dg_key_window){past + 1 - paged->window, past, seen.end - seen.begin},
    };

    gather_span(paged, span, k, v);
    return dg_attention_reference(machine, &attention);
}

bool dg_paged_attention_reference(const dg_machine *machine, const dg_paged_attention *attention)
{
    const dg_span *spans = attention->spans, *end = spans + attention->n_spans;
    int64_t most_keys = 0;

    for (const dg_span *span = spans; span < end; span++) {
        dg_key_range seen = dg_keys_of_span(attention, span);
        most_keys = dg_max(most_keys, seen.end - seen.begin);
    }

    float *q = rotated(machine, attention, attention->q, attention->kv_heads * attention->group);
    float *new_keys = rotated(machine, attention, attention->k, attention->kv_heads);
    float *k = take_floats(machine, most_keys * attention->kv_heads * attention->depth);
    float *v = take_floats(machine, most_keys * attention->kv_heads * attention->value_depth);
    if (!q || !new_keys || !k || !v)
        return false;

    for (const dg_span *span = spans; span < end; span++)
        store_span(attention, span, new_keys);
    for (const dg_span *span = spans; span < end; span++) {
        if (!attend_span(machine, attention, span, q, k, v))
            return false;
    }
    return true;
}

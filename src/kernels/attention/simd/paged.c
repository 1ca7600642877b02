/* Paged attention for the queries of one piece.
 *
 * A query's bits depend only on its own row and on positions. Its score for a key is one chain over
 * the depth. Each part of the keys gets a softmax of its own, and one chain over its keys for the
 * values; a hidden key weighs exactly 0. The parts are then merged in order, whether one task made
 * them all or each had its own. Scores are kept in units of ln 2. */
#include "kernels/attention/simd/cache_product.h"
#include "kernels/attention/simd/paged_store.h"
#include "kernels/attention/simd/paged_weights.h"
#include "kernels/matmul/simd/prefetch.h"
#include "kernels/matmul/simd/tile.h"
#include "kernels/simd/vec_dtype.h"

#include <assert.h>
#include <float.h>
#include <string.h>

enum { PAGES = DG_PART_KEYS / DG_PAGE_TOKENS, STRIP = DG_PAGED_STRIP };

struct workspace {
    const dg_paged_attention *attention;
    const dg_piece *piece;
    int64_t rows, q_stride, result_stride;
    float *q;       /* [rows, q_stride], rotated and scaled */
    float *scores;  /* [STRIP, DG_PART_KEYS]; they turn into the weights */
    float *partial; /* [STRIP, result_stride]: the results of one part */
    float *merged;  /* [rows, result_stride] */
    float *wide;    /* a part's pages in float32, if many strips read them */
};

/* The keys from `first` on. Ranges within a part count from there. */
struct part {
    int64_t first;
    dg_key_range seen; /* by some query of the piece */
    dg_dtype dtype;
    dg_page pages[PAGES];
    const char *next_keys; /* as a piece's */
};

/* Some rows, and the keys of a part that they see. */
struct strip {
    const struct part *part;
    int64_t first_row, rows;
    dg_key_range seen;
    float *results;
};

/* ---- Memory ---- */

static bool widens(const dg_paged_attention *attention, int64_t rows)
{
    return rows > 2 * (int64_t)STRIP && attention->dtype != DG_FLOAT32;
}

/* Gives the number of floats needed. With a NULL `scratch` it only counts. */
static int64_t lay_out(struct workspace *work, const dg_paged_attention *attention, int64_t rows,
                       float *scratch)
{
    int64_t page_floats = DG_PAGE_TOKENS * (attention->depth + attention->value_depth);
    int64_t used = 0;

    work->attention = attention;
    work->rows = rows;
    work->q_stride = dg_round_up(attention->depth, DG_LANES);
    work->result_stride = dg_result_floats(attention);
    work->q = dg_carve(scratch, &used, rows * work->q_stride);
    work->scores = dg_carve(scratch, &used, dg_min(rows, STRIP) * DG_PART_KEYS);
    work->partial = dg_carve(scratch, &used, dg_min(rows, STRIP) * work->result_stride);
    work->merged = dg_carve(scratch, &used, rows * work->result_stride);
    work->wide = dg_carve(scratch, &used, widens(attention, rows) ? PAGES * page_floats : 0);
    return used;
}

static int64_t scratch_floats(const dg_paged_attention *attention, int64_t rows)
{
    struct workspace work;
    return lay_out(&work, attention, dg_max(rows, 2), NULL); /* storing takes two rows */
}

static struct workspace workspace_for(const dg_paged_attention *attention, const dg_piece *piece,
                                      float *scratch)
{
    struct workspace work = {.piece = piece};

    assert(scratch);
    lay_out(&work, attention, piece->span.count * attention->group, scratch);
    return work;
}

static dg_softmax_state *state_of(const struct workspace *work, float *result)
{
    return (dg_softmax_state *)(result + work->result_stride) - 1;
}

/* Of the first head in its group, among those of all the step's queries. */
static int64_t first_head_of(const struct workspace *work, int64_t token)
{
    const dg_paged_attention *attention = work->attention;
    return ((work->piece->span.token + token) * attention->kv_heads + work->piece->kv_head) *
           attention->group;
}

/* ---- Operands ---- */

static void prepare_queries(const struct workspace *work)
{
    const dg_paged_attention *attention = work->attention;
    const dg_span *span = &work->piece->span;
    int64_t depth = attention->depth;
    dg_vec scale = dg_vec_broadcast(attention->softcap != 0 ? attention->scale / attention->softcap
                                                            : attention->scale * (float)M_LOG2E);
    float *q = work->q;

    for (int64_t token = 0; token < span->count; token++) {
        const float *x = attention->q + first_head_of(work, token) * depth;
        if (token + DG_TOKENS_AHEAD < span->count)
            dg_prefetch_row(attention->q + first_head_of(work, token + DG_TOKENS_AHEAD) * depth,
                            attention->group * depth);
        for (int64_t i = 0; i < attention->group; i++, x += depth, q += work->q_stride) {
            DG_PER_ISA(dg_rotate_token)(attention, span->token + token, x, q);
            for (int64_t d = 0; d < depth; d += DG_LANES)
                dg_vec_store(q + d, dg_vec_mul(dg_vec_load_upto(q + d, depth - d, 0), scale));
        }
    }
}

/* The keys of a range that lie from `first` to `first + count - 1`, counted from `first`. */
static dg_key_range cut(dg_key_range keys, int64_t first, int64_t count)
{
    return (dg_key_range){dg_min(dg_max(keys.begin - first, 0), count),
                          dg_min(dg_max(keys.end - first, 0), count)};
}

static dg_key_range keys_in_page(dg_key_range keys, int64_t page)
{
    return cut(keys, page * DG_PAGE_TOKENS, DG_PAGE_TOKENS);
}

static void widen_pages(const struct workspace *work, struct part *part)
{
    int64_t width = work->attention->value_depth;
    int64_t count = DG_PAGE_TOKENS * (width + work->attention->depth);

    for (int64_t i = part->seen.begin / DG_PAGE_TOKENS; i * DG_PAGE_TOKENS < part->seen.end; i++) {
        float *values = work->wide + i * count;
        DG_PER_ISA(dg_copy_floats)
        (&(dg_matrix){part->pages[i].values, part->dtype, count, 1}, 1, count, values, count);
        part->pages[i].values = (char *)values;
        part->pages[i].keys = (char *)(values + DG_PAGE_TOKENS * width);
    }
    part->dtype = DG_FLOAT32;
}

static void open_part(const struct workspace *work, int64_t first, struct part *part)
{
    const dg_paged_attention *attention = work->attention;
    const dg_piece *piece = work->piece;

    memset(part->pages, 0, sizeof part->pages);
    part->first = first;
    part->seen = cut(piece->keys, first, DG_PART_KEYS);
    part->dtype = attention->dtype;
    part->next_keys = piece->next_keys;
    if (first + DG_PART_KEYS < piece->keys.end)
        part->next_keys =
            dg_page_at(attention, &piece->span, piece->kv_head, first + DG_PART_KEYS).keys;
    for (int64_t i = part->seen.begin / DG_PAGE_TOKENS; i * DG_PAGE_TOKENS < part->seen.end; i++) {
        part->pages[i] =
            dg_page_at(attention, &piece->span, piece->kv_head, first + i * DG_PAGE_TOKENS);
        for (int at = 0; part->dtype == DG_INT8 && at < 2 * DG_PAGE_SCALE_BYTES;
             at += DG_CACHE_LINE)
            __builtin_prefetch(part->pages[i].scales + at);
    }
    if (widens(attention, work->rows))
        widen_pages(work, part);
}

/* Of a part, by these tokens of the piece. */
static dg_key_range keys_seen(const struct workspace *work, const struct part *part, int64_t first,
                              int64_t last)
{
    dg_span span = {.position = work->piece->span.position + first, .count = last + 1 - first};
    return cut(dg_keys_of_span(work->attention, &span), part->first, DG_PART_KEYS);
}

/* ---- The two products. The first strip to read a page prefetches the next. ---- */

static bool reads_first(const struct workspace *work, const struct strip *strip)
{
    return strip->first_row == 0 && strip->part->dtype == work->attention->dtype;
}

static dg_upcoming upcoming_keys(const struct workspace *work, const struct strip *strip,
                                 const char *keys)
{
    if (!keys || !reads_first(work, strip))
        return (dg_upcoming){0};
    return (dg_upcoming){keys, 1, work->attention->key_bytes};
}

static dg_upcoming upcoming_values(const struct workspace *work, const struct strip *strip,
                                   int64_t page)
{
    dg_key_range keys = keys_in_page(strip->seen, page);
    int64_t row_bytes = work->attention->value_bytes / DG_PAGE_TOKENS;

    if (!reads_first(work, strip))
        return (dg_upcoming){0};
    return (dg_upcoming){strip->part->pages[page].values + keys.begin * row_bytes,
                         keys.end - keys.begin, row_bytes};
}

static void multiply_keys(const struct workspace *work, const struct strip *strip)
{
    const struct part *part = strip->part;
    int64_t first = strip->seen.begin / DG_PAGE_TOKENS;
    int64_t last = (strip->seen.end - 1) / DG_PAGE_TOKENS;
    dg_cache_product product = {
        .rows = strip->rows,
        .depth = work->attention->depth,
        .a = work->q + strip->first_row * work->q_stride,
        .a_stride = work->q_stride,
        .c_stride = DG_PART_KEYS,
        .b = {NULL, part->dtype, DG_PAGE_TOKENS, 1},
    };

    for (int64_t i = first; i <= last; i++) {
        product.columns = keys_in_page(strip->seen, i).end;
        product.b.data = part->pages[i].keys;
        product.c = work->scores + i * DG_PAGE_TOKENS;
        product.upcoming = i < last ? upcoming_keys(work, strip, part->pages[i + 1].keys)
                                    : upcoming_values(work, strip, first);
        DG_PER_ISA(dg_multiply_cache)(&product);
    }
}

static void multiply_values(const struct workspace *work, const struct strip *strip)
{
    const struct part *part = strip->part;
    int64_t first = strip->seen.begin / DG_PAGE_TOKENS;
    int64_t last = (strip->seen.end - 1) / DG_PAGE_TOKENS;
    int64_t width = work->attention->value_depth;
    dg_cache_product product = {
        .rows = strip->rows,
        .columns = width,
        .a_stride = DG_PART_KEYS,
        .c = strip->results,
        .c_stride = work->result_stride,
        .b = {NULL, part->dtype, width, 1},
    };

    for (int64_t i = first; i <= last; i++, product.accumulate = true) {
        dg_key_range keys = keys_in_page(strip->seen, i);
        product.depth = keys.end - keys.begin;
        product.a = work->scores + i * DG_PAGE_TOKENS + keys.begin;
        product.b.data = part->pages[i].values + keys.begin * width * dg_size_as(part->dtype);
        product.upcoming = i < last ? upcoming_values(work, strip, i + 1)
                                    : upcoming_keys(work, strip, part->next_keys);
        DG_PER_ISA(dg_multiply_cache)(&product);
    }
}

/* ---- A strip ---- */

/* Those of the keys, and then those of the values. */
static void gather_scales(const struct strip *strip, float scales[2][DG_PART_KEYS])
{
    for (int64_t i = strip->seen.begin / DG_PAGE_TOKENS; i * DG_PAGE_TOKENS < strip->seen.end;
         i++) {
        const char *from = strip->part->pages[i].scales;
        memcpy(scales[0] + i * DG_PAGE_TOKENS, from, DG_PAGE_SCALE_BYTES);
        memcpy(scales[1] + i * DG_PAGE_TOKENS, from + DG_PAGE_SCALE_BYTES, DG_PAGE_SCALE_BYTES);
    }
}

/* A step at a time, so that no row's exponentials wait for its maximum. */
static void weigh_strip(const struct workspace *work, const struct strip *strip)
{
    const dg_paged_attention *attention = work->attention;
    dg_key_range keys = {strip->seen.begin / DG_LANES * DG_LANES,
                         dg_round_up(strip->seen.end, DG_LANES)};
    int64_t token = strip->first_row / attention->group;
    int64_t next_token_row = (token + 1) * attention->group - strip->first_row;
    float largest[STRIP] = {0}, scales[2][DG_PART_KEYS];

    if (attention->dtype == DG_INT8)
        gather_scales(strip, scales);
    for (int64_t row = 0; row < strip->rows; row++) {
        float *scores = work->scores + row * DG_PART_KEYS;
        if (row == next_token_row) {
            token++;
            next_token_row += attention->group;
        }
        if (attention->dtype == DG_INT8)
            dg_scale_scores(scores, scales[0], keys);
        if (attention->softcap != 0)
            dg_cap_scores(scores, attention->softcap, keys);
        dg_hide_scores(scores, keys, keys_seen(work, strip->part, token, token));
        largest[row] = dg_largest_score(scores, keys);
    }
    for (int64_t row = 0; row < strip->rows; row++) {
        float *scores = work->scores + row * DG_PART_KEYS;
        *state_of(work, strip->results + row * work->result_stride) =
            (dg_softmax_state){largest[row], dg_weigh_scores(scores, keys, largest[row])};
        if (attention->dtype == DG_INT8)
            dg_scale_scores(scores, scales[1], keys);
    }
}

static void attend_strip(const struct workspace *work, const struct strip *strip)
{
    multiply_keys(work, strip);
    weigh_strip(work, strip);
    multiply_values(work, strip);
}

/* ---- Merging parts ---- */

/* A sink is a part with one key, whose value is 0. */
static void start_merging(const struct workspace *work)
{
    const dg_paged_attention *attention = work->attention;
    const float *sinks = attention->sinks;

    memset(work->merged, 0, (size_t)(work->rows * work->result_stride) * sizeof(float));
    for (int64_t row = 0; row < work->rows; row++) {
        dg_softmax_state *state = state_of(work, work->merged + row * work->result_stride);
        *state = (dg_softmax_state){-FLT_MAX, 0};
        if (sinks) {
            float sink = sinks[work->piece->kv_head * attention->group + row % attention->group];
            *state = (dg_softmax_state){sink == -INFINITY ? -FLT_MAX : sink * (float)M_LOG2E, 1};
        }
    }
}

static void merge(const struct workspace *work, int64_t first_row, int64_t rows, float *results)
{
    float *merged = work->merged + first_row * work->result_stride;

    for (; rows > 0; rows--, merged += work->result_stride, results += work->result_stride) {
        dg_softmax_state *old = state_of(work, merged), added = *state_of(work, results);
        float largest = added.largest > old->largest ? added.largest : old->largest;
        dg_vec old_share = dg_weight_of(dg_vec_broadcast(old->largest - largest));
        dg_vec new_share = dg_weight_of(dg_vec_broadcast(added.largest - largest));
        float totals[DG_LANES];

        for (int64_t i = 0; i < work->attention->value_depth; i += DG_LANES)
            dg_vec_store(merged + i, dg_vec_fma(dg_vec_load(results + i), new_share,
                                                dg_vec_mul(dg_vec_load(merged + i), old_share)));
        dg_vec_store(totals, dg_vec_fma(dg_vec_broadcast(added.total), new_share,
                                        dg_vec_mul(dg_vec_broadcast(old->total), old_share)));
        *old = (dg_softmax_state){largest, totals[0]};
    }
}

static void write_results(const struct workspace *work)
{
    const dg_paged_attention *attention = work->attention;
    int64_t width = attention->value_depth;
    float *sums = work->merged;

    for (int64_t token = 0; token < work->piece->span.count; token++) {
        float *y = attention->y + first_head_of(work, token) * width;
        if (token + DG_TOKENS_AHEAD < work->piece->span.count)
            dg_prefetch_row(attention->y + first_head_of(work, token + DG_TOKENS_AHEAD) * width,
                            attention->group * width);
        for (int64_t head = 0; head < attention->group; head++) {
            dg_vec share = dg_vec_broadcast(1 / state_of(work, sums)->total);
            for (int64_t i = 0; i < width; i += DG_LANES)
                dg_vec_store_upto(y + i, dg_vec_mul(dg_vec_load(sums + i), share), width - i);
            y += width;
            sums += work->result_stride;
        }
    }
}

/* ---- A piece ---- */

static void attend_part(const dg_paged_attention *attention, const dg_piece *piece, float *results,
                        float *scratch)
{
    struct workspace work = workspace_for(attention, piece, scratch);
    struct part part;

    prepare_queries(&work);
    open_part(&work, piece->keys.begin / DG_PART_KEYS * DG_PART_KEYS, &part);
    attend_strip(&work, &(struct strip){&part, 0, work.rows, part.seen, results});
}

static void join(const dg_paged_attention *attention, const dg_piece *piece, float *results,
                 int64_t n_parts, float *scratch)
{
    struct workspace work = workspace_for(attention, piece, scratch);

    start_merging(&work);
    for (int64_t i = 0; i < n_parts; i++)
        merge(&work, 0, work.rows, results + i * work.rows * work.result_stride);
    write_results(&work);
}

static void attend(const dg_paged_attention *attention, const dg_piece *piece, float *scratch)
{
    struct workspace work = workspace_for(attention, piece, scratch);
    int64_t first = piece->keys.begin / DG_PART_KEYS * DG_PART_KEYS;
    struct part part;

    prepare_queries(&work);
    start_merging(&work);
    for (; first < piece->keys.end; first += DG_PART_KEYS) {
        open_part(&work, first, &part);
        for (int64_t row = 0; row < work.rows; row += STRIP) {
            struct strip strip = {&part, row, dg_min(STRIP, work.rows - row),
                                  .results = work.partial};
            strip.seen = keys_seen(&work, &part, row / attention->group,
                                   (row + strip.rows - 1) / attention->group);
            if (strip.seen.begin == strip.seen.end)
                continue;
            attend_strip(&work, &strip);
            merge(&work, row, strip.rows, work.partial);
        }
    }
    write_results(&work);
}

const dg_paged_kernels DG_PER_ISA(dg_paged_kernels) = {scratch_floats, DG_PER_ISA(dg_store_tokens),
                                                       attend, attend_part, join};

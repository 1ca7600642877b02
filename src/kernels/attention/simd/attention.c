/* Attention for some queries of one head, on the matrix product's kernel.
 *
 * The keys are taken a block at a time. Each query keeps its largest score so far, the total of its
 * weights exp(score - largest) and the sum of the weighted values, and scales both down when it
 * meets a larger score. The scores exist only for a strip of queries and a block of keys. */
#include "kernels/attention/simd/attention_scores.h"
#include "kernels/attention/simd/cache_product.h"
#include "kernels/matmul/simd/tile.h"

#include <float.h>

enum {
    KEY_BLOCK = DG_LANES < 16 ? 128 : 256, /* a narrow panel of V reaches few cache sets */
    STRIP = 4 * DG_TILE_ROWS,
    STREAMED_KEYS = 32, /* whose values are prefetched while as many are read */
    LINE_FLOATS = DG_CACHE_LINE / sizeof(float),
};

/* Row-major, as the product's kernel reads it. */
struct rows {
    const float *data; /* or pairs of bfloat16 */
    int64_t stride;
};

struct workspace {
    const dg_attention_head *head;
    const dg_weight_format *rounding; /* the head's, if it suits */
    int64_t q_stride, value_stride;
    float *q_copy;            /* [queries, q_stride], unless q is read in place */
    float *kt;                /* a block, in panels of [depth, DG_PANEL_WIDTH] */
    float *v_copy;            /* [KEY_BLOCK, value_stride] */
    float *scores;            /* [STRIP, KEY_BLOCK]; they turn into the weights */
    float *totals;            /* [queries, DG_LANES], still to be added across the lanes */
    float *sums;              /* [queries, value_stride] */
    dg_softmax_state *states; /* [queries] */
};

struct key_block {
    int64_t first, count;
    struct rows v;
};

/* A strip of queries, and those keys of a block that matter to it. */
struct tile {
    const struct key_block *block;
    int64_t first_query, n_queries;
    int64_t begin, end; /* within the block; `begin` is at a whole vector */
    bool is_first;      /* of its strip */
};

/* ---- Memory ---- */

/* Few queries would not repay rounding the keys and values. */
static bool suits_rounding(const dg_attention_head *head)
{
    return !head->has_few_queries && head->q.column_stride == 1 && head->depth % 2 == 0 &&
           (head->kt.row_stride == 1 || head->kt.column_stride == 1) &&
           (head->v.row_stride == 1 || head->v.column_stride == 1);
}

/* Gives the number of floats needed. With a NULL `scratch` it only counts. */
static int64_t lay_out(struct workspace *work, const dg_attention_head *head, float *scratch)
{
    int64_t used = 0;

    work->head = head;
    work->rounding = suits_rounding(head) ? head->rounding : NULL;
    work->q_stride = dg_round_up(head->depth, DG_LANES);
    work->value_stride = dg_round_up(head->value_depth, DG_LANES);
    work->q_copy = dg_carve(
        scratch, &used,
        head->q.column_stride == 1 && !head->rounding ? 0 : head->queries * work->q_stride);
    work->kt = dg_carve(scratch, &used, head->depth * KEY_BLOCK);
    work->v_copy = dg_carve(scratch, &used, KEY_BLOCK * work->value_stride);
    work->scores = dg_carve(scratch, &used, (int64_t)STRIP * KEY_BLOCK);
    work->totals = dg_carve(scratch, &used, head->queries * DG_LANES);
    work->sums = dg_carve(scratch, &used, head->queries * work->value_stride);
    return used;
}

static int64_t scratch_floats(const dg_attention_head *head)
{
    struct workspace work;
    return lay_out(&work, head, NULL);
}

/* ---- Operands ---- */

static dg_matrix matrix_of(dg_strided_matrix from)
{
    return (dg_matrix){from.data, dg_strided_dtype(&from), from.row_stride, from.column_stride};
}

/* Few queries read these where they lie. */
static bool streams_keys(const dg_attention_head *head)
{
    return head->has_few_queries && head->kt.row_stride == 1 && head->depth % DG_LANES == 0;
}

static bool streams_values(const dg_attention_head *head)
{
    return head->has_few_queries && head->v.column_stride == 1 &&
           head->value_depth % DG_LANES == 0 && head->v.narrow != DG_BFLOAT16;
}

/* Pads each row with zeros, to whole vectors. */
static struct rows copy_rows(dg_strided_matrix from, int64_t rows, int64_t columns, float *to,
                             int64_t to_stride)
{
    if (from.row_stride == 1 || from.column_stride == 1) {
        dg_matrix matrix = matrix_of(from);
        DG_PER_ISA(dg_copy_floats)(&matrix, rows, columns, to, to_stride);
        return (struct rows){to, to_stride};
    }
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < dg_round_up(columns, DG_LANES); i++)
            to[row * to_stride + i] = i < columns ? dg_strided_get(&from, row, i) : 0;
    }
    return (struct rows){to, to_stride};
}

/* The right operand of either product, in the form that its kernel reads. */
static struct rows copy_panel(const struct workspace *work, dg_strided_matrix from, int64_t depth,
                              int64_t columns, float *to, int64_t to_stride)
{
    if (!work->rounding)
        return copy_rows(from, depth, columns, to, to_stride);
    work->rounding->round_block(
        &(dg_matmul_block){.columns = columns, .depth = depth, .b = matrix_of(from)}, to,
        to_stride);
    return (struct rows){to, to_stride};
}

static struct rows prepare_queries(const struct workspace *work)
{
    const dg_attention_head *head = work->head;

    if (work->rounding) {
        for (int64_t query = 0; query < head->queries; query++)
            work->rounding->round(dg_strided_at(&head->q, query, 0), head->depth,
                                  work->q_copy + query * work->q_stride);
        return (struct rows){work->q_copy, work->q_stride};
    }
    if (head->q.column_stride == 1)
        return (struct rows){head->q.data, head->q.row_stride};
    return copy_rows(head->q, head->queries, head->depth, work->q_copy, work->q_stride);
}

static struct key_block prepare_keys(const struct workspace *work, int64_t first, int64_t end)
{
    const dg_attention_head *head = work->head;
    struct key_block block = {first, dg_min(KEY_BLOCK, end - first)};

    for (int64_t key = 0; key < block.count && !streams_keys(head); key += DG_PANEL_WIDTH)
        copy_panel(work, dg_strided_from(head->kt, 0, first + key), head->depth,
                   dg_min(DG_PANEL_WIDTH, block.count - key), work->kt + key * head->depth,
                   DG_PANEL_WIDTH);

    /* Rows that lie far apart share few cache sets, so a copy pays if they are read again. */
    if (!streams_values(head))
        block.v = copy_panel(work, dg_strided_from(head->v, first, 0), block.count,
                             head->value_depth, work->v_copy, work->value_stride);
    return block;
}

/* ---- From scores to weights ---- */

/* Both of these turn a query's products into scores, pad them with -infinity, and give the largest
 * in each lane. This one only scales them, and adds `mask` unless that is NULL. */
DG_INLINE dg_vec finish_plainly(float *scores, int64_t count, dg_vec scale, const float *mask)
{
    dg_vec hidden = dg_vec_broadcast(-INFINITY);
    dg_vec largest = hidden;
    int64_t i = 0;

#pragma GCC unroll 4
    for (; i + DG_LANES <= count; i += DG_LANES) {
        dg_vec addend = mask ? dg_vec_load(mask + i) : dg_vec_zero();
        dg_vec score = dg_vec_fma(dg_vec_load(scores + i), scale, addend);
        dg_vec_store(scores + i, score);
        largest = dg_vec_max(score, largest);
    }
    if (i == count)
        return largest;

    dg_vec addend = mask ? dg_vec_load_part(mask + i, count - i, -INFINITY)
                         : dg_select_lanes(0, count - i, dg_vec_zero(), hidden);
    dg_vec score = dg_vec_fma(dg_vec_load_part(scores + i, count - i, 0), scale, addend);
    dg_vec_store(scores + i, score);
    return dg_vec_max(score, largest);
}

static dg_vec finish_generally(float *scores, const dg_attention_head *head, int64_t query,
                               dg_key_range keys)
{
    dg_key_range shown = dg_keys_in_window(head, query, query);
    dg_vec scale = dg_vec_broadcast(head->scale);
    dg_vec largest = dg_vec_broadcast(-INFINITY);

    for (int64_t key = keys.begin; key < keys.end; key += DG_LANES, scores += DG_LANES) {
        dg_vec product = dg_vec_load_upto(scores, keys.end - key, 0);
        dg_vec score = dg_adjust_scores(head, query, shown, key, dg_vec_mul(product, scale));
        dg_vec_store(scores, score);
        largest = dg_vec_max(score, largest);
    }
    return largest;
}

/* Adds -infinity to the scores outside a query's window, and gives the largest anew. */
static dg_vec apply_window(float *scores, dg_key_range keys, dg_key_range shown)
{
    dg_vec hidden = dg_vec_broadcast(-INFINITY);
    dg_vec largest = hidden;

    for (int64_t key = keys.begin; key < keys.end; key += DG_LANES, scores += DG_LANES) {
        dg_vec score = dg_vec_load(scores);
        if (key < shown.begin || key + DG_LANES > shown.end) {
            score = dg_select_lanes(shown.begin - key, shown.end - key, score,
                                    dg_vec_add(score, hidden));
            dg_vec_store(scores, score);
        }
        largest = dg_vec_max(score, largest);
    }
    return largest;
}

/* Gives each query's largest score. */
static void finish_scores(const struct workspace *work, const struct tile *tile, float *largest)
{
    const dg_attention_head *head = work->head;
    const dg_strided_matrix mask = head->mask;
    dg_key_range keys = {tile->block->first + tile->begin, tile->block->first + tile->end};
    int64_t first = tile->first_query, last = first + tile->n_queries - 1;
    bool is_plain = dg_has_plain_scores(head);
    bool is_in_window = dg_keys_in_window(head, last, last).begin <= keys.begin &&
                        dg_keys_in_window(head, first, first).end >= keys.end;
    dg_vec scale = dg_vec_broadcast(head->scale);
    float *scores = work->scores + tile->begin;

    for (int64_t query = first; query <= last; query++, scores += KEY_BLOCK) {
        dg_vec lanes;
        if (!is_plain)
            lanes = finish_generally(scores, head, query, keys);
        else if (mask.data)
            lanes = finish_plainly(scores, keys.end - keys.begin, scale,
                                   dg_strided_at(&mask, query, keys.begin));
        else
            lanes = finish_plainly(scores, keys.end - keys.begin, scale, NULL);
        if (is_plain && !is_in_window)
            lanes = apply_window(scores, keys, dg_keys_in_window(head, query, query));
        largest[query - first] = dg_vec_reduce_max(lanes);
    }
}

static void scale_vectors(float *x, int64_t count, float factor)
{
    for (int64_t i = 0; i < count; i += DG_LANES)
        dg_vec_store(x + i, dg_vec_mul(dg_vec_load(x + i), dg_vec_broadcast(factor)));
}

static void raise_largest(const struct workspace *work, const struct tile *tile, int64_t query,
                          float score)
{
    float *largest = &work->states[query].largest;

    /* It stays finite, so that a block that is all -infinity weighs 0 and not NaN. */
    if (tile->is_first) {
        *largest = score > -FLT_MAX ? score : -FLT_MAX;
    } else if (score > *largest) {
        float factor = expf(*largest - score);
        scale_vectors(work->totals + query * DG_LANES, DG_LANES, factor);
        scale_vectors(work->sums + query * work->value_stride, work->value_stride, factor);
        *largest = score;
    }
}

static void weigh(const struct workspace *work, const struct tile *tile, int64_t query,
                  float *scores)
{
    float *totals = work->totals + query * DG_LANES;
    dg_vec largest = dg_vec_broadcast(work->states[query].largest);
    dg_vec total = dg_vec_zero();
    int64_t end = tile->end;

#pragma GCC unroll 2
    for (int64_t i = tile->begin; i < end; i += DG_LANES) {
        dg_vec below = dg_vec_sub(dg_vec_load(scores + i), largest);
        dg_vec weight = dg_weight_of(dg_vec_mul(below, dg_vec_broadcast((float)M_LOG2E)));
        dg_vec_store(scores + i, weight);
        total = dg_vec_add(total, weight);
    }
    dg_vec_store(totals, tile->is_first ? total : dg_vec_add(total, dg_vec_load(totals)));
}

/* ---- A tile ---- */

static void stream_keys(const struct workspace *work, const struct tile *tile, struct rows q)
{
    dg_cache_product product = {
        .rows = tile->n_queries,
        .columns = tile->end - tile->begin,
        .depth = work->head->depth,
        .a = q.data,
        .a_stride = q.stride,
        .b = matrix_of(dg_strided_from(work->head->kt, 0, tile->block->first + tile->begin)),
        .c = work->scores + tile->begin,
        .c_stride = KEY_BLOCK,
    };

    DG_PER_ISA(dg_multiply_cache_rows)(&product);
}

static void stream_values(const struct workspace *work, const struct tile *tile)
{
    const dg_attention_head *head = work->head;
    int64_t row_bytes = (int64_t)dg_dtype_bytes(dg_strided_dtype(&head->v), head->value_depth);
    dg_cache_product product = {
        .rows = tile->n_queries,
        .columns = head->value_depth,
        .a_stride = KEY_BLOCK,
        .c = work->sums,
        .c_stride = work->value_stride,
        .accumulate = !tile->is_first,
    };

    for (int64_t key = tile->begin; key < tile->end; key += STREAMED_KEYS) {
        dg_strided_matrix v = dg_strided_from(head->v, tile->block->first + key, 0);
        product.depth = dg_min(STREAMED_KEYS, tile->end - key);
        product.a = work->scores + key;
        product.b = matrix_of(v);
        product.upcoming = (dg_upcoming){0};
        if (v.row_stride == head->value_depth)
            product.upcoming =
                (dg_upcoming){dg_strided_from(v, product.depth, 0).data, STREAMED_KEYS, row_bytes};
        DG_PER_ISA(dg_multiply_cache)(&product);
        product.accumulate = true;
    }
}

/* The strides of a count floats, though a may be bfloat16. */
static void multiply(const struct workspace *work, dg_matmul_block product)
{
    if (!work->rounding) {
        DG_PER_ISA(dg_multiply_floats)(&product);
        return;
    }
    product.a_stride *= 2;
    work->rounding->multiply(&product);
}

static void multiply_keys(const struct workspace *work, const struct tile *tile, struct rows q)
{
    dg_matmul_block product = {
        .rows = tile->n_queries,
        .depth = work->head->depth,
        .a = q.data + tile->first_query * q.stride,
        .a_stride = q.stride,
        .b = {NULL, DG_FLOAT32, DG_PANEL_WIDTH, 1},
        .sums_stride = KEY_BLOCK,
    };

    for (int64_t key = tile->begin; key < tile->end; key += product.columns) {
        int64_t column = key % DG_PANEL_WIDTH;
        product.columns = dg_min(DG_PANEL_WIDTH - column, tile->end - key);
        product.b.data = work->kt + (key - column) * product.depth + column;
        product.sums = work->scores + key;
        multiply(work, product);
    }
}

DG_INLINE void prefetch_row(const dg_strided_matrix *matrix, int64_t row, int64_t columns)
{
    for (int64_t i = 0; matrix->column_stride == 1 && i < columns; i += LINE_FLOATS)
        __builtin_prefetch(dg_strided_at(matrix, row, i), 0, 2);
}

/* A head's rows lie too far apart for the processor to foresee them. */
DG_INLINE void prefetch_rows(const dg_attention_head *head, int64_t query)
{
    if (query + STRIP < head->queries)
        prefetch_row(&head->q, query + STRIP, head->depth);
    prefetch_row(&head->y, query, head->value_depth);
}

/* A step at a time, so that no query's exponentials wait for its maximum. */
static void weigh_tile(const struct workspace *work, const struct tile *tile)
{
    float largest[STRIP] = {0};

    finish_scores(work, tile, largest);
    for (int64_t row = 0; row < tile->n_queries; row++)
        raise_largest(work, tile, tile->first_query + row, largest[row]);
    for (int64_t row = 0; row < tile->n_queries; row++) {
        if (tile->is_first)
            prefetch_rows(work->head, tile->first_query + row);
        weigh(work, tile, tile->first_query + row, work->scores + row * KEY_BLOCK);
    }
}

static void add_weighted_values(const struct workspace *work, const struct tile *tile)
{
    struct rows v = tile->block->v;
    dg_matmul_block product = {
        .rows = tile->n_queries,
        .first = tile->begin,
        .depth = tile->end - tile->begin,
        .a = work->scores + tile->begin,
        .a_stride = KEY_BLOCK,
        .columns = work->value_stride,
        .b = {v.data, DG_FLOAT32, v.stride, 1},
        .sums = work->sums + tile->first_query * work->value_stride,
        .sums_stride = work->value_stride,
        .accumulate = !tile->is_first,
    };

    /* In place, and with the zero that pads an odd number of weights. */
    for (int64_t row = 0; work->rounding && row < tile->n_queries; row++) {
        float *weights = work->scores + row * KEY_BLOCK + tile->begin;
        work->rounding->round(weights, dg_round_up(product.depth, 2), weights);
    }
    multiply(work, product);
}

/* ---- A head ---- */

/* `ranges` has the keys that matter to each strip. */
static void attend_to_block(const struct workspace *work, const struct key_block *block,
                            struct rows q, const dg_key_range *ranges)
{
    int64_t queries = work->head->queries;

    for (int64_t query = 0; query < queries; query += STRIP) {
        dg_key_range range = ranges[query / STRIP];
        struct tile tile = {
            .block = block,
            .first_query = query,
            .n_queries = dg_min(STRIP, queries - query),
            .begin = dg_max(range.begin - block->first, 0),
            .end = dg_min(range.end - block->first, block->count),
            .is_first = range.begin >= block->first,
        };
        if (tile.begin >= tile.end)
            continue;
        (streams_keys(work->head) ? stream_keys : multiply_keys)(work, &tile, q);
        weigh_tile(work, &tile);
        (streams_values(work->head) ? stream_values : add_weighted_values)(work, &tile);
    }
}

static void write_result(const struct workspace *work, int64_t query, bool divides)
{
    const dg_attention_head *head = work->head;
    const float *sums = work->sums + query * work->value_stride;
    float total = dg_vec_reduce_add(dg_vec_load(work->totals + query * DG_LANES));
    float share = divides ? 1 / total : 1;
    float *y = dg_strided_at(&head->y, query, 0);
    int64_t count = head->value_depth;

    work->states[query].total = total;
    if (head->y.column_stride == 1) {
        for (int64_t i = 0; i < count; i += DG_LANES)
            dg_vec_store_upto(y + i, dg_vec_mul(dg_vec_load(sums + i), dg_vec_broadcast(share)),
                              count - i);
    } else {
        for (int64_t i = 0; i < count; i++)
            y[i * head->y.column_stride] = sums[i] * share;
    }
}

static void attend(const dg_attention_head *head, bool divides, dg_softmax_state *states,
                   float *scratch)
{
    struct workspace work = {.states = states};
    dg_key_range ranges[DG_MAX_TASK_QUERIES / STRIP + 1];
    dg_key_range all = {head->keys, 0};

    lay_out(&work, head, scratch);
    DG_PER_ISA(dg_find_weighty_keys)(head, STRIP, ranges);
    for (int64_t i = 0; i < dg_ceil_div(head->queries, STRIP); i++)
        all = (dg_key_range){dg_min(all.begin, ranges[i].begin), dg_max(all.end, ranges[i].end)};

    struct rows q = prepare_queries(&work);
    for (int64_t key = all.begin / KEY_BLOCK * KEY_BLOCK; key < all.end; key += KEY_BLOCK) {
        struct key_block block = prepare_keys(&work, key, all.end);
        attend_to_block(&work, &block, q, ranges);
    }
    for (int64_t query = 0; query < head->queries; query++)
        write_result(&work, query, divides);
}

const dg_attention_kernels DG_PER_ISA(dg_attention_kernels) = {scratch_floats, attend};

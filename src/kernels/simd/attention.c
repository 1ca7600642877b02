/* Attention for some queries of one head, on the matrix product's kernel.
 *
 * The keys are taken a block at a time. Each query keeps its largest score so far, the total of its
 * weights exp(score - largest) and the sum of the weighted values, and scales both down when it
 * meets a larger score. The scores exist only for a strip of queries and a block of keys. */
#include "kernels/attention.h"

#include "kernels/simd/gemm.h"
#include "kernels/simd/vec_math.h"

#include <float.h>

enum {
    KEY_BLOCK = 128,
    STRIP = 4 * DG_TILE_ROWS,
    LINE_FLOATS = DG_CACHE_LINE / sizeof(float),
};

/* Row-major, as the product's kernel reads it. */
struct rows {
    const float *data;
    int64_t stride;
};

struct workspace {
    const dg_attention_head *head;
    int64_t q_stride, value_stride;
    float *q_copy;  /* [queries, q_stride], unless q is read in place */
    float *kt;      /* a block, in panels of [depth, DG_PANEL_WIDTH] */
    float *v_copy;  /* [KEY_BLOCK, value_stride] */
    float *scores;  /* [STRIP, KEY_BLOCK]; they turn into the weights */
    float *largest; /* [queries] */
    float *totals;  /* [queries, DG_LANES], still to be added across the lanes */
    float *sums;    /* [queries, value_stride] */
};

struct key_block {
    int64_t first, count;
    struct rows v;
};

/* ---- Memory ---- */

static float *carve(float *scratch, int64_t *used, int64_t floats)
{
    float *part = scratch ? scratch + *used : NULL;
    *used += dg_round_up(floats, LINE_FLOATS);
    return part;
}

/* Gives the number of floats needed. With a NULL `scratch` it only counts. */
static int64_t lay_out(struct workspace *work, const dg_attention_head *head, float *scratch)
{
    int64_t used = 0;

    work->head = head;
    work->q_stride = dg_round_up(head->depth, DG_LANES);
    work->value_stride = dg_round_up(head->value_depth, DG_LANES);
    work->q_copy =
        carve(scratch, &used, head->q.column_stride == 1 ? 0 : head->queries * work->q_stride);
    work->kt = carve(scratch, &used, head->depth * KEY_BLOCK);
    work->v_copy = carve(scratch, &used, KEY_BLOCK * work->value_stride);
    work->scores = carve(scratch, &used, (int64_t)STRIP * KEY_BLOCK);
    work->largest = carve(scratch, &used, head->queries);
    work->totals = carve(scratch, &used, head->queries * DG_LANES);
    work->sums = carve(scratch, &used, head->queries * work->value_stride);
    return used;
}

static int64_t scratch_floats(const dg_attention_head *head)
{
    struct workspace work;
    return lay_out(&work, head, NULL);
}

/* ---- Operands ---- */

/* Pads each row with zeros, to whole vectors. */
static struct rows copy_rows(dg_strided_matrix from, int64_t rows, int64_t columns, float *to,
                             int64_t to_stride)
{
    if (from.row_stride == 1 || from.column_stride == 1) {
        dg_matrix matrix = {from.data, DG_FLOAT32, from.row_stride, from.column_stride};
        DG_PER_ISA(dg_gemm_widen)(&matrix, rows, columns, to, to_stride);
        return (struct rows){to, to_stride};
    }
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t i = 0; i < dg_round_up(columns, DG_LANES); i++)
            to[row * to_stride + i] = i < columns ? *dg_strided_at(&from, row, i) : 0;
    }
    return (struct rows){to, to_stride};
}

static struct rows prepare_queries(const struct workspace *work)
{
    const dg_attention_head *head = work->head;

    if (head->q.column_stride == 1)
        return (struct rows){head->q.data, head->q.row_stride};
    return copy_rows(head->q, head->queries, head->depth, work->q_copy, work->q_stride);
}

static struct key_block prepare_keys(const struct workspace *work, int64_t first)
{
    const dg_attention_head *head = work->head;
    struct key_block block = {first, dg_min(KEY_BLOCK, head->keys - first)};
    dg_strided_matrix kt = head->kt;
    dg_strided_matrix v = head->v;

    for (int64_t key = 0; key < block.count; key += DG_PANEL_WIDTH) {
        kt.data = dg_strided_at(&head->kt, 0, first + key);
        copy_rows(kt, head->depth, dg_min(DG_PANEL_WIDTH, block.count - key),
                  work->kt + key * head->depth, DG_PANEL_WIDTH);
    }

    /* Rows that lie far apart share few cache sets, so a copy pays if they are read again. */
    v.data = dg_strided_at(&head->v, first, 0);
    if (head->queries <= DG_TILE_ROWS && v.column_stride == 1 && head->value_depth % DG_LANES == 0)
        block.v = (struct rows){v.data, v.row_stride};
    else
        block.v = copy_rows(v, block.count, head->value_depth, work->v_copy, work->value_stride);
    return block;
}

/* ---- From scores to weights ---- */

/* Scales and masks a query's scores, pads them with -infinity, and gives the largest. */
DG_INLINE float finish_scores(float *scores, int64_t count, float scale, const float *mask,
                              bool mask_repeats)
{
    dg_vec largest = dg_vec_broadcast(-INFINITY);

    for (int64_t i = 0; i < count; i += DG_LANES) {
        int64_t left = count - i;
        dg_vec bias = mask_repeats ? dg_vec_broadcast(*mask) : dg_vec_load_upto(mask + i, left, 0);
        dg_vec score =
            dg_vec_fma(dg_vec_load_upto(scores + i, left, 0), dg_vec_broadcast(scale), bias);
        if (left < DG_LANES) {
            dg_vec_store(scores + i, score);
            score = dg_vec_load_part(scores + i, left, -INFINITY);
        }
        dg_vec_store(scores + i, score);
        largest = dg_vec_max(score, largest);
    }
    return dg_vec_reduce_max(largest);
}

static float finish_query_scores(const dg_attention_head *head, const struct key_block *block,
                                 int64_t query, float *scores)
{
    static const float no_mask = 0;
    const float *mask =
        head->mask.data ? dg_strided_at(&head->mask, query, block->first) : &no_mask;

    if (head->mask.data && head->mask.column_stride == 1)
        return finish_scores(scores, block->count, head->scale, mask, false);
    return finish_scores(scores, block->count, head->scale, mask, true);
}

static void scale_vectors(float *x, int64_t count, float factor)
{
    for (int64_t i = 0; i < count; i += DG_LANES)
        dg_vec_store(x + i, dg_vec_mul(dg_vec_load(x + i), dg_vec_broadcast(factor)));
}

static void raise_largest(const struct workspace *work, const struct key_block *block,
                          int64_t query, float score)
{
    /* It stays finite, so that a block that is all -infinity weighs 0 and not NaN. */
    if (block->first == 0) {
        work->largest[query] = score > -FLT_MAX ? score : -FLT_MAX;
    } else if (score > work->largest[query]) {
        float factor = expf(work->largest[query] - score);
        scale_vectors(work->totals + query * DG_LANES, DG_LANES, factor);
        scale_vectors(work->sums + query * work->value_stride, work->value_stride, factor);
        work->largest[query] = score;
    }
}

/* exp(x) for x <= 0. Its error is small against 1, the largest weight. Weights that could make a
 * subnormal product, which is slow on x86, become 0. */
DG_INLINE dg_vec weight_of(dg_vec x)
{
    dg_vec least = dg_vec_broadcast(-96.0F);
    dg_vec power = dg_vec_max(least, dg_vec_mul(x, dg_vec_broadcast((float)M_LOG2E)));
    dg_vec whole = dg_vec_round_product(power, 1.0F);
    dg_vec weight = dg_vec_exp2_parts(whole, dg_vec_sub(power, whole));
    return dg_vec_select(dg_vec_eq(power, least), dg_vec_zero(), weight);
}

static void weigh(const struct workspace *work, const struct key_block *block, int64_t query,
                  float *scores)
{
    float *totals = work->totals + query * DG_LANES;
    dg_vec largest = dg_vec_broadcast(work->largest[query]);
    dg_vec total = dg_vec_zero();
    int64_t count = block->count;

    for (int64_t i = 0; i < count; i += DG_LANES) {
        dg_vec weight = weight_of(dg_vec_sub(dg_vec_load(scores + i), largest));
        dg_vec_store(scores + i, weight);
        total = dg_vec_add(total, weight);
    }
    dg_vec_store(totals, block->first == 0 ? total : dg_vec_add(total, dg_vec_load(totals)));
}

/* ---- A strip of queries against a block of keys ---- */

static void score_strip(const struct workspace *work, const struct key_block *block, struct rows q,
                        int64_t first_query, int64_t count)
{
    dg_gemm_block product = {
        .rows = count,
        .depth = work->head->depth,
        .a = q.data + first_query * q.stride,
        .a_stride = q.stride,
        .b_stride = DG_PANEL_WIDTH,
        .c_stride = KEY_BLOCK,
    };

    for (int64_t key = 0; key < block->count; key += DG_PANEL_WIDTH) {
        product.columns = dg_min(DG_PANEL_WIDTH, block->count - key);
        product.b = work->kt + key * product.depth;
        product.c = work->scores + key;
        DG_PER_ISA(dg_gemm_multiply)(&product);
    }
}

/* Two loops, so that no query's exponentials wait for its maximum. */
static void weigh_strip(const struct workspace *work, const struct key_block *block,
                        int64_t first_query, int64_t count)
{
    for (int64_t row = 0; row < count; row++) {
        float *scores = work->scores + row * KEY_BLOCK;
        float largest = finish_query_scores(work->head, block, first_query + row, scores);
        raise_largest(work, block, first_query + row, largest);
    }
    for (int64_t row = 0; row < count; row++)
        weigh(work, block, first_query + row, work->scores + row * KEY_BLOCK);
}

static void add_weighted_values(const struct workspace *work, const struct key_block *block,
                                int64_t first_query, int64_t count)
{
    dg_gemm_block product = {
        .rows = count,
        .depth = block->count,
        .a = work->scores,
        .a_stride = KEY_BLOCK,
        .b_stride = block->v.stride,
        .c_stride = work->value_stride,
        .accumulate = block->first > 0,
    };

    for (int64_t column = 0; column < work->value_stride; column += DG_PANEL_WIDTH) {
        product.columns = dg_min(DG_PANEL_WIDTH, work->value_stride - column);
        product.b = block->v.data + column;
        product.c = work->sums + first_query * work->value_stride + column;
        DG_PER_ISA(dg_gemm_multiply)(&product);
    }
}

/* ---- Results ---- */

/* What weights that are all 0 give: 0, unless a value is not finite. */
static void write_unweighted(const dg_attention_head *head, int64_t query)
{
    for (int64_t column = 0; column < head->value_depth; column++) {
        float sum = 0;
        for (int64_t key = 0; key < head->keys; key++)
            sum += 0 * *dg_strided_at(&head->v, key, column);
        *dg_strided_at(&head->y, query, column) = sum;
    }
}

static void write_result(const struct workspace *work, int64_t query)
{
    const dg_attention_head *head = work->head;
    const float *sums = work->sums + query * work->value_stride;
    float total = dg_vec_reduce_add(dg_vec_load(work->totals + query * DG_LANES));
    float *y = dg_strided_at(&head->y, query, 0);
    int64_t count = head->value_depth;

    if (head->zero_nan_rows && isnan(total)) {
        write_unweighted(head, query);
        return;
    }
    /* A fully masked query has a total of 0 and sums of 0, which gives NaN unless it is kept. */
    float share = head->zero_nan_rows && total == 0 ? 1 : 1 / total;
    if (head->y.column_stride == 1) {
        for (int64_t i = 0; i < count; i += DG_LANES)
            dg_vec_store_upto(y + i, dg_vec_mul(dg_vec_load(sums + i), dg_vec_broadcast(share)),
                              count - i);
    } else {
        for (int64_t i = 0; i < count; i++)
            y[i * head->y.column_stride] = sums[i] * share;
    }
}

static void attend(const dg_attention_head *head, float *scratch)
{
    struct workspace work;

    lay_out(&work, head, scratch);
    struct rows q = prepare_queries(&work);
    for (int64_t key = 0; key < head->keys; key += KEY_BLOCK) {
        struct key_block block = prepare_keys(&work, key);
        for (int64_t query = 0; query < head->queries; query += STRIP) {
            int64_t count = dg_min(STRIP, head->queries - query);
            score_strip(&work, &block, q, query, count);
            weigh_strip(&work, &block, query, count);
            add_weighted_values(&work, &block, query, count);
        }
    }
    for (int64_t query = 0; query < head->queries; query++) {
        if (head->keys == 0)
            write_unweighted(head, query);
        else
            write_result(&work, query);
    }
}

const dg_attention_kernels DG_PER_ISA(dg_attention_kernels) = {scratch_floats, attend};

/* Attention's scores, a vector at a time: the steps between the product and the softmax, and from
 * those, which keys can be left out. */
#ifndef DG_KERNELS_ATTENTION_SIMD_ATTENTION_SCORES_H
#define DG_KERNELS_ATTENTION_SIMD_ATTENTION_SCORES_H

#include "kernels/attention/attention.h"
#include "kernels/simd/vec_math.h"

/* The next part of a task's scratch, in whole cache lines. With a NULL `scratch` it only counts. */
static inline float *dg_carve(float *scratch, int64_t *used, int64_t floats)
{
    float *part = scratch ? scratch + *used : NULL;
    *used += dg_round_up(floats, DG_CACHE_LINE / sizeof(float));
    return part;
}

/* 2^x for x <= 0. Its error is small against 1, the largest weight. Weights that could make a
 * subnormal product, which is slow on x86, become 0. */
DG_INLINE dg_vec dg_weight_of(dg_vec x)
{
    dg_vec least = dg_vec_broadcast(-96.0F);
    dg_vec power = dg_vec_max(least, x);
    dg_vec whole = dg_vec_round_product(power, 1.0F);
    dg_vec weight = dg_vec_exp2_parts(whole, dg_vec_sub(power, whole));
    return dg_vec_select(dg_vec_eq(power, least), dg_vec_zero(), weight);
}

/* Whether, but for the window, they need only the scale and perhaps a mask with a value for each
 * key.
 */
static inline bool dg_has_plain_scores(const dg_attention_head *head)
{
    return head->softcap == 0 && !head->selector.data && !head->bias.data &&
           (!head->mask.data || head->mask.column_stride == 1);
}

/* Gives `inside` in lanes `begin` to `end - 1`. */
DG_INLINE dg_vec dg_select_lanes(int64_t begin, int64_t end, dg_vec inside, dg_vec outside)
{
    static const float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    _Static_assert(DG_COUNT(numbers) >= DG_LANES, "every lane has a number");
    dg_vec lane = dg_vec_load(numbers);

    inside = dg_vec_select(dg_vec_lt(lane, dg_vec_broadcast((float)begin)), outside, inside);
    return dg_vec_select(dg_vec_lt(lane, dg_vec_broadcast((float)end)), inside, outside);
}

DG_INLINE dg_vec dg_load_per_key(const dg_strided_matrix *matrix, int64_t query, int64_t key,
                                 int64_t left)
{
    const float *start = dg_strided_at(matrix, query, key);
    return matrix->column_stride ? dg_vec_load_upto(start, left, 0) : dg_vec_broadcast(*start);
}

/* Every step after the scale, for the keys from `key` on. `shown` is the query's window. Lanes past
 * the last key give -infinity. No step makes a larger score the smaller one. */
DG_INLINE dg_vec dg_adjust_scores(const dg_attention_head *head, int64_t query, dg_key_range shown,
                                  int64_t key, dg_vec scores)
{
    dg_vec hidden = dg_vec_broadcast(-INFINITY);
    int64_t left = head->keys - key;

    if (head->softcap != 0) {
        dg_vec cap = dg_vec_broadcast(head->softcap);
        scores = dg_vec_mul(cap, dg_vec_tanh(dg_vec_div(scores, cap)));
    }
    if (head->selector.data) {
        dg_vec selector = dg_load_per_key(&head->selector, query, key, left);
        scores = dg_vec_select(dg_vec_eq(selector, dg_vec_broadcast(head->fills_on)),
                               dg_vec_broadcast(head->fill), scores);
    }
    if (head->bias.data)
        scores = dg_vec_add(scores, dg_load_per_key(&head->bias, query, key, left));
    if (head->mask.data)
        scores = dg_vec_add(scores, dg_load_per_key(&head->mask, query, key, left));
    if (shown.begin > key || shown.end < key + dg_min(left, DG_LANES))
        scores =
            dg_select_lanes(shown.begin - key, shown.end - key, scores, dg_vec_add(scores, hidden));
    return left < DG_LANES ? dg_select_lanes(0, left, scores, hidden) : scores;
}

/* For each strip of queries, the keys outside which every weight is exactly 0, so that leaving them
 * out changes no result. A range starts at a whole vector, and is not empty. */
void DG_PER_ISA(dg_find_weighty_keys)(const dg_attention_head *head, int64_t strip,
                                      dg_key_range *ranges);

#endif

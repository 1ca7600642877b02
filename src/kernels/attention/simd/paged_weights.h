/* From one query's scores to its weights, in place. `keys` is a range of whole vectors. */
#ifndef DG_KERNELS_ATTENTION_SIMD_PAGED_WEIGHTS_H
#define DG_KERNELS_ATTENTION_SIMD_PAGED_WEIGHTS_H

#include "kernels/attention/simd/attention_scores.h"

#include <float.h>

DG_INLINE void dg_scale_scores(float *scores, const float *scales, dg_key_range keys)
{
    for (int64_t i = keys.begin; i < keys.end; i += DG_LANES)
        dg_vec_store(scores + i, dg_vec_mul(dg_vec_load(scores + i), dg_vec_load(scales + i)));
}

DG_INLINE void dg_cap_scores(float *scores, float softcap, dg_key_range keys)
{
    dg_vec limit = dg_vec_broadcast(softcap * (float)M_LOG2E);

    for (int64_t i = keys.begin; i < keys.end; i += DG_LANES)
        dg_vec_store(scores + i, dg_vec_mul(dg_vec_tanh(dg_vec_load(scores + i)), limit));
}

DG_INLINE void dg_hide_vector(float *scores, int64_t key, dg_key_range shown)
{
    dg_vec_store(scores + key,
                 dg_select_lanes(shown.begin - key, shown.end - key, dg_vec_load(scores + key),
                                 dg_vec_broadcast(-INFINITY)));
}

DG_INLINE void dg_hide_scores(float *scores, dg_key_range keys, dg_key_range shown)
{
    for (int64_t key = keys.begin; key < dg_min(shown.begin, keys.end); key += DG_LANES)
        dg_hide_vector(scores, key, shown);
    for (int64_t key = keys.end; key > dg_max(shown.end, keys.begin); key -= DG_LANES)
        dg_hide_vector(scores, key - DG_LANES, shown);
}

/* It is finite, so that a row that is all -infinity weighs 0 and not NaN. */
DG_INLINE float dg_largest_score(const float *scores, dg_key_range keys)
{
    dg_vec even = dg_vec_broadcast(-FLT_MAX), odd = even;
    int64_t i = keys.begin;

    for (; i + DG_LANES < keys.end; i += 2 * (int64_t)DG_LANES) {
        even = dg_vec_max(dg_vec_load(scores + i), even);
        odd = dg_vec_max(dg_vec_load(scores + i + DG_LANES), odd);
    }
    if (i < keys.end)
        even = dg_vec_max(dg_vec_load(scores + i), even);
    return dg_vec_reduce_max(dg_vec_max(even, odd));
}

/* Gives the total of the weights. */
DG_INLINE float dg_weigh_scores(float *scores, dg_key_range keys, float largest)
{
    dg_vec total = dg_vec_zero();

#pragma GCC unroll 2
    for (int64_t i = keys.begin; i < keys.end; i += DG_LANES) {
        dg_vec weight =
            dg_weight_of(dg_vec_sub(dg_vec_load(scores + i), dg_vec_broadcast(largest)));
        dg_vec_store(scores + i, weight);
        total = dg_vec_add(total, weight);
    }
    return dg_vec_reduce_add(total);
}

#endif

/* Writes new keys and values into their pages. */
#include "kernels/attention/simd/paged_store.h"

#include "kernels/matmul/simd/prefetch.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/vec_dtype.h"
#include "kernels/simd/vec_math.h"

extern const dg_rotary_kernels DG_PER_ISA(dg_rotary_kernels);

void DG_PER_ISA(dg_rotate_token)(const dg_paged_attention *attention, int64_t token, const float *x,
                                 float *y)
{
    const dg_rotary_kernels *kernels = &DG_PER_ISA(dg_rotary_kernels);
    int64_t pairs = attention->pairs;

    if (pairs > 0)
        dg_rotate_fn_of(kernels, attention->pairing)(
            attention->pairing, pairs,
            &(dg_rotary_row){x, attention->cos + token * pairs, attention->sin + token * pairs, y});
    if (2 * pairs < attention->depth)
        memcpy(y + 2 * pairs, x + 2 * pairs, (size_t)(attention->depth - 2 * pairs) * sizeof *y);
}

/* NaN if an element is not finite. */
static float largest_magnitude(const float *x, int64_t count)
{
    dg_vec largest = dg_vec_zero(), poison = dg_vec_zero();

    for (int64_t i = 0; i < count; i += DG_LANES) {
        dg_vec next = dg_vec_load_upto(x + i, count - i, 0);
        largest = dg_vec_max(dg_vec_abs(next), largest);
        poison = dg_vec_fma(next, dg_vec_zero(), poison);
    }
    return dg_vec_reduce_max(largest) + dg_vec_reduce_add(poison);
}

/* Gives the scale. */
static float quantize(const float *x, int8_t *codes, int64_t count)
{
    float scale = largest_magnitude(x, count) / INT8_MAX;
    dg_vec most = dg_vec_broadcast(INT8_MAX);

    for (int64_t i = 0; i < count; i += DG_LANES) {
        dg_vec ratio = dg_vec_div(dg_vec_load_upto(x + i, count - i, 0), dg_vec_broadcast(scale));
        float whole[DG_LANES];
        int8_t narrow[DG_LANES];

        ratio = dg_vec_max(dg_vec_min(ratio, most), dg_vec_neg(most));
        dg_vec_store(whole, scale > 0 ? dg_vec_round_product(ratio, 1) : dg_vec_zero());
        DG_VECTORISE
        for (int lane = 0; lane < DG_LANES; lane++)
            narrow[lane] = (int8_t)(int32_t)whole[lane];
        if (count - i >= DG_LANES)
            memcpy(codes + i, narrow, DG_LANES);
        else
            memcpy(codes + i, narrow, (size_t)(count - i));
    }
    return scale;
}

/* A row in the cache's dtype. Only int8 has a scale to write. */
DG_INLINE void narrow_row(dg_dtype dtype, const float *x, void *row, int64_t count, char *scale)
{
    if (dtype == DG_INT8) {
        memcpy(scale, &(float){quantize(x, row, count)}, sizeof(float));
        return;
    }
    for (int64_t i = 0; i < count; i += DG_LANES)
        dg_vec_store_as(dtype, row, i, dg_vec_load_upto(x + i, count - i, 0), count - i);
}

DG_INLINE void store_as(dg_dtype dtype, const dg_paged_attention *attention, const dg_span *span,
                        int64_t kv_head, float *scratch)
{
    const int64_t depth = attention->depth, width = attention->value_depth;
    const int64_t size = dg_size_as(dtype), ahead = DG_TOKENS_AHEAD * attention->kv_heads;
    const dg_page page = dg_page_at(attention, span, kv_head, span->position);
    char *key = (char *)(scratch + depth);

    /* A key is spread over as many lines as it is deep, and stores would wait for each in turn. */
    for (int64_t d = 0; d < depth; d++)
        __builtin_prefetch(page.keys +
                           (d * DG_PAGE_TOKENS + span->position % DG_PAGE_TOKENS) * size);
    for (int64_t i = 0; i < span->count; i++) {
        int64_t slot = (span->position + i) % DG_PAGE_TOKENS;
        int64_t row = (span->token + i) * attention->kv_heads + kv_head;
        char *scale = dtype == DG_INT8 ? page.scales + slot * sizeof(float) : NULL;

        if (span->token + i + DG_TOKENS_AHEAD < attention->tokens) {
            dg_prefetch_row(attention->k + (row + ahead) * depth, depth);
            dg_prefetch_row(attention->v + (row + ahead) * width, width);
        }
        DG_PER_ISA(dg_rotate_token)
        (attention, span->token + i, attention->k + row * depth, scratch);
        narrow_row(dtype, scratch, key, depth, scale);
#pragma GCC unroll 8
        for (int64_t d = 0; d < depth; d++)
            memcpy(page.keys + (d * DG_PAGE_TOKENS + slot) * size, key + d * size, (size_t)size);
        narrow_row(dtype, attention->v + row * width, page.values + slot * width * size, width,
                   scale ? scale + DG_PAGE_SCALE_BYTES : NULL);
    }
}

void DG_PER_ISA(dg_store_tokens)(const dg_paged_attention *attention, const dg_span *span,
                                 int64_t kv_head, float *scratch)
{
    if (attention->dtype == DG_FLOAT32)
        store_as(DG_FLOAT32, attention, span, kv_head, scratch);
    else if (attention->dtype == DG_FLOAT16)
        store_as(DG_FLOAT16, attention, span, kv_head, scratch);
    else
        store_as(DG_INT8, attention, span, kv_head, scratch);
}

/* One pass of a pool, on a few vectors of each run at a time. */
#include "kernels/image/pooling.h"

#include "kernels/simd/loop.h"
#include "kernels/simd/vec.h"

#include <math.h>

enum { VECTORS = 4, BYTES = 32 };

/* ---- Floats ---- */

/* The loops are compiled for each constant one. */
struct form {
    dg_pool_kind kind;
    bool takes_evens;
};

DG_INLINE dg_vec load_term(struct form form, const float *x, int64_t lanes)
{
    static const int32_t evens[] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};

    if (form.takes_evens)
        return dg_vec_pick(dg_vec_load(x), dg_vec_load(x + DG_LANES), evens);
    return dg_vec_load_upto(x, lanes, 0);
}

DG_INLINE dg_vec add_term(const dg_pool_pass *pass, struct form form, dg_vec total, dg_vec x)
{
    if (form.kind == DG_POOL_MAX)
        return dg_vec_select(dg_vec_eq(x, x), dg_vec_max(x, total), x);
    if (form.kind == DG_POOL_AVERAGE || !pass->is_first)
        return dg_vec_add(total, x);
    return form.kind == DG_POOL_L2 ? dg_vec_fma(x, x, total) : dg_vec_add(total, dg_vec_abs(x));
}

DG_INLINE dg_vec finish_sum(const dg_pool_pass *pass, dg_pool_kind kind, dg_vec sum, int64_t run,
                            int64_t at, int64_t lanes)
{
    if (kind != DG_POOL_AVERAGE)
        return kind == DG_POOL_L2 ? dg_vec_sqrt(sum) : sum;

    dg_vec divisor = dg_vec_broadcast(pass->divisor * pass->run_divisors[run]);
    if (pass->element_divisors)
        divisor = dg_vec_mul(divisor, dg_vec_load_upto(pass->element_divisors + at, lanes, 1));
    return dg_vec_div(sum, divisor);
}

/* What the next runs are the first to touch. The processor does not foresee rows that share a page
 * and advance together. */
DG_INLINE void fetch_next(const dg_pool_pass *pass, const float *x, float *y, int count)
{
    const float *last = x + (pass->terms[1].count - 1) * pass->terms[1].step;

    DG_EACH_VECTOR(v, count) {
        if (pass->is_first) {
            __builtin_prefetch(last + (VECTORS + v) * pass->x_step);
            __builtin_prefetch(last + (VECTORS + v) * pass->x_step - pass->terms[1].step);
        } else {
            __builtin_prefetch(y + (VECTORS + v) * pass->y_step, 1);
        }
    }
}

/* Elements from `at` on of `count` runs, so that short runs too give independent totals. */
DG_INLINE void combine_vectors(const dg_pool_pass *pass, struct form form, int64_t run, int count,
                               int64_t at, int64_t lanes)
{
    const float *x = (const float *)pass->x + run * pass->x_step + at * (1 + form.takes_evens);
    float *y = (float *)pass->y + run * pass->y_step + at;
    dg_vec totals[VECTORS];

    fetch_next(pass, x, y, count);
    DG_EACH_VECTOR(v, count)
        totals[v] = dg_vec_broadcast(form.kind == DG_POOL_MAX ? -INFINITY : 0);
    for (int64_t i = 0; i < pass->terms[0].count; i++, x += pass->terms[0].step) {
        const float *term = x;
        for (int64_t j = 0; j < pass->terms[1].count; j++, term += pass->terms[1].step) {
            DG_EACH_VECTOR(v, count)
                totals[v] = add_term(pass, form, totals[v],
                                     load_term(form, term + v * pass->x_step, lanes));
        }
    }
    DG_EACH_VECTOR(v, count) {
        if (form.kind != DG_POOL_MAX && !pass->is_first)
            totals[v] = finish_sum(pass, form.kind, totals[v], run + v, at, lanes);
        dg_vec_store_upto(y + v * pass->y_step, totals[v], lanes);
    }
}

DG_INLINE void combine_runs(const dg_pool_pass *pass, struct form form, int64_t run, int count)
{
    int64_t at = 0;

    for (; at + DG_LANES <= pass->length; at += DG_LANES)
        combine_vectors(pass, form, run, count, at, DG_LANES);
    if (at < pass->length)
        combine_vectors(pass, form, run, count, at, (pass->length - at) % DG_LANES);
}

DG_INLINE void combine_floats(const dg_pool_pass pass, struct form form)
{
    int64_t run = 0;

    for (; run + VECTORS <= pass.n_runs; run += VECTORS)
        combine_runs(&pass, form, run, VECTORS);
    for (; run < pass.n_runs; run++)
        combine_runs(&pass, form, run, 1);
}

/* ---- Bytes, in which `flip` makes an int8 compare as a uint8 ---- */

DG_INLINE void combine_block(const dg_pool_pass *pass, const uint8_t *x, uint8_t *y, int count,
                             uint8_t flip)
{
    uint8_t totals[BYTES], first = pass->terms[0].count && pass->terms[1].count ? UINT8_MAX : 0;

    /* GCC would write zeros in halves, and the first whole load would wait for them. */
    DG_VECTORISE
    for (int k = 0; k < count; k++)
        totals[k] = (x[k] ^ flip) & first;
    for (int64_t i = 0; i < pass->terms[0].count; i++, x += pass->terms[0].step) {
        const uint8_t *term = x;
        for (int64_t j = 0; j < pass->terms[1].count; j++, term += pass->terms[1].step) {
            DG_VECTORISE
            for (int k = 0; k < count; k++) {
                uint8_t value = term[k] ^ flip;
                totals[k] = value > totals[k] ? value : totals[k];
            }
        }
    }
    DG_VECTORISE
    for (int k = 0; k < count; k++)
        y[k] = totals[k] ^ flip;
}

/* The last block of a run overlaps the one before. */
DG_INLINE void combine_blocks(const dg_pool_pass *pass, int count, uint8_t flip)
{
    for (int64_t run = 0; run < pass->n_runs; run++) {
        const uint8_t *x = (const uint8_t *)pass->x + run * pass->x_step;
        uint8_t *y = (uint8_t *)pass->y + run * pass->y_step;

        for (int64_t at = 0; at < pass->length; at += count) {
            int64_t start = dg_min(at, pass->length - count);
            combine_block(pass, x + start, y + start, count, flip);
        }
    }
}

static void combine_bytes(const dg_pool_pass pass)
{
    uint8_t flip = pass.job->dtype == DG_INT8 ? 0x80 : 0;

    if (pass.length >= BYTES)
        combine_blocks(&pass, BYTES, flip);
    else if (pass.length >= BYTES / 4)
        combine_blocks(&pass, BYTES / 4, flip);
    else
        combine_blocks(&pass, 1, flip);
}

DG_INLINE void combine_kind(const dg_pool_pass *pass, dg_pool_kind kind)
{
    if (pass->stride == 2)
        combine_floats(*pass, (struct form){kind, true});
    else
        combine_floats(*pass, (struct form){kind, false});
}

/* Norms are rare, so they have one plain loop. */
static void combine_norms(const dg_pool_pass pass)
{
    for (int64_t run = 0; run < pass.n_runs; run++)
        combine_runs(&pass, (struct form){pass.job->kind, pass.stride == 2}, run, 1);
}

static void combine(const dg_pool_pass *pass)
{
    if (pass->job->dtype != DG_FLOAT32)
        combine_bytes(*pass);
    else if (pass->job->kind == DG_POOL_MAX)
        combine_kind(pass, DG_POOL_MAX);
    else if (pass->job->kind == DG_POOL_AVERAGE)
        combine_kind(pass, DG_POOL_AVERAGE);
    else
        combine_norms(*pass);
}

const dg_pooling_kernels DG_PER_ISA(dg_pooling_kernels) = {combine};

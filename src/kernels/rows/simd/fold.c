/* Every fold turns each element into a term, and then takes the terms' sum or their maximum. A
 * minimum is the negated maximum of negated terms. */
#include "kernels/rows/simd/fold_wide.h"
#include "kernels/simd/vec_dtype.h"
#include "kernels/simd/vec_math.h"

#include <stdbool.h>

enum {
    CHAINS = 4, /* independent accumulators, to hide the latency of each step */
    /* Along a line there are at least 16 sums, or rounding errors would grow too large in each. */
    LINE_CHAINS = DG_LANES * CHAINS < 16 ? 16 / DG_LANES : CHAINS,
    FLOATS_PER_LINE = DG_CACHE_LINE / sizeof(float),
    PREFETCH_BYTES = 4096, /* the processor's own prefetching stops at the end of a page */
};

DG_INLINE bool is_sum(dg_fold fold)
{
    return fold == DG_FOLD_SUM || fold == DG_FOLD_SUM_ABS || fold == DG_FOLD_SUM_SQUARES ||
           fold == DG_FOLD_SUM_EXP;
}

DG_INLINE bool is_search(dg_fold fold)
{
    return fold == DG_FOLD_FIND_FIRST || fold == DG_FOLD_FIND_LAST;
}

DG_INLINE bool is_negated(dg_fold fold)
{
    return fold == DG_FOLD_MIN || fold == DG_FOLD_FIND_FIRST;
}

DG_INLINE bool has_keys(dg_fold fold)
{
    return fold == DG_FOLD_SUM_EXP || is_search(fold);
}

DG_INLINE dg_vec identity(dg_fold fold)
{
    return dg_vec_broadcast(is_sum(fold) ? 0.0F : -INFINITY);
}

DG_INLINE dg_vec term_of(dg_fold fold, dg_vec x, dg_vec key, dg_vec position)
{
    if (is_search(fold)) {
        dg_vec found = is_negated(fold) ? dg_vec_neg(position) : position;
        dg_vec if_number = dg_vec_select(dg_vec_eq(x, key), found, identity(fold));
        return dg_vec_select(dg_vec_eq(x, x), if_number, found);
    }
    if (fold == DG_FOLD_SUM_ABS)
        return dg_vec_abs(x);
    if (fold == DG_FOLD_SUM_SQUARES)
        return dg_vec_mul(x, x);
    if (fold == DG_FOLD_SUM_EXP)
        return dg_vec_exp(dg_vec_sub(x, key));
    return is_negated(fold) ? dg_vec_neg(x) : x;
}

DG_INLINE dg_vec join(dg_fold fold, dg_vec so_far, dg_vec term)
{
    if (is_sum(fold))
        return dg_vec_add(so_far, term);

    dg_vec larger = dg_vec_max(term, so_far);
    return is_search(fold) ? larger : dg_vec_select(dg_vec_eq(term, term), larger, term);
}

DG_INLINE float join_lanes(dg_fold fold, dg_vec lanes)
{
    if (is_sum(fold))
        return dg_vec_reduce_add(lanes);

    float largest = dg_vec_all(dg_vec_eq(lanes, lanes)) ? dg_vec_reduce_max(lanes) : NAN;
    return is_negated(fold) ? -largest : largest;
}

DG_INLINE float fold_line(dg_fold fold, const float *x, int64_t count, dg_vec key)
{
    static const float lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    _Static_assert(DG_COUNT(lane_numbers) >= DG_LANES, "a number for each lane");
    const int64_t step = (int64_t)LINE_CHAINS * DG_LANES;
    dg_vec position = dg_vec_load(lane_numbers);
    dg_vec total = identity(fold);
    int64_t i = 0;

    if (count >= step && !is_search(fold)) {
        dg_vec chains[LINE_CHAINS];
        DG_EACH_VECTOR(c, LINE_CHAINS)
            chains[c] = total;
        while (i + step <= count) {
#pragma GCC unroll LINE_CHAINS
            for (int c = 0; c < LINE_CHAINS; c++, i += DG_LANES) {
                if (c * DG_LANES % FLOATS_PER_LINE == 0)
                    __builtin_prefetch((const void *)((uintptr_t)(x + i) + PREFETCH_BYTES));
                chains[c] = join(fold, chains[c], term_of(fold, dg_vec_load(x + i), key, position));
            }
        }
        DG_EACH_VECTOR(c, LINE_CHAINS / 2)
            total = join(fold, total, join(fold, chains[2 * c], chains[2 * c + 1]));
    }
    for (; i < count; i += DG_LANES) {
        dg_vec term = term_of(fold, dg_vec_load_upto(x + i, count - i, 0), key, position);
        dg_mask exists = dg_vec_lt(dg_vec_load(lane_numbers), dg_vec_broadcast((float)(count - i)));
        total = join(fold, total, dg_vec_select(exists, term, identity(fold)));
        position = dg_vec_add(position, dg_vec_broadcast(DG_LANES));
    }
    return join_lanes(fold, total);
}

/* Skips whole vectors from one end, up to the one that holds the term. */
DG_INLINE float search_line(dg_fold fold, const float *x, int64_t count, dg_vec key)
{
    int64_t begin = 0, end = count;

    while (end - begin > DG_LANES) {
        int64_t at = fold == DG_FOLD_FIND_FIRST ? begin : end - DG_LANES;
        dg_vec terms = dg_vec_load(x + at);
        dg_vec others = dg_vec_select(dg_vec_eq(terms, key), dg_vec_broadcast(NAN), terms);
        if (!dg_vec_all(dg_vec_eq(others, others))) {
            begin = at;
            break;
        }
        begin += fold == DG_FOLD_FIND_FIRST ? DG_LANES : 0;
        end -= fold == DG_FOLD_FIND_FIRST ? 0 : DG_LANES;
    }
    return (float)begin + fold_line(fold, x + begin, dg_min(end - begin, DG_LANES), key);
}

DG_INLINE void fold_along(dg_fold fold, dg_fold_tile tile, const float *keys, float *results)
{
    for (int64_t i = 0; i < tile.n_results; i++) {
        dg_vec key = dg_vec_broadcast(has_keys(fold) ? keys[i] : 0);
        const float *x = (const float *)tile.x + i * tile.stride;
        results[i] = is_search(fold) ? search_line(fold, x, tile.n_terms, key)
                                     : fold_line(fold, x, tile.n_terms, key);
    }
}

/* Joins `n_lines` lines, from number `first` on, into the results. */
DG_INLINE void join_lines(dg_fold fold, dg_fold_tile tile, int64_t first, int n_lines,
                          const float *keys, float *results)
{
    for (int64_t i = 0; i < tile.n_results; i += DG_LANES) {
        int64_t left = tile.n_results - i;
        dg_vec key = has_keys(fold) ? dg_vec_load_upto(keys + i, left, 0) : dg_vec_zero();
        dg_vec total = dg_vec_load(results + i);

#pragma GCC unroll CHAINS
        for (int n = 0; n < n_lines; n++) {
            const float *line = (const float *)tile.x + (first + n) * tile.stride;
            dg_vec x = dg_vec_load_upto(line + i, left, 0);
            total = join(fold, total, term_of(fold, x, key, dg_vec_broadcast((float)(first + n))));
        }
        dg_vec_store(results + i, total);
    }
}

/* Whole lines at a time, which is the order that memory likes. */
DG_INLINE void fold_across(dg_fold fold, dg_fold_tile tile, const float *keys, float *results)
{
    int64_t line = 0;

    for (int64_t i = 0; i < tile.n_results; i += DG_LANES)
        dg_vec_store(results + i, identity(fold));
    for (; line + CHAINS <= tile.n_terms; line += CHAINS)
        join_lines(fold, tile, line, CHAINS, keys, results);
    for (; line < tile.n_terms; line++)
        join_lines(fold, tile, line, 1, keys, results);
    for (int64_t i = 0; is_negated(fold) && i < tile.n_results; i += DG_LANES)
        dg_vec_store(results + i, dg_vec_neg(dg_vec_load(results + i)));
}

DG_INLINE void fold_as(dg_fold fold, const dg_fold_tile *tile, const float *keys, float *results)
{
    if (tile->along)
        fold_along(fold, *tile, keys, results);
    else
        fold_across(fold, *tile, keys, results);
}

static void fold_tile(dg_fold fold, const dg_fold_tile *tile, const float *keys, float *results)
{
    switch (fold) {
    case DG_FOLD_SUM:
        fold_as(DG_FOLD_SUM, tile, keys, results);
        break;
    case DG_FOLD_SUM_ABS:
        fold_as(DG_FOLD_SUM_ABS, tile, keys, results);
        break;
    case DG_FOLD_SUM_SQUARES:
        fold_as(DG_FOLD_SUM_SQUARES, tile, keys, results);
        break;
    case DG_FOLD_SUM_EXP:
        fold_as(DG_FOLD_SUM_EXP, tile, keys, results);
        break;
    case DG_FOLD_MAX:
        fold_as(DG_FOLD_MAX, tile, keys, results);
        break;
    case DG_FOLD_MIN:
        fold_as(DG_FOLD_MIN, tile, keys, results);
        break;
    case DG_FOLD_FIND_FIRST:
        fold_as(DG_FOLD_FIND_FIRST, tile, keys, results);
        break;
    case DG_FOLD_FIND_LAST:
        fold_as(DG_FOLD_FIND_LAST, tile, keys, results);
        break;
    case DG_FOLD_PRODUCT:
        break;
    }
}

DG_INLINE dg_vec add_products(dg_dtype a_dtype, const void *a, dg_dtype b_dtype, const void *b,
                              int64_t index, int64_t left, dg_vec total)
{
    return dg_vec_fma(dg_vec_load_as(a_dtype, a, index, left, 0),
                      dg_vec_load_as(b_dtype, b, index, left, 0), total);
}

DG_INLINE float dot_as(dg_dtype a_dtype, const void *a, dg_dtype b_dtype, const void *b,
                       int64_t count)
{
    dg_vec chains[CHAINS] = {dg_vec_zero(), dg_vec_zero(), dg_vec_zero(), dg_vec_zero()};
    int64_t i = 0;

    while (i + (int64_t)CHAINS * DG_LANES <= count) {
#pragma GCC unroll CHAINS
        for (int c = 0; c < CHAINS; c++, i += DG_LANES)
            chains[c] = add_products(a_dtype, a, b_dtype, b, i, DG_LANES, chains[c]);
    }
    for (; i < count; i += DG_LANES)
        chains[0] = add_products(a_dtype, a, b_dtype, b, i, count - i, chains[0]);
    return dg_vec_reduce_add(
        dg_vec_add(dg_vec_add(chains[0], chains[1]), dg_vec_add(chains[2], chains[3])));
}

static float dot(dg_dtype a_dtype, const void *a, dg_dtype b_dtype, const void *b, int64_t count)
{
    if (a_dtype == DG_FLOAT32)
        return dot_as(DG_FLOAT32, a, DG_FLOAT32, b, count);
    if (b_dtype == DG_FLOAT32)
        return a_dtype == DG_FLOAT16 ? dot_as(DG_FLOAT16, a, DG_FLOAT32, b, count)
                                     : dot_as(DG_BFLOAT16, a, DG_FLOAT32, b, count);
    return a_dtype == DG_FLOAT16 ? dot_as(DG_FLOAT16, a, DG_FLOAT16, b, count)
                                 : dot_as(DG_BFLOAT16, a, DG_BFLOAT16, b, count);
}

const dg_fold_kernels DG_PER_ISA(dg_fold_kernels) = {fold_tile,
                                                     DG_PER_ISA(dg_fold_wide),
                                                     DG_PER_ISA(dg_rank_words),
                                                     DG_PER_ISA(dg_divide_reals),
                                                     DG_PER_ISA(dg_take_roots),
                                                     dot};

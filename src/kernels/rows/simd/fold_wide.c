/* The folds of 64-bit numbers. Doubles and integers both travel as words. A minimum is the maximum
 * of terms whose order is flipped, and so is the first of some positions. */
#include "kernels/rows/simd/fold_wide.h"

#include "kernels/simd/loop.h"
#include "kernels/simd/vec.h"

#include <math.h>

enum {
    WIDTH = (DG_LANES + 1) / 2,
    CHAINS = 4,
    PREFETCH_BYTES = 4096,
};

typedef int64_t words __attribute__((vector_size(WIDTH * sizeof(int64_t))));
typedef uint64_t wrapping __attribute__((vector_size(sizeof(words))));
typedef double reals __attribute__((vector_size(sizeof(words))));

/* The first two are constants wherever this is used. */
typedef struct folder {
    dg_fold fold; /* DG_FOLD_MAX stands for a minimum too, and DG_FOLD_FIND_LAST for the first */
    bool is_real;
    int64_t flip, identity;
    dg_wide_fold job;
} folder;

DG_INLINE words broadcast(int64_t word)
{
    return (words){0} + word;
}

/* A whole vector, or else one word in every lane. */
DG_INLINE words load(const dg_wide *from, bool is_vector)
{
    words x = broadcast(from->whole);

    if (is_vector)
        memcpy(&x, from, sizeof x);
    return x;
}

DG_INLINE words choose(words mask, words a, words b)
{
#if defined(DG_SIMD_AVX2)
    return (words)_mm256_blendv_pd((__m256d)b, (__m256d)a, (__m256d)mask);
#else
    return (a & mask) | (b & ~mask);
#endif
}

/* Gives `b` if either is NaN. C's operators would take three steps for it. */
DG_INLINE words larger(bool is_real, words a, words b)
{
#if defined(DG_SIMD_AVX512)
    return is_real ? (words)_mm512_max_pd((__m512d)a, (__m512d)b)
                   : (words)_mm512_max_epi64((__m512i)a, (__m512i)b);
#else
    return choose(is_real ? (words)((reals)a > (reals)b) : (words)(a > b), a, b);
#endif
}

DG_INLINE words is_nan(words x)
{
    return (words)((reals)x != (reals)x); // NOLINT(misc-redundant-expression)
}

DG_INLINE words term_of(folder f, words x, words key, words position)
{
    if (f.fold == DG_FOLD_FIND_LAST) {
        words matches = f.is_real ? (words)((reals)x == (reals)key) | is_nan(x) : (words)(x == key);
        return choose(matches, position ^ f.flip, broadcast(f.identity));
    }
    if (f.fold == DG_FOLD_SUM_SQUARES)
        return (words)((reals)x * (reals)x);
    return f.fold == DG_FOLD_MAX ? x ^ f.flip : x;
}

DG_INLINE words join(folder f, words so_far, words term)
{
    if (f.fold == DG_FOLD_PRODUCT)
        return (words)((reals)so_far * (reals)term);
    if (f.fold == DG_FOLD_MAX && f.is_real)
        return larger(true, term, so_far) | (is_nan(term) & term); /* which makes any bits a NaN */
    if (f.fold == DG_FOLD_MAX || f.fold == DG_FOLD_FIND_LAST)
        return larger(false, term, so_far);
    return f.is_real ? (words)((reals)so_far + (reals)term)
                     : (words)((wrapping)so_far + (wrapping)term);
}

DG_INLINE words join_lanes(folder f, words x)
{
#pragma GCC unroll 4
    for (int span = WIDTH / 2; span > 0; span /= 2) {
        words swapped = x;
#pragma GCC unroll 8
        for (int lane = 0; lane < WIDTH; lane++)
            swapped[lane] = x[lane ^ span];
        x = join(f, x, swapped);
    }
    return x;
}

DG_INLINE words key_of(folder f, int64_t result, bool is_vector)
{
    return f.fold == DG_FOLD_FIND_LAST ? load(f.job.keys + result, is_vector) : broadcast(0);
}

DG_INLINE words start_of(folder f, int64_t result, bool is_vector, bool carries_on)
{
    return carries_on ? load(f.job.results + result, is_vector) ^ f.flip : broadcast(f.identity);
}

DG_INLINE void fold_along(folder f, dg_fold_tile tile)
{
    static const dg_wide lane_numbers[] = {{.whole = 0}, {.whole = 1}, {.whole = 2}, {.whole = 3},
                                           {.whole = 4}, {.whole = 5}, {.whole = 6}, {.whole = 7}};
    const int64_t step = (int64_t)CHAINS * WIDTH;
    /* A maximum may take a term twice, so its last vector can overlap the one before. */
    bool overlaps = (f.fold == DG_FOLD_MAX || f.fold == DG_FOLD_FIND_LAST) && tile.n_terms >= WIDTH;
    int64_t in_vectors = overlaps ? tile.n_terms : tile.n_terms - tile.n_terms % WIDTH;

    for (int64_t result = 0; result < tile.n_results; result++) {
        const dg_wide *x = (const dg_wide *)tile.x + result * tile.stride;
        words key = key_of(f, result, false), lanes = load(lane_numbers, true);
        words total = broadcast(f.identity), chains[CHAINS] = {total, total, total, total};
        int64_t i = 0;

        for (words first = lanes; i + step <= tile.n_terms; i += step, first += step) {
            DG_EACH_VECTOR(c, CHAINS) {
                int64_t at = i + c * WIDTH;
                if (c * sizeof(words) % DG_CACHE_LINE == 0)
                    __builtin_prefetch((const void *)((uintptr_t)(x + at) + PREFETCH_BYTES));
                chains[c] =
                    join(f, chains[c], term_of(f, load(x + at, true), key, first + c * WIDTH));
            }
        }
        for (; i < in_vectors; i += WIDTH) {
            int64_t at = dg_min(i, tile.n_terms - WIDTH);
            total = join(f, total, term_of(f, load(x + at, true), key, lanes + at));
        }
        total =
            join(f, total, join(f, join(f, chains[0], chains[1]), join(f, chains[2], chains[3])));

        words rest = start_of(f, result, false, f.job.carries_on);
        for (; i < tile.n_terms; i++)
            rest = join(f, rest, term_of(f, load(x + i, false), key, broadcast(i)));
        f.job.results[result].whole = join(f, rest, join_lanes(f, total))[0] ^ f.flip;
    }
}

/* Joins some lines into a vector of results, or into one. */
DG_INLINE void join_lines(folder f, dg_fold_tile tile, int64_t begin, int64_t end, int64_t result,
                          bool is_vector)
{
    const dg_wide *x = (const dg_wide *)tile.x + result;
    words key = key_of(f, result, is_vector);
    words total = start_of(f, result, is_vector, f.job.carries_on || begin > 0);

    for (int64_t line = begin; line < end; line++)
        total = join(f, total,
                     term_of(f, load(x + line * tile.stride, is_vector), key, broadcast(line)));
    total ^= f.flip;
    memcpy(f.job.results + result, &total, is_vector ? sizeof total : sizeof(dg_wide));
}

DG_INLINE void fold_across(folder f, dg_fold_tile tile)
{
    int64_t in_vectors = tile.n_results - tile.n_results % WIDTH;

    for (int64_t line = 0; line < tile.n_terms; line += CHAINS) {
        for (int64_t result = 0; result < in_vectors; result += WIDTH)
            join_lines(f, tile, line, dg_min(line + CHAINS, tile.n_terms), result, true);
    }
    for (int64_t result = in_vectors; result < tile.n_results; result++)
        join_lines(f, tile, 0, tile.n_terms, result, false);
}

DG_INLINE void fold_as(dg_fold fold, bool is_real, const dg_wide_fold *job, dg_fold_tile tile)
{
    folder f = {fold, is_real, .job = *job};
    bool orders_reals = fold == DG_FOLD_MAX && is_real;

    if (fold == DG_FOLD_MAX || fold == DG_FOLD_FIND_LAST) {
        f.identity = orders_reals ? (dg_wide){-INFINITY}.whole : INT64_MIN;
        f.flip = job->fold == fold ? 0 : orders_reals ? INT64_MIN : -1;
    } else if (fold == DG_FOLD_PRODUCT) {
        f.identity = (dg_wide){1}.whole;
    }
    if (tile.along && fold != DG_FOLD_PRODUCT)
        fold_along(f, tile);
    else
        fold_across(f, tile);
}

DG_INLINE void fold_either(bool is_real, const dg_wide_fold *job, const dg_fold_tile *tile)
{
    if (job->fold == DG_FOLD_MAX || job->fold == DG_FOLD_MIN)
        fold_as(DG_FOLD_MAX, is_real, job, *tile);
    else if (job->fold == DG_FOLD_FIND_FIRST || job->fold == DG_FOLD_FIND_LAST)
        fold_as(DG_FOLD_FIND_LAST, is_real, job, *tile);
    else if (is_real && job->fold == DG_FOLD_SUM_SQUARES)
        fold_as(DG_FOLD_SUM_SQUARES, true, job, *tile);
    else if (is_real && job->fold == DG_FOLD_PRODUCT)
        fold_as(DG_FOLD_PRODUCT, true, job, *tile);
    else
        fold_as(DG_FOLD_SUM, is_real, job, *tile);
}

void DG_PER_ISA(dg_fold_wide)(const dg_wide_fold *fold, const dg_fold_tile *tile)
{
    if (fold->is_real)
        fold_either(true, fold, tile);
    else
        fold_either(false, fold, tile);
}

void DG_PER_ISA(dg_rank_words)(const dg_wide *all, int64_t count, dg_wide *ranks)
{
    for (int64_t first = 0; first < count; first += (int64_t)CHAINS * WIDTH) {
        words own[CHAINS], above[CHAINS] = {0};

        DG_EACH_VECTOR(c, CHAINS)
            own[c] = load(all + first + c * WIDTH, true);
        for (int64_t i = 0; i < count; i++) {
            DG_EACH_VECTOR(c, CHAINS)
                above[c] -= (words)(broadcast(all[i].whole) > own[c]);
        }
        DG_EACH_VECTOR(c, CHAINS) {
            words counted = above[c];
            memcpy(ranks + first + c * WIDTH, &counted, sizeof counted);
        }
    }
}

void DG_PER_ISA(dg_divide_reals)(dg_wide *values, int64_t count, double divisor)
{
    DG_VECTORISE
    for (int64_t i = 0; i < count; i++)
        values[i].real /= divisor;
}

void DG_PER_ISA(dg_take_roots)(dg_wide *values, int64_t count)
{
    DG_VECTORISE
    for (int64_t i = 0; i < count; i++)
        values[i].real = sqrt(values[i].real);
}

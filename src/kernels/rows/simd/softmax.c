/* Softmax in three passes: the maximum, the sum of the exponentials, and the result. */
#include "kernels/rows/softmax.h"

#include "kernels/elementwise/simd/float_math.h"
#include "kernels/simd/vec_dtype.h"
#include "kernels/simd/vec_int.h"
#include "kernels/simd/vec_math.h"

/* Sums are taken in blocks of this many vectors, so that a long line loses no small terms. */
enum { SUM_BLOCK = 128 };
/* The pass that computes fetches the next row, or as far ahead in a long one, in vectors. */
enum { MOST_AHEAD = 512 };

/* A series of vectors: one row across all the lanes, or a column in each lane. */
struct series {
    dg_dtype dtype;
    dg_softmax_kind kind;
    bool is_row;
    const void *x;
    void *y;
    int64_t start, step, count;
    int64_t elements; /* of the row, or the number of columns */
};

DG_INLINE int64_t elements_left(struct series series, int64_t i)
{
    return series.is_row ? series.elements - i * DG_LANES : series.elements;
}

DG_INLINE bool is_norm(struct series series)
{
    return series.kind == DG_L1_NORMALISE || series.kind == DG_L2_NORMALISE;
}

DG_INLINE dg_vec load(struct series series, const void *data, int64_t i)
{
    return dg_vec_load_as(series.dtype, data, series.start + i * series.step,
                          elements_left(series, i),
                          series.is_row && !is_norm(series) ? -INFINITY : 0);
}

DG_INLINE void store(struct series series, int64_t i, dg_vec y)
{
    dg_vec_store_as(series.dtype, series.y, series.start + i * series.step, y,
                    elements_left(series, i));
}

/* Halves would be rounded twice, so their exponentials are computed again instead. */
DG_INLINE bool keeps_exponentials(struct series series)
{
    return series.dtype == DG_FLOAT32 && series.kind == DG_SOFTMAX;
}

/* Of the magnitudes, for a norm. */
DG_INLINE dg_vec find_largest(struct series series)
{
    dg_vec even = dg_vec_broadcast(-INFINITY), odd = even;

    for (int64_t i = 0; i < series.count; i += 2) {
        dg_vec a = load(series, series.x, i),
               b = load(series, series.x, dg_min(i + 1, series.count - 1));
        even = dg_vec_max(is_norm(series) ? dg_vec_abs(a) : a, even);
        odd = dg_vec_max(is_norm(series) ? dg_vec_abs(b) : b, odd);
    }
    dg_vec largest = dg_vec_max(even, odd);
    return series.is_row ? dg_vec_broadcast(dg_vec_reduce_max(largest)) : largest;
}

/* exp(x) for x <= 0, in fewer steps than dg_vec_exp. It errs by less than the rounding that x has
 * had, and gives 0 for what would be nearly subnormal, since underflow is slow on x86. */
DG_INLINE dg_vec decay(dg_vec x)
{
    /* Adding this rounds to a whole number, and leaves its biased exponent in the last bits. */
    const dg_vec rounder = dg_vec_broadcast(0x1.8p23F + 127),
                 log2_e = dg_vec_broadcast((float)M_LOG2E);
    dg_vec rounded = dg_vec_fma(x, log2_e, rounder);
    dg_vec fraction = dg_vec_fma(x, log2_e, dg_vec_sub(rounder, rounded));
    dg_vec power = dg_ivec_as_floats(dg_ivec_of_floats(rounded) << 23);

    return dg_vec_select(dg_vec_lt(x, dg_vec_broadcast(-86.5F)), dg_vec_zero(),
                         dg_vec_mul(dg_vec_exp2_fraction(fraction), power));
}

DG_INLINE void fetch_ahead(struct series series, int64_t i)
{
    if (!series.is_row)
        return;

    int64_t ahead = series.start + (i + dg_min(series.count, MOST_AHEAD)) * DG_LANES;
    __builtin_prefetch((const char *)series.x + ahead * dg_size_as(series.dtype));
    __builtin_prefetch((char *)series.y + ahead * dg_size_as(series.dtype), 1);
}

DG_INLINE dg_vec add_lanes(struct series series, dg_vec sum)
{
    return series.is_row ? dg_vec_broadcast(dg_vec_reduce_add(sum)) : sum;
}

/* A norm's elements are scaled to at most 1, so that no square overflows or vanishes. */
DG_INLINE dg_vec term_at(struct series series, int64_t i, dg_vec largest)
{
    dg_vec x = load(series, series.x, i);

    if (!is_norm(series))
        return decay(dg_vec_sub(x, largest));
    x = dg_vec_div(x, largest);
    return series.kind == DG_L1_NORMALISE ? dg_vec_abs(x) : dg_vec_mul(x, x);
}

/* For a logarithm this is the sum less 1. The largest element's term is exactly 1 and would round
 * tiny terms away, so the ones are counted apart. */
DG_INLINE dg_vec sum_terms(struct series series, dg_vec largest)
{
    dg_vec one = dg_vec_broadcast(1);
    dg_vec total = dg_vec_zero();
    dg_vec total_ones = dg_vec_zero();

    for (int64_t block = 0; block < series.count; block += SUM_BLOCK) {
        dg_vec sum = dg_vec_zero();
        dg_vec ones = dg_vec_zero();
        for (int64_t i = block; i < dg_min(block + SUM_BLOCK, series.count); i++) {
            dg_vec term = term_at(series, i, largest);
            fetch_ahead(series, i);
            if (keeps_exponentials(series))
                store(series, i, term);
            if (series.kind == DG_LOG_SOFTMAX) {
                dg_mask is_one = dg_vec_eq(term, one);
                ones = dg_vec_select(is_one, dg_vec_add(ones, one), ones);
                sum = dg_vec_select(is_one, sum, dg_vec_add(sum, term));
            } else {
                sum = dg_vec_add(sum, term);
            }
        }
        total = dg_vec_add(total, sum);
        total_ones = dg_vec_add(total_ones, ones);
    }
    total = add_lanes(series, total);
    if (series.kind != DG_LOG_SOFTMAX)
        return total;
    return dg_vec_add(total, dg_vec_sub(add_lanes(series, total_ones), one));
}

DG_INLINE void divide_by_norm(struct series series)
{
    dg_vec zero = dg_vec_zero(), one = dg_vec_broadcast(1), largest = find_largest(series);

    largest = dg_vec_select(dg_vec_lt(zero, largest), largest, one);
    largest = dg_vec_select(dg_vec_lt(largest, dg_vec_broadcast(INFINITY)), largest, one);

    dg_vec total = sum_terms(series, largest);
    dg_vec norm = series.kind == DG_L2_NORMALISE ? dg_vec_sqrt(total) : total;
    dg_vec share = dg_vec_select(dg_vec_eq(norm, zero), zero, dg_vec_div(one, norm));
    for (int64_t i = 0; i < series.count; i++)
        store(series, i, dg_vec_mul(dg_vec_div(load(series, series.x, i), largest), share));
}

DG_INLINE void take_softmax(struct series series)
{
    dg_vec largest = find_largest(series);
    dg_vec total = sum_terms(series, largest);

    if (series.kind == DG_LOG_SOFTMAX) {
        dg_vec log_total = log_of_one_plus_any(total);
        for (int64_t i = 0; i < series.count; i++)
            store(series, i, dg_vec_sub(dg_vec_sub(load(series, series.x, i), largest), log_total));
        return;
    }

    dg_vec share = dg_vec_div(dg_vec_broadcast(1), total);
    for (int64_t i = 0; i < series.count; i++) {
        dg_vec exponential =
            keeps_exponentials(series) ? load(series, series.y, i) : term_at(series, i, largest);
        store(series, i, dg_vec_mul(exponential, share));
    }
}

DG_INLINE struct series in_float32(struct series series, dg_softmax_kind kind)
{
    series.dtype = DG_FLOAT32;
    series.kind = kind;
    return series;
}

/* Compiles the usual cases on their own, without the choices. */
DG_INLINE void normalise_any(const dg_softmax *softmax, struct series series)
{
    series.x = softmax->x;
    series.y = softmax->y;
    series.dtype = softmax->dtype;
    series.kind = softmax->kind;
    if (series.dtype == DG_FLOAT32 && series.kind == DG_SOFTMAX)
        take_softmax(in_float32(series, DG_SOFTMAX));
    else if (series.dtype == DG_FLOAT32 && series.kind == DG_LOG_SOFTMAX && series.is_row)
        take_softmax(in_float32(series, DG_LOG_SOFTMAX));
    else if (is_norm(series))
        divide_by_norm(series);
    else
        take_softmax(series);
}

static void softmax_rows(const dg_softmax *softmax, int64_t begin, int64_t end)
{
    int64_t length = softmax->length;

    for (int64_t row = begin; row < end; row++) {
        normalise_any(softmax, (struct series){.is_row = true,
                                               .start = row * length,
                                               .step = DG_LANES,
                                               .count = dg_ceil_div(length, DG_LANES),
                                               .elements = length});
    }
}

static void softmax_columns(const dg_softmax *softmax, int64_t start, int64_t count)
{
    for (int64_t column = 0; column < count; column += DG_LANES) {
        normalise_any(softmax, (struct series){.start = start + column,
                                               .step = softmax->inner,
                                               .count = softmax->length,
                                               .elements = count - column});
    }
}

const dg_softmax_kernels DG_PER_ISA(dg_softmax_kernels) = {softmax_rows, softmax_columns};

/* Softmax in three passes: the maximum, the sum of the exponentials, and the result. */
#include "kernels/rows/softmax.h"

#include "kernels/simd/vec_dtype.h"
#include "kernels/simd/vec_math.h"

/* Sums are taken in blocks of this many vectors, so that a long line loses no small terms. */
enum { SUM_BLOCK = 128 };

/* A series of vectors: one row across all the lanes, or a column in each lane. */
struct series {
    dg_dtype dtype;
    bool logarithm, is_row;
    const void *x;
    void *y;
    int64_t start, step, count;
    int64_t elements; /* of the row, or the number of columns */
};

DG_INLINE int64_t elements_left(struct series series, int64_t i)
{
    return series.is_row ? series.elements - i * DG_LANES : series.elements;
}

DG_INLINE dg_vec load(struct series series, const void *data, int64_t i)
{
    return dg_vec_load_as(series.dtype, data, series.start + i * series.step,
                          elements_left(series, i), series.is_row ? -INFINITY : 0);
}

DG_INLINE void store(struct series series, int64_t i, dg_vec y)
{
    dg_vec_store_as(series.dtype, series.y, series.start + i * series.step, y,
                    elements_left(series, i));
}

/* Halves would be rounded twice, so their exponentials are computed again instead. */
DG_INLINE bool keeps_exponentials(struct series series)
{
    return series.dtype == DG_FLOAT32 && !series.logarithm;
}

DG_INLINE dg_vec find_largest(struct series series)
{
    dg_vec largest = dg_vec_broadcast(-INFINITY);

    for (int64_t i = 0; i < series.count; i++)
        largest = dg_vec_max(load(series, series.x, i), largest);
    return series.is_row ? dg_vec_broadcast(dg_vec_reduce_max(largest)) : largest;
}

DG_INLINE dg_vec add_lanes(struct series series, dg_vec sum)
{
    return series.is_row ? dg_vec_broadcast(dg_vec_reduce_add(sum)) : sum;
}

/* For a logarithm this is the sum less 1. The largest element's term is exactly 1 and would round
 * tiny terms away, so the ones are counted apart. */
DG_INLINE dg_vec sum_exponentials(struct series series, dg_vec largest)
{
    dg_vec one = dg_vec_broadcast(1);
    dg_vec total = dg_vec_zero();
    dg_vec total_ones = dg_vec_zero();

    for (int64_t block = 0; block < series.count; block += SUM_BLOCK) {
        dg_vec sum = dg_vec_zero();
        dg_vec ones = dg_vec_zero();
        for (int64_t i = block; i < dg_min(block + SUM_BLOCK, series.count); i++) {
            dg_vec exponential = dg_vec_exp(dg_vec_sub(load(series, series.x, i), largest));
            if (keeps_exponentials(series))
                store(series, i, exponential);
            if (series.logarithm) {
                dg_vec whole = dg_vec_select(dg_vec_eq(exponential, one), one, dg_vec_zero());
                ones = dg_vec_add(ones, whole);
                exponential = dg_vec_sub(exponential, whole);
            }
            sum = dg_vec_add(sum, exponential);
        }
        total = dg_vec_add(total, sum);
        total_ones = dg_vec_add(total_ones, ones);
    }
    total = add_lanes(series, total);
    if (!series.logarithm)
        return total;
    return dg_vec_add(total, dg_vec_sub(add_lanes(series, total_ones), one));
}

DG_INLINE dg_vec log_of_one_plus(struct series series, dg_vec total)
{
    float lanes[DG_LANES];

    dg_vec_store(lanes, total);
    if (series.is_row)
        return dg_vec_broadcast(log1pf(lanes[0]));
    for (int lane = 0; lane < DG_LANES; lane++)
        lanes[lane] = log1pf(lanes[lane]);
    return dg_vec_load(lanes);
}

DG_INLINE void normalise(struct series series)
{
    dg_vec largest = find_largest(series);
    dg_vec total = sum_exponentials(series, largest);

    if (series.logarithm) {
        dg_vec log_total = log_of_one_plus(series, total);
        for (int64_t i = 0; i < series.count; i++)
            store(series, i, dg_vec_sub(dg_vec_sub(load(series, series.x, i), largest), log_total));
        return;
    }

    dg_vec share = dg_vec_div(dg_vec_broadcast(1), total);
    for (int64_t i = 0; i < series.count; i++) {
        dg_vec exponential = keeps_exponentials(series)
                                 ? load(series, series.y, i)
                                 : dg_vec_exp(dg_vec_sub(load(series, series.x, i), largest));
        store(series, i, dg_vec_mul(exponential, share));
    }
}

/* Compiles the usual case on its own, without the choices. */
DG_INLINE void normalise_any(const dg_softmax *softmax, struct series series)
{
    series.x = softmax->x;
    series.y = softmax->y;
    if (softmax->dtype == DG_FLOAT32 && !softmax->logarithm) {
        series.dtype = DG_FLOAT32;
        series.logarithm = false;
        normalise(series);
    } else {
        series.dtype = softmax->dtype;
        series.logarithm = softmax->logarithm;
        normalise(series);
    }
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

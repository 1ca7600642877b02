/* One row of a norm. Its sum is gathered in a buffer that stays in the cache, so memory is read and
 * written once, and no output is written before the input that it may overwrite has been read. */
#include "kernels/rows/norm.h"

#include "kernels/simd/vec_dtype.h"
#include "tensor/element.h"

#include <float.h>
#include <math.h>

enum {
    CHAINS = 4, /* independent sums, to hide the latency of an addition */
    ROUND = CHAINS * DG_LANES,
    SUM_BLOCK = 64 * ROUND, /* elements, after which the sums move into doubles */
};

/* ---- Statistics ---- */

/* The averages of x - origin, and of its square. */
struct moments {
    double first, second;
};

DG_INLINE void add_deviation(dg_vec x, float origin, dg_vec *first, dg_vec *second)
{
    dg_vec deviation = dg_vec_sub(x, dg_vec_broadcast(origin));

    *first = dg_vec_add(*first, deviation);
    *second = dg_vec_fma(deviation, deviation, *second);
}

DG_INLINE struct moments sum_block(const float *x, int64_t count, float origin)
{
    dg_vec first[CHAINS] = {0};
    dg_vec second[CHAINS] = {0};
    int64_t i = 0;

    for (; i + ROUND <= count; i += ROUND) {
#pragma GCC unroll 4
        for (int64_t chain = 0; chain < CHAINS; chain++)
            add_deviation(dg_vec_load(x + i + chain * DG_LANES), origin, &first[chain],
                          &second[chain]);
    }
    for (; i < count; i += DG_LANES)
        add_deviation(dg_vec_load_upto(x + i, count - i, origin), origin, &first[0], &second[0]);
#pragma GCC unroll 4
    for (int chain = 1; chain < CHAINS; chain++) {
        first[0] = dg_vec_add(first[0], first[chain]);
        second[0] = dg_vec_add(second[0], second[chain]);
    }
    return (struct moments){dg_vec_reduce_add(first[0]), dg_vec_reduce_add(second[0])};
}

DG_INLINE struct moments moments_about(const float *x, int64_t count, float origin)
{
    double share = 1 / (double)count;
    struct moments sums = {0};

    for (int64_t start = 0; start < count; start += SUM_BLOCK) {
        struct moments block = sum_block(x + start, dg_min(SUM_BLOCK, count - start), origin);
        sums.first += block.first;
        sums.second += block.second;
    }
    return (struct moments){sums.first * share, sums.second * share};
}

/* The mean is `origin + rest`: one float is too coarse when it dwarfs the deviations. */
struct standardiser {
    float origin, rest, rstd;
};

/* Sets all but `rstd`, and returns the variance. */
DG_INLINE double centre(const dg_norm_row *row, struct standardiser *by)
{
    float origin = row->centred ? (float)moments_about(row->buffer, row->width, 0).first : 0;
    struct moments moments = moments_about(row->buffer, row->width, origin);
    double rest = row->centred ? moments.first : 0;
    double variance = moments.second - rest * rest;

    *by = (struct standardiser){origin, (float)rest};
    return variance < 0 ? 0 : variance;
}

/* Scales the buffer by the power of two that brings its largest element near 1, and returns that
 * power. It is 1 if an element is infinite. */
static double bring_into_range(const dg_norm_row *row)
{
    float largest = 0;

    for (int64_t i = 0; i < row->width; i++)
        largest = fmaxf(largest, fabsf(row->buffer[i]));

    double scale = largest > 0 && isfinite(largest) ? ldexp(1, -ilogbf(largest)) : 1;
    for (int64_t i = 0; i < row->width; i++)
        row->buffer[i] = (float)(row->buffer[i] * scale);
    return scale;
}

/* For a row whose squares overflow or underflow in float32. */
static dg_norm_statistics measure_extremes(const dg_norm_row *row, struct standardiser *by)
{
    double scale = bring_into_range(row);
    double rstd = 1 / sqrt(centre(row, by) + row->epsilon * scale * scale);
    double mean = isinf(by->origin) ? by->origin : (double)by->origin + by->rest;

    by->rstd = isfinite(rstd) && rstd > FLT_MAX ? FLT_MAX : (float)rstd; /* it meets only zeros */
    return (dg_norm_statistics){(float)(mean / scale), (float)(rstd * scale)};
}

static dg_norm_statistics measure(const dg_norm_row *row, struct standardiser *by)
{
    float spread = (float)centre(row, by) + row->epsilon;

    if (!(spread >= FLT_MIN / FLT_EPSILON && spread <= FLT_MAX))
        return measure_extremes(row, by);
    by->rstd = 1 / sqrtf(spread);
    return (dg_norm_statistics){by->origin + by->rest, by->rstd};
}

/* ---- Reading and writing ---- */

/* `common` is a constant: the dtype of every operand, or DG_UNDEFINED if they differ. */
DG_INLINE dg_dtype dtype_of(dg_norm_operand operand, dg_dtype common)
{
    return common == DG_UNDEFINED ? operand.dtype : common;
}

DG_INLINE dg_vec load(dg_norm_operand from, int64_t i, int64_t left, dg_dtype common)
{
    return dg_vec_load_as(dtype_of(from, common), from.data, i, left, 0);
}

DG_INLINE void store(dg_norm_operand to, int64_t i, dg_vec x, int64_t left, dg_dtype common)
{
    dg_vec_store_as(dtype_of(to, common), to.data, i, x, left);
}

/* Each pass over a row asks for what the next pass will need, so memory is never idle. */
DG_INLINE void prefetch(dg_norm_operand operand, int64_t i, dg_dtype common)
{
    int64_t size = dtype_of(operand, common) == DG_FLOAT32 ? sizeof(float) : sizeof(uint16_t);

    if (operand.data)
        __builtin_prefetch((const char *)operand.data + i * size, 0, 2);
}

DG_INLINE void gather_vector(const dg_norm_row *row, int64_t i, int64_t left, dg_dtype common)
{
    dg_vec sum = load(row->x1, i, left, common);

    if (row->x2.data)
        sum = dg_vec_add(sum, load(row->x2, i, left, common));
    if (row->bias.data)
        sum = dg_vec_add(sum, load(row->bias, i, left, common));
    if (row->sum.data)
        store(row->sum, i, sum, left, common);
    dg_vec_store(row->buffer + i, sum);
    prefetch(row->y, i, common);
}

DG_INLINE dg_vec standardise(dg_vec x, struct standardiser by)
{
    dg_vec deviation = dg_vec_sub(x, dg_vec_broadcast(by.origin));
    return dg_vec_mul(dg_vec_sub(deviation, dg_vec_broadcast(by.rest)), dg_vec_broadcast(by.rstd));
}

DG_INLINE void finish_vector(const dg_norm_row *row, struct standardiser by, int64_t i,
                             int64_t left, dg_dtype common)
{
    dg_vec standard = standardise(dg_vec_load(row->buffer + i), by);
    dg_vec gamma = load(row->gamma, i, left, common);
    dg_vec y = row->beta.data ? dg_vec_fma(standard, gamma, load(row->beta, i, left, common))
                              : dg_vec_mul(standard, gamma);

    store(row->y, i, y, left, common);
    prefetch(row->x1, i + row->ahead, common);
    prefetch(row->x2, i + row->ahead, common);
    prefetch(row->sum, i + row->ahead, common);
}

DG_INLINE void finish_span(const dg_norm_row *row, struct standardiser by, int64_t span,
                           dg_dtype common)
{
    dg_vec gamma = dg_vec_broadcast((float)dg_load_double(row->gamma.dtype, row->gamma.data, span));
    dg_vec beta = dg_vec_broadcast((float)dg_load_double(row->beta.dtype, row->beta.data, span));
    int64_t end = (span + 1) * row->span;

    for (int64_t i = span * row->span; i < end; i += DG_LANES) {
        dg_vec standard = standardise(dg_vec_load_upto(row->buffer + i, end - i, 0), by);
        store(row->y, i, dg_vec_fma(standard, gamma, beta), end - i, common);
    }
}

DG_INLINE dg_norm_statistics normalise(const dg_norm_row *shared, dg_dtype common)
{
    const dg_norm_row row = *shared; /* a copy, which the compiler knows that no store changes */
    int64_t tail = row.width % DG_LANES;
    int64_t whole = row.width - tail;

    for (int64_t i = 0; i < whole; i += DG_LANES)
        gather_vector(&row, i, DG_LANES, common);
    if (tail > 0)
        gather_vector(&row, whole, tail, common);

    struct standardiser by;
    dg_norm_statistics statistics = measure(shared, &by);
    if (row.span) {
        for (int64_t span = 0; span < row.width / row.span; span++)
            finish_span(&row, by, span, common);
    } else {
        for (int64_t i = 0; i < whole; i += DG_LANES)
            finish_vector(&row, by, i, DG_LANES, common);
        if (tail > 0)
            finish_vector(&row, by, whole, tail, common);
    }
    return statistics;
}

static dg_norm_statistics norm_row(const dg_norm_row *row)
{
    dg_dtype_set dtypes = DG_TYPE(row->x1.dtype) | DG_TYPE(row->x2.dtype) |
                          DG_TYPE(row->bias.dtype) | DG_TYPE(row->gamma.dtype) |
                          DG_TYPE(row->beta.dtype) | DG_TYPE(row->y.dtype) |
                          DG_TYPE(row->sum.dtype);

    dtypes &= DG_TYPES_FLOAT; /* an absent operand has none */
    if (dtypes == DG_TYPE(DG_FLOAT32))
        return normalise(row, DG_FLOAT32);
    if (dtypes == DG_TYPE(DG_FLOAT16))
        return normalise(row, DG_FLOAT16);
    if (dtypes == DG_TYPE(DG_BFLOAT16))
        return normalise(row, DG_BFLOAT16);
    return normalise(row, DG_UNDEFINED);
}

const dg_norm_kernels DG_PER_ISA(dg_norm_kernels) = {norm_row};

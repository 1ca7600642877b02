/* The transforms of kernels/image/winograd.h. Each applies one rule to the columns of its square,
 * and then to the rows. `side` is a constant. */
#include "kernels/image/winograd.h"

#include "kernels/matmul/simd/epilogue.h"

enum { MOST_SIDE = DG_LARGE_TILE + DG_TILE_BORDER };

typedef dg_vec line[MOST_SIDE];

/* A small tile's polynomials are evaluated at 0, 1, -1 and infinity. A large one has these two, and
 * their negatives, in place of 1. They lose less precision than the usual 1 and 2. */
#define NEAR 0.625F
#define FAR 1.5F

DG_INLINE dg_vec plus_times(dg_vec a, float factor, dg_vec b)
{
    return dg_vec_fma(dg_vec_broadcast(factor), b, a);
}

DG_INLINE dg_vec times(float factor, dg_vec a)
{
    return dg_vec_mul(dg_vec_broadcast(factor), a);
}

DG_INLINE void evaluate_pair(dg_vec even, float at, dg_vec odd, dg_vec *points)
{
    points[0] = plus_times(even, at, odd);
    points[1] = plus_times(even, -at, odd);
}

DG_INLINE void spread_pixels(int side, const line d, line points)
{
    const float near = NEAR * NEAR, far = FAR * FAR;

    if (side == DG_SMALL_TILE) {
        points[0] = dg_vec_sub(d[0], d[2]);
        points[1] = dg_vec_add(d[1], d[2]);
        points[2] = dg_vec_sub(d[2], d[1]);
        points[3] = dg_vec_sub(d[3], d[1]);
        return;
    }
    points[0] = plus_times(plus_times(d[4], -near - far, d[2]), near * far, d[0]);
    evaluate_pair(plus_times(d[4], -far, d[2]), NEAR, plus_times(d[3], -far, d[1]), points + 1);
    evaluate_pair(plus_times(d[4], -near, d[2]), FAR, plus_times(d[3], -near, d[1]), points + 3);
    points[5] = plus_times(plus_times(d[5], -near - far, d[3]), near * far, d[1]);
}

DG_INLINE void spread_pair_of_taps(const line g, float at, float other, dg_vec *points)
{
    const float share = 1 / (2 * at * at * (at * at - other * other));

    evaluate_pair(plus_times(times(share, g[0]), share * at * at, g[2]), share * at, g[1], points);
}

/* For a small tile, the halving that this rule calls for is left to the results'. */
DG_INLINE void spread_taps(int side, const line g, line points)
{
    points[side + 1] = g[2];
    if (side == DG_SMALL_TILE) {
        points[0] = g[0];
        points[1] = dg_vec_add(dg_vec_add(g[0], g[2]), g[1]);
        points[2] = dg_vec_sub(dg_vec_add(g[0], g[2]), g[1]);
        return;
    }
    points[0] = times(1 / (NEAR * NEAR * FAR * FAR), g[0]);
    spread_pair_of_taps(g, NEAR, FAR, points + 1);
    spread_pair_of_taps(g, FAR, NEAR, points + 3);
}

DG_INLINE void collect(int side, const line m, dg_vec *results)
{
    const dg_vec near_sum = dg_vec_add(m[1], m[2]), near_difference = dg_vec_sub(m[1], m[2]);

    if (side == DG_SMALL_TILE) {
        results[0] = plus_times(m[0], 0.5F, near_sum);
        results[1] = plus_times(m[3], 0.5F, near_difference);
        return;
    }

    const dg_vec far_sum = dg_vec_add(m[3], m[4]), far_difference = dg_vec_sub(m[3], m[4]);
    results[0] = dg_vec_add(m[0], dg_vec_add(near_sum, far_sum));
    results[1] = plus_times(times(NEAR, near_difference), FAR, far_difference);
    results[2] = plus_times(times(NEAR * NEAR, near_sum), FAR * FAR, far_sum);
    results[3] = plus_times(plus_times(m[5], NEAR * NEAR * NEAR, near_difference), FAR * FAR * FAR,
                            far_difference);
}

DG_INLINE void store_row(int side, dg_planes points, int64_t row, const line values)
{
    float *first = points.data + row * (side + DG_TILE_BORDER) * points.stride;

    DG_EACH_ROW(column, side + DG_TILE_BORDER)
        dg_vec_store(first + column * points.stride, values[column]);
}

DG_INLINE void transform_vector(int side, const float *const *square, int64_t offset, int64_t left,
                                dg_planes points)
{
    const int n = side + DG_TILE_BORDER;
    line columns[MOST_SIDE], pixels, values;

    points.data += offset;
    DG_EACH_VECTOR(column, n) {
        DG_EACH_ROW(row, n)
            pixels[row] = dg_vec_load_upto(square[row * n + column] + offset, left, 0);
        spread_pixels(side, pixels, columns[column]);
    }
    DG_EACH_VECTOR(row, n) {
        DG_EACH_ROW(column, n)
            pixels[column] = columns[column][row];
        spread_pixels(side, pixels, values);
        store_row(side, points, row, values);
    }
}

/* A large tile has a whole vector of channels, so its last one may overlap the one before. */
static void transform_pixels(int side, const float *const *square, int64_t channels,
                             dg_planes points)
{
    for (int64_t offset = 0; offset < channels; offset += DG_LANES) {
        if (side == DG_LARGE_TILE)
            transform_vector(DG_LARGE_TILE, square, dg_min(offset, channels - DG_LANES), DG_LANES,
                             points);
        else if (channels - offset >= DG_LANES)
            transform_vector(DG_SMALL_TILE, square, offset, DG_LANES, points);
        else
            transform_vector(DG_SMALL_TILE, square, offset, channels - offset, points);
    }
}

DG_INLINE void transform_filters(int side, const float *taps, int64_t tap_stride, int64_t count,
                                 dg_planes points)
{
    for (int64_t done = 0; done < count; done += DG_LANES, points.data += DG_LANES) {
        line columns[3], g, values;

        DG_EACH_VECTOR(column, 3) {
            DG_EACH_ROW(row, 3)
                g[row] = dg_vec_load(taps + (3 * row + column) * tap_stride + done);
            spread_taps(side, g, columns[column]);
        }
        DG_EACH_VECTOR(row, side + DG_TILE_BORDER) {
            DG_EACH_ROW(column, 3)
                g[column] = columns[column][row];
            spread_taps(side, g, values);
            store_row(side, points, row, values);
        }
    }
}

static void transform_weights(int side, const float *taps, int64_t tap_stride, int64_t count,
                              dg_planes points)
{
    if (side == DG_SMALL_TILE)
        transform_filters(DG_SMALL_TILE, taps, tap_stride, count, points);
    else
        transform_filters(DG_LARGE_TILE, taps, tap_stride, count, points);
}

/* The least square that a result may have. Up to 17 bits may cancel; by chance, more do in one
 * result of 30,000, or of 15,000 in a large tile. But an outlier, among the pixels or the taps,
 * dwarfs the first row of products or the last, which it cannot both reach, and then only 7 may, or
 * 5 in a large tile. */
DG_INLINE dg_vec least_sound_square(int side, const line squares)
{
    dg_vec all = squares[0];

    DG_EACH_ROW(row, side + 1)
        all = dg_vec_add(all, squares[row + 1]);

    dg_vec strict = dg_vec_mul(all, dg_vec_broadcast(side == DG_SMALL_TILE ? 0x1p-14F : 0x1p-10F));
    dg_mask is_even = dg_vec_le(strict, dg_vec_min(squares[0], squares[side + 1]));

    return dg_vec_select(is_even, dg_vec_mul(all, dg_vec_broadcast(0x1p-34F)), strict);
}

/* Returns the least square of a sound result. */
DG_INLINE dg_vec collect_square(int side, dg_planes products, int64_t offset, dg_vec *results)
{
    const int n = side + DG_TILE_BORDER;
    line columns[MOST_SIDE], points, squares = {0};

    DG_EACH_VECTOR(column, n) {
        const float *top = products.data + column * products.stride + offset;
        DG_EACH_ROW(row, n) {
            points[row] = dg_vec_load(top + row * n * products.stride);
            squares[row] = dg_vec_fma(points[row], points[row], squares[row]);
        }
        collect(side, points, columns[column]);
    }
    DG_EACH_VECTOR(row, side) {
        DG_EACH_ROW(column, n)
            points[column] = columns[column][row];
        collect(side, points, &results[row * side]);
    }
    return least_sound_square(side, squares);
}

/* The difference of two infinities is NaN, so no result is sound whose products overflowed. */
DG_INLINE dg_vec margin_of(dg_vec result, dg_vec least)
{
    return dg_vec_fma(result, result, dg_vec_neg(least));
}

DG_INLINE bool is_sound(dg_vec margin)
{
    return dg_vec_all(dg_vec_le(dg_vec_zero(), margin));
}

struct mended {
    float sums[DG_MOST_TILE_PLACES][DG_MAX_PANEL_WIDTH];
    unsigned places; /* a bit for each that has its sums */
};

static __attribute__((noinline)) void mend(const dg_tile_output *output, int n_places,
                                           int64_t column, dg_vec least, dg_vec *results,
                                           struct mended *direct)
{
    for (int place = 0; place < n_places; place++) {
        if (output->rows[place] < 0 || is_sound(margin_of(results[place], least)))
            continue;
        if (!(direct->places >> place & 1))
            output->convolve(output->context, place, direct->sums[place]);
        direct->places |= 1U << place;
        results[place] = dg_vec_load(direct->sums[place] + column);
    }
}

/* A margin that is not negative adds nothing to `doubt`, and a NaN stays in it. */
DG_INLINE void collect_soundly(int side, dg_planes products, const dg_tile_output *output,
                               int64_t column, dg_vec *results, struct mended *direct)
{
    const dg_vec least = collect_square(side, products, column, results);
    dg_vec doubt = dg_vec_zero();

    for (int place = 0; place < side * side; place += 2)
        doubt = dg_vec_add(
            doubt, dg_vec_add(dg_vec_min(dg_vec_zero(), margin_of(results[place], least)),
                              dg_vec_min(dg_vec_zero(), margin_of(results[place + 1], least))));
    if (!is_sound(doubt))
        mend(output, side * side, column, least, results, direct);
}

DG_INLINE void store_places(const dg_tile_output *given, int n_places, int64_t column,
                            dg_function activation, const dg_vec *results)
{
    const dg_epilogue *epilogue = given->epilogue;
    const dg_epilogue own = {epilogue->alpha,           NULL,
                             epilogue->activation,      epilogue->residual,
                             epilogue->residual_stride, epilogue->activates_residual};
    const int64_t left = given->columns - column, stride = given->y_stride;
    const dg_vec bias = dg_load_bias(epilogue, column, left);
    float *y = given->y + column;

    for (int place = 0; place < n_places; place++) {
        const int64_t row = given->rows[place];
        dg_vec result = results[place];
        if (row < 0)
            continue;
        dg_vec_epilogue(&own, activation, &bias, row, column, left, &result, 1);
        dg_vec_store_upto(y + row * stride, result, left);
    }
}

static void finish_tile(int side, dg_planes products, const dg_tile_output *output)
{
    const dg_function activation = output->epilogue->activation.function;
    struct mended direct;

    direct.places = 0;
    for (int64_t column = 0; column < output->columns; column += DG_LANES) {
        dg_vec results[DG_MOST_TILE_PLACES];

        for (int place = 0; place < side * side; place++)
            __builtin_prefetch(
                output->y + dg_max(output->rows[place], 0) * output->y_stride + column, 1);
        if (side == DG_SMALL_TILE)
            collect_soundly(DG_SMALL_TILE, products, output, column, results, &direct);
        else
            collect_soundly(DG_LARGE_TILE, products, output, column, results, &direct);
        if (activation == DG_FN_RELU)
            store_places(output, side * side, column, DG_FN_RELU, results);
        else
            store_places(output, side * side, column, activation, results);
    }
    for (int place = 0; output->epilogue->later.chain && place < side * side; place++) {
        int64_t row = output->rows[place];
        if (row >= 0)
            dg_finish_tile(output->epilogue, &(dg_result_tile){output->y + row * output->y_stride,
                                                               0, row, 0, 1, output->columns});
    }
}

const dg_winograd_kernels DG_PER_ISA(dg_winograd_kernels) = {
    .transform_pixels = transform_pixels,
    .transform_weights = transform_weights,
    .finish_tile = finish_tile,
};

/* The transforms of kernels/image/winograd.h. Each applies one rule to the columns of its square,
 * and then to the rows. The halving that the filter's rule calls for is left to the results'. */
#include "kernels/image/winograd.h"

#include "kernels/matmul/simd/epilogue.h"

typedef dg_vec line[DG_SQUARE_SIDE];

DG_INLINE void spread_pixels(dg_vec a, dg_vec b, dg_vec c, dg_vec d, line points)
{
    points[0] = dg_vec_sub(a, c);
    points[1] = dg_vec_add(b, c);
    points[2] = dg_vec_sub(c, b);
    points[3] = dg_vec_sub(d, b);
}

DG_INLINE void spread_taps(dg_vec a, dg_vec b, dg_vec c, line points)
{
    dg_vec outer = dg_vec_add(a, c);

    points[0] = a;
    points[1] = dg_vec_add(outer, b);
    points[2] = dg_vec_sub(outer, b);
    points[3] = c;
}

DG_INLINE void collect(dg_vec a, dg_vec b, dg_vec c, dg_vec d, dg_vec results[DG_TILE_SIDE])
{
    dg_vec half = dg_vec_broadcast(0.5F);

    results[0] = dg_vec_fma(dg_vec_add(b, c), half, a);
    results[1] = dg_vec_fma(dg_vec_sub(b, c), half, d);
}

DG_INLINE void store_row(dg_planes points, int64_t row, int64_t offset, const line values)
{
#pragma GCC unroll 4
    for (int64_t column = 0; column < DG_SQUARE_SIDE; column++)
        dg_vec_store(points.data + (row * DG_SQUARE_SIDE + column) * points.stride + offset,
                     values[column]);
}

DG_INLINE void transform_vector(const float *const *square, int64_t offset, int64_t left,
                                dg_planes points)
{
    line columns[DG_SQUARE_SIDE], pixels, values;

#pragma GCC unroll 4
    for (int column = 0; column < DG_SQUARE_SIDE; column++) {
#pragma GCC unroll 4
        for (int row = 0; row < DG_SQUARE_SIDE; row++)
            pixels[row] = dg_vec_load_upto(square[row * DG_SQUARE_SIDE + column] + offset, left, 0);
        spread_pixels(pixels[0], pixels[1], pixels[2], pixels[3], columns[column]);
    }
#pragma GCC unroll 4
    for (int row = 0; row < DG_SQUARE_SIDE; row++) {
        spread_pixels(columns[0][row], columns[1][row], columns[2][row], columns[3][row], values);
        store_row(points, row, offset, values);
    }
}

static void transform_pixels(const float *const square[DG_WINOGRAD_POINTS], int64_t channels,
                             dg_planes points)
{
    int64_t offset = 0;

    for (; offset + DG_LANES <= channels; offset += DG_LANES)
        transform_vector(square, offset, DG_LANES, points);
    if (offset < channels)
        transform_vector(square, offset, channels - offset, points);
}

static void transform_weights(const float *taps, int64_t tap_stride, int64_t count,
                              dg_planes points)
{
    for (int64_t offset = 0; offset < count; offset += DG_LANES) {
        line columns[3], values;
#pragma GCC unroll 3
        for (int64_t column = 0; column < 3; column++) {
            const float *top = taps + column * tap_stride + offset;
            spread_taps(dg_vec_load(top), dg_vec_load(top + 3 * tap_stride),
                        dg_vec_load(top + 6 * tap_stride), columns[column]);
        }
#pragma GCC unroll 4
        for (int row = 0; row < DG_SQUARE_SIDE; row++) {
            spread_taps(columns[0][row], columns[1][row], columns[2][row], values);
            store_row(points, row, offset, values);
        }
    }
}

/* The least square that a result may have. Up to 17 bits may cancel; by chance, more do in one
 * result of 30,000. But an outlier, among the pixels or the taps, dwarfs the first row of products
 * or the last, which it cannot both reach, and then only 7 may. */
DG_INLINE dg_vec least_sound_square(const line squares)
{
    dg_vec all = dg_vec_add(dg_vec_add(squares[0], squares[1]), dg_vec_add(squares[2], squares[3]));
    dg_vec strict = dg_vec_mul(all, dg_vec_broadcast(0x1p-14F));
    dg_mask is_even = dg_vec_le(strict, dg_vec_min(squares[0], squares[3]));

    return dg_vec_select(is_even, dg_vec_mul(all, dg_vec_broadcast(0x1p-34F)), strict);
}

/* Returns the least square of a sound result. */
DG_INLINE dg_vec collect_square(dg_planes products, int64_t offset, dg_vec results[DG_TILE_PLACES])
{
    dg_vec columns[DG_SQUARE_SIDE][DG_TILE_SIDE];
    line squares = {0};
    int64_t down = DG_SQUARE_SIDE * products.stride;

#pragma GCC unroll 4
    for (int64_t column = 0; column < DG_SQUARE_SIDE; column++) {
        const float *top = products.data + column * products.stride + offset;
        line points;
        DG_EACH_VECTOR(row, DG_SQUARE_SIDE) {
            points[row] = dg_vec_load(top + row * down);
            squares[row] = dg_vec_fma(points[row], points[row], squares[row]);
        }
        collect(points[0], points[1], points[2], points[3], columns[column]);
    }
#pragma GCC unroll 2
    for (int64_t row = 0; row < DG_TILE_SIDE; row++)
        collect(columns[0][row], columns[1][row], columns[2][row], columns[3][row],
                &results[row * DG_TILE_SIDE]);
    return least_sound_square(squares);
}

/* The difference of two infinities is NaN, so no result is sound whose products overflowed. */
DG_INLINE bool is_sound(dg_vec result, dg_vec least)
{
    return dg_vec_all(dg_vec_le(dg_vec_zero(), dg_vec_fma(result, result, dg_vec_neg(least))));
}

static void finish_tile(dg_planes products, const dg_tile_output *output)
{
    const dg_epilogue epilogue = *output->epilogue;
    float direct[DG_TILE_PLACES][DG_MAX_PANEL_WIDTH];
    bool has_direct[DG_TILE_PLACES] = {0};

    for (int64_t column = 0; column < output->columns; column += DG_LANES) {
        int64_t left = output->columns - column;
        dg_vec bias = dg_load_bias(&epilogue, column, left);
        dg_vec results[DG_TILE_PLACES];
        dg_vec least = collect_square(products, column, results);

        for (int place = 0; place < DG_TILE_PLACES; place++) {
            int64_t row = output->rows[place];
            if (row < 0)
                continue;
            if (!is_sound(results[place], least)) {
                if (!has_direct[place])
                    output->convolve(output->context, place, direct[place]);
                has_direct[place] = true;
                results[place] = dg_vec_load(direct[place] + column);
            }
            dg_vec_epilogue(&epilogue, epilogue.activation.function, &bias, row, column, left,
                            &results[place], 1);
            dg_vec_store_upto(output->y + row * output->y_stride + column, results[place], left);
        }
    }
    for (int place = 0; epilogue.later.chain && place < DG_TILE_PLACES; place++) {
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

/* Turns sums into results while they are in the cache: scales them, applies the epilogue, and
 * stores them or adds them to their targets. */
#include "kernels/matmul/simd/epilogue.h"
#include "kernels/matmul/simd/tile.h"
#include "kernels/simd/vec_int.h"

/* Some vectors from `column` on. Each has `left` columns, or more. */
struct span {
    int64_t column, left;
    int vectors;
};

DG_INLINE void add_int32_terms(const dg_rescale *rescale, const uint32_t *sums, int64_t row,
                               struct span at, dg_vec *y)
{
    dg_ivec exact[DG_TILE_VECTORS];

    DG_EACH_VECTOR(v, at.vectors)
        exact[v] = dg_ivec_load(sums + v * DG_LANES);
    if (rescale->has_addends) {
        DG_EACH_VECTOR(v, at.vectors)
            exact[v] += dg_ivec_load(rescale->addends + at.column + v * DG_LANES);
    }
    if (rescale->has_factors) {
        DG_EACH_VECTOR(v, at.vectors)
            exact[v] += dg_ivec_load(rescale->factors + at.column + v * DG_LANES) *
                        (uint32_t)rescale->row_totals[row];
    }
    DG_EACH_VECTOR(v, at.vectors)
        y[v] = rescale->keeps_int32 ? dg_ivec_as_floats(exact[v]) : dg_ivec_to_float(exact[v]);
}

DG_INLINE void add_float_terms(const dg_rescale *rescale, int64_t row, struct span at, dg_vec *y)
{
    if (rescale->has_addends) {
        DG_EACH_VECTOR(v, at.vectors)
            y[v] = dg_vec_add(
                y[v], dg_ivec_as_floats(dg_ivec_load(rescale->addends + at.column + v * DG_LANES)));
    }
    if (rescale->has_factors) {
        DG_EACH_VECTOR(v, at.vectors)
            y[v] = dg_vec_fma(
                dg_ivec_as_floats(dg_ivec_load(rescale->factors + at.column + v * DG_LANES)),
                dg_vec_broadcast((float)rescale->row_totals[row]), y[v]);
    }
}

DG_INLINE void scale(const dg_rescale *rescale, int64_t row, struct span at, dg_vec *y)
{
    const float *of_columns = rescale->scales + at.column;
    dg_vec of_row = dg_vec_broadcast(rescale->row_scales[row]);

    if (rescale->order == DG_SCALES_TOGETHER) {
        DG_EACH_VECTOR(v, at.vectors)
            y[v] = dg_vec_mul(y[v], dg_vec_mul(of_row, dg_vec_load(of_columns + v * DG_LANES)));
    } else if (rescale->order == DG_ROW_FIRST) {
        DG_EACH_VECTOR(v, at.vectors)
            y[v] = dg_vec_mul(dg_vec_mul(y[v], of_row), dg_vec_load(of_columns + v * DG_LANES));
    } else {
        DG_EACH_VECTOR(v, at.vectors)
            y[v] = dg_vec_mul(dg_vec_mul(y[v], dg_vec_load(of_columns + v * DG_LANES)), of_row);
    }
}

DG_INLINE void store(const dg_finish *finish, int64_t row, struct span at, dg_vec *y)
{
    float *c = dg_row_of_c(finish, row);

    if (finish->targets) {
        dg_vec factor = dg_vec_broadcast(finish->factors ? finish->factors[row] : 1);
        DG_EACH_VECTOR(v, at.vectors)
            y[v] = dg_vec_mul(y[v], factor);
        dg_add_vectors(c + at.column, at.left, y, at.vectors);
    }
    DG_EACH_VECTOR(v, at.vectors)
        dg_vec_store_upto(c + at.column + v * DG_LANES, y[v], at.left);
}

DG_INLINE void finish_span(const dg_matmul_block *block, int64_t first_row, int64_t rows,
                           struct span at, dg_function activation)
{
    const dg_finish finish = *block->finish; /* a copy, which no store can change */
    const dg_rescale *rescale = finish.rescale;
    const float *sums = (const float *)block->sums + first_row * block->sums_stride + at.column;
    const int64_t stride = block->sums_stride;
    dg_vec bias[DG_TILE_VECTORS], y[DG_TILE_VECTORS];

    DG_EACH_VECTOR(v, at.vectors)
        bias[v] = dg_load_bias(&finish.epilogue, at.column + v * DG_LANES, at.left);
    for (int64_t row = first_row; row < first_row + rows; row++, sums += stride) {
        if (rescale && rescale->sums_are_int32) {
            add_int32_terms(rescale, (const uint32_t *)sums, row, at, y);
        } else {
            DG_EACH_VECTOR(v, at.vectors)
                y[v] = dg_vec_load_upto(sums + v * DG_LANES, at.left, 0);
            if (rescale)
                add_float_terms(rescale, row, at, y);
        }
        if (rescale && !rescale->keeps_int32)
            scale(rescale, row, at, y);
        if (!rescale || !rescale->keeps_int32)
            dg_vec_epilogue(&finish.epilogue, activation, bias, row, at.column, at.left, y,
                            at.vectors);
        store(&finish, row, at, y);
    }
}

/* The common cases get loops of their own, which keep their constants in registers. */
static void finish_whole_tiles(const dg_matmul_block *block, int64_t first_row, int64_t rows,
                               int64_t column)
{
    const struct span at = {column, DG_LANES, DG_TILE_VECTORS};
    const dg_function activation = block->finish->epilogue.activation.function;

    if (activation == DG_FN_IDENTITY)
        finish_span(block, first_row, rows, at, DG_FN_IDENTITY);
    else if (activation == DG_FN_RELU)
        finish_span(block, first_row, rows, at, DG_FN_RELU);
    else if (activation == DG_FN_GELU)
        finish_span(block, first_row, rows, at, DG_FN_GELU);
    else if (activation == DG_FN_GELU_TANH)
        finish_span(block, first_row, rows, at, DG_FN_GELU_TANH);
    else if (activation == DG_FN_SWISH)
        finish_span(block, first_row, rows, at, DG_FN_SWISH);
    else
        finish_span(block, first_row, rows, at, activation);
}

void DG_PER_ISA(dg_finish_rows)(const dg_matmul_block *block, int64_t first_row, int64_t rows)
{
    int64_t column = 0;

    for (; column + DG_PANEL_WIDTH <= block->columns; column += DG_PANEL_WIDTH)
        finish_whole_tiles(block, first_row, rows, column);
    for (; column < block->columns; column += DG_LANES)
        finish_span(block, first_row, rows, (struct span){column, block->columns - column, 1},
                    block->finish->epilogue.activation.function);
}

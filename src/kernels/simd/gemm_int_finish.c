/* Turns the sums of a quantised product into its results. */
#include "kernels/simd/gemm_int.h"

#include "kernels/simd/epilogue.h"

/* The terms of one vector of columns. */
struct columns {
    int64_t first;
    dg_ivec zero_points, bias;
};

DG_INLINE struct columns columns_at(const dg_int_sums *sums, int64_t first)
{
    return (struct columns){first, dg_ivec_load(sums->b_zero_points + first),
                            dg_ivec_load(sums->bias + first)};
}

DG_INLINE dg_ivec exact_sums(const dg_int_sums *sums, int64_t row, struct columns columns)
{
    dg_ivec sum = dg_ivec_load((const uint32_t *)sums->sums + row * DG_PANEL_WIDTH + columns.first);
    return sum - columns.zero_points * (uint32_t)sums->a[row]->total + columns.bias;
}

static void store_exact(const dg_int_sums *sums)
{
    for (int64_t row = 0; row < sums->rows; row++) {
        uint32_t exact[DG_PANEL_WIDTH];

        for (int64_t column = 0; column < DG_PANEL_WIDTH; column += DG_LANES)
            dg_ivec_store(exact + column, exact_sums(sums, row, columns_at(sums, column)));
        memcpy((uint32_t *)sums->c + row * sums->c_stride, exact,
               (size_t)sums->columns * sizeof *exact);
    }
}

DG_INLINE dg_vec scaled_sums(const dg_int_sums *sums, int64_t row, int64_t column)
{
    if (!sums->a)
        return dg_vec_load((const float *)sums->sums + row * DG_PANEL_WIDTH + column);

    dg_vec scale =
        dg_vec_mul(dg_vec_broadcast(sums->a_scales[row]), dg_vec_load(sums->b_scales + column));
    return dg_vec_mul(dg_ivec_to_float(exact_sums(sums, row, columns_at(sums, column))), scale);
}

DG_INLINE void store_scaled(const dg_int_sums *given, dg_activation activation)
{
    const dg_int_sums sums = *given; /* which the stores can't alias */
    const dg_epilogue epilogue = sums.epilogue;

    for (int64_t row = 0; row < sums.rows; row++) {
        for (int64_t column = 0; column < sums.columns; column += DG_LANES) {
            int64_t left = sums.columns - column;
            dg_vec y = dg_vec_epilogue(&epilogue, activation, scaled_sums(&sums, row, column),
                                       dg_load_bias(&epilogue, column, left), row, column, left);
            dg_vec_store_upto((float *)sums.c + row * sums.c_stride + column, y, left);
        }
    }
}

/* The common cases get loops of their own, which keep their constants in registers. */
void DG_PER_ISA(dg_finish_sums)(const dg_int_sums *sums)
{
    if (sums->a && !sums->a_scales)
        store_exact(sums);
    else if (sums->epilogue.activation == DG_ACTIVATION_NONE)
        store_scaled(sums, DG_ACTIVATION_NONE);
    else if (sums->epilogue.activation == DG_ACTIVATION_GELU)
        store_scaled(sums, DG_ACTIVATION_GELU);
    else
        store_scaled(sums, sums->epilogue.activation);
}

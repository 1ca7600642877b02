/* Turns the sums of a quantised product into its results. */
#include "kernels/matmul/simd/gemm_int.h"

#include "kernels/matmul/simd/epilogue.h"

/* The terms of one vector of columns. */
struct columns {
    int64_t first;
    dg_ivec zero_points, int_bias;
    dg_vec scales, bias;
};

DG_INLINE struct columns columns_at(const dg_int_sums *sums, int64_t first, int64_t left)
{
    return (struct columns){first, dg_ivec_load(sums->b_zero_points + first),
                            dg_ivec_load(sums->bias + first), dg_vec_load(sums->b_scales + first),
                            dg_load_bias(&sums->epilogue, first, left)};
}

DG_INLINE dg_ivec exact_sums(const uint32_t *row, uint32_t total, const struct columns *columns)
{
    return dg_ivec_load(row + columns->first) - columns->zero_points * total + columns->int_bias;
}

DG_INLINE dg_vec scaled_sums(const dg_int_sums *sums, int64_t row, const struct columns *columns)
{
    const void *from = (const uint32_t *)sums->sums + row * DG_PANEL_WIDTH;

    if (!sums->a)
        return dg_vec_load((const float *)from + columns->first);
    return dg_vec_mul(dg_ivec_to_float(exact_sums(from, (uint32_t)sums->a[row]->total, columns)),
                      dg_vec_mul(dg_vec_broadcast(sums->a_scales[row]), columns->scales));
}

/* A whole panel, with no activation or with GELU last. Each stage is taken for all of a row, so
 * that the processor finds several chains to work on. */
DG_INLINE void store_whole_panel(const dg_int_sums *sums, bool has_gelu)
{
    dg_epilogue epilogue = sums->epilogue;
    struct columns columns[DG_TILE_VECTORS];

    if (has_gelu) /* as they are, but now the compiler knows */
        epilogue.residual = epilogue.gate = NULL;
#pragma GCC unroll 4
    for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
        columns[v] = columns_at(sums, v * DG_LANES, DG_LANES);
    for (int64_t row = 0; row < sums->rows; row++) {
        float *c = (float *)sums->c + row * sums->c_stride;
        dg_vec y[DG_TILE_VECTORS], tails[DG_TILE_VECTORS];

#pragma GCC unroll 4
        for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
            y[v] =
                dg_vec_epilogue(&epilogue, DG_ACTIVATION_NONE, scaled_sums(sums, row, &columns[v]),
                                columns[v].bias, row, v * DG_LANES, DG_LANES);
#pragma GCC unroll 4
        for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
            tails[v] = has_gelu ? dg_vec_log2_normal_tail(dg_vec_abs(y[v])) : y[v];
#pragma GCC unroll 4
        for (int64_t v = 0; v < DG_TILE_VECTORS; v++)
            dg_vec_store(c + v * DG_LANES, has_gelu ? dg_vec_finish_gelu(y[v], tails[v]) : y[v]);
    }
}

static void store_any_panel(const dg_int_sums *sums)
{
    const dg_epilogue epilogue = sums->epilogue;

    for (int64_t first = 0; first < sums->columns; first += DG_LANES) {
        int64_t left = sums->columns - first;
        struct columns columns = columns_at(sums, first, left);

        for (int64_t row = 0; row < sums->rows; row++) {
            dg_vec y =
                dg_vec_epilogue(&epilogue, epilogue.activation, scaled_sums(sums, row, &columns),
                                columns.bias, row, first, left);
            dg_vec_store_upto((float *)sums->c + row * sums->c_stride + first, y, left);
        }
    }
}

static void store_exact(const dg_int_sums *sums)
{
    for (int64_t row = 0; row < sums->rows; row++) {
        const uint32_t *from = (const uint32_t *)sums->sums + row * DG_PANEL_WIDTH;
        uint32_t exact[DG_PANEL_WIDTH];

        for (int64_t first = 0; first < sums->columns; first += DG_LANES) {
            struct columns columns = columns_at(sums, first, sums->columns - first);
            dg_ivec_store(exact + first, exact_sums(from, (uint32_t)sums->a[row]->total, &columns));
        }
        memcpy((uint32_t *)sums->c + row * sums->c_stride, exact,
               (size_t)sums->columns * sizeof *exact);
    }
}

/* The common cases get loops of their own, which keep their constants in registers. */
void DG_PER_ISA(dg_finish_sums)(const dg_int_sums *sums)
{
    bool is_whole = sums->columns == DG_PANEL_WIDTH;

    if (sums->a && !sums->a_scales)
        store_exact(sums);
    else if (is_whole && sums->epilogue.activation == DG_ACTIVATION_NONE)
        store_whole_panel(sums, false);
    else if (is_whole && sums->epilogue.activation == DG_ACTIVATION_GELU &&
             !sums->epilogue.residual && !sums->epilogue.gate)
        store_whole_panel(sums, true);
    else
        store_any_panel(sums);
}

/* Brings a product's operands into the form that its kernel reads, and rounds its result. */
#include "kernels/simd/gemm.h"

#include <string.h>

/* Up to a vector's worth of the `left` elements from `index` on, and then zeros. */
DG_INLINE dg_vec load_wide(dg_dtype dtype, const void *data, int64_t index, int64_t left)
{
    if (dtype == DG_FLOAT32)
        return dg_vec_load_upto((const float *)data + index, left, 0);

    const uint16_t *codes = (const uint16_t *)data + index;
    uint16_t padded[DG_LANES];
    if (left < DG_LANES) {
        memset(padded, 0, sizeof padded);
        codes = memcpy(padded, codes, (size_t)left * sizeof *codes);
    }
    return dtype == DG_FLOAT16 ? dg_vec_load_f16(codes) : dg_vec_load_bf16(codes);
}

DG_INLINE void widen_rows(dg_dtype dtype, dg_matrix from, int64_t rows, int64_t columns, float *to,
                          int64_t to_stride)
{
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column += DG_LANES) {
            dg_vec x =
                load_wide(dtype, from.data, row * from.row_stride + column, columns - column);
            dg_vec_store(to + row * to_stride + column, x);
        }
    }
}

/* For a matrix whose columns are contiguous: transposes it a square at a time. */
DG_INLINE void widen_columns(dg_dtype dtype, dg_matrix from, int64_t rows, int64_t columns,
                             float *to, int64_t to_stride)
{
    for (int64_t column = 0; column < columns; column += DG_LANES) {
        for (int64_t row = 0; row < rows; row += DG_LANES) {
            dg_vec square[DG_LANES];
#pragma GCC unroll 16
            for (int64_t i = 0; i < DG_LANES; i++) {
                int64_t index = (column + i) * from.column_stride + row;
                square[i] = column + i < columns ? load_wide(dtype, from.data, index, rows - row)
                                                 : dg_vec_zero();
            }
            dg_vec_transpose(square);
#pragma GCC unroll 16
            for (int64_t i = 0; i < DG_LANES; i++) {
                if (row + i < rows)
                    dg_vec_store(to + (row + i) * to_stride + column, square[i]);
            }
        }
    }
}

DG_INLINE void widen_as(dg_dtype dtype, const dg_matrix *from, int64_t rows, int64_t columns,
                        float *to, int64_t to_stride)
{
    if (from->column_stride == 1)
        widen_rows(dtype, *from, rows, columns, to, to_stride);
    else
        widen_columns(dtype, *from, rows, columns, to, to_stride);
}

void DG_PER_ISA(dg_gemm_widen)(const dg_matrix *from, int64_t rows, int64_t columns, float *to,
                               int64_t to_stride)
{
    if (from->dtype == DG_FLOAT32)
        widen_as(DG_FLOAT32, from, rows, columns, to, to_stride);
    else
        widen_as(from->dtype, from, rows, columns, to, to_stride);
}

void DG_PER_ISA(dg_gemm_narrow)(const float *from, int64_t count, dg_dtype dtype, uint16_t *to)
{
    for (int64_t i = 0; i < count; i += DG_LANES) {
        dg_vec x = dg_vec_load_upto(from + i, count - i, 0);
        uint16_t last[DG_LANES];
        uint16_t *codes = count - i < DG_LANES ? last : to + i;

        if (dtype == DG_FLOAT16)
            dg_vec_store_f16(codes, x);
        else
            dg_vec_store_bf16(codes, x);
        if (codes == last)
            memcpy(to + i, last, (size_t)(count - i) * sizeof *to);
    }
}

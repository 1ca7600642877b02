/* Copies plain matrices of floats into the form that the float kernel reads. */
#include "kernels/matmul/simd/tile.h"

#include "kernels/simd/vec_dtype.h"

DG_INLINE void widen_rows(dg_dtype dtype, dg_matrix from, int64_t rows, int64_t columns, float *to,
                          int64_t to_stride)
{
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column += DG_LANES) {
            dg_vec x = dg_vec_load_as(dtype, from.data, row * from.row_stride + column,
                                      columns - column, 0);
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
                square[i] = column + i < columns
                                ? dg_vec_load_as(dtype, from.data, index, rows - row, 0)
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

void DG_PER_ISA(dg_copy_floats)(const dg_matrix *from, int64_t rows, int64_t columns, float *to,
                                int64_t stride)
{
    if (from->dtype == DG_FLOAT32)
        widen_as(DG_FLOAT32, from, rows, columns, to, stride);
    else if (from->dtype == DG_FLOAT16)
        widen_as(DG_FLOAT16, from, rows, columns, to, stride);
    else if (from->dtype == DG_INT8)
        widen_as(DG_INT8, from, rows, columns, to, stride);
    else
        widen_as(DG_BFLOAT16, from, rows, columns, to, stride);
}

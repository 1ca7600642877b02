/* A b that fits in a few registers, and stays there while the rows pass. */
#include "kernels/matmul/simd/tile.h"

DG_INLINE dg_vec multiply_row(const float *a, const dg_vec *b, int depth)
{
    dg_vec sum = dg_vec_zero();

    DG_EACH_ROW(k, depth)
        sum = dg_vec_fma(dg_vec_broadcast(a[k]), b[k], sum);
    return sum;
}

DG_INLINE void multiply_rows(const dg_matmul_block *block, int depth)
{
    const int64_t columns = block->columns, a_stride = block->a_stride;
    const float *a = block->a;
    float *c = block->sums, *end = c + block->rows * columns;
    dg_vec b[DG_SMALL_DEPTH];

    DG_EACH_ROW(k, depth)
        b[k] = dg_vec_load_upto((const float *)block->b.data + k * block->b.row_stride, columns, 0);
    /* A whole vector is cheaper to store than a part, and the next rows overwrite its excess. */
    for (; end - c >= DG_LANES; a += a_stride, c += columns)
        dg_vec_store(c, multiply_row(a, b, depth));
    for (; c < end; a += a_stride, c += columns)
        dg_vec_store_upto(c, multiply_row(a, b, depth), columns);
}

void DG_PER_ISA(dg_multiply_small)(const dg_matmul_block *block)
{
    DG_EACH_ROW(i, DG_SMALL_DEPTH) {
        if (block->depth == i + 1)
            multiply_rows(block, (int)i + 1);
    }
}

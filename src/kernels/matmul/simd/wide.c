/* The kernel for float64, int32 and int64. Products are rounded before they are added, so every
 * processor gives the bits of the plain loop. */
#include "kernels/matmul/simd/tile.h"
#include "kernels/simd/vec_dtype.h"

typedef double doubles __attribute__((vector_size(DG_WIDE_BYTES)));
typedef uint32_t words __attribute__((vector_size(DG_WIDE_BYTES)));
typedef uint64_t lanes __attribute__((vector_size(DG_WIDE_BYTES)));

DG_INLINE lanes multiply_add(dg_dtype dtype, const void *a, int64_t k, lanes b, lanes sum)
{
    if (dtype == DG_FLOAT64)
        return (lanes)((doubles)sum + (doubles)b * ((const double *)a)[k]);
    if (dtype == DG_INT32)
        return (lanes)((words)sum + (words)b * ((const uint32_t *)a)[k]);
    return sum + b * ((const uint64_t *)a)[k];
}

/* If the block has fewer than `rows` rows left, its last is computed more than once. */
DG_INLINE void multiply_tile(const dg_matmul_block *block, dg_dtype dtype, int64_t first_row,
                             int rows)
{
    const size_t size = dtype == DG_INT32 ? sizeof(uint32_t) : sizeof(uint64_t);
    const char *b = (const char *)block->b.data + block->first * DG_WIDE_PANEL_BYTES;
    const void *a[DG_WIDE_TILE_ROWS];
    char *c[DG_WIDE_TILE_ROWS];
    lanes sums[DG_WIDE_TILE_ROWS][DG_TILE_VECTORS] = {0}, weights;

    DG_EACH_ROW(row, rows) {
        int64_t own = dg_min(first_row + row, block->rows - 1);
        a[row] = dg_row_of_a(block, own, size);
        c[row] = (char *)block->sums + own * block->sums_stride * size;
        DG_EACH_VECTOR(v, DG_TILE_VECTORS) {
            if (block->accumulate)
                memcpy(&sums[row][v], c[row] + v * sizeof weights, sizeof weights);
        }
    }
    for (int64_t k = 0, depth = block->depth; k < depth; k++, b += DG_WIDE_PANEL_BYTES) {
        DG_EACH_VECTOR(v, DG_TILE_VECTORS) {
            memcpy(&weights, b + v * sizeof weights, sizeof weights);
            DG_EACH_ROW(row, rows)
                sums[row][v] = multiply_add(dtype, a[row], k, weights, sums[row][v]);
        }
    }
    DG_EACH_ROW(row, rows) {
        DG_EACH_VECTOR(v, DG_TILE_VECTORS)
            memcpy(c[row] + v * sizeof weights, &sums[row][v], sizeof weights);
    }
}

DG_INLINE void multiply_as(const dg_matmul_block *block, dg_dtype dtype)
{
    for (int64_t row = 0; row < block->rows; row += DG_WIDE_TILE_ROWS) {
        if (row + 1 == block->rows)
            multiply_tile(block, dtype, row, 1);
        else
            multiply_tile(block, dtype, row, DG_WIDE_TILE_ROWS);
    }
}

void DG_PER_ISA(dg_multiply_wide)(const dg_matmul_block *block)
{
    if (block->b.dtype == DG_FLOAT64)
        multiply_as(block, DG_FLOAT64);
    else if (block->bits == 32)
        multiply_as(block, DG_INT32);
    else
        multiply_as(block, DG_INT64);
}

void DG_PER_ISA(dg_widen_to_float64)(const dg_matmul_block *block, void *to, int64_t stride)
{
    int64_t start = block->first * stride, count = block->depth * stride;

    for (int64_t i = 0; i < count; i += DG_LANES) {
        float floats[DG_LANES];

        dg_vec_store(floats,
                     dg_vec_load_as(block->b.dtype, block->b.data, start + i, count - i, 0));
        for (int64_t lane = 0; lane < dg_min(count - i, DG_LANES); lane++)
            ((double *)to)[i + lane] = floats[lane];
    }
}

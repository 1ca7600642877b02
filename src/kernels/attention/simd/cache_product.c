/* Unlike the matmul kernel, this one is four vectors wide under every instruction set, so that two
 * or three queries give it enough chains to keep up with memory. */
#include "kernels/attention/simd/cache_product.h"

#include "kernels/matmul/simd/prefetch.h"
#include "kernels/matmul/simd/tile.h"
#include "kernels/simd/vec_dtype.h"

enum {
    /* A tile's sums, an element of each row of a and a vector of b fill the registers. */
    VECTORS = 4,
    ROWS = (DG_VEC_REGISTERS - 1) / (VECTORS + 1),
};

/* Constants, so that the sums stay in registers. */
struct form {
    dg_dtype dtype;
    int vectors, rows;
};

struct tile {
    const dg_cache_product *product;
    int64_t row, column;
    int rows;
    dg_streams streams;
};

/* A step of depth prefetches as many lines as it reads. */
DG_INLINE int count_streams(dg_dtype dtype)
{
    return (int)dg_ceil_div(dg_size_as(dtype) * VECTORS * DG_LANES, DG_CACHE_LINE);
}

DG_INLINE void multiply_tile(struct tile *tile, struct form form, bool prefetches)
{
    const dg_cache_product *product = tile->product;
    const int64_t size = dg_size_as(form.dtype), pitch = product->b.row_stride * size;
    const int64_t a_stride = product->a_stride, c_stride = product->c_stride;
    const float *a = product->a + tile->row * a_stride, *end = a + product->depth;
    const char *b = (const char *)product->b.data + tile->column * size;
    float *c = product->c + tile->row * c_stride + tile->column;
    dg_streams streams = tile->streams;
    dg_vec sums[ROWS][VECTORS], factors[ROWS];

    DG_EACH_ROW(row, form.rows) {
        DG_EACH_VECTOR(v, form.vectors)
            sums[row][v] = product->accumulate ? dg_vec_load(c + row * c_stride + v * DG_LANES)
                                               : dg_vec_zero();
    }
    do {
        if (prefetches)
            dg_streams_step(&streams, count_streams(form.dtype));
        DG_EACH_ROW(row, form.rows)
            factors[row] = dg_vec_broadcast(a[row * a_stride]);
        DG_EACH_VECTOR(v, form.vectors) {
            dg_vec x = dg_vec_load_as(form.dtype, b, v * DG_LANES, DG_LANES, 0);
            DG_EACH_ROW(row, form.rows)
                sums[row][v] = dg_fma_in_place(factors[row], x, sums[row][v]);
        }
        b += pitch;
    } while (++a < end);
    DG_EACH_ROW(row, form.rows) {
        DG_EACH_VECTOR(v, form.vectors)
            dg_vec_store(c + row * c_stride + v * DG_LANES, sums[row][v]);
    }
    tile->streams.next = streams.next;
}

DG_INLINE void multiply_rows(struct tile *tile, dg_dtype dtype, int vectors, bool prefetches)
{
#pragma GCC unroll 8
    for (int rows = ROWS; rows > 0; rows--) {
        if (tile->rows == rows)
            multiply_tile(tile, (struct form){dtype, vectors, rows}, prefetches);
    }
}

DG_INLINE void multiply(const dg_cache_product *product, dg_dtype dtype, bool prefetches)
{
    const dg_tiles tiles = dg_cut_into_tiles(product->rows, ROWS);
    int64_t left = dg_ceil_div(product->columns, DG_LANES);
    struct tile tile = {product};

    if (prefetches)
        tile.streams = dg_plan_streams(product->upcoming, product->b.data,
                                       tiles.count * dg_ceil_div(left, VECTORS) * product->depth,
                                       count_streams(dtype));
    for (int64_t vectors; left > 0; left -= vectors, tile.column += vectors * DG_LANES) {
        vectors = left >= VECTORS ? VECTORS : dg_min(left, 2);
        tile.row = 0;
        for (int64_t i = 0; i < tiles.count; i++, tile.row += tile.rows) {
            tile.rows = tiles.least_rows + (i < tiles.n_taller);
            if (vectors == VECTORS)
                multiply_rows(&tile, dtype, VECTORS, prefetches);
            else if (vectors == 2)
                multiply_rows(&tile, dtype, 2, prefetches);
            else
                multiply_rows(&tile, dtype, 1, prefetches);
        }
    }
}

void DG_PER_ISA(dg_multiply_cache)(const dg_cache_product *product)
{
    if (product->b.dtype == DG_FLOAT16)
        multiply(product, DG_FLOAT16, true);
    else if (product->b.dtype == DG_INT8)
        multiply(product, DG_INT8, true);
    else if (product->upcoming.data)
        multiply(product, DG_FLOAT32, true);
    else
        multiply(product, DG_FLOAT32, false);
}

/* For so few queries that transposing the keys would cost more than multiplying them. */
#include "kernels/attention/simd/cache_product.h"

#include "kernels/matmul/simd/prefetch.h"
#include "kernels/simd/vec_dtype.h"

enum { KEYS_AHEAD = 32 };

/* Lane i gets the total of vector i. Each round halves the vectors, as in dg_vec_transpose. */
DG_INLINE dg_vec totals_of(dg_vec sums[DG_LANES])
{
#pragma GCC unroll 4
    for (int count = DG_LANES / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < count; i++) {
            dg_vec pair[2];
            dg_vec_interleave(sums[i], sums[i + count], pair);
            sums[i] = dg_vec_add(pair[0], pair[1]);
        }
    }
    return sums[0];
}

/* One row of a with a vector's worth of keys. It prefetches `ahead` bytes past what it reads. */
DG_INLINE dg_vec score(dg_dtype dtype, const float *a, const char *const *keys, int64_t depth,
                       int64_t ahead)
{
    dg_vec sums[DG_LANES];

#pragma GCC unroll 16
    for (int i = 0; i < DG_LANES; i++)
        sums[i] = dg_vec_zero();
    for (int64_t d = 0; d < depth; d += DG_LANES) {
        dg_vec factors = dg_vec_load(a + d);
#pragma GCC unroll 16
        for (int i = 0; i < DG_LANES; i++) {
            if (ahead)
                __builtin_prefetch(dg_address((uintptr_t)keys[i] + d * dg_size_as(dtype) + ahead));
            sums[i] = dg_vec_fma(dg_vec_load_as(dtype, keys[i], d, DG_LANES, 0), factors, sums[i]);
        }
    }
    return totals_of(sums);
}

DG_INLINE void multiply_as(dg_dtype dtype, const dg_cache_product *product)
{
    const int64_t pitch = product->b.column_stride * dg_size_as(dtype);

    for (int64_t key = 0; key < product->columns; key += DG_LANES) {
        const char *keys[DG_LANES];
        for (int i = 0; i < DG_LANES; i++)
            keys[i] = (const char *)product->b.data + dg_min(key + i, product->columns - 1) * pitch;
        dg_vec_store(product->c + key,
                     score(dtype, product->a, keys, product->depth, KEYS_AHEAD * pitch));
        for (int64_t row = 1; row < product->rows; row++)
            dg_vec_store(
                product->c + row * product->c_stride + key,
                score(dtype, product->a + row * product->a_stride, keys, product->depth, 0));
    }
}

void DG_PER_ISA(dg_multiply_cache_rows)(const dg_cache_product *product)
{
    if (product->b.dtype == DG_FLOAT32)
        multiply_as(DG_FLOAT32, product);
    else if (product->b.dtype == DG_FLOAT16)
        multiply_as(DG_FLOAT16, product);
    else if (product->b.dtype == DG_BFLOAT16)
        multiply_as(DG_BFLOAT16, product);
    else
        multiply_as(DG_INT8, product);
}

/* Vectors from and to arrays of float32, float16 or bfloat16. Each function takes as many lanes as
 * there are `left` elements from `index` on, if not all, and touches no other memory. int8 can be
 * loaded too. */
#ifndef DG_KERNELS_SIMD_VEC_DTYPE_H
#define DG_KERNELS_SIMD_VEC_DTYPE_H

#include "kernels/simd/vec.h"
#include "tensor/dtype.h"
#include "tensor/half.h"

DG_INLINE int64_t dg_size_as(dg_dtype dtype)
{
    return dtype == DG_FLOAT32 ? 4 : dtype == DG_INT8 ? 1 : 2;
}

DG_INLINE dg_vec dg_vec_load_i8_upto(const int8_t *from, int64_t left, float fill)
{
    int8_t padded[DG_LANES];

    if (left >= DG_LANES)
        return dg_vec_load_i8(from);
    memset(padded, (int)fill, sizeof padded);
    return dg_vec_load_i8(memcpy(padded, from, (size_t)left));
}

DG_INLINE dg_vec dg_vec_load_as(dg_dtype dtype, const void *data, int64_t index, int64_t left,
                                float fill)
{
    if (dtype == DG_FLOAT32)
        return dg_vec_load_upto((const float *)data + index, left, fill);
    if (dtype == DG_INT8)
        return dg_vec_load_i8_upto((const int8_t *)data + index, left, fill);

    const uint16_t *codes = (const uint16_t *)data + index;
    uint16_t padded[DG_LANES];
    if (left < DG_LANES) {
        for (int lane = 0; lane < DG_LANES; lane++)
            padded[lane] = dtype == DG_FLOAT16 ? dg_float_to_f16(fill) : dg_float_to_bf16(fill);
        codes = memcpy(padded, codes, (size_t)left * sizeof *codes);
    }
    return dtype == DG_FLOAT16 ? dg_vec_load_f16(codes) : dg_vec_load_bf16(codes);
}

DG_INLINE void dg_vec_store_as(dg_dtype dtype, void *data, int64_t index, dg_vec x, int64_t left)
{
    if (dtype == DG_FLOAT32) {
        dg_vec_store_upto((float *)data + index, x, left);
        return;
    }

    uint16_t *codes = (uint16_t *)data + index;
    uint16_t padded[DG_LANES];
    if (dtype == DG_FLOAT16)
        dg_vec_store_f16(left < DG_LANES ? padded : codes, x);
    else
        dg_vec_store_bf16(left < DG_LANES ? padded : codes, x);
    if (left < DG_LANES)
        memcpy(codes, padded, (size_t)left * sizeof *codes);
}

#endif

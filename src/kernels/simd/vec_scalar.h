/* The primitives of vec.h in plain C, on one lane. Include that header, not this one. */
#ifndef DG_KERNELS_SIMD_VEC_SCALAR_H
#define DG_KERNELS_SIMD_VEC_SCALAR_H

#include "tensor/half.h"

#include <math.h>
#include <stdbool.h>

enum { DG_LANES = 1, DG_VEC_REGISTERS = 16 };

typedef float dg_vec;
typedef bool dg_mask;

DG_INLINE dg_vec dg_vec_load(const float *from)
{
    return *from;
}

DG_INLINE void dg_vec_store(float *to, dg_vec x)
{
    *to = x;
}

DG_INLINE dg_vec dg_vec_broadcast(float value)
{
    return value;
}

DG_INLINE dg_vec dg_vec_load_part(const float *from, int64_t count, float fill)
{
    return count > 0 ? *from : fill;
}

DG_INLINE void dg_vec_store_part(float *to, dg_vec x, int64_t count)
{
    if (count > 0)
        *to = x;
}

DG_INLINE dg_vec dg_vec_load_f16(const uint16_t *from)
{
    return dg_f16_to_float(*from);
}

DG_INLINE void dg_vec_store_f16(uint16_t *to, dg_vec x)
{
    *to = dg_float_to_f16(x);
}

DG_INLINE dg_vec dg_vec_load_bf16(const uint16_t *from)
{
    return dg_bf16_to_float(*from);
}

DG_INLINE void dg_vec_store_bf16(uint16_t *to, dg_vec x)
{
    *to = dg_float_to_bf16(x);
}

DG_INLINE dg_vec dg_vec_load_i8(const int8_t *from)
{
    return *from;
}

DG_INLINE dg_vec dg_vec_add(dg_vec a, dg_vec b)
{
    return a + b;
}

DG_INLINE dg_vec dg_vec_sub(dg_vec a, dg_vec b)
{
    return a - b;
}

DG_INLINE dg_vec dg_vec_mul(dg_vec a, dg_vec b)
{
    return a * b;
}

DG_INLINE dg_vec dg_vec_div(dg_vec a, dg_vec b)
{
    return a / b;
}

DG_INLINE dg_vec dg_vec_min(dg_vec a, dg_vec b)
{
    return a < b ? a : b;
}

DG_INLINE dg_vec dg_vec_max(dg_vec a, dg_vec b)
{
    return a > b ? a : b;
}

DG_INLINE dg_vec dg_vec_fma(dg_vec a, dg_vec b, dg_vec c)
{
    return a * b + c;
}

DG_INLINE dg_vec dg_vec_sqrt(dg_vec x)
{
    return sqrtf(x);
}

DG_INLINE dg_vec dg_vec_abs(dg_vec x)
{
    return fabsf(x);
}

DG_INLINE dg_vec dg_vec_copysign(dg_vec magnitude, dg_vec sign)
{
    return copysignf(magnitude, sign);
}

DG_INLINE dg_mask dg_vec_lt(dg_vec a, dg_vec b)
{
    return a < b;
}

DG_INLINE dg_mask dg_vec_le(dg_vec a, dg_vec b)
{
    return a <= b;
}

DG_INLINE dg_mask dg_vec_eq(dg_vec a, dg_vec b)
{
    return a == b;
}

DG_INLINE bool dg_vec_all(dg_mask mask)
{
    return mask;
}

DG_INLINE dg_vec dg_vec_select(dg_mask mask, dg_vec a, dg_vec b)
{
    return mask ? a : b;
}

DG_INLINE dg_vec dg_vec_ldexp(dg_vec x, dg_vec n)
{
    return isnan(n) ? n : ldexpf(x, (int)n);
}

DG_INLINE dg_vec dg_vec_ldexp_normal(dg_vec x, dg_vec n)
{
    return dg_vec_ldexp(x, n);
}

DG_INLINE void dg_vec_interleave(dg_vec a, dg_vec b, dg_vec *pair)
{
    pair[0] = a;
    pair[1] = b;
}

DG_INLINE dg_vec dg_vec_pick(dg_vec a, dg_vec b, const int32_t *lanes)
{
    return *lanes ? b : a;
}

DG_INLINE float dg_vec_reduce_add(dg_vec x)
{
    return x;
}

DG_INLINE float dg_vec_reduce_max(dg_vec x)
{
    return x;
}

#endif

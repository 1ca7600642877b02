/* dg_vec: DG_LANES floats, in the instruction set that this source is being compiled for.
 *
 * Each set's header gives the same primitives, all named dg_vec_*:
 *
 *   load, store              at any alignment
 *   load_part, store_part    the first `count` lanes, 0 to DG_LANES; no other memory is touched
 *   load_f16, store_f16, load_bf16, store_bf16    as tensor/half.h converts
 *   load_i8                  each int8 as a float
 *   broadcast, add, sub, mul, div, sqrt, abs, copysign
 *   fma(a, b, c)             a * b + c, rounded once except in the scalar set
 *   min(a, b), max(a, b)     give `b` if either is NaN
 *   lt, le, eq               give a dg_mask, which is false where either is NaN
 *   all(mask)                whether it is true in every lane
 *   select(mask, a, b)       `a` where the mask is true
 *   ldexp(x, n)              x * 2^n, for a whole n from -250 to 250
 *   ldexp_normal(x, n)       the same, but quicker, for an n from -126 to 127
 *   interleave(a, b, pair)   a[0], b[0], a[1], b[1]... into two vectors
 *   pick(a, b, lanes)        in lane i, number lanes[i] of the lanes of `a` and then `b`
 *   reduce_add, reduce_max   over the lanes; the maximum of lanes with a NaN is unspecified */
#ifndef DG_KERNELS_SIMD_VEC_H
#define DG_KERNELS_SIMD_VEC_H

#include "base/util.h"
#include "kernels/simd/isa.h"

#if defined(DG_SIMD_AVX512)
#include "kernels/simd/vec_avx512.h"
#elif defined(DG_SIMD_AVX2)
#include "kernels/simd/vec_avx2.h"
#elif defined(DG_SIMD_NEON)
#include "kernels/simd/vec_neon.h"
#else
#include "kernels/simd/vec_scalar.h"
#endif

/* An unrolled loop over up to four vectors. A step that is taken for them all gives the processor
 * several chains to work on. */
#define DG_EACH_VECTOR(v, vectors) \
    _Pragma("GCC unroll 4") for (int64_t v = 0; (v) < (vectors); (v)++)
#define DG_EACH_ROW(row, rows) \
    _Pragma("GCC unroll 8") for (int64_t row = 0; (row) < (rows); (row)++)

DG_INLINE dg_vec dg_vec_zero(void)
{
    return dg_vec_broadcast(0.0F);
}

DG_INLINE dg_vec dg_vec_neg(dg_vec x)
{
    return dg_vec_sub(dg_vec_broadcast(-0.0F), x);
}

/* Transposes a square of floats. Interleaving its two halves rotates the bits of each element's
 * position by one, so log2(DG_LANES) rounds swap its row and its column. */
DG_INLINE void dg_vec_transpose(dg_vec square[DG_LANES])
{
#pragma GCC unroll 4
    for (int span = 1; span < DG_LANES; span *= 2) {
        dg_vec mixed[DG_LANES + 1] = {0};
#pragma GCC unroll 8
        for (int64_t i = 0; i < DG_LANES / 2; i++)
            dg_vec_interleave(square[i], square[i + DG_LANES / 2], &mixed[2 * i]);
#pragma GCC unroll 16
        for (int i = 0; i < DG_LANES; i++)
            square[i] = mixed[i];
    }
}

/* For loops without a separate tail: as many lanes as there are `left` elements, if not all. */
DG_INLINE dg_vec dg_vec_load_upto(const float *from, int64_t left, float fill)
{
    return left >= DG_LANES ? dg_vec_load(from) : dg_vec_load_part(from, left, fill);
}

DG_INLINE void dg_vec_store_upto(float *to, dg_vec x, int64_t left)
{
    if (left >= DG_LANES)
        dg_vec_store(to, x);
    else
        dg_vec_store_part(to, x, left);
}

#endif

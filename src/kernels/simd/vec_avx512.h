/* The primitives of vec.h in AVX-512. Include that header, not this one. */
#ifndef DG_KERNELS_SIMD_VEC_AVX512_H
#define DG_KERNELS_SIMD_VEC_AVX512_H

#include <immintrin.h>

enum { DG_LANES = 16, DG_VEC_REGISTERS = 32 };

typedef __m512 dg_vec;
typedef __mmask16 dg_mask;

DG_INLINE dg_mask dg_first_lanes(int64_t count)
{
    return (dg_mask)((1U << count) - 1);
}

DG_INLINE dg_vec dg_vec_load(const float *from)
{
    return _mm512_loadu_ps(from);
}

DG_INLINE void dg_vec_store(float *to, dg_vec x)
{
    _mm512_storeu_ps(to, x);
}

DG_INLINE dg_vec dg_vec_broadcast(float value)
{
    return _mm512_set1_ps(value);
}

DG_INLINE dg_vec dg_vec_load_part(const float *from, int64_t count, float fill)
{
    return _mm512_mask_loadu_ps(_mm512_set1_ps(fill), dg_first_lanes(count), from);
}

DG_INLINE void dg_vec_store_part(float *to, dg_vec x, int64_t count)
{
    _mm512_mask_storeu_ps(to, dg_first_lanes(count), x);
}

DG_INLINE dg_vec dg_vec_load_f16(const uint16_t *from)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

DG_INLINE void dg_vec_store_f16(uint16_t *to, dg_vec x)
{
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

DG_INLINE dg_vec dg_vec_load_bf16(const uint16_t *from)
{
    __m512i codes = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
    return _mm512_castsi512_ps(_mm512_slli_epi32(codes, 16));
}

DG_INLINE void dg_vec_store_bf16(uint16_t *to, dg_vec x)
{
    __m512i high = _mm512_srli_epi32(_mm512_castps_si512(x), 16);
    __m512i half_unit =
        _mm512_add_epi32(_mm512_set1_epi32(0x7fff), _mm512_and_si512(high, _mm512_set1_epi32(1)));
    __m512i rounded = _mm512_srli_epi32(_mm512_add_epi32(_mm512_castps_si512(x), half_unit), 16);
    __m512i quiet = _mm512_or_si512(high, _mm512_set1_epi32(0x40));
    __m512i codes = _mm512_mask_mov_epi32(rounded, _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), quiet);
    _mm256_storeu_si256((void *)to, _mm512_cvtepi32_epi16(codes));
}

DG_INLINE dg_vec dg_vec_load_i8(const int8_t *from)
{
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from)));
}

DG_INLINE dg_vec dg_vec_add(dg_vec a, dg_vec b)
{
    return _mm512_add_ps(a, b);
}

DG_INLINE dg_vec dg_vec_sub(dg_vec a, dg_vec b)
{
    return _mm512_sub_ps(a, b);
}

DG_INLINE dg_vec dg_vec_mul(dg_vec a, dg_vec b)
{
    return _mm512_mul_ps(a, b);
}

DG_INLINE dg_vec dg_vec_div(dg_vec a, dg_vec b)
{
    return _mm512_div_ps(a, b);
}

DG_INLINE dg_vec dg_vec_min(dg_vec a, dg_vec b)
{
    return _mm512_min_ps(a, b);
}

DG_INLINE dg_vec dg_vec_max(dg_vec a, dg_vec b)
{
    return _mm512_max_ps(a, b);
}

DG_INLINE dg_vec dg_vec_fma(dg_vec a, dg_vec b, dg_vec c)
{
    return _mm512_fmadd_ps(a, b, c);
}

DG_INLINE dg_vec dg_vec_sqrt(dg_vec x)
{
    return _mm512_sqrt_ps(x);
}

DG_INLINE dg_vec dg_vec_abs(dg_vec x)
{
    return _mm512_andnot_ps(_mm512_set1_ps(-0.0F), x);
}

DG_INLINE dg_vec dg_vec_copysign(dg_vec magnitude, dg_vec sign)
{
    return _mm512_or_ps(dg_vec_abs(magnitude), _mm512_and_ps(_mm512_set1_ps(-0.0F), sign));
}

DG_INLINE dg_mask dg_vec_lt(dg_vec a, dg_vec b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}

DG_INLINE dg_mask dg_vec_le(dg_vec a, dg_vec b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
}

DG_INLINE dg_mask dg_vec_eq(dg_vec a, dg_vec b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ);
}

DG_INLINE bool dg_vec_all(dg_mask mask)
{
    return mask == 0xffff;
}

DG_INLINE dg_vec dg_vec_select(dg_mask mask, dg_vec a, dg_vec b)
{
    return _mm512_mask_blend_ps(mask, b, a);
}

DG_INLINE dg_vec dg_vec_ldexp(dg_vec x, dg_vec n)
{
    return _mm512_scalef_ps(x, n);
}

DG_INLINE dg_vec dg_vec_ldexp_normal(dg_vec x, dg_vec n)
{
    return dg_vec_ldexp(x, n);
}

DG_INLINE void dg_vec_interleave(dg_vec a, dg_vec b, dg_vec *pair)
{
    __m512i first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    pair[0] = _mm512_permutex2var_ps(a, first, b);
    pair[1] = _mm512_permutex2var_ps(a, _mm512_add_epi32(first, _mm512_set1_epi32(8)), b);
}

DG_INLINE dg_vec dg_vec_pick(dg_vec a, dg_vec b, const int32_t *lanes)
{
    return _mm512_permutex2var_ps(a, _mm512_loadu_si512(lanes), b);
}

DG_INLINE float dg_vec_reduce_add(dg_vec x)
{
    return _mm512_reduce_add_ps(x);
}

DG_INLINE float dg_vec_reduce_max(dg_vec x)
{
    return _mm512_reduce_max_ps(x);
}

#endif

/* The primitives of vec.h in AVX2. Include that header, not this one. */
#ifndef DG_KERNELS_SIMD_VEC_AVX2_H
#define DG_KERNELS_SIMD_VEC_AVX2_H

#include <immintrin.h>

enum { DG_LANES = 8, DG_VEC_REGISTERS = 16 };

typedef __m256 dg_vec;
typedef __m256 dg_mask;

DG_INLINE __m256i dg_first_lanes(int64_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

DG_INLINE dg_vec dg_power_of_two(__m256i n)
{
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_add_epi32(n, _mm256_set1_epi32(127)), 23));
}

DG_INLINE dg_vec dg_vec_load(const float *from)
{
    return _mm256_loadu_ps(from);
}

DG_INLINE void dg_vec_store(float *to, dg_vec x)
{
    _mm256_storeu_ps(to, x);
}

DG_INLINE dg_vec dg_vec_broadcast(float value)
{
    return _mm256_set1_ps(value);
}

DG_INLINE dg_vec dg_vec_load_part(const float *from, int64_t count, float fill)
{
    __m256i lanes = dg_first_lanes(count);
    return _mm256_blendv_ps(_mm256_set1_ps(fill), _mm256_maskload_ps(from, lanes),
                            _mm256_castsi256_ps(lanes));
}

DG_INLINE void dg_vec_store_part(float *to, dg_vec x, int64_t count)
{
    _mm256_maskstore_ps(to, dg_first_lanes(count), x);
}

DG_INLINE dg_vec dg_vec_load_f16(const uint16_t *from)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

DG_INLINE void dg_vec_store_f16(uint16_t *to, dg_vec x)
{
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

DG_INLINE dg_vec dg_vec_load_bf16(const uint16_t *from)
{
    __m256i codes = _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(codes, 16));
}

DG_INLINE void dg_vec_store_bf16(uint16_t *to, dg_vec x)
{
    __m256i high = _mm256_srli_epi32(_mm256_castps_si256(x), 16);
    __m256i half_unit =
        _mm256_add_epi32(_mm256_set1_epi32(0x7fff), _mm256_and_si256(high, _mm256_set1_epi32(1)));
    __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(_mm256_castps_si256(x), half_unit), 16);
    __m256i quiet = _mm256_or_si256(high, _mm256_set1_epi32(0x40));
    __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    __m256i codes = _mm256_blendv_epi8(rounded, quiet, is_nan);
    _mm_storeu_si128((void *)to, _mm_packus_epi32(_mm256_castsi256_si128(codes),
                                                  _mm256_extracti128_si256(codes, 1)));
}

DG_INLINE dg_vec dg_vec_load_i8(const int8_t *from)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from)));
}

DG_INLINE dg_vec dg_vec_add(dg_vec a, dg_vec b)
{
    return _mm256_add_ps(a, b);
}

DG_INLINE dg_vec dg_vec_sub(dg_vec a, dg_vec b)
{
    return _mm256_sub_ps(a, b);
}

DG_INLINE dg_vec dg_vec_mul(dg_vec a, dg_vec b)
{
    return _mm256_mul_ps(a, b);
}

DG_INLINE dg_vec dg_vec_div(dg_vec a, dg_vec b)
{
    return _mm256_div_ps(a, b);
}

DG_INLINE dg_vec dg_vec_min(dg_vec a, dg_vec b)
{
    return _mm256_min_ps(a, b);
}

DG_INLINE dg_vec dg_vec_max(dg_vec a, dg_vec b)
{
    return _mm256_max_ps(a, b);
}

DG_INLINE dg_vec dg_vec_fma(dg_vec a, dg_vec b, dg_vec c)
{
    return _mm256_fmadd_ps(a, b, c);
}

DG_INLINE dg_vec dg_vec_sqrt(dg_vec x)
{
    return _mm256_sqrt_ps(x);
}

DG_INLINE dg_vec dg_vec_abs(dg_vec x)
{
    return _mm256_andnot_ps(_mm256_set1_ps(-0.0F), x);
}

DG_INLINE dg_vec dg_vec_copysign(dg_vec magnitude, dg_vec sign)
{
    return _mm256_or_ps(dg_vec_abs(magnitude), _mm256_and_ps(_mm256_set1_ps(-0.0F), sign));
}

DG_INLINE dg_mask dg_vec_lt(dg_vec a, dg_vec b)
{
    return _mm256_cmp_ps(a, b, _CMP_LT_OQ);
}

DG_INLINE dg_mask dg_vec_le(dg_vec a, dg_vec b)
{
    return _mm256_cmp_ps(a, b, _CMP_LE_OQ);
}

DG_INLINE dg_mask dg_vec_eq(dg_vec a, dg_vec b)
{
    return _mm256_cmp_ps(a, b, _CMP_EQ_OQ);
}

DG_INLINE bool dg_vec_all(dg_mask mask)
{
    return _mm256_movemask_ps(mask) == 0xff;
}

DG_INLINE dg_vec dg_vec_select(dg_mask mask, dg_vec a, dg_vec b)
{
    return _mm256_blendv_ps(b, a, mask);
}

DG_INLINE dg_vec dg_vec_ldexp(dg_vec x, dg_vec n)
{
    __m256i whole = _mm256_cvtps_epi32(n);
    __m256i half = _mm256_srai_epi32(whole, 1);
    __m256i rest = _mm256_sub_epi32(whole, half);
    return dg_vec_mul(dg_vec_mul(x, dg_power_of_two(half)), dg_power_of_two(rest));
}

DG_INLINE dg_vec dg_vec_ldexp_normal(dg_vec x, dg_vec n)
{
    return dg_vec_mul(x, dg_power_of_two(_mm256_cvtps_epi32(n)));
}

DG_INLINE void dg_vec_interleave(dg_vec a, dg_vec b, dg_vec *pair)
{
    dg_vec low = _mm256_unpacklo_ps(a, b);
    dg_vec high = _mm256_unpackhi_ps(a, b);
    pair[0] = _mm256_permute2f128_ps(low, high, 0x20);
    pair[1] = _mm256_permute2f128_ps(low, high, 0x31);
}

DG_INLINE dg_vec dg_vec_pick(dg_vec a, dg_vec b, const int32_t *lanes)
{
    __m256i indices = _mm256_loadu_si256((const void *)lanes);
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(a, indices),
                            _mm256_permutevar8x32_ps(b, indices),
                            _mm256_castsi256_ps(_mm256_slli_epi32(indices, 28)));
}

DG_INLINE float dg_vec_reduce_add(dg_vec x)
{
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

DG_INLINE float dg_vec_reduce_max(dg_vec x)
{
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

#endif

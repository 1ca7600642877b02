/* dg_ivec: DG_LANES words of four bytes, or as many 32-bit sums. C's operators work on it and wrap.
 *
 *   dot(sums, weights, word)   adds to each sum the four products of its weights with the word's
 *                              int8. Weights are unsigned if DG_DOT_IS_UNSIGNED, and int8 otherwise
 *   dot_signed                 the same for int8 weights, and words without -128
 *   saturating(words)          a bit for each word for which `dot` might not be exact
 *   nonzero(x)                 a bit for each lane that is not 0
 *   look_up(table, indices)    replaces each byte, which is below 16, by an entry of the table */
#ifndef DG_KERNELS_SIMD_VEC_INT_H
#define DG_KERNELS_SIMD_VEC_INT_H

#include "kernels/simd/vec.h"

#include <string.h>

typedef uint32_t dg_ivec __attribute__((vector_size(DG_LANES * sizeof(uint32_t))));

DG_INLINE dg_ivec dg_ivec_load(const void *from)
{
    dg_ivec x;
    memcpy(&x, from, sizeof x);
    return x;
}

DG_INLINE void dg_ivec_store(void *to, dg_ivec x)
{
    memcpy(to, &x, sizeof x);
}

/* The lowest byte of as many lanes as there are `left` elements, if not all. */
DG_INLINE void dg_ivec_store_bytes(uint8_t *to, dg_ivec x, int64_t left)
{
    typedef uint8_t byte_lanes __attribute__((vector_size(DG_LANES)));
#if defined(DG_SIMD_AVX512) /* GCC would convert each half apart */
    byte_lanes bytes = (byte_lanes)_mm512_cvtepi32_epi8((__m512i)x);
#elif defined(DG_SIMD_AVX2)
    __m256i fours = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    byte_lanes bytes = (byte_lanes)_mm_cvtsi128_si64(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1)));
#else
    byte_lanes bytes = __builtin_convertvector(x, byte_lanes);
#endif

    if (left >= DG_LANES)
        memcpy(to, &bytes, sizeof bytes);
    else
        memcpy(to, &bytes, (size_t)left);
}

/* The lanes of four vectors in order, each clamped to an int8. */
DG_INLINE dg_ivec dg_ivec_clamp_to_bytes(const dg_ivec x[4])
{
#if defined(DG_SIMD_AVX512) /* these pack within each 128 bits */
    __m512i bytes = _mm512_packs_epi16(_mm512_packs_epi32((__m512i)x[0], (__m512i)x[1]),
                                       _mm512_packs_epi32((__m512i)x[2], (__m512i)x[3]));
    return (dg_ivec)_mm512_permutexvar_epi32(
        (__m512i)(dg_ivec){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}, bytes);
#elif defined(DG_SIMD_AVX2)
    __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)x[0], (__m256i)x[1]),
                                       _mm256_packs_epi32((__m256i)x[2], (__m256i)x[3]));
    return (dg_ivec)_mm256_permutevar8x32_epi32(bytes, (__m256i)(dg_ivec){0, 4, 1, 5, 2, 6, 3, 7});
#elif defined(DG_SIMD_NEON)
    int16x8_t low = vqmovn_high_s32(vqmovn_s32((int32x4_t)x[0]), (int32x4_t)x[1]);
    int16x8_t high = vqmovn_high_s32(vqmovn_s32((int32x4_t)x[2]), (int32x4_t)x[3]);
    return (dg_ivec)vqmovn_high_s16(vqmovn_s16(low), high);
#else
    int8_t bytes[4];
    for (int i = 0; i < 4; i++)
        bytes[i] = (int8_t)dg_min(dg_max((int32_t)x[i][0], INT8_MIN), INT8_MAX);
    return dg_ivec_load(bytes);
#endif
}

DG_INLINE dg_ivec dg_ivec_broadcast(uint32_t value)
{
    return (dg_ivec){0} + value;
}

/* A byte, or a 16-bit number, for each lane. */
DG_INLINE dg_ivec dg_ivec_load_bytes(const void *from)
{
#if defined(DG_SIMD_AVX512) /* GCC would widen them in steps */
    return (dg_ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
#elif defined(DG_SIMD_AVX2)
    return (dg_ivec)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
#else
    uint8_t __attribute__((vector_size(DG_LANES))) x;
    memcpy(&x, from, sizeof x);
    return __builtin_convertvector(x, dg_ivec);
#endif
}

DG_INLINE dg_ivec dg_ivec_load_shorts(const void *from)
{
    uint16_t __attribute__((vector_size(DG_LANES * sizeof(uint16_t)))) x;
    memcpy(&x, from, sizeof x);
    return __builtin_convertvector(x, dg_ivec);
}

/* These two keep the bits. */
DG_INLINE dg_vec dg_ivec_as_floats(dg_ivec bits)
{
    dg_vec x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

DG_INLINE dg_ivec dg_ivec_of_floats(dg_vec x)
{
    return dg_ivec_load(&x);
}

/* Rounds to nearest, for magnitudes below 2^22. */
DG_INLINE dg_ivec dg_vec_to_ivec(dg_vec x)
{
    const dg_vec shifter = dg_vec_broadcast(0x1.8p23F);
    return dg_ivec_of_floats(dg_vec_add(x, shifter)) - dg_ivec_of_floats(shifter);
}

/* The sums are read as signed. */
DG_INLINE dg_vec dg_ivec_to_float(dg_ivec sums)
{
    typedef int32_t signed_lanes __attribute__((vector_size(sizeof sums)));
    typedef float float_lanes __attribute__((vector_size(sizeof sums)));
    float_lanes converted = __builtin_convertvector((signed_lanes)sums, float_lanes);
    dg_vec x;

    memcpy(&x, &converted, sizeof x);
    return x;
}

/* Without VNNI, x86 first adds each pair of products in 16 bits. With weights up to 255, that is
 * exact as long as the pair of int8 adds up to no more than this in magnitude. */
enum { DG_MAX_PAIR = 128 };

#if defined(DG_SIMD_AVX512)

enum { DG_DOT_IS_UNSIGNED = true };

DG_INLINE dg_ivec dg_ivec_dot(dg_ivec sums, dg_ivec weights, dg_ivec word)
{
#if defined(DG_SIMD_DOT)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(word)); /* GCC would copy sums */
    return sums;
#else
    __m512i pairs = _mm512_maddubs_epi16((__m512i)weights, (__m512i)word);
    return sums + (dg_ivec)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
#endif
}

DG_INLINE dg_ivec dg_ivec_dot_signed(dg_ivec sums, dg_ivec weights, dg_ivec word)
{
    __m512i turned = _mm512_mask_sub_epi8((__m512i)word, _mm512_movepi8_mask((__m512i)weights),
                                          _mm512_setzero_si512(), (__m512i)word);
    return dg_ivec_dot(sums, (dg_ivec)_mm512_abs_epi8((__m512i)weights), (dg_ivec)turned);
}

DG_INLINE unsigned dg_ivec_nonzero(dg_ivec x)
{
    return _mm512_test_epi32_mask((__m512i)x, (__m512i)x);
}

DG_INLINE unsigned dg_ivec_saturating(dg_ivec words)
{
    __m512i pairs = _mm512_abs_epi16(_mm512_maddubs_epi16(_mm512_set1_epi8(1), (__m512i)words));
    return dg_ivec_nonzero((dg_ivec)_mm512_subs_epu16(pairs, _mm512_set1_epi16(DG_MAX_PAIR)));
}

DG_INLINE dg_ivec dg_ivec_look_up(const uint8_t table[16], dg_ivec indices)
{
    __m512i tables = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return (dg_ivec)_mm512_shuffle_epi8(tables, (__m512i)indices);
}

#elif defined(DG_SIMD_AVX2)

enum { DG_DOT_IS_UNSIGNED = true };

DG_INLINE dg_ivec dg_ivec_dot(dg_ivec sums, dg_ivec weights, dg_ivec word)
{
#if defined(DG_SIMD_DOT)
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(word));
    return sums;
#else
    __m256i pairs = _mm256_maddubs_epi16((__m256i)weights, (__m256i)word);
    return sums + (dg_ivec)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#endif
}

DG_INLINE dg_ivec dg_ivec_dot_signed(dg_ivec sums, dg_ivec weights, dg_ivec word)
{
    return dg_ivec_dot(sums, (dg_ivec)_mm256_abs_epi8((__m256i)weights),
                       (dg_ivec)_mm256_sign_epi8((__m256i)word, (__m256i)weights));
}

DG_INLINE unsigned dg_ivec_nonzero(dg_ivec x)
{
    return (unsigned)_mm256_movemask_ps((__m256)(x != 0));
}

DG_INLINE unsigned dg_ivec_saturating(dg_ivec words)
{
    __m256i pairs = _mm256_abs_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), (__m256i)words));
    return dg_ivec_nonzero((dg_ivec)_mm256_subs_epu16(pairs, _mm256_set1_epi16(DG_MAX_PAIR)));
}

DG_INLINE dg_ivec dg_ivec_look_up(const uint8_t table[16], dg_ivec indices)
{
    __m256i tables = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return (dg_ivec)_mm256_shuffle_epi8(tables, (__m256i)indices);
}

#elif defined(DG_SIMD_NEON)

enum { DG_DOT_IS_UNSIGNED = false };

DG_INLINE dg_ivec dg_ivec_dot(dg_ivec sums, dg_ivec weights, dg_ivec word)
{
    int8x16_t a = (int8x16_t)word;
    int8x16_t b = (int8x16_t)weights;
#if defined(DG_SIMD_DOT)
    return (dg_ivec)vdotq_s32((int32x4_t)sums, a, b);
#else
    int32x4_t first = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
    return sums + (dg_ivec)vpaddq_s32(first, vpaddlq_s16(vmull_high_s8(a, b)));
#endif
}

DG_INLINE unsigned dg_ivec_nonzero(dg_ivec x)
{
    return vaddvq_u32((uint32x4_t)((dg_ivec)(x != 0) & (dg_ivec){1, 2, 4, 8}));
}

DG_INLINE unsigned dg_ivec_saturating(dg_ivec words)
{
    (void)words;
    return 0;
}

DG_INLINE dg_ivec dg_ivec_look_up(const uint8_t table[16], dg_ivec indices)
{
    return (dg_ivec)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indices);
}

#else

enum { DG_DOT_IS_UNSIGNED = false };

DG_INLINE dg_ivec dg_ivec_dot(dg_ivec sums, dg_ivec weights, dg_ivec word)
{
    int32_t sum = 0;
#pragma GCC unroll 4
    for (int shift = 0; shift < 32; shift += 8)
        sum += (int8_t)(weights[0] >> shift) * (int8_t)(word[0] >> shift);
    return sums + (uint32_t)sum;
}

DG_INLINE unsigned dg_ivec_nonzero(dg_ivec x)
{
    return x[0] != 0;
}

DG_INLINE unsigned dg_ivec_saturating(dg_ivec words)
{
    (void)words;
    return 0;
}

DG_INLINE dg_ivec dg_ivec_look_up(const uint8_t table[16], dg_ivec indices)
{
    uint32_t entries = 0;
#pragma GCC unroll 4
    for (int shift = 0; shift < 32; shift += 8)
        entries |= (uint32_t)table[indices[0] >> shift & 0xf] << shift;
    return dg_ivec_broadcast(entries);
}

#endif

#if !defined(DG_SIMD_AVX512) && !defined(DG_SIMD_AVX2)
DG_INLINE dg_ivec dg_ivec_dot_signed(dg_ivec sums, dg_ivec weights, dg_ivec word)
{
    return dg_ivec_dot(sums, weights, word);
}
#endif

/* Without VNNI, `dot` ends by adding each lane's two int16. A sum in which those can't overflow
 * may stay a dg_svec of them until it is complete. */
#if (defined(DG_SIMD_AVX512) || defined(DG_SIMD_AVX2)) && !defined(DG_SIMD_DOT)

typedef uint16_t dg_svec __attribute__((vector_size(sizeof(dg_ivec))));

#if defined(DG_SIMD_AVX512)
#define DG_X86(name) _mm512_##name
typedef __m512i dg_x86_ivec;
#else
#define DG_X86(name) _mm256_##name
typedef __m256i dg_x86_ivec;
#endif

DG_INLINE dg_svec dg_svec_dot(dg_svec sums, dg_ivec weights, dg_ivec word)
{
    return sums + (dg_svec)DG_X86(maddubs_epi16)((dg_x86_ivec)weights, (dg_x86_ivec)word);
}

DG_INLINE dg_ivec dg_svec_widen(dg_svec sums)
{
    return (dg_ivec)DG_X86(madd_epi16)((dg_x86_ivec)sums, DG_X86(set1_epi16)(1));
}

#else

typedef dg_ivec dg_svec;

DG_INLINE dg_svec dg_svec_dot(dg_svec sums, dg_ivec weights, dg_ivec word)
{
    return dg_ivec_dot(sums, weights, word);
}

DG_INLINE dg_ivec dg_svec_widen(dg_svec sums)
{
    return sums;
}

#endif

/* With a dot product instruction, no word need be asked about. */
#if defined(DG_SIMD_DOT)
enum { DG_DOT_MAY_SATURATE = false };
#else
enum { DG_DOT_MAY_SATURATE = DG_DOT_IS_UNSIGNED };
#endif

#endif

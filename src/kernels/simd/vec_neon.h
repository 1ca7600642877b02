/* The primitives of vec.h in NEON. Include that header, not this one. */
#ifndef DG_KERNELS_SIMD_VEC_NEON_H
#define DG_KERNELS_SIMD_VEC_NEON_H

#include <arm_neon.h>

enum { DG_LANES = 4, DG_VEC_REGISTERS = 32 };

typedef float32x4_t dg_vec;
typedef uint32x4_t dg_mask;

DG_INLINE dg_vec dg_power_of_two(int32x4_t n)
{
    return vreinterpretq_f32_s32(vshlq_n_s32(vaddq_s32(n, vdupq_n_s32(127)), 23));
}

DG_INLINE dg_vec dg_vec_load(const float *from)
{
    return vld1q_f32(from);
}

DG_INLINE void dg_vec_store(float *to, dg_vec x)
{
    vst1q_f32(to, x);
}

DG_INLINE dg_vec dg_vec_broadcast(float value)
{
    return vdupq_n_f32(value);
}

DG_INLINE dg_vec dg_vec_load_part(const float *from, int64_t count, float fill)
{
    dg_vec x = vdupq_n_f32(fill);
    for (int lane = 0; lane < DG_LANES; lane++) {
        if (lane < count)
            x[lane] = from[lane];
    }
    return x;
}

DG_INLINE void dg_vec_store_part(float *to, dg_vec x, int64_t count)
{
    for (int lane = 0; lane < DG_LANES; lane++) {
        if (lane < count)
            to[lane] = x[lane];
    }
}

DG_INLINE dg_vec dg_vec_load_f16(const uint16_t *from)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

DG_INLINE void dg_vec_store_f16(uint16_t *to, dg_vec x)
{
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

DG_INLINE dg_vec dg_vec_load_bf16(const uint16_t *from)
{
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(from), 16));
}

DG_INLINE void dg_vec_store_bf16(uint16_t *to, dg_vec x)
{
    uint32x4_t bits = vreinterpretq_u32_f32(x);
    uint32x4_t half_unit =
        vaddq_u32(vdupq_n_u32(0x7fff), vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1)));
    uint32x4_t quiet = vorrq_u32(bits, vdupq_n_u32(0x400000));
    vst1_u16(to, vshrn_n_u32(vbslq_u32(vceqq_f32(x, x), vaddq_u32(bits, half_unit), quiet), 16));
}

DG_INLINE dg_vec dg_vec_load_i8(const int8_t *from)
{
    int32_t word;
    __builtin_memcpy(&word, from, sizeof word);
    int16x8_t wide = vmovl_s8(vreinterpret_s8_s32(vdup_n_s32(word)));
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(wide)));
}

DG_INLINE dg_vec dg_vec_add(dg_vec a, dg_vec b)
{
    return vaddq_f32(a, b);
}

DG_INLINE dg_vec dg_vec_sub(dg_vec a, dg_vec b)
{
    return vsubq_f32(a, b);
}

DG_INLINE dg_vec dg_vec_mul(dg_vec a, dg_vec b)
{
    return vmulq_f32(a, b);
}

DG_INLINE dg_vec dg_vec_div(dg_vec a, dg_vec b)
{
    return vdivq_f32(a, b);
}

DG_INLINE dg_vec dg_vec_min(dg_vec a, dg_vec b)
{
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

DG_INLINE dg_vec dg_vec_max(dg_vec a, dg_vec b)
{
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

DG_INLINE dg_vec dg_vec_fma(dg_vec a, dg_vec b, dg_vec c)
{
    return vfmaq_f32(c, a, b);
}

DG_INLINE dg_vec dg_vec_sqrt(dg_vec x)
{
    return vsqrtq_f32(x);
}

DG_INLINE dg_vec dg_vec_abs(dg_vec x)
{
    return vabsq_f32(x);
}

DG_INLINE dg_vec dg_vec_copysign(dg_vec magnitude, dg_vec sign)
{
    return vbslq_f32(vdupq_n_u32(0x80000000), sign, magnitude);
}

DG_INLINE dg_mask dg_vec_lt(dg_vec a, dg_vec b)
{
    return vcltq_f32(a, b);
}

DG_INLINE dg_mask dg_vec_le(dg_vec a, dg_vec b)
{
    return vcleq_f32(a, b);
}

DG_INLINE dg_mask dg_vec_eq(dg_vec a, dg_vec b)
{
    return vceqq_f32(a, b);
}

DG_INLINE bool dg_vec_all(dg_mask mask)
{
    return vminvq_u32(mask) != 0;
}

DG_INLINE dg_vec dg_vec_select(dg_mask mask, dg_vec a, dg_vec b)
{
    return vbslq_f32(mask, a, b);
}

DG_INLINE dg_vec dg_vec_ldexp(dg_vec x, dg_vec n)
{
    int32x4_t whole = vcvtq_s32_f32(n);
    int32x4_t half = vshrq_n_s32(whole, 1);
    return vmulq_f32(vmulq_f32(x, dg_power_of_two(half)), dg_power_of_two(vsubq_s32(whole, half)));
}

DG_INLINE dg_vec dg_vec_ldexp_normal(dg_vec x, dg_vec n)
{
    return vmulq_f32(x, dg_power_of_two(vcvtq_s32_f32(n)));
}

DG_INLINE void dg_vec_interleave(dg_vec a, dg_vec b, dg_vec *pair)
{
    pair[0] = vzip1q_f32(a, b);
    pair[1] = vzip2q_f32(a, b);
}

DG_INLINE dg_vec dg_vec_pick(dg_vec a, dg_vec b, const int32_t *lanes)
{
    uint8x16x2_t table = {{vreinterpretq_u8_f32(a), vreinterpretq_u8_f32(b)}};
    int32x4_t bytes = vmlaq_n_s32(vdupq_n_s32(0x03020100), vld1q_s32(lanes), 0x04040404);
    return vreinterpretq_f32_u8(vqtbl2q_u8(table, vreinterpretq_u8_s32(bytes)));
}

DG_INLINE float dg_vec_reduce_add(dg_vec x)
{
    return vaddvq_f32(x);
}

DG_INLINE float dg_vec_reduce_max(dg_vec x)
{
    return vmaxvq_f32(x);
}

#endif

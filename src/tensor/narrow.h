/* The dtypes of eight bits and fewer that quantised tensors are made of, bit for bit.
 *
 * The codecs have no branches and call no library, so that a loop over one vectorises. */
#ifndef DG_TENSOR_NARROW_H
#define DG_TENSOR_NARROW_H

#include "base/util.h"
#include "tensor/dtype.h"
#include "tensor/half.h"

#define DG_TYPES_NIBBLE_INT (DG_TYPE(DG_INT4) | DG_TYPE(DG_UINT4))
#define DG_TYPES_NARROW_FLOAT \
    (DG_TYPES_FP8 | DG_TYPE(DG_HIFLOAT8) | DG_TYPE(DG_FLOAT4_E2M1) | DG_TYPE(DG_FLOAT8_E8M0))
#define DG_TYPES_NARROW (DG_TYPES_NARROW_FLOAT | DG_TYPES_NIBBLE_INT)

/* The largest finite value of int8, e4m3, e5m2, HiFloat8 or e2m1, and its floor(log2). */
float dg_narrow_limit(dg_dtype dtype);
int dg_narrow_emax(dg_dtype dtype);

/* ---- Nibbles: two to a byte, the earlier in the low half ---- */

DG_INLINE uint32_t dg_load_nibble(const void *data, int64_t index)
{
    return ((const uint8_t *)data)[index >> 1] >> (index & 1) * 4 & 0xf;
}

DG_INLINE void dg_store_nibble(void *data, int64_t index, uint32_t code)
{
    uint8_t *byte = (uint8_t *)data + (index >> 1);
    int shift = (int)(index & 1) * 4;
    *byte = (uint8_t)((*byte & 0xf0 >> shift) | (code & 0xf) << shift);
}

DG_INLINE int32_t dg_int4_to_int(uint32_t code)
{
    return (int32_t)(code ^ 8) - 8;
}

/* ---- The bits of a float32's magnitude, which are in the order of the values, NaN last ---- */

enum { DG_INFINITY_BITS = 0x7f800000, DG_NAN_BITS = 0x7fc00000 };

DG_INLINE int32_t dg_magnitude_bits(float value)
{
    return (int32_t)(dg_float_bits(value) & 0x7fffffff);
}

DG_INLINE float dg_signed_magnitude(uint32_t is_negative, int32_t magnitude)
{
    return dg_float_from_bits(is_negative << 31 | (uint32_t)magnitude);
}

/* Unlike ?:, this leaves the compiler no branch to move arithmetic into. */
DG_INLINE int32_t dg_pick(int condition, int32_t if_true, int32_t if_false)
{
    return (if_true & -condition) | (if_false & ~-condition);
}

DG_INLINE int32_t dg_min32(int32_t a, int32_t b)
{
    return a < b ? a : b;
}

DG_INLINE int32_t dg_max32(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

/* ---- Floats laid out like IEEE's: magnitudes, without sign, infinity or NaN ---- */

DG_INLINE int32_t dg_minifloat_decode(int32_t code, int mantissa_bits, int bias)
{
    /* Read with a hidden 1 that it lacks, a subnormal lands halfway to the least normal. */
    int32_t as_normal = (code << (23 - mantissa_bits)) + ((127 - bias) << 23);
    float least_normal = dg_signed_magnitude(0, (128 - bias) << 23);
    float as_subnormal = 2 * dg_signed_magnitude(0, as_normal) - least_normal;
    return dg_min32(as_normal, dg_magnitude_bits(as_subnormal));
}

/* Rounds to nearest, ties to even, and stops at `ceiling`. */
DG_INLINE int32_t dg_minifloat_encode(float value, float ceiling, int mantissa_bits, int bias)
{
    int32_t magnitude = dg_min32(dg_magnitude_bits(value), dg_magnitude_bits(ceiling));
    int32_t exponent = dg_max32(magnitude >> 23, 128 - bias);

    /* Adding a power of two whose last place is the result's makes the processor round. */
    int32_t rounder = (exponent + 23 - mantissa_bits) << 23;
    float sum = dg_signed_magnitude(0, magnitude) + dg_signed_magnitude(0, rounder);
    return ((exponent - (128 - bias)) << mantissa_bits) + dg_magnitude_bits(sum) - rounder;
}

/* ---- Decoding, which is exact ---- */

DG_INLINE float dg_e4m3_to_float(uint32_t code)
{
    int32_t low = (int32_t)code & 0x7f;
    int32_t finite = dg_minifloat_decode(low, 3, 7);
    return dg_signed_magnitude(code >> 7, dg_pick(low == 0x7f, DG_NAN_BITS, finite));
}

DG_INLINE float dg_e5m2_to_float(uint32_t code)
{
    int32_t low = (int32_t)code & 0x7f;
    int32_t finite = dg_minifloat_decode(low, 2, 15);
    int32_t special = dg_pick(low == 0x7c, DG_INFINITY_BITS, DG_NAN_BITS);
    return dg_signed_magnitude(code >> 7, dg_pick(low >= 0x7c, special, finite));
}

DG_INLINE float dg_e2m1_to_float(uint32_t code)
{
    return dg_signed_magnitude(code >> 3, dg_minifloat_decode((int32_t)code & 7, 1, 1));
}

DG_INLINE float dg_e8m0_to_float(uint32_t code)
{
    int32_t power = dg_max32((int32_t)code << 23, 1 << 22); /* 2^-127 is subnormal */
    return dg_signed_magnitude(0, dg_pick(code == 0xff, DG_NAN_BITS, power));
}

/* HiFloat8 tapers: a prefix says how the other bits divide between exponent and mantissa.
 *
 *     11 s eee m    |e| = 8 + eee        001 s mmm    |e| = 1
 *     10 s ee mm    |e| = 4 + ee         0001 mmm     e = 0
 *     01 s e mmm    |e| = 2 + e          0000 ttt     2^(ttt - 23), or zero
 */
DG_INLINE float dg_hif8_to_float(uint32_t code)
{
    int32_t low = (int32_t)code & 0x7f;
    int32_t prefix = dg_max32(low >> 5, 1);

    /* |e| and the mantissa, as one number with three places after the point. */
    int32_t fields = dg_pick(low >= 0x20, (16 | (low & 15)) << (prefix - 1), low >> 4 << 3);
    int32_t mantissa = dg_pick(low >= 0x20, fields, low) & 7;
    int32_t is_below_one = dg_pick(low >= 0x20, low & 0x10, low & 8) != 0;
    int32_t exponent = dg_pick(is_below_one, -(fields >> 3), fields >> 3);

    int32_t magnitude =
        dg_pick(low < 8, (low + 104) << 23, (exponent + 127) << 23 | mantissa << 20);
    magnitude = dg_pick(low == 0x6f, DG_INFINITY_BITS, magnitude);
    magnitude = dg_pick(low == 0, dg_pick(code == 0, 0, DG_NAN_BITS), magnitude);
    return dg_signed_magnitude(code >> 7, magnitude);
}

/* For int8 and DG_TYPES_NARROW. `code` is a byte or a nibble. */
DG_INLINE float dg_widen(dg_dtype dtype, uint32_t code)
{
    switch (dtype) {
    case DG_FLOAT8_E4M3FN:
        return dg_e4m3_to_float(code);
    case DG_FLOAT8_E5M2:
        return dg_e5m2_to_float(code);
    case DG_HIFLOAT8:
        return dg_hif8_to_float(code);
    case DG_FLOAT4_E2M1:
        return dg_e2m1_to_float(code);
    case DG_FLOAT8_E8M0:
        return dg_e8m0_to_float(code);
    case DG_INT4:
        return (float)dg_int4_to_int(code);
    case DG_UINT4:
        return (float)(int32_t)code;
    default:
        return (int8_t)code;
    }
}

/* ---- Encoding, to the nearest value ----
 *
 * Ties go to even, except in HiFloat8. What is too large gives the limit, or without `saturate`,
 * infinity in e5m2 and NaN in e4m3. NaN gives 0 in a dtype that lacks it. */

DG_INLINE int32_t dg_sign_code(float value, int position)
{
    return (int32_t)(dg_float_bits(value) >> 31 << position);
}

DG_INLINE int dg_is_nan(float value)
{
    return dg_magnitude_bits(value) > DG_INFINITY_BITS;
}

DG_INLINE int32_t dg_float_to_e4m3(float value, bool saturate)
{
    int32_t low = dg_minifloat_encode(value, saturate ? 448.0F : 480.0F, 3, 7);
    return dg_sign_code(value, 7) | dg_pick(dg_is_nan(value), 0x7f, low);
}

DG_INLINE int32_t dg_float_to_e5m2(float value, bool saturate)
{
    int32_t low = dg_minifloat_encode(value, saturate ? 57344.0F : 65536.0F, 2, 15);
    return dg_sign_code(value, 7) | dg_pick(dg_is_nan(value), 0x7e, low);
}

DG_INLINE int32_t dg_float_to_e2m1(float value)
{
    int32_t code = dg_sign_code(value, 3) | dg_minifloat_encode(value, 6.0F, 1, 1);
    return dg_pick(dg_is_nan(value), 0, code);
}

/* How many of the three mantissa bits HiFloat8 gives up at this |e|. */
DG_INLINE int32_t dg_hif8_taper(int32_t distance)
{
    return (distance >= 4) + (distance >= 8) + (distance >= 16);
}

/* Ties go away from zero. */
DG_INLINE int32_t dg_float_to_hif8(float value)
{
    int32_t magnitude = dg_max32(dg_magnitude_bits(value), dg_magnitude_bits(0x1p-22F));
    magnitude = dg_min32(magnitude, dg_magnitude_bits(32768.0F));
    int32_t dropped = 20 + dg_hif8_taper(__builtin_abs((magnitude >> 23) - 127));
    magnitude = (((magnitude >> (dropped - 1)) + 1) >> 1) << dropped;

    int32_t exponent = (magnitude >> 23) - 127;
    int32_t distance = __builtin_abs(exponent);
    int32_t taper = dg_hif8_taper(distance);
    int32_t mantissa = magnitude >> 20 & 7;
    int32_t far =
        (taper + 1) << 5 | (exponent < 0) << 4 | ((distance << 3 | mantissa) >> taper & 15);
    int32_t near = distance << 4 | (exponent <= 0) << 3 | mantissa;
    int32_t low = dg_pick(distance >= 16, exponent + 23, dg_pick(distance >= 2, far, near));

    int is_zero = dg_magnitude_bits(value) < dg_magnitude_bits(0x1p-23F);
    return dg_pick(dg_is_nan(value), 0x80, dg_pick(is_zero, 0, dg_sign_code(value, 7) | low));
}

DG_INLINE int32_t dg_float_to_int8(float value)
{
    int32_t magnitude = dg_min32(dg_magnitude_bits(value), dg_magnitude_bits(128.0F));
    float bounded = dg_signed_magnitude(dg_float_bits(value) >> 31, magnitude);
    int32_t whole = dg_magnitude_bits(bounded + 0x1.8p23F) - dg_magnitude_bits(0x1.8p23F);
    return dg_pick(dg_is_nan(value), 0, dg_min32(whole, 127));
}

/* The saturating conversion to int8, e4m3, e5m2, HiFloat8 or e2m1. */
DG_INLINE uint8_t dg_narrow(dg_dtype dtype, float value)
{
    switch (dtype) {
    case DG_FLOAT8_E4M3FN:
        return (uint8_t)dg_float_to_e4m3(value, true);
    case DG_FLOAT8_E5M2:
        return (uint8_t)dg_float_to_e5m2(value, true);
    case DG_HIFLOAT8:
        return (uint8_t)dg_float_to_hif8(value);
    case DG_FLOAT4_E2M1:
        return (uint8_t)dg_float_to_e2m1(value);
    default:
        return (uint8_t)dg_float_to_int8(value);
    }
}

typedef enum dg_rounding { DG_ROUND_UP, DG_ROUND_DOWN, DG_ROUND_NEAREST } dg_rounding;

/* The power of two beside |value|; ties go up. Out of range, which zero is too, it gives the
 * nearer end if `saturate` is set, and otherwise NaN. */
uint8_t dg_float_to_e8m0(float value, dg_rounding rounding, bool saturate);

#endif

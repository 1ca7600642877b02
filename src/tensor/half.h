/* float16 and bfloat16, bit for bit. Narrowing rounds to nearest, ties to even. */
#ifndef DG_TENSOR_HALF_H
#define DG_TENSOR_HALF_H

#include <stdint.h>
#include <string.h>

static inline uint32_t dg_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float dg_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float dg_bf16_to_float(uint16_t code)
{
    return dg_float_from_bits((uint32_t)code << 16);
}

static inline uint16_t dg_float_to_bf16(float value)
{
    uint32_t bits = dg_float_bits(value);
    if ((bits & 0x7fffffff) > 0x7f800000) /* rounding could turn a NaN into infinity */
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float dg_f16_to_float(uint16_t code)
{
    uint32_t sign = (uint32_t)(code & 0x8000) << 16;
    uint32_t magnitude = code & 0x7fff;

    if (magnitude >= 0x7c00) /* infinity or NaN */
        return dg_float_from_bits(sign | 0x7f800000 | magnitude << 13);
    if (magnitude < 0x400) /* subnormal */
        return dg_float_from_bits(sign | dg_float_bits((float)magnitude * 0x1p-24F));
    return dg_float_from_bits(sign | ((magnitude << 13) + ((127 - 15) << 23)));
}

static inline uint16_t dg_float_to_f16(float value)
{
    uint32_t sign = dg_float_bits(value) >> 16 & 0x8000;
    uint32_t magnitude = dg_float_bits(value) & 0x7fffffff;

    if (magnitude > 0x7f800000)
        return (uint16_t)(sign | 0x7e00 | (magnitude >> 13 & 0x3ff));
    if (magnitude >= dg_float_bits(65520.0F))
        return (uint16_t)(sign | 0x7c00);
    if (magnitude < dg_float_bits(0x1p-14F)) /* adding 0.5 rounds to a multiple of 2^-24 */
        return (uint16_t)(sign | (dg_float_bits(dg_float_from_bits(magnitude) + 0.5F) & 0x7ff));

    magnitude += 0xfff + (magnitude >> 13 & 1) - ((127 - 15) << 23);
    return (uint16_t)(sign | magnitude >> 13);
}

#endif

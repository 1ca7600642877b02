#include "tensor/narrow.h"

#include <assert.h>

float dg_narrow_limit(dg_dtype dtype)
{
    static const float limits[DG_DTYPE_LIMIT] = {
        [DG_INT8] = 127,       [DG_FLOAT8_E4M3FN] = 448, [DG_FLOAT8_E5M2] = 57344,
        [DG_HIFLOAT8] = 32768, [DG_FLOAT4_E2M1] = 6,
    };
    assert(limits[dtype] > 0);
    return limits[dtype];
}

int dg_narrow_emax(dg_dtype dtype)
{
    return (dg_magnitude_bits(dg_narrow_limit(dtype)) >> 23) - 127;
}

uint8_t dg_float_to_e8m0(float value, dg_rounding rounding, bool saturate)
{
    enum { HIGHEST = 0xfe, NOT_A_NUMBER = 0xff };
    int32_t magnitude = dg_magnitude_bits(value);

    if (dg_is_nan(value))
        return NOT_A_NUMBER;
    if (magnitude < dg_magnitude_bits(0x1p-127F))
        return saturate ? 0 : NOT_A_NUMBER;
    if (magnitude > dg_magnitude_bits(0x1p127F))
        return saturate ? HIGHEST : NOT_A_NUMBER;

    uint8_t below = (uint8_t)(magnitude >> 23);
    float ratio = dg_signed_magnitude(0, magnitude) / dg_e8m0_to_float(below);
    if (rounding == DG_ROUND_DOWN)
        return below;
    return below + (rounding == DG_ROUND_UP ? ratio > 1 : ratio >= 1.5F);
}

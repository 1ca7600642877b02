#include "tensor/element.h"

#include "tensor/narrow.h"

#include <assert.h>
#include <math.h>

int64_t dg_load_int(dg_dtype dtype, const void *data, int64_t index)
{
    switch (dtype) {
    case DG_BOOL:
        return ((const uint8_t *)data)[index] != 0;
    case DG_UINT4:
        return dg_load_nibble(data, index);
    case DG_INT4:
        return dg_int4_to_int(dg_load_nibble(data, index));
    case DG_UINT8:
        return ((const uint8_t *)data)[index];
    case DG_INT8:
        return ((const int8_t *)data)[index];
    case DG_UINT16:
        return ((const uint16_t *)data)[index];
    case DG_INT16:
        return ((const int16_t *)data)[index];
    case DG_UINT32:
        return ((const uint32_t *)data)[index];
    case DG_INT32:
        return ((const int32_t *)data)[index];
    default:
        assert(dtype == DG_INT64 || dtype == DG_UINT64);
        return ((const int64_t *)data)[index];
    }
}

void dg_store_int(dg_dtype dtype, void *data, int64_t index, int64_t value)
{
    assert(dg_dtype_in(dtype, DG_TYPES_INTEGER | DG_TYPES_NIBBLE_INT | DG_TYPE(DG_BOOL)));
    switch (dg_dtype_bits(dtype)) {
    case 4:
        dg_store_nibble(data, index, (uint32_t)value);
        break;
    case 8:
        ((uint8_t *)data)[index] = dtype == DG_BOOL ? value != 0 : (uint8_t)value;
        break;
    case 16:
        ((uint16_t *)data)[index] = (uint16_t)value;
        break;
    case 32:
        ((uint32_t *)data)[index] = (uint32_t)value;
        break;
    default:
        ((int64_t *)data)[index] = value;
    }
}

double dg_load_double(dg_dtype dtype, const void *data, int64_t index)
{
    switch (dtype) {
    case DG_FLOAT32:
        return ((const float *)data)[index];
    case DG_FLOAT64:
        return ((const double *)data)[index];
    case DG_FLOAT16:
        return dg_f16_to_float(((const uint16_t *)data)[index]);
    case DG_BFLOAT16:
        return dg_bf16_to_float(((const uint16_t *)data)[index]);
    case DG_FLOAT8_E4M3FN:
    case DG_FLOAT8_E5M2:
    case DG_FLOAT8_E8M0:
    case DG_HIFLOAT8:
        return dg_widen(dtype, ((const uint8_t *)data)[index]);
    case DG_FLOAT4_E2M1:
        return dg_e2m1_to_float(dg_load_nibble(data, index));
    case DG_UINT64:
        return (double)((const uint64_t *)data)[index];
    default:
        return (double)dg_load_int(dtype, data, index);
    }
}

float dg_round_to_odd(double value)
{
    float nearest = (float)value;
    if (!isfinite(nearest) || (double)nearest == value)
        return nearest;

    uint32_t towards_zero = dg_float_bits(nearest) - (fabs((double)nearest) > fabs(value));
    return dg_float_from_bits(towards_zero | 1);
}

static int64_t saturate(dg_dtype dtype, double value)
{
    bool is_signed = dg_dtype_in(dtype, DG_TYPES_SIGNED | DG_TYPE(DG_INT4));
    uint64_t highest = UINT64_MAX >> (64 - dg_dtype_bits(dtype) + is_signed);
    int64_t lowest = is_signed ? -(int64_t)highest - 1 : 0;

    if (isnan(value))
        return 0;
    if (value >= (double)highest)
        return (int64_t)highest;
    if (value <= (double)lowest)
        return lowest;
    return is_signed ? (int64_t)value : (int64_t)(uint64_t)value;
}

void dg_store_double(dg_dtype dtype, void *data, int64_t index, double value)
{
    switch (dtype) {
    case DG_FLOAT32:
        ((float *)data)[index] = (float)value;
        break;
    case DG_FLOAT64:
        ((double *)data)[index] = value;
        break;
    case DG_FLOAT16:
        ((uint16_t *)data)[index] = dg_float_to_f16(dg_round_to_odd(value));
        break;
    case DG_BFLOAT16:
        ((uint16_t *)data)[index] = dg_float_to_bf16(dg_round_to_odd(value));
        break;
    case DG_FLOAT8_E4M3FN:
    case DG_FLOAT8_E5M2:
    case DG_HIFLOAT8:
        ((uint8_t *)data)[index] = dg_narrow(dtype, dg_round_to_odd(value));
        break;
    case DG_FLOAT8_E8M0:
        ((uint8_t *)data)[index] = dg_float_to_e8m0(dg_round_to_odd(value), DG_ROUND_NEAREST, true);
        break;
    case DG_FLOAT4_E2M1:
        dg_store_nibble(data, index, dg_narrow(dtype, dg_round_to_odd(value)));
        break;
    case DG_BOOL:
        ((uint8_t *)data)[index] = value != 0;
        break;
    default:
        dg_store_int(dtype, data, index, saturate(dtype, value));
    }
}

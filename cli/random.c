#include "random.h"

#include <stdlib.h>
#include <string.h>

/* For each float that dg_array_set does not take, a range of bit patterns of values up to 1. */
static const struct narrow_float {
    dg_dtype dtype;
    int first, last, sign;
} narrow_floats[] = {
    {DG_FLOAT8_E4M3FN, 0x20, 0x38, 0x80},
    {DG_FLOAT8_E5M2, 0x30, 0x3C, 0x80},
    {DG_HIFLOAT8, 0x30, 0x3F, 0x80},
    {DG_FLOAT8_E8M0, 124, 127, 0},
    {DG_FLOAT4_E2M1, 0, 2, 8},
    {DG_FLOAT4_E1M2, 0, 4, 8},
};

/* For a dtype of 8 bits or fewer. Elements must be set in order. */
static void set_bits(dg_array *array, int64_t index, int bits)
{
    uint8_t *bytes = array->data;

    if (dg_dtype_bits(array->dtype) == 8)
        bytes[index] = (uint8_t)bits;
    else
        bytes[index / 2] = (uint8_t)(index % 2 ? bytes[index / 2] | bits << 4 : bits);
}

static void fill_integers(dg_array *array, unsigned short state[3])
{
    int64_t row_length = array->rank ? array->dims[array->rank - 1] : 1;

    for (int64_t i = 0, count = dg_array_count(array); i < count; i++) {
        bool is_one = erand48(state) < 0.75 || i % row_length == 0;
        if (!dg_array_set(array, i, is_one))
            set_bits(array, i, is_one);
    }
}

static void fill_narrow_floats(dg_array *array, const struct narrow_float *codes,
                               unsigned short state[3])
{
    for (int64_t i = 0, count = dg_array_count(array); i < count; i++) {
        int magnitude = codes->first + (int)(erand48(state) * (codes->last - codes->first + 1));
        set_bits(array, i, magnitude | (erand48(state) < 0.5 ? codes->sign : 0));
    }
}

static void fill_floats(const dg_array *array, unsigned short state[3])
{
    dg_array parts = *array;
    int64_t count = dg_array_count(array);

    if (array->dtype == DG_COMPLEX64 || array->dtype == DG_COMPLEX128) {
        parts.dtype = array->dtype == DG_COMPLEX64 ? DG_FLOAT32 : DG_FLOAT64;
        count *= 2;
    }
    for (int64_t i = 0; i < count; i++)
        dg_array_set(&parts, i, 2 * erand48(state) - 1);
}

void fill_randomly(dg_array *array, unsigned short state[3])
{
    for (size_t i = 0; i < COUNT(narrow_floats); i++) {
        if (narrow_floats[i].dtype == array->dtype) {
            fill_narrow_floats(array, &narrow_floats[i], state);
            return;
        }
    }
    if (array->dtype == DG_BOOL || strstr(dg_dtype_name(array->dtype), "int"))
        fill_integers(array, state);
    else
        fill_floats(array, state);
}

/* Each type's definition, an element at a time. The kernels are tested against these. */
#include "tensor/quant_type.h"

#include "tensor/half.h"

#include <math.h>

const dg_quant_type dg_quant_types[DG_N_QUANT_TYPES] = {DG_QUANT_TYPES(DG_QUANT_ROW)};

const int8_t dg_iq4_values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};
const int8_t dg_doubled_e2m1[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

const dg_quant_type *dg_quant_type_named(const char *name)
{
    for (const dg_quant_type *type = dg_quant_types; type < dg_quant_types + DG_N_QUANT_TYPES;
         type++) {
        if (dg_same_name(type->name, name))
            return type;
    }
    return NULL;
}

const dg_quant_type *dg_quant_type_numbered(int64_t gguf_number)
{
    for (const dg_quant_type *type = dg_quant_types; type < dg_quant_types + DG_N_QUANT_TYPES;
         type++) {
        if (type->gguf_number == gguf_number)
            return type;
    }
    return NULL;
}

static float half_at(const uint8_t *at)
{
    return dg_f16_to_float((uint16_t)(at[0] | at[1] << 8));
}

/* Field i of `bits` each. A span of bytes holds its lowest fields first, then the next higher... */
static int field(const uint8_t *bytes, int bits, int span, int i)
{
    int per_span = span * 8 / bits;
    return bytes[i / per_span * span + i % span] >> (i % per_span / span * bits) &
           ((1 << bits) - 1);
}

static int five_bits(const uint8_t *high_then_low, int i)
{
    return field(high_then_low + 4, 4, 16, i) | field(high_then_low, 1, 1, i) << 4;
}

/* Q4_K and Q5_K have a 6-bit scale and minimum for each 32 elements. */
static float with_six_bit_terms(const uint8_t *record, int i, int code)
{
    const uint8_t *packed = record + 4 + i / 32 % 4;
    int scale = i < 128 ? packed[0] & 63 : (packed[8] & 15) | packed[0] >> 6 << 4;
    int minimum = i < 128 ? packed[4] & 63 : packed[8] >> 4 | packed[4] >> 6 << 4;

    return half_at(record) * (float)scale * (float)code - half_at(record + 2) * (float)minimum;
}

static float q2_k(const uint8_t *record, int i)
{
    int terms = record[i / 16];
    return half_at(record + 80) * (float)(terms & 15) * (float)field(record + 16, 2, 32, i) -
           half_at(record + 82) * (float)(terms >> 4);
}

static float q3_k(const uint8_t *record, int i)
{
    int scale = field(record + 96, 4, 8, i / 16) | field(record + 104, 2, 4, i / 16) << 4;
    int code = field(record + 32, 2, 32, i) | field(record, 1, 32, i) << 2;

    return half_at(record + 108) * (float)(scale - 32) * (float)(code - 4);
}

static float q6_k(const uint8_t *record, int i)
{
    int code = field(record, 4, 64, i) | field(record + 128, 2, 32, i) << 4;
    return half_at(record + 208) * (float)(int8_t)record[192 + i / 16] * (float)(code - 32);
}

static float iq4_xs(const uint8_t *record, int i)
{
    int scale = field(record + 4, 4, 1, i / 32) | field(record + 2, 2, 1, i / 32) << 4;
    return half_at(record) * (float)(scale - 32) *
           (float)dg_iq4_values[field(record + 8, 4, 16, i)];
}

DG_INLINE float element(dg_quant_id id, const uint8_t *record, int i)
{
    switch (id) {
    case DG_QUANT_Q4_0:
        return half_at(record) * (float)(field(record + 2, 4, 16, i) - 8);
    case DG_QUANT_Q4_1:
        return half_at(record) * (float)field(record + 4, 4, 16, i) + half_at(record + 2);
    case DG_QUANT_Q5_0:
        return half_at(record) * (float)(five_bits(record + 2, i) - 16);
    case DG_QUANT_Q5_1:
        return half_at(record) * (float)five_bits(record + 4, i) + half_at(record + 2);
    case DG_QUANT_Q8_0:
        return half_at(record) * (float)(int8_t)record[2 + i];
    case DG_QUANT_Q2_K:
        return q2_k(record, i);
    case DG_QUANT_Q3_K:
        return q3_k(record, i);
    case DG_QUANT_Q4_K:
        return with_six_bit_terms(record, i, field(record + 16, 4, 32, i));
    case DG_QUANT_Q5_K:
        return with_six_bit_terms(record, i,
                                  field(record + 48, 4, 32, i) | field(record + 16, 1, 32, i) << 4);
    case DG_QUANT_Q6_K:
        return q6_k(record, i);
    case DG_QUANT_IQ4_NL:
        return half_at(record) * (float)dg_iq4_values[field(record + 2, 4, 16, i)];
    case DG_QUANT_IQ4_XS:
        return iq4_xs(record, i);
    default: /* MXFP4 */
        return ldexpf(1, record[0] - 128) * (float)dg_doubled_e2m1[field(record + 1, 4, 16, i)];
    }
}

float dg_record_element(const dg_quant_type *type, const void *records, int64_t index)
{
    return element(type->id, (const uint8_t *)records + index / type->elements * type->bytes,
                   (int)(index % type->elements));
}

void dg_dequantise_records(const dg_quant_type *type, const void *records, int64_t count, float *to)
{
    const uint8_t *record = records;

    for (int64_t first = 0; first < count; first += type->elements, record += type->bytes) {
        for (int i = 0; i < dg_min(type->elements, count - first); i++)
            to[first + i] = element(type->id, record, i);
    }
}

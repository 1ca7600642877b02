/* Decoding GGUF's types from a packed panel, where each lane of a vector is a column. The unit is a
 * *group* of 32 depths, whose weights are (code - lift) * scale - minimum. */
#ifndef DG_KERNELS_MATMUL_SIMD_RECORDS_H
#define DG_KERNELS_MATMUL_SIMD_RECORDS_H

#include "kernels/matmul/simd/int8.h"
#include "kernels/quant/records.h"

enum { DG_GROUP_WORDS = DG_QUANT_GROUP / DG_WORD, DG_RECORD_COLUMNS = DG_CODE_PANEL_WIDTH };

typedef struct dg_weight_group {
    dg_ivec codes[DG_GROUP_WORDS]; /* a byte each */
    dg_vec scales[2], minima[2];   /* the second are for the last 16 depths, if `has_halves` */
} dg_weight_group;

/* What is constant in a type's kernel. */
typedef struct dg_group_form {
    uint32_t lift;
    int highest; /* code; 0 if the codes are int8 */
    bool has_halves, has_minima;
} dg_group_form;

DG_INLINE dg_group_form dg_group_form_of(dg_quant_id id)
{
    static const dg_group_form forms[DG_N_QUANT_TYPES] = {
        [DG_QUANT_Q4_0] = {8, 15},
        [DG_QUANT_Q4_1] = {0, 15, .has_minima = true},
        [DG_QUANT_Q5_0] = {16, 31},
        [DG_QUANT_Q5_1] = {0, 31, .has_minima = true},
        [DG_QUANT_Q2_K] = {0, 3, .has_halves = true, .has_minima = true},
        [DG_QUANT_Q3_K] = {4, 7, .has_halves = true},
        [DG_QUANT_Q4_K] = {0, 15, .has_minima = true},
        [DG_QUANT_Q5_K] = {0, 31, .has_minima = true},
        [DG_QUANT_Q6_K] = {32, 63, .has_halves = true},
        [DG_QUANT_MXFP4] = {16, 28},
    };
    return forms[id];
}

DG_INLINE dg_quant_type dg_constant_quant_type(dg_quant_id id)
{
    static const dg_quant_type types[DG_N_QUANT_TYPES] = {DG_QUANT_TYPES(DG_QUANT_ROW)};
    return types[id];
}

/* One record of each column, interleaved as kernels/move/records.h says. */
typedef struct dg_records {
    const uint8_t *bytes;
    int64_t column; /* of the vector's first lane */
} dg_records;

/* Offsets are those of a single record, as tensor/quant_type.c has them. */
DG_INLINE const void *dg_field_at(dg_records from, int64_t offset, int size)
{
    return from.bytes + offset * DG_RECORD_COLUMNS + from.column * size;
}

DG_INLINE dg_ivec dg_word_at(dg_records from, int64_t offset)
{
    return dg_ivec_load(dg_field_at(from, offset, DG_WORD));
}

DG_INLINE dg_vec dg_half_at(dg_records from, int offset)
{
    return dg_vec_load_f16(dg_field_at(from, offset, sizeof(uint16_t)));
}

/* Some bits of a byte of the words that start at `base`. */
DG_INLINE dg_ivec dg_bits_at(dg_records from, int base, unsigned byte, unsigned shift, int bits)
{
    return dg_word_at(from, base + byte / DG_WORD * DG_WORD) >> (byte % DG_WORD * 8 + shift) &
           ((1U << bits) - 1);
}

/* Sixteen bytes hold the first half in their low nibbles. */
DG_INLINE void dg_decode_nibbles(dg_records from, int64_t base, dg_ivec *codes)
{
    DG_EACH_VECTOR(i, DG_GROUP_WORDS / 2) {
        dg_ivec word = dg_word_at(from, base + i * DG_WORD);
        codes[i] = word & 0x0f0f0f0f;
        codes[i + DG_GROUP_WORDS / 2] = word >> 4 & 0x0f0f0f0f;
    }
}

/* Puts fields that lie in spans of 32 or 64 bytes into the codes, from bit `place` on. */
DG_INLINE void dg_decode_fields(dg_records from, int base, unsigned bits, unsigned span,
                                unsigned group, int place, dg_ivec *codes)
{
    const unsigned first = group * DG_QUANT_GROUP, per_span = span * 8 / bits;
    const int64_t start = base + first / per_span * span + first % span;
    const unsigned shift = first % per_span / span * bits;

    DG_EACH_ROW(i, DG_GROUP_WORDS) {
        dg_ivec fields =
            dg_word_at(from, start + i * DG_WORD) >> shift & 0x01010101 * ((1U << bits) - 1);
        codes[i] = place ? codes[i] | fields << place : fields;
    }
}

DG_INLINE void dg_decode_five_bits(dg_records from, int base, dg_ivec *codes)
{
    dg_ivec high = dg_word_at(from, base);

    dg_decode_nibbles(from, base + DG_WORD, codes);
    DG_EACH_ROW(i, DG_GROUP_WORDS) /* the product moves each of four bits to its own byte */
        codes[i] |= (high >> (int)(4 * i) & 0xf) * 0x02040810 & 0x10101010;
}

DG_INLINE void dg_decode_by_table(dg_records from, int64_t base, const void *table, dg_ivec *codes)
{
    dg_decode_nibbles(from, base, codes);
    DG_EACH_ROW(i, DG_GROUP_WORDS)
        codes[i] = dg_ivec_look_up(table, codes[i]);
}

DG_INLINE dg_vec dg_times_half(dg_records from, int offset, dg_ivec factors)
{
    return dg_vec_mul(dg_half_at(from, offset), dg_ivec_to_float(factors));
}

DG_INLINE void dg_decode_six_bit_terms(dg_records from, unsigned group, dg_weight_group *to)
{
    dg_ivec scale = dg_bits_at(from, 4, group % 4, 0, 8);
    dg_ivec minimum = dg_bits_at(from, 8, group % 4, 0, 8);

    if (group >= 4) {
        dg_ivec low = dg_bits_at(from, 12, group % 4, 0, 8);
        scale = (low & 15) | scale >> 6 << 4;
        minimum = low >> 4 | minimum >> 6 << 4;
    }
    to->scales[0] = dg_times_half(from, 0, scale & 63);
    to->minima[0] = dg_times_half(from, 2, minimum & 63);
}

DG_INLINE void dg_decode_q2_k(dg_records from, unsigned group, dg_weight_group *to)
{
    dg_decode_fields(from, 16, 2, 32, group, 0, to->codes);
    DG_EACH_VECTOR(half, 2) {
        to->scales[half] = dg_times_half(from, 80, dg_bits_at(from, 0, 2 * group + half, 0, 4));
        to->minima[half] = dg_times_half(from, 82, dg_bits_at(from, 0, 2 * group + half, 4, 4));
    }
}

DG_INLINE void dg_decode_q3_k(dg_records from, unsigned group, dg_weight_group *to)
{
    dg_decode_fields(from, 32, 2, 32, group, 0, to->codes);
    dg_decode_fields(from, 0, 1, 32, group, 2, to->codes);
    DG_EACH_VECTOR(half, 2) {
        unsigned i = 2 * group + half;
        dg_ivec scale = dg_bits_at(from, 96, i % 8, i / 8 * 4, 4) |
                        dg_bits_at(from, 104, i % 4, i / 4 * 2, 2) << 4;
        to->scales[half] = dg_times_half(from, 108, scale - 32);
    }
}

DG_INLINE void dg_decode_q6_k(dg_records from, unsigned group, dg_weight_group *to)
{
    dg_decode_fields(from, 0, 4, 64, group, 0, to->codes);
    dg_decode_fields(from, 128, 2, 32, group, 4, to->codes);
    DG_EACH_VECTOR(half, 2) {
        dg_ivec scale = dg_bits_at(from, 192, 2 * group + half, 0, 8);
        to->scales[half] = dg_times_half(from, 208, (scale ^ 0x80) - 0x80);
    }
}

DG_INLINE void dg_decode_iq4_xs(dg_records from, unsigned group, dg_weight_group *to)
{
    dg_ivec high = dg_ivec_load_shorts(dg_field_at(from, 2, sizeof(uint16_t))) >> 2 * group & 3;
    dg_ivec low = dg_bits_at(from, 4, group / 2, group % 2 * 4, 4);

    dg_decode_by_table(from, 8 + 16 * (int64_t)group, dg_iq4_values, to->codes);
    to->scales[0] = dg_times_half(from, 0, (low | high << 4) - 32);
}

DG_INLINE void dg_decode_mxfp4(dg_records from, dg_weight_group *to)
{
    static const uint8_t raised[16] = {16, 17, 18, 19, 20, 22, 24, 28,
                                       16, 15, 14, 13, 12, 10, 8,  4};
    dg_ivec exponent = dg_ivec_load_bytes(dg_field_at(from, 0, 1));
    dg_ivec is_subnormal = (dg_ivec)(exponent < 2);

    dg_decode_by_table(from, 1, raised, to->codes);
    to->scales[0] = dg_ivec_as_floats(((exponent + 1) << 21 & is_subnormal) |
                                      ((exponent - 1) << 23 & ~is_subnormal));
}

/* `index` counts the groups of the panel. */
DG_INLINE void dg_decode_group(dg_quant_id id, const void *panel, int64_t column, uint64_t index,
                               dg_weight_group *to)
{
    const dg_quant_type type = dg_constant_quant_type(id);
    const unsigned per_record = type.elements / DG_QUANT_GROUP, group = index % per_record;
    const dg_records from = {
        (const uint8_t *)panel + index / per_record * type.bytes * DG_RECORD_COLUMNS, column};

    if (per_record == 1 && id != DG_QUANT_MXFP4)
        to->scales[0] = dg_half_at(from, 0);
    if (id == DG_QUANT_Q4_1 || id == DG_QUANT_Q5_1)
        to->minima[0] = dg_vec_neg(dg_half_at(from, 2));
    switch (id) {
    case DG_QUANT_Q4_0:
    case DG_QUANT_Q4_1:
        dg_decode_nibbles(from, type.head, to->codes);
        break;
    case DG_QUANT_Q5_0:
    case DG_QUANT_Q5_1:
        dg_decode_five_bits(from, type.head, to->codes);
        break;
    case DG_QUANT_Q8_0:
        dg_decode_fields(from, type.head, 8, 32, 0, 0, to->codes);
        break;
    case DG_QUANT_Q2_K:
        dg_decode_q2_k(from, group, to);
        break;
    case DG_QUANT_Q3_K:
        dg_decode_q3_k(from, group, to);
        break;
    case DG_QUANT_Q4_K:
        dg_decode_fields(from, 16, 4, 32, group, 0, to->codes);
        dg_decode_six_bit_terms(from, group, to);
        break;
    case DG_QUANT_Q5_K:
        dg_decode_fields(from, 48, 4, 32, group, 0, to->codes);
        dg_decode_fields(from, 16, 1, 32, group, 4, to->codes);
        dg_decode_six_bit_terms(from, group, to);
        break;
    case DG_QUANT_Q6_K:
        dg_decode_q6_k(from, group, to);
        break;
    case DG_QUANT_IQ4_NL:
        dg_decode_by_table(from, type.head, dg_iq4_values, to->codes);
        break;
    case DG_QUANT_IQ4_XS:
        dg_decode_iq4_xs(from, group, to);
        break;
    default:
        dg_decode_mxfp4(from, to);
    }
}

/* A group of a row of a, rounded to int8. Those of a band's rows lie side by side, and after
 * all of them, in the same order, the rests of those that are refined. */
typedef struct dg_row_group {
    uint32_t words[DG_GROUP_WORDS];
    float scale;
    float minus_sum;                  /* of the values that the codes stand for */
    int32_t minus_total, minus_first; /* of the codes, and of the first 16 */
    uint32_t is_refined;
} dg_row_group;

/* records_rows.c */
int64_t DG_PER_ISA(dg_groups_row_bytes)(int64_t depth, int64_t block_depth);
int32_t DG_PER_ISA(dg_prepare_groups)(const dg_int_row *row, void *prepared);
/* records_widen.c */
void DG_PER_ISA(dg_widen_records)(const dg_matmul_block *block, void *to, int64_t stride);
/* records.c: each group's exact sum is scaled and added in order, in float32. */
void DG_PER_EXTENSION(dg_multiply_records)(const dg_matmul_block *block);

#endif

/* The codecs of tensor/narrow.h, in loops that the compiler vectorises. */
#include "kernels/quant/quantize.h"

#include "kernels/simd/loop.h"
#include "kernels/simd/vec_int.h"

#include <math.h>

/* Loops over this many elements have no tail, and fill a vector of bytes in every set. */
enum { CHUNK = DG_MX_BLOCK };

static void smooth(float *row, const float *factors, int64_t count)
{
    DG_VECTORISE
    for (int64_t i = 0; i < count; i++)
        row[i] *= factors[i];
}

/* NaN if there is one. */
DG_INLINE float largest_magnitude(const float *values, int64_t count)
{
    dg_vec largest = dg_vec_zero(), nans = dg_vec_zero();

    for (int64_t i = 0; i < count; i += DG_LANES) {
        dg_vec magnitude = dg_vec_abs(dg_vec_load_upto(values + i, count - i, 0));
        largest = dg_vec_max(magnitude, largest);
        nans = dg_vec_add(nans, dg_vec_min(dg_vec_zero(), magnitude));
    }
    return dg_vec_reduce_add(nans) == 0 ? dg_vec_reduce_max(largest) : NAN;
}

/* The chunk that starts at `from`: in place, or copied and filled up with zeros. */
DG_INLINE const float *whole_chunk(const float *from, int64_t length, float padded[CHUNK])
{
    if (length == CHUNK)
        return from;
    memset(padded, 0, CHUNK * sizeof *padded);
    return memcpy(padded, from, (size_t)length * sizeof *padded);
}

DG_INLINE void divide_and_narrow(dg_dtype dtype, const float *row, int64_t count, float scale,
                                 uint8_t *out)
{
    for (int64_t done = 0; done < count; done += CHUNK) {
        float padded[CHUNK];
        uint8_t tail[CHUNK];
        int64_t length = dg_min(CHUNK, count - done);
        const float *values = whole_chunk(row + done, length, padded);
        uint8_t *codes = length == CHUNK ? out + done : tail;

        DG_VECTORISE
        for (int i = 0; i < CHUNK; i++)
            codes[i] = dg_narrow(dtype, values[i] / scale);
        if (length < CHUNK)
            memcpy(out + done, tail, (size_t)length);
    }
}

static float quantise_row(dg_dtype dtype, const float *row, int64_t count, void *out)
{
    float scale = largest_magnitude(row, count) / dg_narrow_limit(dtype);

    if (scale == 0)
        return dg_row_quant_reference(dtype, row, count, out);
    if (dtype == DG_INT8)
        divide_and_narrow(DG_INT8, row, count, scale, out);
    else if (dtype == DG_FLOAT8_E4M3FN)
        divide_and_narrow(DG_FLOAT8_E4M3FN, row, count, scale, out);
    else if (dtype == DG_FLOAT8_E5M2)
        divide_and_narrow(DG_FLOAT8_E5M2, row, count, scale, out);
    else
        divide_and_narrow(DG_HIFLOAT8, row, count, scale, out);
    return scale;
}

/* A NaN with a payload may come out as a number. */
DG_INLINE float round_to_bf16(float value)
{
    uint32_t bits = dg_float_bits(value);
    return dg_float_from_bits((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

/* Gives a code for each element, and returns the scale. */
DG_INLINE uint8_t quantise_run(dg_dtype dtype, int emax, const float *run, int32_t *codes)
{
    /* Rounding keeps the order, so the largest can be found before it. */
    float largest = largest_magnitude(run, DG_MX_RUN);
    int32_t exponent = dg_magnitude_bits(round_to_bf16(largest)) >> 23;
    if (exponent == 255 || exponent <= emax) {
        memset(codes, 0, DG_MX_RUN * sizeof *codes);
        return exponent == 255 ? 255 : 0;
    }

    int32_t scale = exponent - emax;
    float reciprocal = dg_e8m0_to_float((uint32_t)(254 - scale));
    DG_VECTORISE
    for (int i = 0; i < DG_MX_RUN; i++)
        codes[i] = dg_narrow(dtype, round_to_bf16(run[i]) * reciprocal);
    return (uint8_t)scale;
}

DG_INLINE void pack_chunk(bool has_nibbles, const int32_t *codes, uint8_t *out)
{
    if (has_nibbles) {
        DG_VECTORISE
        for (int64_t i = 0; i < CHUNK / 2; i++)
            out[i] = (uint8_t)(codes[2 * i] | codes[2 * i + 1] << 4);
    } else {
        DG_VECTORISE
        for (int64_t i = 0; i < CHUNK; i++)
            out[i] = (uint8_t)codes[i];
    }
}

DG_INLINE void quantise_blocks(dg_dtype dtype, const float *row, int64_t count, uint8_t *out,
                               uint8_t *scales)
{
    bool has_nibbles = dtype == DG_FLOAT4_E2M1;
    int emax = dg_narrow_emax(dtype);

    for (int64_t done = 0; done < count; done += CHUNK) {
        float padded[CHUNK];
        int32_t codes[CHUNK];
        uint8_t tail[CHUNK];
        int64_t length = dg_min(CHUNK, count - done);
        const float *values = whole_chunk(row + done, length, padded);
        uint8_t *bytes = out + (has_nibbles ? done / 2 : done);

        for (int run = 0; run < CHUNK; run += DG_MX_RUN)
            *scales++ = quantise_run(dtype, emax, values + run, codes + run);
        pack_chunk(has_nibbles, codes, length == CHUNK ? bytes : tail);
        if (length < CHUNK)
            memcpy(bytes, tail, dg_dtype_bytes(dtype, length));
    }
}

static void quantise_mx(dg_dtype dtype, const float *row, int64_t count, void *out, int64_t first,
                        uint8_t *scales)
{
    uint8_t *bytes = out;

    if (dtype == DG_FLOAT8_E4M3FN)
        quantise_blocks(DG_FLOAT8_E4M3FN, row, count, bytes + first, scales);
    else if (dtype == DG_FLOAT8_E5M2)
        quantise_blocks(DG_FLOAT8_E5M2, row, count, bytes + first, scales);
    else if (first % 2 == 0)
        quantise_blocks(DG_FLOAT4_E2M1, row, count, bytes + first / 2, scales);
    else
        dg_mx_quant_reference(dtype, row, count, out, first, scales);
}

/* ---- With a scale and a zero point ---- */

/* A comparison takes four cycles, so several vectors are under way at once. */
static dg_range range_of(const float *row, int64_t count)
{
    enum { AT_ONCE = 4 };
    dg_vec low = dg_vec_zero(), high = dg_vec_zero(), nans = dg_vec_zero();

    for (int64_t i = 0; i < count; i += (int64_t)AT_ONCE * DG_LANES) {
        dg_vec least = dg_vec_zero(), most = dg_vec_zero(), odd = dg_vec_zero();
#pragma GCC unroll 4
        for (int64_t v = 0; v < AT_ONCE; v++) {
            int64_t start = dg_min(i + v * DG_LANES, count);
            dg_vec x = dg_vec_load_upto(row + start, count - start, 0);
            least = dg_vec_min(x, least);
            most = dg_vec_max(x, most);
            odd = dg_vec_select(dg_vec_eq(x, x), odd, x);
        }
        low = dg_vec_min(least, low);
        high = dg_vec_max(most, high);
        nans = dg_vec_add(nans, odd);
    }
    return (dg_range){0 - dg_vec_reduce_max(dg_vec_neg(low)),
                      dg_vec_reduce_add(nans) == 0 ? dg_vec_reduce_max(high) : NAN};
}

DG_INLINE dg_ivec encoded(dg_linear_code code, dg_vec x)
{
    const float lowest = (float)(dg_lowest_byte(code.dtype) - code.zero_point);
    const dg_vec low = dg_vec_broadcast(lowest), high = dg_vec_broadcast(lowest + UINT8_MAX);
    /* Adding it rounds to a whole number, which is left in the last bits. */
    const dg_vec rounder = dg_vec_broadcast(0x1.8p23F);
    dg_vec steps = dg_vec_div(x, dg_vec_broadcast(code.scale));
    dg_vec rounded = dg_vec_add(dg_vec_min(dg_vec_max(steps, low), high), rounder);

    return dg_ivec_load(&rounded) + (uint32_t)code.zero_point;
}

DG_INLINE void encode(dg_linear_code code, const float *row, int64_t count, void *out)
{
    int64_t i = 0;

    for (; i + DG_LANES <= count; i += DG_LANES)
        dg_ivec_store_bytes((uint8_t *)out + i, encoded(code, dg_vec_load(row + i)), DG_LANES);
    if (i < count)
        dg_ivec_store_bytes((uint8_t *)out + i,
                            encoded(code, dg_vec_load_part(row + i, count - i, 0)), count - i);
}

/* All scales come first, so that no division waits for one. */
static void quantise_in_blocks(const float *row, int64_t count, int64_t block, int8_t *out,
                               float *scales)
{
    for (int64_t i = 0, index = 0; i < count; i += block, index++)
        scales[index] = largest_magnitude(row + i, dg_min(block, count - i)) / INT8_MAX;
    for (int64_t i = 0, index = 0; i < count; i += block, index++) {
        int64_t length = dg_min(block, count - i);
        if (isnormal(scales[index]))
            encode((dg_linear_code){DG_INT8, 0, scales[index]}, row + i, length, out + i);
        else
            dg_row_quant_reference(DG_INT8, row + i, length, out + i);
    }
}

DG_INLINE dg_vec decoded(dg_linear_code code, const void *bytes)
{
    const uint32_t flip = (uint32_t)-dg_lowest_byte(code.dtype);
    dg_ivec steps = (dg_ivec_load_bytes(bytes) ^ flip) - ((uint32_t)code.zero_point + flip);

    return dg_vec_mul(dg_ivec_to_float(steps), dg_vec_broadcast(code.scale));
}

static void decode(dg_linear_code code, const void *row, int64_t count, float *out)
{
    const uint8_t *bytes = row;
    int64_t i = 0;

#pragma GCC unroll 2
    for (; i + DG_LANES <= count; i += DG_LANES)
        dg_vec_store(out + i, decoded(code, bytes + i));
    if (i < count && i > 0) /* the last vector overlaps the one before */
        dg_vec_store(out + count - DG_LANES, decoded(code, bytes + count - DG_LANES));
    else if (i < count)
        dg_quantize_reference.decode(code, row, count, out);
}

static void add(const dg_linear_code codes[3], const void *a, const void *b, int64_t count,
                void *out)
{
    const dg_linear_code of_a = codes[0], of_b = codes[1], of_out = codes[2];
    const uint8_t *x = a, *y = b;
    uint8_t *z = out;

    for (; count >= DG_LANES; count -= DG_LANES, x += DG_LANES, y += DG_LANES, z += DG_LANES)
        dg_ivec_store_bytes(z, encoded(of_out, dg_vec_add(decoded(of_a, x), decoded(of_b, y))),
                            DG_LANES);
    dg_quantize_reference.add(codes, x, y, count, z);
}

/* A byte's low half finds it in each of the table's 16 rows, and its high half chooses one. */
static void look_up(const uint8_t table[256], const uint8_t *row, int64_t count, uint8_t *out)
{
    typedef uint8_t bytes __attribute__((vector_size(sizeof(dg_ivec))));
    const int64_t step = sizeof(dg_ivec);

    for (; DG_LANES > 4 && count >= step; count -= step, row += step, out += step) {
        dg_ivec x = dg_ivec_load(row), low = x & 0x0f0f0f0f, y = {0};
#pragma GCC unroll 16
        for (int64_t high = 0; high < 16; high++)
            y |= dg_ivec_look_up(table + 16 * high, low) &
                 (dg_ivec)((bytes)(x ^ low) == (uint8_t)(16 * high));
        dg_ivec_store(out, y);
    }
    dg_quantize_reference.look_up(table, row, count, out);
}

/* Each code is first made an int8. */
static double sum(dg_linear_code code, const void *row, int64_t count)
{
    enum { BLOCK = 1 << 20 }; /* whose sums fit the lanes */
    const uint8_t *bytes = row, flip = code.dtype == DG_UINT8 ? 0x80 : 0;
    const int64_t step = sizeof(dg_ivec), whole = count - count % step;
    const dg_ivec ones = dg_ivec_broadcast(0x01010101);
    int64_t total = (flip - code.zero_point) * count, i = 0;

    while (i < whole) {
        dg_ivec sums = {0};
        for (int64_t end = dg_min(i + BLOCK, whole); i < end; i += step)
            sums = dg_ivec_dot(sums, ones, dg_ivec_load(bytes + i) ^ (ones * flip));
        for (int lane = 0; lane < DG_LANES; lane++)
            total += (int32_t)sums[lane];
    }
    for (; i < count; i++)
        total += (int8_t)(bytes[i] ^ flip);
    return (double)total * code.scale;
}

const dg_quantize_kernels DG_PER_ISA(dg_quantize_kernels) = {
    .smooth = smooth,
    .row = quantise_row,
    .mx = quantise_mx,
    .blocks = quantise_in_blocks,
    .range = range_of,
    .encode = encode,
    .decode = decode,
    .add = add,
    .look_up = look_up,
    .sum = sum,
};

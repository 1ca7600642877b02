/* Conversions between dtypes, in loops that the compiler vectorises. */
#include "kernels/move/convert.h"

#include "kernels/simd/loop.h"
#include "kernels/simd/vec.h"
#include "tensor/narrow.h"

#include <math.h>
#include <string.h>

// clang-format off
/* C's own conversion, of every element. */
#define CAST_ALL(to_type, from_type)    \
    DG_VECTORISE                        \
    for (int64_t i = 0; i < count; i++) \
        ((to_type *)out)[i] = (to_type)((const from_type *)in)[i]

/* To or from bool, which is read as a byte and may be any byte. */
#define TEST_ALL(to_type, from_type)    \
    DG_VECTORISE                        \
    for (int64_t i = 0; i < count; i++) \
        ((to_type *)out)[i] = ((const from_type *)in)[i] != 0
// clang-format on

DG_INLINE void widen_halves(bool is_f16, const uint16_t *in, float *out, int64_t count)
{
    int64_t i = 0;
    for (; i + DG_LANES <= count; i += DG_LANES)
        dg_vec_store(out + i, is_f16 ? dg_vec_load_f16(in + i) : dg_vec_load_bf16(in + i));
    for (; i < count; i++)
        out[i] = is_f16 ? dg_f16_to_float(in[i]) : dg_bf16_to_float(in[i]);
}

DG_INLINE void narrow_to_halves(bool is_f16, const float *in, uint16_t *out, int64_t count)
{
    int64_t i = 0;
    for (; i + DG_LANES <= count; i += DG_LANES) {
        if (is_f16)
            dg_vec_store_f16(out + i, dg_vec_load(in + i));
        else
            dg_vec_store_bf16(out + i, dg_vec_load(in + i));
    }
    for (; i < count; i++)
        out[i] = is_f16 ? dg_float_to_f16(in[i]) : dg_float_to_bf16(in[i]);
}

DG_INLINE void widen_bytes(dg_dtype dtype, const uint8_t *in, float *out, int64_t count)
{
    DG_VECTORISE
    for (int64_t i = 0; i < count; i++)
        out[i] = dg_widen(dtype, in[i]);
}

DG_INLINE void widen_nibbles(dg_dtype dtype, const uint8_t *in, float *out, int64_t count)
{
    DG_VECTORISE
    for (int64_t i = 0; i < count / 2; i++) {
        out[2 * i] = dg_widen(dtype, in[i] & 0xf);
        out[2 * i + 1] = dg_widen(dtype, in[i] >> 4);
    }
    if (count % 2 != 0)
        out[count - 1] = dg_widen(dtype, dg_load_nibble(in, count - 1));
}

DG_INLINE void narrow_to_bytes(dg_dtype dtype, const float *in, uint8_t *out, int64_t count)
{
    DG_VECTORISE
    for (int64_t i = 0; i < count; i++)
        out[i] = dg_narrow(dtype, in[i]);
}

/* Only AVX-512 and NEON convert int64, but most are small enough to be converted as int32. */
static void floats_from_int64(const int64_t *in, float *out, int64_t count)
{
#if defined(DG_SIMD_AVX2)
    enum { PIECE = 256 };
    for (; count >= PIECE; in += PIECE, out += PIECE, count -= PIECE) {
        uint64_t high_bits = 0;
#pragma omp simd reduction(| : high_bits)
        for (int i = 0; i < PIECE; i++)
            high_bits |= (uint64_t)in[i] - (uint64_t)INT32_MIN;
        if (high_bits > UINT32_MAX)
            break;
        DG_VECTORISE
        for (int i = 0; i < PIECE; i++)
            out[i] = (float)(int32_t)in[i];
    }
#endif
    CAST_ALL(float, int64_t);
}

static void to_float32(dg_dtype dtype, const void *in, void *out, int64_t count)
{
    switch (dtype) {
    case DG_FLOAT16:
        widen_halves(true, in, out, count);
        break;
    case DG_BFLOAT16:
        widen_halves(false, in, out, count);
        break;
    case DG_FLOAT8_E4M3FN:
        widen_bytes(DG_FLOAT8_E4M3FN, in, out, count);
        break;
    case DG_FLOAT8_E5M2:
        widen_bytes(DG_FLOAT8_E5M2, in, out, count);
        break;
    case DG_FLOAT8_E8M0:
        widen_bytes(DG_FLOAT8_E8M0, in, out, count);
        break;
    case DG_HIFLOAT8:
        widen_bytes(DG_HIFLOAT8, in, out, count);
        break;
    case DG_FLOAT4_E2M1:
        widen_nibbles(DG_FLOAT4_E2M1, in, out, count);
        break;
    case DG_INT4:
        widen_nibbles(DG_INT4, in, out, count);
        break;
    case DG_UINT4:
        widen_nibbles(DG_UINT4, in, out, count);
        break;
    case DG_FLOAT64:
        CAST_ALL(float, double);
        break;
    case DG_INT8:
        CAST_ALL(float, int8_t);
        break;
    case DG_UINT8:
        CAST_ALL(float, uint8_t);
        break;
    case DG_INT16:
        CAST_ALL(float, int16_t);
        break;
    case DG_UINT16:
        CAST_ALL(float, uint16_t);
        break;
    case DG_INT32:
        CAST_ALL(float, int32_t);
        break;
    case DG_UINT32:
        CAST_ALL(float, uint32_t);
        break;
    case DG_INT64:
        floats_from_int64(in, out, count);
        break;
    case DG_UINT64:
        CAST_ALL(float, uint64_t);
        break;
    default:
        TEST_ALL(float, uint8_t);
    }
}

/* Rounds towards zero and saturates. False, and then `out` is of no use, if any is NaN or needs
 * more than an int32. */
static bool truncate_to_words(const float *in, float lowest, float highest, int32_t *out,
                              int64_t count)
{
    typedef float floats __attribute__((vector_size(DG_LANES * sizeof(float))));
    typedef int32_t words __attribute__((vector_size(sizeof(floats))));

    for (int64_t i = 0; i < count; i += DG_LANES) {
        dg_vec x = dg_vec_load_upto(in + i, count - i, 0);
        floats lanes;

        x = dg_vec_min(dg_vec_broadcast(highest), dg_vec_max(dg_vec_broadcast(lowest), x));
        if (!dg_vec_all(dg_vec_lt(dg_vec_abs(x), dg_vec_broadcast(0x1p31F))))
            return false;
        memcpy(&lanes, &x, sizeof x);
        words whole = __builtin_convertvector(lanes, words);
        memcpy(out + i, &whole, sizeof whole);
    }
    return true;
}

static void store_words(int bits, const int32_t *in, void *out, int64_t count)
{
    if (bits == 8) {
        CAST_ALL(uint8_t, int32_t);
    } else if (bits == 16) {
        CAST_ALL(uint16_t, int32_t);
    } else if (bits == 32) {
        memcpy(out, in, (size_t)count * sizeof *in);
    } else {
        CAST_ALL(int64_t, int32_t);
    }
}

static void to_integers(dg_dtype dtype, const float *in, char *out, int64_t count)
{
    enum { PIECE = 1024 };
    int bits = dg_dtype_bits(dtype);
    bool is_signed = dg_dtype_in(dtype, DG_TYPES_SIGNED);
    float span = ldexpf(1, bits - is_signed);
    _Alignas(DG_CACHE_LINE) int32_t whole[PIECE];

    for (int64_t done = 0; done < count; done += PIECE, out += PIECE / 8 * bits) {
        int64_t length = dg_min(PIECE, count - done);
        if (truncate_to_words(in + done, is_signed ? -span : 0, span - 1, whole, length))
            store_words(bits, whole, out, length);
        else
            dg_convert_reference(DG_FLOAT32, in + done, dtype, out, length);
    }
}

static void from_float32(dg_dtype dtype, const void *in, void *out, int64_t count)
{
    switch (dtype) {
    case DG_FLOAT16:
        narrow_to_halves(true, in, out, count);
        break;
    case DG_BFLOAT16:
        narrow_to_halves(false, in, out, count);
        break;
    case DG_FLOAT8_E4M3FN:
        narrow_to_bytes(DG_FLOAT8_E4M3FN, in, out, count);
        break;
    case DG_FLOAT8_E5M2:
        narrow_to_bytes(DG_FLOAT8_E5M2, in, out, count);
        break;
    case DG_FLOAT64:
        CAST_ALL(double, float);
        break;
    case DG_BOOL:
        TEST_ALL(uint8_t, float);
        break;
    default:
        to_integers(dtype, in, out, count);
    }
}

static void to_int64(dg_dtype dtype, const void *in, void *out, int64_t count)
{
    switch (dtype) {
    case DG_INT8:
        CAST_ALL(int64_t, int8_t);
        break;
    case DG_UINT8:
        CAST_ALL(int64_t, uint8_t);
        break;
    case DG_INT16:
        CAST_ALL(int64_t, int16_t);
        break;
    case DG_UINT16:
        CAST_ALL(int64_t, uint16_t);
        break;
    case DG_INT32:
        CAST_ALL(int64_t, int32_t);
        break;
    case DG_UINT32:
        CAST_ALL(int64_t, uint32_t);
        break;
    case DG_UINT64:
        CAST_ALL(int64_t, uint64_t);
        break;
    default:
        TEST_ALL(int64_t, uint8_t);
    }
}

static void from_int64(dg_dtype dtype, const void *in, void *out, int64_t count)
{
    switch (dtype) {
    case DG_INT8:
    case DG_UINT8:
        CAST_ALL(uint8_t, int64_t);
        break;
    case DG_INT16:
    case DG_UINT16:
        CAST_ALL(uint16_t, int64_t);
        break;
    case DG_INT32:
    case DG_UINT32:
        CAST_ALL(uint32_t, int64_t);
        break;
    case DG_UINT64:
        CAST_ALL(uint64_t, int64_t);
        break;
    case DG_FLOAT64:
        CAST_ALL(double, int64_t);
        break;
    default:
        TEST_ALL(uint8_t, int64_t);
    }
}

const dg_convert_kernels DG_PER_ISA(dg_convert_kernels) = {
    .to_float32 = to_float32,
    .from_float32 = from_float32,
    .to_int64 = to_int64,
    .from_int64 = from_int64,
};

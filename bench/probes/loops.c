/* Loops that do nothing but multiply, or read memory. They are compiled once for each instruction
 * set, and bench/limits.py times them. Each returns a value, lest the compiler drop its work. */
#include "dougong/types.h"
#include "kernels/simd/vec_int.h"

/* Enough independent sums to hide the latency of a multiply-add, and few enough for the registers.
 */
enum { CHAINS = DG_VEC_REGISTERS * 3 / 4, STREAMS = 4 };

DG_API float DG_PER_EXTENSION(multiply_float32)(int64_t operations);
DG_API float DG_PER_EXTENSION(multiply_bfloat16)(int64_t operations);
DG_API float DG_PER_EXTENSION(multiply_int8)(int64_t operations);
DG_API float DG_PER_EXTENSION(multiply_int4)(int64_t operations);
DG_API float DG_PER_EXTENSION(read_floats)(const float *data, int64_t count, int64_t passes,
                                           int in_one);

/* In each loop, a sum is one of its own factors, so no product can leave the loop. */

#if defined(DG_SIMD_BF16)
enum { BFLOAT16_PRODUCTS = 2 }; /* that an instruction adds to each lane */
#else
enum { BFLOAT16_PRODUCTS = 1 };
#endif

DG_INLINE dg_vec step_floats(dg_vec sum, dg_vec factor, bool in_bfloat16)
{
    if (!in_bfloat16)
        return dg_vec_fma(sum, factor, factor);
#if defined(DG_SIMD_BF16)
    __asm__("vdpbf16ps %1, %0, %0" : "+v"(sum) : "v"(factor));
#endif
    return sum;
}

DG_INLINE float multiply_floats(int64_t operations, int64_t products)
{
    dg_vec factor = dg_vec_broadcast(1.0F / (float)operations);
    dg_vec sums[CHAINS];

    for (int i = 0; i < CHAINS; i++)
        sums[i] = dg_vec_broadcast((float)i);
    for (int64_t done = 0; done < operations; done += 2 * products * CHAINS * DG_LANES) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++)
            sums[i] = step_floats(sums[i], factor, products > 1);
    }
    for (int i = 1; i < CHAINS; i++)
        sums[0] = dg_vec_add(sums[0], sums[i]);
    return dg_vec_reduce_add(sums[0]);
}

float DG_PER_EXTENSION(multiply_float32)(int64_t operations)
{
    return multiply_floats(operations, 1);
}

float DG_PER_EXTENSION(multiply_bfloat16)(int64_t operations)
{
    return multiply_floats(operations, BFLOAT16_PRODUCTS);
}

#if defined(DG_SIMD_I8MM)
enum { INT8_PRODUCTS = 8 };

DG_INLINE dg_ivec step_int8(dg_ivec sum, dg_ivec weights)
{
    __asm__("smmla %0.4s, %1.16b, %0.16b" : "+w"(sum) : "w"(weights));
    return sum;
}
#else
enum { INT8_PRODUCTS = 4 };

DG_INLINE dg_ivec step_int8(dg_ivec sum, dg_ivec weights)
{
    return dg_ivec_dot(sum, weights, sum);
}
#endif

float DG_PER_EXTENSION(multiply_int8)(int64_t operations)
{
    dg_ivec weights = dg_ivec_broadcast((uint32_t)operations);
    dg_ivec sums[CHAINS];

    for (int i = 0; i < CHAINS; i++)
        sums[i] = dg_ivec_broadcast((uint32_t)i);
    for (int64_t done = 0; done < operations;
         done += (int64_t)2 * INT8_PRODUCTS * CHAINS * DG_LANES) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++)
            sums[i] = step_int8(sums[i], weights);
    }
    for (int i = 1; i < CHAINS; i++)
        sums[0] += sums[i];
    return dg_vec_reduce_add(dg_ivec_to_float(sums[0]));
}

/* Without a dot product instruction, x86 sums codes of fewer than 8 bits faster, in int16. */
float DG_PER_EXTENSION(multiply_int4)(int64_t operations)
{
    if (!DG_DOT_MAY_SATURATE)
        return DG_PER_EXTENSION(multiply_int8)(operations);

    dg_ivec weights = dg_ivec_broadcast((uint32_t)operations);
    dg_svec sums[CHAINS];

    for (int i = 0; i < CHAINS; i++)
        sums[i] = (dg_svec)dg_ivec_broadcast((uint32_t)i);
    for (int64_t done = 0; done < operations;
         done += (int64_t)2 * INT8_PRODUCTS * CHAINS * DG_LANES) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++)
            sums[i] = dg_svec_dot(sums[i], weights, (dg_ivec)sums[i]);
    }
    for (int i = 1; i < CHAINS; i++)
        sums[0] += sums[i];
    return dg_vec_reduce_add(dg_ivec_to_float(dg_svec_widen(sums[0])));
}

DG_INLINE float read_in_streams(const float *data, int64_t count, int64_t passes, int streams)
{
    const int64_t line = DG_CACHE_LINE / sizeof *data;
    int64_t length = count / streams / line * line;
    dg_vec sums[STREAMS] = {0};

    for (int64_t pass = 0; pass < passes; pass++) {
        for (int64_t i = 0; i < length; i += line) {
#pragma GCC unroll 4
            for (int stream = 0; stream < streams; stream++)
                sums[stream] = dg_vec_add(sums[stream], dg_vec_load(data + stream * length + i));
        }
    }
    for (int stream = 1; stream < STREAMS; stream++)
        sums[0] = dg_vec_add(sums[0], sums[stream]);
    return dg_vec_reduce_add(sums[0]);
}

/* Some cores keep more cache lines in flight with several streams, and others with one. */
float DG_PER_EXTENSION(read_floats)(const float *data, int64_t count, int64_t passes, int in_one)
{
    return in_one ? read_in_streams(data, count, passes, 1)
                  : read_in_streams(data, count, passes, STREAMS);
}

/* Loops that do nothing but multiply, or read memory. They are compiled once for each instruction
 * set, and bench/limits.py times them. Each returns a value, lest the compiler drop its work. */
#include "dougong/types.h"
#include "kernels/simd/vec_int.h"

/* Enough independent sums to hide the latency of a multiply-add, and few enough for 16 registers.
 */
enum { CHAINS = 12, STREAMS = 4 };

DG_API float DG_PER_EXTENSION(multiply_floats)(int64_t operations);
DG_API float DG_PER_EXTENSION(multiply_int8)(int64_t operations);
DG_API float DG_PER_EXTENSION(read_floats)(const float *data, int64_t count, int64_t passes,
                                           int in_one);

float DG_PER_EXTENSION(multiply_floats)(int64_t operations)
{
    dg_vec factor = dg_vec_broadcast(1.0F / (float)operations);
    dg_vec sums[CHAINS];

    for (int i = 0; i < CHAINS; i++)
        sums[i] = dg_vec_broadcast((float)i);
    for (int64_t done = 0; done < operations; done += (int64_t)2 * CHAINS * DG_LANES) {
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            sums[i] = dg_vec_fma(sums[i], factor, factor);
    }
    for (int i = 1; i < CHAINS; i++)
        sums[0] = dg_vec_add(sums[0], sums[i]);
    return dg_vec_reduce_add(sums[0]);
}

/* Each sum is multiplied by the weights in turn, so no product can leave the loop. */
float DG_PER_EXTENSION(multiply_int8)(int64_t operations)
{
    dg_ivec weights = dg_ivec_broadcast((uint32_t)operations);
    dg_ivec sums[CHAINS];

    for (int i = 0; i < CHAINS; i++)
        sums[i] = dg_ivec_broadcast((uint32_t)i);
    for (int64_t done = 0; done < operations; done += (int64_t)8 * CHAINS * DG_LANES) {
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            sums[i] = dg_ivec_dot(sums[i], weights, sums[i]);
    }
    for (int i = 1; i < CHAINS; i++)
        sums[0] += sums[i];
    return dg_vec_reduce_add(dg_ivec_to_float(sums[0]));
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

/* Random bits. */
#ifndef DG_BASE_RANDOM_H
#define DG_BASE_RANDOM_H

#include <stdint.h>

/* From the system, so different at every call. */
uint64_t dg_entropy(void);

/* SplitMix64: the stream is a counter, which is scrambled. */
static inline uint64_t dg_random_bits(uint64_t *stream)
{
    uint64_t x = *stream += 0x9e3779b97f4a7c15;

    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

/* A stream for each seed and position. */
static inline uint64_t dg_random_stream(uint64_t seed, uint64_t position)
{
    uint64_t state = dg_random_bits(&seed) + position;
    return dg_random_bits(&state);
}

#endif

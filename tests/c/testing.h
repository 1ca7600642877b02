/* What every C test needs: cmocka, seeded random numbers and a strict comparison of floats. */
#ifndef DG_TESTS_TESTING_H
#define DG_TESTS_TESTING_H

#include "base/util.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>

/* cmocka.h needs the headers above. */
#include <cmocka.h>

/* splitmix64 */
static inline uint64_t random_bits(uint64_t *seed)
{
    uint64_t bits = *seed += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

/* Both ends included. */
static inline int64_t random_int(uint64_t *seed, int64_t low, int64_t high)
{
    return low + (int64_t)(random_bits(seed) % (uint64_t)(high - low + 1));
}

/* Between -1 and 1. */
static inline float random_float(uint64_t *seed)
{
    return (float)(random_bits(seed) >> 40) * 0x1p-23F - 1;
}

/* The tolerance is absolute up to 1 and relative above. cmocka's own check accepts any NaN. */
static inline void assert_close(double actual, double expected, double tolerance)
{
    bool same = actual == expected || (isnan(actual) && isnan(expected));
    bool near =
        isfinite(expected) && fabs(actual - expected) <= tolerance * fmax(1, fabs(expected));
    if (!same && !near)
        fail_msg("got %.9g, expected %.9g", actual, expected);
}

#endif

/* Small helpers that every layer uses. */
#ifndef DG_BASE_UTIL_H
#define DG_BASE_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define DG_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define DG_PRINTF(format_index, first_argument) \
    __attribute__((format(printf, format_index, first_argument)))

/* For a function that is specialised by its constant arguments. */
#define DG_INLINE static inline __attribute__((always_inline))

enum { DG_CACHE_LINE = 64 };

static inline int64_t dg_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t dg_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t dg_ceil_div(int64_t a, int64_t b)
{
    return a / b + (a % b != 0);
}

/* For a and b >= 0. */
static inline int64_t dg_gcd(int64_t a, int64_t b)
{
    return b == 0 ? a : dg_gcd(b, a % b);
}

static inline int64_t dg_round_up(int64_t a, int64_t multiple)
{
    return dg_ceil_div(a, multiple) * multiple;
}

static inline double dg_mib(double bytes)
{
    return bytes / (1024.0 * 1024.0);
}

/* For searches that run for every node or step: most names differ in their first letter. */
static inline bool dg_same_name(const char *a, const char *b)
{
    return *a == *b && strcmp(a, b) == 0;
}

#endif

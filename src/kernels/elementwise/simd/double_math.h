/* dg_dvec: half as many doubles as a dg_vec has floats, but at least one. C's operators work on it.
 * Its functions serve float64, and the functions of float32 and integers that need more digits. */
#ifndef DG_KERNELS_ELEMENTWISE_SIMD_DOUBLE_MATH_H
#define DG_KERNELS_ELEMENTWISE_SIMD_DOUBLE_MATH_H

#include "kernels/simd/vec.h"

#include <math.h>
#include <string.h>

enum { DG_DOUBLE_LANES = DG_LANES > 1 ? DG_LANES / 2 : 1 };

typedef double dg_dvec __attribute__((vector_size(DG_DOUBLE_LANES * sizeof(double))));
/* The bits of one, or a mask. */
typedef uint64_t dg_dbits __attribute__((vector_size(sizeof(dg_dvec))));

/* ---- What each instruction set has ---- */

/* The first or second half of the lanes. */
DG_INLINE dg_dvec dg_dvec_widen(dg_vec x, bool second)
{
#if defined(DG_SIMD_AVX512)
    return _mm512_cvtps_pd(second ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
#elif defined(DG_SIMD_AVX2)
    return _mm256_cvtps_pd(second ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
#elif defined(DG_SIMD_NEON)
    return (dg_dvec)(second ? vcvt_high_f64_f32(x) : vcvt_f64_f32(vget_low_f32(x)));
#else
    (void)second;
    return (dg_dvec){x};
#endif
}

DG_INLINE dg_vec dg_dvec_narrow(dg_dvec first, dg_dvec second)
{
#if defined(DG_SIMD_AVX512)
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(first)),
                              _mm512_cvtpd_ps(second), 1);
#elif defined(DG_SIMD_AVX2)
    return _mm256_set_m128(_mm256_cvtpd_ps(second), _mm256_cvtpd_ps(first));
#elif defined(DG_SIMD_NEON)
    return vcvt_high_f32_f64(vcvt_f32_f64((float64x2_t)first), (float64x2_t)second);
#else
    (void)second;
    return (float)first[0];
#endif
}

/* Rounded once, except in the scalar set. */
DG_INLINE dg_dvec dg_dvec_fma(dg_dvec a, dg_dvec b, dg_dvec c)
{
#if defined(DG_SIMD_AVX512)
    return _mm512_fmadd_pd(a, b, c);
#elif defined(DG_SIMD_AVX2)
    return _mm256_fmadd_pd(a, b, c);
#elif defined(DG_SIMD_NEON)
    return (dg_dvec)vfmaq_f64((float64x2_t)c, (float64x2_t)a, (float64x2_t)b);
#else
    return a * b + c;
#endif
}

/* ---- Small steps ---- */

DG_INLINE dg_dvec dg_dvec_load(const double *from)
{
    dg_dvec x;
    memcpy(&x, from, sizeof x);
    return x;
}

DG_INLINE void dg_dvec_store(double *to, dg_dvec x)
{
    memcpy(to, &x, sizeof x);
}

DG_INLINE dg_dvec dg_dvec_of(double value)
{
    return value - (dg_dvec){0};
}

#define DG_SIGN_BIT (UINT64_C(1) << 63)
/* Below 2^51, adding this rounds a number to a whole one, which is then the low bits. */
#define DG_NO_FRACTION 0x1.8p52
/* `a` where the comparison holds. */
#define DG_DVEC_SELECT(comparison, a, b) dg_dvec_blend((dg_dbits)(comparison), a, b)

DG_INLINE dg_dvec dg_dvec_blend(dg_dbits mask, dg_dvec a, dg_dvec b)
{
    return (dg_dvec)((mask & (dg_dbits)a) | (~mask & (dg_dbits)b));
}

DG_INLINE dg_dvec dg_dvec_abs(dg_dvec x)
{
    return (dg_dvec)((dg_dbits)x & ~DG_SIGN_BIT);
}

DG_INLINE dg_dvec dg_dvec_copysign(dg_dvec magnitude, dg_dvec sign)
{
    return (dg_dvec)((dg_dbits)dg_dvec_abs(magnitude) | ((dg_dbits)sign & DG_SIGN_BIT));
}

/* These two are for whole numbers of a magnitude below 2^51. */
DG_INLINE dg_dvec dg_dvec_from_integers(dg_dbits x)
{
    return (dg_dvec)(x + (dg_dbits)dg_dvec_of(DG_NO_FRACTION)) - DG_NO_FRACTION;
}

DG_INLINE dg_dbits dg_dvec_to_integers(dg_dvec x)
{
    return (dg_dbits)(x + DG_NO_FRACTION) - (dg_dbits)dg_dvec_of(DG_NO_FRACTION);
}

DG_INLINE dg_dvec dg_dvec_round(dg_dvec x)
{
    return (x + DG_NO_FRACTION) - DG_NO_FRACTION;
}

/* For a whole n from -1022 to 1023. */
DG_INLINE dg_dvec dg_dvec_power_of_two(dg_dvec n)
{
    return (dg_dvec)((dg_dbits)(n + (DG_NO_FRACTION + 1023)) << 52);
}

DG_INLINE dg_dvec dg_dvec_polynomial(dg_dvec x, const double *terms, int count)
{
    dg_dvec sum = dg_dvec_of(terms[count - 1]);
#pragma GCC unroll 16
    for (int i = count - 2; i >= 0; i--)
        sum = dg_dvec_fma(sum, x, dg_dvec_of(terms[i]));
    return sum;
}

/* ---- Elementary functions, by their Taylor series ---- */

/* How many digits a series must give: enough to round to float32, or all of a double's. */
typedef enum dg_digits { DG_FOR_FLOATS, DG_FOR_DOUBLES } dg_digits;

/* ln 2 in two parts, the first so short that its products are exact. */
#define DG_LN2_HEAD 0x1.62e42feep-1
#define DG_LN2_TAIL 0x1.a39ef35793c76p-33

/* exp(x) is 2^whole * (1 + the result). */
DG_INLINE dg_dvec dg_dvec_split_exp(dg_dvec x, dg_digits digits, dg_dvec *whole)
{
    static const double terms[] = {1.0 / 2,        1.0 / 6,         1.0 / 24,
                                   1.0 / 120,      1.0 / 720,       1.0 / 5040,
                                   1.0 / 40320,    1.0 / 362880,    1.0 / 3628800,
                                   1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};

    *whole = dg_dvec_round(x * M_LOG2E);
    dg_dvec rest = dg_dvec_fma(*whole, dg_dvec_of(-DG_LN2_HEAD), x);
    rest = dg_dvec_fma(*whole, dg_dvec_of(-DG_LN2_TAIL), rest);

    int count = digits == DG_FOR_FLOATS ? 7 : DG_COUNT(terms);
    return dg_dvec_fma(rest * rest, dg_dvec_polynomial(rest, terms, count), rest);
}

/* For a positive normal x. It is split into a power of 2 and a factor near 1, whose logarithm is
 * the series of 2 atanh(u / (2 + u)). */
DG_INLINE dg_dvec dg_dvec_log_of_normal(dg_dvec x, dg_digits digits)
{
    static const double terms[] = {2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9,  2.0 / 11,
                                   2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21};
    const dg_dbits one = (dg_dbits)dg_dvec_of(1), least = (dg_dbits)dg_dvec_of(M_SQRT1_2);
    dg_dbits biased = ((dg_dbits)x + (one - least)) >> 52;
    dg_dvec power = dg_dvec_from_integers(biased - 1023);
    dg_dvec u = (dg_dvec)((dg_dbits)x + one - (biased << 52)) - 1;
    dg_dvec ratio = u / (2 + u), square = ratio * ratio;
    dg_dvec series =
        dg_dvec_polynomial(square, terms, digits == DG_FOR_FLOATS ? 6 : DG_COUNT(terms));

    /* Twice the ratio is u - ratio * u, in which u is exact. */
    dg_dvec rest = dg_dvec_fma(ratio, dg_dvec_fma(square, series, -u), u);
    return dg_dvec_fma(power, dg_dvec_of(DG_LN2_HEAD),
                       dg_dvec_fma(power, dg_dvec_of(DG_LN2_TAIL), rest));
}

/* Up to here, the half turns in x times the first part of pi make an exact double. */
#define DG_LARGEST_ANGLE 0x1p25F

/* sin(x + phase * pi) to float32's precision, for a phase of 0 or 1/2. */
DG_INLINE dg_dvec dg_dvec_sine(dg_dvec x, double phase)
{
    static const double terms[] = {1.0,          -1.0 / 6,        1.0 / 120,       -1.0 / 5040,
                                   1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800};
    dg_dvec shifted = dg_dvec_fma(x, dg_dvec_of(M_1_PI), dg_dvec_of(phase)) + DG_NO_FRACTION;
    dg_dvec turns = (shifted - DG_NO_FRACTION) - phase;
    dg_dvec rest = dg_dvec_fma(turns, dg_dvec_of(-0x1.921fb54p1), x);

    rest = dg_dvec_fma(turns, dg_dvec_of(-0x1.10b4611a62633p-29), rest);
    dg_dvec sine = rest * dg_dvec_polynomial(rest * rest, terms, DG_COUNT(terms));
    return (dg_dvec)((dg_dbits)sine ^ ((dg_dbits)shifted << 63));
}

/* What is left of x / y, with the sign of x or of y. The quotient times y must be exact. */
DG_INLINE dg_dvec dg_dvec_remainder(dg_dvec x, dg_dvec y, dg_dvec sign)
{
    dg_dvec rest = dg_dvec_fma(-dg_dvec_round(x / y), y, x);
    dg_dvec turned = rest + dg_dvec_copysign(y, sign);

    return dg_dvec_copysign(DG_DVEC_SELECT(rest * sign < 0, turned, rest), sign);
}

#endif

/* The functions that only elementwise.c needs, beyond those of vec_math.h. */
#ifndef DG_KERNELS_ELEMENTWISE_SIMD_ELEMENTWISE_MATH_H
#define DG_KERNELS_ELEMENTWISE_SIMD_ELEMENTWISE_MATH_H

#include "kernels/simd/vec_math.h"

/* Unlike dg_vec_min and dg_vec_max, these pass on a NaN from either side. */
DG_INLINE dg_vec smaller(dg_vec a, dg_vec b)
{
    return dg_vec_select(dg_vec_eq(a, a), dg_vec_min(a, b), a);
}

DG_INLINE dg_vec larger(dg_vec a, dg_vec b)
{
    return dg_vec_select(dg_vec_eq(a, a), dg_vec_max(a, b), a);
}

DG_INLINE dg_vec where_negative(dg_vec x, dg_vec replacement)
{
    return dg_vec_select(dg_vec_lt(x, dg_vec_zero()), replacement, x);
}

/* Ties go to the even number. From 2^23 on, a float has no room for a fraction. */
DG_INLINE dg_vec nearest_whole(dg_vec x)
{
    dg_vec limit = dg_vec_broadcast(0x1p23F);
    dg_vec whole = dg_vec_sub(dg_vec_add(dg_vec_abs(x), limit), limit);
    return dg_vec_select(dg_vec_lt(dg_vec_abs(x), limit), dg_vec_copysign(whole, x), x);
}

DG_INLINE dg_vec whole_below(dg_vec x)
{
    dg_vec whole = nearest_whole(x);
    return dg_vec_select(dg_vec_lt(x, whole), dg_vec_sub(whole, dg_vec_broadcast(1)), whole);
}

/* Near 0, where the subtraction would cancel, the Taylor series takes over. */
DG_INLINE dg_vec exp_minus_one(dg_vec x)
{
    static const float terms[] = {1.0F,       1.0F / 2,   1.0F / 6,    1.0F / 24,
                                  1.0F / 120, 1.0F / 720, 1.0F / 5040, 1.0F / 40320};
    dg_vec near_zero = dg_vec_mul(x, dg_vec_polynomial(x, terms, DG_COUNT(terms)));
    dg_vec far = dg_vec_sub(dg_vec_exp(x), dg_vec_broadcast(1));
    return dg_vec_select(dg_vec_lt(dg_vec_abs(x), dg_vec_broadcast(0.5F)), near_zero, far);
}

/* log(1 + u) for u from -1/2 to 1, as the series of 2 atanh(u / (2 + u)). */
DG_INLINE dg_vec log_one_plus(dg_vec u)
{
    static const float terms[] = {2.0F,     2.0F / 3,  2.0F / 5, 2.0F / 7,
                                  2.0F / 9, 2.0F / 11, 2.0F / 13};
    dg_vec ratio = dg_vec_div(u, dg_vec_add(u, dg_vec_broadcast(2)));
    return dg_vec_mul(ratio, dg_vec_polynomial(dg_vec_mul(ratio, ratio), terms, DG_COUNT(terms)));
}

/* It is split into a power of 2 and a factor from 3/4 to 3/2, so nothing cancels near 1. */
DG_INLINE dg_vec logarithm(dg_vec argument)
{
    dg_mask is_tiny = dg_vec_lt(argument, dg_vec_broadcast(0x1p-100F));
    dg_vec boost = dg_vec_select(is_tiny, dg_vec_broadcast(32), dg_vec_zero());
    dg_vec x = dg_vec_ldexp(dg_vec_abs(argument), boost);
    dg_vec one = dg_vec_broadcast(1);
    dg_vec power = dg_vec_add(dg_vec_exponent(dg_vec_mul(x, dg_vec_broadcast(2.0F / 3))), one);
    dg_vec rest = log_one_plus(dg_vec_sub(dg_vec_ldexp(x, dg_vec_neg(power)), one));
    dg_vec result = dg_vec_fma(dg_vec_sub(power, boost), dg_vec_broadcast((float)M_LN2), rest);

    dg_vec infinity = dg_vec_broadcast(INFINITY);
    result = dg_vec_select(dg_vec_lt(x, infinity), result, x);
    result = dg_vec_select(dg_vec_eq(x, dg_vec_zero()), dg_vec_neg(infinity), result);
    return dg_vec_select(dg_vec_lt(argument, dg_vec_zero()), dg_vec_broadcast(NAN), result);
}

/* log1p */
DG_INLINE dg_vec logarithm_of_successor(dg_vec x)
{
    dg_mask is_small = dg_vec_lt(dg_vec_abs(x), dg_vec_broadcast(0.5F));
    dg_vec far = logarithm(dg_vec_add(x, dg_vec_broadcast(1)));
    /* The series halves its argument on the way, which would round a subnormal one. */
    dg_mask is_tiny = dg_vec_lt(dg_vec_abs(x), dg_vec_broadcast(0x1p-25F));
    return dg_vec_select(is_tiny, x, dg_vec_select(is_small, log_one_plus(x), far));
}

/* Up to here, the half turns in x times the first part of pi make an exact double. */
#define LARGEST_ANGLE 0x1p25F

/* sin(x + phase * pi), for a phase of 0 or 1/2. Whole half turns are taken off in double precision,
 * so the angles of a long rotary table lose nothing. */
DG_INLINE float sine(float x, double phase)
{
    static const double terms[] = {1.0,          -1.0 / 6,        1.0 / 120,       -1.0 / 5040,
                                   1.0 / 362880, -1.0 / 39916800, 1.0 / 6227020800};
    const double no_fraction = 0x1.8p52;
    double whole = (x * M_1_PI + phase + no_fraction) - no_fraction;
    double odd = whole - 2 * ((whole * 0.5 + no_fraction) - no_fraction);
    double rest = (x - (whole - phase) * 0x1.921fb54p1) - (whole - phase) * 0x1.10b4611a62633p-29;
    double sum = 0;

#pragma GCC unroll 8
    for (int i = DG_COUNT(terms) - 1; i >= 0; i--)
        sum = sum * (rest * rest) + terms[i];
    return (float)(rest * (1 - 2 * fabs(odd)) * sum);
}

#endif

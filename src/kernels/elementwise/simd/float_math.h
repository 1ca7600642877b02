/* The functions that only floats.c needs, beyond those of vec_math.h. */
#ifndef DG_KERNELS_ELEMENTWISE_SIMD_FLOAT_MATH_H
#define DG_KERNELS_ELEMENTWISE_SIMD_FLOAT_MATH_H

#include "kernels/elementwise/simd/double_math.h"
#include "kernels/simd/vec_int.h"
#include "kernels/simd/vec_math.h"
#include "tensor/half.h"

#include <float.h>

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

DG_INLINE dg_vec sign_of(dg_vec x)
{
    dg_vec one = dg_vec_copysign(dg_vec_broadcast(1), x);
    return dg_vec_select(dg_vec_lt(dg_vec_zero(), dg_vec_abs(x)), one, dg_vec_abs(x));
}

DG_INLINE dg_vec shrink(dg_vec x, dg_vec bias, dg_vec limit)
{
    dg_vec lowered = dg_vec_select(dg_vec_lt(limit, x), dg_vec_sub(x, bias), dg_vec_zero());
    return dg_vec_select(dg_vec_lt(x, dg_vec_neg(limit)), dg_vec_add(x, bias), lowered);
}

DG_INLINE dg_vec half_power(dg_vec x)
{
    dg_mask is_lowest = dg_vec_eq(x, dg_vec_broadcast(-INFINITY));
    return dg_vec_abs(dg_vec_select(is_lowest, x, dg_vec_sqrt(x)));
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

/* x is split into a power of 2 and a factor near 1, so nothing cancels near 1. Of a positive normal
 * x, this is the factor's logarithm. */
DG_INLINE dg_vec split_log(dg_vec x, dg_vec *power)
{
    static const float terms[] = {-4.999999e-01F,  3.333395e-01F,   -2.500176e-01F,
                                  1.9962022e-01F,  -1.6570304e-01F, 1.4918347e-01F,
                                  -1.4309314e-01F, 8.7360434e-02F}; /* of (log(1 + u) - u) / u^2 */
    const uint32_t one = dg_float_bits(1), least = dg_float_bits((float)M_SQRT1_2);
    dg_ivec shifted = dg_ivec_of_floats(x) + (one - least);
    dg_vec u = dg_vec_sub(dg_ivec_as_floats((shifted & 0x7fffff) + least), dg_vec_broadcast(1));

    *power = dg_ivec_to_float((shifted >> 23) - 127);
    return dg_vec_fma(dg_vec_mul(u, u), dg_vec_polynomial(u, terms, DG_COUNT(terms)), u);
}

/* log(x) - boost * log(2) */
DG_INLINE dg_vec log_of_normal(dg_vec x, dg_vec boost)
{
    dg_vec power, rest = split_log(x, &power);
    return dg_vec_fma(dg_vec_sub(power, boost), dg_vec_broadcast((float)M_LN2), rest);
}

/* It gives a normal number the same bits. */
__attribute__((noinline, unused)) static dg_vec log_of_any(dg_vec x)
{
    dg_vec zero = dg_vec_zero(), infinity = dg_vec_broadcast(INFINITY);
    dg_vec boost =
        dg_vec_select(dg_vec_lt(x, dg_vec_broadcast(FLT_MIN)), dg_vec_broadcast(32), zero);
    dg_vec result = log_of_normal(dg_vec_ldexp_normal(x, boost), boost);

    result = dg_vec_select(dg_vec_lt(x, infinity), result, x);
    result = dg_vec_select(dg_vec_eq(x, zero), dg_vec_neg(infinity), result);
    return dg_vec_select(dg_vec_lt(x, zero), dg_vec_broadcast(NAN), result);
}

DG_INLINE dg_vec logarithm(dg_vec x)
{
    dg_vec normal = dg_vec_clamp(x, dg_vec_broadcast(FLT_MIN), dg_vec_broadcast(FLT_MAX));

    if (__builtin_expect(dg_vec_all(dg_vec_eq(x, normal)), true))
        return log_of_normal(x, dg_vec_zero());
    return log_of_any(x);
}

/* What rounding 1 + u loses is added back, to first order. */
DG_INLINE dg_vec log_of_one_plus_any(dg_vec u)
{
    dg_vec one = dg_vec_broadcast(1), sum = dg_vec_add(one, u);
    dg_vec lost = dg_vec_div(dg_vec_sub(u, dg_vec_sub(sum, one)), sum);
    dg_vec result = logarithm(sum);

    result = dg_vec_select(dg_vec_eq(lost, lost), dg_vec_add(result, lost), result);
    return dg_vec_select(dg_vec_eq(sum, one), u, result);
}

/* tanh(log(1 + g)) is n / (n + 2) for n = g (g + 2). Long before n overflows, that is 1. */
DG_INLINE dg_vec mish(dg_vec x)
{
    dg_vec two = dg_vec_broadcast(2);
    dg_vec growth = dg_vec_exp(dg_vec_min(dg_vec_broadcast(20), x));
    dg_vec n = dg_vec_mul(growth, dg_vec_add(growth, two));
    return dg_vec_mul(x, dg_vec_div(n, dg_vec_add(n, two)));
}

/* x + x^3 * p(x^2), as odd functions are near 0. */
DG_INLINE dg_vec odd_series(dg_vec x, dg_vec square, const float *terms, int count)
{
    return dg_vec_fma(dg_vec_mul(x, square), dg_vec_polynomial(square, terms, count), x);
}

/* ---- The inverses of the circular functions ---- */

/* turns * pi / 2 + angle, with the digits of pi that a float lacks. */
DG_INLINE dg_vec plus_right_angles(dg_vec turns, dg_vec angle)
{
    const float head = (float)M_PI_2;
    return dg_vec_fma(turns, dg_vec_broadcast(head),
                      dg_vec_fma(turns, dg_vec_broadcast((float)(M_PI_2 - head)), angle));
}

DG_INLINE dg_vec arctangent(dg_vec x)
{
    static const float terms[] = {-3.3333153e-01F, 1.9993773e-01F, -1.4211056e-01F, 1.06660046e-01F,
                                  -7.552214e-02F,  4.321185e-02F,  -1.6367923e-02F, 2.920691e-03F};
    dg_vec one = dg_vec_broadcast(1), size = dg_vec_abs(x);
    dg_mask is_steep = dg_vec_lt(one, size);
    dg_vec t = dg_vec_select(is_steep, dg_vec_div(one, size), size);
    dg_vec angle = odd_series(t, dg_vec_mul(t, t), terms, DG_COUNT(terms));

    return dg_vec_copysign(
        dg_vec_select(is_steep, plus_right_angles(one, dg_vec_neg(angle)), angle), x);
}

/* asin |x| up to 1/2. From there on, where that is steep, acos |x|. */
DG_INLINE dg_vec nearer_angle(dg_vec size, dg_mask is_steep)
{
    static const float terms[] = {1.6666754e-01F, 7.4952416e-02F, 4.54771e-02F, 2.41476e-02F,
                                  4.2218566e-02F};
    dg_vec half = dg_vec_broadcast(0.5F), of_half_angle = dg_vec_fma(size, dg_vec_neg(half), half);
    dg_vec square = dg_vec_select(is_steep, of_half_angle, dg_vec_mul(size, size));
    dg_vec sine = dg_vec_select(is_steep, dg_vec_sqrt(of_half_angle), size);
    dg_vec angle = odd_series(sine, square, terms, DG_COUNT(terms));

    return dg_vec_select(is_steep, dg_vec_add(angle, angle), angle);
}

DG_INLINE dg_vec arcsine(dg_vec x)
{
    dg_mask is_steep = dg_vec_lt(dg_vec_broadcast(0.5F), dg_vec_abs(x));
    dg_vec angle = nearer_angle(dg_vec_abs(x), is_steep);
    dg_vec complement = plus_right_angles(dg_vec_broadcast(1), dg_vec_neg(angle));

    return dg_vec_copysign(dg_vec_select(is_steep, complement, angle), x);
}

DG_INLINE dg_vec arccosine(dg_vec x)
{
    dg_mask is_steep = dg_vec_lt(dg_vec_broadcast(0.5F), dg_vec_abs(x));
    dg_vec angle = dg_vec_copysign(nearer_angle(dg_vec_abs(x), is_steep), x);
    dg_vec one = dg_vec_broadcast(1), from_end = dg_vec_sub(one, dg_vec_copysign(one, x));

    return plus_right_angles(dg_vec_select(is_steep, from_end, one),
                             dg_vec_select(is_steep, angle, dg_vec_neg(angle)));
}

/* ---- The hyperbolic functions ---- */

/* Up to these, exp(x) and the square of x are finite. */
#define LARGEST_EXPONENT 88.0F
#define LARGEST_ROOT 0x1p63F

/* (exp|x| + sign * exp(-|x|)) / 2 */
DG_INLINE dg_vec mean_of_exponentials(dg_vec x, float sign)
{
    dg_vec growth = dg_vec_exp(dg_vec_abs(x));
    return dg_vec_fma(growth, dg_vec_broadcast(0.5F),
                      dg_vec_div(dg_vec_broadcast(sign / 2), growth));
}

DG_INLINE dg_vec hyperbolic_sine(dg_vec x)
{
    static const float terms[] = {1.0F / 6, 1.0F / 120, 1.0F / 5040, 1.0F / 362880};
    dg_vec near_zero = odd_series(x, dg_vec_mul(x, x), terms, DG_COUNT(terms));

    return dg_vec_select(dg_vec_lt(dg_vec_abs(x), dg_vec_broadcast(1)), near_zero,
                         dg_vec_copysign(mean_of_exponentials(x, -1), x));
}

/* Each inverse is log(1 + u), for a u in which nothing cancels. */
DG_INLINE dg_vec area_sine(dg_vec x)
{
    dg_vec one = dg_vec_broadcast(1), square = dg_vec_mul(x, x);
    dg_vec rise = dg_vec_div(square, dg_vec_add(one, dg_vec_sqrt(dg_vec_add(one, square))));
    return dg_vec_copysign(log_of_one_plus_any(dg_vec_add(dg_vec_abs(x), rise)), x);
}

DG_INLINE dg_vec area_cosine(dg_vec x)
{
    dg_vec rise = dg_vec_sub(x, dg_vec_broadcast(1));
    dg_vec root = dg_vec_sqrt(dg_vec_fma(rise, rise, dg_vec_add(rise, rise)));
    return dg_vec_select(dg_vec_lt(rise, dg_vec_zero()), dg_vec_broadcast(NAN),
                         log_of_one_plus_any(dg_vec_add(rise, root)));
}

DG_INLINE dg_vec area_tangent(dg_vec x)
{
    dg_vec size = dg_vec_abs(x);
    dg_vec u = dg_vec_div(dg_vec_add(size, size), dg_vec_sub(dg_vec_broadcast(1), size));
    return dg_vec_copysign(dg_vec_mul(log_of_one_plus_any(u), dg_vec_broadcast(0.5F)), x);
}

/* ---- Through doubles ---- */

DG_INLINE dg_vec in_doubles(dg_dvec (*function)(dg_dvec x, dg_dvec y), dg_vec x, dg_vec y)
{
    return dg_dvec_narrow(function(dg_dvec_widen(x, false), dg_dvec_widen(y, false)),
                          function(dg_dvec_widen(x, true), dg_dvec_widen(y, true)));
}

/* Whole half turns are taken off in doubles, so the angles of a long rotary table lose nothing. */
DG_INLINE dg_vec sine(dg_vec x, double phase)
{
    return dg_dvec_narrow(dg_dvec_sine(dg_dvec_widen(x, false), phase),
                          dg_dvec_sine(dg_dvec_widen(x, true), phase));
}

DG_INLINE dg_dvec rest_like_dividend(dg_dvec x, dg_dvec y)
{
    return dg_dvec_remainder(x, y, x);
}

DG_INLINE dg_dvec rest_like_divisor(dg_dvec x, dg_dvec y)
{
    return dg_dvec_remainder(x, y, y);
}

/* Past the limit, a float has long overflowed or vanished. */
DG_INLINE dg_dvec power_of_positive(dg_dvec x, dg_dvec y)
{
    const dg_dvec limit = dg_dvec_of(200);
    dg_dvec exponent = y * dg_dvec_log_of_normal(x, DG_FOR_FLOATS), whole;

    exponent =
        DG_DVEC_SELECT(dg_dvec_abs(exponent) < limit, exponent, dg_dvec_copysign(limit, exponent));
    dg_dvec rest = dg_dvec_split_exp(exponent, DG_FOR_FLOATS, &whole);
    return (1 + rest) * dg_dvec_power_of_two(whole);
}

/* For finite x and y. */
DG_INLINE dg_vec power(dg_vec x, dg_vec y)
{
    dg_vec zero = dg_vec_zero(), half = dg_vec_mul(y, dg_vec_broadcast(0.5F));
    dg_vec of_zero = dg_vec_select(dg_vec_lt(y, zero), dg_vec_broadcast(INFINITY), zero);
    dg_vec size = in_doubles(power_of_positive, dg_vec_abs(x), y);

    of_zero = dg_vec_select(dg_vec_eq(y, zero), dg_vec_broadcast(1), of_zero);
    size = dg_vec_select(dg_vec_eq(x, zero), of_zero, size);

    dg_vec by_whole =
        dg_vec_select(dg_vec_eq(nearest_whole(half), half), size, dg_vec_copysign(size, x));
    dg_vec by_fraction = dg_vec_select(dg_vec_lt(x, zero), dg_vec_broadcast(NAN), size);
    return dg_vec_select(dg_vec_eq(nearest_whole(y), y), by_whole, by_fraction);
}

#endif

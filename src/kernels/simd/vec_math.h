/* Elementary functions on dg_vec. NaN gives NaN, and an infinity gives what the defining formula
 * gives. The polynomials are weighted minimax fits, with the constant term first. */
#ifndef DG_KERNELS_SIMD_VEC_MATH_H
#define DG_KERNELS_SIMD_VEC_MATH_H

#include "kernels/simd/vec.h"

#include <math.h>

DG_INLINE dg_vec dg_vec_polynomial(dg_vec x, const float *terms, int count)
{
    dg_vec sum = dg_vec_broadcast(terms[count - 1]);
#pragma GCC unroll 16
    for (int i = count - 2; i >= 0; i--)
        sum = dg_vec_fma(sum, x, dg_vec_broadcast(terms[i]));
    return sum;
}

/* The whole number nearest to x * factor, which must be below 2^22 in magnitude. */
DG_INLINE dg_vec dg_vec_round_product(dg_vec x, float factor)
{
    dg_vec no_fraction = dg_vec_broadcast(0x1.8p23F);
    return dg_vec_sub(dg_vec_fma(x, dg_vec_broadcast(factor), no_fraction), no_fraction);
}

/* For a fraction from -1/2 to 1/2. */
DG_INLINE dg_vec dg_vec_exp2_fraction(dg_vec fraction)
{
    static const float terms[] = {1.0F,          6.931472e-01F, 2.4022648e-01F, 5.5503596e-02F,
                                  9.618499e-03F, 1.339097e-03F, 1.532931e-04F};
    return dg_vec_polynomial(fraction, terms, DG_COUNT(terms));
}

/* 2^(whole + fraction) */
DG_INLINE dg_vec dg_vec_exp2_parts(dg_vec whole, dg_vec fraction)
{
    return dg_vec_ldexp(dg_vec_exp2_fraction(fraction), whole);
}

/* (exp(r) - 1 - r) / r^2, for r within ln 2 / 2 of 0. */
DG_INLINE dg_vec dg_vec_exp_curvature(dg_vec r)
{
    static const float terms[] = {4.9999997e-01F, 1.6666543e-01F, 4.16672e-02F, 8.36658e-03F,
                                  1.388251e-03F};
    return dg_vec_polynomial(r, terms, DG_COUNT(terms));
}

DG_INLINE dg_vec dg_vec_exp(dg_vec x)
{
    dg_vec zero = dg_vec_zero(), one = dg_vec_broadcast(1.0F);
    dg_mask vanishes = dg_vec_lt(x, dg_vec_broadcast(-104.0F));
    x = dg_vec_min(dg_vec_broadcast(89.0F), x);

    /* ln 2 is taken in two parts, the first so short that its product is exact. */
    dg_vec whole = dg_vec_round_product(x, (float)M_LOG2E);
    dg_vec r = dg_vec_fma(whole, dg_vec_broadcast(-0x1.62e4p-1F), x);
    r = dg_vec_fma(whole, dg_vec_broadcast((float)(0x1.62e4p-1 - M_LN2)), r);
    dg_vec near_one = dg_vec_fma(dg_vec_fma(dg_vec_exp_curvature(r), r, one), r, one);

    /* Lanes that round to 0, such as masked scores, are kept out: underflow is slow on x86. */
    return dg_vec_ldexp(dg_vec_select(vanishes, zero, near_one),
                        dg_vec_select(vanishes, zero, whole));
}

/* The chance that a standard normal variable exceeds t >= 0 takes two long chains of steps. A
 * caller with several vectors does well to take the first for all of them, and then the second. */
DG_INLINE dg_vec dg_vec_log2_normal_tail(dg_vec t)
{
    static const float terms[] = {-1.0F,           -1.1511092e+00F, -4.5916697e-01F,
                                  -5.263362e-02F,  7.2734896e-03F,  -3.0352589e-04F,
                                  -1.1560954e-04F, 2.429725e-05F,   -1.5630611e-06F};
    return dg_vec_polynomial(dg_vec_min(dg_vec_broadcast(6.0F), t), terms, DG_COUNT(terms));
}

/* Within 6e-8. It is 0 past 6. */
DG_INLINE dg_vec dg_vec_normal_tail(dg_vec t, dg_vec log2_tail)
{
    dg_vec whole = dg_vec_round_product(log2_tail, 1.0F);
    dg_vec tail = dg_vec_ldexp_normal(dg_vec_exp2_fraction(dg_vec_sub(log2_tail, whole)), whole);
    return dg_vec_select(dg_vec_lt(dg_vec_broadcast(6.0F), t), dg_vec_zero(), tail);
}

DG_INLINE dg_vec dg_vec_erf(dg_vec x)
{
    static const float near[] = {
        1.2837917e-01F, -3.761263e-01F,  1.1283618e-01F, -2.6855126e-02F,
        5.190734e-03F,  -8.0307614e-04F, 7.920368e-05F}; /* of erf(t) / t - 1, in t^2 */
    static const float far[] = {
        -2.6684167e+00F, -3.8072124e+00F, -1.2165194e+00F,
        -5.9187878e-02F, 1.302177e-02F,   -1.6597045e-03F}; /* of log2(1 - erf(t)), in t - 1 */
    dg_vec one = dg_vec_broadcast(1.0F);
    dg_vec t = dg_vec_min(dg_vec_broadcast(4.0F), dg_vec_abs(x));
    dg_vec small = dg_vec_fma(t, dg_vec_polynomial(dg_vec_mul(t, t), near, DG_COUNT(near)), t);
    dg_vec power = dg_vec_polynomial(dg_vec_sub(t, one), far, DG_COUNT(far));
    dg_vec whole = dg_vec_round_product(power, 1.0F);
    dg_vec tail = dg_vec_ldexp_normal(dg_vec_exp2_fraction(dg_vec_sub(power, whole)), whole);
    return dg_vec_copysign(dg_vec_select(dg_vec_lt(t, one), small, dg_vec_sub(one, tail)), x);
}

/* It is g / (g + 2) for g = exp(2|x|) - 1, whose series is kept apart from its 1. */
DG_INLINE dg_vec dg_vec_tanh(dg_vec x)
{
    dg_vec one = dg_vec_broadcast(1.0F);
    dg_vec t = dg_vec_min(dg_vec_broadcast(20.0F), dg_vec_abs(dg_vec_add(x, x)));
    dg_vec whole = dg_vec_round_product(t, (float)M_LOG2E);
    dg_vec r = dg_vec_fma(whole, dg_vec_broadcast((float)-M_LN2), t);
    dg_vec series = dg_vec_fma(dg_vec_mul(r, r), dg_vec_exp_curvature(r), r);
    dg_vec scale = dg_vec_ldexp_normal(one, whole);
    dg_vec growth = dg_vec_fma(scale, series, dg_vec_sub(scale, one));
    return dg_vec_copysign(dg_vec_div(growth, dg_vec_add(growth, dg_vec_broadcast(2.0F))), x);
}

DG_INLINE dg_vec dg_vec_sigmoid(dg_vec x)
{
    dg_vec one = dg_vec_broadcast(1.0F);
    dg_vec decay = dg_vec_exp(dg_vec_neg(dg_vec_abs(x)));
    dg_vec numerator = dg_vec_select(dg_vec_lt(x, dg_vec_zero()), decay, one);
    return dg_vec_div(numerator, dg_vec_add(one, decay));
}

DG_INLINE dg_vec dg_vec_relu(dg_vec x)
{
    return dg_vec_max(dg_vec_zero(), x);
}

DG_INLINE dg_vec dg_vec_swish(dg_vec x, dg_vec slope)
{
    return dg_vec_mul(x, dg_vec_sigmoid(dg_vec_mul(slope, x)));
}

DG_INLINE dg_vec dg_vec_leaky_relu(dg_vec x, dg_vec slope)
{
    return dg_vec_select(dg_vec_lt(x, dg_vec_zero()), dg_vec_mul(slope, x), x);
}

DG_INLINE dg_vec dg_vec_clamp(dg_vec x, dg_vec low, dg_vec high)
{
    return dg_vec_min(high, dg_vec_max(low, x));
}

DG_INLINE dg_vec dg_vec_unit_ramp(dg_vec x, dg_vec slope, dg_vec offset)
{
    return dg_vec_clamp(dg_vec_fma(x, slope, offset), dg_vec_zero(), dg_vec_broadcast(1));
}

DG_INLINE dg_vec dg_vec_hard_swish(dg_vec x)
{
    return dg_vec_mul(x, dg_vec_unit_ramp(x, dg_vec_broadcast(1.0F / 6), dg_vec_broadcast(0.5F)));
}

/* Below -1, where the result fades to 0, the error of both forms of GELU is absolute. */
DG_INLINE dg_vec dg_vec_finish_gelu(dg_vec x, dg_vec log2_tail)
{
    dg_vec tail = dg_vec_normal_tail(dg_vec_abs(x), log2_tail);
    dg_vec rest = dg_vec_sub(dg_vec_broadcast(1.0F), tail);
    return dg_vec_mul(x, dg_vec_select(dg_vec_lt(x, dg_vec_zero()), tail, rest));
}

DG_INLINE dg_vec dg_vec_gelu(dg_vec x)
{
    return dg_vec_finish_gelu(x, dg_vec_log2_normal_tail(dg_vec_abs(x)));
}

DG_INLINE dg_vec dg_vec_gelu_tanh(dg_vec x)
{
    /* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel. */
    const double slope = M_2_SQRTPI * M_SQRT2;
    dg_vec factor = dg_vec_fma(dg_vec_mul(x, x), dg_vec_broadcast((float)(slope * 0.044715)),
                               dg_vec_broadcast((float)slope));
    return dg_vec_mul(x, dg_vec_sigmoid(dg_vec_mul(x, factor)));
}

#endif

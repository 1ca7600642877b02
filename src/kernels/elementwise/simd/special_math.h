/* The functions of ops/elementwise/special.c, in float32. */
#ifndef DG_KERNELS_ELEMENTWISE_SIMD_SPECIAL_MATH_H
#define DG_KERNELS_ELEMENTWISE_SIMD_SPECIAL_MATH_H

#include "kernels/elementwise/simd/float_math.h"

DG_INLINE dg_vec power_of_two(dg_vec x)
{
    dg_vec bounded = dg_vec_clamp(x, dg_vec_broadcast(-160), dg_vec_broadcast(130));
    dg_vec whole = dg_vec_round_product(bounded, 1.0F);
    return dg_vec_exp2_parts(whole, dg_vec_sub(bounded, whole));
}

/* `of_two` is the logarithm of 2. Its head times a power is exact, so a power of the base gives a
 * whole number. */
DG_INLINE dg_vec log_in_base(dg_vec x, double of_two)
{
    const float head = (float)((int)(of_two * 4096) / 4096.0);
    dg_vec factor = dg_vec_broadcast((float)(of_two * M_LOG2E)), power;
    dg_vec normal = dg_vec_clamp(x, dg_vec_broadcast(FLT_MIN), dg_vec_broadcast(FLT_MAX));
    dg_vec rest = split_log(x, &power);
    dg_vec tail =
        dg_vec_fma(rest, factor, dg_vec_mul(power, dg_vec_broadcast((float)(of_two - head))));
    dg_vec result = dg_vec_fma(power, dg_vec_broadcast(head), tail);

    if (__builtin_expect(dg_vec_all(dg_vec_eq(x, normal)), true))
        return result;
    return dg_vec_select(dg_vec_eq(x, normal), result, dg_vec_mul(log_of_any(x), factor));
}

/* erfc(x) is t * exp(-x^2) * p(t), for t = 2 / (2 + x). What the square loses is put back. That
 * is found from a head of 12 bits, whose square is exact even without an FMA. */
DG_INLINE dg_vec complementary_erf(dg_vec x)
{
    static const float terms[] = {5.1079136e-01F,  6.8716097e-01F, 5.5894524e-01F, 1.457419e-01F,
                                  -1.7210582e-01F, -1.02888e-01F,  9.841077e-02F,  4.5237213e-02F,
                                  -7.186019e-02F,  1.823564e-02F}; /* in t - 1/2 */
    dg_vec two = dg_vec_broadcast(2), size = dg_vec_min(dg_vec_broadcast(10.2F), dg_vec_abs(x));
    dg_vec t = dg_vec_div(two, dg_vec_add(two, size)), square = dg_vec_mul(size, size);
    dg_vec head = dg_vec_mul(dg_vec_round_product(size, 0x1p8F), dg_vec_broadcast(0x1p-8F));
    dg_vec lost = dg_vec_fma(dg_vec_sub(head, size), dg_vec_add(head, size),
                             dg_vec_fma(dg_vec_neg(head), head, square));
    dg_vec scaled = dg_vec_mul(
        t, dg_vec_polynomial(dg_vec_sub(t, dg_vec_broadcast(0.5F)), terms, DG_COUNT(terms)));
    dg_vec tail = dg_vec_mul(dg_vec_fma(scaled, lost, scaled), dg_vec_exp(dg_vec_neg(square)));

    return dg_vec_select(dg_vec_lt(x, dg_vec_zero()), dg_vec_sub(two, tail), tail);
}

/* After Giles: erfinv(x) / x is smooth in w = -log(1 - x^2), and further out in its root. */
DG_INLINE dg_vec inverse_erf(dg_vec x)
{
    static const float near[] = {1.5014094e+00F, 2.4664028e-01F, -4.177393e-03F,  -1.2527264e-03F,
                                 2.1834939e-04F, -4.97242e-06F,  -3.4639852e-06F, 4.6813136e-07F,
                                 2.3335968e-08F, -8.931926e-09F}; /* in w - 2.5 */
    static const float far[] = {2.8329768e+00F,  1.001675e+00F,   9.44545e-03F,   -7.6377755e-03F,
                                5.685347e-03F,   -3.5945892e-03F, 1.4898407e-03F, -6.2963125e-05F,
                                -3.1371918e-04F, 1.2039233e-04F}; /* in sqrt(w) - 3 */
    dg_vec one = dg_vec_broadcast(1);
    dg_vec w = dg_vec_neg(logarithm(dg_vec_mul(dg_vec_sub(one, x), dg_vec_add(one, x))));
    dg_vec inner = dg_vec_polynomial(dg_vec_sub(w, dg_vec_broadcast(2.5F)), near, DG_COUNT(near));
    dg_vec outer =
        dg_vec_polynomial(dg_vec_sub(dg_vec_sqrt(w), dg_vec_broadcast(3)), far, DG_COUNT(far));

    return dg_vec_mul(x, dg_vec_select(dg_vec_lt(w, dg_vec_broadcast(5)), inner, outer));
}

/* Unless y / x is NaN. */
DG_INLINE dg_vec angle_of_point(dg_vec y, dg_vec x)
{
    dg_vec one = dg_vec_broadcast(1), side = dg_vec_copysign(one, x);
    dg_vec angle = dg_vec_mul(arctangent(dg_vec_abs(dg_vec_div(y, x))), side);
    return dg_vec_copysign(plus_right_angles(dg_vec_sub(one, side), angle), y);
}

/* ---- The gamma function, in doubles. A negative x is reflected, with its distance from a whole
 * number. Then it is raised by STEPS_UP, from where the asymptotic series holds. ---- */

enum { STEPS_UP = 8 };
#define LARGEST_GAMMA_ARGUMENT 0x1p100F

/* NaN at a pole, and else x. */
DG_INLINE dg_vec unless_pole(dg_vec x)
{
    dg_vec distance = dg_vec_abs(dg_vec_sub(x, nearest_whole(x)));
    dg_mask is_pole = dg_vec_le(dg_vec_max(x, distance), dg_vec_zero());
    return dg_vec_select(is_pole, dg_vec_broadcast(NAN), x);
}

DG_INLINE dg_dvec log_gamma_in_doubles(dg_dvec x, dg_dvec fraction)
{
    static const double terms[] = {1.0 / 12,   -1.0 / 360,      1.0 / 1260, -1.0 / 1680,
                                   1.0 / 1188, -691.0 / 360360, 1.0 / 156};
    dg_dvec z = DG_DVEC_SELECT(x < 0, 1 - x, x), product = z;

    for (int i = 1; i < STEPS_UP; i++)
        product *= z + (double)i;
    z += (double)STEPS_UP;

    dg_dvec sine = dg_dvec_abs(dg_dvec_sine(fraction * M_PI, 0)), inverse = 1 / z;
    dg_dvec stirling = (z - 0.5) * dg_dvec_log_of_normal(z, DG_FOR_DOUBLES) - z +
                       0.91893853320467274 + /* log(2 pi) / 2 */
                       inverse * dg_dvec_polynomial(inverse * inverse, terms, DG_COUNT(terms));
    product = DG_DVEC_SELECT(x < 0, product * M_PI / sine, product);

    dg_dvec result = stirling - dg_dvec_log_of_normal(product, DG_FOR_DOUBLES);
    result = DG_DVEC_SELECT((x - 1) * (x - 2) == 0, dg_dvec_of(0), result);
    return DG_DVEC_SELECT(x < 0, -result, result);
}

DG_INLINE dg_vec log_gamma(dg_vec x)
{
    return in_doubles(log_gamma_in_doubles, x, dg_vec_sub(x, nearest_whole(x)));
}

#endif

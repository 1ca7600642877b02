/* Kernels in float64, for the common functions. */
#include "kernels/elementwise/simd/double_math.h"
#include "kernels/elementwise/simd/lines.h"

#include <float.h>

/* ---- Loops that the compiler vectorises ---- */

/* As arguments, both sides are loaded whatever the condition, which a vector loop needs. */
DG_INLINE double pick(bool condition, double a, double b)
{
    return condition ? a : b;
}

#define ARITHMETIC(name, element) DG_LINE_KERNEL(name, double, double, double, element)

// clang-format off
ARITHMETIC(abs_f64, fabs(x[i]))
ARITHMETIC(neg_f64, -x[i])
ARITHMETIC(sqrt_f64, sqrt(x[i]))
ARITHMETIC(reciprocal_f64, 1 / x[i])
ARITHMETIC(cube_f64, x[i] * x[i] * x[i])
ARITHMETIC(relu_f64, pick(x[i] < 0, 0, x[i]))
ARITHMETIC(add_f64, x[i] + y[i])
ARITHMETIC(sub_f64, x[i] - y[i])
ARITHMETIC(mul_f64, x[i] * y[i])
ARITHMETIC(div_f64, x[i] / y[i])
DG_LINE_KERNEL(select_f64, double, uint8_t, double, pick(x[i], y[i], z[i]))
DG_TESTS(f64, double)
// clang-format on

/* ---- Functions of vectors ---- */

DG_INLINE dg_dvec at_most(dg_dvec x, double limit)
{
    return DG_DVEC_SELECT(x > limit, dg_dvec_of(limit), x);
}

/* The power of 2 is applied in two halves, so that it may overflow or be subnormal. */
DG_INLINE dg_dvec exponential(dg_dvec x)
{
    dg_dbits vanishes = (dg_dbits)(x < -746); /* such lanes are kept out: underflow is slow */
    dg_dvec whole;
    dg_dvec near_one = 1 + dg_dvec_split_exp((dg_dvec)((dg_dbits)at_most(x, 710) & ~vanishes),
                                             DG_FOR_DOUBLES, &whole);
    dg_dvec half = dg_dvec_round(whole * 0.5);
    dg_dvec result = near_one * dg_dvec_power_of_two(half) * dg_dvec_power_of_two(whole - half);

    return (dg_dvec)((dg_dbits)result & ~vanishes);
}

DG_INLINE dg_dvec logarithm(dg_dvec x)
{
    dg_dbits is_tiny = (dg_dbits)(x < DBL_MIN);
    dg_dvec result = dg_dvec_log_of_normal(
        x * dg_dvec_blend(is_tiny, dg_dvec_of(0x1p64), dg_dvec_of(1)), DG_FOR_DOUBLES);

    result -= dg_dvec_blend(is_tiny, dg_dvec_of(64 * M_LN2), dg_dvec_of(0));
    result = DG_DVEC_SELECT(x <= DBL_MAX, result, x);
    result = DG_DVEC_SELECT(x == 0, dg_dvec_of(-INFINITY), result);
    return DG_DVEC_SELECT(x < 0, dg_dvec_of(NAN), result);
}

/* It is g / (g + 2), for g = exp(2|x|) - 1. */
DG_INLINE dg_dvec hyperbolic_tangent(dg_dvec x)
{
    dg_dvec whole;
    dg_dvec rest = dg_dvec_split_exp(2 * at_most(dg_dvec_abs(x), 20), DG_FOR_DOUBLES, &whole);
    dg_dvec scale = dg_dvec_power_of_two(whole);
    dg_dvec growth = dg_dvec_fma(scale, rest, scale - 1);

    return dg_dvec_copysign(growth / (growth + 2), x);
}

DG_INLINE dg_dvec sigmoid(dg_dvec x)
{
    dg_dvec decay = exponential(-dg_dvec_abs(x));
    return DG_DVEC_SELECT(x < 0, decay, dg_dvec_of(1)) / (1 + decay);
}

/* These pass on a NaN from either side. */
DG_INLINE dg_dvec smaller(dg_dvec a, dg_dvec b)
{
    return DG_DVEC_SELECT(a != a, a, DG_DVEC_SELECT(a < b, a, b));
}

DG_INLINE dg_dvec larger(dg_dvec a, dg_dvec b)
{
    return DG_DVEC_SELECT(a != a, a, DG_DVEC_SELECT(a > b, a, b));
}

/* A kernel whose lanes are an expression of X, Y and Z. */
#define KERNEL(name, expression)                                                                  \
    static void name(const dg_block *block)                                                       \
    {                                                                                             \
        const dg_block own = *block; /* a copy, which no store can change */                      \
        for (int64_t i = 0; i < dg_in_whole_lines(&own); i += DG_DOUBLE_LANES)                    \
            dg_dvec_store((double *)own.out + i, expression);                                     \
        DG_PER_ISA(dg_finish_lines)(name, block, sizeof(double), sizeof(double), sizeof(double)); \
    }
#define X dg_dvec_load((const double *)own.in[0] + i)
#define Y dg_dvec_load((const double *)own.in[1] + i)
#define Z dg_dvec_load((const double *)own.in[2] + i)

// clang-format off
KERNEL(exp_f64, exponential(X))
KERNEL(log_f64, logarithm(X))
KERNEL(tanh_f64, hyperbolic_tangent(X))
KERNEL(sigmoid_f64, sigmoid(X))
KERNEL(min_f64, smaller(X, Y))
KERNEL(max_f64, larger(X, Y))
KERNEL(clip_f64, smaller(larger(X, Y), Z))
// clang-format on

dg_block_fn *const DG_PER_ISA(dg_float64_kernels)[DG_N_FUNCTIONS] = {
    [DG_FN_ABS] = abs_f64,   [DG_FN_NEG] = neg_f64,
    [DG_FN_SQRT] = sqrt_f64, [DG_FN_RECIPROCAL] = reciprocal_f64,
    [DG_FN_CUBE] = cube_f64, [DG_FN_EXP] = exp_f64,
    [DG_FN_LOG] = log_f64,   [DG_FN_TANH] = tanh_f64,
    [DG_FN_RELU] = relu_f64, [DG_FN_SIGMOID] = sigmoid_f64,
    [DG_FN_ADD] = add_f64,   [DG_FN_SUB] = sub_f64,
    [DG_FN_MUL] = mul_f64,   [DG_FN_DIV] = div_f64,
    [DG_FN_MIN] = min_f64,   [DG_FN_MAX] = max_f64,
    [DG_FN_CLIP] = clip_f64, [DG_FN_SELECT] = select_f64,
    DG_TEST_ENTRIES(f64),
};

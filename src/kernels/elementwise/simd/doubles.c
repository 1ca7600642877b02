/* Kernels in float64, for the common functions. */
#include "kernels/elementwise/simd/double_math.h"
#include "kernels/elementwise/simd/lines.h"

#include <float.h>

/* ---- Arithmetic ---- */

/* As arguments, both sides are loaded whatever the condition, which a vector loop needs. */
DG_INLINE double pick(bool condition, double a, double b)
{
    return condition ? a : b;
}

/* These pass on a NaN from either side. */
DG_INLINE double smaller(double a, double b)
{
    return pick((a < b) | (a != a), a, b);
}

DG_INLINE double larger(double a, double b)
{
    return pick((a > b) | (a != a), a, b);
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
ARITHMETIC(min_f64, smaller(x[i], y[i]))
ARITHMETIC(max_f64, larger(x[i], y[i]))
ARITHMETIC(clip_f64, smaller(larger(x[i], y[i]), z[i]))
DG_LINE_KERNEL(select_f64, double, uint8_t, double, pick(x[i], y[i], z[i]))
DG_TESTS(f64, double)
// clang-format on

/* ---- Elementary functions ---- */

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

DG_INLINE void map_doubles(dg_block_fn *kernel, const dg_block *block, dg_dvec (*function)(dg_dvec))
{
    const double *in = block->in[0];
    double *out = block->out;

    for (int64_t i = 0, count = dg_in_whole_lines(block); i < count; i += DG_DOUBLE_LANES) {
        dg_dvec x;
        memcpy(&x, in + i, sizeof x);
        x = function(x);
        memcpy(out + i, &x, sizeof x);
    }
    DG_PER_ISA(dg_finish_lines)(kernel, block, sizeof *out, sizeof *in, 0);
}

static void exp_f64(const dg_block *block)
{
    map_doubles(exp_f64, block, exponential);
}

static void log_f64(const dg_block *block)
{
    map_doubles(log_f64, block, logarithm);
}

static void tanh_f64(const dg_block *block)
{
    map_doubles(tanh_f64, block, hyperbolic_tangent);
}

static void sigmoid_f64(const dg_block *block)
{
    map_doubles(sigmoid_f64, block, sigmoid);
}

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

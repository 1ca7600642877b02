/* Kernels in float32, for the functions of kernels/elementwise/function.h. */
#include "kernels/elementwise/simd/float_math.h"
#include "kernels/elementwise/simd/lines.h"
#include "kernels/elementwise/simd/special_math.h"

#include <float.h>

struct lanes {
    dg_vec x, y, z;
    dg_vec alpha, beta;
    const dg_formula *formula;
};

/* `function` is called in one place only, so that the kernel stays small. */
DG_INLINE void map_floats(const dg_block *block, int n_inputs, dg_vec (*function)(struct lanes))
{
    int64_t count = block->count, steps[DG_MAX_ARGUMENTS];
    struct lanes v = {
        .alpha = dg_vec_broadcast(block->formula->alpha),
        .beta = dg_vec_broadcast(block->formula->beta),
        .formula = block->formula,
    };

    DG_EACH_VECTOR(i, DG_MAX_ARGUMENTS)
        steps[i] = block->is_uniform[i] ? 0 : DG_LANES;
    for (int64_t row = 0; row < block->rows; row++) {
        float *out = (float *)block->out + row * block->out_stride;
        const float *in[DG_MAX_ARGUMENTS];
        int64_t at[DG_MAX_ARGUMENTS] = {0};

        DG_EACH_VECTOR(i, n_inputs)
            in[i] = (const float *)block->in[i] + row * block->in_strides[i];
        for (int64_t done = 0; done < count; done += DG_LANES) {
            dg_vec *arguments[] = {&v.x, &v.y, &v.z};
            DG_EACH_VECTOR(i, n_inputs) {
                *arguments[i] = dg_vec_load_upto(in[i] + at[i], count - done, 1);
                at[i] += n_inputs > 1 ? steps[i] : DG_LANES;
            }
            dg_vec_store_upto(out + done, function(v), count - done);
        }
    }
}

/* A kernel whose lanes are an expression of `v`. */
#define KERNEL(name, n_inputs, expression)         \
    DG_INLINE dg_vec name##_lanes(struct lanes v)  \
    {                                              \
        return expression;                         \
    }                                              \
    static void name(const dg_block *block)        \
    {                                              \
        map_floats(block, n_inputs, name##_lanes); \
    }

/* ---- Arguments that are too rare to be worth vector code ---- */

__attribute__((noinline, cold)) static dg_vec apply_plainly(const dg_formula *formula, dg_vec x,
                                                            dg_vec y)
{
    float xs[DG_LANES], ys[DG_LANES];

    dg_vec_store(xs, x);
    dg_vec_store(ys, y);
    for (int i = 0; i < DG_LANES; i++)
        xs[i] = (float)dg_apply_formula(formula, xs[i], ys[i], 0);
    return dg_vec_load(xs);
}

/* `usual` in the lanes where the magnitude of `size` is within the limit. */
DG_INLINE dg_vec up_to(float limit, dg_vec size, struct lanes v, dg_vec usual)
{
    dg_mask is_usual = dg_vec_le(dg_vec_abs(size), dg_vec_broadcast(limit));

    if (__builtin_expect(dg_vec_all(is_usual), true))
        return usual;
    return dg_vec_select(is_usual, usual, apply_plainly(v.formula, v.x, v.y));
}

/* Its product with a float is exact in a double. */
#define LARGEST_QUOTIENT 0x1p28F

/* NaN if the divisor is infinite. */
DG_INLINE dg_vec quotient_size(struct lanes v)
{
    return dg_vec_add(dg_vec_div(v.x, v.y), dg_vec_sub(v.y, v.y));
}

/* ---- From floats to floats ---- */

// clang-format off
KERNEL(identity_f32, 1, v.x)
KERNEL(abs_f32, 1, dg_vec_abs(v.x))
KERNEL(neg_f32, 1, dg_vec_neg(v.x))
KERNEL(sign_f32, 1, sign_of(v.x))
KERNEL(ceil_f32, 1, dg_vec_neg(whole_below(dg_vec_neg(v.x))))
KERNEL(floor_f32, 1, whole_below(v.x))
KERNEL(round_f32, 1, nearest_whole(v.x))
KERNEL(sqrt_f32, 1, dg_vec_sqrt(v.x))
KERNEL(half_power_f32, 1, half_power(v.x))
KERNEL(reciprocal_f32, 1, dg_vec_div(dg_vec_broadcast(1), v.x))
KERNEL(cube_f32, 1, dg_vec_mul(dg_vec_mul(v.x, v.x), v.x))
KERNEL(exp_f32, 1, dg_vec_exp(v.x))
KERNEL(expm1_f32, 1, exp_minus_one(v.x))
KERNEL(log_f32, 1, logarithm(v.x))
KERNEL(log1p_f32, 1, log_of_one_plus_any(v.x))
KERNEL(erf_f32, 1, dg_vec_erf(v.x))
KERNEL(sin_f32, 1, up_to(DG_LARGEST_ANGLE, v.x, v, sine(v.x, 0)))
KERNEL(cos_f32, 1, up_to(DG_LARGEST_ANGLE, v.x, v, sine(v.x, 0.5)))
KERNEL(tan_f32, 1, up_to(DG_LARGEST_ANGLE, v.x, v, dg_vec_div(sine(v.x, 0), sine(v.x, 0.5))))
KERNEL(asin_f32, 1, arcsine(v.x))
KERNEL(acos_f32, 1, arccosine(v.x))
KERNEL(atan_f32, 1, arctangent(v.x))
KERNEL(sinh_f32, 1, up_to(LARGEST_EXPONENT, v.x, v, hyperbolic_sine(v.x)))
KERNEL(cosh_f32, 1, up_to(LARGEST_EXPONENT, v.x, v, mean_of_exponentials(v.x, 1)))
KERNEL(tanh_f32, 1, dg_vec_tanh(v.x))
KERNEL(asinh_f32, 1, up_to(LARGEST_ROOT, v.x, v, area_sine(v.x)))
KERNEL(acosh_f32, 1, up_to(LARGEST_ROOT, v.x, v, area_cosine(v.x)))
KERNEL(atanh_f32, 1, area_tangent(v.x))
KERNEL(trunc_f32, 1, dg_vec_copysign(whole_below(dg_vec_abs(v.x)), v.x))
KERNEL(exp2_f32, 1, power_of_two(v.x))
KERNEL(log2_f32, 1, log_in_base(v.x, 1))
KERNEL(log10_f32, 1, log_in_base(v.x, M_LN2 / M_LN10))
KERNEL(erfc_f32, 1, complementary_erf(v.x))
KERNEL(erfinv_f32, 1, inverse_erf(v.x))
KERNEL(lgamma_f32, 1, up_to(LARGEST_GAMMA_ARGUMENT, unless_pole(v.x), v, log_gamma(v.x)))
KERNEL(digamma_f32, 1, apply_plainly(v.formula, v.x, v.x))

KERNEL(relu_f32, 1, dg_vec_relu(v.x))
KERNEL(leaky_relu_f32, 1, dg_vec_leaky_relu(v.x, v.alpha))
KERNEL(elu_f32, 1, where_negative(v.x, dg_vec_mul(v.alpha, exp_minus_one(v.x))))
KERNEL(selu_f32, 1, dg_vec_mul(v.beta, where_negative(v.x, dg_vec_mul(v.alpha, exp_minus_one(v.x)))))
KERNEL(celu_f32, 1, where_negative(v.x, dg_vec_mul(v.alpha, exp_minus_one(dg_vec_div(v.x, v.alpha)))))
KERNEL(sigmoid_f32, 1, dg_vec_sigmoid(v.x))
KERNEL(hard_sigmoid_f32, 1, dg_vec_unit_ramp(v.x, v.alpha, v.beta))
KERNEL(hard_swish_f32, 1, dg_vec_hard_swish(v.x))
KERNEL(softplus_f32, 1, dg_vec_add(dg_vec_relu(v.x), log_one_plus(dg_vec_exp(dg_vec_neg(dg_vec_abs(v.x))))))
KERNEL(softsign_f32, 1, dg_vec_div(v.x, dg_vec_add(dg_vec_broadcast(1), dg_vec_abs(v.x))))
KERNEL(mish_f32, 1, mish(v.x))
KERNEL(gelu_f32, 1, dg_vec_gelu(v.x))
KERNEL(gelu_tanh_f32, 1, dg_vec_gelu_tanh(v.x))
KERNEL(swish_f32, 1, dg_vec_swish(v.x, v.alpha))
KERNEL(thresholded_relu_f32, 1, dg_vec_select(dg_vec_lt(v.alpha, v.x), v.x, dg_vec_zero()))
KERNEL(clamp_f32, 1, dg_vec_clamp(v.x, v.alpha, v.beta))
/* No FMA, so that a Mul and an Add keep their bits when they become one step. */
KERNEL(affine_f32, 1, dg_vec_add(dg_vec_mul(v.x, v.alpha), v.beta))
KERNEL(scaled_tanh_f32, 1, dg_vec_mul(v.alpha, dg_vec_tanh(dg_vec_mul(v.beta, v.x))))
KERNEL(shrink_f32, 1, shrink(v.x, v.alpha, v.beta))

KERNEL(add_f32, 2, dg_vec_add(v.x, v.y))
KERNEL(add_divide_f32, 2, dg_vec_div(dg_vec_add(v.x, v.y), v.alpha))
KERNEL(sub_f32, 2, dg_vec_sub(v.x, v.y))
KERNEL(mul_f32, 2, dg_vec_mul(v.x, v.y))
KERNEL(div_f32, 2, dg_vec_div(v.x, v.y))
KERNEL(mod_f32, 2, up_to(LARGEST_QUOTIENT, quotient_size(v), v, in_doubles(rest_like_divisor, v.x, v.y)))
KERNEL(rem_f32, 2, up_to(LARGEST_QUOTIENT, quotient_size(v), v, in_doubles(rest_like_dividend, v.x, v.y)))
KERNEL(pow_f32, 2, up_to(FLT_MAX, larger(dg_vec_abs(v.x), dg_vec_abs(v.y)), v, power(v.x, v.y)))
KERNEL(atan2_f32, 2, up_to(INFINITY, dg_vec_div(v.x, v.y), v, angle_of_point(v.x, v.y)))
KERNEL(min_f32, 2, smaller(v.x, v.y))
KERNEL(max_f32, 2, larger(v.x, v.y))
KERNEL(prelu_f32, 2, dg_vec_select(dg_vec_lt(dg_vec_zero(), v.x), v.x, dg_vec_mul(v.x, v.y)))
KERNEL(clip_f32, 3, smaller(larger(v.x, v.y), v.z))
KERNEL(mul_add_f32, 3, dg_vec_fma(v.x, v.y, v.z))
// clang-format on

/* ---- From and to bools ---- */

/* As arguments, both sides are loaded whatever the condition, which a vector loop needs. */
DG_INLINE float pick(bool condition, float a, float b)
{
    return condition ? a : b;
}

/* Nothing equals the NaN that stands for a sign that is not wanted. */
DG_INLINE bool is_wanted_infinity(float x, float negative, float positive)
{
    return (x == (negative != 0 ? -INFINITY : NAN)) | (x == (positive != 0 ? INFINITY : NAN));
}

// clang-format off
DG_LINE_KERNEL(is_nan_f32, uint8_t, float, float, isnan(x[i]) != 0)
DG_LINE_KERNEL(is_inf_f32, uint8_t, float, float, is_wanted_infinity(x[i], formula.alpha, formula.beta))
DG_LINE_KERNEL(select_f32, float, uint8_t, float, pick(x[i], y[i], z[i]))
DG_TESTS(f32, float)
// clang-format on

dg_block_fn *const DG_PER_ISA(dg_float32_kernels)[DG_N_FUNCTIONS] = {
    [DG_FN_IDENTITY] = identity_f32,
    [DG_FN_ABS] = abs_f32,
    [DG_FN_NEG] = neg_f32,
    [DG_FN_SIGN] = sign_f32,
    [DG_FN_CEIL] = ceil_f32,
    [DG_FN_FLOOR] = floor_f32,
    [DG_FN_ROUND] = round_f32,
    [DG_FN_SQRT] = sqrt_f32,
    [DG_FN_HALF_POWER] = half_power_f32,
    [DG_FN_RECIPROCAL] = reciprocal_f32,
    [DG_FN_CUBE] = cube_f32,
    [DG_FN_EXP] = exp_f32,
    [DG_FN_EXPM1] = expm1_f32,
    [DG_FN_LOG] = log_f32,
    [DG_FN_LOG1P] = log1p_f32,
    [DG_FN_ERF] = erf_f32,
    [DG_FN_SIN] = sin_f32,
    [DG_FN_COS] = cos_f32,
    [DG_FN_TAN] = tan_f32,
    [DG_FN_ASIN] = asin_f32,
    [DG_FN_ACOS] = acos_f32,
    [DG_FN_ATAN] = atan_f32,
    [DG_FN_SINH] = sinh_f32,
    [DG_FN_COSH] = cosh_f32,
    [DG_FN_TANH] = tanh_f32,
    [DG_FN_ASINH] = asinh_f32,
    [DG_FN_ACOSH] = acosh_f32,
    [DG_FN_ATANH] = atanh_f32,
    [DG_FN_TRUNC] = trunc_f32,
    [DG_FN_EXP2] = exp2_f32,
    [DG_FN_LOG2] = log2_f32,
    [DG_FN_LOG10] = log10_f32,
    [DG_FN_ERFC] = erfc_f32,
    [DG_FN_ERFINV] = erfinv_f32,
    [DG_FN_LGAMMA] = lgamma_f32,
    [DG_FN_DIGAMMA] = digamma_f32,
    [DG_FN_IS_NAN] = is_nan_f32,
    [DG_FN_IS_INF] = is_inf_f32,
    [DG_FN_RELU] = relu_f32,
    [DG_FN_LEAKY_RELU] = leaky_relu_f32,
    [DG_FN_ELU] = elu_f32,
    [DG_FN_SELU] = selu_f32,
    [DG_FN_CELU] = celu_f32,
    [DG_FN_SIGMOID] = sigmoid_f32,
    [DG_FN_HARD_SIGMOID] = hard_sigmoid_f32,
    [DG_FN_HARD_SWISH] = hard_swish_f32,
    [DG_FN_SOFTPLUS] = softplus_f32,
    [DG_FN_SOFTSIGN] = softsign_f32,
    [DG_FN_MISH] = mish_f32,
    [DG_FN_GELU] = gelu_f32,
    [DG_FN_GELU_TANH] = gelu_tanh_f32,
    [DG_FN_SWISH] = swish_f32,
    [DG_FN_THRESHOLDED_RELU] = thresholded_relu_f32,
    [DG_FN_CLAMP] = clamp_f32,
    [DG_FN_AFFINE] = affine_f32,
    [DG_FN_SCALED_TANH] = scaled_tanh_f32,
    [DG_FN_SHRINK] = shrink_f32,
    [DG_FN_ADD] = add_f32,
    [DG_FN_ADD_DIVIDE] = add_divide_f32,
    [DG_FN_SUB] = sub_f32,
    [DG_FN_MUL] = mul_f32,
    [DG_FN_DIV] = div_f32,
    [DG_FN_MOD] = mod_f32,
    [DG_FN_REM] = rem_f32,
    [DG_FN_POW] = pow_f32,
    [DG_FN_ATAN2] = atan2_f32,
    [DG_FN_MIN] = min_f32,
    [DG_FN_MAX] = max_f32,
    [DG_FN_PRELU] = prelu_f32,
    [DG_FN_CLIP] = clip_f32,
    [DG_FN_MUL_ADD] = mul_add_f32,
    [DG_FN_SELECT] = select_f32,
    DG_TEST_ENTRIES(f32),
};

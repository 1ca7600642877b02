/* Kernels for the functions of kernels/elementwise/function.h. */
#include "kernels/elementwise/elementwise.h"

#include "kernels/elementwise/simd/elementwise_math.h"
#include "kernels/simd/loop.h"

#include <string.h>

/* ---- From floats to floats ---- */

struct lanes {
    dg_vec x, y, z;
    dg_vec alpha, beta;
};

DG_INLINE dg_vec load_argument(const dg_block *block, int index, int64_t row, int64_t i)
{
    const float *data = block->in[index];
    return dg_vec_load_upto(data + row * block->in_strides[index] + i, block->count - i, 1);
}

/* `function` is called in one place only, so that it is always inlined. */
DG_INLINE void map_floats(const dg_block *block, int n_inputs, dg_vec (*function)(struct lanes))
{
    const dg_block b = *block; /* a copy, which no store can change */
    struct lanes v = {
        .alpha = dg_vec_broadcast(b.formula->alpha),
        .beta = dg_vec_broadcast(b.formula->beta),
    };

    for (int64_t row = 0; row < b.rows; row++) {
        for (int64_t i = 0; i < b.count; i += DG_LANES) {
            v.x = load_argument(&b, 0, row, i);
            if (n_inputs > 1)
                v.y = load_argument(&b, 1, row, i);
            if (n_inputs > 2)
                v.z = load_argument(&b, 2, row, i);
            dg_vec_store_upto((float *)b.out + row * b.out_stride + i, function(v), b.count - i);
        }
    }
}

static void plain_f32(const dg_block *block)
{
    for (int64_t row = 0; row < block->rows; row++) {
        for (int64_t i = 0; i < block->count; i++) {
            double v[DG_MAX_ARGUMENTS] = {0};
            for (int j = 0; j < DG_MAX_ARGUMENTS && block->in[j]; j++)
                v[j] = ((const float *)block->in[j])[row * block->in_strides[j] + i];
            ((float *)block->out)[row * block->out_stride + i] =
                (float)dg_apply_formula(block->formula, v[0], v[1], v[2]);
        }
    }
}

/* Declares a kernel, and begins the function of `v` that gives its lanes. */
#define FLOAT_KERNEL(name, n_inputs)               \
    static dg_vec name##_lanes(struct lanes v);    \
    static void name(const dg_block *block)        \
    {                                              \
        map_floats(block, n_inputs, name##_lanes); \
    }                                              \
    static inline dg_vec name##_lanes(struct lanes v)

FLOAT_KERNEL(abs_f32, 1)
{
    return dg_vec_abs(v.x);
}

FLOAT_KERNEL(neg_f32, 1)
{
    return dg_vec_neg(v.x);
}

FLOAT_KERNEL(sign_f32, 1)
{
    dg_vec one = dg_vec_copysign(dg_vec_broadcast(1), v.x);
    return dg_vec_select(dg_vec_lt(dg_vec_zero(), dg_vec_abs(v.x)), one, dg_vec_abs(v.x));
}

FLOAT_KERNEL(ceil_f32, 1)
{
    return dg_vec_neg(whole_below(dg_vec_neg(v.x)));
}

FLOAT_KERNEL(floor_f32, 1)
{
    return whole_below(v.x);
}

FLOAT_KERNEL(round_f32, 1)
{
    return nearest_whole(v.x);
}

FLOAT_KERNEL(sqrt_f32, 1)
{
    return dg_vec_sqrt(v.x);
}

FLOAT_KERNEL(reciprocal_f32, 1)
{
    return dg_vec_div(dg_vec_broadcast(1), v.x);
}

FLOAT_KERNEL(cube_f32, 1)
{
    return dg_vec_mul(dg_vec_mul(v.x, v.x), v.x);
}

FLOAT_KERNEL(exp_f32, 1)
{
    return dg_vec_exp(v.x);
}

FLOAT_KERNEL(expm1_f32, 1)
{
    return exp_minus_one(v.x);
}

FLOAT_KERNEL(log_f32, 1)
{
    return logarithm(v.x);
}

FLOAT_KERNEL(log1p_f32, 1)
{
    return logarithm_of_successor(v.x);
}

DG_INLINE void map_sines_of_row(const float *x, float *out, int64_t count, double phase,
                                double (*exact)(double))
{
    int n_large = 0;

#pragma omp simd reduction(+ : n_large)
    for (int64_t i = 0; i < count; i++)
        n_large += fabsf(x[i]) > LARGEST_ANGLE;
    if (n_large > 0) {
        for (int64_t i = 0; i < count; i++)
            out[i] = fabsf(x[i]) > LARGEST_ANGLE ? (float)exact(x[i]) : sine(x[i], phase);
        return;
    }
    DG_VECTORISE
    for (int64_t i = 0; i < count; i++)
        out[i] = sine(x[i], phase);
}

DG_INLINE void map_sines(const dg_block *block, double phase, double (*exact)(double))
{
    for (int64_t row = 0; row < block->rows; row++)
        map_sines_of_row((const float *)block->in[0] + row * block->in_strides[0],
                         (float *)block->out + row * block->out_stride, block->count, phase, exact);
}

static void sin_f32(const dg_block *block)
{
    map_sines(block, 0, sin);
}

static void cos_f32(const dg_block *block)
{
    map_sines(block, 0.5, cos);
}

FLOAT_KERNEL(erf_f32, 1)
{
    return dg_vec_erf(v.x);
}

FLOAT_KERNEL(tanh_f32, 1)
{
    return dg_vec_tanh(v.x);
}

FLOAT_KERNEL(relu_f32, 1)
{
    return dg_vec_relu(v.x);
}

FLOAT_KERNEL(leaky_relu_f32, 1)
{
    return dg_vec_leaky_relu(v.x, v.alpha);
}

FLOAT_KERNEL(elu_f32, 1)
{
    return where_negative(v.x, dg_vec_mul(v.alpha, exp_minus_one(v.x)));
}

FLOAT_KERNEL(selu_f32, 1)
{
    return dg_vec_mul(v.beta, where_negative(v.x, dg_vec_mul(v.alpha, exp_minus_one(v.x))));
}

FLOAT_KERNEL(celu_f32, 1)
{
    return where_negative(v.x, dg_vec_mul(v.alpha, exp_minus_one(dg_vec_div(v.x, v.alpha))));
}

FLOAT_KERNEL(sigmoid_f32, 1)
{
    return dg_vec_sigmoid(v.x);
}

FLOAT_KERNEL(hard_sigmoid_f32, 1)
{
    return dg_vec_unit_ramp(v.x, v.alpha, v.beta);
}

FLOAT_KERNEL(hard_swish_f32, 1)
{
    return dg_vec_hard_swish(v.x);
}

FLOAT_KERNEL(softplus_f32, 1)
{
    return dg_vec_add(dg_vec_relu(v.x), log_one_plus(dg_vec_exp(dg_vec_neg(dg_vec_abs(v.x)))));
}

FLOAT_KERNEL(softsign_f32, 1)
{
    return dg_vec_div(v.x, dg_vec_add(dg_vec_broadcast(1), dg_vec_abs(v.x)));
}

/* tanh(log(1 + g)) is n / (n + 2) for n = g (g + 2). Long before n overflows, that is 1. */
FLOAT_KERNEL(mish_f32, 1)
{
    dg_vec two = dg_vec_broadcast(2);
    dg_vec growth = dg_vec_exp(dg_vec_min(dg_vec_broadcast(20), v.x));
    dg_vec n = dg_vec_mul(growth, dg_vec_add(growth, two));
    return dg_vec_mul(v.x, dg_vec_div(n, dg_vec_add(n, two)));
}

FLOAT_KERNEL(gelu_f32, 1)
{
    return dg_vec_gelu(v.x);
}

FLOAT_KERNEL(gelu_tanh_f32, 1)
{
    return dg_vec_gelu_tanh(v.x);
}

FLOAT_KERNEL(swish_f32, 1)
{
    return dg_vec_swish(v.x, v.alpha);
}

FLOAT_KERNEL(thresholded_relu_f32, 1)
{
    return dg_vec_select(dg_vec_lt(v.alpha, v.x), v.x, dg_vec_zero());
}

FLOAT_KERNEL(clamp_f32, 1)
{
    return dg_vec_clamp(v.x, v.alpha, v.beta);
}

/* No FMA, so that a Mul and an Add keep their bits when they become one step. */
FLOAT_KERNEL(affine_f32, 1)
{
    return dg_vec_add(dg_vec_mul(v.x, v.alpha), v.beta);
}

FLOAT_KERNEL(add_f32, 2)
{
    return dg_vec_add(v.x, v.y);
}

FLOAT_KERNEL(add_divide_f32, 2)
{
    return dg_vec_div(dg_vec_add(v.x, v.y), v.alpha);
}

FLOAT_KERNEL(sub_f32, 2)
{
    return dg_vec_sub(v.x, v.y);
}

FLOAT_KERNEL(mul_f32, 2)
{
    return dg_vec_mul(v.x, v.y);
}

FLOAT_KERNEL(div_f32, 2)
{
    return dg_vec_div(v.x, v.y);
}

FLOAT_KERNEL(min_f32, 2)
{
    return smaller(v.x, v.y);
}

FLOAT_KERNEL(max_f32, 2)
{
    return larger(v.x, v.y);
}

FLOAT_KERNEL(prelu_f32, 2)
{
    return dg_vec_select(dg_vec_lt(dg_vec_zero(), v.x), v.x, dg_vec_mul(v.x, v.y));
}

FLOAT_KERNEL(mul_add_f32, 3)
{
    return dg_vec_fma(v.x, v.y, v.z);
}

FLOAT_KERNEL(clip_f32, 3)
{
    return smaller(larger(v.x, v.y), v.z);
}

/* ---- Comparisons, doubles, integers and bools ---- */

/* A kernel whose element is an expression of x[i], y[i] and z[i]. */
#define LOOP_KERNEL(name, out_type, x_type, yz_type, element)                       \
    static void name(const dg_block *block)                                         \
    {                                                                               \
        __attribute__((unused)) const yz_type *y = block->in[1], *z = block->in[2]; \
        const x_type *x = block->in[0];                                             \
        void *out = block->out;                                                     \
        int64_t count = block->count;                                               \
        DG_VECTORISE                                                                \
        for (int64_t i = 0; i < count; i++)                                         \
            ((out_type *)out)[i] = (element);                                       \
    }

/* As arguments, both sides are loaded whatever the condition, which a vector loop needs. */
DG_INLINE float pick_float(bool condition, float a, float b)
{
    return condition ? a : b;
}

DG_INLINE int64_t pick_integer(bool condition, int64_t a, int64_t b)
{
    return condition ? a : b;
}

LOOP_KERNEL(is_nan_f32, uint8_t, float, float, isnan(x[i]) != 0)
LOOP_KERNEL(equal_f32, uint8_t, float, float, x[i] == y[i])
LOOP_KERNEL(less_f32, uint8_t, float, float, x[i] < y[i])
LOOP_KERNEL(less_or_equal_f32, uint8_t, float, float, x[i] <= y[i])
LOOP_KERNEL(select_f32, float, uint8_t, float, pick_float(x[i], y[i], z[i]))

LOOP_KERNEL(add_f64, double, double, double, x[i] + y[i])
LOOP_KERNEL(sub_f64, double, double, double, x[i] - y[i])
LOOP_KERNEL(mul_f64, double, double, double, x[i] * y[i])
LOOP_KERNEL(div_f64, double, double, double, x[i] / y[i])

LOOP_KERNEL(add_i64, uint64_t, uint64_t, uint64_t, x[i] + y[i])
LOOP_KERNEL(sub_i64, uint64_t, uint64_t, uint64_t, x[i] - y[i])
LOOP_KERNEL(mul_i64, uint64_t, uint64_t, uint64_t, x[i] * y[i])
LOOP_KERNEL(and_i64, uint64_t, uint64_t, uint64_t, x[i] & y[i])
LOOP_KERNEL(or_i64, uint64_t, uint64_t, uint64_t, x[i] | y[i])
LOOP_KERNEL(xor_i64, uint64_t, uint64_t, uint64_t, x[i] ^ y[i])
LOOP_KERNEL(min_i64, int64_t, int64_t, int64_t, dg_min(x[i], y[i]))
LOOP_KERNEL(max_i64, int64_t, int64_t, int64_t, dg_max(x[i], y[i]))
LOOP_KERNEL(clip_i64, int64_t, int64_t, int64_t, dg_min(dg_max(x[i], y[i]), z[i]))
LOOP_KERNEL(equal_i64, uint8_t, int64_t, int64_t, x[i] == y[i])
LOOP_KERNEL(less_i64, uint8_t, int64_t, int64_t, x[i] < y[i])
LOOP_KERNEL(less_or_equal_i64, uint8_t, int64_t, int64_t, x[i] <= y[i])
LOOP_KERNEL(select_i64, int64_t, uint8_t, int64_t, pick_integer(x[i], y[i], z[i]))

LOOP_KERNEL(not_bool, uint8_t, uint8_t, uint8_t, !x[i])
LOOP_KERNEL(and_bool, uint8_t, uint8_t, uint8_t, (x[i] != 0) & (y[i] != 0))
LOOP_KERNEL(or_bool, uint8_t, uint8_t, uint8_t, (x[i] | y[i]) != 0)
LOOP_KERNEL(xor_bool, uint8_t, uint8_t, uint8_t, !x[i] != !y[i])
LOOP_KERNEL(equal_bool, uint8_t, uint8_t, uint8_t, !x[i] == !y[i])
LOOP_KERNEL(select_bool, uint8_t, uint8_t, uint8_t, pick_integer(x[i], y[i], z[i]) != 0)

/* ---- Broadcasting ---- */

DG_INLINE void spread_sized(size_t size, const char *restrict in, const uint16_t *picks,
                            char *restrict out, int64_t count)
{
    if (picks) {
        for (int64_t i = 0; i < count; i++)
            memcpy(out + i * size, in + picks[i] * size, size);
        return;
    }

    char line[DG_CACHE_LINE];
    size_t bytes = count * size;
    size_t done = 0;
#pragma GCC unroll 64
    for (size_t i = 0; i < sizeof line; i += size)
        memcpy(line + i, in, size);
    for (; done + sizeof line <= bytes; done += sizeof line)
        memcpy(out + done, line, sizeof line);
    for (; done < bytes; done += size)
        memcpy(out + done, in, size);
}

static void spread(size_t size, const void *in, const uint16_t *picks, void *out, int64_t count)
{
    if (size == 1)
        spread_sized(1, in, picks, out, count);
    else if (size == 4)
        spread_sized(4, in, picks, out, count);
    else
        spread_sized(8, in, picks, out, count);
}

const dg_elementwise_kernels DG_PER_ISA(dg_elementwise_kernels) = {
    .float32 =
        {
            [DG_FN_ABS] = abs_f32,
            [DG_FN_NEG] = neg_f32,
            [DG_FN_SIGN] = sign_f32,
            [DG_FN_CEIL] = ceil_f32,
            [DG_FN_FLOOR] = floor_f32,
            [DG_FN_ROUND] = round_f32,
            [DG_FN_SQRT] = sqrt_f32,
            [DG_FN_RECIPROCAL] = reciprocal_f32,
            [DG_FN_CUBE] = cube_f32,
            [DG_FN_EXP] = exp_f32,
            [DG_FN_EXPM1] = expm1_f32,
            [DG_FN_LOG] = log_f32,
            [DG_FN_LOG1P] = log1p_f32,
            [DG_FN_SIN] = sin_f32,
            [DG_FN_COS] = cos_f32,
            [DG_FN_ERF] = erf_f32,
            [DG_FN_TANH] = tanh_f32,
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
            [DG_FN_IDENTITY] = plain_f32,
            [DG_FN_TAN] = plain_f32,
            [DG_FN_ASIN] = plain_f32,
            [DG_FN_ACOS] = plain_f32,
            [DG_FN_ATAN] = plain_f32,
            [DG_FN_SINH] = plain_f32,
            [DG_FN_COSH] = plain_f32,
            [DG_FN_ASINH] = plain_f32,
            [DG_FN_ACOSH] = plain_f32,
            [DG_FN_ATANH] = plain_f32,
            [DG_FN_SCALED_TANH] = plain_f32,
            [DG_FN_SHRINK] = plain_f32,
            [DG_FN_MOD] = plain_f32,
            [DG_FN_REM] = plain_f32,
            [DG_FN_POW] = plain_f32,
            [DG_FN_ADD] = add_f32,
            [DG_FN_ADD_DIVIDE] = add_divide_f32,
            [DG_FN_SUB] = sub_f32,
            [DG_FN_MUL] = mul_f32,
            [DG_FN_DIV] = div_f32,
            [DG_FN_MIN] = min_f32,
            [DG_FN_MAX] = max_f32,
            [DG_FN_PRELU] = prelu_f32,
            [DG_FN_CLIP] = clip_f32,
            [DG_FN_IS_NAN] = is_nan_f32,
            [DG_FN_EQUAL] = equal_f32,
            [DG_FN_LESS] = less_f32,
            [DG_FN_LESS_OR_EQUAL] = less_or_equal_f32,
            [DG_FN_MUL_ADD] = mul_add_f32,
            [DG_FN_SELECT] = select_f32,
        },
    .float64 =
        {
            [DG_FN_ADD] = add_f64,
            [DG_FN_SUB] = sub_f64,
            [DG_FN_MUL] = mul_f64,
            [DG_FN_DIV] = div_f64,
        },
    .int64 =
        {
            [DG_FN_ADD] = add_i64,
            [DG_FN_SUB] = sub_i64,
            [DG_FN_MUL] = mul_i64,
            [DG_FN_AND] = and_i64,
            [DG_FN_OR] = or_i64,
            [DG_FN_XOR] = xor_i64,
            [DG_FN_MIN] = min_i64,
            [DG_FN_MAX] = max_i64,
            [DG_FN_CLIP] = clip_i64,
            [DG_FN_EQUAL] = equal_i64,
            [DG_FN_LESS] = less_i64,
            [DG_FN_LESS_OR_EQUAL] = less_or_equal_i64,
            [DG_FN_SELECT] = select_i64,
        },
    .boolean =
        {
            [DG_FN_NOT] = not_bool,
            [DG_FN_AND] = and_bool,
            [DG_FN_OR] = or_bool,
            [DG_FN_XOR] = xor_bool,
            [DG_FN_EQUAL] = equal_bool,
            [DG_FN_SELECT] = select_bool,
        },
    .spread = spread,
};

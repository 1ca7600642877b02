/* The functions of kernels/elementwise/function.h on real numbers, in double precision. */
#include "kernels/elementwise/function.h"

#include "kernels/elementwise/special.h"

#include <math.h>

/* Unlike fmin and fmax, these pass a NaN on. */
static double smaller(double a, double b)
{
    return a < b || isnan(a) ? a : b;
}

static double larger(double a, double b)
{
    return a > b || isnan(a) ? a : b;
}

static double clamp(double x, double low, double high)
{
    return smaller(larger(x, low), high);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double identity(double x)
{
    return x;
}

static double negate(const dg_reals *v)
{
    return -v->x;
}

static double sign(const dg_reals *v)
{
    return isnan(v->x) ? v->x : (v->x > 0) - (v->x < 0);
}

static double half_power(double x)
{
    return x == -INFINITY ? INFINITY : fabs(sqrt(x));
}

static double reciprocal(const dg_reals *v)
{
    return 1 / v->x;
}

static double cube(const dg_reals *v)
{
    return v->x * v->x * v->x;
}

static double is_nan(const dg_reals *v)
{
    return isnan(v->x) != 0;
}

static double is_inf(const dg_reals *v)
{
    return isinf(v->x) && (v->x < 0 ? v->alpha : v->beta) != 0;
}

static double relu(const dg_reals *v)
{
    return larger(0, v->x);
}

static double leaky_relu(const dg_reals *v)
{
    return v->x < 0 ? v->alpha * v->x : v->x;
}

static double elu(const dg_reals *v)
{
    return v->x < 0 ? v->alpha * expm1(v->x) : v->x;
}

static double selu(const dg_reals *v)
{
    return v->beta * elu(v);
}

static double celu(const dg_reals *v)
{
    return v->x < 0 ? v->alpha * expm1(v->x / v->alpha) : v->x;
}

static double clamp_to_parameters(const dg_reals *v)
{
    return clamp(v->x, v->alpha, v->beta);
}

static double affine(const dg_reals *v)
{
    return v->alpha * v->x + v->beta;
}

static double scaled_tanh(const dg_reals *v)
{
    return v->alpha * tanh(v->beta * v->x);
}

static double hard_sigmoid(const dg_reals *v)
{
    return clamp(affine(v), 0, 1);
}

static double hard_swish(const dg_reals *v)
{
    return v->x * clamp(v->x / 6 + 0.5, 0, 1);
}

static double softplus(const dg_reals *v)
{
    return larger(0, v->x) + log1p(exp(-fabs(v->x)));
}

static double softsign(const dg_reals *v)
{
    return v->x / (1 + fabs(v->x));
}

static double mish(const dg_reals *v)
{
    return v->x * tanh(softplus(v));
}

static double gelu(const dg_reals *v)
{
    return v->x * (erfc(-v->x * M_SQRT1_2) / 2);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel. */
static double gelu_tanh(const dg_reals *v)
{
    return v->x * sigmoid(M_2_SQRTPI * M_SQRT2 * (v->x + 0.044715 * cube(v)));
}

static double swish(const dg_reals *v)
{
    return v->x * sigmoid(v->alpha * v->x);
}

static double thresholded_relu(const dg_reals *v)
{
    return v->x > v->alpha ? v->x : 0;
}

static double shrink(const dg_reals *v)
{
    if (v->x < -v->beta)
        return v->x + v->alpha;
    return v->x > v->beta ? v->x - v->alpha : 0;
}

static double add(const dg_reals *v)
{
    return v->x + v->y;
}

static double add_divide(const dg_reals *v)
{
    return (v->x + v->y) / v->alpha;
}

static double subtract(const dg_reals *v)
{
    return v->x - v->y;
}

static double multiply(const dg_reals *v)
{
    return v->x * v->y;
}

static double divide(const dg_reals *v)
{
    return v->x / v->y;
}

static double modulo(const dg_reals *v)
{
    double rest = fmod(v->x, v->y);
    if (rest == 0)
        return copysign(0, v->y);
    return (rest < 0) == (v->y < 0) ? rest : rest + v->y;
}

static double prelu(const dg_reals *v)
{
    return v->x > 0 ? v->x : v->x * v->y;
}

static double equal(const dg_reals *v)
{
    return v->x == v->y;
}

static double less(const dg_reals *v)
{
    return v->x < v->y;
}

static double less_or_equal(const dg_reals *v)
{
    return v->x <= v->y;
}

static double clip(const dg_reals *v)
{
    return clamp(v->x, v->y, v->z);
}

static double multiply_add(const dg_reals *v)
{
    return v->x * v->y + v->z;
}

static double choose(const dg_reals *v)
{
    return v->x != 0 ? v->y : v->z;
}

/* A function has one of the three forms. */
static const struct form {
    double (*general)(const dg_reals *v);
    double (*of_x)(double x);
    double (*of_x_y)(double x, double y);
} forms[DG_N_FUNCTIONS] = {
    [DG_FN_IDENTITY] = {.of_x = identity},
    [DG_FN_ABS] = {.of_x = fabs},
    [DG_FN_NEG] = {negate},
    [DG_FN_SIGN] = {sign},
    [DG_FN_CEIL] = {.of_x = ceil},
    [DG_FN_FLOOR] = {.of_x = floor},
    [DG_FN_ROUND] = {.of_x = rint},
    [DG_FN_SQRT] = {.of_x = sqrt},
    [DG_FN_HALF_POWER] = {.of_x = half_power},
    [DG_FN_RECIPROCAL] = {reciprocal},
    [DG_FN_CUBE] = {cube},
    [DG_FN_EXP] = {.of_x = exp},
    [DG_FN_EXPM1] = {.of_x = expm1},
    [DG_FN_LOG] = {.of_x = log},
    [DG_FN_LOG1P] = {.of_x = log1p},
    [DG_FN_ERF] = {.of_x = erf},
    [DG_FN_SIN] = {.of_x = sin},
    [DG_FN_COS] = {.of_x = cos},
    [DG_FN_TAN] = {.of_x = tan},
    [DG_FN_ASIN] = {.of_x = asin},
    [DG_FN_ACOS] = {.of_x = acos},
    [DG_FN_ATAN] = {.of_x = atan},
    [DG_FN_SINH] = {.of_x = sinh},
    [DG_FN_COSH] = {.of_x = cosh},
    [DG_FN_TANH] = {.of_x = tanh},
    [DG_FN_ASINH] = {.of_x = asinh},
    [DG_FN_ACOSH] = {.of_x = acosh},
    [DG_FN_ATANH] = {.of_x = atanh},
    [DG_FN_TRUNC] = {.of_x = trunc},
    [DG_FN_EXP2] = {.of_x = exp2},
    [DG_FN_LOG2] = {.of_x = log2},
    [DG_FN_LOG10] = {.of_x = log10},
    [DG_FN_ERFC] = {.of_x = erfc},
    [DG_FN_ERFINV] = {.of_x = dg_erfinv},
    [DG_FN_LGAMMA] = {.of_x = dg_lgamma},
    [DG_FN_DIGAMMA] = {.of_x = dg_digamma},
    [DG_FN_IS_NAN] = {is_nan},
    [DG_FN_IS_INF] = {is_inf},
    [DG_FN_RELU] = {relu},
    [DG_FN_LEAKY_RELU] = {leaky_relu},
    [DG_FN_ELU] = {elu},
    [DG_FN_SELU] = {selu},
    [DG_FN_CELU] = {celu},
    [DG_FN_SIGMOID] = {.of_x = sigmoid},
    [DG_FN_HARD_SIGMOID] = {hard_sigmoid},
    [DG_FN_HARD_SWISH] = {hard_swish},
    [DG_FN_SOFTPLUS] = {softplus},
    [DG_FN_SOFTSIGN] = {softsign},
    [DG_FN_MISH] = {mish},
    [DG_FN_GELU] = {gelu},
    [DG_FN_GELU_TANH] = {gelu_tanh},
    [DG_FN_SWISH] = {swish},
    [DG_FN_THRESHOLDED_RELU] = {thresholded_relu},
    [DG_FN_CLAMP] = {clamp_to_parameters},
    [DG_FN_AFFINE] = {affine},
    [DG_FN_SCALED_TANH] = {scaled_tanh},
    [DG_FN_SHRINK] = {shrink},
    [DG_FN_ADD] = {add},
    [DG_FN_ADD_DIVIDE] = {add_divide},
    [DG_FN_SUB] = {subtract},
    [DG_FN_MUL] = {multiply},
    [DG_FN_DIV] = {divide},
    [DG_FN_MOD] = {modulo},
    [DG_FN_REM] = {.of_x_y = fmod},
    [DG_FN_POW] = {.of_x_y = pow},
    [DG_FN_ATAN2] = {.of_x_y = atan2},
    [DG_FN_MIN] = {.of_x_y = smaller},
    [DG_FN_MAX] = {.of_x_y = larger},
    [DG_FN_PRELU] = {prelu},
    [DG_FN_EQUAL] = {equal},
    [DG_FN_LESS] = {less},
    [DG_FN_LESS_OR_EQUAL] = {less_or_equal},
    [DG_FN_CLIP] = {clip},
    [DG_FN_MUL_ADD] = {multiply_add},
    [DG_FN_SELECT] = {choose},
};

double dg_apply_to_reals(dg_function function, const dg_reals *v)
{
    const struct form *form = &forms[function];

    if (form->general)
        return form->general(v);
    return form->of_x ? form->of_x(v->x) : form->of_x_y(v->x, v->y);
}

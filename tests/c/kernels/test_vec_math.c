/* The accuracy of simd/vec_math.h against libm, through the elementwise kernels. */
#include "machines.h"

#include "kernels/elementwise/elementwise.h"
#include "kernels/elementwise/special.h"
#include "tensor/half.h"

#include <float.h>

static double gelu(double x)
{
    return 0.5 * x * erfc(-x / sqrt(2));
}

static double gelu_tanh(double x)
{
    return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double silu(double x)
{
    return x * sigmoid(x);
}

static const struct accuracy {
    const char *name;
    dg_function function;
    double (*exact)(double x);
    double ulps;
    double tail_start, tail_error; /* below this x, an absolute error is allowed too */
} accuracies[] = {
    {"exp", DG_FN_EXP, exp, 2},
    {"expm1", DG_FN_EXPM1, expm1, 4},
    {"log1p", DG_FN_LOG1P, log1p, 3},
    {"sin", DG_FN_SIN, sin, 1},
    {"cos", DG_FN_COS, cos, 1},
    {"tan", DG_FN_TAN, tan, 3},
    {"asin", DG_FN_ASIN, asin, 3},
    {"acos", DG_FN_ACOS, acos, 2},
    {"atan", DG_FN_ATAN, atan, 2},
    {"sinh", DG_FN_SINH, sinh, 3},
    {"cosh", DG_FN_COSH, cosh, 3},
    {"asinh", DG_FN_ASINH, asinh, 4},
    {"acosh", DG_FN_ACOSH, acosh, 4},
    {"atanh", DG_FN_ATANH, atanh, 4},
    {"log", DG_FN_LOG, log, 3},
    {"erf", DG_FN_ERF, erf, 3},
    {"exp2", DG_FN_EXP2, exp2, 2},
    {"log2", DG_FN_LOG2, log2, 3},
    {"log10", DG_FN_LOG10, log10, 3},
    {"erfc", DG_FN_ERFC, erfc, 8},
    {"erfinv", DG_FN_ERFINV, dg_erfinv, 5},
    {"lgamma", DG_FN_LGAMMA, lgamma, 1, 3, 1e-9},
    {"tanh", DG_FN_TANH, tanh, 3},
    {"sigmoid", DG_FN_SIGMOID, sigmoid, 3},
    {"silu", DG_FN_SWISH, silu, 4, -87, 1e-42},
    {"gelu", DG_FN_GELU, gelu, 5, -1, 1e-7},
    {"gelu_tanh", DG_FN_GELU_TANH, gelu_tanh, 4, -1, 1e-7},
};

static void check_value(const struct accuracy *row, float x, float actual)
{
    double exact = row->exact(x);
    float rounded = (float)exact;
    if (x == 0 && rounded == 0 && signbit(actual) != signbit(rounded))
        fail_msg("%s(%g) gave %g", row->name, x, actual);
    if (actual == rounded || (isnan(actual) && isnan(rounded)))
        return;

    double ulp = ldexp(FLT_EPSILON, ilogbf(fmaxf(fabsf(rounded), FLT_MIN)));
    double allowed = row->ulps * ulp + (x < row->tail_start ? row->tail_error : 0);
    if (!isfinite(rounded) || !(fabs(actual - exact) <= allowed))
        fail_msg("%s(%.9g) gave %.9g, not %.9g", row->name, x, actual, exact);
}

static void check_values(const dg_machine *machine, float *x, int64_t count)
{
    dg_type type = dg_type_make(DG_FLOAT32, 1, &count);
    float *y = test_malloc(dg_type_bytes(&type));
    dg_tensor in = {type, x};
    dg_tensor out = {type, y};

    for (size_t row = 0; row < DG_COUNT(accuracies); row++) {
        dg_elementwise job = {{accuracies[row].function, .alpha = 1}, 1, {&in}, &out};
        dg_elementwise_tuned(machine, &job);
        for (int64_t i = 0; i < count; i++)
            check_value(&accuracies[row], x[i], y[i]);
    }
    test_free(y);
}

enum { SAMPLES = 40000 };

static void test_every_magnitude(const dg_machine *machine)
{
    static float x[SAMPLES];

    for (uint32_t i = 0; i < SAMPLES; i++)
        x[i] = dg_float_from_bits(i * (UINT32_MAX / SAMPLES));
    check_values(machine, x, SAMPLES);
}

static void test_where_the_functions_bend(const dg_machine *machine)
{
    static float x[SAMPLES];
    uint64_t seed = 1;

    for (int i = 0; i < SAMPLES; i++)
        x[i] = random_float(&seed) * (i % 4 == 0 ? 110.0F : 7.0F);
    check_values(machine, x, SAMPLES);
}

/* The floats next to the zeros of sin and cos, where most of the angle cancels. */
static void test_long_angles(const dg_machine *machine)
{
    static float x[SAMPLES];

    for (int i = 0; i < SAMPLES; i++)
        x[i] = (float)((i < SAMPLES / 2 ? i : 501 * i) * M_PI_2);
    check_values(machine, x, SAMPLES);
}

static void test_edges(const dg_machine *machine)
{
    float x[] = {0,        -0.0F,   NAN,          INFINITY, -INFINITY, FLT_MAX,
                 -FLT_MAX, FLT_MIN, FLT_TRUE_MIN, 88.72F,   88.73F,    -87.4F,
                 -103.9F,  -104.1F, 0.625F,       1,        -1,        6,
                 -6};
    check_values(machine, x, DG_COUNT(x));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_every_magnitude),
        MACHINE_TEST(test_where_the_functions_bend),
        MACHINE_TEST(test_long_angles),
        MACHINE_TEST(test_edges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

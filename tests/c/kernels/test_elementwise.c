/* Elementwise kernels and conversions against their reference paths, under every instruction set.
 * The reference paths meet outside oracles in tests/python/ops/test_elementwise.py. */
#include "machines.h"

#include "kernels/elementwise/elementwise.h"
#include "kernels/move/convert.h"
#include "tensor/element.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

/* ---- Operands ---- */

static const double awkward_reals[] = {
    0,          -0.0,       1,         -1,       0.5,      -0.5,      1.5,    -2.5,
    0.49999997, 0.99999994, 1e-42,     -1e-30,   20,       -20,       88,     -88,
    200,        -200,       8388607.5, -8388609, 0x1p31,   -0x1p31,   0x1p63, -0x1p63,
    0x1p64,     3e38,       -3e38,     65519.9,  INFINITY, -INFINITY, NAN,
};
static const int64_t awkward_integers[] = {
    0,         1,         -1,
    2,         7,         63,
    64,        127,       128,
    256,       INT32_MAX, INT32_MIN,
    INT64_MAX, INT64_MIN, 0x4000004000000001, /* rounds to another float32 through a double */
};

static void store_random(uint64_t *seed, dg_dtype dtype, void *data, int64_t index)
{
    bool awkward = random_int(seed, 0, 2) == 0;
    uint64_t bits = random_bits(seed);

    if (dtype == DG_BOOL) /* a caller's true may be any byte */
        ((uint8_t *)data)[index] = bits & 1 ? (uint8_t)(bits >> 1) : 0;
    else if (!dg_dtype_in(dtype, DG_TYPES_FLOAT))
        dg_store_int(dtype, data, index,
                     awkward ? awkward_integers[bits % DG_COUNT(awkward_integers)] : (int64_t)bits);
    else
        dg_store_double(dtype, data, index,
                        awkward ? awkward_reals[bits % DG_COUNT(awkward_reals)]
                                : ldexpf(random_float(seed), (int)random_int(seed, -4, 4)));
}

/* It has no byte to spare, so a sanitizer sees any access past its end. */
static dg_tensor awkward_tensor(uint64_t *seed, dg_type type, dg_dtype dtype)
{
    type.dtype = dtype;
    dg_tensor tensor = {type, malloc(dg_type_bytes(&type))};
    int64_t count = dg_type_count(&type);

    assert_non_null(tensor.data);
    for (int64_t i = 0; i < count; i++)
        store_random(seed, dtype, tensor.data, i);
    return tensor;
}

/* Floats may differ by `tolerance` times the larger of the expected magnitude and `floor`. */
static void assert_same(const dg_tensor *actual, const dg_tensor *expected, double tolerance,
                        double floor, const char *what)
{
    dg_dtype dtype = expected->type.dtype;
    int64_t count = dg_type_count(&expected->type);

    for (int64_t i = 0; i < count; i++) {
        double a = dg_load_double(dtype, actual->data, i);
        double e = dg_load_double(dtype, expected->data, i);
        bool same =
            dg_dtype_in(dtype, DG_TYPES_FLOAT)
                ? a == e || (isnan(a) && isnan(e)) ||
                      (isfinite(e) && fabs(a - e) <= tolerance * fmax(fabs(e), floor))
                : dg_load_int(dtype, actual->data, i) == dg_load_int(dtype, expected->data, i);
        if (!same)
            fail_msg("%s: %s element %" PRId64 " is %.9g, expected %.9g", what,
                     dg_dtype_name(dtype), i, a, e);
    }
}

static void check_job(const dg_machine *machine, dg_elementwise job, dg_type shape, double floor)
{
    uint64_t seed = 1;
    dg_tensor expected = awkward_tensor(&seed, shape, shape.dtype);
    dg_tensor actual = awkward_tensor(&seed, shape, shape.dtype);
    double tolerance = shape.dtype == DG_FLOAT16    ? 0x1p-10
                       : shape.dtype == DG_BFLOAT16 ? 0x1p-7
                       : shape.dtype == DG_FLOAT64  ? 4 * DBL_EPSILON
                                                    : 1e-6;
    dg_text what = {""};

    job.out = &expected;
    dg_elementwise_reference(&job);
    job.out = &actual;
    dg_elementwise_tuned(machine, &job);

    dg_text_append(&what, "function %d on %s", job.formula.function, machine->kernels->name);
    assert_same(&actual, &expected, tolerance, floor, what.text);
    free(actual.data);
    free(expected.data);
}

/* ---- Every kernel ---- */

static int count_arguments(dg_function function)
{
    return 1 + (function >= DG_FN_ADD) + (function >= DG_FN_CLIP);
}

static bool gives_bool(dg_function function)
{
    return function == DG_FN_IS_NAN || function == DG_FN_IS_INF || function == DG_FN_EQUAL ||
           function == DG_FN_LESS || function == DG_FN_LESS_OR_EQUAL;
}

/* The magnitude below which a function's error is absolute. */
static double error_floor(dg_function function, dg_dtype dtype)
{
    if (function == DG_FN_GELU || function == DG_FN_GELU_TANH || function == DG_FN_HARD_SIGMOID ||
        function == DG_FN_HARD_SWISH || function == DG_FN_AFFINE)
        return 1;
    return dtype == DG_FLOAT16 ? 0x1p-14 : dtype == DG_FLOAT64 ? DBL_MIN : 100 * FLT_MIN;
}

static void check_function(const dg_machine *machine, dg_function function, dg_dtype dtype)
{
    uint64_t seed = function;
    dg_type shape = {gives_bool(function) ? DG_BOOL : dtype, 1, {4099}};
    dg_tensor in[DG_MAX_ARGUMENTS];
    dg_elementwise job = {{function, 0.5F, 0.75F}, count_arguments(function), {in, in + 1, in + 2}};

    for (int i = 0; i < DG_MAX_ARGUMENTS; i++)
        in[i] = awkward_tensor(&seed, shape, function == DG_FN_SELECT && i == 0 ? DG_BOOL : dtype);
    if (function == DG_FN_IDENTITY) /* with a scale, it would quantise */
        job.formula.alpha = 0;
    if (function == DG_FN_ADD_DIVIDE) /* so that a sum overflows on both paths or neither */
        job.formula.alpha = 1;
    for (int64_t i = 0; function == DG_FN_MUL_ADD && i < shape.dims[0]; i++)
        dg_store_double(dtype, in[1].data, i, i % 2 ? 0.5 : -1); /* not every set has an FMA */
    check_job(machine, job, shape, error_floor(function, dtype));

    /* Integers that fit in doubles are divided as those, and a whole bias is subtracted exactly. */
    job.formula.alpha = 3;
    for (int64_t i = 0; dg_dtype_bits(dtype) == 64 && i < 2 * shape.dims[0]; i++) {
        const dg_tensor *operand = &in[i % 2];
        if (dg_dtype_in(operand->type.dtype, DG_TYPES_INTEGER))
            dg_store_int(dtype, operand->data, i / 2,
                         (int64_t)random_bits(&seed) >> random_int(&seed, 13, 63) &
                             (function == DG_FN_POW && i % 2 ? 127 : -1));
    }
    if (dg_dtype_in(dtype, DG_TYPES_INTEGER))
        check_job(machine, job, shape, 0);
    for (int i = 0; i < DG_MAX_ARGUMENTS; i++)
        free(in[i].data);
}

static void check_table(const dg_machine *machine, dg_block_fn *const *table, dg_dtype_set dtypes)
{
    for (int function = 0; function < DG_N_FUNCTIONS; function++) {
        for (int dtype = 0; dtype < DG_DTYPE_LIMIT; dtype++) {
            if (table[function] && dg_dtype_in((dg_dtype)dtype, dtypes))
                check_function(machine, (dg_function)function, (dg_dtype)dtype);
        }
    }
}

static void test_kernels(const dg_machine *machine)
{
    const dg_elementwise_kernels *kernels = machine->kernels->elementwise;

    check_table(machine, kernels->float32, DG_TYPES_FLOAT);
    check_table(machine, kernels->int64, DG_TYPES_INTEGER);
    check_table(machine, kernels->boolean, DG_TYPE(DG_BOOL));
}

/* ---- Broadcasting ---- */

static dg_type random_shape(uint64_t *seed, dg_dtype dtype)
{
    static const int64_t sizes[] = {1, 2, 3, 5, 17, 63, 64, 65, 700, 1024, 2051};
    dg_type shape = {dtype, (int)random_int(seed, 0, 5)};

    do {
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = sizes[random_bits(seed) % DG_COUNT(sizes)];
    } while (dg_dim_product(NULL, shape.dims, shape.rank) > 25000);
    return shape;
}

static dg_type shape_that_broadcasts_to(uint64_t *seed, const dg_type *full)
{
    int dropped = random_int(seed, 0, 2) ? 0 : (int)random_int(seed, 0, full->rank);
    dg_type shape = dg_type_make(full->dtype, full->rank - dropped, full->dims + dropped);

    for (int axis = 0; axis < shape.rank; axis++) {
        if (random_int(seed, 0, 2) == 0)
            shape.dims[axis] = 1;
    }
    return shape;
}

static void test_broadcasting(const dg_machine *machine)
{
    static const dg_dtype dtypes[] = {DG_FLOAT32, DG_FLOAT16, DG_FLOAT64,
                                      DG_INT64,   DG_INT8,    DG_BOOL};
    uint64_t seed = 2;

    for (size_t round = 0; round < 240; round++) {
        dg_type shape = random_shape(&seed, dtypes[round % DG_COUNT(dtypes)]);
        dg_tensor in[DG_MAX_ARGUMENTS];

        for (int i = 0; i < DG_MAX_ARGUMENTS; i++)
            in[i] = awkward_tensor(&seed, shape_that_broadcasts_to(&seed, &shape),
                                   i == 0 ? DG_BOOL : shape.dtype);
        check_job(machine, (dg_elementwise){{DG_FN_SELECT}, 3, {in, in + 1, in + 2}}, shape, 0);
        if (shape.dtype != DG_BOOL)
            check_job(machine, (dg_elementwise){{DG_FN_MAX}, 2, {in + 1, in + 2}}, shape, 0);
        for (int i = 0; i < DG_MAX_ARGUMENTS; i++)
            free(in[i].data);
    }
}

static void test_in_place(const dg_machine *machine)
{
    static const dg_dtype dtypes[] = {DG_FLOAT32, DG_BFLOAT16, DG_FLOAT64, DG_INT64, DG_INT32};
    uint64_t seed = 3;

    for (size_t round = 0; round < 40; round++) {
        dg_type shape = random_shape(&seed, dtypes[round % DG_COUNT(dtypes)]);
        dg_tensor x = awkward_tensor(&seed, shape_that_broadcasts_to(&seed, &shape), shape.dtype);
        dg_tensor y = awkward_tensor(&seed, shape, shape.dtype);
        dg_tensor expected = awkward_tensor(&seed, shape, shape.dtype);

        dg_elementwise_reference(&(dg_elementwise){{DG_FN_SUB}, 2, {&x, &y}, &expected});
        dg_elementwise_tuned(machine, &(dg_elementwise){{DG_FN_SUB}, 2, {&x, &y}, &y});
        assert_same(&y, &expected, 0, 0, "in place");
        free(x.data);
        free(y.data);
        free(expected.data);
    }
}

/* ---- Conversion ---- */

static void check_conversion(const dg_machine *machine, dg_dtype from, dg_dtype to, int64_t count)
{
    uint64_t seed = 4;
    dg_type shape = {.rank = 1, .dims = {count}};
    dg_tensor in = awkward_tensor(&seed, shape, from);
    dg_tensor expected = awkward_tensor(&seed, shape, to);
    dg_tensor actual = awkward_tensor(&seed, shape, to);

    /* Stretches of everyday numbers take quicker ways. */
    for (int64_t i = 0; i < count / 2; i++)
        dg_store_double(from, in.data, i, 400 * random_float(&seed));
    dg_convert_reference(from, in.data, to, expected.data, count);
    dg_convert_parallel(machine, from, in.data, to, actual.data, count);
    assert_same(&actual, &expected, 0, 0, dg_dtype_name(from));
    if (dg_dtype_bits(from) == dg_dtype_bits(to)) {
        dg_convert(machine->kernels, from, in.data, to, in.data, count);
        assert_same(&(dg_tensor){expected.type, in.data}, &expected, 0, 0, "in place");
    }
    free(in.data);
    free(expected.data);
    free(actual.data);
}

static void test_conversions(const dg_machine *machine)
{
    for (dg_dtype_set from = DG_TYPES_ORDINARY; from; from &= from - 1) {
        for (dg_dtype_set to = DG_TYPES_ORDINARY; to; to &= to - 1)
            check_conversion(machine, __builtin_ctzll(from), __builtin_ctzll(to), 2085);
    }
    check_conversion(machine, DG_FLOAT16, DG_INT64, 40001); /* on several threads */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_kernels),
        MACHINE_TEST(test_broadcasting),
        MACHINE_TEST(test_in_place),
        MACHINE_TEST(test_conversions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

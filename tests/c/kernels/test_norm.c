/* The norm kernels, against the definition in double precision. */
#include "machines.h"
#include "tensors.h"

#include "kernels/rows/norm.h"

enum { X1, X2, BIAS, GAMMA, BETA, Y, SUM, MEAN, RSTD, N_TENSORS };

#define F32 DG_FLOAT32
#define F16 DG_FLOAT16
#define BF16 DG_BFLOAT16

/* A tensor without a dtype is absent. */
static const struct form {
    bool centred;
    dg_dtype dtypes[N_TENSORS];
    bool bias_per_row;
} forms[] = {
    {true, {[X1] = F32, [GAMMA] = F32, [Y] = F32}},
    {false, {[X1] = BF16, [GAMMA] = F32, [Y] = F32}},
    {false, {F32, F32, [GAMMA] = F32, [Y] = F32, F32, [RSTD] = F32}},
    {true, {F32, F32, F32, F32, F32, F32, F32, F32, F32}},
    {true, {F32, F32, F32, F32, F32, F32, F32, F32, F32}, .bias_per_row = true},
    {true, {F16, F16, F16, F16, F16, F16, F16, F32, F32}},
    {true, {BF16, BF16, BF16, F32, F32, BF16, BF16, BF16, BF16}},
    {false, {BF16, BF16, [GAMMA] = BF16, [Y] = BF16, BF16}},
    {true, {F32, F16, F32, F32, F32, F32, F32, F32, F32}},
};

static dg_tensor *if_present(dg_tensor *tensor)
{
    return tensor->data ? tensor : NULL;
}

static dg_norm describe(const struct form *form, dg_tensor *t)
{
    return (dg_norm){form->centred,
                     .axis = 1,
                     .epsilon = 1e-5F,
                     &t[X1],
                     if_present(&t[X2]),
                     if_present(&t[BIAS]),
                     &t[GAMMA],
                     if_present(&t[BETA]),
                     &t[Y],
                     if_present(&t[SUM]),
                     if_present(&t[MEAN]),
                     if_present(&t[RSTD])};
}

/* Repeats the tensor, and gives 0 for an absent one. */
static float broadcast(const dg_tensor *tensor, int64_t index)
{
    return tensor ? (float)element(tensor, index % dg_type_count(&tensor->type)) : 0;
}

static double sum_at(const dg_norm *norm, int64_t i)
{
    return broadcast(norm->x1, i) + broadcast(norm->x2, i) + broadcast(norm->bias, i);
}

static void check_output(const dg_tensor *output, int64_t index, double expected)
{
    if (output)
        assert_close(element(output, index), expected, tolerance_of(output->type.dtype));
}

static void check_row(const dg_norm *norm, int64_t row, int64_t width)
{
    int64_t begin = row * width;
    double mean = 0;
    double variance = 0;

    for (int64_t i = begin; norm->centred && i < begin + width; i++)
        mean += sum_at(norm, i) / (double)width;
    for (int64_t i = begin; i < begin + width; i++)
        variance += pow(sum_at(norm, i) - mean, 2) / (double)width;

    double rstd = 1 / sqrt(variance + norm->epsilon);
    check_output(norm->mean, row, mean);
    check_output(norm->rstd, row, rstd);
    for (int64_t i = begin; i < begin + width; i++) {
        double standard = (sum_at(norm, i) - mean) * rstd;
        check_output(norm->y, i, standard * broadcast(norm->gamma, i) + broadcast(norm->beta, i));
        check_output(norm->sum, i, sum_at(norm, i));
    }
}

/* In place and on one thread, it must give the same bits. */
static void check_in_place(const dg_machine *machine, const struct form *form, dg_tensor *t)
{
    dg_machine alone = with_one_thread(machine);
    dg_norm norm = describe(form, t);

    if (!norm.sum || form->dtypes[X1] != form->dtypes[X2])
        return;
    norm.y = &t[X1];
    norm.sum = &t[X2];
    assert_true(dg_norm_run(&alone, &norm));
    assert_memory_equal(t[X1].data, t[Y].data, dg_type_bytes(&t[Y].type));
    assert_memory_equal(t[X2].data, t[SUM].data, dg_type_bytes(&t[SUM].type));
}

static void check(const dg_machine *machine, const struct form *form, int64_t rows, int64_t width,
                  double mean)
{
    uint64_t seed = (uint64_t)width;
    dg_tensor t[N_TENSORS] = {0};

    for (int i = 0; i < N_TENSORS; i++) {
        bool shared = i == GAMMA || i == BETA || (i == BIAS && !form->bias_per_row);
        dg_type type = {form->dtypes[i], 2, {shared ? 1 : rows, i >= MEAN ? 1 : width}};
        if (type.dtype != DG_UNDEFINED)
            t[i] = random_tensor(&seed, type, i == X1 ? mean : 0, 1);
    }

    dg_norm norm = describe(form, t);
    assert_true(dg_norm_is_supported(&norm));
    assert_true(dg_norm_run(machine, &norm));
    for (int64_t row = 0; row < rows; row++)
        check_row(&norm, row, width);
    check_in_place(machine, form, t);

    for (int i = 0; i < N_TENSORS; i++)
        free(t[i].data);
    dg_scratch_reset(machine->scratch);
}

static void test_forms_and_shapes(const dg_machine *machine)
{
    static const int64_t shapes[][2] = {{1, 1}, {3, 7}, {2, 16}, {130, 83}, {2, 4500}};

    for (size_t f = 0; f < DG_COUNT(forms); f++) {
        for (size_t i = 0; i < DG_COUNT(shapes); i++)
            check(machine, &forms[f], shapes[i][0], shapes[i][1], 0);
    }
}

static void test_large_mean(const dg_machine *machine)
{
    for (size_t f = 0; f < DG_COUNT(forms); f++)
        check(machine, &forms[f], 3, 777, 30000);
    check(machine, &forms[0], 1, 200000, 1e6);
}

static void test_infinity_and_nan(const dg_machine *machine)
{
    for (size_t f = 0; f < DG_COUNT(forms); f++) {
        check(machine, &forms[f], 2, 19, INFINITY);
        check(machine, &forms[f], 2, 19, NAN);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_forms_and_shapes),
        MACHINE_TEST(test_large_mean),
        MACHINE_TEST(test_infinity_and_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

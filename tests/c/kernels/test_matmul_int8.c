/* Products of 8-bit integers, which are exact whatever their values. */
#include "jobs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* How far the elements lie from their zero point. */
typedef enum spread { NEAR, NEAR_WITH_OUTLIERS, ANYWHERE, LOWEST, HIGHEST, AT_THE_BOUND } spread;

static const struct product_case {
    int64_t m, n, k;
    dg_dtype a, b;
    int a_zero_point;
    spread a_spread, b_spread;
    bool is_transposed;
} cases[] = {
    {1, 1, 1, DG_UINT8, DG_INT8, 7, ANYWHERE, ANYWHERE},
    {3, 5, 0, DG_UINT8, DG_INT8, 7, ANYWHERE, ANYWHERE},
    {1, 130, 301, DG_UINT8, DG_UINT8, 0, ANYWHERE, ANYWHERE},
    {17, 70, 333, DG_UINT8, DG_INT8, 120, NEAR, NEAR},
    {15, 64, 600, DG_UINT8, DG_INT8, 9, NEAR_WITH_OUTLIERS, NEAR_WITH_OUTLIERS, true},
    {14, 33, 95, DG_INT8, DG_UINT8, -128, NEAR_WITH_OUTLIERS, NEAR},
    {13, 20, 257, DG_INT8, DG_INT8, 127, ANYWHERE, ANYWHERE, true},
    {131, 9, 40, DG_UINT8, DG_INT8, 128, ANYWHERE, NEAR},
    {13, 17, 128, DG_UINT8, DG_INT8, 0, HIGHEST, LOWEST},
    {13, 17, 128, DG_UINT8, DG_UINT8, 255, LOWEST, HIGHEST},
    {13, 17, 128, DG_INT8, DG_INT8, 0, LOWEST, LOWEST},
    /* Enough rows, far enough above their zero point, to be given an offset. */
    {128, 70, 100, DG_UINT8, DG_INT8, 3, ANYWHERE, NEAR},
    {100, 20, 400, DG_INT8, DG_UINT8, -128, ANYWHERE, ANYWHERE},
    {20, 9, 33, DG_UINT8, DG_INT8, 240, HIGHEST, ANYWHERE},
    {20, 20, 4099, DG_UINT8, DG_UINT8, 3, NEAR_WITH_OUTLIERS, NEAR}, /* several blocks of depth */
    {17, 20, 4099, DG_UINT8, DG_UINT8, 3, ANYWHERE, ANYWHERE},
    /* Sixteen products of 45 by 45 fit in 16 bits, and of 45 by 46 they do not. */
    {40, 17, 64, DG_INT8, DG_INT8, 0, AT_THE_BOUND, AT_THE_BOUND},
};

static int draw(spread how, int zero_point, int lowest, int64_t line, unsigned *seed)
{
    int noise = rand_r(seed) % 41 - 20;
    int anywhere = lowest + rand_r(seed) % 256;
    const int choices[] = {
        [NEAR] = zero_point + noise,
        [NEAR_WITH_OUTLIERS] = rand_r(seed) % 25 == 0 ? anywhere : zero_point + noise,
        [ANYWHERE] = anywhere,
        [LOWEST] = lowest,
        [HIGHEST] = lowest + 255,
        [AT_THE_BOUND] = (line % 2 ? -1 : 1) * (line < 20 ? 45 : 46),
    };
    return (int)dg_min(dg_max(choices[how], lowest), lowest + 255);
}

static void check_case(const dg_machine *machine, const struct product_case *row)
{
    int64_t m = row->m, n = row->n, k = row->k;
    uint8_t *a = malloc((size_t)(m * k + 1)), *b = malloc((size_t)(k * n + 1));
    uint8_t *b_zero_points = malloc((size_t)n), a_zero_point = (uint8_t)row->a_zero_point;
    int32_t *actual = malloc((size_t)(m * n) * sizeof *actual);
    int32_t *expected = malloc((size_t)(m * n) * sizeof *expected);
    int b_lowest = dg_lowest_byte(row->b);
    unsigned seed = 1;

    for (int64_t i = 0; i < m * k; i++)
        a[i] =
            (uint8_t)draw(row->a_spread, row->a_zero_point, dg_lowest_byte(row->a), i / k, &seed);
    for (int64_t i = 0; i < k * n; i++)
        b[i] = (uint8_t)draw(row->b_spread, b_lowest + 128, b_lowest, i % n, &seed);
    for (int64_t i = 0; i < n; i++)
        b_zero_points[i] = (uint8_t)rand_r(&seed);

    dg_weight weight = {dg_dense_matrices(b, row->b, n, k, row->is_transposed),
                        .zero_points = {b_zero_points, row->b, .line_stride = 1}, .n = n};
    dg_matmul job =
        plain_job(DG_INT8, dg_dense_matrices(a, row->a, m, k, true), weight, DG_INT32, expected);
    job.a.zero_points = (dg_matrices){&a_zero_point, row->a};
    run_batch(machine, job, (dg_walk){0}, m, k, dg_matmul_reference);
    job.products->c = actual;
    run_batch(machine, job, (dg_walk){0}, m, k, dg_matmul_run);
    assert_memory_equal(actual, expected, (size_t)(m * n) * sizeof *actual);

    free(expected);
    free(actual);
    free(b_zero_points);
    free(b);
    free(a);
}

static void test_sums_are_exact(const dg_machine *machine)
{
    dg_machine alone = with_one_thread(machine);

    for (size_t i = 0; i < DG_COUNT(cases); i++) {
        check_case(machine, &cases[i]);
        check_case(&alone, &cases[i]);
    }
}

/* Multiples of 1/8, so that every order of adding their magnitudes gives the same scale. */
static float draw_float(int64_t row, int64_t depth, unsigned *seed)
{
    const float x = (float)(rand_r(seed) % 33 - 16) / 8, large = rand_r(seed) % 60 ? x : 200 * x;
    const float choices[] = {
        x,                         /* no outliers */
        large,                     /* a few */
        rand_r(seed) % 20 ? 0 : x, /* sparse */
        depth == 2 ? -100000 : x,  /* one that sets the mean */
        0,                         /* nothing to scale */
        depth == 0 ? NAN : large,  /* these two give NaN */
        depth == 0 ? INFINITY : x,
        x > 0 ? 2 : -2, /* pairs that would saturate */
    };
    return choices[row % (int64_t)DG_COUNT(choices)];
}

static void check_float_rows(const dg_machine *machine, int64_t m, int64_t n, int64_t k)
{
    float *a = malloc((size_t)(m * k) * sizeof *a), *c = malloc((size_t)(2 * m * n) * sizeof *c);
    int8_t *b = malloc((size_t)(k * n));
    const float scale = 0.5F;
    unsigned seed = 2;

    for (int64_t i = 0; i < m * k; i++)
        a[i] = draw_float(i / k, i % k, &seed);
    for (int64_t i = 0; i < k * n; i++)
        b[i] = (int8_t)rand_r(&seed);

    dg_weight weight = {dg_dense_matrices(b, DG_INT8, n, k, false), {&scale, DG_FLOAT32}, .n = n};
    dg_matmul job = plain_job(DG_INT8, dg_dense_matrices(a, DG_FLOAT32, m, k, true), weight,
                              DG_FLOAT32, c + m * n);
    run_batch(machine, job, (dg_walk){0}, m, k, dg_matmul_reference);
    job.products->c = c;
    run_batch(machine, job, (dg_walk){0}, m, k, dg_matmul_run);
    for (int64_t i = 0; i < m * n; i++) {
        const float expected = c[m * n + i];
        assert_true(isnan(expected) ? isnan(c[i])
                                    : fabsf(c[i] - expected) <= 1e-6F * fabsf(expected) + 0.02F);
    }
    free(b);
    free(c);
    free(a);
}

static void test_float_rows_keep_their_outliers(const dg_machine *machine)
{
    check_float_rows(machine, 7, 5, 3);
    check_float_rows(machine, 7, 70, 384);
    check_float_rows(machine, 40, 70, 333);
    check_float_rows(machine, 16, 20, 4099);
}

int main(void)
{
    const struct CMUnitTest tests[] = {MACHINE_TEST(test_sums_are_exact),
                                       MACHINE_TEST(test_float_rows_keep_their_outliers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Products with weights of 2, 4 and 8 bits in blocks, and those in float64 and integers. */
#include "jobs.h"
#include "tensors.h"

enum { N = 70, MAX_ROWS = 14 };

static const struct format {
    dg_dtype codes;
    int code_bits;
    int64_t block_depth;
    dg_dtype scales, zero_points;
    dg_dtype arithmetic;
} formats[] = {
    {DG_UINT8, 2, 16, DG_FLOAT32, DG_UINT8, DG_FLOAT32},
    {DG_UINT8, 4, 32, DG_FLOAT16, DG_UINT8, DG_FLOAT32},
    {DG_UINT8, 4, 32, DG_FLOAT32, 0, DG_FLOAT32},
    {DG_UINT8, 8, 16, DG_FLOAT32, DG_FLOAT32, DG_FLOAT32},
    {DG_INT4, 0, 96, DG_FLOAT32, DG_INT4, DG_FLOAT32},
    {DG_INT4, 0, 8, DG_BFLOAT16, 0, DG_FLOAT32},
    {DG_INT8, 0, 32, DG_FLOAT32, DG_INT8, DG_FLOAT32},
    {DG_FLOAT8_E4M3FN, 0, 32, DG_FLOAT8_E8M0, 0, DG_FLOAT32},
    {DG_FLOAT8_E5M2, 0, 20, DG_FLOAT32, 0, DG_FLOAT32},
    {DG_HIFLOAT8, 0, 64, DG_FLOAT32, 0, DG_FLOAT32},
    {DG_FLOAT4_E2M1, 0, 32, DG_FLOAT8_E8M0, 0, DG_FLOAT32},
    {DG_UINT8, 4, 32, DG_FLOAT32, DG_UINT8, DG_INT8},
    {DG_UINT8, 4, 64, DG_FLOAT16, 0, DG_INT8},
    {DG_INT4, 0, 16, DG_FLOAT32, DG_INT4, DG_INT8},
};

/* [N][depth]. Integers take every value, and every fifth byte of them is as large as can be. */
static dg_matrices random_array(uint64_t *seed, dg_dtype dtype, int code_bits, int64_t depth)
{
    if (!dtype)
        return (dg_matrices){0};

    int bits = dtype == DG_UINT8 ? code_bits : 0;
    int64_t stored = bits ? dg_ceil_div(depth * bits, 8) : depth;
    dg_tensor tensor = {{dtype, 2, {N, stored}}, calloc(dg_dtype_bytes(dtype, N * stored), 1)};
    uint8_t *bytes = tensor.data;

    assert_non_null(bytes);
    for (int64_t i = 0; i < N * stored; i++) {
        if (dtype == DG_FLOAT8_E8M0)
            bytes[i] = (uint8_t)random_int(seed, 123, 127);
        else if (!dg_dtype_in(dtype, DG_TYPES_8BIT_INT | DG_TYPES_4BIT))
            dg_store_double(dtype, bytes, i, random_float(seed));
        else
            bytes[i * dg_dtype_bits(dtype) / 8] =
                i % 5 == 0 ? UINT8_MAX : (uint8_t)random_bits(seed);
    }

    return (dg_matrices){bytes, dtype, .depth_stride = 1, .line_stride = stored, .code_bits = bits};
}

static void free_weight(const dg_weight *weight)
{
    free((void *)weight->codes.data);
    free((void *)weight->scales.data);
    free((void *)weight->zero_points.data);
}

static void pack_weight(const dg_machine *machine, dg_matmul *job)
{
    dg_weight *weight = &job->products->weight;
    dg_matrices *arrays[] = {&weight->codes, &weight->scales, &weight->zero_points};

    for (size_t i = 0; i < DG_COUNT(arrays) && arrays[i]->dtype; i++)
        pack_array(machine, job, arrays[i], 1, arrays[i]->line_stride);
}

/* All rows at once must be right. Fewer of them must give the same bits, packed or not. */
static void check_format(const dg_machine *machine, const struct format *format, int64_t k)
{
    static float expected[MAX_ROWS * N], all[MAX_ROWS * N], some[MAX_ROWS * N];
    uint64_t seed = 1;
    int64_t n_blocks = dg_ceil_div(k, format->block_depth);
    dg_tensor a = random_tensor(&seed, (dg_type){DG_FLOAT32, 2, {MAX_ROWS, k}}, 0, 1);
    const dg_weight weight = {
        random_array(&seed, format->codes, format->code_bits, k),
        random_array(&seed, format->scales, 0, n_blocks),
        random_array(&seed, format->zero_points, format->code_bits, n_blocks),
        N,
        format->block_depth,
        format->code_bits ? 1 << (format->code_bits - 1) : 0,
    };
    dg_matmul job =
        plain_job(format->arithmetic, dg_dense_matrices(a.data, DG_FLOAT32, MAX_ROWS, k, true),
                  weight, DG_FLOAT32, expected);
    float largest = 0;

    for (int64_t i = 0; i < k; i++) /* the first row as large as sums can get */
        ((float *)a.data)[i] = 1;
    run_batch(machine, job, (dg_walk){0}, MAX_ROWS, k, dg_matmul_reference);
    job.products->c = all;
    run_batch(machine, job, (dg_walk){0}, MAX_ROWS, k, dg_matmul_run);
    for (size_t i = 0; i < DG_COUNT(all); i++)
        largest = fmaxf(largest, fabsf(expected[i]));
    for (size_t i = 0; i < DG_COUNT(all); i++)
        assert_true(fabsf(all[i] - expected[i]) <= 1e-5 * largest);

    job.products->c = some;
    pack_weight(machine, &job);
    for (int64_t rows = 1; rows < 10; rows++) {
        run_batch(machine, job, (dg_walk){0}, rows, k, dg_matmul_run);
        assert_memory_equal(some, all, (size_t)rows * N * sizeof *all);
    }
    free_weight(&job.products->weight);
    free_weight(&weight);
    free(a.data);
}

static void test_every_format(const dg_machine *machine)
{
    for (size_t i = 0; i < DG_COUNT(formats); i++) {
        check_format(machine, &formats[i], 93);
        check_format(machine, &formats[i], 1280); /* several blocks of depth */
    }
}

static dg_tensor random_matrix(uint64_t *seed, dg_dtype dtype, int64_t rows, int64_t columns)
{
    dg_tensor x = random_tensor(seed, (dg_type){dtype, 2, {rows, columns}}, 0, 1);

    for (int64_t i = 0; dg_dtype_in(dtype, DG_TYPES_INTEGER) && i < rows * columns; i++)
        dg_store_int(dtype, x.data, i, (int64_t)random_bits(seed));
    return x;
}

static void test_wide_sums_have_the_bits_of_the_reference(const dg_machine *machine)
{
    static const dg_dtype dtypes[][2] = {
        {DG_FLOAT64, DG_FLOAT64}, {DG_FLOAT64, DG_FLOAT32}, {DG_FLOAT64, DG_FLOAT16},
        {DG_INT32, DG_INT32},     {DG_INT32, DG_UINT32},    {DG_INT64, DG_UINT64},
    };
    uint64_t seed = 2;

    for (size_t i = 0; i < 4 * DG_COUNT(dtypes); i++) {
        dg_dtype dtype = dtypes[i / 4][1];
        int64_t m = random_int(&seed, 1, 9), n = random_int(&seed, 1, N), k = i % 4 * 150;
        dg_tensor a = random_matrix(&seed, dtype, m, k), b = random_matrix(&seed, dtype, k, n);
        dg_tensor c = random_matrix(&seed, dtype, m, n),
                  expected = random_matrix(&seed, dtype, m, n);
        dg_matmul job = plain_job(
            dtypes[i / 4][0], dg_dense_matrices(a.data, dtype, m, k, i % 2),
            (dg_weight){dg_dense_matrices(b.data, dtype, n, k, i % 3), .n = n}, dtype, c.data);

        run_batch(machine, job, (dg_walk){0}, m, k, dg_matmul_run);
        job.products->c = expected.data;
        run_batch(machine, job, (dg_walk){0}, m, k, dg_matmul_reference);
        assert_memory_equal(c.data, expected.data, dg_type_bytes(&c.type));
        free(a.data);
        free(b.data);
        free(c.data);
        free(expected.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_every_format),
        MACHINE_TEST(test_wide_sums_have_the_bits_of_the_reference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

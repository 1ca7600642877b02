/* Matrix products, against their definition in double precision. */
#include "jobs.h"
#include "tensors.h"

#include "kernels/move/convert.h"

/* An operand whose batch is 1 meets every matrix of the other. */
struct shape {
    int64_t a_batch, b_batch, m, n, k;
};

struct example {
    struct shape shape;
    dg_tensor a, b, c, bias, residual;
    dg_matmul job;
};

static dg_tensor random_matrices(uint64_t *seed, dg_dtype dtype, int64_t batch, int64_t rows,
                                 int64_t columns)
{
    return random_tensor(seed, dg_type_make(dtype, 3, (dg_dim[]){batch, rows, columns}), 0, 1);
}

static dg_tensor transposed(const dg_tensor *x)
{
    int64_t rows = x->type.dims[1];
    int64_t columns = x->type.dims[2];
    uint64_t seed = 0;
    dg_tensor y = random_matrices(&seed, x->type.dtype, x->type.dims[0], columns, rows);

    for (int64_t i = 0; i < dg_type_count(&x->type); i++) {
        int64_t within = i % (rows * columns);
        int64_t to = i - within + within % columns * rows + within / columns;
        dg_store_double(y.type.dtype, y.data, to, element(x, i));
    }
    return y;
}

static dg_formula random_activation(uint64_t *seed)
{
    dg_formula formula = {.alpha = 0.5F, .beta = 2};

    do
        formula.function = (dg_function)random_int(seed, 1, DG_N_FUNCTIONS - 1);
    while (!dg_is_register_activation(formula.function));
    return formula;
}

/* With a random epilogue. */
static struct example make_example(uint64_t *seed, dg_dtype dtype, struct shape shape)
{
    int64_t batch = dg_max(shape.a_batch, shape.b_batch);
    struct example example = {.shape = shape};

    example.a = random_matrices(seed, dtype, shape.a_batch, shape.m, shape.k);
    example.b = random_matrices(seed, dtype, shape.b_batch, shape.k, shape.n);
    example.c = random_matrices(seed, dtype, batch, shape.m, shape.n);
    example.bias = random_matrices(seed, DG_FLOAT32, 1, 1, shape.n);
    example.residual = random_matrices(seed, DG_FLOAT32, batch, shape.m, shape.n);

    int64_t features = random_int(seed, 0, 15);
    example.job =
        plain_job(dtype == DG_BFLOAT16 ? dtype : DG_FLOAT32,
                  dg_dense_matrices(example.a.data, dtype, shape.m, shape.k, true),
                  (dg_weight){dg_dense_matrices(example.b.data, dtype, shape.n, shape.k, false),
                              .n = shape.n},
                  dtype, example.c.data);
    example.job.products->epilogue = (dg_epilogue){
        .alpha = features & 1 ? -0.75F : 1,
        .bias = features & 2 ? example.bias.data : NULL,
        .activation = features & 4 ? random_activation(seed) : (dg_formula){DG_FN_IDENTITY},
        .residual = features & 8 ? example.residual.data : NULL,
        .residual_stride = shape.n,
    };
    return example;
}

static void free_example(const struct example *example)
{
    free(example->a.data);
    free(example->b.data);
    free(example->c.data);
    free(example->bias.data);
    free(example->residual.data);
}

static double expected_at(const struct example *example, int64_t index)
{
    struct shape shape = example->shape;
    const dg_epilogue *epilogue = &example->job.products->epilogue;
    int64_t matrix = index / (shape.m * shape.n);
    int64_t column = index % shape.n;
    int64_t a_start = (matrix % shape.a_batch * shape.m + index / shape.n % shape.m) * shape.k;
    int64_t b_start = matrix % shape.b_batch * shape.k * shape.n + column;
    double sum = 0;

    for (int64_t k = 0; k < shape.k; k++)
        sum += element(&example->a, a_start + k) * element(&example->b, b_start + k * shape.n);
    sum = sum * epilogue->alpha + (epilogue->bias ? epilogue->bias[column] : 0);
    sum = dg_apply_formula(&epilogue->activation, sum, 0, 0);
    return sum + (epilogue->residual ? epilogue->residual[index] : 0);
}

static void run(const dg_machine *machine, dg_matmul job, struct shape shape)
{
    dg_walk batch = {
        1, {{dg_max(shape.a_batch, shape.b_batch), {shape.a_batch > 1, shape.b_batch > 1}}}};

    run_batch(machine, job, batch, shape.m, shape.k, dg_matmul_run);
}

static void assert_same_bits(const dg_machine *machine, dg_matmul job,
                             const struct example *example)
{
    uint64_t seed = 0;
    dg_tensor c = random_tensor(&seed, example->c.type, 0, 1);

    job.products->c = c.data;
    run(machine, job, example->shape);
    assert_memory_equal(c.data, example->c.data, dg_type_bytes(&c.type));
    free(c.data);
}

static void assert_same_bits_packed(const dg_machine *machine, dg_matmul job,
                                    const struct example *example)
{
    void *packed = pack_array(machine, &job, &job.products->weight.codes, example->shape.b_batch,
                              example->shape.k);

    assert_same_bits(machine, job, example);
    free(packed);
}

static void check_other_storage(const dg_machine *machine, const struct example *example)
{
    struct shape shape = example->shape;
    dg_tensor a = transposed(&example->a);
    dg_tensor b = transposed(&example->b);
    dg_matmul job = example->job;

    assert_same_bits(machine, job, example);
    assert_same_bits_packed(machine, job, example);
    job.products->weight.codes = dg_dense_matrices(b.data, b.type.dtype, shape.n, shape.k, true);
    assert_same_bits(machine, job, example);
    job.a.values = dg_dense_matrices(a.data, a.type.dtype, shape.m, shape.k, false);
    assert_same_bits_packed(machine, job, example);
    free(a.data);
    free(b.data);
}

/* The plain product on one thread must be right, and every other way must give its bits. */
static void check(const dg_machine *machine, uint64_t *seed, dg_dtype dtype, struct shape shape)
{
    struct example example = make_example(seed, dtype, shape);
    dg_machine alone = with_one_thread(machine);
    double tolerance = tolerance_of(dtype) + 1e-7 * (double)shape.k;

    run(&alone, example.job, shape);
    for (int64_t i = 0; i < dg_type_count(&example.c.type); i++)
        assert_close(element(&example.c, i), expected_at(&example, i), tolerance);
    check_other_storage(machine, &example);
    free_example(&example);
}

static void test_every_shape_of_tile(const dg_machine *machine)
{
    const dg_weight_format *format =
        dg_find_weight_format(machine->kernels, DG_FLOAT32, &(dg_matrices){.dtype = DG_FLOAT32});
    uint64_t seed = 1;

    for (int64_t m = 1; m <= format->tile_rows + 1; m++) {
        for (int64_t n = 1; n <= format->panel_width + 1; n++)
            check(machine, &seed, DG_FLOAT32, (struct shape){1, 1, m, n, random_int(&seed, 1, 20)});
    }
}

/* Without an epilogue these take a path of their own, and with a transposed b the usual one. */
static void test_tiny_matrices(const dg_machine *machine)
{
    uint64_t seed = 8;

    for (int64_t k = 1; k <= DG_SMALL_DEPTH + 1; k++) {
        for (int64_t n = 1; n <= 17; n += 1 + n / 4) {
            int64_t batch = n % 2 ? 1 : 1500;
            struct example example = make_example(
                &seed, DG_FLOAT32, (struct shape){k % 2 ? batch : 1, batch, 10000 / batch, n, k});

            example.job.products->epilogue = (dg_epilogue){.alpha = 1};
            run(machine, example.job, example.shape);
            check_other_storage(machine, &example);
            free_example(&example);
        }
    }
}

static void test_bands_blocks_and_batches(const dg_machine *machine)
{
    static const dg_dtype dtypes[] = {DG_FLOAT32, DG_FLOAT16, DG_BFLOAT16};
    static const struct shape shapes[] = {
        {1, 1, 5, 70, 0},    /* nothing to sum */
        {1, 1, 1, 200, 300}, /* one row */
        {1, 1, 70, 1, 130},  /* one column */
        {1, 1, 2, 21, 9000}, /* several blocks of depth, on every instruction set */
        {1, 1, 1, 100, 999}, /* fewer panels than threads */
        {1, 1, 49, 67, 600}, /* ample rows */
        {1, 1, 800, 17, 5},  /* several bands */
        {4, 1, 13, 80, 33},  /* a batch that becomes rows */
        {1, 3, 13, 80, 33},  /* one a for every b */
        {500, 500, 2, 9, 3}, /* many strips to a task */
    };
    uint64_t seed = 2;

    for (size_t i = 0; i < DG_COUNT(shapes); i++) {
        for (size_t d = 0; d < DG_COUNT(dtypes); d++)
            check(machine, &seed, dtypes[d], shapes[i]);
    }
}

static dg_tensor widened(const dg_tensor *x)
{
    uint64_t seed = 0;
    dg_tensor y = random_matrices(&seed, DG_FLOAT32, 1, x->type.dims[1], x->type.dims[2]);

    for (int64_t i = 0; i < dg_type_count(&x->type); i++)
        dg_store_double(DG_FLOAT32, y.data, i, element(x, i));
    return y;
}

static void test_narrow_b_gives_the_bits_of_its_widened_copy(const dg_machine *machine)
{
    static const int64_t rows[] = {1, 2, 3, 4, 5, 6, 16, 50};
    uint64_t seed = 3;

    for (size_t i = 0; i < 2 * DG_COUNT(rows); i++) {
        dg_dtype dtype = i % 2 ? DG_FLOAT16 : DG_BFLOAT16;
        struct shape shape = {1, 1, rows[i / 2], 135, 210};
        struct example example = make_example(&seed, DG_FLOAT32, shape);
        dg_tensor narrow = random_matrices(&seed, dtype, 1, shape.k, shape.n);
        dg_tensor wide = widened(&narrow);
        dg_matrices *b = &example.job.products->weight.codes;

        b->data = wide.data;
        run(machine, example.job, shape);
        b->data = narrow.data;
        b->dtype = dtype;
        assert_same_bits(machine, example.job, &example);
        assert_same_bits_packed(machine, example.job, &example);
        free(narrow.data);
        free(wide.data);
        free_example(&example);
    }
}

static void test_rounding_gives_the_bits_of_bfloat16_operands(const dg_machine *machine)
{
    static const struct shape shapes[] = {
        {1, 1, 1, 200, 301}, {1, 1, 50, 21, 33}, {1, 1, 7, 64, 9001}, {2, 2, 13, 80, 64}};
    uint64_t seed = 7;

    for (size_t i = 0; i < DG_COUNT(shapes) && dg_bfloat16_format(machine->kernels); i++) {
        struct example example = make_example(&seed, DG_FLOAT32, shapes[i]);
        dg_tensor a = random_tensor(&seed, example.a.type, 0, 1);
        dg_tensor b = random_tensor(&seed, example.b.type, 0, 1);
        dg_matmul rounded = example.job;

        dg_convert_reference(DG_FLOAT32, example.a.data, DG_BFLOAT16, a.data,
                             dg_type_count(&a.type));
        dg_convert_reference(DG_FLOAT32, example.b.data, DG_BFLOAT16, b.data,
                             dg_type_count(&b.type));
        rounded.a.values.data = a.data;
        rounded.products->weight.codes.data = b.data;
        rounded.a.values.dtype = rounded.products->weight.codes.dtype = DG_BFLOAT16;
        rounded.arithmetic = example.job.arithmetic = DG_BFLOAT16;
        run(machine, rounded, shapes[i]);
        check_other_storage(machine, &example);
        free(a.data);
        free(b.data);
        free_example(&example);
    }
}

/* Products of one a, each computed alone into its own c. `job` writes to `results` instead. */
struct siblings {
    struct example examples[DG_MAX_PRODUCTS];
    dg_matmul job;
    dg_tensor results[DG_MAX_PRODUCTS];
};

static void make_siblings(const dg_machine *machine, int64_t m, const int64_t *widths,
                          struct siblings *siblings)
{
    uint64_t seed = (uint64_t)m;

    for (int i = 0; i < DG_MAX_PRODUCTS; i++) {
        struct example *example = &siblings->examples[i];
        *example = make_example(&seed, DG_FLOAT32, (struct shape){2, 1, m, widths[i], 150});
        example->job.a = siblings->examples[0].job.a;
        run(machine, example->job, example->shape);
        siblings->results[i] = random_tensor(&seed, example->c.type, 0, 1);
    }
    siblings->job = siblings->examples[0].job;
    siblings->job.n_products = DG_MAX_PRODUCTS;
    for (int i = 0; i < DG_MAX_PRODUCTS; i++) {
        siblings->job.products[i] = siblings->examples[i].job.products[0];
        siblings->job.products[i].c = siblings->results[i].data;
    }
}

static void free_siblings(struct siblings *siblings)
{
    for (int i = 0; i < DG_MAX_PRODUCTS; i++) {
        free_example(&siblings->examples[i]);
        free(siblings->results[i].data);
    }
}

static void test_merged_products_give_the_bits_of_each_alone(const dg_machine *machine)
{
    for (int64_t m = 1; m < 100; m += 30) {
        struct siblings siblings;
        make_siblings(machine, m, (int64_t[]){7, 130, 64}, &siblings);
        run(machine, siblings.job, siblings.examples->shape);
        for (int i = 0; i < DG_MAX_PRODUCTS; i++)
            assert_memory_equal(siblings.results[i].data, siblings.examples[i].c.data,
                                dg_type_bytes(&siblings.results[i].type));
        free_siblings(&siblings);
    }
}

static void test_gated_product_gives_the_bits_of_a_multiplication(const dg_machine *machine)
{
    for (int64_t m = 1; m < 100; m += 30) {
        struct siblings siblings;
        make_siblings(machine, m, (int64_t[]){135, 135, 1}, &siblings);
        siblings.job.n_products = 2;
        siblings.job.is_gated = true;
        run(machine, siblings.job, siblings.examples->shape);

        const float *gate = siblings.examples[0].c.data, *up = siblings.examples[1].c.data;
        for (int64_t i = 0; i < dg_type_count(&siblings.results[1].type); i++)
            assert_close(element(&siblings.results[1], i), (float)(gate[i] * up[i]), 0);
        free_siblings(&siblings);
    }
}

/* An infinity times the zeros that pad a panel is NaN, which must not reach the result. */
static void test_infinity_stays_in_its_row(const dg_machine *machine)
{
    const float a[2][2] = {{INFINITY, 1}, {2, 3}};
    const float b[2][3] = {{1, -1, 0}, {1, 1, 1}};
    const float expected[6] = {INFINITY, -INFINITY, NAN, 5, 1, 3};
    float c[6];
    dg_weight weight = {dg_dense_matrices(b, DG_FLOAT32, 3, 2, false), .n = 3};

    run(machine,
        plain_job(DG_FLOAT32, dg_dense_matrices(a, DG_FLOAT32, 2, 2, true), weight, DG_FLOAT32, c),
        (struct shape){1, 1, 2, 3, 2});
    for (size_t i = 0; i < DG_COUNT(c); i++)
        assert_close(c[i], expected[i], 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_every_shape_of_tile),
        MACHINE_TEST(test_tiny_matrices),
        MACHINE_TEST(test_bands_blocks_and_batches),
        MACHINE_TEST(test_narrow_b_gives_the_bits_of_its_widened_copy),
        MACHINE_TEST(test_rounding_gives_the_bits_of_bfloat16_operands),
        MACHINE_TEST(test_merged_products_give_the_bits_of_each_alone),
        MACHINE_TEST(test_gated_product_gives_the_bits_of_a_multiplication),
        MACHINE_TEST(test_infinity_stays_in_its_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

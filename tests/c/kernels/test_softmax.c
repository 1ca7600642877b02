/* The softmax kernels, against the definition in double precision. */
#include "machines.h"
#include "tensors.h"

#include "kernels/rows/softmax.h"

#include <float.h>

static const dg_dtype dtypes[] = {DG_FLOAT32, DG_FLOAT16, DG_BFLOAT16};

static void check_line(const dg_tensor *x, const dg_tensor *y, int64_t start, bool logarithm)
{
    int64_t step = x->type.dims[2];
    int64_t end = start + x->type.dims[1] * step;
    double largest = -INFINITY;
    double total = 0;

    for (int64_t i = start; i < end; i += step)
        largest = fmax(largest, element(x, i));
    for (int64_t i = start; i < end; i += step)
        total += exp(element(x, i) - largest);
    for (int64_t i = start; i < end; i += step) {
        double expected = element(x, i) - largest - log(total);
        assert_close(element(y, i), logarithm ? expected : exp(expected),
                     tolerance_of(y->type.dtype));
    }
}

/* Along the middle of three axes. It must give the same bits in place on one thread. Frees x. */
static void check(const dg_machine *machine, dg_tensor x, bool logarithm)
{
    const dg_dim *dims = x.type.dims;
    uint64_t seed = 0;
    dg_tensor y = random_tensor(&seed, x.type, 0, 1);
    dg_softmax softmax = {logarithm ? DG_LOG_SOFTMAX : DG_SOFTMAX,
                          x.type.dtype,
                          dims[0],
                          dims[1],
                          dims[2],
                          x.data,
                          y.data};

    dg_softmax_run(machine, &softmax);
    for (int64_t line = 0; line < dims[0] * dims[2]; line++)
        check_line(&x, &y, line / dims[2] * dims[1] * dims[2] + line % dims[2], logarithm);

    dg_machine alone = with_one_thread(machine);
    softmax.y = x.data;
    dg_softmax_run(&alone, &softmax);
    assert_memory_equal(x.data, y.data, dg_type_bytes(&x.type));
    free(y.data);
    free(x.data);
}

static void test_shapes(const dg_machine *machine)
{
    static const dg_dim shapes[][3] = {{1, 1, 1},    {3, 7, 1},    {2, 16, 1},
                                       {130, 67, 1}, {1, 5000, 1}, {2, 1, 5},
                                       {3, 10, 2},   {2, 5, 32},   {3, 150, 45}};
    uint64_t seed = 1;

    for (size_t i = 0; i < DG_COUNT(shapes); i++) {
        for (size_t d = 0; d < DG_COUNT(dtypes); d++) {
            dg_type type = dg_type_make(dtypes[d], 3, shapes[i]);
            check(machine, random_tensor(&seed, type, -200, 8), false);
            check(machine, random_tensor(&seed, type, 200, 8), true);
        }
    }
}

static void test_special_values(const dg_machine *machine)
{
    static const struct {
        float all, one;
    } cases[] = {{0, NAN},       {0, INFINITY},          {0, -INFINITY},      {0, 1e4F},
                 {-INFINITY, 0}, {-INFINITY, -INFINITY}, {-FLT_MAX, -FLT_MAX}};
    uint64_t seed = 2;

    for (size_t i = 0; i < DG_COUNT(cases); i++) {
        for (int variant = 0; variant < 4; variant++) {
            dg_type type = {DG_FLOAT32, 3, {2, 21, variant & 1 ? 3 : 1}};
            dg_tensor x = random_tensor(&seed, type, cases[i].all, 1);
            ((float *)x.data)[19] = cases[i].one;
            check(machine, x, variant & 2);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_shapes),
        MACHINE_TEST(test_special_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The tuned reductions against the reference path, and against themselves on one thread. */
#include "machines.h"
#include "tensors.h"

#include "kernels/rows/reduce.h"

static const dg_dtype dtypes[] = {DG_FLOAT32, DG_FLOAT16, DG_BFLOAT16, DG_FLOAT64};
static const dg_dtype integer_dtypes[] = {DG_INT8,   DG_UINT16, DG_INT32,
                                          DG_UINT32, DG_INT64,  DG_UINT64};

/* Short and long lines, ragged vectors, several tiles, and few results of many terms. */
static const struct {
    dg_dim dims[4];
    unsigned axes;
} shapes[] = {
    {{1, 1, 1, 1}, 0xf},     {{2, 3, 5, 7}, 0x0},     {{2, 3, 5, 7}, 0x5},
    {{2, 3, 5, 7}, 0xa},     {{2, 3, 1, 7}, 0x4},     {{1, 1, 1500, 3}, 0x8},
    {{1, 2, 40, 67}, 0x8},   {{1, 2, 300, 19}, 0x4},  {{1, 1, 7, 1100}, 0x4},
    {{1, 1, 2, 9001}, 0x8},  {{1, 1, 1, 70001}, 0x8}, {{1, 1, 2100, 33}, 0x4},
    {{700, 2, 1, 101}, 0x9}, {{2, 0, 3, 1}, 0x2},     {{1, 2, 3000, 3}, 0x4},
    {{1, 1, 333, 7}, 0x8},
};

typedef struct outcome {
    dg_tensor values;
    int64_t *indices;
} outcome;

/* A NULL machine stands for the reference path. */
static outcome run(const dg_machine *machine, dg_reduction reduction, bool with_indices)
{
    dg_type type = reduction.x->type;
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = reduction.axes >> axis & 1 ? 1 : type.dims[axis];

    outcome result = {random_tensor(&(uint64_t){0}, type, 0, 1),
                      calloc((size_t)dg_type_count(&type), sizeof(int64_t))};
    assert_non_null(result.indices);
    reduction.values = result.values.data;
    reduction.indices = with_indices ? result.indices : NULL;
    if (machine) {
        assert_true(dg_reduce(machine, &reduction));
        dg_scratch_reset(machine->scratch);
    } else {
        dg_reduce_reference(&(dg_team){1}, &reduction);
    }
    return result;
}

static void check(const dg_machine *machine, dg_reduction reduction, bool with_indices)
{
    dg_machine alone = with_one_thread(machine);
    outcome outcomes[] = {run(NULL, reduction, with_indices), run(machine, reduction, with_indices),
                          run(&alone, reduction, with_indices)};
    const dg_type *type = &outcomes[0].values.type;
    bool is_exact = reduction.kind == DG_REDUCE_MAX || reduction.kind == DG_REDUCE_MIN;
    double tolerance = fmax(1e-5, 2 * tolerance_of(type->dtype)); /* a tile is summed in float32 */

    for (int64_t i = 0; i < dg_type_count(type); i++) {
        assert_close(element(&outcomes[1].values, i), element(&outcomes[0].values, i),
                     is_exact ? 0 : tolerance);
        assert_int_equal(outcomes[1].indices[i], outcomes[0].indices[i]);
        assert_int_equal(outcomes[2].indices[i], outcomes[0].indices[i]);
    }
    if (!dg_dtype_in(type->dtype, DG_TYPES_FLOAT))
        assert_memory_equal(outcomes[1].values.data, outcomes[0].values.data, dg_type_bytes(type));
    assert_memory_equal(outcomes[1].values.data, outcomes[2].values.data, dg_type_bytes(type));
    for (size_t i = 0; i < DG_COUNT(outcomes); i++) {
        free(outcomes[i].values.data);
        free(outcomes[i].indices);
    }
}

static void check_searches(const dg_machine *machine, const dg_tensor *x, unsigned axes)
{
    for (int variant = 0; variant < 4 && dg_type_count(&x->type) > 0; variant++) {
        dg_reduce_kind kind = variant & 1 ? DG_REDUCE_MIN : DG_REDUCE_MAX;
        check(machine, (dg_reduction){kind, x, axes, .last_of_ties = variant & 2}, true);
    }
}

static void check_every_kind(const dg_machine *machine, const dg_tensor *x, unsigned axes)
{
    for (dg_reduce_kind kind = DG_REDUCE_SUM; kind <= DG_REDUCE_LOG_SUM_EXP; kind++)
        check(machine, (dg_reduction){kind, x, axes}, false);
    check_searches(machine, x, axes);
}

/* The halves have few distinct values, so their searches are full of ties. */
static void test_shapes(const dg_machine *machine)
{
    uint64_t seed = 1;

    for (size_t i = 0; i < DG_COUNT(shapes); i++) {
        for (size_t d = 0; d < DG_COUNT(dtypes); d++) {
            dg_type type = dg_type_make(dtypes[d], 4, shapes[i].dims);
            dg_tensor x = random_tensor(&seed, type, 0.25, 0.5);
            check_every_kind(machine, &x, shapes[i].axes);
            free(x.data);
        }
    }
}

/* Half the tensors have any bits, and the others few distinct values. */
static void test_integers(const dg_machine *machine)
{
    static const dg_reduce_kind kinds[] = {DG_REDUCE_SUM, DG_REDUCE_MEAN, DG_REDUCE_MAX,
                                           DG_REDUCE_MIN};
    uint64_t seed = 3;

    for (size_t i = 0; i < DG_COUNT(shapes); i++) {
        for (size_t d = 0; d < DG_COUNT(integer_dtypes); d++) {
            dg_type type = dg_type_make(integer_dtypes[d], 4, shapes[i].dims);
            dg_tensor x = random_tensor(&seed, type, 0, 1);
            for (int64_t n = 0; n < dg_type_count(&type); n++)
                dg_store_int(type.dtype, x.data, n,
                             (i + d) % 2 ? (int64_t)random_bits(&seed) : random_int(&seed, -9, 9));
            for (size_t k = 0; k < DG_COUNT(kinds); k++)
                check(machine, (dg_reduction){kinds[k], &x, shapes[i].axes}, false);
            check_searches(machine, &x, shapes[i].axes);
            free(x.data);
        }
    }
}

static void test_special_values(const dg_machine *machine)
{
    static const struct {
        float all, some;
    } cases[] = {{1, NAN},       {1, INFINITY},          {1, -INFINITY},       {1, 1e4F},
                 {-INFINITY, 0}, {-INFINITY, -INFINITY}, {INFINITY, INFINITY}, {NAN, NAN}};
    static const dg_dim dims[][2] = {{5, 21}, {2, 4200}, {300, 3}};
    uint64_t seed = 2;

    for (size_t turn = 0; turn < 2 * DG_COUNT(cases); turn++) {
        size_t i = turn % DG_COUNT(cases);
        for (size_t s = 0; s < DG_COUNT(dims); s++) {
            dg_type type = dg_type_make(turn == i ? DG_FLOAT32 : DG_FLOAT64, 2, dims[s]);
            dg_tensor x = random_tensor(&seed, type, cases[i].all, 1);
            for (int n = 0; n < 6; n++)
                dg_store_double(type.dtype, x.data, random_int(&seed, 0, dg_type_count(&type) - 1),
                                cases[i].some);
            for (unsigned axes = 1; axes < 4; axes++)
                check_every_kind(machine, &x, axes);
            free(x.data);
        }
    }
}

static void test_l2_survives_squares_beyond_float32(const dg_machine *machine)
{
    static const float scales[] = {0x1p100F, 0x1p-100F};

    for (size_t i = 0; i < DG_COUNT(scales); i++) {
        float sides[] = {3 * scales[i], 4 * scales[i]};
        float norm = 0;
        dg_tensor x = {{DG_FLOAT32, 1, {2}}, sides};
        assert_true(dg_reduce(machine, &(dg_reduction){DG_REDUCE_L2, &x, 1, &norm}));
        assert_close(norm / scales[i], 5, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_shapes),
        MACHINE_TEST(test_integers),
        MACHINE_TEST(test_special_values),
        MACHINE_TEST(test_l2_survives_squares_beyond_float32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

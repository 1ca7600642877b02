/* Products with weights in GGUF's types, and quantising to those types. */
#include "jobs.h"
#include "tensors.h"

#include "kernels/quant/records.h"

enum { N = 70, MAX_ROWS = 70 };

/* Random bytes, with every fifth as large as can be, and scales of a sane size. */
static uint8_t *random_records(uint64_t *seed, const dg_quant_type *type, int64_t count)
{
    uint8_t *records = malloc((size_t)(count * type->bytes));

    assert_non_null(records);
    for (int64_t i = 0; i < count * type->bytes; i++) {
        int64_t at = i % type->bytes;
        bool is_scale = at < type->head || at >= type->bytes - type->tail;

        records[i] = i % 5 == 0 ? UINT8_MAX : (uint8_t)random_bits(seed);
        if (is_scale && type->head == 1)
            records[i] = (uint8_t)random_int(seed, 120, 127);
        else if (is_scale && at % 2 == 1)
            records[i] = (uint8_t)((records[i] & 0x87) | 0x20);
    }
    return records;
}

static void *pack_records(const dg_machine *machine, dg_matmul *job, int64_t per_row)
{
    dg_matrices *codes = &job->products->weight.codes;
    const dg_type type = {DG_UINT8, 3, {N, per_row, codes->quant->bytes}};
    dg_layout layout = dg_layout_begin(&type);

    dg_layout_add_records(&layout, dg_find_weight_format(machine->kernels, job->arithmetic, codes),
                          codes->quant, N);

    void *packed = malloc(dg_layout_bytes(&layout)), *unpacked = malloc(dg_type_bytes(&type));
    assert_true(packed && unpacked);
    dg_layout_pack(machine, &layout, codes->data, NULL, packed);
    dg_layout_unpack(machine, &layout, packed, unpacked);
    assert_memory_equal(unpacked, codes->data, dg_type_bytes(&type));
    free(unpacked);
    codes->data = packed;
    dg_matrices_set_packed(codes, &layout, 0);
    return packed;
}

/* All rows at once must be right, and fewer of them must give the same bits. */
static void check_type(const dg_machine *machine, const dg_quant_type *type, dg_dtype arithmetic,
                       int64_t m, int64_t k)
{
    static float expected[MAX_ROWS * N], all[MAX_ROWS * N], some[MAX_ROWS * N];
    uint64_t seed = 1;
    int64_t per_row = dg_ceil_div(k, type->elements);
    dg_tensor a = random_tensor(&seed, (dg_type){DG_FLOAT32, 2, {m, k}}, 0, 1);
    uint8_t *records = random_records(&seed, type, N * per_row);
    const dg_weight weight = {
        {records, DG_UINT8, .line_stride = per_row * type->bytes, .quant = type},
        .n = N,
        .block_depth = DG_QUANT_GROUP};
    dg_matmul job = plain_job(arithmetic, dg_dense_matrices(a.data, DG_FLOAT32, m, k, true), weight,
                              DG_FLOAT32, expected);
    float largest = 0;

    for (int64_t i = 0; i < k; i++) /* the first row as large as sums can get, then zeros */
        ((float *)a.data)[i] = i < k / 2 ? -1 : 0;
    for (int64_t i = k; i < m * k; i += 173)
        ((float *)a.data)[i] *= 20;
    job.a.refines_outliers = dg_refines_outliers(type);
    run_batch(machine, job, (dg_walk){0}, m, k, dg_matmul_reference);

    void *packed = pack_records(machine, &job, per_row);
    job.products->c = all;
    run_batch(machine, job, (dg_walk){0}, m, k, dg_matmul_run);
    for (int64_t i = 0; i < m * N; i++)
        largest = fmaxf(largest, fabsf(expected[i]));
    for (int64_t i = 0; i < m * N; i++)
        assert_true(fabsf(all[i] - expected[i]) <= 1e-5 * largest);

    job.products->c = some;
    for (int64_t rows = 1; rows <= 3; rows++) {
        run_batch(machine, job, (dg_walk){0}, rows, k, dg_matmul_run);
        assert_memory_equal(some, all, (size_t)rows * N * sizeof *all);
    }
    ((float *)a.data)[k - 1] = NAN;
    run_batch(machine, job, (dg_walk){0}, 2, k, dg_matmul_run);
    assert_true(isnan(some[0]) && !isnan(some[N]));
    free(packed);
    free(records);
    free(a.data);
}

static void test_every_type(const dg_machine *machine)
{
    const dg_machine alone = with_one_thread(machine);

    for (const dg_quant_type *type = dg_quant_types; type < dg_quant_types + DG_N_QUANT_TYPES;
         type++) {
        check_type(machine, type, DG_FLOAT32, 3, 1100);
        check_type(machine, type, DG_INT8, 3, 1100);
        check_type(&alone, type, DG_INT8, MAX_ROWS, 100); /* several passes */
    }
    check_type(machine, &dg_quant_types[DG_QUANT_Q6_K], DG_INT8, 3, 20480); /* several blocks */
}

static void test_quantising_is_close_and_alike_everywhere(const dg_machine *machine)
{
    enum { COUNT = 5 * DG_MOST_QUANT_ELEMENTS };
    /* Even steps over uniform values leave a mean square error of 1 / (steps - 1)^2 of theirs. */
    static const struct {
        dg_quant_id id;
        double error;
    } cases[] = {
        {DG_QUANT_Q8_0, 1.0 / (250 * 250)}, {DG_QUANT_Q4_0, 1.0 / 240}, {DG_QUANT_Q4_K, 1.0 / 280}};
    uint8_t records[2 * COUNT], scalar[2 * COUNT];
    float values[COUNT] = {0}, back[COUNT];
    uint64_t seed = 3;

    for (int i = DG_MOST_QUANT_ELEMENTS + DG_QUANT_GROUP; i < COUNT; i++)
        values[i] = random_float(&seed);
    for (size_t i = 0; i < DG_COUNT(cases); i++) {
        const dg_quant_type *type = &dg_quant_types[cases[i].id];
        double error = 0, total = 0;

        machine->kernels->records->encode(type, values, COUNT / type->elements, records);
        dg_kernels_select(DG_ISA_SCALAR)
            ->records->encode(type, values, COUNT / type->elements, scalar);
        assert_memory_equal(records, scalar, (size_t)COUNT / type->elements * type->bytes);
        dg_dequantise_records(type, records, COUNT, back);
        for (int k = 0; k < COUNT; k++) {
            error += (back[k] - values[k]) * (back[k] - values[k]);
            total += values[k] * values[k];
        }
        assert_true(error <= cases[i].error * total);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_every_type),
        MACHINE_TEST(test_quantising_is_close_and_alike_everywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

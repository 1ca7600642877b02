/* Running sums and products, and the ranks of words, against their definitions. */
#include "machines.h"
#include "tensors.h"

#include "kernels/rows/fold.h"
#include "kernels/rows/scan.h"

static void check_line(const dg_scan *scan, const dg_tensor *x, const dg_tensor *y, int64_t start)
{
    double total = scan->multiplies;

    for (int64_t i = 0; i < scan->length; i++) {
        int64_t at = start + (scan->is_reversed ? scan->length - 1 - i : i) * scan->inner;
        double next = scan->multiplies ? total * element(x, at) : total + element(x, at);
        assert_close(element(y, at), scan->is_exclusive ? total : next, 0);
        total = next;
    }
}

/* The terms are 1 and 2, so that every dtype holds every result. */
static void test_scans(const dg_machine *machine)
{
    static const dg_dtype dtypes[] = {DG_FLOAT32, DG_FLOAT64, DG_FLOAT16, DG_INT32, DG_INT64};
    static const dg_dim shapes[][3] = {{9, 7, 1}, {3, 7, 37}, {1, 3, 2100}};
    uint64_t seed = 1;

    for (size_t i = 0; i < DG_COUNT(dtypes) * DG_COUNT(shapes); i++) {
        const dg_dim *dims = shapes[i % DG_COUNT(shapes)];
        dg_type type = dg_type_make(dtypes[i / DG_COUNT(shapes)], 3, dims);
        dg_tensor x = random_tensor(&seed, type, 0, 1), y = random_tensor(&seed, type, 0, 1);

        for (int64_t at = 0; at < dg_type_count(&type); at++)
            dg_store_double(type.dtype, x.data, at, (double)random_int(&seed, 1, 2));
        for (int flags = 0; flags < 8; flags++) {
            dg_scan scan = {type.dtype, x.data,    y.data,    dims[0],  dims[1],
                            dims[2],    flags & 1, flags & 2, flags & 4};
            dg_run_scan(machine, &scan);
            for (int64_t line = 0; line < dims[0] * dims[2]; line++)
                check_line(&scan, &x, &y, line / dims[2] * dims[1] * dims[2] + line % dims[2]);
        }
        free(x.data);
        free(y.data);
    }
}

static void test_ranks(const dg_machine *machine)
{
    dg_wide words[3 * DG_RANK_MULTIPLE], ranks[DG_COUNT(words)];
    uint64_t seed = 2;

    for (size_t i = 0; i < DG_COUNT(words); i++)
        words[i].whole = (int64_t)random_bits(&seed);
    for (int64_t count = 1; count <= (int64_t)DG_COUNT(words); count += 19) {
        machine->kernels->fold->rank(words, count, ranks);
        for (int64_t i = 0; i < count; i++) {
            int64_t n_above = 0;
            for (int64_t j = 0; j < count; j++)
                n_above += words[j].whole > words[i].whole;
            assert_int_equal(ranks[i].whole, n_above);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {MACHINE_TEST(test_scans), MACHINE_TEST(test_ranks)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

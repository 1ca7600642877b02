/* The attention kernels, against the reference. */
#include "machines.h"
#include "tensors.h"

#include "kernels/attention/attention.h"
#include "tensor/half.h"

#include <float.h>

enum { HEADS = 2, MAX_KEYS = 300 };

/* Which of a [HEADS, rows, columns] tensor's axes is contiguous. */
enum order { BY_ROW, BY_COLUMN, BY_HEAD, N_ORDERS };

enum mask { NO_MASK, MASK_PER_KEY, MASK_PER_QUERY, FULL_MASK, N_MASKS };

struct sizes {
    int64_t queries, keys, depth, value_depth;
};

static dg_strided_matrix random_matrices(uint64_t *seed, int64_t rows, int64_t columns,
                                         enum order order, int64_t *head_stride)
{
    float *data = random_tensor(seed, (dg_type){DG_FLOAT32, 3, {HEADS, rows, columns}}, 0, 2).data;

    *head_stride = order == BY_HEAD ? 1 : rows * columns;
    if (order == BY_ROW)
        return (dg_strided_matrix){data, columns, 1};
    if (order == BY_COLUMN)
        return (dg_strided_matrix){data, 1, rows};
    return (dg_strided_matrix){data, columns * HEADS, HEADS};
}

static dg_attention random_attention(uint64_t *seed, struct sizes n, enum order order,
                                     enum mask mask)
{
    dg_attention attention = {
        .first = {n.queries, n.keys, n.depth, n.value_depth, .scale = -0.25F},
        .rank = 1,
        .axes = {{HEADS}},
        .key_repeats = 1,
        .value_repeats = 1,
    };
    dg_attention_head *head = &attention.first;
    int64_t *strides = attention.axes[0].strides;

    head->q = random_matrices(seed, n.queries, n.depth, order, &strides[DG_ATTENTION_Q]);
    head->kt = random_matrices(seed, n.depth, n.keys, order, &strides[DG_ATTENTION_KT]);
    head->v = random_matrices(seed, n.keys, n.value_depth, order, &strides[DG_ATTENTION_V]);
    head->y = random_matrices(seed, n.queries, n.value_depth, order, &strides[DG_ATTENTION_Y]);
    if (mask != NO_MASK)
        head->mask = random_matrices(seed, n.queries, n.keys, BY_ROW, &strides[DG_ATTENTION_MASK]);
    if (mask == MASK_PER_KEY)
        head->mask.row_stride = 0;
    if (mask == MASK_PER_QUERY)
        head->mask.column_stride = 0;
    return attention;
}

static int64_t count_results(const dg_attention *attention)
{
    return HEADS * attention->first.queries * attention->first.value_depth;
}

static float *results_of(const dg_machine *machine, dg_attention attention,
                         bool (*attend)(const dg_machine *, const dg_attention *))
{
    attention.first.y.data = malloc((size_t)count_results(&attention) * sizeof(float));
    assert_non_null(attention.first.y.data);
    assert_true(attend(machine, &attention));
    dg_scratch_reset(machine->scratch);
    return attention.first.y.data;
}

static void free_operands(const dg_attention *attention)
{
    for (int i = 0; i < DG_ATTENTION_OPERANDS; i++)
        free(attention->first.operands[i].data);
}

/* It must give the same bits on one thread. Frees the operands. */
static void check(const dg_machine *machine, const dg_attention *attention)
{
    dg_machine one_thread = with_one_thread(machine);
    float *expected = results_of(machine, *attention, dg_attention_reference);
    float *threaded = results_of(machine, *attention, dg_attention_run);
    float *alone = results_of(&one_thread, *attention, dg_attention_run);

    for (int64_t i = 0; i < count_results(attention); i++) {
        assert_close(threaded[i], expected[i], 1e-5);
        assert_true(isnan(alone[i]) || dg_float_bits(alone[i]) == dg_float_bits(threaded[i]));
    }
    free(expected);
    free(threaded);
    free(alone);
    free_operands(attention);
}

static void test_sizes_orders_and_masks(const dg_machine *machine)
{
    static const struct sizes sizes[] = {
        {1, 1, 1, 1},    {1, 300, 32, 16}, {5, 17, 3, 70}, {50, 129, 17, 9}, {260, 5, 4, 3},
        {7, 64, 80, 32}, {3, 0, 4, 5},     {3, 9, 0, 5},   {3, 700, 5, 20},
    };
    uint64_t seed = 1;

    for (size_t i = 0; i < DG_COUNT(sizes); i++) {
        for (int variant = 0; variant < N_ORDERS * N_MASKS; variant++) {
            dg_attention attention =
                random_attention(&seed, sizes[i], variant % N_ORDERS, variant / N_ORDERS);
            check(machine, &attention);
        }
    }
}

static void test_extreme_masks(const dg_machine *machine)
{
    /* A query each: its mask is `value` from `begin` to `end - 1`. */
    static const struct {
        int64_t begin, end;
        float value;
    } rows[] = {
        {0, MAX_KEYS, -INFINITY},
        {0, MAX_KEYS, -FLT_MAX},
        {0, 290, -INFINITY},
        {0, 290, -FLT_MAX},
        {3, MAX_KEYS, -INFINITY},
        {0, 140, -1e4F},
        {299, 300, 200},
        {5, 6, NAN},
        {0, 128, NAN},
        {200, 201, INFINITY},
    };
    uint64_t seed = 2;

    /* With only the first of them, the keys are cut into parts. */
    for (int variant = 0; variant < 12; variant++) {
        struct sizes sizes = {variant & 1 ? DG_COUNT(rows) : 8, MAX_KEYS, 8, 5};
        dg_attention attention = random_attention(&seed, sizes, BY_ROW, FULL_MASK);
        dg_attention_head *head = &attention.first;

        head->zeroed_rows = variant / 4;
        if (variant & 2)
            *dg_strided_at(&head->v, 7, 1) = NAN;
        for (int64_t query = 0; query < sizes.queries; query++) {
            for (int64_t key = rows[query].begin; key < rows[query].end; key++)
                *dg_strided_at(&head->mask, query, key) = rows[query].value;
        }
        check(machine, &attention);
    }
}

static void test_windows_and_shared_keys(const dg_machine *machine)
{
    static const struct sizes sizes[] = {
        {1, 40, 8, 16}, {1, 600, 8, 5}, {5, 600, 4, 4}, {70, 200, 8, 5}};
    static const dg_key_window windows[][HEADS] = {
        {{-DG_OPEN_WINDOW, 0, 1000}, {-DG_OPEN_WINDOW, 130, 150}},
        {{20, 37, 1000}, {125, 590, 1000}},
        {{-40, -30, 1000}, {0, 0, 0}},
    };
    uint64_t seed = 4;

    for (size_t i = 0; i < DG_COUNT(sizes) * DG_COUNT(windows) * 4; i++) {
        dg_attention attention = random_attention(&seed, sizes[i / 4 % DG_COUNT(sizes)], BY_ROW,
                                                  i & 1 ? FULL_MASK : NO_MASK);
        attention.windows = windows[i / 4 / DG_COUNT(sizes)];
        attention.first.zeroed_rows = DG_ZERO_HIDDEN_ROWS;
        attention.first.softcap = i % 3 ? 0 : 2;
        if (i & 2) {
            attention.axes[1] = attention.axes[0];
            attention.axes[0].extent = 1;
            attention.rank = 2;
            attention.key_repeats = attention.value_repeats = HEADS;
        }
        check(machine, &attention);
    }
}

/* A key that a causal mask hides still counts if something in it is extreme. */
static void test_hidden_keys(const dg_machine *machine)
{
    static const float masks[] = {-INFINITY, -FLT_MAX, -1e9F, -5};
    static const struct {
        int operand;
        float value;
    } extremes[] = {
        {DG_ATTENTION_KT, 1},  {DG_ATTENTION_KT, NAN},     {DG_ATTENTION_KT, 1e20F},
        {DG_ATTENTION_V, NAN}, {DG_ATTENTION_V, INFINITY},
    };
    const struct sizes sizes = {60, 140, 1, 3};
    uint64_t seed = 5;

    for (size_t i = 0; i < DG_COUNT(masks) * DG_COUNT(extremes); i++) {
        dg_attention attention = random_attention(&seed, sizes, BY_ROW, FULL_MASK);
        dg_attention_head *head = &attention.first;
        int operand = extremes[i / DG_COUNT(masks)].operand;
        int64_t last = operand == DG_ATTENTION_V ? sizes.keys * sizes.value_depth : sizes.keys;

        ((float *)head->operands[operand].data)[last - 1] = extremes[i / DG_COUNT(masks)].value;
        for (int64_t query = 0; query < sizes.queries; query++) {
            for (int64_t key = 0; key < sizes.keys; key++) {
                if (key < 20 || key > query + 40 || query == 50)
                    *dg_strided_at(&head->mask, query, key) = masks[i % DG_COUNT(masks)];
            }
        }
        check(machine, &attention);
    }
}

static void narrow(dg_strided_matrix *matrix, int64_t count, dg_dtype dtype)
{
    void *narrowed = malloc(dg_dtype_bytes(dtype, count));

    assert_non_null(narrowed);
    for (int64_t i = 0; i < count; i++)
        dg_store_double(dtype, narrowed, i, dg_load_double(DG_FLOAT32, matrix->data, i));
    free(matrix->data);
    matrix->data = narrowed;
    matrix->narrow = dg_narrow_dtype(dtype);
}

static void test_narrow_caches_and_sinks(const dg_machine *machine)
{
    static const dg_dtype dtypes[] = {DG_FLOAT32, DG_FLOAT16, DG_BFLOAT16, DG_INT8};
    static const struct sizes sizes[] = {
        {1, 5, 16, 112}, {8, 530, 48, 32}, {3, 270, 7, 5}, {30, 270, 16, 21}};
    uint64_t seed = 6;

    for (size_t i = 0; i < DG_COUNT(dtypes) * DG_COUNT(sizes) * N_ORDERS * 2; i++) {
        struct sizes n = sizes[i / 2 / N_ORDERS % DG_COUNT(sizes)];
        dg_dtype dtype = dtypes[i / 2 / N_ORDERS / DG_COUNT(sizes)];
        dg_attention attention = random_attention(&seed, n, i / 2 % N_ORDERS, NO_MASK);
        dg_attention_head *head = &attention.first;

        narrow(&head->kt, HEADS * n.keys * n.depth, dtype);
        narrow(&head->v, HEADS * n.keys * n.value_depth, dtype);
        if (i % 2) {
            head->sink = random_matrices(&seed, n.queries, 1, BY_ROW,
                                         &attention.axes[0].strides[DG_ATTENTION_SINK]);
        }
        check(machine, &attention);
    }
}

static void test_scratch_is_bounded(const dg_machine *machine)
{
    uint64_t seed = 3;
    dg_attention attention =
        random_attention(&seed, (struct sizes){2000, 1000, 1, 1}, BY_ROW, NO_MASK);

    assert_true(dg_attention_run(machine, &attention));
    assert_in_range(machine->scratch->taken, 1, (size_t)machine->team.size * 100000);
    free_operands(&attention);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_sizes_orders_and_masks),  MACHINE_TEST(test_extreme_masks),
        MACHINE_TEST(test_windows_and_shared_keys), MACHINE_TEST(test_hidden_keys),
        MACHINE_TEST(test_narrow_caches_and_sinks), MACHINE_TEST(test_scratch_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

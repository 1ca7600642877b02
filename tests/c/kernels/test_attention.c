/* The attention kernels, against the unfused arithmetic in double precision. */
#include "machines.h"
#include "tensors.h"

#include "kernels/attention.h"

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
        .inputs = {1, {{HEADS}}},
        .output = {1, {{HEADS}}},
    };
    dg_attention_head *head = &attention.first;
    int64_t *strides = attention.inputs.axes[0].strides;

    head->q = random_matrices(seed, n.queries, n.depth, order, &strides[DG_ATTENTION_Q]);
    head->kt = random_matrices(seed, n.depth, n.keys, order, &strides[DG_ATTENTION_KT]);
    head->v = random_matrices(seed, n.keys, n.value_depth, order, &strides[DG_ATTENTION_V]);
    head->y =
        random_matrices(seed, n.queries, n.value_depth, order, attention.output.axes[0].strides);
    if (mask != NO_MASK)
        head->mask = random_matrices(seed, n.queries, n.keys, BY_ROW, &strides[DG_ATTENTION_MASK]);
    if (mask == MASK_PER_KEY)
        head->mask.row_stride = 0;
    if (mask == MASK_PER_QUERY)
        head->mask.column_stride = 0;
    return attention;
}

static void check_query(const dg_attention_head *head, int64_t query)
{
    double scores[MAX_KEYS];
    double largest = -INFINITY;
    double total = 0;

    for (int64_t key = 0; key < head->keys; key++) {
        double score = 0;
        for (int64_t d = 0; d < head->depth; d++)
            score += (double)*dg_strided_at(&head->q, query, d) * *dg_strided_at(&head->kt, d, key);
        double mask = head->mask.data ? *dg_strided_at(&head->mask, query, key) : 0;
        scores[key] = head->scale * score + mask;
        largest = fmax(largest, scores[key]);
    }
    for (int64_t key = 0; key < head->keys; key++)
        total += exp(scores[key] - largest);
    for (int64_t key = 0; key < head->keys; key++) {
        double probability = exp(scores[key] - largest) / total;
        scores[key] = head->zero_nan_rows && isnan(probability) ? 0 : probability;
    }
    for (int64_t d = 0; d < head->value_depth; d++) {
        double expected = 0;
        for (int64_t key = 0; key < head->keys; key++)
            expected += scores[key] * *dg_strided_at(&head->v, key, d);
        assert_close(*dg_strided_at(&head->y, query, d), expected, 1e-5);
    }
}

/* It must give the same bits on one thread. Frees the operands. */
static void check(const dg_machine *machine, dg_attention *attention)
{
    dg_attention_head *first = &attention->first;
    size_t bytes = (size_t)(HEADS * first->queries * first->value_depth) * sizeof(float);
    dg_machine alone = with_one_thread(machine);
    float *threaded = first->y.data;

    assert_true(dg_attention_run(machine, attention));
    for (int64_t index = 0; index < HEADS; index++) {
        dg_attention_head head = dg_attention_head_at(attention, index);
        for (int64_t query = 0; query < head.queries; query++)
            check_query(&head, query);
    }

    first->y.data = malloc(bytes);
    assert_non_null(first->y.data);
    assert_true(dg_attention_run(&alone, attention));
    assert_memory_equal(first->y.data, threaded, bytes);

    float *buffers[] = {first->q.data,    first->kt.data, first->v.data,
                        first->mask.data, first->y.data,  threaded};
    for (size_t i = 0; i < DG_COUNT(buffers); i++)
        free(buffers[i]);
    dg_scratch_reset(machine->scratch);
}

static void test_sizes_orders_and_masks(const dg_machine *machine)
{
    static const struct sizes sizes[] = {
        {1, 1, 1, 1},   {1, 300, 32, 16}, {5, 17, 3, 70}, {50, 129, 17, 9},
        {260, 5, 4, 3}, {7, 64, 80, 32},  {3, 0, 4, 5},   {3, 9, 0, 5},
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

    for (int variant = 0; variant < 4; variant++) {
        struct sizes sizes = {DG_COUNT(rows), MAX_KEYS, 8, 5};
        dg_attention attention = random_attention(&seed, sizes, BY_ROW, FULL_MASK);
        dg_attention_head *head = &attention.first;

        head->zero_nan_rows = variant & 1;
        if (variant & 2)
            *dg_strided_at(&head->v, 7, 1) = NAN;
        for (int64_t query = 0; query < sizes.queries; query++) {
            for (int64_t key = rows[query].begin; key < rows[query].end; key++)
                *dg_strided_at(&head->mask, query, key) = rows[query].value;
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
    free(attention.first.q.data);
    free(attention.first.kt.data);
    free(attention.first.v.data);
    free(attention.first.y.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_sizes_orders_and_masks),
        MACHINE_TEST(test_extreme_masks),
        MACHINE_TEST(test_scratch_is_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

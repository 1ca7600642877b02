#include "tensor/dim.h"
#include "testing.h"

static int create_symbols(void **state)
{
    *state = dg_symbols_create();
    return *state ? 0 : -1;
}

static int free_symbols(void **state)
{
    dg_symbols_free(*state);
    return 0;
}

static void test_equal_polynomials_are_one_dim(void **state)
{
    dg_symbols *s = *state;
    dg_dim a = dg_dim_symbol(s, "a");
    dg_dim b = dg_dim_symbol(s, "b");
    dg_dim squares = dg_dim_sub(s, dg_dim_mul(s, a, a), dg_dim_mul(s, b, b));

    assert_int_equal(dg_dim_symbol(s, "a"), a);
    assert_int_not_equal(dg_dim_symbol(s, NULL), dg_dim_symbol(s, NULL));
    assert_int_equal(dg_dim_mul(s, dg_dim_add(s, a, b), dg_dim_sub(s, a, b)), squares);
    assert_int_equal(dg_dim_sub(s, dg_dim_add(s, a, 3), a), 3);
    assert_int_equal(
        dg_dim_div(s, dg_dim_product(s, (dg_dim[]){a, 384, b}, 3), dg_dim_mul(s, 32, a)),
        dg_dim_mul(s, b, 12));
    assert_string_equal(dg_dim_text(s, dg_dim_add(s, 1, dg_dim_mul(s, b, 2))).text, "2*b+1");
}

static void test_what_cannot_be_proved_is_not_claimed(void **state)
{
    dg_symbols *s = *state;
    dg_dim a = dg_dim_symbol(s, "a");
    dg_dim b = dg_dim_symbol(s, "b");

    assert_int_not_equal(dg_dim_mul(s, dg_dim_div(s, a, 2), 2), a);
    assert_int_not_equal(dg_dim_min(s, a, 512), a);
    assert_int_not_equal(dg_dim_broadcast(s, a, b), a);
    assert_int_not_equal(dg_dim_broadcast(s, a, dg_dim_min(s, a, b)), a);
    assert_false(dg_dim_at_least(s, dg_dim_sub(s, a, b), 0));
    assert_false(dg_dims_provably_equal(DG_DIM_UNKNOWN, DG_DIM_UNKNOWN));
    assert_int_equal(dg_dim_mul(s, INT64_MAX, 2), DG_DIM_UNKNOWN);
    assert_int_equal(dg_dim_div(s, 1, 0), DG_DIM_UNKNOWN);
}

static void test_bounds_and_broadcasts(void **state)
{
    dg_symbols *s = *state;
    dg_dim a = dg_dim_symbol(s, "a");
    dg_dim both = dg_dim_broadcast(s, a, dg_dim_symbol(s, "b"));

    assert_int_equal(dg_dim_min(s, a, INT64_MAX), a);
    assert_int_equal(dg_dim_max(s, a, 0), a);
    assert_int_equal(dg_dim_min(s, a, dg_dim_add(s, a, 1)), a);
    assert_int_equal(dg_dim_broadcast(s, a, 1), a);
    assert_int_equal(dg_dim_broadcast(s, a, 7), 7);
    assert_int_equal(dg_dim_broadcast(s, dg_dim_min(s, 512, a), a), a);
    assert_int_equal(dg_dim_broadcast(s, a, both), both);
}

enum { N_SYMBOLS = 3, N_TRIALS = 4, N_EXPRESSIONS = 600 };

/* A dim, and its value under several assignments of sizes to the symbols. */
struct expression {
    dg_dim dim;
    int64_t values[N_TRIALS];
};

static struct expression combine(dg_symbols *symbols, const struct expression *a,
                                 const struct expression *b, uint64_t *seed)
{
    static dg_dim (*const operations[])(dg_symbols *, dg_dim, dg_dim) = {
        dg_dim_add, dg_dim_sub, dg_dim_mul, dg_dim_div, dg_dim_min, dg_dim_max};
    int64_t choice = random_int(seed, 0, DG_COUNT(operations) - 1);
    struct expression result = {operations[choice](symbols, a->dim, b->dim)};

    for (int i = 0; i < N_TRIALS; i++) {
        result.values[i] = operations[choice](NULL, a->values[i], b->values[i]);
        if (result.values[i] == DG_DIM_UNKNOWN)
            return *a;
    }
    return result.dim == DG_DIM_UNKNOWN ? *a : result;
}

static void test_every_proof_holds_for_random_sizes(void **state)
{
    static struct expression pool[N_EXPRESSIONS];
    uint64_t seed = 1;

    for (int n = 0; n < 2 * N_SYMBOLS; n++) {
        pool[n].dim = n < N_SYMBOLS ? dg_dim_symbol(*state, NULL) : n - 2;
        for (int i = 0; i < N_TRIALS; i++)
            pool[n].values[i] = n < N_SYMBOLS ? random_int(&seed, 0, 9) : n - 2;
    }
    for (int n = 2 * N_SYMBOLS; n < N_EXPRESSIONS; n++) {
        const struct expression *a = &pool[random_int(&seed, 0, n - 1)];
        pool[n] = combine(*state, a, &pool[random_int(&seed, 0, dg_min(n - 1, 30))], &seed);
        for (int i = 0; i < N_TRIALS; i++) {
            assert_false(dg_dim_at_least(*state, pool[n].dim, pool[n].values[i] + 1));
            assert_false(dg_dims_provably_differ(pool[n].dim, pool[n].values[i]));
        }
        for (int earlier = 0; earlier < n; earlier++) {
            if (pool[earlier].dim == pool[n].dim)
                assert_memory_equal(pool[earlier].values, pool[n].values, sizeof pool[n].values);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_equal_polynomials_are_one_dim),
        cmocka_unit_test(test_what_cannot_be_proved_is_not_claimed),
        cmocka_unit_test(test_bounds_and_broadcasts),
        cmocka_unit_test(test_every_proof_holds_for_random_sizes),
    };
    return cmocka_run_group_tests(tests, create_symbols, free_symbols);
}

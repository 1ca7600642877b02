/* Random steps, forks, truncations and failures, against plain arrays of tokens. */
#include "fake_decoder.h"

enum { N_SEQUENCES = 5, MOST_LOGITS = 3 };

struct twin {
    dg_sequence *sequence;
    int32_t tokens[CONTEXT];
    size_t length;
};

static void assert_rows(const struct fake *fake, const struct twin *twin, size_t n_rows,
                        const float *rows)
{
    int64_t length = (int64_t)twin->length;
    bool is_long = fake->info.rope_switch && length > fake->info.rope_switch;
    float expected[VOCABULARY];

    for (int64_t n = length - (int64_t)n_rows + 1; n <= length; n++, rows += VOCABULARY) {
        fake_logits(fake, twin->tokens, n, is_long, expected);
        assert_memory_equal(rows, expected, sizeof expected);
    }
}

static dg_status step_some(struct fake *fake, dg_language_model *model, struct twin *twins,
                           uint64_t *seed)
{
    dg_extension extensions[N_SEQUENCES];
    struct twin *chosen[N_SEQUENCES];
    float logits[N_SEQUENCES * MOST_LOGITS * VOCABULARY];
    size_t count = 0;
    dg_error err;

    for (struct twin *twin = twins; twin < twins + N_SEQUENCES; twin++) {
        int64_t n = random_int(seed, 1, random_int(seed, 0, 3) ? 3 : 700);
        if (random_int(seed, 0, 1) || twin->length + (size_t)n > CONTEXT)
            continue;
        random_tokens(seed, twin->tokens + twin->length, (size_t)n);
        chosen[count] = twin;
        extensions[count++] = (dg_extension){twin->sequence, twin->tokens + twin->length, (size_t)n,
                                             (size_t)random_int(seed, 0, dg_min(n, MOST_LOGITS))};
    }
    fake->runs_left = random_int(seed, 0, 6);
    dg_status status = dg_language_model_step(model, extensions, count, logits, NULL, NULL, &err);
    for (size_t i = 0, row = 0; status == DG_OK && i < count; row += extensions[i++].n_logits) {
        chosen[i]->length += extensions[i].n_tokens;
        assert_rows(fake, chosen[i], extensions[i].n_logits, logits + row * VOCABULARY);
    }
    return status;
}

static void fork_or_truncate(struct twin *twins, uint64_t *seed)
{
    struct twin *twin = &twins[random_int(seed, 0, N_SEQUENCES - 1)];
    dg_sequence *replaced = twin->sequence;
    dg_error err;

    if (random_int(seed, 0, 1)) {
        twin->length = (size_t)random_int(seed, 0, (int64_t)twin->length);
        assert_ok(dg_sequence_truncate(twin->sequence, twin->length, &err), &err);
        return;
    }
    memmove(twin, &twins[random_int(seed, 0, N_SEQUENCES - 1)], sizeof *twin);
    assert_ok(dg_sequence_fork(twin->sequence, &twin->sequence, &err), &err);
    dg_sequence_free(replaced);
}

static void play(int64_t rope_switch)
{
    struct fake fake = {.info.rope_switch = rope_switch};
    dg_language_model *model = open_fake(&fake);
    struct twin twins[N_SEQUENCES] = {{0}};
    int outcomes[DG_ERR_STOPPED + 1] = {0};
    uint64_t seed = 1;
    dg_error err;

    limit_pages(&fake, model, 50);
    for (int i = 0; i < N_SEQUENCES; i++)
        assert_ok(dg_sequence_create(model, &twins[i].sequence, &err), &err);
    for (int round = 0; round < 1000; round++) {
        outcomes[step_some(&fake, model, twins, &seed)]++;
        fork_or_truncate(twins, &seed);
        for (struct twin *twin = twins; twin < twins + N_SEQUENCES; twin++) {
            assert_int_equal(dg_sequence_length(twin->sequence), twin->length);
            assert_memory_equal(dg_sequence_tokens(twin->sequence), twin->tokens,
                                twin->length * sizeof(int32_t));
        }
    }
    assert_true(outcomes[DG_OK] > 500 && outcomes[DG_ERR_MEMORY] && outcomes[DG_ERR_STOPPED]);

    for (int i = 0; i < N_SEQUENCES; i++)
        assert_ok(dg_sequence_truncate(twins[i].sequence, 0, &err), &err);
    assert_int_equal(dg_language_model_cache_bytes(model), 0);
    dg_language_model_free(model); /* its sequences keep it */
    for (int i = 0; i < N_SEQUENCES; i++) {
        assert_non_null(fake.model);
        dg_sequence_free(twins[i].sequence);
    }
    assert_null(fake.model);
}

static void test_sequences_hold_their_own_tokens(void **state)
{
    (void)state;
    play(0);
}

static void test_crossing_the_rope_switch_computes_a_sequence_again(void **state)
{
    (void)state;
    play(300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sequences_hold_their_own_tokens),
        cmocka_unit_test(test_crossing_the_rope_switch_computes_a_sequence_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

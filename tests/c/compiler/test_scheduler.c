/* However requests are batched, drafted, stopped or made to wait, each gets the tokens that a plain
 * loop gives it alone. */
#include "fake_decoder.h"

enum { N_REQUESTS = 50 };

struct text {
    int32_t tokens[CONTEXT];
    size_t length;
    dg_request request;
    dg_finish finish;
};

static struct text make_text(uint64_t *seed, int64_t n_prompt, int64_t max_tokens)
{
    struct text text = {
        .length = (size_t)n_prompt,
        .request = {.n_prompt = (size_t)n_prompt,
                    .max_tokens = (size_t)max_tokens,
                    .sampling = {1.05F, 1, 30, 0.99F, 0, random_bits(seed)}},
    };
    random_tokens(seed, text.tokens, text.length);
    return text;
}

static void add(dg_scheduler *scheduler, struct text *text)
{
    dg_error err;

    text->request.prompt = text->tokens;
    assert_ok(dg_scheduler_add(scheduler, &text->request, NULL, &err), &err);
}

static dg_status step(dg_scheduler *scheduler, struct text *texts)
{
    const dg_event *events;
    size_t n_events;
    dg_error err;
    dg_status status = dg_scheduler_step(scheduler, &events, &n_events, NULL, NULL, &err);

    for (size_t i = 0; i < n_events; i++) {
        struct text *text = &texts[events[i].request];
        assert_int_equal(text->finish, DG_FINISH_NOT_YET);
        text->tokens[text->length++] = events[i].token;
        text->finish = events[i].finish;
    }
    return status;
}

static void assert_as_if_alone(const struct fake *fake, dg_language_model *model,
                               const struct text *text)
{
    for (size_t n = text->request.n_prompt; n < text->length; n++) {
        bool is_long = fake->info.rope_switch && (int64_t)n > fake->info.rope_switch;
        float logits[VOCABULARY];
        int32_t token;
        dg_error err;

        fake_logits(fake, text->tokens, (int64_t)n, is_long, logits);
        assert_ok(dg_language_model_sample(model, &text->request.sampling, logits, text->tokens, n,
                                           &token, &err),
                  &err);
        assert_int_equal(text->tokens[n], token);
    }
}

static void generate_one(dg_language_model *model, struct text *text)
{
    dg_scheduler *scheduler;
    dg_error err;

    assert_ok(dg_scheduler_create(model, &scheduler, &err), &err);
    add(scheduler, text);
    while (!dg_scheduler_is_idle(scheduler))
        assert_int_equal(step(scheduler, text), DG_OK);
    dg_scheduler_free(scheduler);
}

static void test_requests_do_not_affect_each_other(void **state)
{
    static const struct {
        int64_t n_pages, rope_switch;
    } cases[] = {{10000, 0}, {25, 0}, {40, 200}};
    static struct text texts[N_REQUESTS];
    uint64_t seed = 0;

    (void)state;
    for (size_t row = 0; row < DG_COUNT(cases); row++) {
        struct fake fake = {.info.rope_switch = cases[row].rope_switch, .period = 9};
        dg_language_model *model = open_fake(&fake);
        dg_scheduler *scheduler;
        dg_error err;

        limit_pages(&fake, model, cases[row].n_pages);
        assert_ok(dg_scheduler_create(model, &scheduler, &err), &err);
        for (int added = 0; added < N_REQUESTS || !dg_scheduler_is_idle(scheduler);) {
            if (added < N_REQUESTS) {
                texts[added] = make_text(&seed, random_int(&seed, 1, added % 4 ? 190 : 900),
                                         random_int(&seed, 1, 150));
                add(scheduler, &texts[added++]);
                dg_scheduler_cancel(scheduler, added % 10 ? -1 : added - 3);
            }
            fake.runs_left = random_int(&seed, 0, 20);
            dg_status status = step(scheduler, texts);
            assert_true(status == DG_OK || status == DG_ERR_STOPPED);
        }
        for (int i = 0; i < N_REQUESTS; i++) {
            bool is_whole =
                texts[i].length == texts[i].request.n_prompt + texts[i].request.max_tokens;
            assert_true(is_whole || i % 10 == 7);
            assert_int_equal(texts[i].finish, is_whole ? DG_FINISH_MAX_TOKENS : DG_FINISH_NOT_YET);
            assert_as_if_alone(&fake, model, &texts[i]);
        }
        assert_int_equal(dg_language_model_cache_bytes(model), 0);
        dg_language_model_free(model);
        dg_scheduler_free(scheduler);
    }
}

static void test_a_long_list_holds_few_caches_at_once(void **state)
{
    static struct text texts[200];
    struct fake fake = {0};
    dg_language_model *model = open_fake(&fake);
    dg_scheduler *scheduler;
    uint64_t seed = 0;
    dg_error err;

    (void)state;
    assert_ok(dg_scheduler_create(model, &scheduler, &err), &err);
    for (size_t i = 0; i < DG_COUNT(texts); i++) {
        texts[i] = make_text(&seed, 10, 20);
        add(scheduler, &texts[i]);
    }
    while (!dg_scheduler_is_idle(scheduler))
        assert_int_equal(step(scheduler, texts), DG_OK);
    assert_int_equal(model->decoder.pool.users.count, 32);
    assert_int_equal(fake.n_runs, 7 * 20);
    dg_scheduler_free(scheduler);
    dg_language_model_free(model);
}

static void test_drafts_save_runs_only_where_the_text_repeats(void **state)
{
    static const struct {
        int64_t period;
        bool skips_drafts;
        int64_t least_runs, most_runs, most_fed;
    } cases[] = {
        {100, false, 1, 200, 2500},
        {100, true, 1400, 1400, 1499},
        {0, false, 1400, 1400, 1499},
    };
    uint64_t seed = 0;

    (void)state;
    for (size_t row = 0; row < DG_COUNT(cases); row++) {
        struct fake fake = {.period = cases[row].period};
        dg_language_model *model = open_fake(&fake);
        struct text text = make_text(&seed, 100, 0);

        text.request.sampling.temperature = 0.7F;
        text.request.skips_drafts = cases[row].skips_drafts;
        generate_one(model, &text);
        assert_int_equal(text.finish, DG_FINISH_CONTEXT);
        assert_int_equal(text.length, CONTEXT);
        assert_as_if_alone(&fake, model, &text);
        assert_in_range(fake.n_runs, cases[row].least_runs, cases[row].most_runs);
        assert_in_range(fake.n_fed, CONTEXT - 1, cases[row].most_fed);
        dg_language_model_free(model);
    }
}

static void test_a_request_continues_a_sequence(void **state)
{
    int32_t stop = 3;
    struct fake fake = {.info = {.stop_tokens = &stop, .n_stop_tokens = 1}};
    dg_language_model *model = open_fake(&fake);
    uint64_t seed = 0;
    struct text text = make_text(&seed, 300, 0);
    dg_error err;

    (void)state;
    assert_ok(dg_sequence_create(model, &text.request.sequence, &err), &err);
    generate_one(model, &text);
    assert_int_equal(text.finish, DG_FINISH_STOP_TOKEN);
    assert_int_equal(text.tokens[text.length - 1], stop);
    assert_int_equal(dg_sequence_length(text.request.sequence), text.length - 1);

    text.tokens[250] ^= 1;
    text.length = text.request.n_prompt = 280;
    text.request.max_tokens = 1;
    text.finish = DG_FINISH_NOT_YET;
    fake.n_fed = 0;
    generate_one(model, &text);
    assert_int_equal(fake.n_fed, 30);
    assert_as_if_alone(&fake, model, &text);

    dg_scheduler *scheduler;
    assert_ok(dg_scheduler_create(model, &scheduler, &err), &err);
    add(scheduler, &text);
    assert_int_equal(dg_scheduler_add(scheduler, &text.request, NULL, &err), DG_ERR_ARGUMENT);
    assert_int_equal(dg_sequence_truncate(text.request.sequence, 0, &err), DG_ERR_ARGUMENT);
    dg_sequence_free(text.request.sequence);
    dg_language_model_free(model);
    text.finish = DG_FINISH_NOT_YET;
    assert_int_equal(step(scheduler, &text), DG_OK);
    dg_scheduler_free(scheduler);
    assert_null(fake.model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_requests_do_not_affect_each_other),
        cmocka_unit_test(test_a_long_list_holds_few_caches_at_once),
        cmocka_unit_test(test_drafts_save_runs_only_where_the_text_repeats),
        cmocka_unit_test(test_a_request_continues_a_sequence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

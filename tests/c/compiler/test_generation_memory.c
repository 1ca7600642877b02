/* Fails each allocation of generation in turn. The call that meets it must report that, and succeed
 * when it is made again; the tokens must be the usual ones; and nothing may leak. */
#include "allocator.h"
#include "fake_decoder.h"

enum { N_PROMPT = 1100, N_REPLY = 40, N_REQUESTS = 2 };

static int64_t doomed; /* the allocation that fails */
static bool has_failed;

static bool is_doomed(int64_t number)
{
    has_failed |= number == doomed;
    return number == doomed;
}

static bool was_short(dg_status status)
{
    assert_true(status == DG_OK || status == DG_ERR_MEMORY);
    return status != DG_OK;
}

#define TRY_TWICE(call) assert_false(was_short(call) && was_short(call))

static void generate(dg_language_model *model, const int32_t *prompt,
                     int32_t replies[N_REQUESTS][N_REPLY])
{
    dg_extension start = {NULL, prompt, 100};
    dg_request request = {prompt, N_PROMPT, N_REPLY, {1, 0.5F, 0, 1}};
    size_t lengths[N_REQUESTS] = {0};
    dg_scheduler *scheduler;
    dg_error err;

    TRY_TWICE(dg_sequence_create(model, &start.sequence, &err));
    TRY_TWICE(dg_language_model_step(model, &start, 1, NULL, NULL, NULL, &err));
    TRY_TWICE(dg_scheduler_create(model, &scheduler, &err));
    TRY_TWICE(dg_scheduler_add(scheduler, &request, NULL, &err));
    TRY_TWICE(dg_sequence_fork(start.sequence, &request.sequence, &err));
    TRY_TWICE(dg_scheduler_add(scheduler, &request, NULL, &err));
    while (!dg_scheduler_is_idle(scheduler)) {
        const dg_event *events;
        size_t n_events;
        TRY_TWICE(dg_scheduler_step(scheduler, &events, &n_events, NULL, NULL, &err));
        for (size_t i = 0; i < n_events; i++)
            replies[events[i].request][lengths[events[i].request]++] = events[i].token;
    }
    dg_scheduler_free(scheduler);
    dg_sequence_free(request.sequence);
    dg_sequence_free(start.sequence);
}

static void test_allocations_fail_in_turn(void **state)
{
    int32_t prompt[N_PROMPT], usual[N_REQUESTS][N_REPLY];
    int64_t n_held = memory_held().count;
    uint64_t seed = 0;

    (void)state;
    random_tokens(&seed, prompt, N_PROMPT);
    for (doomed = -1; doomed <= 0 || has_failed; doomed++) {
        struct fake fake = {.info.rope_switch = N_PROMPT + 10, .period = 9};
        dg_language_model *model = open_fake(&fake);
        int32_t replies[N_REQUESTS][N_REPLY] = {{0}};

        has_failed = false;
        watch_allocations(is_doomed);
        generate(model, prompt, replies);
        watch_allocations(NULL);
        dg_language_model_free(model);
        if (doomed < 0)
            memcpy(usual, replies, sizeof usual);
        assert_memory_equal(replies, usual, sizeof usual);
        assert_int_equal(memory_held().count, n_held);
    }
    assert_true(doomed > 30);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_allocations_fail_in_turn)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Odd logits and extreme settings. test_generation.py holds the distributions against
 * transformers. */
#include "generate/sampler.h"
#include "testing.h"

enum { VOCABULARY = 140001, N_DRAWS = 8 }; /* more than one tile of blocks, and not whole ones */

static const struct sampler_case {
    float rest, at_5, at_last; /* the logits */
    dg_sampling sampling;
    int32_t token; /* -1 for a failure */
} cases[] = {
    {0, 1, 1, {1, 0, 0, 1}, 5},
    {NAN, -7, -6, {1, 0, 0, 1}, VOCABULARY - 1},
    {NAN, NAN, -6, {1, 1, 0, 1}, VOCABULARY - 1},
    {NAN, -6, -INFINITY, {1, 1, 5000, 0.9F}, 5},
    {0, NAN, INFINITY, {1, 1, 0, 1}, VOCABULARY - 1},
    {NAN, -INFINITY, NAN, {1, 1, 0, 1}, -1},
    {0, 1, 2, {1, 1e-44F, 0, 1}, VOCABULARY - 1},
    {0, 1, 2, {1, 1e30F, 1, 1}, VOCABULARY - 1},
    {0, 1, 2, {1, 1, 0, 0}, VOCABULARY - 1},
    {0, 1, 2, {1, 1, 0, 1, 1}, VOCABULARY - 1},
    {-3e38F, 3e38F, 0, {1, 0.5F, INT64_MAX, 1}, 5},
    {0, 3, 2, {2, 0, 0, 1}, VOCABULARY - 1}, /* token 5 is in the history */
    {0, 3, 1, {2, 0, 0, 1}, 5},              /* twice, and is penalised once */
    {-9, -2, -3, {2, 0, 0, 1}, VOCABULARY - 1},
};

static void test_the_only_possible_token_is_chosen(void **state)
{
    static float logits[VOCABULARY];
    const int32_t history[] = {5, 5};
    dg_sampler sampler;
    dg_isa_set isas;
    dg_error err;

    (void)state;
    assert_int_equal(dg_allowed_isas(&isas, &err), DG_OK);
    assert_true(dg_sampler_init(&sampler, dg_kernels_select(isas), VOCABULARY));
    for (const struct sampler_case *row = cases; row < cases + DG_COUNT(cases); row++) {
        dg_sampling sampling = row->sampling;
        for (int i = 0; i < VOCABULARY; i++)
            logits[i] = i == 5 ? row->at_5 : i == VOCABULARY - 1 ? row->at_last : row->rest;
        for (; sampling.seed < N_DRAWS; sampling.seed++) {
            int32_t token = -1;
            dg_status status = dg_sample(&sampler, &sampling, logits, history, 2, &token, &err);
            assert_int_equal(status, row->token < 0 ? DG_ERR_VALUE : DG_OK);
            assert_int_equal(token, row->token);
        }
    }
    dg_sampler_free(&sampler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_the_only_possible_token_is_chosen)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

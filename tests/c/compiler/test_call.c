/* A run checks the caller's arrays before it looks at their shapes. */
#include "dougong/dougong.h"
#include "graphs.h"

#include <string.h>

enum { LENGTH = 4 };

static void test_an_output_shares_all_of_an_input_or_nothing(void **state)
{
    static const struct {
        int inputs[2], outputs[2]; /* where each array starts */
        bool overlaps;
    } cases[] = {
        {{0, 0}, {4, 8}, false}, {{12, 14}, {0, 4}, false}, {{0, 1}, {4, 8}, true},
        {{3, 12}, {8, 0}, true}, {{12, 12}, {3, 0}, true},  {{0, 8}, {4, 8}, false},
        {{8, 8}, {4, 8}, false}, {{8, 9}, {4, 8}, true},    {{8, 0}, {8, 8}, true},
    };
    uint8_t memory[32];
    dg_session *session;
    dg_error err;

    (void)state;
    assert_ok(dg_session_open("tests/fixtures/gpt2-dynamo.onnx", NULL, &session, &err), &err);
    for (size_t row = 0; row < DG_COUNT(cases); row++) {
        dg_array inputs[2], outputs[2];
        for (size_t i = 0; i < 2; i++) {
            inputs[i] = (dg_array){dg_session_input(session, i)->name,
                                   DG_UINT8,
                                   1,
                                   {LENGTH},
                                   memory + cases[row].inputs[i]};
            outputs[i] = (dg_array){dg_session_output(session, i)->name,
                                    DG_UINT8,
                                    1,
                                    {LENGTH},
                                    memory + cases[row].outputs[i]};
        }
        assert_int_not_equal(dg_session_run(session, inputs, 2, outputs, 2, &err), DG_OK);
        assert_int_equal(strstr(err.message, "overlaps") != NULL, cases[row].overlaps);
    }
    dg_session_free(session);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_output_shares_all_of_an_input_or_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

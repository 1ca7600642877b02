/* Verification must catch a wrong pass and a wrong kernel. Both exist only here. */
#include "api/session.h"
#include "graphs.h"
#include "passes/common.h"
#include "passes/passes.h"

#define MODEL "tests/fixtures/bert-dynamo-eager.onnx"

/* The second layer's, so that right rewrites come both before and after it. */
static bool is_last_softmax(dg_match *match)
{
    const dg_node *node = dg_match_root(match)->next;
    while (node && node->op->name != dg_op_softmax.name) /* the broken one counts too */
        node = node->next;
    return !node && !dg_match_root(match)->made_by;
}

static void use_another_axis(dg_edit *edit, const dg_match *match)
{
    dg_replace_root(edit, match,
                    &(dg_node_spec){&dg_op_softmax, {dg_bound(match, "x")}, {DG_INT("axis", -2)}});
}

static dg_status spoil_one_element(const dg_run *run)
{
    dg_status status = dg_op_softmax.tuned(run);
    *(float *)run->out[0]->data += 1;
    return status;
}

static void use_a_wrong_kernel(dg_edit *edit, const dg_match *match)
{
    static dg_op_def broken;
    dg_node_spec spec = dg_spec_of(dg_match_root(match));

    broken = dg_op_softmax;
    broken.tuned = spoil_one_element;
    spec.op = &broken;
    dg_replace_root(edit, match, &spec);
}

static const char *last_softmax(const dg_session *session)
{
    const dg_node *node = session->model->graph->last;
    while (node->op != &dg_op_softmax)
        node = node->previous;
    return node->name;
}

/* Verifies with a pass that uses `rewrite`, if any, and expects the message to have `culprit`. */
static void check(void (*rewrite)(dg_edit *, const dg_match *), const char *culprit)
{
    const dg_guard last = {NULL, is_last_softmax};
    const dg_rule rule = {"careless", "y = Softmax(x)", .result = "y = Softmax(x)",
                          .guards = {&last}, .rewrite = rewrite};
    const dg_pass wrong = {.name = "wrong", .rules = &rule, .n_rules = rewrite ? 1 : 0};
    const dg_stage pipeline[] = {
        {"Test", DG_REWRITING, (const dg_pass *[]){&dg_pass_add_layer_norm, &wrong, NULL}},
        {"lowering", DG_LOWERING, (const dg_pass *[]){&dg_pass_matmul_epilogue, NULL}},
        {NULL},
    };
    int64_t ids[] = {3, 1, 4, 1, 5}, mask[] = {1, 1, 1, 1, 0}, types[] = {0, 0, 1, 1, 1};
    const dg_array inputs[] = {
        {"input_ids", DG_INT64, 2, {1, 5}, ids},
        {"attention_mask", DG_INT64, 2, {1, 5}, mask},
        {"token_type_ids", DG_INT64, 2, {1, 5}, types},
    };
    dg_options options = dg_default_options();
    dg_session *session;
    char *summary = NULL;
    dg_error err;

    options.pipeline = pipeline;
    dg_status status = dg_verify(MODEL, &options, inputs, DG_COUNT(inputs), &summary, &err);
    assert_int_equal(status, rewrite ? DG_ERR_MISMATCH : DG_OK);
    const char *said = rewrite ? err.message : summary;
    if (!strstr(said, culprit))
        fail_msg("%s", said);

    assert_ok(dg_session_open(MODEL, NULL, &session, &err), &err);
    assert_true(!rewrite || strstr(said, last_softmax(session)));
    dg_session_free(session);
    free(summary);
}

static void test_right_passes_are_verified(void **state)
{
    (void)state;
    check(NULL, "within 0.0001");
}

static void test_a_wrong_pass_is_named(void **state)
{
    (void)state;
    check(use_another_axis, "The first rewrite that causes it is by pass wrong (careless)");
}

static void test_a_wrong_kernel_is_named(void **state)
{
    (void)state;
    check(use_a_wrong_kernel, "the first tuned kernel that causes it is Softmax's");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_right_passes_are_verified),
        cmocka_unit_test(test_a_wrong_pass_is_named),
        cmocka_unit_test(test_a_wrong_kernel_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

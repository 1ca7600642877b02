#include "graphs.h"
#include "passes/pipeline.h"
#include "rewrite/pattern.h"

static const dg_type vector = {DG_FLOAT32, 1, {4}};

static void replace_with_abs(dg_edit *edit, const dg_match *match)
{
    dg_node *node = dg_edit_add_node(edit, &(dg_node_spec){&dg_op_abs, {dg_bound(match, "x")}});
    dg_edit_move_control_edges(edit, dg_match_root(match), node);
    dg_edit_replace(edit, dg_bound(match, "y"), dg_output(node, 0));
}

static const dg_rule root_of_square = {
    .name = "root-of-square",
    .pattern = "square = Pow(x, 2); square = Mul(x, x); scaled = Mul(square, 1); scaled = square;"
               "y = Sqrt(scaled)",
    .result = "y = Abs(x)",
    .guards = {&dg_guard_private},
    .rewrite = replace_with_abs,
    .near_miss = "square",
};

static const dg_pass to_abs = {.name = "to-abs", .rules = &root_of_square, .n_rules = 1};

static dg_value *scalar(dg_graph *graph, float value)
{
    dg_constant *constant = dg_constant_refer(graph->model, &(dg_type){DG_FLOAT32},
                                              &(dg_source){&value, .size = sizeof value});
    return dg_value_of_constant(graph, "scalar", constant);
}

static const struct match_case {
    const dg_op_def *square;
    float exponent; /* for Pow; for Mul, 2 means x * x and anything else x * b */
    bool scaled, square_is_output;
    const char *guard, *reason; /* NULL: it applies */
} cases[] = {
    {&dg_op_pow, 2},
    {&dg_op_mul, 2},
    {&dg_op_mul, 2, .scaled = true},
    {&dg_op_pow, 2.0000002F, .guard = "pattern",
     .reason =
         "node \"square\" (Pow) reads 2.00000024 of rank 0, where the pattern has the scalar 2"},
    {&dg_op_mul, 3, .guard = "pattern",
     .reason = "node \"square\" (Mul) reads input \"b\", where the pattern has \"a\" again"},
    {&dg_op_pow, 2, .square_is_output = true, .guard = "private",
     .reason = "\"square\" is also read by the graph's output \"extra\""},
};

static dg_graph *build_case(const struct match_case *row)
{
    dg_graph *graph = begin_graph((dg_type[]){vector, vector}, 2, 1 + row->square_is_output);
    dg_value *second = row->square == &dg_op_pow ? scalar(graph, row->exponent)
                                                 : graph_input(graph, row->exponent != 2);
    dg_value *square = append(graph, "square", row->square, graph_input(graph, 0), second);
    dg_value *scaled =
        row->scaled ? append(graph, "scaled", &dg_op_mul, scalar(graph, 1), square) : square;

    dg_graph_set_output(graph, 0, "y", append(graph, "root", &dg_op_sqrt, scaled, NULL));
    if (row->square_is_output)
        dg_graph_set_output(graph, 1, "extra", square);
    return graph;
}

static void test_each_case_applies_or_says_why_not(void **state)
{
    (void)state;
    for (const struct match_case *row = cases; row < cases + DG_COUNT(cases); row++) {
        dg_graph *graph = build_case(row);
        struct outcome outcome = apply_with_steps(graph, &to_abs, NULL, INT64_MAX);

        assert_ok(outcome.status, &outcome.err);
        assert_int_equal(outcome.report.decisions.count, 1);
        assert_int_equal(outcome.changed, !row->guard);
        if (row->guard) {
            assert_string_equal(outcome.report.decisions.at[0].guard, row->guard);
            assert_string_equal(outcome.report.decisions.at[0].reason, row->reason);
        } else {
            assert_int_equal(dg_count_nodes(graph), 1);
            assert_string_equal(graph->first->name, "root");
        }
        dg_report_free(&outcome.report);
        dg_model_free(graph->model);
    }
}

static void test_a_failure_at_any_step_undoes_the_whole_pass(void **state)
{
    (void)state;
    dg_graph *graph = begin_graph(&vector, 1, 1);
    dg_value *x = graph_input(graph, 0);

    for (int layer = 0; layer < 2; layer++)
        x = append(graph, "root", &dg_op_sqrt, append(graph, "square", &dg_op_mul, x, x), NULL);
    dg_graph_set_output(graph, 0, "y", x);
    assert_true(dg_node_add_control_edge(graph->first->next, graph->last));

    assert_true(assert_rolls_back_at_every_step(graph, &to_abs, NULL) > 20);
    assert_int_equal(dg_count_nodes(graph), 2);
    assert_ptr_equal(graph->last->runs_after.at[0], graph->first);
    dg_model_free(graph->model);
}

static void test_every_rule_of_the_pipeline_is_well_formed(void **state)
{
    (void)state;
    static dg_pattern pattern;
    dg_error err;

    for (const dg_pass *pass = dg_next_pass(dg_pipeline, NULL); pass;
         pass = dg_next_pass(dg_pipeline, pass)) {
        assert_true(pass->summary && (pass->run != NULL) != (pass->n_rules > 0));
        for (size_t i = 0; i < pass->n_rules; i++) {
            assert_ok(dg_pattern_parse(&pattern, pass->rules[i].pattern, &err), &err);
            const char *landmark = pass->rules[i].near_miss;
            assert_true(!landmark || dg_pattern_find(&pattern, landmark) >= 0);
            assert_ok(dg_pattern_parse(&pattern, pass->rules[i].result, &err), &err);
        }
    }
    assert_int_equal(dg_pattern_parse(&pattern, "y = NoSuchOp(x)", &err), DG_ERR_ARGUMENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_case_applies_or_says_why_not),
        cmocka_unit_test(test_a_failure_at_any_step_undoes_the_whole_pass),
        cmocka_unit_test(test_every_rule_of_the_pipeline_is_well_formed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

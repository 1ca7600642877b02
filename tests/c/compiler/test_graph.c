#include "graphs.h"

static const dg_type matrix = {DG_FLOAT32, 2, {2, 3}};

/* y = Neg(Relu(a)) + Relu(a) */
static int build_diamond(void **state)
{
    dg_graph *graph = begin_graph(&matrix, 1, 1);
    dg_value *relu = append(graph, "relu", &dg_op_relu, graph_input(graph, 0), NULL);
    dg_value *neg = append(graph, "neg", &dg_op_neg, relu, NULL);

    dg_graph_set_output(graph, 0, "y", append(graph, "add", &dg_op_add, neg, relu));
    *state = graph;
    return 0;
}

static int free_graph(void **state)
{
    dg_model_free(((dg_graph *)*state)->model);
    return 0;
}

static void assert_prints(const dg_graph *graph, const char *expected)
{
    char *text = fingerprint(graph);
    text[strnlen(text, strlen(expected))] = '\0';
    assert_string_equal(text, expected);
    free(text);
}

static void test_a_clone_has_every_edge_and_mark(void **state)
{
    dg_graph *graph = *state;
    dg_error err;

    assert_true(dg_node_add_control_edge(graph->first, graph->last));
    graph->last->inputs[1].mark = 1;
    dg_graph *clone = dg_graph_clone(graph);

    assert_ok(dg_graph_verify(clone, &err), &err);
    assert_prints(clone, "input a: float32[2, 3]\n"
                         "relu: float32[2, 3] = Relu(a)\n"
                         "neg: float32[2, 3] = Neg(relu)\n"
                         "add: float32[2, 3] = Add(neg, relu @1) after relu\n"
                         "output y = add\n");
}

static void test_pruning_takes_what_it_leaves_dead(void **state)
{
    dg_graph *graph = *state;
    dg_error err;
    dg_edit edit = dg_edit_begin(graph, &err);

    edit.cursor = graph->last;
    dg_edit_replace(&edit, graph->last->outputs[0], graph_input(graph, 0));
    dg_edit_prune(&edit, graph->last);
    assert_ok(dg_edit_commit(&edit), &err);
    assert_prints(graph, "input a: float32[2, 3]\noutput y = a\n");
}

static void test_an_ill_typed_edit_is_undone(void **state)
{
    dg_graph *graph = *state;
    dg_error err;
    char *before = fingerprint(graph);
    dg_edit edit = dg_edit_begin(graph, &err);

    dg_edit_set_input(&edit, graph->last, 0,
                      dg_edit_filled(&edit, &(dg_type){DG_FLOAT32, 1, {5}}, 1));
    dg_edit_prune(&edit, graph->first->next);
    assert_int_equal(dg_edit_commit(&edit), DG_ERR_SHAPE);
    assert_string_equal(err.message, "node \"add\" (Add): shapes [5] and [2, 3] do not broadcast");
    assert_fingerprint(graph, before);
    free(before);
}

static void test_only_scheduling_sees_a_cycle_of_control_edges(void **state)
{
    dg_graph *graph = *state;
    dg_error err;

    assert_true(dg_node_add_control_edge(graph->first->next, graph->first));
    assert_ok(dg_graph_sort(graph, DG_DATA_EDGES, &err), &err);
    assert_int_equal(dg_graph_sort(graph, DG_ALL_EDGES, &err), DG_ERR_MODEL);
    assert_string_equal(err.message, "the graph has a cycle: node \"relu\" -> \"neg\" -> \"relu\"");
}

static void test_the_verifier_finds_a_broken_edge(void **state)
{
    dg_graph *graph = *state;
    dg_error err;

    graph->first->outputs[0]->uses = NULL;
    assert_int_equal(dg_graph_verify(graph, &err), DG_ERR_INTERNAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_clone_has_every_edge_and_mark, build_diamond,
                                        free_graph),
        cmocka_unit_test_setup_teardown(test_pruning_takes_what_it_leaves_dead, build_diamond,
                                        free_graph),
        cmocka_unit_test_setup_teardown(test_an_ill_typed_edit_is_undone, build_diamond,
                                        free_graph),
        cmocka_unit_test_setup_teardown(test_only_scheduling_sees_a_cycle_of_control_edges,
                                        build_diamond, free_graph),
        cmocka_unit_test_setup_teardown(test_the_verifier_finds_a_broken_edge, build_diamond,
                                        free_graph),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

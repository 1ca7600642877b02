/* ZInplaceAddLayerNormFusionPass alone, and the buffers that in-place norms get. */
#include "graphs.h"
#include "passes/passes.h"
#include "runtime/plan.h"

static const dg_type page = {DG_FLOAT32, 2, {32, 32}};
static const dg_type row = {DG_FLOAT32, 1, {32}};

enum { X1, X2, GAMMA, N_INPUTS };

static dg_graph *begin_norm_graph(int n_outputs)
{
    return begin_graph((dg_type[]){page, page, row}, N_INPUTS, n_outputs);
}

static dg_node *append_norm(dg_graph *graph, const dg_op_def *op, dg_value *x1, dg_value *x2)
{
    dg_node_spec spec = {op, {x1, x2}, .n_outputs = dg_count_ports(op->outputs), .name = "norm"};

    for (int i = GAMMA; op->inputs[i].name && !(op->inputs[i].flags & DG_OPTIONAL); i++)
        spec.in[i] = graph_input(graph, GAMMA);
    return append_node(graph, &spec);
}

static dg_value *sum_of(const dg_node *norm)
{
    return norm->outputs[norm->n_outputs - 1];
}

/* ---- The pass ---- */

static int open_settings(void **state)
{
    static dg_settings settings;
    dg_target *target;
    dg_error err;

    assert_ok(dg_target_open("Ascend950", &target, &err), &err);
    settings = (dg_settings){.target = target, .l2_bytes = (int64_t)dg_type_bytes(&page)};
    *state = &settings;
    return 0;
}

static int close_settings(void **state)
{
    const dg_settings *settings = *state;

    dg_target_release((dg_target *)settings->target);
    return 0;
}

static void assert_only(const dg_node_list *list, const dg_node *node)
{
    assert_int_equal(list->count, 1);
    assert_ptr_equal(list->at[0], node);
}

/* The edges make a cycle, which is for scheduling to report. */
static void test_control_edges_move_both_ways(void **state)
{
    dg_graph *graph = begin_norm_graph(1);
    dg_node *old =
        append_norm(graph, &dg_op_add_layer_norm, graph_input(graph, X1), graph_input(graph, X2));
    dg_node *relu = append(graph, "relu", &dg_op_relu, old->outputs[0], NULL)->producer;
    dg_graph_set_output(graph, 0, "y", relu->outputs[0]);
    assert_true(dg_node_add_control_edge(relu, old) && dg_node_add_control_edge(old, relu));

    assert_rolls_back_at_every_step(graph, &dg_pass_inplace_add_layer_norm, *state);

    const dg_node *norm = dg_input(relu, 0)->producer;
    assert_int_equal(dg_count_nodes(graph), 2);
    assert_ptr_equal(norm->op, &dg_op_inplace_add_layer_norm);
    assert_only(&norm->runs_after, relu);
    assert_only(&norm->runs_before, relu);
    assert_only(&relu->runs_after, norm);
    assert_only(&relu->runs_before, norm);

    dg_error err;
    dg_program *program;
    assert_int_not_equal(dg_program_schedule(graph, &program, &err), DG_OK);
    assert_non_null(strstr(err.message, "cycle"));
    dg_model_free(graph->model);
}

static void test_a_failure_also_undoes_the_earlier_replacements(void **state)
{
    enum { N_LAYERS = 3 };
    dg_graph *graph = begin_norm_graph(2);
    dg_value *y = graph_input(graph, X1), *sum = graph_input(graph, X2);

    for (int layer = 0; layer < N_LAYERS; layer++) {
        dg_node *norm = append_norm(graph, &dg_op_add_layer_norm, y, sum);
        assert_true(layer == 0 || dg_node_add_control_edge(norm->previous, norm));
        y = norm->outputs[0];
        sum = sum_of(norm);
    }
    dg_graph_set_output(graph, 0, "y", y);
    dg_graph_set_output(graph, 1, "sum", sum);

    assert_true(assert_rolls_back_at_every_step(graph, &dg_pass_inplace_add_layer_norm, *state) >
                50);
    assert_int_equal(dg_count_nodes(graph), N_LAYERS);
    for (const dg_node *node = graph->first; node; node = node->next) {
        assert_string_equal(node->name, "norm_inplace");
        if (node->next) {
            assert_only(&node->runs_before, node->next);
            assert_only(&node->next->runs_after, node);
        }
    }
    dg_model_free(graph->model);
}

/* ---- The planner ---- */

typedef enum addend_kind {
    OWNED,
    FEED,
    VIEW_OF_FEED,
    WEIGHT,
    ALSO_AN_OUTPUT,
    VIEWED_LATER,
    N_KINDS,
} addend_kind;

static dg_value *append_addend(dg_graph *graph, int input, addend_kind kind)
{
    dg_value *feed = graph_input(graph, input);

    if (kind == WEIGHT)
        return dg_value_of_constant(graph, "weight", dg_constant_create(graph->model, &page));
    if (kind == FEED)
        return feed;
    return append(graph, "addend", kind == VIEW_OF_FEED ? &dg_op_identity : &dg_op_neg, feed, NULL);
}

/* Whether y and the sum lie where x1 and x2 did. */
static void assert_reuse(dg_graph *graph, const dg_node *norm, bool of_x1, bool of_x2)
{
    const dg_tensor *inputs[] = {&(dg_tensor){page}, &(dg_tensor){page}, &(dg_tensor){row}};
    dg_program *program;
    dg_plan *plan;
    dg_error err;

    assert_ok(dg_program_schedule(graph, &program, &err), &err);
    assert_ok(dg_plan_bind(program, inputs, &plan, &err), &err);

    int y = plan->slots[norm->outputs[0]->id].buffer, sum = plan->slots[sum_of(norm)->id].buffer;
    assert_true(y != DG_NO_BUFFER && sum != DG_NO_BUFFER && y != sum);
    assert_int_equal(y == plan->slots[dg_input(norm, X1)->id].buffer, of_x1);
    assert_int_equal(sum == plan->slots[dg_input(norm, X2)->id].buffer, of_x2);
    dg_plan_free(plan);
    dg_model_free(graph->model);
}

static void check_addends(const dg_op_def *op, const addend_kind kinds[2])
{
    dg_graph *graph = begin_norm_graph(4);
    dg_value *addends[2], *views[2];

    for (int i = X1; i <= X2; i++) {
        addends[i] = append_addend(graph, i, kinds[i]);
        views[i] = append(graph, "view", &dg_op_identity, addends[i], NULL);
    }
    const dg_node *norm = append_norm(graph, op, addends[X1], addends[X2]);
    dg_graph_set_output(graph, 2, "y", norm->outputs[0]);
    dg_graph_set_output(graph, 3, "sum", sum_of(norm));

    for (int i = X1; i <= X2; i++) {
        dg_value *read_late = kinds[i] == VIEWED_LATER ? views[i] : norm->outputs[0];
        dg_value *late = append(graph, "late", &dg_op_transpose, read_late, NULL);
        dg_graph_set_output(graph, i, "other", kinds[i] == ALSO_AN_OUTPUT ? addends[i] : late);
    }
    assert_reuse(graph, norm, kinds[X1] == OWNED, kinds[X2] == OWNED);
}

static const dg_op_def *const in_place_ops[] = {&dg_op_inplace_add_layer_norm,
                                                &dg_op_inplace_add_rms_norm};

static void test_only_a_buffer_that_nobody_sees_again_is_reused(void **state)
{
    (void)state;
    for (size_t i = 0; i < DG_COUNT(in_place_ops); i++) {
        for (addend_kind x1 = OWNED; x1 < N_KINDS; x1++) {
            for (addend_kind x2 = OWNED; x2 < N_KINDS; x2++)
                check_addends(in_place_ops[i], (addend_kind[]){x1, x2});
        }
    }
}

static void test_a_buffer_behind_both_addends_is_not_reused(void **state)
{
    (void)state;
    for (size_t i = 0; i < DG_COUNT(in_place_ops); i++) {
        dg_graph *graph = begin_norm_graph(2);
        dg_value *x1 = append_addend(graph, X1, OWNED);
        dg_value *x2 = append(graph, "view", &dg_op_identity, x1, NULL);
        const dg_node *norm = append_norm(graph, in_place_ops[i], x1, x2);

        dg_graph_set_output(graph, 0, "y", norm->outputs[0]);
        dg_graph_set_output(graph, 1, "sum", sum_of(norm));
        assert_reuse(graph, norm, false, false);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_control_edges_move_both_ways),
        cmocka_unit_test(test_a_failure_also_undoes_the_earlier_replacements),
        cmocka_unit_test(test_only_a_buffer_that_nobody_sees_again_is_reused),
        cmocka_unit_test(test_a_buffer_behind_both_addends_is_not_reused),
    };
    return cmocka_run_group_tests(tests, open_settings, close_settings);
}

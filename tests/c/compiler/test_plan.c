#include "graphs.h"
#include "runtime/offsets.h"
#include "runtime/plan.h"

static const dg_type page = {DG_FLOAT32, 2, {32, 32}};

static dg_plan *bind(dg_graph *graph)
{
    dg_error err;
    dg_program *program;
    dg_plan *plan;
    const dg_tensor *inputs[] = {&(dg_tensor){page}};

    assert_ok(dg_program_schedule(graph, &program, &err), &err);
    assert_ok(dg_plan_bind(program, inputs, &plan, &err), &err);
    return plan;
}

static int buffer_of(const dg_plan *plan, const dg_value *value)
{
    return plan->slots[value->id].buffer;
}

static void finish(dg_plan *plan, dg_graph *graph)
{
    dg_plan_free(plan);
    dg_model_free(graph->model);
}

static void test_a_chain_needs_two_buffers(void **state)
{
    (void)state;
    dg_graph *graph = begin_graph(&page, 1, 1);
    dg_value *x = graph_input(graph, 0);

    for (int i = 0; i < 10; i++)
        x = append(graph, "step", &dg_op_transpose, x, NULL);
    dg_graph_set_output(graph, 0, "y", x);

    dg_plan *plan = bind(graph);
    assert_int_equal(plan->arena_bytes, 2 * dg_type_bytes(&page));
    finish(plan, graph);
}

static void test_elementwise_steps_work_in_the_output_but_not_in_the_feed(void **state)
{
    (void)state;
    dg_graph *graph = begin_graph(&page, 1, 1);
    dg_value *view = append(graph, "view", &dg_op_identity, graph_input(graph, 0), NULL);
    dg_value *first = append(graph, "first", &dg_op_relu, view, NULL);
    dg_value *second = append(graph, "second", &dg_op_neg, first, NULL);
    dg_graph_set_output(graph, 0, "y", second);

    dg_plan *plan = bind(graph);
    assert_int_equal(buffer_of(plan, view), DG_NO_BUFFER);
    assert_int_equal(buffer_of(plan, first), buffer_of(plan, second));
    assert_int_equal(plan->buffers[buffer_of(plan, first)].kind, DG_FOR_OUTPUT);
    assert_int_equal(plan->arena_bytes, 0);
    finish(plan, graph);
}

static void test_a_view_keeps_its_buffer_from_being_overwritten(void **state)
{
    (void)state;
    dg_graph *graph = begin_graph(&page, 1, 1);
    dg_value *x = append(graph, "x", &dg_op_relu, graph_input(graph, 0), NULL);
    dg_value *view = append(graph, "view", &dg_op_identity, x, NULL);
    dg_value *negated = append(graph, "negated", &dg_op_neg, x, NULL);
    dg_graph_set_output(graph, 0, "y", append(graph, "sum", &dg_op_add, negated, view));

    dg_plan *plan = bind(graph);
    assert_int_equal(buffer_of(plan, view), buffer_of(plan, x));
    assert_int_not_equal(buffer_of(plan, negated), buffer_of(plan, x));
    finish(plan, graph);
}

static void test_shape_arithmetic_is_no_step(void **state)
{
    (void)state;
    dg_graph *graph = begin_graph(&page, 1, 1);
    dg_value *shape = append(graph, "shape", &dg_op_shape, graph_input(graph, 0), NULL);
    dg_value *doubled = append(graph, "doubled", &dg_op_add, shape, shape);
    dg_graph_set_output(graph, 0, "y", doubled);

    dg_plan *plan = bind(graph);
    assert_int_equal(plan->n_steps, 0);
    assert_memory_equal(plan->slots[doubled->id].tensor.data, ((int64_t[]){64, 64}), 16);
    finish(plan, graph);
}

static void test_live_ranges_never_overlap(void **state)
{
    (void)state;
    enum { N_RANGES = 12, MOST_BYTES = 1000, N_ROUNDS = 5000 };
    struct {
        dg_arena_range *range;
        size_t offset, bytes;
    } live[N_RANGES] = {0};
    dg_offsets offsets;
    uint64_t seed = 1;

    assert_true(dg_offsets_create(&offsets, N_ROUNDS));
    for (int round = 0; round < N_ROUNDS; round++) {
        int64_t i = random_int(&seed, 0, N_RANGES - 1);
        if (live[i].range)
            dg_offsets_give_back(&offsets, live[i].range);
        live[i].bytes = (size_t)random_int(&seed, 1, MOST_BYTES);
        live[i].range = dg_offsets_take(&offsets, live[i].bytes);
        live[i].offset = live[i].range->offset;

        assert_int_equal(live[i].offset % DG_CACHE_LINE, 0);
        assert_true(live[i].offset + live[i].bytes <= offsets.end);
        for (int j = 0; j < N_RANGES; j++) {
            assert_true(j == i || live[i].offset >= live[j].offset + live[j].bytes ||
                        live[j].offset >= live[i].offset + live[i].bytes);
        }
    }
    assert_true(offsets.end < (size_t)2 * N_RANGES * MOST_BYTES);
    dg_offsets_free(&offsets);
}

static void test_a_range_may_be_kept_for_its_own_size(void **state)
{
    (void)state;
    dg_offsets offsets;

    assert_true(dg_offsets_create(&offsets, 5));
    offsets.keeps_sizes = true;
    dg_arena_range *large = dg_offsets_take(&offsets, 1024),
                   *small = dg_offsets_take(&offsets, 512);
    dg_offsets_give_back(&offsets, large);
    dg_offsets_give_back(&offsets, small);
    assert_int_equal(dg_offsets_take(&offsets, 640)->offset, 1536);
    assert_int_equal(dg_offsets_take(&offsets, 512)->offset, 1024);
    assert_int_equal(dg_offsets_take(&offsets, 1024)->offset, 0);
    dg_offsets_free(&offsets);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_chain_needs_two_buffers),
        cmocka_unit_test(test_elementwise_steps_work_in_the_output_but_not_in_the_feed),
        cmocka_unit_test(test_a_view_keeps_its_buffer_from_being_overwritten),
        cmocka_unit_test(test_shape_arithmetic_is_no_step),
        cmocka_unit_test(test_live_ranges_never_overlap),
        cmocka_unit_test(test_a_range_may_be_kept_for_its_own_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

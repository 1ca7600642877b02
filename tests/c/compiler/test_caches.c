/* A step on a cache that is updated in place costs the same whatever the cache's capacity. */
#include "graphs.h"
#include "ops/attention/paged_attention.h"
#include "runtime/profile.h"

enum { DEPTH = 16, MOST_INPUTS = 7 };

struct decoder {
    dg_graph *graph;
    int donors[3]; /* for each output, the input that has its memory; or -1 */
};

static const dg_type row = {DG_FLOAT32, 2, {1, DEPTH}}, one_int = {DG_INT32, 1, {1}};

static dg_type cache_of(int64_t capacity)
{
    return (dg_type){DG_FLOAT16, 4, {1, 1, capacity, DEPTH}};
}

static void give_out(dg_graph *graph, dg_node_spec spec)
{
    static const char *const names[] = {"x", "y", "z"};

    for (int i = 0; i < graph->n_inputs; i++)
        spec.in[i] = graph_input(graph, i);
    spec.n_outputs = graph->n_outputs;

    dg_node *node = append_node(graph, &spec);
    for (int i = 0; i < graph->n_outputs; i++)
        dg_graph_set_output(graph, i, names[i], node->outputs[i]);
}

static struct decoder paged(int64_t capacity)
{
    dg_type pool = {
        DG_FLOAT16, 3, {capacity / DG_PAGE_TOKENS, 1, dg_page_elements(DG_FLOAT16, DEPTH, DEPTH)}};
    dg_type table = {DG_INT32, 2, {2, 1}};
    dg_graph *graph = begin_graph((dg_type[]){row, row, row, pool, one_int, one_int, table}, 7, 2);

    give_out(graph, (dg_node_spec){&dg_op_paged_attention,
                                   .attrs = {DG_INT("heads", 1), DG_INT("kv_heads", 1)}});
    return (struct decoder){graph, {-1, DG_PAGED_CACHE}};
}

/* Its presents' length depends on an input's data. */
static struct decoder group_query(int64_t capacity)
{
    dg_type x = {DG_FLOAT16, 3, {1, 1, DEPTH}}, cache = cache_of(capacity);
    dg_type total = {DG_INT32};
    dg_graph *graph = begin_graph((dg_type[]){x, x, x, cache, cache, one_int, total}, 7, 3);

    give_out(graph, (dg_node_spec){&dg_op_group_query_attention,
                                   .attrs = {DG_INT("num_heads", 1), DG_INT("kv_num_heads", 1)}});
    return (struct decoder){graph, {-1, 3, 4}};
}

static struct decoder scattering(int64_t capacity)
{
    dg_type count = {DG_INT64, 1, {1}};
    dg_graph *graph = begin_graph((dg_type[]){cache_of(capacity), cache_of(1), count}, 3, 2);
    dg_value *x = graph_input(graph, 1);
    dg_value *present = append(graph, "present", &dg_op_tensor_scatter, graph_input(graph, 0), x);
    dg_node_spec attend = {&dg_op_attention, {x, present, present, [6] = graph_input(graph, 2)}};

    dg_graph_set_output(graph, 0, "y", append_node(graph, &attend)->outputs[0]);
    dg_graph_set_output(graph, 1, "present", present);
    return (struct decoder){graph, {-1, 0}};
}

/* The second token: a list of one integer is 1, and a scalar is 2. All else is 0. */
static dg_tensor feed_for(const dg_type *type)
{
    dg_tensor feed = {*type, calloc(1, dg_type_bytes(type))};

    assert_non_null(feed.data);
    if (dg_type_count(type) == 1)
        dg_store_int(type->dtype, feed.data, 0, type->rank ? 1 : 2);
    return feed;
}

static double bytes_of_a_step(struct decoder decoder)
{
    dg_graph *graph = decoder.graph;
    dg_scratch scratch = {0};
    dg_machine machine = {dg_kernels_select(dg_cpu_isas()), {1}, &scratch};
    dg_tensor feeds[MOST_INPUTS] = {0}, results[DG_COUNT(decoder.donors)] = {0};
    const dg_tensor *inputs[MOST_INPUTS];
    dg_tensor *outputs[DG_COUNT(results)];
    dg_profile profile = {0};
    dg_observer observer = dg_profile_start(&profile);
    dg_program *program;
    dg_error err;
    double bytes = 0;

    for (int i = 0; i < graph->n_inputs; i++) {
        feeds[i] = feed_for(&graph_input(graph, i)->type);
        inputs[i] = &feeds[i];
    }
    for (int i = 0; i < graph->n_outputs; i++) {
        outputs[i] = decoder.donors[i] < 0 ? NULL : &results[i];
        if (outputs[i])
            results[i] = feeds[decoder.donors[i]];
    }
    assert_ok(dg_program_schedule(graph, &program, &err), &err);
    assert_ok(dg_program_pack(program, &machine, INT64_MAX, &err), &err);
    assert_ok(dg_program_run(program, &machine.team, &observer, inputs, outputs, &err), &err);
    for (size_t i = 0; i < profile.steps.count; i++)
        bytes += profile.steps.at[i].work.bytes;

    for (int i = 0; i < graph->n_inputs; i++)
        free(feeds[i].data);
    dg_profile_free(&profile);
    dg_program_release(program);
    dg_scratch_free(&scratch);
    dg_model_free(graph->model);
    return bytes;
}

static void test_bytes_do_not_grow_with_the_capacity(void **state)
{
    struct decoder (*const builders[])(int64_t) = {paged, group_query, scattering};

    (void)state;
    for (size_t i = 0; i < DG_COUNT(builders); i++) {
        double bytes = bytes_of_a_step(builders[i](64));
        assert_in_range((int64_t)bytes, 1, 1000);
        assert_true(bytes_of_a_step(builders[i](4096)) == bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_bytes_do_not_grow_with_the_capacity)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Building small graphs in tests, and applying passes to them. */
#ifndef DG_TESTS_GRAPHS_H
#define DG_TESTS_GRAPHS_H

#include "graph/model.h"
#include "graph/print.h"
#include "ops/ops.h"
#include "rewrite/driver.h"
#include "testing.h"

#include <stdlib.h>
#include <string.h>

static inline void assert_ok(dg_status status, const dg_error *err)
{
    if (status != DG_OK)
        fail_msg("%s", err->message);
}

/* A model's graph, with inputs named a, b, c... Free it with dg_model_free(graph->model). */
static inline dg_graph *begin_graph(const dg_type *inputs, int n_inputs, int n_outputs)
{
    dg_model *model = dg_model_create();

    model->graph = dg_graph_create(model, "test", n_inputs, n_outputs);
    for (int i = 0; i < n_inputs; i++) {
        dg_value *input =
            dg_value_create(model->graph, dg_arena_printf(&model->arena, "%c", 'a' + i));
        input->type = inputs[i];
        model->graph->inputs[i].value = input;
    }
    return model->graph;
}

static inline dg_value *graph_input(const dg_graph *graph, int index)
{
    return graph->inputs[index].value;
}

static inline dg_node *append_node(dg_graph *graph, const dg_node_spec *spec)
{
    dg_error err;
    dg_edit edit = dg_edit_begin(graph, &err);
    dg_node *node = dg_edit_add_node(&edit, spec);

    assert_ok(dg_edit_commit(&edit), &err);
    return node;
}

/* `b` may be NULL. */
static inline dg_value *append(dg_graph *graph, const char *name, const dg_op_def *op, dg_value *a,
                               dg_value *b)
{
    return dg_output(append_node(graph, &(dg_node_spec){op, {a, b}, .name = name}), 0);
}

/* The text form, and then the order of every value's uses, which it leaves out. Free it. */
static inline char *fingerprint(const dg_graph *graph)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);

    dg_graph_print(graph, out);
    for (const dg_node *node = graph->first; node; node = node->next) {
        fprintf(out, "%p precedes %d:", (void *)node, node->runs_before.count);
        for (int i = 0; i < node->n_inputs; i++)
            fprintf(out, " %p<%p", (void *)node->inputs[i].previous, (void *)node->inputs[i].next);
    }
    fclose(out);
    return text;
}

static inline void assert_fingerprint(const dg_graph *graph, const char *expected)
{
    dg_error err;
    char *actual = fingerprint(graph);

    assert_ok(dg_graph_verify(graph, &err), &err);
    assert_string_equal(actual, expected);
    free(actual);
}

struct outcome {
    dg_status status;
    bool changed;
    dg_report report; /* the caller frees it */
    dg_error err;
};

/* The pass's transaction fails after `steps` steps. */
static inline struct outcome apply_with_steps(dg_graph *graph, const dg_pass *pass,
                                              const dg_settings *settings, int64_t steps)
{
    struct outcome outcome = {0};
    int64_t rewrites_left = INT64_MAX;
    dg_edit edit = dg_edit_begin(graph, &outcome.err);
    dg_pass_run run = {pass, &edit, settings, NULL, &outcome.report, &rewrites_left};

    edit.steps_left = steps;
    outcome.status = dg_apply_pass(&run, &outcome.changed);
    return outcome;
}

/* Fails the pass at each of its steps in turn, and then lets it succeed. Gives the count. */
static inline int64_t assert_rolls_back_at_every_step(dg_graph *graph, const dg_pass *pass,
                                                      const dg_settings *settings)
{
    char *before = fingerprint(graph);
    int64_t steps = 0;

    for (;; steps++) {
        struct outcome outcome = apply_with_steps(graph, pass, settings, steps);
        size_t n_decisions = outcome.report.decisions.count;
        dg_report_free(&outcome.report);
        assert_int_equal(outcome.changed, outcome.status == DG_OK);
        if (outcome.status == DG_OK)
            break;
        assert_int_equal(n_decisions, 0);
        assert_non_null(strstr(outcome.err.message, "ran out of steps"));
        assert_fingerprint(graph, before);
    }
    free(before);
    return steps;
}

#endif

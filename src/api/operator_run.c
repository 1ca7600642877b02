/* Running a single operator. A program takes dense tensors that share all their memory or none, so
 * any other is staged in a buffer: gathered before the run, or scattered after it. */
#include "api/operator.h"

#include <stdlib.h>

struct run {
    const dg_operator *prepared;
    const dg_graph *graph;
    const void *const *inputs;
    void *const *outputs;
    dg_team team;

    /* The inputs, then the outputs. */
    dg_tensor *tensors;
    dg_tensor **pointers;
    void **staged; /* NULL where the program works in the caller's memory */
};

static dg_status stage(struct run *run, int index, const dg_view *view, dg_error *err)
{
    run->staged[index] = dg_buffer_alloc(dg_type_bytes(&view->stored));
    run->tensors[index].data = run->staged[index];
    return run->staged[index] ? DG_OK : dg_out_of_memory(err);
}

static dg_status place_input(struct run *run, int index, dg_error *err)
{
    const dg_view *view = &run->prepared->inputs[index];
    const void *data = run->inputs[index];

    if (!data && dg_type_count(&view->stored) > 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "the data of input \"%s\" is NULL",
                       run->graph->inputs[index].value->name);
    run->tensors[index] = (dg_tensor){view->type, dg_view_dense_data(view, data)};
    if (run->tensors[index].data)
        return DG_OK;
    if (stage(run, index, view, err) != DG_OK)
        return err->status;
    dg_view_gather(&run->team, view, data, run->staged[index]);
    return DG_OK;
}

static bool shares_memory(const struct run *run, int output)
{
    const dg_view *view = &run->prepared->outputs[output];
    const void *data = run->outputs[output];

    for (int i = 0; i < run->graph->n_inputs; i++) {
        const dg_view *input = &run->prepared->inputs[i];
        bool is_donated = run->tensors[i].data == dg_view_dense_data(view, data) &&
                          dg_type_bytes(&input->stored) == dg_type_bytes(&view->stored);
        if (!is_donated && !run->staged[i] && dg_views_overlap(view, data, input, run->inputs[i]))
            return true;
    }
    for (int i = 0; i < output; i++) {
        if (dg_views_overlap(view, data, &run->prepared->outputs[i], run->outputs[i]))
            return true;
    }
    return false;
}

static dg_status place_output(struct run *run, int output, dg_error *err)
{
    const dg_view *view = &run->prepared->outputs[output];
    const void *data = run->outputs[output];
    int index = run->graph->n_inputs + output;

    if (!data && dg_type_count(&view->stored) > 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "the data of output \"%s\" is NULL",
                       run->graph->outputs[output].name);
    run->tensors[index] = (dg_tensor){view->stored, dg_view_dense_data(view, data)};
    if (run->tensors[index].data && !shares_memory(run, output))
        return DG_OK;
    return stage(run, index, view, err);
}

static dg_status run_program(struct run *run, dg_error *err)
{
    int n_inputs = run->graph->n_inputs, n_outputs = run->graph->n_outputs;

    for (int i = 0; i < n_inputs + n_outputs; i++) {
        run->pointers[i] = &run->tensors[i];
        if (i < n_inputs ? place_input(run, i, err) : place_output(run, i - n_inputs, err))
            return err->status;
    }
    if (dg_program_run(run->prepared->program, &run->team, NULL,
                       (const dg_tensor *const *)run->pointers, run->pointers + n_inputs,
                       err) != DG_OK)
        return err->status;
    for (int i = 0; i < n_outputs; i++) {
        const void *result = run->staged[n_inputs + i];
        if (result)
            dg_view_scatter(&run->team, &run->prepared->outputs[i], result, run->outputs[i]);
    }
    return DG_OK;
}

dg_status dg_operator_run(dg_operator *prepared, const void *const *inputs, void *const *outputs,
                          dg_error *err)
{
    const dg_graph *graph = prepared->model->graph;
    size_t count = (size_t)graph->n_inputs + (size_t)graph->n_outputs;
    struct run run = {
        .prepared = prepared,
        .graph = graph,
        .inputs = inputs,
        .outputs = outputs,
        .team = dg_team_acquire(prepared->threads),
        .tensors = calloc(count + 1, sizeof *run.tensors),
        .pointers = calloc(count + 1, sizeof *run.pointers),
        .staged = calloc(count + 1, sizeof *run.staged),
    };
    dg_status status =
        run.tensors && run.pointers && run.staged ? run_program(&run, err) : dg_out_of_memory(err);

    dg_team_release(&run.team);
    for (size_t i = 0; run.staged && i < count; i++)
        free(run.staged[i]);
    free(run.tensors);
    free(run.pointers);
    free(run.staged);
    return status;
}

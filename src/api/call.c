/* A run: checking the caller's arrays, and putting them in the graph's order. */
#include "api/session.h"

#include "api/bools.h"
#include "api/descriptor.h"
#include "base/suggest.h"
#include "graph/conditions.h"
#include "tensor/container.h"
#include "tensor/format.h"

#include <stdlib.h>
#include <string.h>

/* The data of an array that has none: operators may count on a pointer. */
static const max_align_t no_elements;

struct call {
    const dg_tensor **inputs; /* for each of the graph's: the feed, or else the default */
    dg_tensor **outputs;      /* for each of the graph's; NULL if it is not wanted */
    dg_tensor *fed, *wanted;  /* in the caller's order */
    size_t n_fed, n_wanted;
    bool has_destinations; /* some output has the caller's memory */
    dg_arena copies;
};

/* The array's place among the model's inputs or outputs; -1 after a failure. */
static ptrdiff_t find_index(const dg_boundary *boundary, const char *kind, const char *name,
                            dg_error *err)
{
    if (!name) {
        dg_fail(err, DG_ERR_ARGUMENT, "an %s has no name", kind);
        return -1;
    }
    const dg_tensor_info *info = dg_map_get_name(&boundary->by_name, name);
    if (info)
        return info - boundary->infos;

    dg_suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < boundary->count; i++)
        dg_suggestion_offer(&suggestion, boundary->infos[i].name);
    dg_suggestion_fail(&suggestion, kind, err);
    return -1;
}

/* Checks all that the caller could have got wrong. The tensor shares the data. */
static dg_status tensor_of_array(const dg_array *array, dg_tensor *tensor, dg_error *err)
{
    *tensor = (dg_tensor){.data = array->data};
    if (dg_checked_type(array->dtype, array->rank, array->dims, &tensor->type, err) != DG_OK)
        return err->status;
    if (!array->data && dg_type_count(&tensor->type) > 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "its data is NULL");

    size_t alignment = dg_dtype_bytes(array->dtype, 1);
    if (dg_dtype_in(array->dtype, DG_TYPES_COMPLEX))
        alignment /= 2;
    if ((uintptr_t)array->data % alignment != 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "its data is not aligned to %zu bytes", alignment);
    return DG_OK;
}

/* The caller gives a tiled input's storage; the graph wants its logical shape. */
static dg_status read_as_tiled(const dg_graph *graph, const dg_type *wanted, dg_type *fed,
                               dg_error *err)
{
    dg_type storage = dg_type_storage(NULL, wanted);
    dg_type tiled = *wanted;

    if (dg_shapes_provably_differ(fed, &storage))
        return dg_fail(err, DG_ERR_SHAPE, "it has shape %s, but the model takes %s, stored as %s",
                       dg_shape_text(NULL, fed).text,
                       dg_type_text(graph->model->symbols, wanted).text,
                       dg_shape_text(graph->model->symbols, &storage).text);
    if (dg_type_fill_open_dims(&tiled, fed, err) != DG_OK)
        return err->status;
    tiled.dtype = fed->dtype;
    *fed = tiled;
    return DG_OK;
}

static dg_status read_container(const dg_array *array, const dg_type *wanted, dg_tensor *tensor,
                                dg_error *err)
{
    if (array->dtype != wanted->dtype)
        return dg_fail(err, DG_ERR_DTYPE, "it is %s, but the model takes %s",
                       dg_dtype_name(array->dtype), dg_dtypes_text(wanted).text);
    if (array->rank != 1 || array->dims[0] < 0 || (array->dims[0] > 0 && !array->data) ||
        (uintptr_t)array->data % sizeof(int64_t) != 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "it is not as dg_array_pack makes it");
    *tensor = (dg_tensor){{array->dtype, 1, {array->dims[0]}}, array->data};
    return dg_container_check(tensor, wanted, err);
}

static dg_status read_feed(const dg_graph *graph, const dg_array *array, const dg_type *wanted,
                           dg_tensor *tensor, dg_error *err)
{
    if (dg_is_container(wanted))
        return read_container(array, wanted, tensor, err);
    if (tensor_of_array(array, tensor, err) != DG_OK)
        return err->status;
    return dg_format_is_tiled(wanted->format) ? read_as_tiled(graph, wanted, &tensor->type, err)
                                              : DG_OK;
}

static dg_status add_input(struct call *call, const dg_session *session, const dg_array *array,
                           dg_error *err)
{
    dg_tensor *tensor = &call->fed[call->n_fed++];
    ptrdiff_t index = find_index(&session->inputs, "input", array->name, err);

    if (index < 0)
        return err->status;
    if (call->inputs[index])
        return dg_fail(err, DG_ERR_ARGUMENT, "input \"%s\" is given twice", array->name);

    const dg_graph *graph = session->model->graph;
    const dg_type *wanted = &graph->inputs[index].value->type;
    if (read_feed(graph, array, wanted, tensor, err) != DG_OK)
        return dg_fail_within(err, "input \"%s\"", array->name);
    if (wanted->rank == 0 && dg_type_count(&tensor->type) == 1) /* as ONNX Runtime allows */
        tensor->type.rank = 0;
    if (!tensor->data)
        tensor->data = (void *)&no_elements;
    call->inputs[index] = tensor;
    return DG_OK;
}

static dg_status add_defaults(struct call *call, const dg_graph *graph, dg_error *err)
{
    static const dg_tensor no_sequence = {{DG_SEQUENCE, 1}, (void *)&no_elements};
    static const dg_tensor no_tensor = {{DG_OPTIONAL_TENSOR, 1}, (void *)&no_elements};
    dg_text missing = {""};
    int n_missing = 0;

    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_graph_input *input = &graph->inputs[i];
        if (!call->inputs[i] && input->fallback)
            call->inputs[i] = &input->fallback->tensor;
        if (!call->inputs[i] && input->value->type.contents.is_optional)
            call->inputs[i] = input->value->type.dtype == DG_SEQUENCE ? &no_sequence : &no_tensor;
        if (!call->inputs[i])
            dg_text_append(&missing, "%s\"%s\" (%s)", n_missing++ ? ", " : "", input->value->name,
                           dg_type_text(graph->model->symbols, &input->value->type).text);
    }
    if (n_missing > 0)
        return dg_fail(err, DG_ERR_ARGUMENT, "missing input%s %s", n_missing > 1 ? "s" : "",
                       missing.text);
    return DG_OK;
}

static dg_status add_output(struct call *call, const dg_session *session, const dg_array *array,
                            dg_error *err)
{
    dg_tensor *tensor = &call->wanted[call->n_wanted];
    ptrdiff_t index = find_index(&session->outputs, "output", array->name, err);

    if (index < 0)
        return err->status;
    if (call->outputs[index])
        return dg_fail(err, DG_ERR_ARGUMENT, "output \"%s\" is asked for twice", array->name);
    *tensor = (dg_tensor){0};
    if (array->data && tensor_of_array(array, tensor, err) != DG_OK)
        return dg_fail_within(err, "output \"%s\"", array->name);
    call->outputs[index] = tensor;
    call->n_wanted++;
    call->has_destinations |= array->data != NULL;
    return DG_OK;
}

/* The memory of one of the caller's arrays. */
struct extent {
    uintptr_t begin, end;
    const char *output; /* NULL for an input */
};

/* An output comes before the inputs that start with it. */
static int compare_extents(const void *a, const void *b)
{
    const struct extent *first = a, *second = b;

    if (first->begin == second->begin)
        return !first->output - !second->output;
    return (first->begin > second->begin) - (first->begin < second->begin);
}

/* Gives the number of extents that it has added: none for an array without memory. */
static size_t add_extent(struct extent *extent, const dg_tensor *tensor, const char *output)
{
    uintptr_t begin = (uintptr_t)tensor->data;

    *extent = (struct extent){begin, begin ? begin + dg_type_bytes(&tensor->type) : 0, output};
    return extent->begin < extent->end;
}

/* An output that shares memory with another array, or NULL. Inputs may overlap each other, or have
 * exactly an output's memory. */
static const char *find_overlap(struct extent *extents, size_t count)
{
    const struct extent *furthest = extents; /* of those so far, the one that ends last */

    qsort(extents, count, sizeof *extents, compare_extents);
    for (const struct extent *next = extents + 1; next < extents + count; next++) {
        if (!next->output && next->begin == furthest->begin && next->end == furthest->end)
            continue;
        if (next->begin < furthest->end && (next->output || furthest->output))
            return next->output ? next->output : furthest->output;
        if (next->end > furthest->end)
            furthest = next;
    }
    return NULL;
}

static dg_status check_overlaps(const struct call *call, const dg_array *outputs, dg_error *err)
{
    struct extent *extents = reallocarray(NULL, call->n_fed + call->n_wanted, sizeof *extents);
    size_t count = 0;
    if (!extents)
        return dg_out_of_memory(err);

    for (size_t i = 0; i < call->n_wanted; i++)
        count += add_extent(&extents[count], &call->wanted[i], outputs[i].name);
    for (size_t i = 0; count > 0 && i < call->n_fed; i++)
        count += add_extent(&extents[count], &call->fed[i], NULL);
    const char *overlapping = find_overlap(extents, count);
    free(extents);
    if (overlapping)
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "the array for output \"%s\" overlaps another output, or part of an input",
                       overlapping);
    return DG_OK;
}

/* In one block, at `fed`: a tiny model's run has no time for more, nor for calloc. */
static bool allocate_call(struct call *call, const dg_session *session, size_t n_inputs,
                          size_t n_outputs)
{
    size_t n_ports = session->inputs.count + session->outputs.count;
    size_t bytes = (n_inputs + n_outputs) * sizeof(dg_tensor) + n_ports * sizeof(dg_tensor *);

    *call = (struct call){.fed = malloc(bytes + 1)};
    if (!call->fed)
        return false;
    call->wanted = call->fed + n_inputs;
    call->inputs = memset(call->wanted + n_outputs, 0, n_ports * sizeof(dg_tensor *));
    call->outputs = (dg_tensor **)call->inputs + session->inputs.count;
    return true;
}

static void end_call(struct call *call)
{
    dg_arena_free(&call->copies);
    free(call->fed);
}

/* End the call even if this fails. */
static dg_status prepare_call(struct call *call, const dg_session *session, const dg_array *inputs,
                              size_t n_inputs, const dg_array *outputs, size_t n_outputs,
                              dg_error *err)
{
    if (!allocate_call(call, session, n_inputs, n_outputs))
        return dg_out_of_memory(err);
    for (size_t i = 0; i < n_inputs; i++) {
        if (add_input(call, session, &inputs[i], err) != DG_OK)
            return err->status;
    }
    for (size_t i = 0; i < n_outputs; i++) {
        if (add_output(call, session, &outputs[i], err) != DG_OK)
            return err->status;
    }
    if (call->has_destinations && check_overlaps(call, outputs, err) != DG_OK)
        return err->status;
    return add_defaults(call, session->model->graph, err);
}

/* Another rank may have failed where this one has its results. */
static dg_status conclude_on_ranks(dg_ranks *ranks, const struct call *call,
                                   const dg_array *outputs, dg_status status, dg_error *err)
{
    dg_status shared = dg_ranks_conclude(ranks, status, err);

    for (size_t i = 0; status == DG_OK && shared != DG_OK && i < call->n_wanted; i++) {
        if (!outputs[i].data)
            free(call->wanted[i].data);
    }
    return shared;
}

static dg_status normalise_bools(struct call *call, const dg_graph *graph, dg_error *err)
{
    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_tensor *input = call->inputs[i];
        bool is_fed = (uintptr_t)input - (uintptr_t)call->fed < call->n_fed * sizeof *input;

        if (is_fed && input->type.dtype == DG_BOOL &&
            !dg_normalise_bools(graph->inputs[i].value, (dg_tensor *)input, &call->copies))
            return dg_out_of_memory(err);
    }
    return DG_OK;
}

static dg_status run_call(dg_session *session, struct call *call, const dg_team *team,
                          const dg_observer *observer, dg_error *err)
{
    dg_program *program = session->program;
    dg_status status = dg_check_conditions(program->graph, call->inputs, err);

    if (status == DG_ERR_SHAPE && session->model->is_specialised)
        return dg_fail_within(
            err, "the model was compiled for other sizes; run the original, unsharded");
    if (status == DG_ERR_SHAPE)
        status = dg_general_program(&session->general, session->model, program->kernels, team,
                                    &program, err);
    if (status == DG_OK)
        status = normalise_bools(call, program->graph, err);
    if (status != DG_OK)
        return status;
    return dg_program_run(program, team, observer, call->inputs, call->outputs, err);
}

dg_status dg_session_run_observed(dg_session *session, const dg_observer *observer, dg_watch *watch,
                                  const dg_array *inputs, size_t n_inputs, dg_array *outputs,
                                  size_t n_outputs, dg_error *err)
{
    dg_ranks *ranks = session->model->ranks;
    struct call call = {0};
    dg_status status = ranks ? dg_ranks_begin(ranks, session->number, err) : DG_OK;

    if (status == DG_OK)
        status = prepare_call(&call, session, inputs, n_inputs, outputs, n_outputs, err);
    if (status == DG_OK) {
        dg_team team = dg_team_acquire(session->threads);
        team.watch = watch;
        status = run_call(session, &call, &team, observer, err);
        dg_team_release(&team);
    }
    if (ranks)
        status = conclude_on_ranks(ranks, &call, outputs, status, err);
    for (size_t i = 0; status == DG_OK && i < n_outputs; i++)
        outputs[i] = dg_array_of_tensor(outputs[i].name, &call.wanted[i]);
    end_call(&call);
    return status;
}

dg_status dg_session_call(dg_session *session, dg_watch *watch, const dg_array *inputs,
                          size_t n_inputs, dg_execution *execute, const void *context,
                          dg_error *err)
{
    struct call call;
    dg_status status = prepare_call(&call, session, inputs, n_inputs, NULL, 0, err);

    if (status == DG_OK && session->model->is_specialised)
        status = dg_check_conditions(session->program->graph, call.inputs, err);
    if (status == DG_OK)
        status = normalise_bools(&call, session->program->graph, err);
    if (status == DG_OK) {
        dg_team team = dg_team_acquire(session->threads);
        team.watch = watch;
        status = execute(context, session->program, &team, call.inputs, err);
        dg_team_release(&team);
    }
    end_call(&call);
    return status;
}

dg_status dg_session_run(dg_session *session, const dg_array *inputs, size_t n_inputs,
                         dg_array *outputs, size_t n_outputs, dg_error *err)
{
    return dg_session_run_observed(session, NULL, NULL, inputs, n_inputs, outputs, n_outputs, err);
}

dg_status dg_session_run_with_progress(dg_session *session, const dg_array *inputs, size_t n_inputs,
                                       dg_array *outputs, size_t n_outputs, dg_progress_fn *report,
                                       void *context, dg_error *err)
{
    dg_watch watch;
    return dg_session_run_observed(session, NULL, dg_watch_start(&watch, report, context), inputs,
                                   n_inputs, outputs, n_outputs, err);
}

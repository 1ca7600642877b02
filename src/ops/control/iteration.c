#include "ops/control/iteration.h"

#include "base/results.h"
#include "graph/model.h"
#include "ops/control/appending.h"

#include <stdlib.h>
#include <string.h>

/* In `varying_axes`: not even the rank stays. */
static const unsigned VARYING_RANK = 1U << DG_MAX_RANK;

static const dg_graph_output *body_output(const dg_body *body, int index)
{
    return &body->graph->outputs[body->first_output + index];
}

static bool is_only_appended(const dg_node *node, const dg_body *body, int index)
{
    const dg_type *initial = dg_loaded_type(node, body->first_input + index);

    return initial->dtype == DG_SEQUENCE && !initial->contents.is_optional &&
           dg_only_appends(body->graph, body->first_input + index, body->first_output + index);
}

/* ---- Inference ---- */

dg_status dg_check_body(const dg_node *node, const dg_body *body, int n_inputs, dg_error *err)
{
    int n_own = body->graph->n_inputs - node->n_captured;
    int n_outputs = body->first_output + node->n_outputs;

    if (node->n_outputs < body->n_carried)
        return dg_fail(err, DG_ERR_MODEL, "it carries %d values, but has %d outputs",
                       body->n_carried, node->n_outputs);
    if (n_own != n_inputs)
        return dg_fail(err, DG_ERR_MODEL, "the body has %d inputs, but needs %d", n_own, n_inputs);
    if (body->graph->n_outputs != n_outputs)
        return dg_fail(err, DG_ERR_MODEL, "the body has %d outputs, but needs %d",
                       body->graph->n_outputs, n_outputs);
    for (int i = body->first_input; i < body->first_input + body->n_carried; i++) {
        if (!dg_input(node, i))
            return dg_fail(err, DG_ERR_MODEL, "input %d, an initial value, is missing", i);
    }
    return DG_OK;
}

/* What stays of an initial value's type. With `symbols`, each axis that varies gets a new one. */
static dg_type lasting_type(const dg_type *initial, unsigned varying_axes, dg_symbols *symbols)
{
    dg_type type = *initial;

    if (varying_axes & VARYING_RANK)
        type.rank = DG_RANK_UNKNOWN;
    for (int axis = 0; axis < type.rank; axis++) {
        if (varying_axes >> axis & 1)
            type.dims[axis] = dg_dim_symbol(symbols, NULL);
    }
    return type;
}

static dg_status infer_with_carried(const dg_node *node, const dg_body *body, bool with_shapes,
                                    dg_error *err)
{
    for (int i = body->first_input; i < body->first_input + body->n_carried; i++) {
        const dg_graph_input *input = &body->graph->inputs[i];
        input->value->type =
            lasting_type(&dg_input(node, i)->type, with_shapes ? input->varying_axes : VARYING_RANK,
                         body->graph->model->symbols);
        if (dg_is_container(&input->value->type))
            input->value->type.contents.rank = is_only_appended(node, body, i - body->first_input)
                                                   ? DG_RANK_OF_NONE
                                                   : DG_RANK_UNKNOWN;
    }
    return dg_graph_infer(body->graph, err);
}

static unsigned differing_axes(const dg_type *before, const dg_type *after)
{
    unsigned axes = 0;

    if (before->rank != after->rank || before->rank == DG_RANK_UNKNOWN)
        return VARYING_RANK;
    for (int axis = 0; axis < before->rank; axis++)
        axes |= (unsigned)!dg_dims_provably_equal(before->dims[axis], after->dims[axis]) << axis;
    return axes;
}

/* Whether the body changes a size that it was told would stay. */
static bool note_varying_axes(const dg_body *body)
{
    bool found_more = false;

    for (int i = 0; i < body->n_carried; i++) {
        dg_graph_input *input = &body->graph->inputs[body->first_input + i];
        unsigned axes = differing_axes(&input->value->type, &body_output(body, i)->use.value->type);
        found_more |= (axes & ~input->varying_axes) != 0;
        input->varying_axes |= axes;
    }
    return found_more;
}

static bool awaits_upgrade(const dg_graph *graph)
{
    for (const dg_node *node = graph->first; node; node = node->next) {
        if (node->opset != 0)
            return true;
    }
    return false;
}

dg_status dg_infer_body(const dg_node *node, const dg_body *body, dg_error *err)
{
    bool with_shapes = !body->graph->ignores_outer_shapes;

    /* An upgrade is for good, so it must not see shapes that may prove to hold only at first. */
    if (awaits_upgrade(body->graph) && infer_with_carried(node, body, false, err) != DG_OK)
        return err->status;
    do {
        if (infer_with_carried(node, body, with_shapes, err) != DG_OK)
            return err->status;
    } while (note_varying_axes(body) && with_shapes);
    return DG_OK;
}

/* Only numbers count: a symbol of the body's has no value if it never runs. */
static dg_type stacked_type(const dg_type *one, dg_dim count, dg_dim open_size)
{
    if (one->rank == DG_RANK_UNKNOWN)
        return dg_type_of_rank(one->dtype, DG_RANK_UNKNOWN);

    dg_type stacked = {one->dtype, one->rank + 1, {count}};
    for (int axis = 0; axis < one->rank; axis++)
        stacked.dims[axis + 1] = dg_dim_is_number(one->dims[axis]) ? one->dims[axis] : open_size;
    return stacked;
}

/* An optional sequence may come back as a plain one. */
static dg_type carried_container(const dg_type *initial, const dg_type *result)
{
    int rank = dg_common_rank(initial->contents.rank, result->contents.rank);
    dg_type type = dg_container_type(result->dtype, result->contents.dtype, rank);

    type.contents.is_optional = result->contents.is_optional;
    return type;
}

static dg_status infer_output(const dg_infer *infer, const dg_body *body, int index)
{
    const dg_type *result = &body_output(body, index)->use.value->type;

    if (dg_format_is_tiled(result->format))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "output %d is in a tiled format", index);
    if (index >= body->n_carried) {
        if (dg_is_container(result))
            return dg_infer_fail(infer, DG_ERR_DTYPE, "scan output %d must be a tensor, not %s",
                                 index, dg_dtypes_text(result).text);
        if (dg_check_rank_limit(infer, result->rank + 1) != DG_OK)
            return infer->err->status;
        infer->out[index].type = stacked_type(result, DG_DIM_UNKNOWN, DG_DIM_UNKNOWN);
        return DG_OK;
    }

    int input = body->first_input + index;
    const dg_type *initial = dg_loaded_type(infer->node, input);
    if (!dg_same_dtypes(result, initial))
        return dg_infer_fail(infer, DG_ERR_DTYPE, "\"%s\" is %s, but the body makes it %s",
                             dg_input(infer->node, input)->name, dg_dtypes_text(initial).text,
                             dg_dtypes_text(result).text);
    infer->out[index].type =
        dg_is_container(result)
            ? carried_container(initial, result)
            : lasting_type(infer->in[input].type, body->graph->inputs[input].varying_axes, NULL);
    return DG_OK;
}

dg_status dg_infer_iteration(const dg_infer *infer, const dg_body *body)
{
    dg_status status = DG_OK;
    for (int i = 0; status == DG_OK && i < infer->node->n_outputs; i++)
        status = infer_output(infer, body, i);
    return status;
}

/* ---- Execution ---- */

/* The results so far of one scan output, or of a sequence that is only appended to. */
struct dg_stack {
    dg_type type; /* of each */
    dg_result_bytes bytes;
    bool is_sequence; /* then they are in `sequence` instead */
    dg_collector sequence;
    dg_tensor empty; /* what the body gets in the place of a carried one */
};

static void *take_zeroed(const dg_run *run, int count, size_t size)
{
    void *memory = dg_run_scratch(run, ((size_t)count + 1) * size);
    return memory ? memset(memory, 0, (size_t)count * size) : NULL;
}

static dg_status begin_stack(dg_iteration *iteration, int index)
{
    const dg_run *run = iteration->run;
    const dg_type *type = &run->node->outputs[index]->type;
    struct dg_stack *stack = &iteration->stacks[index];

    stack->sequence = dg_run_collector(run);
    if (index >= iteration->body.n_carried) {
        stack->is_sequence = type->dtype == DG_SEQUENCE;
        return DG_OK;
    }
    stack->is_sequence = is_only_appended(run->node, &iteration->body, index);
    if (!stack->is_sequence)
        return DG_OK;

    const dg_tensor **carried = &iteration->in[iteration->body.first_input + index];
    dg_collect_range(&stack->sequence, *carried, 0, dg_container_count(*carried));
    *carried = &stack->empty;
    if (!dg_collector_finish(&(dg_collector){0}, type, &stack->empty))
        return dg_run_fail(run, DG_ERR_MEMORY, "out of memory");
    return DG_OK;
}

dg_status dg_iteration_begin(dg_iteration *iteration, const dg_run *run, const dg_body *body)
{
    const dg_graph *graph = body->graph;

    *iteration = (dg_iteration){
        .run = run,
        .body = *body,
        .in = take_zeroed(run, graph->n_inputs, sizeof(dg_tensor *)),
        .results = take_zeroed(run, graph->n_outputs, sizeof(dg_tensor)),
        .spare = take_zeroed(run, graph->n_outputs, sizeof(dg_tensor)),
        .out = take_zeroed(run, graph->n_outputs, sizeof(dg_tensor *)),
        .stacks = take_zeroed(run, run->node->n_outputs, sizeof(struct dg_stack)),
    };
    if (!iteration->in || !iteration->results || !iteration->spare || !iteration->out ||
        !iteration->stacks)
        return run->err->status;

    memcpy(iteration->in, run->in, (size_t)graph->n_inputs * sizeof(dg_tensor *));
    for (int i = 0; i < graph->n_outputs; i++)
        iteration->out[i] = &iteration->spare[i];
    for (int i = 0; i < run->node->n_outputs; i++) {
        if (begin_stack(iteration, i) != DG_OK)
            return dg_iteration_end(iteration, run->err->status);
    }
    return DG_OK;
}

static dg_budget *budget_of(const dg_iteration *iteration)
{
    return iteration->run->machine->scratch->budget;
}

/* The first result makes room for all, so that none need move. Unused pages cost nothing. */
static size_t room_for(const dg_iteration *iteration, size_t size)
{
    enum { MOST_BYTES = 64 << 20 };

    if (iteration->count > 0)
        return size;
    return size * (size_t)dg_max(dg_min(iteration->most, MOST_BYTES / (int64_t)size), 1);
}

static dg_status push_result(dg_iteration *iteration, int index)
{
    const dg_tensor *result = &iteration->results[iteration->body.first_output + index];
    struct dg_stack *stack = &iteration->stacks[index];
    size_t size = dg_type_bytes(&result->type);

    if (iteration->count == 0)
        stack->type = result->type;
    if (!dg_shapes_provably_equal(&stack->type, &result->type))
        return dg_run_fail(
            iteration->run, DG_ERR_SHAPE,
            "scan output \"%s\" has shape %s in iteration %" PRId64 ", but had %s before",
            body_output(&iteration->body, index)->name, dg_shape_text(NULL, &result->type).text,
            iteration->count, dg_shape_text(NULL, &stack->type).text);
    if (size == 0)
        return DG_OK;
    if (!dg_budget_take(budget_of(iteration), size) ||
        !dg_result_reserve(&stack->bytes, room_for(iteration, size)))
        return dg_run_fail(iteration->run, DG_ERR_MEMORY,
                           "out of memory for scan output \"%s\" in iteration %" PRId64,
                           body_output(&iteration->body, index)->name, iteration->count);
    memcpy(stack->bytes.at + stack->bytes.count, result->data, size);
    stack->bytes.count += size;
    return DG_OK;
}

/* Carries a result to the next iteration, or keeps it for the end. */
static dg_status pass_result_on(dg_iteration *iteration, int index)
{
    const dg_body *body = &iteration->body;
    const dg_tensor *result = &iteration->results[body->first_output + index];
    dg_collector *sequence = &iteration->stacks[index].sequence;

    if (!iteration->stacks[index].is_sequence) {
        if (index >= body->n_carried)
            return push_result(iteration, index);
        iteration->in[body->first_input + index] = result;
    } else if (index < body->n_carried) {
        dg_collect_range(sequence, result, 0, dg_container_count(result));
    } else {
        dg_collect(sequence, result);
    }
    /* Handing over what has failed reports that. */
    return sequence->has_failed ? dg_run_give_collected(iteration->run, index, sequence) : DG_OK;
}

dg_status dg_iterate(dg_iteration *iteration)
{
    const dg_run *run = iteration->run;
    const dg_body *body = &iteration->body;

    if (run->run_subgraph(run, body->graph, iteration->in, iteration->out) != DG_OK)
        return dg_fail_append(run->err, " (in iteration %" PRId64 ")", iteration->count);

    for (int i = 0; i < body->graph->n_outputs; i++) {
        if (iteration->count > 0)
            dg_budget_give_back(budget_of(iteration), dg_type_bytes(&iteration->results[i].type));
        dg_budget_add(budget_of(iteration), dg_type_bytes(&iteration->spare[i].type));
        dg_result_free(iteration->results[i].data);
        iteration->results[i] = iteration->spare[i];
        iteration->spare[i].data = NULL;
    }
    for (int i = 0; i < run->node->n_outputs; i++) {
        if (pass_result_on(iteration, i) != DG_OK)
            return run->err->status;
    }
    iteration->count++;
    return DG_OK;
}

/* After no iteration, it is what inference or else the file says, as in ONNX Runtime. */
static dg_type type_of_one_result(const dg_iteration *iteration, int index)
{
    if (iteration->count > 0)
        return iteration->stacks[index].type;

    const dg_graph_output *output = body_output(&iteration->body, index);
    const dg_type *declared = output->declared;
    dg_type type = output->use.value->type;

    if (type.rank == DG_RANK_UNKNOWN)
        type = dg_type_of_rank(type.dtype, declared ? (int)dg_max(declared->rank, 0) : 0);
    for (int axis = 0; declared && declared->rank == type.rank && axis < type.rank; axis++) {
        if (!dg_dim_is_number(type.dims[axis]))
            type.dims[axis] = declared->dims[axis];
    }
    return type;
}

static dg_status give_output(const dg_iteration *iteration, int index)
{
    struct dg_stack *stack = &iteration->stacks[index];

    if (stack->is_sequence)
        return dg_run_give_collected(iteration->run, index, &stack->sequence);
    if (index < iteration->body.n_carried)
        return dg_run_give_copy(iteration->run, index,
                                iteration->in[iteration->body.first_input + index]);

    dg_type one = type_of_one_result(iteration, index);
    if (one.rank == DG_MAX_RANK)
        return dg_run_fail(iteration->run, DG_ERR_UNSUPPORTED,
                           "output %d would have a rank above the limit of %d", index, DG_MAX_RANK);
    dg_tensor stacked = {stacked_type(&one, iteration->count, 0), stack->bytes.at};
    if (!stacked.data || stack->bytes.count < stack->bytes.capacity / 2 ||
        iteration->run->out[index]->data)
        return dg_run_give_copy(iteration->run, index, &stacked);
    *iteration->run->out[index] = stacked;
    stack->bytes.at = NULL;
    return DG_OK;
}

dg_status dg_iteration_end(dg_iteration *iteration, dg_status status)
{
    for (int i = 0; i < iteration->run->node->n_outputs; i++) {
        if (status == DG_OK)
            status = give_output(iteration, i);
        dg_result_free(iteration->stacks[i].bytes.at);
        free(iteration->stacks[i].empty.data);
        dg_collector_free(&iteration->stacks[i].sequence);
    }
    for (int i = 0; i < iteration->body.graph->n_outputs; i++)
        dg_result_free(iteration->results[i].data);
    return status;
}

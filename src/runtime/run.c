/* Walking a plan's steps. */
#include "base/results.h"
#include "base/watch.h"
#include "graph/model.h"
#include "runtime/donation.h"
#include "runtime/workspace.h"
#include "tensor/format.h"

#include <string.h>

struct runner {
    dg_program *program;
    const dg_plan *plan;
    dg_workspace *workspace;
    dg_machine machine;
    const dg_observer *observer;
    dg_error *err;
    const dg_instruction *instruction; /* of the step that is running */
    bool has_bounds;                   /* so a tensor may be smaller than planned */

    dg_budget budget;    /* with what is held between steps; a step allocates from a copy */
    size_t kept;         /* by the workspaces of this run and its subgraphs, for later runs */
    size_t kept_by_step; /* the running step's share, which is not yet in `kept` */
};

static dg_status run_program(struct runner *runner, const dg_tensor *const *inputs,
                             dg_tensor *const *outputs);

static const dg_tensor *tensor_of(const struct runner *runner, const dg_value *value)
{
    if (value->constant)
        return &value->constant->tensor;

    const dg_tensor *bound = &runner->plan->slots[value->id].tensor;
    return bound->data ? bound : &runner->workspace->tensors[value->id];
}

/* NULL if the value is in no buffer of the runtime's. */
static dg_placement *placement_of(const struct runner *runner, const dg_value *value)
{
    int buffer = runner->plan->slots[value->id].buffer;
    return buffer == DG_NO_BUFFER ? NULL : &runner->workspace->placements[buffer];
}

static void release(struct runner *runner, dg_placement *placement)
{
    if (placement->is_owned) {
        dg_budget_give_back(&runner->budget, placement->bytes);
        dg_result_free(placement->data);
    }
    *placement = (dg_placement){0};
}

/* ---- Steps ---- */

static dg_status run_subgraph(const dg_run *run, const dg_graph *subgraph,
                              const dg_tensor *const *inputs, dg_tensor *const *outputs)
{
    struct runner *runner = run->runner;
    struct runner child = {
        .program = dg_program_child(runner->instruction, subgraph),
        .machine.team = run->machine->team,
        .observer = runner->observer,
        .err = run->err,
        .budget = *run->machine->scratch->budget,
    };

    if (run_program(&child, inputs, outputs) != DG_OK)
        return dg_node_blame(run->err, run->node);
    runner->kept_by_step = child.kept;
    return DG_OK;
}

static dg_tensor *prepare_output(const dg_workspace *workspace, const dg_link *link)
{
    dg_tensor *output = &workspace->tensors[link->id];

    *output = (dg_tensor){link->tensor->type};
    if (link->buffer != DG_NO_BUFFER) {
        const dg_placement *placement = &workspace->placements[link->buffer];
        output->data = placement->data;
        if (placement->type)
            output->type = *placement->type;
    }
    return output;
}

DG_INLINE void prefetch(const void *data, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += DG_CACHE_LINE)
        __builtin_prefetch((const char *)data + at);
}

/* What the steps after this one look at first. A node comes a step before its attributes. */
DG_INLINE void prefetch_steps(const struct runner *runner, const dg_step *step)
{
    if (step - runner->plan->steps + 2 >= runner->plan->n_steps)
        return;

    const dg_instruction *next = step[1].instruction;
    const dg_link *output = step[1].links + next->n_in;
    prefetch(step[2].instruction->node, sizeof(dg_node));
    prefetch(next->node->attrs, (size_t)next->node->n_attrs * sizeof(dg_attr));
    prefetch(output->tensor, sizeof(dg_slot));
    prefetch(&runner->workspace->tensors[output->id], sizeof(dg_tensor));
}

static dg_run make_context(struct runner *runner, const dg_step *step)
{
    dg_workspace *workspace = runner->workspace;
    const dg_instruction *instruction = step->instruction;
    const dg_node *node = instruction->node;
    const dg_link *link = step->links;

    runner->instruction = instruction;
    for (int i = 0; i < instruction->n_in; i++, link++)
        workspace->in[i] = link->id < 0 ? link->tensor : &workspace->tensors[link->id];
    for (int i = 0; i < instruction->n_out; i++, link++)
        workspace->out[i] = link->id < 0 ? NULL : prepare_output(workspace, link);
    prefetch_steps(runner, step);
    return (dg_run){node,        workspace->in, workspace->out, &runner->machine,
                    runner->err, run_subgraph,  runner,         instruction->next_weight};
}

/* What a step allocated is the run's to free, even if the step then failed. */
static void own_new_buffers(struct runner *runner, const dg_run *run)
{
    for (int i = 0; i < run->node->n_outputs; i++) {
        dg_placement *placement = placement_of(runner, run->node->outputs[i]);
        if (!placement || (placement->data && !placement->type))
            continue;
        placement->type = NULL;
        if (!run->out[i]->data || run->out[i]->data == placement->data)
            continue;
        *placement = (dg_placement){run->out[i]->data, true, dg_type_bytes(&run->out[i]->type)};
        dg_budget_add(&runner->budget, placement->bytes);
    }
}

static bool reads_less_than_planned(const struct runner *runner, const dg_step *step,
                                    const dg_run *run)
{
    for (int i = 0; i < run->node->n_inputs; i++) {
        int id = step->links[i].id;
        if (id >= 0 &&
            dg_shapes_provably_differ(&run->in[i]->type, &runner->plan->slots[id].tensor.type))
            return true;
    }
    return false;
}

static dg_status compute(struct runner *runner, const dg_step *step, const dg_run *run)
{
    dg_path path = step->instruction->use_reference ? DG_REFERENCE_PATH : DG_TUNED_PATH;

    if (runner->has_bounds && reads_less_than_planned(runner, step, run) &&
        dg_shrink_outputs(run) != DG_OK)
        return run->err->status;
    runner->has_bounds |= run->node->op->flags & DG_OP_BOUNDED;
    if (!step->infers_again)
        return dg_execute(run, path);

    dg_status status = dg_evaluate(run, path);
    own_new_buffers(runner, run);
    return status;
}

static dg_status observe_step(struct runner *runner, const dg_step *step)
{
    const dg_observer *observer = runner->observer;
    dg_run run = make_context(runner, step);

    if (!observer)
        return compute(runner, step, &run);
    if (observer->before_step(observer->context, &run) != DG_OK ||
        compute(runner, step, &run) != DG_OK)
        return run.err->status;
    observer->after_step(observer->context, &run);
    return DG_OK;
}

static dg_status run_step(struct runner *runner, const dg_step *step)
{
    dg_budget budget = runner->budget;

    runner->machine.scratch->budget = &budget;
    dg_status status = observe_step(runner, step);
    dg_scratch_reset(runner->machine.scratch);

    dg_budget_add(&runner->budget, runner->kept_by_step);
    runner->kept += runner->kept_by_step;
    runner->kept_by_step = 0;
    return dg_budget_explain(&budget, status, runner->err);
}

static dg_status note_progress(const struct runner *runner, int64_t steps_done)
{
    return dg_watch_note(runner->machine.team.watch, "running", steps_done, runner->plan->n_steps,
                         runner->err);
}

/* Progress is noted even without steps, which a Loop's body may have, and after the last one, which
 * may have been cut short. */
static dg_status run_steps(struct runner *runner)
{
    const dg_plan *plan = runner->plan;

    for (const dg_step *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        dg_status status = note_progress(runner, step - plan->steps);
        if (status == DG_OK)
            status = run_step(runner, step);
        if (status != DG_OK)
            return status;
        for (int i = step->first_released; i != DG_NO_BUFFER; i = plan->buffers[i].next_released)
            release(runner, &runner->workspace->placements[i]);
    }
    return note_progress(runner, plan->n_steps);
}

/* ---- The graph's outputs ---- */

static dg_status check_destination(const dg_graph_output *output, const dg_type *result,
                                   const dg_type *destination, dg_error *err)
{
    dg_type storage = dg_type_storage(NULL, result);
    bool same_dtype = result->dtype == destination->dtype;

    if (same_dtype && dg_shapes_provably_equal(&storage, destination))
        return DG_OK;
    return dg_fail(err, same_dtype ? DG_ERR_SHAPE : DG_ERR_DTYPE,
                   "output \"%s\" is %s, but the array given for it is %s", output->name,
                   dg_type_text(NULL, &storage).text, dg_type_text(NULL, destination).text);
}

static dg_status allocate_for(struct runner *runner, const dg_graph_output *output, size_t bytes,
                              dg_placement *placement)
{
    const dg_node *producer = output->use.value->producer;
    void *data = dg_budget_alloc(&runner->budget, bytes);

    if (data) {
        *placement = (dg_placement){data, true, bytes};
        return DG_OK;
    }
    dg_fail(runner->err, DG_ERR_MEMORY, "out of memory for output \"%s\" (%s)", output->name,
            dg_bytes_text((double)bytes).text);
    return producer ? dg_node_blame(runner->err, producer) : DG_ERR_MEMORY;
}

static dg_status place_output_buffer(struct runner *runner, int index, dg_tensor *const *outputs)
{
    const dg_buffer *buffer = &runner->plan->buffers[index];
    const dg_graph_output *output = &runner->program->graph->outputs[buffer->output];
    const dg_tensor *destination = outputs[buffer->output];
    dg_placement *placement = &runner->workspace->placements[index];

    if (!destination || !destination->data)
        return allocate_for(runner, output, buffer->bytes, placement);
    placement->data = destination->data;
    return check_destination(output, &runner->plan->slots[output->use.value->id].tensor.type,
                             &destination->type, runner->err);
}

static dg_status place_buffers(struct runner *runner, dg_tensor *const *outputs)
{
    for (int i = 0; i < runner->plan->n_buffers; i++) {
        const dg_buffer *buffer = &runner->plan->buffers[i];
        if (buffer->kind == DG_IN_ARENA)
            runner->workspace->placements[i].data = runner->workspace->arena + buffer->offset;
        else if (buffer->kind == DG_FOR_OUTPUT && place_output_buffer(runner, i, outputs) != DG_OK)
            return runner->err->status;
    }
    return DG_OK;
}

/* Finds the memory that the caller gets: its own, the result's if the run owns that, or a copy. */
static dg_status deliver(struct runner *runner, const dg_graph_output *output,
                         const dg_tensor *destination, dg_placement *delivery)
{
    const dg_tensor *result = tensor_of(runner, output->use.value);
    dg_placement *placement = placement_of(runner, output->use.value);
    size_t bytes = dg_type_bytes(&result->type);
    dg_status status = DG_OK;

    if (destination->data) {
        delivery->data = destination->data;
        status = check_destination(output, &result->type, &destination->type, runner->err);
    } else if (placement && placement->is_owned) {
        *delivery = *placement;
        placement->is_owned = false;
    } else {
        status = allocate_for(runner, output, bytes, delivery);
    }
    if (status == DG_OK && bytes > 0 && delivery->data != result->data)
        memcpy(delivery->data, result->data, bytes);
    return status;
}

static dg_status deliver_outputs(struct runner *runner, dg_tensor *const *outputs)
{
    const dg_graph *graph = runner->program->graph;
    size_t bytes = (size_t)graph->n_outputs * sizeof(dg_placement);
    dg_placement *deliveries = dg_scratch_take(runner->machine.scratch, bytes);
    if (!deliveries)
        return dg_out_of_memory(runner->err);

    dg_status status = DG_OK;
    memset(deliveries, 0, bytes);
    for (int i = 0; status == DG_OK && i < graph->n_outputs; i++) {
        if (outputs[i])
            status = deliver(runner, &graph->outputs[i], outputs[i], &deliveries[i]);
    }
    for (int i = 0; i < graph->n_outputs; i++) {
        if (status != DG_OK)
            release(runner, &deliveries[i]);
        else if (outputs[i])
            *outputs[i] = (dg_tensor){tensor_of(runner, graph->outputs[i].use.value)->type,
                                      deliveries[i].data};
    }
    dg_scratch_reset(runner->machine.scratch);
    return status;
}

/* ---- Feeds ---- */

/* The run then reads the copy, and may write over the feed. */
static dg_status copy_feed(struct runner *runner, int index, dg_tensor *feed)
{
    size_t bytes = dg_type_bytes(&feed->type);
    void *data = dg_budget_alloc(&runner->budget, bytes);

    if (!data)
        return dg_fail(runner->err, DG_ERR_MEMORY,
                       "out of memory for a copy of input \"%s\" (%s), which is an output's too",
                       runner->program->graph->inputs[index].value->name,
                       dg_bytes_text((double)bytes).text);
    runner->workspace->placements[runner->plan->n_buffers + index] =
        (dg_placement){data, true, bytes};
    feed->data = memcpy(data, feed->data, bytes);
    return DG_OK;
}

static dg_status accept_donation(struct runner *runner, int input, int output,
                                 const dg_tensor *destination)
{
    const dg_plan *plan = runner->plan;
    const dg_graph *graph = runner->program->graph;
    int heir = plan->feeds[input].heir;

    if (!dg_donation_is_safe(plan, graph, input, output, destination))
        return copy_feed(runner, input,
                         &runner->workspace->tensors[graph->inputs[input].value->id]);
    if (heir != DG_NO_BUFFER && plan->buffers[heir].kind == DG_ON_HEAP &&
        plan->buffers[heir].output == output)
        runner->workspace->placements[heir] =
            (dg_placement){destination->data, .type = &destination->type};
    return DG_OK;
}

static dg_status place_feeds(struct runner *runner, const dg_tensor *const *inputs,
                             dg_tensor *const *outputs)
{
    const dg_graph *graph = runner->program->graph;
    const int *donations = dg_find_donations(graph, inputs, outputs, runner->machine.scratch);
    dg_status status = donations ? DG_OK : dg_out_of_memory(runner->err);

    for (int i = 0; donations && status == DG_OK && i < graph->n_inputs; i++) {
        runner->workspace->tensors[graph->inputs[i].value->id] = *inputs[i];
        if (donations[i] != DG_NO_OUTPUT)
            status = accept_donation(runner, i, donations[i], outputs[donations[i]]);
    }
    dg_scratch_reset(runner->machine.scratch);
    return status;
}

/* ---- A run ---- */

static dg_status run_plan(struct runner *runner, const dg_tensor *const *inputs,
                          dg_tensor *const *outputs)
{
    dg_status status = place_feeds(runner, inputs, outputs);

    if (status == DG_OK)
        status = place_buffers(runner, outputs);
    if (status == DG_OK)
        status = run_steps(runner);
    if (status == DG_OK)
        status = deliver_outputs(runner, outputs);
    for (int i = 0; i < runner->plan->n_buffers + runner->program->graph->n_inputs; i++)
        release(runner, &runner->workspace->placements[i]);
    return status;
}

/* The runner comes without a workspace, a plan and kernels. */
static dg_status run_program(struct runner *runner, const dg_tensor *const *inputs,
                             dg_tensor *const *outputs)
{
    dg_program *program = runner->program;
    dg_workspace *workspace = dg_workspace_borrow(program);
    if (!workspace)
        return dg_out_of_memory(runner->err);

    dg_status status =
        dg_workspace_prepare(workspace, program, inputs, &runner->budget, runner->err);
    if (status == DG_OK) {
        runner->workspace = workspace;
        runner->plan = workspace->plans[0];
        runner->machine.kernels = program->kernels;
        runner->machine.scratch = &workspace->scratch;
        status = run_plan(runner, inputs, outputs);
        runner->kept += runner->plan->arena_bytes + workspace->scratch.capacity;
    }
    dg_workspace_return(workspace);
    return dg_budget_explain(&runner->budget, status, runner->err);
}

dg_status dg_program_run(dg_program *program, const dg_team *team, const dg_observer *observer,
                         const dg_tensor *const *inputs, dg_tensor *const *outputs, dg_error *err)
{
    const dg_budget *loaded = &program->graph->model->budget;
    struct runner runner = {
        .program = program,
        .machine.team = *team,
        .observer = observer,
        .err = err,
        .budget = {loaded->limit, loaded->used},
    };
    return run_program(&runner, inputs, outputs);
}

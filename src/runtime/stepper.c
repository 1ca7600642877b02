#include "runtime/stepper.h"

#include "graph/model.h"
#include "runtime/plan.h"

#include <stdlib.h>

static void release(dg_stepper *stepper, dg_tensor *tensor)
{
    if (tensor->data)
        dg_budget_give_back(&stepper->budget, dg_type_bytes(&tensor->type));
    free(tensor->data);
    *tensor = (dg_tensor){0};
}

static dg_status keep_copy(dg_stepper *stepper, const dg_value *value, dg_tensor original,
                           dg_error *err)
{
    size_t bytes = dg_type_bytes(&original.type);
    void *data = dg_budget_alloc(&stepper->budget, bytes);

    *dg_stepper_tensor(stepper, value) = (dg_tensor){original.type, data};
    if (!data) {
        dg_fail(err, DG_ERR_MEMORY, "out of memory for \"%s\"", value->name);
        return dg_budget_explain(&stepper->budget, DG_ERR_MEMORY, err);
    }
    memcpy(data, original.data, bytes);
    return DG_OK;
}

static void find_last_readers(const dg_program *program, int *last_readers)
{
    for (int i = 0; i < program->n_instructions; i++) {
        const dg_node *node = program->instructions[i].node;
        for (int port = 0; port < node->n_inputs; port++) {
            if (dg_input(node, port))
                last_readers[dg_input(node, port)->id] = i;
        }
    }
    for (int i = 0; i < program->graph->n_outputs; i++)
        last_readers[program->graph->outputs[i].use.value->id] = program->n_instructions;
}

dg_status dg_stepper_begin(dg_stepper *stepper, dg_program *program, const dg_team *team,
                           const dg_tensor *const *inputs, dg_error *err)
{
    const dg_graph *graph = program->graph;
    dg_plan *plan;

    *stepper = (dg_stepper){
        .program = program,
        .tensors = calloc((size_t)graph->n_values + 1, sizeof(dg_tensor)),
        .last_readers = calloc((size_t)graph->n_values + 1, sizeof(int)),
        .in = calloc((size_t)program->most_in + 1, sizeof(dg_tensor *)),
        .out = calloc((size_t)program->most_out + 1, sizeof(dg_tensor *)),
        .machine = {program->kernels, *team, &stepper->scratch},
        .budget = {graph->model->budget.limit, graph->model->budget.used},
    };
    if (!stepper->tensors || !stepper->last_readers || !stepper->in || !stepper->out)
        return dg_out_of_memory(err);
    find_last_readers(program, stepper->last_readers);

    dg_status status = dg_plan_bind(program, inputs, &plan, err); /* which checks the inputs */
    dg_plan_free(plan);
    for (int i = 0; status == DG_OK && i < graph->n_inputs; i++)
        status = keep_copy(stepper, graph->inputs[i].value, *inputs[i], err);
    return status;
}

void dg_stepper_free(dg_stepper *stepper)
{
    for (int id = 0; stepper->tensors && id < stepper->program->graph->n_values; id++)
        free(stepper->tensors[id].data);
    free(stepper->tensors);
    free(stepper->last_readers);
    free(stepper->in);
    free(stepper->out);
    dg_scratch_free(&stepper->scratch);
}

/* ---- Steps ---- */

static void release_if_spent(dg_stepper *stepper, const dg_value *value)
{
    if (value &&
        stepper->last_readers[value->id] <= stepper->latest - stepper->program->instructions)
        release(stepper, dg_stepper_tensor(stepper, value));
}

static const dg_node *advance(dg_stepper *stepper)
{
    const dg_node *node = stepper->latest ? stepper->latest->node : NULL;

    for (int i = 0; node && i < node->n_inputs; i++)
        release_if_spent(stepper, dg_input(node, i));
    for (int i = 0; node && i < node->n_outputs; i++)
        release_if_spent(stepper, node->outputs[i]);
    stepper->latest = node ? stepper->latest + 1 : stepper->program->instructions;
    return stepper->latest->node;
}

static dg_status run_subgraph(const dg_run *run, const dg_graph *subgraph,
                              const dg_tensor *const *inputs, dg_tensor *const *outputs)
{
    const dg_stepper *stepper = run->runner;

    if (dg_program_run(dg_program_child(stepper->latest, subgraph), &run->machine->team, NULL,
                       inputs, outputs, run->err) != DG_OK)
        return dg_node_blame(run->err, run->node);
    return DG_OK;
}

static void connect(dg_stepper *stepper, const dg_instruction *instruction)
{
    const dg_node *node = instruction->node;

    for (int i = 0; i < instruction->n_in; i++) {
        const dg_value *value = dg_input(node, i);
        bool is_computed = value && !value->constant;
        stepper->in[i] = is_computed ? dg_stepper_tensor(stepper, value) : instruction->weights[i];
    }
    for (int i = 0; i < instruction->n_out; i++)
        stepper->out[i] =
            dg_output_is_needed(node, i) ? dg_stepper_tensor(stepper, node->outputs[i]) : NULL;
}

dg_status dg_stepper_step(dg_stepper *stepper, dg_error *err)
{
    const dg_node *node = advance(stepper);
    dg_run run = {node, stepper->in, stepper->out, &stepper->machine, err, run_subgraph, stepper};
    dg_budget budget = stepper->budget;

    connect(stepper, stepper->latest);
    stepper->scratch.budget = &budget;
    dg_status status =
        dg_evaluate(&run, stepper->latest->use_reference ? DG_REFERENCE_PATH : DG_TUNED_PATH);
    dg_scratch_reset(&stepper->scratch);

    if (node->op->flags & DG_OP_VIEW) {
        dg_tensor view = *run.out[0];
        run.out[0]->data = NULL;
        return status == DG_OK ? keep_copy(stepper, node->outputs[0], view, err) : status;
    }
    for (int i = 0; i < node->n_outputs; i++) {
        if (run.out[i] && run.out[i]->data)
            dg_budget_add(&stepper->budget, dg_type_bytes(&run.out[i]->type));
    }
    return dg_budget_explain(&budget, status, err);
}

dg_status dg_stepper_imitate(dg_stepper *stepper, const dg_stepper *other, dg_error *err)
{
    const dg_node *node = stepper->latest == other->latest ? other->latest->node : advance(stepper);

    for (int i = 0; i < node->n_outputs; i++) {
        const dg_tensor *result = dg_stepper_tensor(other, node->outputs[i]);
        release(stepper, dg_stepper_tensor(stepper, node->outputs[i]));
        if (result->data && keep_copy(stepper, node->outputs[i], *result, err) != DG_OK)
            return err->status;
    }
    return DG_OK;
}

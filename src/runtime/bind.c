/* Binding runs each operator's inference again, on numbers. So every check that load time had to
 * leave open is made here, and shape arithmetic is done here and never becomes a step. */
#include "graph/model.h"
#include "runtime/plan.h"

#include <stdlib.h>

struct binder {
    dg_plan *plan;
    dg_arena temporary;
    const dg_ints **ints; /* by value id */
    dg_operand *in;
    dg_inferred *out;
    dg_error *err;
};

/* ---- Inputs ---- */

static dg_status check_input(const dg_plan *plan, const dg_symbols *symbols, const dg_value *input,
                             dg_error *err)
{
    const dg_type *wanted = &input->type;
    const dg_type *fed = &plan->slots[input->id].tensor.type;

    if (fed->dtype != wanted->dtype)
        return dg_fail(err, DG_ERR_DTYPE, "input \"%s\" is %s, but the model takes %s", input->name,
                       dg_dtype_name(fed->dtype), dg_dtype_name(wanted->dtype));
    if (dg_shapes_provably_differ(fed, wanted))
        return dg_fail(err, DG_ERR_SHAPE, "input \"%s\" has shape %s, but the model takes %s",
                       input->name, dg_shape_text(NULL, fed).text,
                       dg_shape_text(symbols, wanted).text);
    return DG_OK;
}

static dg_status bind_inputs(dg_plan *plan, const dg_graph *graph, const dg_tensor *const *inputs,
                             dg_error *err)
{
    dg_status status = DG_OK;

    for (int i = 0; status == DG_OK && i < graph->n_inputs; i++) {
        plan->slots[graph->inputs[i].value->id].tensor.type = inputs[i]->type;
        status = check_input(plan, graph->model->symbols, graph->inputs[i].value, err);
    }
    return status;
}

bool dg_plan_fits(const dg_plan *plan, const dg_graph *graph, const dg_tensor *const *inputs)
{
    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_type *bound = &plan->slots[graph->inputs[i].value->id].tensor.type;
        if (bound->dtype != inputs[i]->type.dtype ||
            !dg_shapes_provably_equal(bound, &inputs[i]->type))
            return false;
    }
    return true;
}

/* ---- Nodes ---- */

static dg_operand operand_of(const struct binder *binder, const dg_value *value)
{
    if (!value || value->constant)
        return dg_operand_of(value);

    const dg_tensor *tensor = &binder->plan->slots[value->id].tensor;
    return (dg_operand){&tensor->type, binder->ints[value->id], tensor->data ? tensor : NULL};
}

/* Whether inference has seen all that it would see in a run. Small integers may be axes or sizes.
 */
static bool is_settled(const dg_operand *operand)
{
    if (!operand->type)
        return true;
    return dg_type_is_static(operand->type) &&
           (!dg_type_holds_ints(operand->type) || dg_ints_are_numbers(operand->ints));
}

static bool record_output(struct binder *binder, int id, const dg_inferred *out, bool computed)
{
    dg_tensor *tensor = &binder->plan->slots[id].tensor;

    tensor->type = out->type;
    if (out->ints.known) {
        binder->ints[id] = dg_arena_copy(&binder->temporary, &out->ints, 1, sizeof out->ints);
        if (!binder->ints[id])
            return false;
    }
    if (computed) {
        tensor->data = dg_arena_alloc(&binder->plan->memory, 1, dg_type_bytes(&out->type));
        if (!tensor->data)
            return false;
        dg_ints_store(&out->ints, out->type.dtype, tensor->data);
    }
    return true;
}

static dg_status bind_instruction(struct binder *binder, const dg_instruction *instruction)
{
    const dg_node *node = instruction->node;
    bool settled = true;

    for (int i = 0; i < instruction->n_in; i++) {
        binder->in[i] = operand_of(binder, dg_input(node, i));
        settled = settled && is_settled(&binder->in[i]);
    }
    if (dg_apply_inference(&(dg_infer){node, NULL, binder->in, binder->out, binder->err}) != DG_OK)
        return binder->err->status;

    bool computed = dg_inference_computed(node, binder->out);
    for (int i = 0; i < node->n_outputs; i++) {
        if (!record_output(binder, node->outputs[i]->id, &binder->out[i], computed))
            return dg_out_of_memory(binder->err);
        settled = settled && dg_type_is_static(&binder->out[i].type);
    }
    if (!computed)
        binder->plan->steps[binder->plan->n_steps++] =
            (dg_step){instruction, !settled, DG_NO_BUFFER};
    return DG_OK;
}

static dg_status bind_instructions(dg_plan *plan, const dg_program *program, dg_error *err)
{
    struct binder binder = {.plan = plan, .err = err};
    dg_arena *arena = &binder.temporary;

    binder.ints = dg_arena_alloc(arena, (size_t)program->graph->n_values, sizeof(dg_ints *));
    binder.in = dg_arena_alloc(arena, (size_t)program->most_in, sizeof *binder.in);
    binder.out = dg_arena_alloc(arena, (size_t)program->most_out, sizeof *binder.out);

    dg_status status = binder.ints && binder.in && binder.out ? DG_OK : dg_out_of_memory(err);
    for (int i = 0; status == DG_OK && i < program->n_instructions; i++)
        status = bind_instruction(&binder, &program->instructions[i]);
    dg_arena_free(arena);
    return status;
}

/* ---- Links ---- */

static dg_link link_input(const dg_plan *plan, const dg_instruction *instruction, int index)
{
    const dg_value *value = dg_input(instruction->node, index);

    if (!value)
        return (dg_link){.id = -1};
    if (value->constant) /* a program that has not been packed is bound only to be measured */
        return (dg_link){instruction->weights ? instruction->weights[index] : NULL, -1};

    const dg_tensor *bound = &plan->slots[value->id].tensor;
    return bound->data ? (dg_link){bound, -1} : (dg_link){NULL, value->id};
}

static dg_link link_output(const dg_plan *plan, const dg_node *node, int index)
{
    if (!dg_output_is_needed(node, index))
        return (dg_link){.id = -1};

    int id = node->outputs[index]->id;
    return (dg_link){&plan->slots[id].tensor, id, plan->slots[id].buffer};
}

static dg_status link_steps(dg_plan *plan, dg_error *err)
{
    for (dg_step *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        const dg_instruction *instruction = step->instruction;
        size_t count = (size_t)instruction->n_in + (size_t)instruction->n_out;
        dg_link *link = dg_arena_alloc(&plan->memory, count, sizeof *link);

        if (!link)
            return dg_out_of_memory(err);
        step->links = link;
        for (int i = 0; i < instruction->n_in; i++)
            *link++ = link_input(plan, instruction, i);
        for (int i = 0; i < instruction->n_out; i++)
            *link++ = link_output(plan, instruction->node, i);
    }
    return DG_OK;
}

static dg_status fill_plan(dg_plan *plan, const dg_program *program, const dg_tensor *const *inputs,
                           dg_error *err)
{
    const dg_graph *graph = program->graph;

    plan->slots = dg_arena_alloc(&plan->memory, (size_t)graph->n_values, sizeof *plan->slots);
    plan->steps =
        dg_arena_alloc(&plan->memory, (size_t)program->n_instructions, sizeof *plan->steps);
    if (!plan->slots || !plan->steps)
        return dg_out_of_memory(err);
    if (bind_inputs(plan, graph, inputs, err) != DG_OK ||
        bind_instructions(plan, program, err) != DG_OK || dg_plan_memory(plan, graph, err) != DG_OK)
        return err->status;
    return link_steps(plan, err);
}

dg_status dg_plan_bind(const dg_program *program, const dg_tensor *const *inputs, dg_plan **plan,
                       dg_error *err)
{
    *plan = calloc(1, sizeof **plan);
    if (!*plan)
        return dg_out_of_memory(err);

    dg_status status = fill_plan(*plan, program, inputs, err);
    if (status != DG_OK) {
        dg_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}

void dg_plan_free(dg_plan *plan)
{
    if (plan)
        dg_arena_free(&plan->memory);
    free(plan);
}

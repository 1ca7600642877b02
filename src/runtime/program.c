#include "runtime/program.h"

#include "base/watch.h"
#include "graph/model.h"
#include "runtime/weights.h"
#include "runtime/workspace.h"

/* ---- Scheduling ---- */

static dg_status add_instruction(dg_program *program, const dg_node *node, dg_error *err)
{
    dg_instruction *instruction = &program->instructions[program->n_instructions++];

    *instruction = (dg_instruction){node, dg_input_slots(node), dg_output_slots(node)};
    program->most_in = (int)dg_max(program->most_in, instruction->n_in);
    program->most_out = (int)dg_max(program->most_out, instruction->n_out);

    for (int i = 0; i < node->n_attrs; i++) {
        dg_program *child;
        if (node->attrs[i].kind != DG_ATTR_GRAPH)
            continue;
        if (dg_program_schedule(node->attrs[i].graph, &child, err) != DG_OK)
            return dg_node_blame(err, node);
        child->next_sibling = instruction->first_child;
        instruction->first_child = child;
    }
    return DG_OK;
}

dg_status dg_program_schedule(dg_graph *graph, dg_program **program, dg_error *err)
{
    dg_arena *arena = &graph->model->arena;
    dg_instruction *instructions =
        dg_arena_alloc(arena, (size_t)dg_count_nodes(graph), sizeof *instructions);

    *program = instructions ? dg_arena_alloc(arena, 1, sizeof **program) : NULL;
    if (!*program)
        return dg_out_of_memory(err);
    **program = (dg_program){.graph = graph, .instructions = instructions};

    dg_status status = dg_graph_sort(graph, DG_ALL_EDGES, err);
    for (const dg_node *node = graph->first; status == DG_OK && node; node = node->next)
        status = add_instruction(*program, node, err);
    return status;
}

dg_program *dg_program_child(const dg_instruction *instruction, const dg_graph *subgraph)
{
    dg_program *child = instruction->first_child;
    while (child->graph != subgraph)
        child = child->next_sibling;
    return child;
}

/* ---- Packing ---- */

static dg_status choose_weights(dg_instruction *instruction, const dg_machine *machine,
                                dg_error *err)
{
    const dg_node *node = instruction->node;

    instruction->weights =
        dg_arena_alloc(&node->graph->model->arena, (size_t)instruction->n_in, sizeof(dg_tensor *));
    if (!instruction->weights)
        return dg_out_of_memory(err);

    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *value = dg_input(node, i);
        if (!value || !value->constant)
            continue;
        instruction->weights[i] = instruction->use_reference ? dg_plain_weight(value->constant)
                                                             : dg_weight_for(node, i, machine);
        if (!instruction->weights[i])
            return dg_node_fail(err, DG_ERR_MEMORY, node, "out of memory for \"%s\"", value->name);
    }
    return DG_OK;
}

static void link_weights(dg_program *program)
{
    const dg_tensor *next = NULL;

    for (int i = program->n_instructions - 1; i >= 0; i--) {
        dg_instruction *instruction = &program->instructions[i];
        instruction->next_weight = next;
        for (int input = instruction->n_in - 1; input >= 0; input--) {
            const dg_tensor *weight = instruction->weights[input];
            if (weight && weight->packed && dg_layout_count(weight->packed) > 0)
                next = weight;
        }
    }
}

static dg_status pack(dg_program *program, const dg_machine *machine, int64_t n_tuned,
                      dg_error *err)
{
    dg_status status = DG_OK;

    program->kernels = machine->kernels;
    for (int i = 0; status == DG_OK && i < program->n_instructions; i++) {
        dg_instruction *instruction = &program->instructions[i];
        const dg_node *node = instruction->node;
        instruction->use_reference = i >= n_tuned;
        status =
            dg_watch_note(machine->team.watch, "packing weights", i, program->n_instructions, err);
        if (status == DG_OK)
            status = choose_weights(instruction, machine, err);
        for (int j = 0; status == DG_OK && j < node->n_attrs; j++) {
            if (node->attrs[j].kind == DG_ATTR_GRAPH)
                status = pack(dg_program_child(instruction, node->attrs[j].graph), machine,
                              instruction->use_reference ? 0 : INT64_MAX, err);
        }
    }
    if (status == DG_OK)
        link_weights(program);
    for (int i = 0; i < program->graph->n_outputs; i++) {
        dg_constant *constant = program->graph->outputs[i].use.value->constant;
        if (constant)
            dg_plain_weight(constant);
    }
    return status;
}

dg_status dg_program_pack(dg_program *program, const dg_machine *machine, int64_t n_tuned,
                          dg_error *err)
{
    dg_model_sweep(program->graph->model, program->graph);
    if (dg_check_weights_fit(program->graph, err) != DG_OK ||
        pack(program, machine, n_tuned, err) != DG_OK ||
        dg_watch_note(machine->team.watch, "packing weights", program->n_instructions,
                      program->n_instructions, err) != DG_OK)
        return err->status;
    return dg_finish_weights(program->graph, &machine->team, err);
}

void dg_program_release(dg_program *program)
{
    if (!program)
        return;
    for (int i = 0; i < program->n_instructions; i++) {
        dg_program *child = program->instructions[i].first_child;
        for (; child; child = child->next_sibling)
            dg_program_release(child);
    }
    dg_workspaces_free(program);
}

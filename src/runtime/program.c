#include "runtime/program.h"

#include "graph/model.h"
#include "runtime/weights.h"
#include "runtime/workspace.h"

static dg_status create(dg_graph *graph, const dg_machine *machine, bool use_reference,
                        dg_program **created, dg_error *err);

static dg_status add_children(dg_program *program, const dg_node *node, const dg_machine *machine,
                              dg_error *err)
{
    for (int i = 0; i < node->n_attrs; i++) {
        dg_program *child = NULL;
        if (node->attrs[i].kind != DG_ATTR_GRAPH)
            continue;
        if (create(node->attrs[i].graph, machine, program->use_reference, &child, err) != DG_OK)
            return dg_node_blame(err, node);
        child->next_sibling = program->first_child;
        program->first_child = child;
    }
    return DG_OK;
}

static dg_status add_instruction(dg_program *program, const dg_node *node,
                                 const dg_machine *machine, dg_error *err)
{
    dg_instruction *instruction = &program->instructions[program->n_instructions++];

    *instruction = (dg_instruction){node, dg_input_slots(node), dg_output_slots(node)};
    instruction->weights =
        dg_arena_alloc(&node->graph->model->arena, (size_t)instruction->n_in, sizeof(dg_tensor *));
    if (!instruction->weights)
        return dg_out_of_memory(err);
    program->most_in = (int)dg_max(program->most_in, instruction->n_in);
    program->most_out = (int)dg_max(program->most_out, instruction->n_out);

    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *value = dg_input(node, i);
        if (!value || !value->constant)
            continue;
        instruction->weights[i] = program->use_reference ? dg_plain_weight(value->constant)
                                                         : dg_weight_for(node, i, machine);
        if (!instruction->weights[i])
            return dg_node_fail(err, DG_ERR_MEMORY, node, "out of memory for \"%s\"", value->name);
    }
    return add_children(program, node, machine, err);
}

static dg_status create(dg_graph *graph, const dg_machine *machine, bool use_reference,
                        dg_program **created, dg_error *err)
{
    dg_arena *arena = &graph->model->arena;
    dg_program *program = dg_arena_alloc(arena, 1, sizeof *program);
    dg_instruction *instructions =
        dg_arena_alloc(arena, (size_t)dg_count_nodes(graph), sizeof *instructions);
    if (!program || !instructions)
        return dg_out_of_memory(err);

    *program = (dg_program){graph, machine->kernels, use_reference, instructions};
    *created = program;
    if (dg_graph_sort(graph, DG_ALL_EDGES, err) != DG_OK)
        return err->status;
    for (const dg_node *node = graph->first; node; node = node->next) {
        if (add_instruction(program, node, machine, err) != DG_OK)
            return err->status;
    }
    for (int i = 0; i < graph->n_outputs; i++) {
        dg_constant *constant = graph->outputs[i].use.value->constant;
        if (constant)
            dg_plain_weight(constant);
    }
    return DG_OK;
}

dg_status dg_program_create(dg_graph *graph, const dg_machine *machine, bool use_reference,
                            dg_program **program, dg_error *err)
{
    dg_model_sweep(graph->model, graph);
    if (create(graph, machine, use_reference, program, err) != DG_OK)
        return err->status;
    return dg_finish_weights(graph->model, err);
}

void dg_program_release(dg_program *program)
{
    if (!program)
        return;
    for (dg_program *child = program->first_child; child; child = child->next_sibling)
        dg_program_release(child);
    dg_workspaces_free(program);
}

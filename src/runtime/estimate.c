/* The memory that a run would need, for the report. */
#include "runtime/plan.h"

#include <stdlib.h>

static int64_t total_bytes(const dg_plan *plan)
{
    double bytes = (double)plan->arena_bytes;

    for (int i = 0; i < plan->n_buffers; i++) {
        if (plan->buffers[i].kind == DG_FOR_OUTPUT)
            bytes += (double)plan->buffers[i].bytes;
    }
    return bytes < 0x1p62 ? (int64_t)bytes : -1;
}

/* False if an input's rank is unknown. */
static bool make_inputs(const dg_graph *graph, dg_tensor *tensors, const dg_tensor **inputs)
{
    for (int i = 0; i < graph->n_inputs; i++) {
        dg_type *type = &tensors[i].type;
        *type = graph->inputs[i].value->type;
        if (type->rank == DG_RANK_UNKNOWN)
            return false;
        for (int axis = 0; axis < type->rank; axis++) {
            if (!dg_dim_is_number(type->dims[axis]))
                type->dims[axis] = 1;
        }
        inputs[i] = &tensors[i];
    }
    return true;
}

static dg_status own_bytes(const dg_program *program, int64_t *bytes, dg_error *err)
{
    size_t count = (size_t)program->graph->n_inputs + 1;
    dg_tensor *tensors = calloc(count, sizeof *tensors);
    const dg_tensor **inputs = calloc(count, sizeof(dg_tensor *));
    dg_status status = tensors && inputs ? DG_OK : DG_ERR_MEMORY;
    dg_plan *plan = NULL;
    dg_error ignored;

    if (status == DG_OK && make_inputs(program->graph, tensors, inputs))
        status = dg_plan_bind(program, inputs, &plan, &ignored);
    *bytes = plan ? total_bytes(plan) : -1;

    dg_plan_free(plan);
    free(inputs);
    free(tensors);
    return status == DG_ERR_MEMORY ? dg_out_of_memory(err) : DG_OK;
}

dg_status dg_planned_bytes(const dg_program *program, int64_t *bytes, dg_error *err)
{
    dg_status status = own_bytes(program, bytes, err);

    /* Each subgraph has an arena of its own. */
    for (int i = 0; i < program->n_instructions; i++) {
        const dg_program *child = program->instructions[i].first_child;
        for (; child && status == DG_OK && *bytes >= 0; child = child->next_sibling) {
            int64_t more;
            status = dg_planned_bytes(child, &more, err);
            *bytes = more < 0 || more > INT64_MAX - *bytes ? -1 : *bytes + more;
        }
    }
    return status;
}

#include "runtime/workspace.h"

#include "base/results.h"

#include <stdlib.h>
#include <string.h>

static void destroy(dg_workspace *workspace)
{
    for (int i = 0; i < DG_CACHED_PLANS; i++)
        dg_plan_free(workspace->plans[i]);
    dg_scratch_free(&workspace->scratch);
    free(workspace->arena);
    free(workspace->tensors);
    free(workspace->placements);
    free(workspace->in);
    free(workspace->out);
    free(workspace);
    dg_results_end_keeping();
}

static dg_workspace *create(const dg_program *program)
{
    size_t n_values = (size_t)program->graph->n_values + 1;
    dg_workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace)
        return NULL;

    dg_results_begin_keeping();
    workspace->tensors = calloc(n_values, sizeof *workspace->tensors);
    workspace->placements = calloc(n_values, sizeof *workspace->placements);
    workspace->in = calloc((size_t)program->most_in + 1, sizeof(dg_tensor *));
    workspace->out = calloc((size_t)program->most_out + 1, sizeof(dg_tensor *));
    if (workspace->tensors && workspace->placements && workspace->in && workspace->out)
        return workspace;
    destroy(workspace);
    return NULL;
}

dg_workspace *dg_workspace_borrow(dg_program *program)
{
    dg_workspace *workspace = atomic_load(&program->workspaces);
    while (workspace && atomic_exchange(&workspace->is_lent, true))
        workspace = workspace->next;
    if (workspace)
        return workspace;

    workspace = create(program);
    if (!workspace)
        return NULL;
    atomic_store(&workspace->is_lent, true);
    do
        workspace->next = atomic_load(&program->workspaces);
    while (!atomic_compare_exchange_weak(&program->workspaces, &workspace->next, workspace));
    return workspace;
}

void dg_workspace_return(dg_workspace *workspace)
{
    atomic_store(&workspace->is_lent, false);
}

void dg_workspaces_free(dg_program *program)
{
    for (dg_workspace *workspace = atomic_exchange(&program->workspaces, NULL), *next; workspace;
         workspace = next) {
        next = workspace->next;
        destroy(workspace);
    }
}

static dg_status choose_plan(dg_plan **plans, const dg_program *program,
                             const dg_tensor *const *inputs, dg_error *err)
{
    size_t found = 0;
    while (found < DG_CACHED_PLANS &&
           !(plans[found] && dg_plan_fits(plans[found], program->graph, inputs)))
        found++;

    dg_plan *plan = found < DG_CACHED_PLANS ? plans[found] : NULL;
    if (!plan) {
        if (dg_plan_bind(program, inputs, &plan, err) != DG_OK)
            return err->status;
        dg_plan_free(plans[--found]);
    }
    memmove(plans + 1, plans, found * sizeof(dg_plan *));
    plans[0] = plan;
    return DG_OK;
}

/* Names the node that makes the largest buffer. */
static dg_status refuse_arena(const dg_plan *plan, dg_error *err)
{
    const dg_buffer *largest = NULL;

    for (const dg_buffer *next = plan->buffers; next < plan->buffers + plan->n_buffers; next++) {
        if (next->kind == DG_IN_ARENA && (!largest || next->bytes > largest->bytes))
            largest = next;
    }
    if (!largest)
        return dg_out_of_memory(err);
    return dg_node_fail(err, DG_ERR_MEMORY, plan->steps[largest->first_step].instruction->node,
                        "out of memory for %s of intermediate results, of which its own is the "
                        "largest (%s)",
                        dg_bytes_text((double)plan->arena_bytes).text,
                        dg_bytes_text((double)largest->bytes).text);
}

dg_status dg_workspace_prepare(dg_workspace *workspace, const dg_program *program,
                               const dg_tensor *const *inputs, dg_budget *budget, dg_error *err)
{
    if (choose_plan(workspace->plans, program, inputs, err) != DG_OK)
        return err->status;

    size_t needed = workspace->plans[0]->arena_bytes;
    if (!dg_budget_take(budget, needed))
        return refuse_arena(workspace->plans[0], err);
    if (workspace->arena && needed <= workspace->arena_bytes)
        return DG_OK;

    /* The spare room costs nothing until it is touched, and a growing cache soon wants it. */
    free(workspace->arena);
    workspace->arena_bytes = needed + needed / 8;
    workspace->arena = dg_buffer_alloc(workspace->arena_bytes);
    return workspace->arena ? DG_OK : refuse_arena(workspace->plans[0], err);
}

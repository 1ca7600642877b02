/* Other threads may be running the session, so the work is done in a new model, which borrows the
 * names and the packed weights of the session's. */
#include "api/general.h"

#include "base/map.h"
#include "graph/conditions.h"
#include "graph/converted.h"
#include "graph/subgraphs.h"
#include "kernels/move/relayout.h"
#include "passes/cann/device_forms.h"
#include "rewrite/function.h"

bool dg_general_init(dg_general *general, dg_model *model, const dg_compilation *compilation,
                     int64_t most_tuned_nodes)
{
    dg_pass_filter *filter = &general->filter;

    general->pipeline = compilation->pipeline;
    general->settings = *compilation->settings;
    general->rewrites_left = compilation->rewrites_left;
    general->most_tuned_nodes = most_tuned_nodes;
    *filter = *compilation->filter;
    filter->selected.at = dg_arena_copy(&model->arena, filter->selected.at, filter->selected.count,
                                        sizeof(dg_pass *));
    filter->disabled.at = dg_arena_copy(&model->arena, filter->disabled.at, filter->disabled.count,
                                        sizeof(dg_pass *));
    return filter->selected.at && filter->disabled.at;
}

static void free_with_model(dg_program *program)
{
    dg_program_release(program);
    if (program)
        dg_model_free(program->graph->model);
}

void dg_general_free(dg_general *general)
{
    free_with_model(atomic_load(&general->program));
}

/* ---- Borrowing the constants ---- */

struct borrower {
    dg_model *model;
    const dg_machine *machine;
    dg_map copies; /* by the original's address */
};

/* Passes may read a weight, so one that exists only packed is unpacked until packing ends. */
static dg_constant *copy_constant(const struct borrower *borrower, const dg_constant *original)
{
    if (dg_is_only_rounded(original)) {
        dg_constant *rounded = copy_constant(borrower, original->rounded);
        dg_constant *copy = rounded ? dg_converted_constant(borrower->model, borrower->machine,
                                                            rounded, original->tensor.type.dtype)
                                    : NULL;
        if (copy)
            copy->rounded = rounded;
        return copy;
    }

    const dg_tensor *plain = &original->tensor;
    dg_packing *packing = original->packings;
    dg_source source = {plain->data, .size = dg_type_bytes(&plain->type)};
    dg_constant *copy = plain->data ? dg_constant_refer(borrower->model, &plain->type, &source)
                                    : dg_constant_create(borrower->model, &plain->type);
    if (!copy)
        return NULL;

    if (!plain->data)
        dg_layout_unpack(borrower->machine, &packing->layout, packing->tensor.data,
                         copy->tensor.data);
    copy->packings = packing;
    return copy;
}

/* Each of these gives false if memory is short. */

static bool borrow_constant(struct borrower *borrower, dg_constant **constant)
{
    if (!*constant)
        return true;

    size_t size = sizeof(dg_constant *);
    dg_constant *copy = dg_map_get(&borrower->copies, constant, size);
    if (!copy) {
        const void *key = dg_arena_copy(&borrower->model->arena, constant, 1, size);
        copy = key ? copy_constant(borrower, *constant) : NULL;
        if (!copy || !dg_map_put(&borrower->copies, key, size, copy))
            return false;
    }
    *constant = copy;
    return true;
}

/* A value is met once for each of its uses. */
static bool borrow_value(struct borrower *borrower, dg_value *value)
{
    if (!value || !value->constant || value->constant->budget == &borrower->model->budget)
        return true;
    return borrow_constant(borrower, &value->constant);
}

static bool borrow_constants(struct borrower *borrower, dg_graph *graph)
{
    bool ok = true;

    for (int i = 0; ok && i < graph->n_inputs; i++)
        ok = borrow_constant(borrower, &graph->inputs[i].fallback);
    for (int i = 0; ok && i < graph->n_outputs; i++)
        ok = borrow_value(borrower, graph->outputs[i].use.value);
    for (dg_node *node = graph->first; ok && node; node = node->next) {
        for (int i = 0; ok && i < node->n_inputs; i++)
            ok = borrow_value(borrower, dg_input(node, i));
        for (dg_attr *attr = node->attrs; ok && attr < node->attrs + node->n_attrs; attr++) {
            if (attr->kind == DG_ATTR_TENSOR)
                ok = borrow_constant(borrower, &attr->tensor);
            else if (attr->kind == DG_ATTR_GRAPH)
                ok = borrow_constants(borrower, attr->graph);
        }
    }
    return ok;
}

/* ---- Compiling ---- */

static dg_status copy_graph(dg_model *model, const dg_model *original, const dg_machine *machine,
                            dg_error *err)
{
    struct borrower borrower = {model, machine};

    model->graph = dg_graph_clone_into(model, original->graph);
    bool ok = model->graph && borrow_constants(&borrower, model->graph);
    dg_map_free(&borrower.copies);
    if (!ok)
        return dg_out_of_memory(err);
    dg_graph_generalise(model->graph, original->symbols);
    return dg_graph_infer(model->graph, err);
}

static dg_status make_runnable(const dg_compilation *compilation, dg_graph *graph, dg_error *err)
{
    if (dg_spell_out_functions(graph, &compilation->report->functions, err) != DG_OK)
        return err->status;
    return dg_leave_device_forms(graph, compilation->machine, err);
}

dg_status dg_lower(dg_compilation *compilation, dg_graph *graph, dg_program **program,
                   dg_error *err)
{
    bool failed = make_runnable(compilation, graph, err) ||
                  dg_run_phase(compilation, DG_LOWERING, graph, err) ||
                  make_runnable(compilation, graph, err) || /* what a user's pass has made there */
                  dg_program_schedule(graph, program, err);
    return failed ? err->status : DG_OK;
}

static dg_status lower(const dg_general *general, dg_graph *graph, const dg_machine *machine,
                       dg_program **program, dg_error *err)
{
    dg_report unread = {0};
    dg_compilation compilation = {general->pipeline, &general->filter, &general->settings,
                                  machine,           &unread,          general->rewrites_left};
    bool failed = dg_lower(&compilation, graph, program, err) ||
                  dg_program_pack(*program, machine, general->most_tuned_nodes, err);

    dg_report_free(&unread);
    return failed ? err->status : DG_OK;
}

static dg_status compile(const dg_general *general, const dg_model *original,
                         const dg_machine *machine, dg_program **program, dg_error *err)
{
    dg_model *model = dg_model_create();
    if (!model)
        return dg_out_of_memory(err);

    model->budget = (dg_budget){original->budget.limit, original->budget.used};
    model->target = dg_target_share(original->target);
    model->info = original->info;
    dg_status status = copy_graph(model, original, machine, err);
    if (status == DG_OK)
        status = lower(general, model->graph, machine, program, err);
    if (dg_symbols_lost_a_dim(model->symbols))
        status = dg_out_of_memory(err);
    dg_budget_explain(&model->budget, status, err);
    if (status != DG_OK)
        dg_model_free(model);
    return status;
}

/* Threads that come together each compile, and the first to finish wins: a fork could leave a lock
 * held. */
dg_status dg_general_program(dg_general *general, const dg_model *model, const dg_kernels *kernels,
                             const dg_team *team, dg_program **program, dg_error *err)
{
    *program = atomic_load(&general->program);
    if (*program)
        return DG_OK;

    dg_scratch scratch = {0};
    dg_program *own = NULL;
    dg_status status = compile(general, model, &(dg_machine){kernels, *team, &scratch}, &own, err);
    dg_scratch_free(&scratch);
    if (status != DG_OK)
        return status;
    if (atomic_compare_exchange_strong(&general->program, program, own))
        *program = own;
    else
        free_with_model(own);
    return DG_OK;
}

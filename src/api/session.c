/* Opening a session: read, infer, rewrite, specialise, lower, pack. */
#include "api/session.h"

#include "api/same_model.h"
#include "base/results.h"
#include "base/suggest.h"
#include "base/watch.h"
#include "graph/conditions.h"
#include "graph/subgraphs.h"
#include "import/import.h"
#include "onnx/conditions.h"
#include "onnx/onnx.h"
#include "rewrite/survey.h"
#include "runtime/plan.h"

#include <stdlib.h>
#include <string.h>

const char *dg_version(void)
{
    return DG_VERSION;
}

void dg_free(void *memory)
{
    dg_result_free(memory);
}

static dg_status fix_dim(dg_graph *graph, const dg_fixed_dim *dim, dg_error *err)
{
    dg_suggestion suggestion = {.typed = dim->name};
    bool found = false;

    for (int i = 0; i < graph->n_inputs; i++) {
        dg_value *input = graph->inputs[i].value;
        for (int axis = 0; axis < input->type.rank; axis++) {
            const char *name = dg_dim_name(graph->model->symbols, input->type.dims[axis]);
            if (!name)
                continue;
            dg_suggestion_offer(&suggestion, name);
            if (strcmp(name, dim->name) == 0) {
                input->type.dims[axis] = dim->size;
                found = true;
            }
        }
        if (dg_type_check_size(&input->type, err) != DG_OK)
            return dg_fail_within(err, "input \"%s\"", input->name);
    }
    return found ? DG_OK : dg_suggestion_fail(&suggestion, "dim", err);
}

static bool is_for_a_mesh(const dg_options *options)
{
    return options->only_plans_sharding || options->ranks ||
           dg_sharding_is_requested(&options->sharding);
}

static bool has_free_dims(const dg_graph *graph)
{
    for (int i = 0; i < graph->n_inputs; i++) {
        if (!dg_type_is_static(&graph->inputs[i].value->type))
            return true;
    }
    return false;
}

static dg_status infer_model(dg_model *model, const dg_options *options, dg_error *err)
{
    for (size_t i = 0; i < options->dims.count; i++) {
        if (fix_dim(model->graph, &options->dims.at[i], err) != DG_OK)
            return err->status;
    }
    /* A mesh's cuts are planned once, for sizes that are known to match. */
    model->is_specialised |= is_for_a_mesh(options) && has_free_dims(model->graph);
    if (model->is_specialised)
        dg_graph_specialise(model->graph);
    else
        dg_graph_generalise(model->graph, model->symbols);
    if (model->saved_conditions &&
        dg_read_conditions(model->graph, model->saved_conditions, err) != DG_OK)
        return err->status;
    if (dg_graph_infer(model->graph, err) != DG_OK)
        return err->status;
    return dg_trim_captures(model->graph, err);
}

/* Every rank draws the whole of a random tensor, so all need the same seed. */
static dg_status choose_seed(dg_model *model, const dg_options *options, dg_error *err)
{
    double seed = (double)(options->seed ? options->seed : model->seed);

    if (options->ranks && model->n_streams > 0 &&
        dg_ranks_keep_largest(options->ranks, &seed, err) != DG_OK)
        return err->status;
    model->seed = (uint64_t)seed;
    return DG_OK;
}

static dg_status take_census(const dg_program *program, dg_census *census, dg_error *err)
{
    if (!dg_count_ops(program->graph, &census->ops))
        return dg_out_of_memory(err);
    return dg_planned_bytes(program, &census->planned_bytes, err);
}

static dg_status rewrite(dg_session *session, dg_compilation *compilation, dg_error *err)
{
    dg_graph *graph = session->model->graph;
    dg_program *original;

    if (dg_program_schedule(graph, &original, err) != DG_OK ||
        take_census(original, &session->report.before, err) != DG_OK)
        return err->status;
    return dg_run_phase(compilation, DG_REWRITING, graph, err);
}

static dg_status copy_graph(const dg_model *model, dg_graph **copy, dg_error *err)
{
    *copy = dg_graph_clone(model->graph);
    return *copy ? DG_OK : dg_out_of_memory(err);
}

/* A file for a chip shows the chip's fusions. One for the host gets them back when it is loaded. */
static dg_status keep_for_device(const dg_graph *graph, dg_error *err)
{
    graph->model->device_graph = dg_graph_clone(graph);
    return graph->model->device_graph ? DG_OK : dg_out_of_memory(err);
}

/* The passes give their warnings again, so only the `n_warnings` from before them stay. */
static dg_status rewrite_again(dg_compilation *compilation, size_t n_warnings, dg_graph **graph,
                               dg_error *err)
{
    dg_model *model = (*graph)->model;
    int64_t lossy_rewrites = compilation->lossy_rewrites;

    compilation->report->warnings.count = n_warnings;
    compilation->report->passes_run.count = 0;
    if (dg_run_phase(compilation, DG_REWRITING, *graph, err) != DG_OK)
        return err->status;
    if (compilation->lossy_rewrites == lossy_rewrites)
        return dg_target_is_host(model->target) ? DG_OK : keep_for_device(*graph, err);

    /* The general graph would keep, and save, the weights that the user asked to have narrowed. */
    model->graph = *graph;
    model->is_specialised = true;
    return copy_graph(model, graph, err);
}

/* Gives a copy of the model's graph, rewritten again if conditions let inference prove more. */
static dg_status specialise(dg_model *model, dg_compilation *compilation, size_t n_warnings,
                            dg_graph **graph, dg_error *err)
{
    bool has_conditions;

    if (copy_graph(model, graph, err) != DG_OK)
        return err->status;
    if (model->is_specialised || !has_free_dims(*graph))
        return DG_OK;

    dg_graph_specialise(*graph);
    if (dg_graph_infer(*graph, err) != DG_OK) /* then only feeds that break a condition can run */
        return err->status == DG_ERR_MEMORY ? DG_ERR_MEMORY : copy_graph(model, graph, err);
    if (dg_graph_has_conditions(*graph, &has_conditions, err) != DG_OK)
        return err->status;
    return has_conditions ? rewrite_again(compilation, n_warnings, graph, err) : DG_OK;
}

static dg_status lower(dg_session *session, dg_compilation *compilation, dg_graph *graph,
                       dg_error *err)
{
    if (dg_lower(compilation, graph, &session->program, err) != DG_OK)
        return err->status;
    return take_census(session->program, &session->report.after, err);
}

static dg_status choose_target(dg_session *session, const dg_options *options,
                               dg_settings *settings, dg_error *err)
{
    dg_model *model = session->model;

    if (dg_options_target(options, &model->target, err) != DG_OK)
        return err->status;

    session->report.target = model->target->name;
    *settings = dg_options_settings(options, model->target);
    return DG_OK;
}

static dg_status pass_warnings_on(dg_session *session, const dg_options *options, dg_error *err)
{
    for (size_t i = 0; i < options->warnings.count; i++) {
        if (!dg_report_warn(&session->report, session->model, "%s", options->warnings.at[i]))
            return dg_out_of_memory(err);
    }
    return DG_OK;
}

static dg_status check_support(dg_session *session, const dg_options *options, dg_error *err)
{
    dg_report *report = &session->report;

    if (!dg_survey_support(session->model->graph, report))
        return dg_out_of_memory(err);
    return options->allows_unsupported ? DG_OK : dg_require_support(report, err);
}

/* Each of these two gives the graph to lower. */

static dg_status rewrite_for_one_process(dg_session *session, const dg_options *options,
                                         dg_compilation *compilation, dg_graph **graph,
                                         dg_error *err)
{
    size_t n_warnings = session->report.warnings.count;

    if (rewrite(session, compilation, err) != DG_OK)
        return err->status;
    if (!dg_general_init(&session->general, session->model, compilation, options->most_tuned_nodes))
        return dg_out_of_memory(err);
    if (specialise(session->model, compilation, n_warnings, graph, err) != DG_OK)
        return err->status;
    return dg_describe_boundaries(session, *graph, err);
}

static dg_status rewrite_and_shard(dg_session *session, const dg_options *options,
                                   dg_compilation *compilation, dg_graph **graph, dg_error *err)
{
    const dg_graph *original = dg_graph_clone(session->model->graph);
    if (!original)
        return dg_out_of_memory(err);
    if (rewrite(session, compilation, err) != DG_OK ||
        dg_describe_boundaries(session, session->model->graph, err) != DG_OK ||
        dg_session_plan_sharding(session, original, options, compilation->machine, err) != DG_OK)
        return err->status;
    if (options->only_plans_sharding)
        return DG_OK;
    if (dg_session_keep_local_graph(session, options->ranks, err) != DG_OK)
        return err->status;
    /* It is never saved. A copy would leave the weights that lowering replaces in memory too. */
    *graph = session->model->graph;
    return DG_OK;
}

static dg_status compile(dg_session *session, const dg_options *options, const dg_machine *machine,
                         dg_error *err)
{
    dg_settings settings = options->settings;
    dg_compilation compilation = {
        .pipeline = options->pipeline,
        .filter = &options->passes,
        .settings = &settings,
        .machine = machine,
        .report = &session->report,
        .rewrites_left = options->most_rewrites,
    };
    dg_graph *graph = NULL;

    session->report.pipeline = options->pipeline;
    if (choose_target(session, options, &settings, err) != DG_OK ||
        pass_warnings_on(session, options, err) != DG_OK ||
        infer_model(session->model, options, err) != DG_OK ||
        (options->ranks && dg_require_same_model(session->model, options, err) != DG_OK) ||
        choose_seed(session->model, options, err) != DG_OK ||
        check_support(session, options, err) != DG_OK ||
        (is_for_a_mesh(options) ? rewrite_and_shard : rewrite_for_one_process)(
            session, options, &compilation, &graph, err) != DG_OK)
        return err->status;
    if (options->only_plans_sharding)
        return DG_OK;
    if (lower(session, &compilation, graph, err) != DG_OK)
        return err->status;
    return dg_program_pack(session->program, machine, options->most_tuned_nodes, err);
}

static int default_threads(const dg_ranks *ranks)
{
    return (int)dg_max(dg_cpu_cores() / (ranks ? ranks->sharers : 1), 1);
}

static dg_status compile_with_threads(dg_session *session, const dg_options *options, dg_error *err)
{
    dg_isa_set isas;
    if (dg_allowed_isas(&isas, err) != DG_OK ||
        (options->ranks && dg_keep_common_isas(session, options->ranks, &isas, err) != DG_OK))
        return err->status;
    session->threads = options->threads ? options->threads : default_threads(options->ranks);

    dg_scratch scratch = {0};
    dg_machine machine = {dg_kernels_select(isas), dg_team_acquire(session->threads), &scratch};
    dg_watch watch;
    machine.team.watch =
        dg_watch_start(&watch, options->report_progress, options->progress_context);
    dg_status status = compile(session, options, &machine, err);
    if (dg_symbols_lost_a_dim(session->model->symbols))
        status = dg_out_of_memory(err);
    dg_team_release(&machine.team);
    dg_scratch_free(&scratch);
    status = dg_model_check_files(session->model, status, err);
    return dg_budget_explain(&session->model->budget, status, err);
}

/* Takes over the model. */
static dg_status open_model(dg_model *model, const dg_options *options, dg_session **opened,
                            dg_error *err)
{
    dg_options defaults = dg_default_options();
    dg_session *session = calloc(1, sizeof *session);
    if (!session) {
        dg_model_free(model);
        return dg_out_of_memory(err);
    }

    session->model = model;
    session->pass_file = dg_pass_file_share(options ? options->pass_file : NULL);
    dg_status status = compile_with_threads(session, options ? options : &defaults, err);
    if (status == DG_OK)
        *opened = session;
    else
        dg_session_free(session);
    return status;
}

/* On a mesh, a session opens on every rank or on none. */
static dg_status conclude_opening(dg_status status, const dg_options *options, dg_session **session,
                                  dg_error *err)
{
    if (options && options->ranks)
        status = dg_ranks_conclude(options->ranks, status, err);
    if (status != DG_OK) {
        dg_session_free(*session);
        *session = NULL;
    }
    return status;
}

dg_status dg_session_open(const char *path, const dg_options *options, dg_session **session,
                          dg_error *err)
{
    dg_language_request request = options ? options->language : (dg_language_request){0};
    dg_model *model;

    *session = NULL;
    dg_status status = dg_import(path, dg_options_memory_limit(options), &request,
                                 options && options->may_lack_weights,
                                 options ? &options->overrides : NULL, &model, err);
    if (status == DG_OK)
        status = open_model(model, options, session, err);
    return conclude_opening(status, options, session, err);
}

dg_status dg_session_open_bytes(const void *bytes, size_t size, const dg_options *options,
                                dg_session **session, dg_error *err)
{
    dg_model *model;

    *session = NULL;
    dg_status status = dg_onnx_read_bytes(bytes, size, dg_options_memory_limit(options),
                                          options ? &options->overrides : NULL, &model, err);
    if (status == DG_OK)
        status = open_model(model, options, session, err);
    return conclude_opening(status, options, session, err);
}

void dg_session_free(dg_session *session)
{
    if (!session)
        return;
    dg_general_free(&session->general);
    dg_program_release(session->program);
    dg_map_free(&session->inputs.by_name);
    dg_map_free(&session->outputs.by_name);
    dg_report_free(&session->report);
    dg_sharding_plan_free(&session->sharding);
    free(session->meshes.at);
    dg_model_free(session->model);
    dg_pass_file_release(session->pass_file);
    free(session);
}

dg_status dg_session_save(const dg_session *session, const char *path, dg_error *err)
{
    if (session->model->ranks)
        return dg_fail(
            err, DG_ERR_UNSUPPORTED,
            "a session on a mesh cannot be saved: a rank holds only its own blocks of the weights");

    for (const dg_constant *at = session->model->constants; at; at = at->next) {
        if (dg_is_only_rounded(at))
            return dg_fail(err, DG_ERR_UNSUPPORTED,
                           "with the option precision=bfloat16, a session holds only rounded "
                           "weights; save the model without it, and give it when running");
    }

    dg_scratch scratch = {0};
    dg_machine machine = {session->program->kernels, {1}, &scratch};
    dg_status status = dg_onnx_write_file(session->model, NULL, path, &machine, err);

    dg_scratch_free(&scratch);
    return status;
}

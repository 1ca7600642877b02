/* Planning how a session's graph lies on a mesh, and then keeping a rank's part or reporting it. */
#include "api/same_model.h"
#include "base/page.h"
#include "describe/describe.h"
#include "dougong/spmd.h"
#include "onnx/onnx.h"
#include "passes/cann/device_forms.h"
#include "rewrite/function.h"
#include "spmd/key_heads.h"
#include "spmd/partition.h"
#include "spmd/pieces.h"
#include "spmd/unfuse.h"

static bool has_annotation(const void *context, const dg_value *weight)
{
    const dg_sharding_request *request = context;

    for (size_t i = 0; i < request->globs.count; i++) {
        if (dg_glob_matches(request->globs.at[i].glob, weight->name))
            return true;
    }
    return false;
}

/* Without a mesh, one is chosen for the ranks that are named or running. Only a model that has a
 * mesh of its own must be asked for that by name. */
static dg_status complete_request(const dg_options *options, const dg_graph *graph,
                                  dg_sharding_request *request, dg_error *err)
{
    const dg_ranks *running = options->ranks;
    dg_cluster *cluster = &request->cluster;

    *request = options->sharding;
    int in_mesh = request->mesh.n_axes > 0 ? dg_mesh_count_ranks(&request->mesh) : 0;
    if (cluster->ranks && in_mesh && cluster->ranks != in_mesh)
        return dg_fail(err, DG_ERR_ARGUMENT,
                       "the option ranks is %" PRId64 ", but the mesh %s has %d", cluster->ranks,
                       dg_mesh_text(&request->mesh).text, in_mesh);
    if (cluster->ranks && running && cluster->ranks != running->count)
        return dg_fail(err, DG_ERR_ARGUMENT, "the option ranks is %" PRId64 ", but the job has %d",
                       cluster->ranks, running->count);
    if (in_mesh)
        return DG_OK;

    request->is_automatic |= cluster->ranks > 0;
    cluster->is_one_machine = running && running->is_one_machine;
    if (running && dg_sharding_is_automatic(request, graph) &&
        graph->model->device_specs.n_configurations == 0)
        cluster->ranks = running->count;
    return DG_OK;
}

/* Gives the layers a form in which heads and widths are blocks of their weights. The heads depend
 * on the mesh. */
static dg_status prepare_layers(dg_session *session, const dg_graph *original,
                                dg_sharding_request *request, dg_error *err)
{
    dg_graph *graph = session->model->graph;

    if (dg_unfuse_products(graph, has_annotation, request, err) != DG_OK)
        return err->status;
    if (request->mesh.n_axes == 0 && request->cluster.ranks > 0) {
        if (dg_choose_mesh(graph, original, request, &session->meshes, err) != DG_OK)
            return err->status;
        request->mesh = session->meshes.at[0].mesh;
    }
    return dg_repeat_key_heads(graph, dg_key_head_parts(&request->mesh, graph), err);
}

static bool repeats_earlier_note(const dg_sharding_plan *plan, const dg_note *note)
{
    const dg_note *first = plan->notes.at;

    while (strcmp(first->text, note->text) != 0)
        first++;
    return first != note;
}

/* Who runs a checkpoint never sees its plan, so they are told of the layers that stay whole. */
static dg_status warn_of_notes(dg_session *session, const dg_sharding_request *request,
                               dg_error *err)
{
    const dg_sharding_plan *plan = &session->sharding;

    for (size_t i = 0; i < plan->notes.count; i++) {
        const dg_note *note = &plan->notes.at[i];
        bool is_misfit =
            note->is_misfit && session->model->language && !repeats_earlier_note(plan, note);
        if (is_misfit && request->is_strict)
            return dg_fail(err, DG_ERR_ARGUMENT, "%s: %s", note->subject, note->text);
        if ((is_misfit || note->kind == DG_NOTE_IGNORED) &&
            !dg_report_warn(&session->report, session->model, "%s%s%s",
                            note->subject ? note->subject : "", note->subject ? ": " : "",
                            note->text))
            return dg_out_of_memory(err);
    }
    return DG_OK;
}

dg_status dg_session_plan_sharding(dg_session *session, const dg_graph *original,
                                   const dg_options *options, const dg_machine *machine,
                                   dg_error *err)
{
    dg_graph *graph = session->model->graph;
    dg_sharding_request request;

    if (complete_request(options, graph, &request, err) ||
        dg_spell_out_functions(graph, &session->report.functions, err) ||
        dg_leave_device_forms(graph, machine, err) ||
        (dg_sharding_is_automatic(&request, graph) &&
         prepare_layers(session, original, &request, err)) ||
        dg_plan_sharding(&session->sharding, graph, original, &request, err))
        return err->status;
    return warn_of_notes(session, &request, err);
}

static dg_status check_ranks(const dg_mesh *mesh, const dg_ranks *ranks, dg_error *err)
{
    int needed = dg_mesh_count_ranks(mesh);

    if (!ranks)
        return dg_fail(
            err, DG_ERR_ARGUMENT,
            "a session on a mesh needs ranks: see dg_ranks_join and dg_options_set_ranks");
    if (needed == ranks->count)
        return DG_OK;
    return dg_fail(err, DG_ERR_ARGUMENT,
                   "the mesh %s has %d rank%s, but %d %s running; start it with `mpirun -n %d`",
                   dg_mesh_text(mesh).text, needed, needed == 1 ? "" : "s", ranks->count,
                   ranks->count == 1 ? "is" : "are", needed);
}

dg_status dg_session_keep_local_graph(dg_session *session, dg_ranks *ranks, dg_error *err)
{
    dg_graph *local;

    if (check_ranks(&session->sharding.mesh, ranks, err) != DG_OK ||
        dg_require_same_plan(session, ranks, err) != DG_OK ||
        dg_partition(&session->sharding, ranks->index, &local, err) != DG_OK ||
        dg_fuse_grouped_products(local, err) != DG_OK)
        return err->status;
    session->stage_ranks = dg_stage_ranks(&session->sharding, ranks->index);
    session->run_overhead = dg_run_overhead(&session->sharding);
    dg_sharding_plan_free(&session->sharding);
    session->sharding = (dg_sharding_plan){0};
    session->model->graph = local; /* which leaves the whole weights to be swept */
    session->model->ranks = ranks;
    session->number = ranks->n_meetings;
    /* A rank is fed its own blocks of the KV caches. */
    return session->model->language ? dg_describe_boundaries(session, local, err) : DG_OK;
}

/* A shallow copy, so it is not freed. */
static dg_options for_planning(const dg_options *options)
{
    dg_options copy = options ? *options : dg_default_options();

    copy.only_plans_sharding = true;
    copy.ranks = NULL;
    return copy;
}

/* A mesh that the user has named is estimated too, if they say what it would run on. */
static bool estimate_named_mesh(dg_session *session, const dg_sharding_request *request)
{
    dg_candidate only;

    return session->meshes.count > 0 || !dg_cluster_is_described(&request->cluster) ||
           (dg_judge_plan(&session->sharding, request, &only) &&
            DG_LIST_PUSH(&session->meshes, only));
}

/* Frees the session. */
static dg_status describe_plan(dg_session *session, const dg_sharding_request *request,
                               bool as_json, char **text, dg_error *err)
{
    dg_page page;
    dg_status status;

    if (estimate_named_mesh(session, request) && dg_page_open(&page)) {
        bool printed = (as_json ? dg_print_sharding_json : dg_print_sharding)(
            &session->sharding, request, &session->meshes, page.out);
        printed = printed && !dg_symbols_lost_a_dim(session->model->symbols);
        status = dg_page_close(&page, printed, text, err);
    } else {
        status = dg_out_of_memory(err);
    }
    dg_session_free(session);
    return status;
}

dg_status dg_describe_sharding(const char *path, const dg_options *options, bool as_json,
                               char **text, dg_error *err)
{
    dg_options planning = for_planning(options);
    dg_session *session;

    planning.may_lack_weights = true;
    if (dg_session_open(path, &planning, &session, err) != DG_OK)
        return err->status;
    return describe_plan(session, &planning.sharding, as_json, text, err);
}

dg_status dg_describe_sharding_bytes(const void *bytes, size_t size, const dg_options *options,
                                     bool as_json, char **text, dg_error *err)
{
    dg_options planning = for_planning(options);
    dg_session *session;

    if (dg_session_open_bytes(bytes, size, &planning, &session, err) != DG_OK)
        return err->status;
    return describe_plan(session, &planning.sharding, as_json, text, err);
}

static dg_status save_planned(const dg_session *session, const char *path, dg_error *err)
{
    /* Nothing has been packed, so the writer needs no machine. */
    return dg_onnx_write_file(session->model, &session->sharding, path, NULL, err);
}

dg_status dg_save_sharding(const char *path, const dg_options *options, const char *saved_path,
                           dg_error *err)
{
    dg_options planning = for_planning(options);
    dg_session *session;

    if (dg_session_open(path, &planning, &session, err) != DG_OK)
        return err->status;
    dg_status status = save_planned(session, saved_path, err);
    dg_session_free(session);
    return status;
}

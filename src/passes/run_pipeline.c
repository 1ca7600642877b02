/* Runs the passes of a phase, each on a graph and its subgraphs. */
#include "base/watch.h"
#include "graph/model.h"
#include "graph/subgraphs.h"
#include "passes/pipeline.h"

static bool is_listed(const dg_pass *pass, const dg_pass *const *list, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (list[i] == pass)
            return true;
    }
    return false;
}

bool dg_filter_allows(const dg_pass_filter *filter, const dg_pass *pass)
{
    if (filter->none || is_listed(pass, filter->disabled.at, filter->disabled.count))
        return false;
    return !filter->only_selected || is_listed(pass, filter->selected.at, filter->selected.count);
}

/* One pass on its way through a graph and its subgraphs. */
struct visit {
    dg_compilation *compilation;
    const dg_pass *pass;
    bool has_run, has_changed;
};

static dg_status apply_to_graph(struct visit *visit, dg_graph *graph, dg_error *err)
{
    dg_compilation *compilation = visit->compilation;
    dg_error failure;
    dg_edit edit = dg_edit_begin(graph, &failure);
    dg_pass_run run = {
        .pass = visit->pass,
        .edit = &edit,
        .settings = compilation->settings,
        .machine = compilation->machine,
        .report = compilation->report,
        .rewrites_left = &compilation->rewrites_left,
    };
    bool changed;

    dg_status status = dg_apply_pass(&run, &changed);
    if (status == DG_ERR_MEMORY) {
        *err = failure;
        return status;
    }
    if (status != DG_OK) {
        bool warned =
            dg_report_warn(compilation->report, graph->model, "pass %s failed and was undone: %s",
                           visit->pass->name, failure.message);
        return warned ? DG_OK : dg_out_of_memory(err);
    }
    visit->has_run = true;
    visit->has_changed |= changed;
    /* Control edges are left out of the sorting: a cycle among them is for scheduling to report. */
    if (changed &&
        (dg_graph_verify(graph, err) != DG_OK || dg_graph_sort(graph, DG_DATA_EDGES, err) != DG_OK))
        return err->status;
    return DG_OK;
}

static dg_status apply_at_every_depth(struct visit *visit, dg_graph *graph, dg_error *err)
{
    dg_status status = apply_to_graph(visit, graph, err);
    dg_graph *subgraph;

    for (const dg_node *node = graph->first; status == DG_OK && node; node = node->next) {
        for (int i = 0; status == DG_OK && (subgraph = dg_subgraph(node, i)); i++)
            status = apply_at_every_depth(visit, subgraph, err);
    }
    return status;
}

static dg_status refresh(dg_graph *graph, dg_error *err)
{
    if (dg_share_equal_constants(graph, err) != DG_OK)
        return err->status;
    dg_model_sweep(graph->model, graph);
    return dg_graph_infer(graph, err) != DG_OK ? err->status : dg_trim_captures(graph, err);
}

static dg_status run_pass(dg_compilation *compilation, const dg_pass *pass, dg_graph *graph,
                          dg_error *err)
{
    struct visit visit = {compilation, pass};

    if (apply_at_every_depth(&visit, graph, err) != DG_OK)
        return err->status;
    if (visit.has_run && !DG_LIST_PUSH(&compilation->report->passes_run, pass->name))
        return dg_out_of_memory(err);
    if (!visit.has_changed || refresh(graph, err) == DG_OK)
        return DG_OK;
    /* What a built-in pass brings to light is the model's fault; here it may be the rule's. */
    return pass->own_ops ? dg_fail_within(err, "after pass %s", pass->name) : err->status;
}

static bool has_applied(const dg_report *report, const dg_pass *pass)
{
    for (size_t i = 0; i < report->decisions.count; i++) {
        if (report->decisions.at[i].pass == pass->name && report->decisions.at[i].applied)
            return true;
    }
    return false;
}

/* Passes that rewrite may stand in for each other: both kinds of quantising take experts. */
static bool came_to_nothing(const dg_compilation *compilation, const dg_pass *pass)
{
    return dg_stage_of(compilation->pipeline, pass)->phase == DG_REWRITING
               ? compilation->lossy_rewrites == 0
               : !has_applied(compilation->report, pass);
}

/* The reason of a precondition, if one refused. */
static const char *why_nothing(const dg_report *report, const dg_pass *pass)
{
    for (size_t i = 0; i < report->decisions.count; i++) {
        if (report->decisions.at[i].pass == pass->name && !report->decisions.at[i].node)
            return report->decisions.at[i].reason;
    }
    return "found nothing that it could take; `explain` gives any refusals";
}

static bool is_by_request(const dg_pass *pass, const dg_graph *graph)
{
    return pass->is_an_option && !pass->loss_is_wanted(&(dg_settings){0}, graph);
}

static dg_status run_lossy_pass(dg_compilation *compilation, const dg_pass *pass, dg_graph *graph,
                                dg_error *err)
{
    int64_t rewrites_left = compilation->rewrites_left;
    bool may_run = dg_filter_allows(compilation->filter, pass);

    if (compilation->filter->only_exact || !pass->loss_is_wanted(compilation->settings, graph))
        return DG_OK;
    bool is_requested = is_by_request(pass, graph);
    if (may_run && run_pass(compilation, pass, graph, err) != DG_OK)
        return err->status;
    compilation->lossy_rewrites += rewrites_left - compilation->rewrites_left;
    if (is_requested && came_to_nothing(compilation, pass) &&
        !dg_report_warn(compilation->report, graph->model, "%s was asked for, but %s", pass->name,
                        may_run ? why_nothing(compilation->report, pass)
                                : "the choice of passes leaves it out"))
        return dg_out_of_memory(err);
    return DG_OK;
}

static dg_status run_if_wanted(dg_compilation *compilation, const dg_pass *pass, dg_graph *graph,
                               dg_error *err)
{
    if (pass->loss_is_wanted)
        return run_lossy_pass(compilation, pass, graph, err);
    return dg_filter_allows(compilation->filter, pass) ? run_pass(compilation, pass, graph, err)
                                                       : DG_OK;
}

static dg_status note_progress(const dg_compilation *compilation, dg_error *err)
{
    int64_t n_listed = 0;

    for (const dg_stage *stage = compilation->pipeline; stage->name; stage++) {
        for (const dg_pass *const *pass = stage->passes; *pass; pass++)
            n_listed++;
    }
    return dg_watch_note(compilation->machine->team.watch, "compiling",
                         (int64_t)compilation->report->passes_run.count, n_listed, err);
}

dg_status dg_run_phase(dg_compilation *compilation, dg_phase phase, dg_graph *graph, dg_error *err)
{
    for (const dg_stage *stage = compilation->pipeline; stage->name; stage++) {
        for (const dg_pass *const *pass = stage->passes; stage->phase == phase && *pass; pass++) {
            if (note_progress(compilation, err) != DG_OK ||
                run_if_wanted(compilation, *pass, graph, err) != DG_OK)
                return err->status;
        }
    }
    return DG_OK;
}

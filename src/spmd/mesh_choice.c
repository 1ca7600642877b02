#include "spmd/mesh_choice.h"

#include "spmd/key_heads.h"

#include <stdlib.h>

enum { PP, DP, EP, TP, N_AXES }; /* tp talks most, so it joins neighbouring ranks */

static const char *const axis_names[N_AXES] = {"pp", "dp", "ep", "tp"};

struct search {
    const dg_graph *graph, *original;
    dg_sharding_request request; /* with the latest candidate's mesh */
    dg_graph *prepared;          /* a copy, with its key heads repeated for so many `parts` */
    int parts;
    int sizes[N_AXES];
    bool may_have_experts, needs_one_fit;
    dg_error *err;
};

/* ---- One candidate ---- */

bool dg_judge_plan(const dg_sharding_plan *plan, const dg_sharding_request *request,
                   dg_candidate *candidate)
{
    int64_t memory = request->cluster.memory;

    *candidate = (dg_candidate){plan->mesh};
    if (!dg_estimate_plan(plan, request, &candidate->estimate))
        return false;
    if (memory > 0 && candidate->estimate.memory > (double)memory)
        candidate->verdict = DG_MESH_IS_TOO_LARGE;
    for (size_t i = 0; i < plan->notes.count && !*candidate->remark.text; i++) {
        if (plan->notes.at[i].is_misfit)
            dg_text_append(&candidate->remark, "%s", plan->notes.at[i].text);
    }
    return true;
}

static dg_status prepare_graph(struct search *search)
{
    int parts = dg_key_head_parts(&search->request.mesh, search->graph);

    if (parts == search->parts)
        return DG_OK;
    search->parts = parts;
    search->prepared = dg_graph_clone(search->graph);
    return search->prepared ? dg_repeat_key_heads(search->prepared, parts, search->err)
                            : dg_out_of_memory(search->err);
}

static bool has_experts(const dg_sharding_plan *plan)
{
    for (const dg_node *node = plan->graph->first; node; node = node->next) {
        if (dg_plan_of_node(plan, node)->rule.groups.list)
            return true;
    }
    return false;
}

/* Only a short memory is a failure: a mesh that cannot be planned gets that as its verdict. */
static dg_status try_mesh(struct search *search, dg_candidate *candidate)
{
    const dg_sharding_request *request = &search->request;
    dg_sharding_plan plan;
    dg_error refusal;

    if (prepare_graph(search) != DG_OK)
        return search->err->status;
    dg_status status =
        dg_plan_sharding(&plan, search->prepared, search->original, request, &refusal);
    if (status == DG_OK) {
        search->may_have_experts = has_experts(&plan);
        status = dg_judge_plan(&plan, request, candidate) ? DG_OK : DG_ERR_MEMORY;
    } else {
        *candidate = (dg_candidate){request->mesh};
        dg_text_append(&candidate->remark, "%s", refusal.message);
    }
    if (status != DG_OK || (request->is_strict && *candidate->remark.text))
        candidate->verdict = DG_MESH_HAS_NO_PLAN;
    dg_sharding_plan_free(&plan);
    return status == DG_ERR_MEMORY ? dg_out_of_memory(search->err) : DG_OK;
}

static dg_status add_candidate(struct search *search, dg_candidates *candidates)
{
    const int *sizes = search->sizes;
    dg_mesh *mesh = &search->request.mesh;
    dg_candidate candidate;

    *mesh = (dg_mesh){0};
    for (int axis = 0; axis < N_AXES; axis++) {
        bool is_needed = sizes[axis] > 1 || (axis == TP && mesh->n_axes == 0);
        if (is_needed && dg_mesh_add_axis(mesh, axis_names[axis], sizes[axis], search->err))
            return search->err->status;
    }
    if (try_mesh(search, &candidate) != DG_OK)
        return search->err->status;
    return DG_LIST_PUSH(candidates, candidate) ? DG_OK : dg_out_of_memory(search->err);
}

/* ---- All of them ---- */

/* Copies of a language model would not speed up any sequence. */
static bool may_use(const struct search *search, int axis)
{
    if (axis == EP)
        return search->may_have_experts;
    return axis != DP || !search->graph->model->language;
}

static bool ends_in_a_fit(const dg_candidates *candidates)
{
    return candidates->count > 0 && candidates->at[candidates->count - 1].verdict == DG_MESH_FITS;
}

/* Every way to share out the ranks among this axis and those before it. */
static dg_status list_candidates(struct search *search, int axis, int ranks,
                                 dg_candidates *candidates)
{
    if (axis == PP) {
        search->sizes[PP] = ranks;
        return add_candidate(search, candidates);
    }
    for (int size = ranks; size >= 1; size--) {
        if (search->needs_one_fit && ends_in_a_fit(candidates))
            break;
        search->sizes[axis] = size;
        if (ranks % size == 0 && (size == 1 || may_use(search, axis)) &&
            list_candidates(search, axis - 1, ranks / size, candidates) != DG_OK)
            return search->err->status;
    }
    return DG_OK;
}

/* Times are rounded, so that the last bits of a machine's libm decide nothing. */
static int by_merit(const void *first, const void *second)
{
    const dg_candidate *a = first, *b = second;
    float a_seconds = (float)a->estimate.seconds, b_seconds = (float)b->estimate.seconds;

    if (a->verdict != b->verdict)
        return a->verdict < b->verdict ? -1 : 1;
    if (a_seconds != b_seconds)
        return a_seconds < b_seconds ? -1 : 1;
    return -strcmp(dg_mesh_text(&a->mesh).text, dg_mesh_text(&b->mesh).text);
}

/* ---- When none fits ---- */

/* NULL if none has a plan. */
static const dg_candidate *find_smallest(const dg_candidates *candidates)
{
    const dg_candidate *smallest = NULL;

    for (size_t i = 0; i < candidates->count; i++) {
        const dg_candidate *each = &candidates->at[i];
        if (each->verdict != DG_MESH_HAS_NO_PLAN &&
            (!smallest || each->estimate.memory < smallest->estimate.memory))
            smallest = each;
    }
    return smallest;
}

/* Doubles the ranks until a mesh fits, or more of them save next to nothing. `enough` is then that
 * mesh's number of ranks, or 0. */
static dg_status find_enough_ranks(struct search *search, double least_memory, int *enough)
{
    const dg_cluster *cluster = &search->request.cluster;
    double in_all = least_memory * (double)cluster->ranks;
    dg_candidates tried = {0};
    dg_status status = DG_OK;

    *enough = 0;
    search->needs_one_fit = true;
    for (int ranks = 2 * (int)cluster->ranks; ranks <= DG_MOST_CHOSEN_RANKS; ranks *= 2) {
        if (in_all / ranks > (double)cluster->memory) /* even if all of it were shared out */
            continue;
        tried.count = 0;
        status = list_candidates(search, TP, ranks, &tried);
        *enough = ends_in_a_fit(&tried) ? ranks : 0;

        const dg_candidate *smallest = find_smallest(&tried);
        if (status != DG_OK || *enough || !smallest ||
            smallest->estimate.memory > 0.9 * least_memory)
            break;
        least_memory = smallest->estimate.memory;
        in_all = least_memory * ranks;
    }
    free(tried.at);
    return status;
}

static dg_status explain_shortage(struct search *search, const dg_candidate *smallest)
{
    const dg_cluster *cluster = &search->request.cluster;
    const dg_model *model = search->graph->model;
    dg_error *err = search->err;
    int enough;

    if (find_enough_ranks(search, smallest->estimate.memory, &enough) != DG_OK)
        return err->status;
    dg_fail(err, DG_ERR_ARGUMENT,
            "the model does not fit in %" PRId64 " rank%s of %s: it needs %s a rank, as %s",
            cluster->ranks, cluster->ranks == 1 ? "" : "s",
            dg_bytes_text((double)cluster->memory).text,
            dg_bytes_text(smallest->estimate.memory).text, dg_mesh_text(&smallest->mesh).text);
    if (enough)
        dg_fail_append(err, ", or else %d ranks", enough);
    if (model->language)
        dg_fail_append(err,
                       ". That counts a KV cache for %" PRId64 " x %" PRId64
                       " tokens; the options context, sequences, cache and quantize save memory",
                       search->request.workload.sequences, model->language->context);
    return err->status;
}

dg_status dg_choose_mesh(const dg_graph *graph, const dg_graph *original,
                         const dg_sharding_request *request, dg_candidates *candidates,
                         dg_error *err)
{
    struct search search = {graph, original, *request, .may_have_experts = true, .err = err};
    int64_t ranks = request->cluster.ranks;

    if (list_candidates(&search, TP, (int)ranks, candidates) != DG_OK)
        return err->status;
    qsort(candidates->at, candidates->count, sizeof *candidates->at, by_merit);

    const dg_candidate *best = candidates->at, *smallest = find_smallest(candidates);
    if (!smallest)
        return dg_fail(err, DG_ERR_ARGUMENT, "no mesh of %" PRId64 " ranks suits the model. %s: %s",
                       ranks, dg_mesh_text(&best->mesh).text, best->remark.text);
    return best->verdict == DG_MESH_FITS ? DG_OK : explain_shortage(&search, smallest);
}

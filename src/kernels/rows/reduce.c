/* Cuts a reduction into tiles and tasks. The shape alone decides how, so the number of threads
 * cannot change a result. */
#include "kernels/rows/reduce_tiles.h"

enum {
    MAX_LINES_ACROSS = 256, /* there, each sum is a single chain */
    SHORT_LINE_ALONG = 24,  /* terms; a line of fewer costs more to finish than to transpose */
    SHORT_LINE_ACROSS = 8,  /* results */
    PRODUCT_LINES = 32,
    ENOUGH_TASKS = 32,
    BRIEF_TERMS = 3 * DG_TERMS_PER_TASK,
};

typedef struct reduce_job {
    dg_tiling tiling;
    int64_t task_results;
    /* Few results do not occupy the threads, so their terms are cut into slices too. */
    int64_t n_slices, slice_terms;
    dg_wide *slice_values; /* [n_slices][n_results] */
    int64_t *slice_indices;
    dg_reduce_workspace *workspaces;
} reduce_job;

/* ---- Tiles ---- */

/* DG_UNDEFINED if only the reference path has the reduction. */
static dg_dtype choose_hub(const dg_reduction *reduction)
{
    dg_dtype dtype = reduction->x->type.dtype;
    dg_reduce_kind kind = reduction->kind;
    int bits = dg_dtype_bits(dtype);

    if (dg_type_count(&reduction->x->type) == 0)
        return DG_UNDEFINED;
    if (dtype == DG_FLOAT64)
        return kind == DG_REDUCE_L1 || kind == DG_REDUCE_LOG_SUM_EXP ? DG_UNDEFINED : DG_FLOAT64;
    if (dg_dtype_in(dtype, DG_TYPES_FLOAT))
        return kind == DG_REDUCE_PROD ? DG_FLOAT64 : DG_FLOAT32;
    if (dg_reduces_to_extreme(reduction))
        return bits <= 16 ? DG_FLOAT32 : dtype == DG_UINT64 ? DG_UNDEFINED : DG_INT64;
    /* A mean needs the whole sum. */
    bool sum_fits = bits <= 32 && dg_type_count(&reduction->x->type) <= INT32_MAX;
    return kind == DG_REDUCE_SUM || (kind == DG_REDUCE_MEAN && sum_fits) ? DG_INT64 : DG_UNDEFINED;
}

static void tile_along(dg_tiling *tiling, int64_t n_results, int64_t n_terms, int64_t small,
                       int64_t large)
{
    const dg_reduction *reduction = tiling->plan.reduction;
    /* A product in separate lanes could overflow in one and vanish in another. */
    bool keeps_order = reduction->kind == DG_REDUCE_PROD;

    tiling->turns = keeps_order || n_terms < SHORT_LINE_ALONG;
    tiling->tile_terms =
        dg_min(n_terms, small / (keeps_order ? dg_min(n_results, PRODUCT_LINES) : 1));

    bool is_read_once = !tiling->turns && !reduction->source.compute && !reduction->indices &&
                        reduction->kind != DG_REDUCE_LOG_SUM_EXP &&
                        reduction->x->type.dtype == tiling->hub;
    if (is_read_once && dg_reduces_to_extreme(reduction)) /* which has no error to grow */
        tiling->tile_terms = dg_min(n_terms, large);
    int64_t room = is_read_once && n_terms <= small ? large : small;
    tiling->tile_results = dg_min(dg_max(room / tiling->tile_terms, 1), DG_FOLD_MAX_RESULTS);
}

/* The least that is at least `count`, and at least 2. */
static int64_t power_of_two_from(int64_t count)
{
    return (int64_t)2 << (63 - __builtin_clzll((uint64_t)(count - 1) | 1));
}

static void tile_across(dg_tiling *tiling, int64_t n_results, int64_t small, int64_t large)
{
    tiling->turns = n_results < SHORT_LINE_ACROSS && tiling->plan.n_terms > MAX_LINES_ACROSS &&
                    tiling->plan.reduction->kind != DG_REDUCE_PROD;
    tiling->tile_results = dg_min(n_results, DG_FOLD_MAX_RESULTS);
    tiling->tile_terms =
        tiling->turns ? small / n_results : dg_min(large / tiling->tile_results, MAX_LINES_ACROSS);

    /* Equal slices leave each thread the rows that it has just computed. */
    const int64_t n_terms = tiling->plan.n_terms;
    if (!tiling->turns && n_terms * tiling->tile_results >= DG_TERMS_PER_TASK)
        tiling->tile_terms =
            dg_ceil_div(n_terms, power_of_two_from(dg_ceil_div(n_terms, tiling->tile_terms)));
}

static void choose_tiles(dg_tiling *tiling)
{
    const dg_reduce_plan *plan = &tiling->plan;
    const dg_walk_axis *results = &plan->results.axes[plan->results.rank - 1];
    const dg_walk_axis *terms = &plan->terms.axes[plan->terms.rank - 1];
    int64_t size = (int64_t)dg_dtype_bytes(tiling->hub, 1);

    tiling->result_stride = results->strides[DG_REDUCE_X];
    tiling->term_stride = terms->strides[DG_REDUCE_X];
    tiling->along = tiling->term_stride == 1;
    if (tiling->along)
        tile_along(tiling, results->extent, terms->extent, DG_SMALL_TILE_BYTES / size,
                   DG_LARGE_TILE_BYTES / size);
    else
        tile_across(tiling, results->extent, DG_SMALL_TILE_BYTES / size,
                    DG_LARGE_TILE_BYTES / size);
}

/* False if there is no tuned path. The job has one slice. */
static bool begin_job(reduce_job *job, const dg_kernels *kernels, const dg_reduction *reduction)
{
    dg_dtype hub = choose_hub(reduction);

    if (hub == DG_UNDEFINED)
        return false;
    *job = (reduce_job){{dg_plan_reduction(reduction), kernels, hub}, .n_slices = 1};
    job->slice_terms = job->tiling.plan.n_terms;
    job->task_results = job->tiling.plan.n_results;
    choose_tiles(&job->tiling);
    return true;
}

/* ---- One group of results ---- */

static void copy_partials(dg_wide *to_values, int64_t *to_indices, const dg_wide *values,
                          const int64_t *indices, int64_t count)
{
    memcpy(to_values, values, (size_t)count * sizeof *values);
    memcpy(to_indices, indices, (size_t)count * sizeof *indices);
}

static void reduce_slice(const reduce_job *job, const dg_result_group *group, int64_t slice)
{
    const dg_reduce_plan *plan = &job->tiling.plan;
    const dg_partials *so_far = &group->work->so_far;
    int64_t at = slice * plan->n_results + group->first, first_term = slice * job->slice_terms;

    dg_group_fold(group, first_term, dg_min(first_term + job->slice_terms, plan->n_terms));
    if (job->n_slices == 1)
        dg_group_store(group);
    else
        copy_partials(job->slice_values + at, job->slice_indices + at, so_far->values,
                      so_far->indices, group->count);
}

static void merge_slices(const reduce_job *job, const dg_result_group *group, int64_t slice)
{
    dg_partials *so_far = &group->work->so_far;
    int64_t at = group->first;

    copy_partials(so_far->values, so_far->indices, job->slice_values + at, job->slice_indices + at,
                  group->count);
    while (++slice < job->n_slices) {
        at += job->tiling.plan.n_results;
        dg_group_merge(group, job->slice_values + at, job->slice_indices + at);
    }
    dg_group_store(group);
}

/* ---- Tasks ---- */

typedef struct group_visit {
    const reduce_job *job;
    int64_t slice;
    void (*visit)(const reduce_job *job, const dg_result_group *group, int64_t slice);
} group_visit;

static void visit_groups(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const group_visit *groups = context;
    const dg_tiling *tiling = &groups->job->tiling;

    for (int64_t i = 0; i < count; i += tiling->tile_results) {
        dg_result_group group = {
            .tiling = tiling,
            .work = &groups->job->workspaces[worker],
            .start = offsets[DG_REDUCE_X] + i * tiling->result_stride,
            .first = offsets[DG_REDUCE_RESULT] + i,
            .count = dg_min(tiling->tile_results, count - i),
            .worker = worker,
        };
        groups->visit(groups->job, &group, groups->slice);
    }
}

static void reduce_task(void *context, int64_t task, int worker)
{
    const reduce_job *job = context;
    const dg_reduce_plan *plan = &job->tiling.plan;
    group_visit groups = {job, task % job->n_slices, reduce_slice};
    int64_t first = task / job->n_slices * job->task_results;

    dg_walk_range(&plan->results, first, dg_min(first + job->task_results, plan->n_results),
                  visit_groups, &groups, worker);
}

/* Gives the number of tasks. */
static int64_t cut_work(reduce_job *job)
{
    const dg_tiling *tiling = &job->tiling;
    const dg_reduce_plan *plan = &tiling->plan;
    const dg_reduction *reduction = plan->reduction;
    bool is_light = reduction->x->type.dtype == DG_FLOAT32 && !tiling->turns &&
                    !reduction->source.compute && !reduction->indices &&
                    reduction->kind != DG_REDUCE_LOG_SUM_EXP;
    int64_t task_terms = is_light ? DG_TERMS_PER_TASK : DG_TERMS_PER_TASK / 2;

    job->task_results = dg_ceil_div(task_terms, plan->n_terms);
    if (!tiling->along || tiling->turns)
        job->task_results = dg_round_up(job->task_results, tiling->tile_results);
    int64_t n_ranges = dg_ceil_div(plan->n_results, job->task_results);
    int64_t range_size = dg_min(job->task_results, plan->n_results) * plan->n_terms;
    int64_t wanted = dg_min(ENOUGH_TASKS / n_ranges, range_size / task_terms);
    if (!tiling->along && n_ranges == 1 && wanted > 0) /* so many divide the tiles */
        wanted = power_of_two_from(wanted / 2 + 1);
    if (wanted < 2 || reduction->kind == DG_REDUCE_PROD)
        return n_ranges;

    /* Slices leave the tiles where they are, so float32 sums do not depend on how many there are.
     */
    int64_t line = plan->terms.axes[plan->terms.rank - 1].extent;
    job->slice_terms = dg_round_up(dg_ceil_div(plan->n_terms, wanted),
                                   plan->terms.rank == 1 ? tiling->tile_terms : line);
    job->n_slices = dg_ceil_div(plan->n_terms, job->slice_terms);
    return n_ranges * job->n_slices;
}

dg_reduce_workspace *dg_take_reduce_workspaces(const dg_machine *machine)
{
    return dg_scratch_take(machine->scratch,
                           (size_t)machine->team.size * sizeof(dg_reduce_workspace));
}

static bool take_scratch(reduce_job *job, const dg_machine *machine)
{
    size_t count = job->n_slices > 1 ? (size_t)(job->n_slices * job->tiling.plan.n_results) : 1;

    job->workspaces = dg_take_reduce_workspaces(machine);
    job->slice_values = dg_scratch_take(machine->scratch, count * sizeof(dg_wide));
    job->slice_indices = dg_scratch_take(machine->scratch, count * sizeof(int64_t));
    return job->workspaces && job->slice_values && job->slice_indices;
}

bool dg_reduce(const dg_machine *machine, const dg_reduction *reduction)
{
    reduce_job job;

    if (!begin_job(&job, machine->kernels, reduction)) {
        dg_reduce_reference(&machine->team, reduction);
        return true;
    }

    int64_t n_tasks = cut_work(&job);
    if (!take_scratch(&job, machine))
        return false;

    const dg_reduce_plan *plan = &job.tiling.plan;
    bool is_brief = plan->n_results * plan->n_terms < BRIEF_TERMS &&
                    reduction->kind != DG_REDUCE_LOG_SUM_EXP && !job.tiling.turns;
    dg_parallel_for(dg_team_for_job(&machine->team, is_brief), n_tasks, reduce_task, &job);
    if (job.n_slices > 1)
        dg_walk_range(&plan->results, 0, plan->n_results, visit_groups,
                      &(group_visit){&job, .visit = merge_slices}, 0);
    return true;
}

void dg_reduce_in_task(const dg_kernels *kernels, const dg_reduction *reduction,
                       dg_reduce_workspace *workspaces, int worker)
{
    reduce_job job;

    if (!begin_job(&job, kernels, reduction)) {
        dg_reduce_reference(&(dg_team){1}, reduction);
        return;
    }
    job.workspaces = workspaces;
    reduce_task(&job, 0, worker);
}

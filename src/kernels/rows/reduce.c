/* Reductions of float32 and the halves. Vector kernels fold tiles in float32, and the tiles'
 * results are merged in double, so the error does not grow with the number of terms. The shape
 * alone decides how the work is cut, so the number of threads cannot change a result. */
#include "kernels/move/convert.h"
#include "kernels/rows/fold.h"
#include "kernels/rows/reduce_plan.h"

#include <math.h>
#include <string.h>

enum {
    MAX_RESULTS = DG_FOLD_MAX_RESULTS,
    TILE_ALONG = 4096, /* floats: a second look at the tile finds it in the L1 cache */
    TILE_ACROSS = 32768,
    MAX_LINES_ACROSS = 256, /* there, each sum is a single chain */
    ENOUGH_TASKS = 32,
};

/* What is known of some consecutive results, from some of their terms. */
typedef struct partials {
    double values[MAX_RESULTS];
    int64_t indices[MAX_RESULTS]; /* only in a search */
} partials;

typedef struct workspace {
    partials so_far, latest;
    float folded[MAX_RESULTS], keyed[MAX_RESULTS];
    float widened[TILE_ACROSS];
} workspace;

typedef struct reduce_job {
    dg_reduce_plan plan;
    const dg_kernels *kernels;
    bool along;
    int64_t result_stride, term_stride; /* of the innermost axis of each walk */
    int64_t tile_results, tile_terms;
    int64_t task_results;
    /* Few results do not occupy the threads, so their terms are cut into slices too. */
    int64_t n_slices, slice_terms;
    double *slice_values; /* [n_slices][n_results] */
    int64_t *slice_indices;
    workspace *workspaces;
} reduce_job;

/* Up to `tile_results` results along the innermost kept axis. */
typedef struct result_group {
    const reduce_job *job;
    workspace *work;
    int64_t slice;
    int64_t start;        /* the offset in x of the first result's first term */
    int64_t first, count; /* among the results */
    int64_t next_term;
} result_group;

/* ---- Merging ---- */

static double log_add_exp(double a, double b)
{
    if (a == b) /* which may be infinite */
        return a + M_LN2;
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

/* Whether a later term takes the place of the best so far. */
static bool displaces(const dg_reduction *reduction, double later, double best)
{
    if (isnan(best))
        return isnan(later) && reduction->last_of_ties;
    if (later == best)
        return reduction->last_of_ties;
    return reduction->kind == DG_REDUCE_MAX ? !(later < best) : !(later > best);
}

static bool is_extreme(const dg_reduction *reduction)
{
    return reduction->kind == DG_REDUCE_MAX || reduction->kind == DG_REDUCE_MIN;
}

static void merge(const dg_reduction *reduction, partials *so_far, const double *values,
                  const int64_t *indices, int64_t count)
{
    if (is_extreme(reduction)) {
        for (int64_t i = 0; i < count; i++) {
            if (!displaces(reduction, values[i], so_far->values[i]))
                continue;
            so_far->values[i] = values[i];
            if (reduction->indices)
                so_far->indices[i] = indices[i];
        }
    } else if (reduction->kind == DG_REDUCE_LOG_SUM_EXP) {
        for (int64_t i = 0; i < count; i++)
            so_far->values[i] = log_add_exp(so_far->values[i], values[i]);
    } else {
        for (int64_t i = 0; i < count; i++)
            so_far->values[i] += values[i];
    }
}

/* ---- One tile ---- */

static dg_fold_tile load_tile(const result_group *group, int64_t offset, int64_t n_terms)
{
    const reduce_job *job = group->job;
    const dg_tensor *x = job->plan.reduction->x;
    dg_fold_tile tile = {NULL, group->count, n_terms,
                         job->along ? job->result_stride : job->term_stride, job->along};

    if (x->type.dtype == DG_FLOAT32) {
        tile.x = (const float *)x->data + offset;
        return tile;
    }

    int64_t length = job->along ? n_terms : group->count;
    int64_t total = group->count * n_terms;
    int64_t run = tile.stride == length ? total : length;
    const uint16_t *from = (const uint16_t *)x->data + offset;
    for (int64_t line = 0; line * run < total; line++)
        dg_convert(job->kernels, x->type.dtype, from + line * tile.stride, DG_FLOAT32,
                   group->work->widened + line * run, run);
    tile.x = group->work->widened;
    tile.stride = length;
    return tile;
}

static bool improves_any(const result_group *group, const double *values)
{
    for (int64_t i = 0; i < group->count; i++) {
        if (displaces(group->job->plan.reduction, values[i], group->work->so_far.values[i]))
            return true;
    }
    return false;
}

static void take_tile(result_group *group, const dg_fold_tile *tile)
{
    static const dg_fold folds[] = {
        [DG_REDUCE_SUM] = DG_FOLD_SUM,
        [DG_REDUCE_MEAN] = DG_FOLD_SUM,
        [DG_REDUCE_MAX] = DG_FOLD_MAX,
        [DG_REDUCE_MIN] = DG_FOLD_MIN,
        [DG_REDUCE_L1] = DG_FOLD_SUM_ABS,
        [DG_REDUCE_L2] = DG_FOLD_SUM_SQUARES,
        [DG_REDUCE_SUM_SQUARE] = DG_FOLD_SUM_SQUARES,
        [DG_REDUCE_LOG_SUM] = DG_FOLD_SUM,
        [DG_REDUCE_LOG_SUM_EXP] = DG_FOLD_MAX,
    };
    const dg_reduction *reduction = group->job->plan.reduction;
    const dg_fold_kernels *kernels = group->job->kernels->fold;
    workspace *work = group->work;
    bool is_first = group->next_term == group->slice * group->job->slice_terms;
    partials *out = is_first ? &work->so_far : &work->latest;

    kernels->fold_tile(folds[reduction->kind], tile, NULL, work->folded);
    for (int64_t i = 0; i < group->count; i++)
        out->values[i] = work->folded[i];

    if (reduction->kind == DG_REDUCE_LOG_SUM_EXP) {
        kernels->fold_tile(DG_FOLD_SUM_EXP, tile, work->folded, work->keyed);
        for (int64_t i = 0; i < group->count; i++)
            out->values[i] += isfinite(out->values[i]) ? log((double)work->keyed[i]) : 0;
    }
    /* Most tiles of a long search hold nothing better, so they are not searched. */
    if (reduction->indices && (is_first || improves_any(group, out->values))) {
        kernels->fold_tile(reduction->last_of_ties ? DG_FOLD_FIND_LAST : DG_FOLD_FIND_FIRST, tile,
                           work->folded, work->keyed);
        for (int64_t i = 0; i < group->count; i++)
            out->indices[i] = group->next_term + (int64_t)work->keyed[i];
    }

    if (!is_first)
        merge(reduction, &work->so_far, out->values, out->indices, group->count);
    group->next_term += tile->n_terms;
}

static void take_terms(void *context, const int64_t *offsets, int64_t count, int worker)
{
    result_group *group = context;
    const reduce_job *job = group->job;

    (void)worker;
    for (int64_t i = 0; i < count; i += job->tile_terms) {
        int64_t offset = group->start + offsets[DG_REDUCE_X] + i * job->term_stride;
        dg_fold_tile tile = load_tile(group, offset, dg_min(job->tile_terms, count - i));
        take_tile(group, &tile);
    }
}

/* ---- One group of results ---- */

static double finish_l2(const result_group *group, int64_t i, double squares)
{
    /* Outside this range, a square may have overflowed float32 or lost its digits. */
    if (squares < 0x1p-80 || isinf(squares))
        return dg_reduce_in_double(&group->job->plan, group->start + i * group->job->result_stride);
    return sqrt(squares);
}

static void store_group(const result_group *group)
{
    const reduce_job *job = group->job;
    const dg_reduction *reduction = job->plan.reduction;
    dg_dtype dtype = reduction->x->type.dtype;
    workspace *work = group->work;

    if (reduction->indices)
        memcpy(reduction->indices + group->first, work->so_far.indices,
               (size_t)group->count * sizeof(int64_t));
    if (!reduction->values)
        return;

    for (int64_t i = 0; i < group->count; i++) {
        double value = work->so_far.values[i];
        if (reduction->kind == DG_REDUCE_MEAN)
            value /= (double)job->plan.n_terms;
        else if (reduction->kind == DG_REDUCE_LOG_SUM)
            value = log(value);
        else if (reduction->kind == DG_REDUCE_L2)
            value = finish_l2(group, i, value);
        work->folded[i] = (float)value;
    }
    dg_convert(job->kernels, DG_FLOAT32, work->folded, dtype,
               (char *)reduction->values + dg_dtype_bytes(dtype, group->first), group->count);
}

static void copy_partials(double *to_values, int64_t *to_indices, const double *values,
                          const int64_t *indices, int64_t count)
{
    memcpy(to_values, values, (size_t)count * sizeof *values);
    memcpy(to_indices, indices, (size_t)count * sizeof *indices);
}

static void reduce_group(result_group *group)
{
    const reduce_job *job = group->job;
    const partials *so_far = &group->work->so_far;
    int64_t at = group->slice * job->plan.n_results + group->first;

    group->next_term = group->slice * job->slice_terms;
    dg_walk_range(&job->plan.terms, group->next_term,
                  dg_min(group->next_term + job->slice_terms, job->plan.n_terms), take_terms, group,
                  0);
    if (job->n_slices == 1)
        store_group(group);
    else
        copy_partials(job->slice_values + at, job->slice_indices + at, so_far->values,
                      so_far->indices, group->count);
}

static void merge_slices(result_group *group)
{
    const reduce_job *job = group->job;
    partials *so_far = &group->work->so_far;
    int64_t at = group->first;

    copy_partials(so_far->values, so_far->indices, job->slice_values + at, job->slice_indices + at,
                  group->count);
    for (int64_t slice = 1; slice < job->n_slices; slice++) {
        at += job->plan.n_results;
        merge(job->plan.reduction, so_far, job->slice_values + at, job->slice_indices + at,
              group->count);
    }
    store_group(group);
}

/* ---- Tasks ---- */

typedef struct group_visit {
    const reduce_job *job;
    int64_t slice;
    void (*visit)(result_group *group);
} group_visit;

static void visit_groups(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const group_visit *groups = context;
    const reduce_job *job = groups->job;

    for (int64_t i = 0; i < count; i += job->tile_results) {
        groups->visit(&(result_group){
            .job = job,
            .work = &job->workspaces[worker],
            .slice = groups->slice,
            .start = offsets[DG_REDUCE_X] + i * job->result_stride,
            .first = offsets[DG_REDUCE_RESULT] + i,
            .count = dg_min(job->tile_results, count - i),
        });
    }
}

static void reduce_task(void *context, int64_t task, int worker)
{
    const reduce_job *job = context;
    group_visit groups = {job, task % job->n_slices, reduce_group};
    int64_t first = task / job->n_slices * job->task_results;

    dg_walk_range(&job->plan.results, first, dg_min(first + job->task_results, job->plan.n_results),
                  visit_groups, &groups, worker);
}

/* Gives the number of tasks. */
static int64_t cut_work(reduce_job *job)
{
    const dg_reduce_plan *plan = &job->plan;
    const dg_walk_axis *results = &plan->results.axes[plan->results.rank - 1];
    const dg_walk_axis *terms = &plan->terms.axes[plan->terms.rank - 1];

    job->result_stride = results->strides[DG_REDUCE_X];
    job->term_stride = terms->strides[DG_REDUCE_X];
    job->along = job->term_stride == 1;
    if (job->along) {
        job->tile_terms = dg_min(terms->extent, TILE_ALONG);
        job->tile_results = dg_min(TILE_ALONG / job->tile_terms, MAX_RESULTS);
    } else {
        job->tile_results = dg_min(results->extent, MAX_RESULTS);
        job->tile_terms = dg_min(TILE_ACROSS / job->tile_results, MAX_LINES_ACROSS);
    }

    job->task_results =
        dg_round_up(dg_ceil_div(DG_TERMS_PER_TASK, plan->n_terms), job->tile_results);
    int64_t n_ranges = dg_ceil_div(plan->n_results, job->task_results);
    int64_t range_size = dg_min(job->task_results, plan->n_results) * plan->n_terms;
    int64_t wanted = dg_min(ENOUGH_TASKS / n_ranges, range_size / DG_TERMS_PER_TASK);
    /* Slices leave the tiles where they are, so float32 sums do not depend on how many there are.
     */
    job->slice_terms = dg_round_up(dg_ceil_div(plan->n_terms, dg_max(wanted, 1)),
                                   plan->terms.rank == 1 ? job->tile_terms : terms->extent);
    job->n_slices = dg_ceil_div(plan->n_terms, job->slice_terms);
    return n_ranges * job->n_slices;
}

static bool take_scratch(reduce_job *job, const dg_machine *machine)
{
    size_t n_partials = job->n_slices > 1 ? (size_t)(job->n_slices * job->plan.n_results) : 1;

    job->workspaces =
        dg_scratch_take(machine->scratch, (size_t)machine->team.size * sizeof(workspace));
    job->slice_values = dg_scratch_take(machine->scratch, n_partials * sizeof(double));
    job->slice_indices = dg_scratch_take(machine->scratch, n_partials * sizeof(int64_t));
    return job->workspaces && job->slice_values && job->slice_indices;
}

bool dg_reduce(const dg_machine *machine, const dg_reduction *reduction)
{
    const dg_type *type = &reduction->x->type;

    if (dg_search_integers(machine, reduction))
        return true;
    /* A product in separate lanes could overflow in one and vanish in another. */
    if (!dg_dtype_in(type->dtype, DG_TYPE(DG_FLOAT32) | DG_TYPES_HALF) ||
        reduction->kind == DG_REDUCE_PROD || dg_type_count(type) == 0) {
        dg_reduce_reference(&machine->team, reduction);
        return true;
    }

    reduce_job job = {dg_plan_reduction(reduction), machine->kernels};
    int64_t n_tasks = cut_work(&job);
    if (!take_scratch(&job, machine))
        return false;

    dg_parallel_for(&machine->team, n_tasks, reduce_task, &job);
    if (job.n_slices > 1)
        dg_walk_range(&job.plan.results, 0, job.plan.n_results, visit_groups,
                      &(group_visit){&job, .visit = merge_slices}, 0);
    return true;
}

/* The largest or smallest of int32 or int64 terms, which no float could hold exactly. */
#include "kernels/rows/fold.h"
#include "kernels/rows/reduce_plan.h"

/* Neighbouring results that share a task fill whole cache lines. */
enum { LEAST_RESULTS_ACROSS = 64 };

typedef struct search_job {
    const dg_reduction *reduction;
    const dg_fold_kernels *kernels;
    dg_integer_search shared; /* what all groups of results have in common */
} search_job;

static void search_results(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const search_job *job = context;
    const dg_reduction *reduction = job->reduction;
    dg_dtype dtype = reduction->x->type.dtype;
    dg_integer_search search = job->shared;

    (void)worker;
    for (int64_t i = 0; i < count; i += DG_FOLD_MAX_RESULTS) {
        int64_t start = offsets[DG_REDUCE_X] + i * search.result_stride;
        int64_t first = offsets[DG_REDUCE_RESULT] + i;

        search.x = (const char *)reduction->x->data + dg_dtype_bytes(dtype, start);
        search.n_results = dg_min(count - i, DG_FOLD_MAX_RESULTS);
        if (reduction->values)
            search.values = (char *)reduction->values + dg_dtype_bytes(dtype, first);
        if (reduction->indices)
            search.indices = reduction->indices + first;
        job->kernels->search_integers(&search);
    }
}

bool dg_search_integers(const dg_machine *machine, const dg_reduction *reduction)
{
    const dg_type *type = &reduction->x->type;

    if (!dg_dtype_in(type->dtype, DG_TYPES_INDEX) || reduction->last_of_ties ||
        (reduction->kind != DG_REDUCE_MAX && reduction->kind != DG_REDUCE_MIN) ||
        dg_type_count(type) == 0)
        return false;

    dg_reduce_plan plan = dg_plan_reduction(reduction);
    if (plan.terms.rank > 1)
        return false;

    search_job job = {reduction, machine->kernels->fold};
    job.shared = (dg_integer_search){
        .is_int64 = type->dtype == DG_INT64,
        .finds_smallest = reduction->kind == DG_REDUCE_MIN,
        .n_terms = plan.n_terms,
        .result_stride = plan.results.axes[plan.results.rank - 1].strides[DG_REDUCE_X],
        .term_stride = plan.terms.axes[0].strides[DG_REDUCE_X],
    };
    int64_t grain = dg_ceil_div(DG_TERMS_PER_TASK, plan.n_terms);
    if (job.shared.term_stride != 1)
        grain = dg_round_up(grain, LEAST_RESULTS_ACROSS);
    dg_walk_parallel(&plan.results, &machine->team, grain, search_results, &job);
    return true;
}

/* Reductions as they are defined, an element at a time. */
#include "kernels/rows/reduce_plan.h"
#include "tensor/element.h"

#include <math.h>
#include <string.h>

/* Holds every int64 and uint64, and any sum of them. */
typedef __int128 wide_int;

dg_reduce_plan dg_plan_reduction(const dg_reduction *reduction)
{
    const dg_type *type = &reduction->x->type;
    dg_type kept = *type;
    dg_reduce_plan plan = {reduction, dg_walk_over(type)};

    dg_walk_set_dense(&plan.results, DG_REDUCE_X, type);
    plan.terms = plan.results;
    for (int axis = 0; axis < type->rank; axis++) {
        if (reduction->axes >> axis & 1)
            plan.results.axes[axis].extent = kept.dims[axis] = 1;
        else
            plan.terms.axes[axis].extent = 1;
    }
    dg_walk_set_dense(&plan.results, DG_REDUCE_RESULT, &kept);

    dg_walk_simplify(&plan.results);
    dg_walk_simplify(&plan.terms);
    plan.n_results = dg_walk_count(&plan.results);
    plan.n_terms = dg_walk_count(&plan.terms);
    return plan;
}

/* ---- Visiting one result's terms ---- */

typedef struct accumulator accumulator;
typedef void term_fn(accumulator *state, int64_t offset);

struct accumulator {
    const dg_reduce_plan *plan;
    int64_t start;
    term_fn *take;
    int64_t n_taken;

    double real, parameter;
    wide_int integer;
    int64_t best_offset, best_index;
};

static void take_run(void *context, const int64_t *offsets, int64_t count, int worker)
{
    accumulator *state = context;
    const dg_walk *terms = &state->plan->terms;
    int64_t stride = terms->axes[terms->rank - 1].strides[DG_REDUCE_X];

    (void)worker;
    for (int64_t i = 0; i < count; i++, state->n_taken++)
        state->take(state, state->start + offsets[DG_REDUCE_X] + i * stride);
}

static accumulator accumulate(accumulator state)
{
    dg_walk_range(&state.plan->terms, 0, state.plan->n_terms, take_run, &state, 0);
    return state;
}

static double real_at(const accumulator *state, int64_t offset)
{
    const dg_tensor *x = state->plan->reduction->x;
    return dg_load_double(x->type.dtype, x->data, offset);
}

static wide_int integer_at(const accumulator *state, int64_t offset)
{
    const dg_tensor *x = state->plan->reduction->x;
    int64_t bits = dg_load_int(x->type.dtype, x->data, offset);
    return x->type.dtype == DG_UINT64 ? (wide_int)(uint64_t)bits : bits;
}

/* ---- Real numbers ---- */

static void take_real(accumulator *state, int64_t offset)
{
    double x = real_at(state, offset);

    switch (state->plan->reduction->kind) {
    case DG_REDUCE_PROD:
        state->real *= x;
        break;
    case DG_REDUCE_L1:
        state->real += fabs(x);
        break;
    case DG_REDUCE_SUM_SQUARE:
        state->real += x * x;
        break;
    case DG_REDUCE_L2:
        state->real += (x / state->parameter) * (x / state->parameter);
        break;
    case DG_REDUCE_LOG_SUM_EXP:
        state->real += exp(x - state->parameter);
        break;
    default:
        state->real += x;
    }
}

static void take_largest(accumulator *state, int64_t offset)
{
    state->real = fmax(state->real, real_at(state, offset));
}

static void take_largest_magnitude(accumulator *state, int64_t offset)
{
    state->real = fmax(state->real, fabs(real_at(state, offset)));
}

static double total(const dg_reduce_plan *plan, int64_t start, double parameter)
{
    double identity = plan->reduction->kind == DG_REDUCE_PROD;
    return accumulate((accumulator){plan, start, take_real, .real = identity, parameter}).real;
}

/* Scaled by a power of two, which is exact, so that no square overflows or vanishes. */
static double l2_norm(const dg_reduce_plan *plan, int64_t start)
{
    double largest = accumulate((accumulator){plan, start, take_largest_magnitude}).real;
    double scale = isnormal(largest) ? ldexp(1, ilogb(largest)) : 1;
    return scale * sqrt(total(plan, start, scale));
}

static double log_sum_exp(const dg_reduce_plan *plan, int64_t start)
{
    double largest = accumulate((accumulator){plan, start, take_largest, .real = -INFINITY}).real;
    double shift = isfinite(largest) ? largest : 0;
    return shift + log(total(plan, start, shift));
}

double dg_reduce_in_double(const dg_reduce_plan *plan, int64_t start)
{
    switch (plan->reduction->kind) {
    case DG_REDUCE_MEAN:
        return total(plan, start, 0) / (double)plan->n_terms;
    case DG_REDUCE_LOG_SUM:
        return log(total(plan, start, 0));
    case DG_REDUCE_L2:
        return l2_norm(plan, start);
    case DG_REDUCE_LOG_SUM_EXP:
        return log_sum_exp(plan, start);
    default:
        return total(plan, start, 0);
    }
}

/* ---- Integers ---- */

static uint64_t wrapping_product(wide_int a, wide_int b)
{
    return (uint64_t)a * (uint64_t)b;
}

static void take_integer(accumulator *state, int64_t offset)
{
    wide_int x = integer_at(state, offset);

    switch (state->plan->reduction->kind) {
    case DG_REDUCE_PROD:
        state->integer = wrapping_product(state->integer, x);
        break;
    case DG_REDUCE_L1:
        state->integer += x < 0 ? -x : x;
        break;
    case DG_REDUCE_SUM_SQUARE:
        state->integer += wrapping_product(x, x);
        break;
    default:
        state->integer += x;
    }
}

static int64_t reduce_integers(const dg_reduce_plan *plan, int64_t start)
{
    dg_reduce_kind kind = plan->reduction->kind;
    wide_int result =
        accumulate((accumulator){plan, start, take_integer, .integer = kind == DG_REDUCE_PROD})
            .integer;
    return (int64_t)(kind == DG_REDUCE_MEAN && plan->n_terms ? result / plan->n_terms : result);
}

/* ---- The largest or smallest term ---- */

/* Above 0 if the term at `offset` beats the best so far, and 0 if they tie. */
static int compare_with_best(const accumulator *state, int64_t offset)
{
    const dg_reduction *reduction = state->plan->reduction;
    int sign = reduction->kind == DG_REDUCE_MAX ? 1 : -1;

    if (!dg_dtype_in(reduction->x->type.dtype, DG_TYPES_FLOAT)) {
        wide_int lead = integer_at(state, offset) - integer_at(state, state->best_offset);
        return sign * ((lead > 0) - (lead < 0));
    }
    double x = real_at(state, offset);
    double best = real_at(state, state->best_offset);
    if (isnan(x) || isnan(best))
        return !isnan(best) - !isnan(x);
    return sign * ((x > best) - (x < best));
}

static void take_if_best(accumulator *state, int64_t offset)
{
    int order = compare_with_best(state, offset);

    if (order > 0 || (order == 0 && state->plan->reduction->last_of_ties)) {
        state->best_offset = offset;
        state->best_index = state->n_taken;
    }
}

static void store_extreme(const dg_reduce_plan *plan, int64_t start, int64_t result)
{
    const dg_reduction *reduction = plan->reduction;
    dg_dtype dtype = reduction->x->type.dtype;
    size_t size = dg_dtype_bytes(dtype, 1);

    if (plan->n_terms == 0) { /* The store saturates, to the far end of the dtype's range. */
        double lowest = dtype == DG_BOOL ? 0 : -INFINITY;
        dg_store_double(dtype, reduction->values, result,
                        reduction->kind == DG_REDUCE_MAX ? lowest : INFINITY);
        return;
    }

    accumulator state = accumulate((accumulator){plan, start, take_if_best, .best_offset = start});
    if (reduction->indices)
        reduction->indices[result] = state.best_index;
    if (reduction->values)
        memcpy((char *)reduction->values + (size_t)result * size,
               (const char *)reduction->x->data + (size_t)state.best_offset * size, size);
}

/* ---- All results ---- */

static void store_result(const dg_reduce_plan *plan, int64_t start, int64_t result)
{
    dg_reduce_kind kind = plan->reduction->kind;
    dg_dtype dtype = plan->reduction->x->type.dtype;
    bool needs_reals = dg_dtype_in(dtype, DG_TYPES_FLOAT) || kind == DG_REDUCE_L2 ||
                       kind == DG_REDUCE_LOG_SUM || kind == DG_REDUCE_LOG_SUM_EXP;

    if (dg_reduces_to_extreme(plan->reduction))
        store_extreme(plan, start, result);
    else if (needs_reals)
        dg_store_double(dtype, plan->reduction->values, result, dg_reduce_in_double(plan, start));
    else
        dg_store_int(dtype, plan->reduction->values, result, reduce_integers(plan, start));
}

static void store_results(void *context, const int64_t *offsets, int64_t count, int worker)
{
    const dg_reduce_plan *plan = context;
    int64_t stride = plan->results.axes[plan->results.rank - 1].strides[DG_REDUCE_X];

    (void)worker;
    for (int64_t i = 0; i < count; i++)
        store_result(plan, offsets[DG_REDUCE_X] + i * stride, offsets[DG_REDUCE_RESULT] + i);
}

void dg_reduce_reference(const dg_team *team, const dg_reduction *reduction)
{
    dg_reduce_plan plan = dg_plan_reduction(reduction);
    int64_t grain = dg_ceil_div(DG_TERMS_PER_TASK / 8, dg_max(plan.n_terms, 1));

    dg_walk_parallel(&plan.results, team, grain, store_results, &plan);
}

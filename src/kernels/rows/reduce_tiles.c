/* Tiles of float32 and narrower numbers are folded in float32, and their results are merged in
 * double, so the error does not grow with the number of terms. Others are folded in 64 bits. */
#include "kernels/rows/reduce_tiles.h"

#include "kernels/elementwise/elementwise.h"
#include "kernels/move/convert.h"
#include "kernels/move/copy_tile.h"

#include <float.h>
#include <math.h>

static const dg_fold folds[] = {
    [DG_REDUCE_SUM] = DG_FOLD_SUM,        [DG_REDUCE_MEAN] = DG_FOLD_SUM,
    [DG_REDUCE_MAX] = DG_FOLD_MAX,        [DG_REDUCE_MIN] = DG_FOLD_MIN,
    [DG_REDUCE_PROD] = DG_FOLD_PRODUCT,   [DG_REDUCE_L1] = DG_FOLD_SUM_ABS,
    [DG_REDUCE_L2] = DG_FOLD_SUM_SQUARES, [DG_REDUCE_SUM_SQUARE] = DG_FOLD_SUM_SQUARES,
    [DG_REDUCE_LOG_SUM] = DG_FOLD_SUM,    [DG_REDUCE_LOG_SUM_EXP] = DG_FOLD_MAX,
};

static void fold_wide(const dg_tiling *tiling, dg_wide_fold fold, const dg_fold_tile *tile)
{
    fold.is_real = tiling->hub != DG_INT64;
    tiling->kernels->fold->fold_wide(&fold, tile);
}

static void take_logs(const dg_kernels *kernels, float *values, int64_t count)
{
    kernels->elementwise->float32[DG_FN_LOG](
        &(dg_block){&(dg_formula){DG_FN_LOG}, {values}, values, count, .rows = 1});
}

/* ---- Merging ---- */

static double log_add_exp(double a, double b)
{
    if (a == b) /* which may be infinite */
        return a + M_LN2;
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

/* Whether a later term takes the place of the best so far. */
static inline bool displaces(const dg_tiling *tiling, dg_wide later, dg_wide best)
{
    const dg_reduction *reduction = tiling->plan.reduction;
    bool wants_largest = reduction->kind == DG_REDUCE_MAX;

    if (tiling->hub == DG_INT64)
        return later.whole == best.whole ? reduction->last_of_ties
                                         : (later.whole > best.whole) == wants_largest;
    if (isnan(best.real))
        return isnan(later.real) && reduction->last_of_ties;
    if (later.real == best.real)
        return reduction->last_of_ties;
    return wants_largest ? !(later.real < best.real) : !(later.real > best.real);
}

void dg_group_merge(const dg_result_group *group, const dg_wide *later, const int64_t *indices)
{
    const dg_reduction *reduction = group->tiling->plan.reduction;
    dg_partials *so_far = &group->work->so_far;
    dg_wide *values = so_far->values;

    if (reduction->indices) {
        for (int64_t i = 0; i < group->count; i++) {
            bool is_better = displaces(group->tiling, later[i], values[i]);
            values[i].whole = is_better ? later[i].whole : values[i].whole;
            so_far->indices[i] = is_better ? indices[i] : so_far->indices[i];
        }
    } else if (reduction->kind == DG_REDUCE_LOG_SUM_EXP) {
        for (int64_t i = 0; i < group->count; i++)
            values[i].real = log_add_exp(values[i].real, later[i].real);
    } else if (group->count == 1 && group->tiling->hub != DG_INT64 &&
               !dg_reduces_to_extreme(reduction)) {
        values->real += later->real;
    } else {
        dg_fold fold = dg_reduces_to_extreme(reduction) ? folds[reduction->kind] : DG_FOLD_SUM;
        fold_wide(group->tiling, (dg_wide_fold){fold, .carries_on = true, .results = values},
                  &(dg_fold_tile){later, group->count, 1});
    }
}

/* ---- Loading a tile ---- */

static int64_t line_length(const dg_fold_tile *tile)
{
    return tile->along ? tile->n_terms : tile->n_results;
}

/* The lines of a tile, as runs that are consecutive in x. */
static int64_t run_length(const dg_fold_tile *tile)
{
    return tile->stride == line_length(tile) ? tile->n_results * tile->n_terms : line_length(tile);
}

static void widen(const dg_result_group *group, dg_fold_tile *tile)
{
    const dg_tiling *tiling = group->tiling;
    dg_dtype dtype = tiling->plan.reduction->x->type.dtype;

    for (int64_t line = 0, run = run_length(tile); line * run < tile->n_results * tile->n_terms;
         line++)
        dg_convert(tiling->kernels, dtype,
                   (const char *)tile->x + dg_dtype_bytes(dtype, line * tile->stride), tiling->hub,
                   (char *)group->work->widened + dg_dtype_bytes(tiling->hub, line * run), run);
    tile->x = group->work->widened;
    tile->stride = line_length(tile);
}

static void compute_terms(const dg_result_group *group, int64_t offset, dg_fold_tile *tile)
{
    const dg_term_source *source = &group->tiling->plan.reduction->source;
    float *terms = (float *)group->work->widened;

    for (int64_t line = 0, run = run_length(tile); line * run < tile->n_results * tile->n_terms;
         line++)
        source->compute(source->context, group->worker, offset + line * tile->stride, run,
                        terms + line * run);
    tile->x = terms;
    tile->stride = line_length(tile);
}

static void turn(const dg_result_group *group, dg_dtype dtype, dg_fold_tile *tile)
{
    int64_t size = (int64_t)dg_dtype_bytes(dtype, 1), length = line_length(tile);
    int64_t n_lines = tile->along ? tile->n_results : tile->n_terms;

    dg_move_tile((dg_unit_tile){(char *)group->work->turned, tile->x, length, n_lines,
                                .to_row = n_lines * size, .to_column = size, .from_row = size,
                                .from_column = tile->stride * size},
                 size);
    tile->x = group->work->turned;
    tile->stride = n_lines;
    tile->along = !tile->along;
}

static dg_fold_tile load_tile(const dg_result_group *group, int64_t offset, int64_t n_terms)
{
    const dg_tiling *tiling = group->tiling;
    const dg_tensor *x = tiling->plan.reduction->x;
    dg_fold_tile tile = {NULL, group->count, n_terms,
                         tiling->along ? tiling->result_stride : tiling->term_stride,
                         tiling->along};
    /* Elements of four bytes are the quickest to transpose. */
    bool turns_first = tiling->turns && dg_dtype_bits(x->type.dtype) == 32;

    if (tiling->plan.reduction->source.compute)
        compute_terms(group, offset, &tile);
    else
        tile.x = (const char *)x->data + dg_dtype_bytes(x->type.dtype, offset);
    if (turns_first)
        turn(group, x->type.dtype, &tile);
    if (x->type.dtype != tiling->hub)
        widen(group, &tile);
    if (tiling->turns && !turns_first)
        turn(group, tiling->hub, &tile);
    return tile;
}

/* ---- Folding a tile ---- */

static void fold_floats(const dg_result_group *group, const dg_fold_tile *tile, dg_wide *values)
{
    const dg_kernels *kernels = group->tiling->kernels;
    dg_reduce_kind kind = group->tiling->plan.reduction->kind;
    dg_reduce_workspace *work = group->work;

    kernels->fold->fold_tile(folds[kind], tile, NULL, work->folded);
    if (group->count == 1) /* of a long line, which has many tiles */
        values->real = work->folded[0];
    else
        dg_convert(kernels, DG_FLOAT32, work->folded, DG_FLOAT64, values, group->count);
    if (kind != DG_REDUCE_LOG_SUM_EXP)
        return;
    kernels->fold->fold_tile(DG_FOLD_SUM_EXP, tile, work->folded, work->keyed);
    take_logs(kernels, work->keyed, group->count);
    for (int64_t i = 0; i < group->count; i++)
        values[i].real += isfinite(values[i].real) ? work->keyed[i] : 0;
}

static bool improves_any(const dg_result_group *group, const dg_wide *values)
{
    for (int64_t i = 0; i < group->count; i++) {
        if (displaces(group->tiling, values[i], group->work->so_far.values[i]))
            return true;
    }
    return false;
}

/* Which terms of the tile, which has just been folded, are the values. */
static void find_values(const dg_result_group *group, const dg_fold_tile *tile, int64_t first_term,
                        dg_partials *found)
{
    const dg_tiling *tiling = group->tiling;
    dg_fold find = tiling->plan.reduction->last_of_ties ? DG_FOLD_FIND_LAST : DG_FOLD_FIND_FIRST;
    dg_reduce_workspace *work = group->work;
    int64_t count = group->count;

    if (tiling->hub == DG_FLOAT32) {
        tiling->kernels->fold->fold_tile(find, tile, work->folded, work->keyed);
        for (int64_t i = 0; i < count; i++)
            found->indices[i] = first_term + (int64_t)work->keyed[i];
        return;
    }
    fold_wide(tiling,
              (dg_wide_fold){find, .keys = found->values, .results = (dg_wide *)found->indices},
              tile);
    for (int64_t i = 0; i < count; i++)
        found->indices[i] += first_term;
}

typedef struct folding {
    const dg_result_group *group;
    int64_t first_term, next_term;
} folding;

static void take_tile(const folding *state, const dg_fold_tile *tile)
{
    const dg_result_group *group = state->group;
    const dg_tiling *tiling = group->tiling;
    const dg_reduction *reduction = tiling->plan.reduction;
    bool is_first = state->next_term == state->first_term;
    bool is_merged = !is_first && (tiling->hub == DG_FLOAT32 || reduction->indices);
    dg_partials *out = is_merged ? &group->work->latest : &group->work->so_far;

    if (tiling->hub == DG_FLOAT32)
        fold_floats(group, tile, out->values);
    else
        fold_wide(tiling,
                  (dg_wide_fold){folds[reduction->kind], .carries_on = !is_first && !is_merged,
                                 .results = out->values},
                  tile);
    /* Most tiles of a long search hold nothing better, so they are not searched. */
    if (reduction->indices && !is_first && !improves_any(group, out->values))
        return;
    if (reduction->indices)
        find_values(group, tile, state->next_term, out);
    if (is_merged)
        dg_group_merge(group, out->values, out->indices);
}

static void take_terms(void *context, const int64_t *offsets, int64_t count, int worker)
{
    folding *state = context;
    const dg_tiling *tiling = state->group->tiling;

    (void)worker;
    for (int64_t i = 0; i < count; i += tiling->tile_terms) {
        int64_t offset = state->group->start + offsets[DG_REDUCE_X] + i * tiling->term_stride;
        dg_fold_tile tile = load_tile(state->group, offset, dg_min(tiling->tile_terms, count - i));
        take_tile(state, &tile);
        state->next_term += tile.n_terms;
    }
}

void dg_group_fold(const dg_result_group *group, int64_t first_term, int64_t end_term)
{
    dg_walk_range(&group->tiling->plan.terms, first_term, end_term, take_terms,
                  &(folding){group, first_term, first_term}, 0);
}

/* ---- Storing ---- */

static void finish_l2(const dg_result_group *group, dg_wide *values)
{
    const dg_tiling *tiling = group->tiling;

    tiling->kernels->fold->take_roots(values, group->count);
    for (int64_t i = 0; i < group->count; i++) {
        /* Outside this range, a square may have overflowed or lost its digits. */
        if (values[i].real < 0x1p-40 || values[i].real > DBL_MAX)
            values[i].real =
                dg_reduce_in_double(&tiling->plan, group->start + i * tiling->result_stride);
    }
}

static void finish_log_sum(const dg_result_group *group, dg_wide *values)
{
    const dg_tiling *tiling = group->tiling;
    float *sums = group->work->folded;

    /* The sum of a single tile is a float, and is still there. */
    if (tiling->hub == DG_FLOAT32 && tiling->plan.terms.rank == 1 &&
        tiling->plan.n_terms <= tiling->tile_terms) {
        take_logs(tiling->kernels, sums, group->count);
        dg_convert(tiling->kernels, DG_FLOAT32, sums, DG_FLOAT64, values, group->count);
        return;
    }
    for (int64_t i = 0; i < group->count; i++)
        values[i].real = log(values[i].real);
}

static void finish(const dg_result_group *group, dg_wide *values)
{
    const dg_tiling *tiling = group->tiling;
    dg_reduce_kind kind = tiling->plan.reduction->kind;
    int64_t count = group->count, n_terms = tiling->plan.n_terms;

    if (kind == DG_REDUCE_MEAN && tiling->hub == DG_INT64) {
        for (int64_t i = 0; i < count; i++)
            values[i].whole /= n_terms;
    } else if (kind == DG_REDUCE_MEAN) {
        tiling->kernels->fold->divide(values, count, (double)n_terms);
    } else if (kind == DG_REDUCE_L2) {
        finish_l2(group, values);
    } else if (kind == DG_REDUCE_LOG_SUM) {
        finish_log_sum(group, values);
    }
}

void dg_group_store(const dg_result_group *group)
{
    const dg_tiling *tiling = group->tiling;
    const dg_reduction *reduction = tiling->plan.reduction;
    dg_dtype dtype = reduction->x->type.dtype,
             held = tiling->hub == DG_INT64 ? DG_INT64 : DG_FLOAT64;
    dg_reduce_workspace *work = group->work;
    const void *values = work->so_far.values;

    if (reduction->indices)
        memcpy(reduction->indices + group->first, work->so_far.indices,
               (size_t)group->count * sizeof(int64_t));
    if (!reduction->values)
        return;

    finish(group, work->so_far.values);
    if (held == DG_FLOAT64 && dg_dtype_bits(dtype) < 32) { /* vectors narrow only float32 */
        dg_convert(tiling->kernels, held, values, DG_FLOAT32, work->folded, group->count);
        held = DG_FLOAT32;
        values = work->folded;
    }
    dg_convert(tiling->kernels, held, values, dtype,
               (char *)reduction->values + dg_dtype_bytes(dtype, group->first), group->count);
}

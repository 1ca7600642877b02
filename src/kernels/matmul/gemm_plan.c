#include "kernels/matmul/gemm_plan.h"

#include <assert.h>

enum {
    MAX_BAND_ROWS = 384,
    TALL_BAND_ROWS = 128, /* may outgrow the cache: reading b again would cost more */
    STRIPS_PER_THREAD = 3,
    MIN_PRODUCTS_PER_TASK = 1 << 16,
};

/* ---- Layout ---- */

bool dg_gemm_weight_layout(const dg_kernels *kernels, const dg_type *b, bool is_transposed,
                           dg_layout *layout)
{
    int k_axis = b->rank - (is_transposed ? 1 : 2);
    int n_axis = b->rank - (is_transposed ? 2 : 1);
    if (dg_type_count(b) == 0 || 2 * b->dims[n_axis] < kernels->gemm->lanes)
        return false;

    int64_t width = dg_gemm_panel_width(kernels->gemm, b->dims[n_axis]);
    *layout = dg_layout_begin(b);
    for (int axis = 0; axis < b->rank - 2; axis++)
        dg_layout_add_blocks(layout, axis, 1);
    dg_layout_add_blocks(layout, n_axis, width);
    dg_layout_add_blocks(layout, k_axis, 1);
    dg_layout_add_inner(layout, n_axis, 1, width);
    return true;
}

/* ---- Finding a strip ---- */

static dg_matrix dense_matrix(const void *data, dg_dtype dtype, int64_t rows, int64_t columns,
                              bool is_transposed)
{
    return is_transposed ? (dg_matrix){data, dtype, 1, rows} : (dg_matrix){data, dtype, columns, 1};
}

static dg_matrix columns_of_b(const dg_gemm_part *part, int64_t matrix, int64_t column)
{
    const dg_gemm *gemm = part->gemm;
    int64_t width = part->panel_width;

    if (gemm->b_is_packed) {
        dg_matrix panels = dense_matrix(gemm->b, part->b_dtype, gemm->k, width, false);
        int64_t panel = matrix * dg_ceil_div(gemm->n, width) + column / width;
        return dg_matrix_skip(panels, panel * gemm->k * width + column % width);
    }
    dg_matrix b = dense_matrix(gemm->b, part->b_dtype, gemm->k, gemm->n, gemm->b_is_transposed);
    return dg_matrix_skip(b, matrix * gemm->k * gemm->n + column * b.column_stride);
}

/* Turns a number among a band's strips into one among its part's. */
static const dg_gemm_part *part_with_strip(const dg_gemm_plan *plan, int64_t *strip)
{
    const dg_gemm_part *part = plan->parts;

    if (plan->is_gated) {
        part += *strip % 2;
        *strip /= 2;
        return part;
    }
    for (; *strip >= part->n_strips; part++)
        *strip -= part->n_strips;
    return part;
}

dg_gemm_strip dg_gemm_strip_at(const dg_gemm_plan *plan, int64_t index)
{
    if (index >= plan->n_strips)
        return (dg_gemm_strip){0};

    const dg_gemm *left = &plan->left;
    int64_t across = index % plan->strips_per_band;
    int64_t band = index / plan->strips_per_band;
    int64_t matrix = band / plan->n_bands;
    int64_t row = band % plan->n_bands * plan->band_rows;
    const dg_gemm_part *part = part_with_strip(plan, &across);
    int64_t column = across * part->strip_width;
    int64_t sources[DG_WALK_OPERANDS];

    dg_walk_offsets(&left->batch, matrix, sources);
    dg_matrix a = dense_matrix(left->a, left->dtype, left->m, left->k, left->a_is_transposed);
    return (dg_gemm_strip){
        .part = part,
        .rows = dg_min(plan->band_rows, left->m - row),
        .columns = dg_min(part->strip_width, part->gemm->n - column),
        .c_row = matrix * left->m + row,
        .c_column = column,
        .a = dg_matrix_skip(a, sources[DG_GEMM_A] * left->m * left->k + row * a.row_stride),
        .b = columns_of_b(part, sources[DG_GEMM_B], column),
    };
}

/* ---- Planning ---- */

/* Consecutive matrices of a that meet the same matrix of b are one taller matrix. */
static void merge_batch_into_rows(dg_gemm *gemm)
{
    dg_walk_simplify(&gemm->batch);

    dg_walk_axis *inner = &gemm->batch.axes[gemm->batch.rank - 1];
    if (gemm->a_is_transposed || inner->strides[DG_GEMM_A] != 1 || inner->strides[DG_GEMM_B] != 0)
        return;
    gemm->m *= inner->extent;
    gemm->batch.rank--;
    for (int axis = 0; axis < gemm->batch.rank; axis++)
        gemm->batch.axes[axis].strides[DG_GEMM_A] /= inner->extent;
}

/* `most` is the kernels' panel width, divided by a power of two. A product that is narrower than
 * such a panel has only one panel, so no strip lies in two. */
static void cut_columns(dg_gemm_plan *plan, int64_t most)
{
    plan->strip_width = plan->strips_per_band = 0;
    for (dg_gemm_part *part = plan->parts; part < plan->parts + plan->n_parts; part++) {
        part->strip_width = dg_min(part->panel_width, most);
        part->n_strips = dg_ceil_div(part->gemm->n, part->strip_width);
        plan->strip_width = dg_max(plan->strip_width, part->strip_width);
        plan->strips_per_band += part->n_strips;
    }
    assert(plan->strips_per_band > 0);
}

static int64_t strips_together(const dg_gemm_plan *plan)
{
    return plan->is_gated ? 2 : 1;
}

static int64_t count_bands(const dg_gemm_plan *plan, int threads)
{
    const dg_gemm *gemm = &plan->left;
    int64_t n_matrices = dg_walk_count(&gemm->batch);
    int64_t rows_in_cache =
        dg_cpu_cache_bytes(2) / 2 / (dg_max(gemm->k, 1) * (int64_t)sizeof(float));
    /* Each band copies a plain b anew, so there they are as tall as they may be. */
    int64_t max_rows = gemm->b_is_packed ? dg_max(rows_in_cache, TALL_BAND_ROWS) : MAX_BAND_ROWS;
    int64_t n_bands = dg_ceil_div(gemm->m, dg_min(max_rows, MAX_BAND_ROWS));

    /* A thread with rows of its own finds them in its cache again in the next operator. */
    if (gemm->b_is_packed && n_matrices == 1 && gemm->m >= (int64_t)threads * DG_GEMM_AMPLE_ROWS)
        n_bands = dg_round_up(n_bands, threads);
    if (threads == 1)
        return n_bands;

    int64_t to_fill_team = dg_ceil_div((int64_t)threads * STRIPS_PER_THREAD,
                                       n_matrices * plan->strips_per_band / strips_together(plan));
    int64_t most = dg_ceil_div(gemm->m, (int64_t)2 * plan->kernels->tile_rows);
    return dg_max(n_bands, dg_min(to_fill_team, most));
}

static int64_t count_strips(const dg_gemm_plan *plan)
{
    return dg_walk_count(&plan->left.batch) * plan->n_bands * plan->strips_per_band;
}

/* A short strip takes as long as a whole tile would, waiting for b. */
static int64_t products_per_strip(const dg_gemm_plan *plan)
{
    int64_t rows = dg_max(plan->band_rows, plan->kernels->tile_rows);
    return rows * plan->strip_width * dg_max(plan->left.k, 1);
}

/* With few rows and many threads, whole panels would leave some idle. A strip still reads whole
 * cache lines of b. */
static void narrow_strips(dg_gemm_plan *plan, int threads)
{
    int64_t least =
        dg_max(plan->kernels->lanes, DG_CACHE_LINE / dg_element_bytes(plan->parts[0].b_dtype));

    for (int64_t width = plan->kernels->panel_width / 2; width >= least; width /= 2) {
        if (count_strips(plan) / strips_together(plan) >= threads ||
            products_per_strip(plan) / 2 < MIN_PRODUCTS_PER_TASK)
            return;
        cut_columns(plan, width);
    }
}

/* Deep blocks save reloading c. With few rows, shallow ones keep the prefetching close by; but
 * they would cut the rows of a transposed b, which is not prefetched, into short pieces. */
static int64_t choose_block_depth(const dg_gemm_plan *plan)
{
    bool b_is_prefetched = plan->left.b_is_packed || !plan->left.b_is_transposed;
    bool is_shallow = plan->band_rows < DG_GEMM_AMPLE_ROWS && b_is_prefetched;
    int64_t block_bytes = is_shallow ? dg_cpu_cache_bytes(1) * 3 / 4 : dg_cpu_cache_bytes(2) / 5;
    int64_t row_bytes = plan->strip_width * (int64_t)sizeof(float);
    int64_t k = dg_max(plan->left.k, 1);
    int64_t n_blocks = dg_ceil_div(k * row_bytes, block_bytes);

    return dg_ceil_div(k, n_blocks);
}

void dg_gemm_make_plan(dg_gemm_plan *plan, const dg_machine *machine, const dg_gemm *gemms,
                       int count, bool is_gated)
{
    *plan =
        (dg_gemm_plan){machine->kernels->gemm, gemms[0], .n_parts = count, .is_gated = is_gated};
    merge_batch_into_rows(&plan->left);
    for (int i = 0; i < count; i++)
        plan->parts[i] = (dg_gemm_part){&gemms[i], dg_gemm_b_dtype(&gemms[i]),
                                        dg_gemm_panel_width(plan->kernels, gemms[i].n)};
    cut_columns(plan, plan->kernels->panel_width);

    plan->band_rows = dg_ceil_div(plan->left.m, count_bands(plan, machine->team.size));
    plan->n_bands = dg_ceil_div(plan->left.m, plan->band_rows);
    narrow_strips(plan, machine->team.size);
    plan->n_strips = count_strips(plan);
    plan->block_depth = choose_block_depth(plan);
    plan->strips_per_task = dg_round_up(
        dg_ceil_div(MIN_PRODUCTS_PER_TASK, products_per_strip(plan)), strips_together(plan));
}

/* Cuts a product into strips, each a band of c's rows by one panel of its columns. Strips are
 * numbered along the band first, so a thread's rows of a stay in its cache while b streams past. */
#include "kernels/gemm.h"

#include <stdalign.h>

enum {
    MAX_BAND_ROWS = 384,
    STRIPS_PER_THREAD = 3,
    MIN_PRODUCTS_PER_TASK = 1 << 16,
};

/* A worker's buffers, for the operands that the kernel can't use in place. */
struct workspace {
    alignas(DG_CACHE_LINE) float *a; /* a band */
    const void *a_source;            /* where that band came from */
    float *b;                        /* a block */
    float *c;                        /* a strip */
};

struct plan {
    dg_gemm gemm;
    const dg_gemm_kernels *kernels;
    int64_t element_bytes;
    int64_t panel_width, n_panels;
    int64_t band_rows, n_bands;
    int64_t block_depth;
    bool looks_ahead;
    int64_t n_strips, strips_per_task;
    int64_t widened_a_stride;
    struct workspace *workspaces;
};

struct strip {
    int64_t rows, columns;
    int64_t c_row, c_column; /* rows are counted through the batch */
    dg_matrix a, b;
};

/* ---- Layout ---- */

static int64_t panel_width(const dg_gemm_kernels *kernels, int64_t n)
{
    return dg_min(kernels->panel_width, dg_round_up(n, kernels->lanes));
}

bool dg_gemm_weight_layout(const dg_kernels *kernels, const dg_type *b, bool is_transposed,
                           dg_layout *layout)
{
    int k_axis = b->rank - (is_transposed ? 1 : 2);
    int n_axis = b->rank - (is_transposed ? 2 : 1);
    if (dg_type_count(b) == 0 || 2 * b->dims[n_axis] < kernels->gemm->lanes)
        return false;

    int64_t width = panel_width(kernels->gemm, b->dims[n_axis]);
    *layout = dg_layout_begin(b);
    for (int axis = 0; axis < b->rank - 2; axis++)
        dg_layout_add_blocks(layout, axis, 1);
    dg_layout_add_blocks(layout, n_axis, width);
    dg_layout_add_blocks(layout, k_axis, 1);
    dg_layout_add_inner(layout, n_axis, 1, width);
    return true;
}

/* ---- One strip ---- */

static dg_matrix dense_matrix(const void *data, dg_dtype dtype, int64_t rows, int64_t columns,
                              bool is_transposed)
{
    return is_transposed ? (dg_matrix){data, dtype, 1, rows} : (dg_matrix){data, dtype, columns, 1};
}

static dg_matrix skip(const struct plan *plan, dg_matrix matrix, int64_t elements)
{
    matrix.data = (const char *)matrix.data + elements * plan->element_bytes;
    return matrix;
}

static dg_matrix panel_of_b(const struct plan *plan, int64_t matrix, int64_t panel)
{
    const dg_gemm *gemm = &plan->gemm;
    int64_t width = plan->panel_width;

    if (gemm->b_is_packed) {
        dg_matrix panels = dense_matrix(gemm->b, gemm->dtype, gemm->k, width, false);
        return skip(plan, panels, (matrix * plan->n_panels + panel) * gemm->k * width);
    }
    dg_matrix b = dense_matrix(gemm->b, gemm->dtype, gemm->k, gemm->n, gemm->b_is_transposed);
    return skip(plan, b, matrix * gemm->k * gemm->n + panel * width * b.column_stride);
}

static struct strip strip_at(const struct plan *plan, int64_t index)
{
    const dg_gemm *gemm = &plan->gemm;
    int64_t panel = index % plan->n_panels;
    int64_t band = index / plan->n_panels;
    int64_t matrix = band / plan->n_bands;
    int64_t row = band % plan->n_bands * plan->band_rows;
    int64_t column = panel * plan->panel_width;
    int64_t sources[DG_WALK_OPERANDS];

    dg_walk_offsets(&gemm->batch, matrix, sources);
    dg_matrix a = dense_matrix(gemm->a, gemm->dtype, gemm->m, gemm->k, gemm->a_is_transposed);
    return (struct strip){
        .rows = dg_min(plan->band_rows, gemm->m - row),
        .columns = dg_min(plan->panel_width, gemm->n - column),
        .c_row = matrix * gemm->m + row,
        .c_column = column,
        .a = skip(plan, a, sources[DG_GEMM_A] * gemm->m * gemm->k + row * a.row_stride),
        .b = panel_of_b(plan, sources[DG_GEMM_B], panel),
    };
}

static void provide_a(const struct plan *plan, const struct strip *strip, struct workspace *space,
                      dg_gemm_block *block)
{
    if (!space->a) {
        block->a = strip->a.data;
        block->a_stride = strip->a.row_stride;
        return;
    }
    if (space->a_source != strip->a.data)
        plan->kernels->widen(&strip->a, strip->rows, plan->gemm.k, space->a,
                             plan->widened_a_stride);
    space->a_source = strip->a.data;
    block->a = space->a;
    block->a_stride = plan->widened_a_stride;
}

/* Plain rows of b are copied too if they will be read again: far apart, they evict each other. */
static bool reads_b_in_place(const struct plan *plan, const struct strip *strip)
{
    if (plan->gemm.dtype != DG_FLOAT32)
        return false;
    if (plan->gemm.b_is_packed)
        return true;
    return strip->b.column_stride == 1 && strip->columns % plan->kernels->lanes == 0 &&
           (strip->rows <= plan->kernels->tile_rows || plan->n_panels == 1);
}

static void provide_b(const struct plan *plan, const struct strip *strip, int64_t first_step,
                      const struct workspace *space, dg_gemm_block *block)
{
    dg_matrix b = skip(plan, strip->b, first_step * strip->b.row_stride);

    if (reads_b_in_place(plan, strip)) {
        block->b = b.data;
        block->b_stride = b.row_stride;
    } else {
        plan->kernels->widen(&b, block->depth, strip->columns, space->b, plan->panel_width);
        block->b = space->b;
        block->b_stride = plan->panel_width;
    }
}

/* What this thread is likely to read after the block that ends at `end_step`. */
static dg_upcoming next_block_of_b(const struct plan *plan, const struct strip *strip,
                                   int64_t end_step, int64_t depth)
{
    const dg_gemm *gemm = &plan->gemm;
    int64_t width = plan->panel_width;
    int64_t row_bytes = width * plan->element_bytes;
    bool ends_panel = end_step == gemm->k;
    bool is_last_panel = strip->c_column + strip->columns == gemm->n;

    if (gemm->b_is_packed && !(ends_panel && is_last_panel))
        return (dg_upcoming){skip(plan, strip->b, end_step * width).data, depth, row_bytes};
    if (is_last_panel || gemm->b_is_transposed)
        return (dg_upcoming){0};

    const void *next = skip(plan, strip->b, ends_panel ? width : end_step * gemm->n).data;
    return (dg_upcoming){next, depth, row_bytes, gemm->n * plan->element_bytes};
}

/* False if there is nothing to do. */
static bool epilogue_of(const dg_gemm *gemm, const struct strip *strip, dg_epilogue *epilogue)
{
    *epilogue = gemm->epilogue;
    if (epilogue->bias)
        epilogue->bias += strip->c_column;
    if (epilogue->residual)
        epilogue->residual += strip->c_row * epilogue->residual_stride + strip->c_column;
    return epilogue->alpha != 1 || epilogue->bias || epilogue->residual ||
           epilogue->activation != DG_ACTIVATION_NONE;
}

static void compute_strip(const struct plan *plan, const struct strip *strip,
                          struct workspace *space)
{
    const dg_gemm *gemm = &plan->gemm;
    int64_t c_offset = strip->c_row * gemm->n + strip->c_column;
    dg_epilogue epilogue;
    bool has_epilogue = epilogue_of(gemm, strip, &epilogue);
    dg_gemm_block block = {
        .rows = strip->rows,
        .columns = strip->columns,
        .looks_ahead = plan->looks_ahead,
        .c = space->c ? space->c : (float *)gemm->c + c_offset,
        .c_stride = space->c ? plan->panel_width : gemm->n,
    };

    provide_a(plan, strip, space, &block);
    int64_t step = 0;
    do { /* once even if k is 0, to write the zeros */
        block.depth = dg_min(plan->block_depth, gemm->k - step);
        provide_b(plan, strip, step, space, &block);
        step += block.depth;
        block.upcoming = next_block_of_b(plan, strip, step, block.depth);
        block.epilogue = has_epilogue && step == gemm->k ? &epilogue : NULL;
        plan->kernels->multiply(&block);
        block.a += block.depth;
        block.accumulate = true;
    } while (step < gemm->k);

    for (int64_t row = 0; space->c && row < strip->rows; row++)
        plan->kernels->narrow(space->c + row * block.c_stride, strip->columns, gemm->dtype,
                              (uint16_t *)gemm->c + c_offset + row * gemm->n);
}

static void run_task(void *context, int64_t task, int worker)
{
    const struct plan *plan = context;
    int64_t end = dg_min((task + 1) * plan->strips_per_task, plan->n_strips);

    for (int64_t index = task * plan->strips_per_task; index < end; index++) {
        struct strip strip = strip_at(plan, index);
        compute_strip(plan, &strip, &plan->workspaces[worker]);
    }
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

static int64_t count_bands(const struct plan *plan, int threads)
{
    const dg_gemm *gemm = &plan->gemm;
    int64_t n_matrices = dg_walk_count(&gemm->batch);
    int64_t rows_in_cache =
        dg_cpu_cache_bytes(2) / 2 / (dg_max(gemm->k, 1) * (int64_t)sizeof(float));
    /* Each band copies a plain b anew, so there they are as tall as they may be. */
    int64_t max_rows =
        gemm->b_is_packed ? dg_max(rows_in_cache, DG_GEMM_AMPLE_ROWS) : MAX_BAND_ROWS;
    int64_t n_bands = dg_ceil_div(gemm->m, dg_min(max_rows, MAX_BAND_ROWS));

    /* A thread with rows of its own finds them in its cache again in the next operator. */
    if (gemm->b_is_packed && n_matrices == 1 && gemm->m >= (int64_t)threads * DG_GEMM_AMPLE_ROWS)
        n_bands = dg_round_up(n_bands, threads);
    if (threads == 1)
        return n_bands;

    int64_t to_fill_team =
        dg_ceil_div((int64_t)threads * STRIPS_PER_THREAD, n_matrices * plan->n_panels);
    int64_t most = dg_ceil_div(gemm->m, (int64_t)2 * plan->kernels->tile_rows);
    return dg_max(n_bands, dg_min(to_fill_team, most));
}

/* Deep blocks save reloading c. With few rows, shallow ones keep the prefetching close by; but
 * they would cut the rows of a transposed b, which is not prefetched, into short pieces. */
static int64_t choose_block_depth(const struct plan *plan)
{
    bool b_is_prefetched = plan->gemm.b_is_packed || !plan->gemm.b_is_transposed;
    bool is_shallow = plan->band_rows < DG_GEMM_AMPLE_ROWS && b_is_prefetched;
    int64_t block_bytes = is_shallow ? dg_cpu_cache_bytes(1) * 3 / 4 : dg_cpu_cache_bytes(2) / 8;
    int64_t row_bytes = plan->panel_width * (int64_t)sizeof(float);
    int64_t k = dg_max(plan->gemm.k, 1);
    int64_t n_blocks = dg_ceil_div(k * row_bytes, block_bytes);

    return dg_ceil_div(k, n_blocks);
}

static void cut_into_strips(struct plan *plan, int threads)
{
    const dg_gemm *gemm = &plan->gemm;

    plan->panel_width = panel_width(plan->kernels, gemm->n);
    plan->n_panels = dg_ceil_div(gemm->n, plan->panel_width);
    plan->band_rows = dg_ceil_div(gemm->m, count_bands(plan, threads));
    plan->n_bands = dg_ceil_div(gemm->m, plan->band_rows);
    plan->block_depth = choose_block_depth(plan);
    plan->looks_ahead = dg_gemm_looks_ahead(plan->band_rows, dg_cpu_cache_bytes(1));
    plan->n_strips = dg_walk_count(&gemm->batch) * plan->n_bands * plan->n_panels;

    /* A short strip takes as long as a whole tile would, waiting for b. */
    int64_t rows = dg_max(plan->band_rows, plan->kernels->tile_rows);
    int64_t products = rows * plan->panel_width * plan->block_depth;
    plan->strips_per_task = dg_ceil_div(MIN_PRODUCTS_PER_TASK, products);
}

static bool take_floats(dg_scratch *scratch, int64_t count, float **buffer)
{
    *buffer = dg_scratch_take(scratch, (size_t)count * sizeof(float));
    return *buffer != NULL;
}

static bool take_workspace(const struct plan *plan, dg_scratch *scratch, struct workspace *space)
{
    bool is_narrow = plan->gemm.dtype != DG_FLOAT32;
    bool copies_a = is_narrow || plan->gemm.a_is_transposed;
    bool copies_b = is_narrow || !plan->gemm.b_is_packed;

    *space = (struct workspace){0};
    if (copies_a && !take_floats(scratch, plan->band_rows * plan->widened_a_stride, &space->a))
        return false;
    if (copies_b && !take_floats(scratch, plan->block_depth * plan->panel_width, &space->b))
        return false;
    return !is_narrow || take_floats(scratch, plan->band_rows * plan->panel_width, &space->c);
}

bool dg_gemm_run(const dg_machine *machine, const dg_gemm *gemm)
{
    struct plan plan = {
        .gemm = *gemm,
        .kernels = machine->kernels->gemm,
        .element_bytes = (int64_t)dg_dtype_bytes(gemm->dtype, 1),
        .widened_a_stride = dg_round_up(gemm->k, machine->kernels->gemm->lanes),
    };
    merge_batch_into_rows(&plan.gemm);
    cut_into_strips(&plan, machine->team.size);

    int64_t n_tasks = dg_ceil_div(plan.n_strips, plan.strips_per_task);
    int64_t n_workers = dg_min(machine->team.size, n_tasks);
    plan.workspaces =
        dg_scratch_take(machine->scratch, (size_t)n_workers * sizeof *plan.workspaces);
    if (!plan.workspaces)
        return false;
    for (int64_t i = 0; i < n_workers; i++) {
        if (!take_workspace(&plan, machine->scratch, &plan.workspaces[i]))
            return false;
    }
    dg_parallel_for(&machine->team, n_tasks, run_task, &plan);
    return true;
}

#include "kernels/matmul/strips.h"

enum {
    STRIPS_PER_THREAD = 3,
    MIN_PRODUCTS_PER_TASK = 1 << 17,
};

void dg_layout_add_panels(dg_layout *layout, const dg_kernels *kernels, int depth_axis,
                          int column_axis, int64_t per_step)
{
    dg_layout_add_blocks(layout, column_axis, kernels->gemm->panel_width);
    dg_layout_add_blocks(layout, depth_axis, per_step);
    dg_layout_add_inner(layout, column_axis, 1, kernels->gemm->panel_width);
    if (per_step > 1)
        dg_layout_add_inner(layout, depth_axis, 1, per_step);
}

static int64_t count_bands(const dg_machine *machine, const dg_strips *strips)
{
    int64_t threads = machine->team.size;
    int64_t n_bands = dg_ceil_div(strips->m, DG_MAX_STRIP_ROWS);

    if (threads == 1)
        return n_bands;
    /* A thread with rows of its own finds them in its cache again in the next operator. */
    if (strips->n_matrices == 1 && strips->m >= threads * DG_GEMM_AMPLE_ROWS)
        n_bands = dg_round_up(n_bands, threads);

    int64_t to_fill_team =
        dg_ceil_div(threads * STRIPS_PER_THREAD, strips->n_matrices * strips->n_panels);
    int64_t most = dg_ceil_div(strips->m, (int64_t)2 * machine->kernels->gemm->tile_rows);
    return dg_max(n_bands, dg_min(to_fill_team, most));
}

dg_strips dg_cut_into_strips(const dg_machine *machine, int64_t n_matrices, int64_t m, int64_t n,
                             int64_t k)
{
    dg_strips strips = {n_matrices, m, n, k, machine->kernels->gemm->panel_width};

    strips.n_panels = dg_ceil_div(n, strips.panel_width);
    strips.band_rows = dg_ceil_div(m, count_bands(machine, &strips));
    strips.n_bands = dg_ceil_div(m, strips.band_rows);
    return strips;
}

struct job {
    const dg_strips *strips;
    dg_strip_fn *fn;
    void *context;
    int64_t count, per_task;
};

static void run_task(void *context, int64_t task, int worker)
{
    const struct job *job = context;
    const dg_strips *strips = job->strips;
    int64_t end = dg_min((task + 1) * job->per_task, job->count);

    for (int64_t index = task * job->per_task; index < end; index++) {
        dg_strip strip = {.band = index / strips->n_panels, .panel = index % strips->n_panels};

        strip.matrix = strip.band / strips->n_bands;
        strip.row = strip.band % strips->n_bands * strips->band_rows;
        strip.rows = dg_min(strips->band_rows, strips->m - strip.row);
        strip.column = strip.panel * strips->panel_width;
        strip.columns = dg_min(strips->panel_width, strips->n - strip.column);
        job->fn(job->context, &strip, worker);
    }
}

void dg_for_each_strip(const dg_machine *machine, const dg_strips *strips, dg_strip_fn *fn,
                       void *context)
{
    /* A short strip takes as long as a whole tile would, waiting for b. */
    int64_t rows = dg_max(strips->band_rows, machine->kernels->gemm->tile_rows);
    int64_t depth = dg_min(dg_max(strips->k, 1), MIN_PRODUCTS_PER_TASK);
    struct job job = {
        .strips = strips,
        .fn = fn,
        .context = context,
        .count = strips->n_matrices * strips->n_bands * strips->n_panels,
        .per_task = dg_ceil_div(MIN_PRODUCTS_PER_TASK, rows * strips->panel_width * depth),
    };

    dg_parallel_for(&machine->team, dg_ceil_div(job.count, job.per_task), run_task, &job);
}

dg_int_band *dg_take_int_bands(const dg_machine *machine, const dg_strips *strips,
                               const dg_int_shape *shape)
{
    /* An odd number of lines apart, the rows do not evict each other. */
    int64_t row_bytes = shape ? machine->kernels->gemm_int->row_bytes(shape) : 0;
    int64_t pitch = (dg_ceil_div(row_bytes, DG_CACHE_LINE) | 1) * DG_CACHE_LINE;
    int64_t n_rows = strips->band_rows + 1;
    int64_t sums_bytes = n_rows * strips->panel_width * (int64_t)sizeof(float);
    dg_int_band *bands =
        dg_scratch_take(machine->scratch, (size_t)machine->team.size * sizeof *bands);

    for (int worker = 0; bands && worker < machine->team.size; worker++) {
        char *rows = dg_scratch_take(machine->scratch, (size_t)(n_rows * pitch));

        bands[worker].band = -1;
        bands[worker].sums = dg_scratch_take(machine->scratch, (size_t)sums_bytes);
        if (!rows || !bands[worker].sums)
            return NULL;
        for (int64_t row = 0; row < n_rows; row++)
            bands[worker].rows[row] = (void *)(rows + row * pitch);
    }
    return bands;
}

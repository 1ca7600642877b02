/* Cuts a grouped product into strips, each a band of one group's rows by a panel's width of the
 * result. Strips are numbered along the band first, so a thread's rows stay in its cache while the
 * weight streams past, and are dealt out in tasks of equal cost. */
#include "kernels/matmul/grouped_plan.h"

#include "kernels/move/convert.h"
#include "kernels/quant/quantize.h"

#include <stdalign.h>
#include <string.h>

enum {
    MIN_BAND_ROWS = 12,
    STRIPS_PER_THREAD = 3,
    TASKS_PER_THREAD = 32,
    SWEEPS_PER_THREAD = 4,
    MIN_PRODUCTS_PER_TASK = 1 << 17,
    ROWS_PER_FETCH = 12, /* multiplying a panel by so many rows takes as long as fetching it */
    GRAIN_ELEMENTS = 4096,
};

/* A sweep is the strips of every band in some of the columns. A task is part of one. */
struct task {
    int64_t first_panel, n_panels;
    int64_t begin, end;
};

struct workspace {
    alignas(DG_CACHE_LINE) dg_grouped_worker worker;
    float *c; /* a strip's sums */
};

struct plan {
    const dg_grouped *product;
    const dg_kernels *kernels;
    dg_prepared_rows rows;
    int64_t width;
    int64_t columns, n_panels; /* of the result: half of n for SwiGLU */
    int64_t c_stride;
    dg_band *bands;
    int64_t n_bands, band_rows;
    struct task *tasks;
    int64_t n_tasks;
    float *staged; /* [rows][columns], for an epilogue that needs whole rows; or NULL */
    struct workspace *workspaces;
};

/* ---- Epilogues ---- */

static void round_through(const dg_kernels *kernels, dg_dtype dtype, float *values, int64_t count)
{
    uint16_t halves[DG_MAX_PANEL_WIDTH];

    dg_convert(kernels, DG_FLOAT32, values, dtype, halves, count);
    dg_convert(kernels, dtype, halves, DG_FLOAT32, values, count);
}

static void add_to_token(const struct plan *plan, int64_t row, int64_t column, int64_t count,
                         const float *values)
{
    const dg_grouped *product = plan->product;
    float *token = (float *)product->y + product->combine.row_index[row] * plan->columns;
    float factor = product->combine.factors ? product->combine.factors[row] : 1;

    plan->kernels->grouped->add_scaled(values, count, factor, token + column);
}

static void finish_row(const struct plan *plan, dg_panel_place strip, int64_t row, float *values)
{
    const dg_grouped *product = plan->product;
    int64_t column = strip.panel * plan->width;
    int64_t count = dg_min(plan->width, plan->columns - column);
    int64_t index = row * plan->columns + column;

    if (product->epilogue == DG_GROUPED_SWIGLU) {
        plan->kernels->grouped->swiglu(values, values + plan->width + plan->columns % plan->width);
        if (product->swiglu.output == DG_SWIGLU_ROW_QUANT &&
            product->swiglu.rounded_to != DG_FLOAT32)
            round_through(plan->kernels, product->swiglu.rounded_to, values, count);
    }

    if (plan->staged) {
        memcpy(plan->staged + index, values, (size_t)count * sizeof *values);
    } else if (product->epilogue == DG_GROUPED_COMBINE) {
        add_to_token(plan, row, column, count, values);
    } else if (product->epilogue == DG_GROUPED_ACCUMULATE) {
        float *matrix = (float *)product->y + strip.band->expert * product->m * plan->columns;
        plan->kernels->grouped->add_scaled(values, count, 1, matrix + index);
    } else {
        dg_dtype dtype = product->y_dtype;
        dg_convert(plan->kernels, dtype == DG_INT32 ? DG_INT32 : DG_FLOAT32, values, dtype,
                   (char *)product->y + dg_dtype_bytes(dtype, index), count);
    }
}

static void quantise_row(const struct plan *plan, int64_t row)
{
    const dg_grouped *product = plan->product;
    const dg_quantize_kernels *kernels = plan->kernels->quantize;
    int64_t count = plan->columns;
    const float *values = plan->staged + row * count;

    if (product->swiglu.output == DG_SWIGLU_ROW_QUANT)
        ((float *)product->swiglu.y_scale)[row] =
            kernels->row(product->y_dtype, values, count, (char *)product->y + row * count);
    else
        kernels->mx(product->y_dtype, values, count, product->y, row * count,
                    (uint8_t *)product->swiglu.y_scale + row * dg_mx_scale_count(count));
}

static void quantise_rows(void *context, int64_t begin, int64_t end, int worker)
{
    const struct plan *plan = context;

    (void)worker;
    for (const dg_band *band = plan->bands; band < plan->bands + plan->n_bands; band++) {
        int64_t last = dg_min(end, band->first_row + band->rows);
        for (int64_t row = dg_max(begin, band->first_row); row < last; row++)
            quantise_row(plan, row);
    }
}

static void combine_tokens(void *context, int64_t begin, int64_t end, int worker)
{
    const struct plan *plan = context;
    const int64_t *tokens = plan->product->combine.row_index;

    (void)worker;
    for (const dg_band *band = plan->bands; band < plan->bands + plan->n_bands; band++) {
        for (int64_t row = band->first_row; row < band->first_row + band->rows; row++) {
            if (tokens[row] >= begin && tokens[row] < end)
                add_to_token(plan, row, 0, plan->columns, plan->staged + row * plan->columns);
        }
    }
}

static void finish_staged(const dg_team *team, struct plan *plan)
{
    /* Even, because two rows of 4-bit elements may share a byte. */
    int64_t grain = dg_round_up(dg_ceil_div(GRAIN_ELEMENTS, dg_max(plan->columns, 1)), 2);

    if (plan->product->epilogue == DG_GROUPED_SWIGLU)
        dg_parallel_ranges(team, plan->rows.count, grain, quantise_rows, plan);
    else
        dg_parallel_ranges(team, plan->product->combine.rows, grain, combine_tokens, plan);
}

/* ---- One task ---- */

static dg_panel_place strip_at(const struct plan *plan, const struct task *task, int64_t index)
{
    int64_t band = index / task->n_panels;

    if (band == plan->n_bands)
        return (dg_panel_place){0};
    return (dg_panel_place){&plan->bands[band], task->first_panel + index % task->n_panels};
}

/* SwiGLU's second half starts within a panel unless the width divides it, and may reach the next.
 */
static int panels_of_strip(const struct plan *plan, dg_panel_place strip, dg_panel_place *panels)
{
    int64_t first = plan->columns + strip.panel * plan->width;
    int64_t end = dg_min(first + plan->width, plan->product->n);
    int count = 0;

    panels[count++] = strip;
    if (plan->product->epilogue != DG_GROUPED_SWIGLU)
        return count;
    for (int64_t panel = first / plan->width; panel * plan->width < end; panel++)
        panels[count++] = (dg_panel_place){strip.band, panel};
    return count;
}

static void run_task(void *context, int64_t number, int worker)
{
    const struct plan *plan = context;
    const struct task *task = &plan->tasks[number];
    const struct workspace *space = &plan->workspaces[worker];

    for (int64_t index = task->begin; index < task->end; index++) {
        dg_panel_place strip = strip_at(plan, task, index);
        dg_panel_place panels[4];
        int n_panels = panels_of_strip(plan, strip, panels);

        panels[n_panels] = strip_at(plan, task, index + 1);
        for (int i = 0; i < n_panels; i++)
            dg_multiply_panel(&space->worker, panels[i], panels[i + 1], space->c + i * plan->width,
                              plan->c_stride);
        for (int64_t row = 0; row < strip.band->rows; row++)
            finish_row(plan, strip, strip.band->first_row + row, space->c + row * plan->c_stride);
    }
}

/* ---- Planning ---- */

static int64_t count_bands(const dg_grouped *product, int64_t band_rows)
{
    int64_t count = 0;

    for (int64_t i = 0; i < product->n_groups; i++)
        count += dg_ceil_div(dg_group_band(product, &product->groups[i]).rows, band_rows);
    return count;
}

/* As many as the cache holds; fewer if threads would otherwise be idle. */
static int64_t choose_band_rows(const struct plan *plan, int threads)
{
    const dg_grouped *product = plan->product;
    int64_t row_bytes =
        dg_max(product->k, 1) * (plan->rows.are_integers ? 1 : (int64_t)sizeof(float));
    int64_t rows = dg_max(dg_cpu_cache_bytes(2) / 2 / row_bytes, 2 * (int64_t)DG_GEMM_AMPLE_ROWS);
    int64_t wanted = threads > 1 ? (int64_t)threads * STRIPS_PER_THREAD : 0;

    rows = dg_min(rows, dg_min(DG_MAX_BAND_ROWS, plan->rows.count));
    while (rows / 2 >= MIN_BAND_ROWS && count_bands(product, rows) * plan->n_panels < wanted)
        rows = dg_ceil_div(rows, 2);
    return rows;
}

static bool cut_into_bands(struct plan *plan, const dg_machine *machine)
{
    const dg_grouped *product = plan->product;

    plan->band_rows = choose_band_rows(plan, machine->team.size);
    plan->bands = dg_scratch_take(machine->scratch, (size_t)count_bands(product, plan->band_rows) *
                                                        sizeof *plan->bands);
    for (int64_t i = 0; plan->bands && i < product->n_groups; i++) {
        dg_band rest = dg_group_band(product, &product->groups[i]);
        for (int64_t left = dg_ceil_div(rest.rows, plan->band_rows); left > 0; left--) {
            dg_band *band = &plan->bands[plan->n_bands++];
            *band = rest;
            band->rows = rest.rows / left;
            rest.first_row += band->rows;
            rest.rows -= band->rows;
        }
    }
    return plan->bands != NULL;
}

/* In products. */
static int64_t strip_cost(const struct plan *plan, const dg_band *band)
{
    return dg_max(band->rows, ROWS_PER_FETCH) * dg_max(band->depth, 1) * plan->width;
}

static void deal_out_strips(struct plan *plan, int64_t most_tasks)
{
    int64_t total = 0, done = 0;

    for (int64_t i = 0; i < plan->n_bands; i++)
        total += strip_cost(plan, &plan->bands[i]) * plan->n_panels;

    int64_t share = dg_max(dg_ceil_div(total, most_tasks), MIN_PRODUCTS_PER_TASK);
    for (int64_t band = 0, strip = 0; band < plan->n_bands; band++) {
        int64_t cost = strip_cost(plan, &plan->bands[band]);
        for (int64_t panel = 0; panel < plan->n_panels; panel++, done += cost) {
            if (done >= plan->n_tasks * share)
                plan->tasks[plan->n_tasks++] = (struct task){0, plan->n_panels, .begin = strip};
            plan->tasks[plan->n_tasks - 1].end = ++strip;
        }
    }
}

static void deal_out_sweeps(struct plan *plan, int64_t count)
{
    for (; plan->n_tasks < count; plan->n_tasks++) {
        int64_t first = plan->n_panels * plan->n_tasks / count;
        int64_t n_panels = plan->n_panels * (plan->n_tasks + 1) / count - first;
        plan->tasks[plan->n_tasks] = (struct task){first, n_panels, 0, plan->n_bands * n_panels};
    }
}

/* Rows are added to their tokens in order. So either one task owns a column through all the groups,
 * or the rows are staged. That balances better, and is chosen unless they are large. */
static bool combines_in_sweeps(const struct plan *plan, int threads)
{
    bool is_large =
        plan->rows.count * plan->columns * (int64_t)sizeof(float) > dg_cpu_cache_bytes(2);
    return threads == 1 || (is_large && plan->n_panels >= (int64_t)threads * SWEEPS_PER_THREAD);
}

static bool cut_into_tasks(struct plan *plan, const dg_machine *machine)
{
    const dg_grouped *product = plan->product;
    int64_t threads = machine->team.size;
    bool combines = product->epilogue == DG_GROUPED_COMBINE;
    bool quantises =
        product->epilogue == DG_GROUPED_SWIGLU && product->swiglu.output != DG_SWIGLU_FLOAT;

    plan->tasks =
        dg_scratch_take(machine->scratch, (size_t)threads * TASKS_PER_THREAD * sizeof *plan->tasks);
    if (!plan->tasks)
        return false;
    if (combines && combines_in_sweeps(plan, machine->team.size)) {
        deal_out_sweeps(plan, threads == 1 ? 1 : threads * SWEEPS_PER_THREAD);
        return true;
    }
    deal_out_strips(plan, threads * TASKS_PER_THREAD);
    if (!combines && !quantises)
        return true;
    plan->staged = dg_scratch_take(machine->scratch,
                                   (size_t)(plan->rows.count * plan->columns) * sizeof(float));
    return plan->staged != NULL;
}

static bool take_workspaces(struct plan *plan, const dg_machine *machine)
{
    int64_t n_workers = dg_min(machine->team.size, plan->n_tasks);
    size_t c_bytes = (size_t)((plan->band_rows + 1) * plan->c_stride) * sizeof(float);

    plan->workspaces =
        dg_scratch_take(machine->scratch, (size_t)n_workers * sizeof *plan->workspaces);
    for (int64_t i = 0; plan->workspaces && i < n_workers; i++) {
        struct workspace *space = &plan->workspaces[i];
        space->worker = (dg_grouped_worker){plan->product, &plan->rows, plan->kernels};
        space->c = dg_scratch_take(machine->scratch, c_bytes);
        if (!space->c || !dg_grouped_take_buffers(&space->worker, machine->scratch))
            return false;
    }
    return plan->workspaces != NULL;
}

bool dg_grouped_run(const dg_machine *machine, const dg_grouped *product)
{
    bool is_swiglu = product->epilogue == DG_GROUPED_SWIGLU;
    struct plan plan = {
        .product = product,
        .kernels = machine->kernels,
        .width = machine->kernels->gemm->panel_width,
        .columns = is_swiglu ? product->n / 2 : product->n,
    };
    plan.n_panels = dg_ceil_div(plan.columns, plan.width);
    plan.c_stride = plan.width * (is_swiglu ? 3 : 1);

    dg_grouped_start_output(product);
    if (product->n_groups == 0 || product->m == 0)
        return true;
    if (!dg_grouped_prepare_rows(machine, product, &plan.rows) || !cut_into_bands(&plan, machine) ||
        !cut_into_tasks(&plan, machine) || !take_workspaces(&plan, machine))
        return false;
    dg_parallel_for(&machine->team, plan.n_tasks, run_task, &plan);
    if (plan.staged)
        finish_staged(&machine->team, &plan);
    return true;
}

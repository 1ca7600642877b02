/* Cuts a job into strips, and deals them out in shares of equal cost. */
#include "kernels/matmul/plan.h"

#include <assert.h>
#include <math.h>

static int64_t strips_together(const dg_matmul_plan *plan)
{
    return plan->job->is_gated ? 2 : 1;
}

static int64_t bands_in(const dg_matmul_plan *plan, const dg_matmul_part *part)
{
    return part->rows <= plan->band_rows ? 1 : dg_ceil_div(part->rows, plan->band_rows);
}

/* Of the strips that go together. */
static int64_t cost_in(const dg_matmul_plan *plan, const dg_matmul_part *part)
{
    return dg_strip_cost(dg_ceil_div(part->rows, bands_in(plan, part)),
                         plan->strip_width * strips_together(plan), part->depth);
}

/* ---- Finding a strip ---- */

dg_strip dg_strip_at(const dg_matmul_plan *plan, dg_cursor cursor)
{
    if (cursor.part == plan->job->n_parts)
        return (dg_strip){0};

    dg_strip strip = {&plan->job->parts[cursor.part], plan->columns};
    int64_t n_bands = bands_in(plan, strip.part), index = cursor.index;

    if (plan->job->is_gated) {
        strip.columns += index % 2;
        index /= 2;
    }
    for (; index >= strip.columns->n_strips; strip.columns++)
        index -= strip.columns->n_strips;
    strip.rows = strip.part->rows;
    if (n_bands > 1) {
        strip.row = strip.part->rows * cursor.band / n_bands;
        strip.rows = strip.part->rows * (cursor.band + 1) / n_bands - strip.row;
    }
    strip.column = index * strip.columns->strip_width;
    strip.width =
        dg_min(strip.columns->strip_width, strip.columns->product->weight.n - strip.column);
    return strip;
}

void dg_advance(const dg_matmul_plan *plan, const dg_task *task, dg_cursor *cursor)
{
    if (++cursor->index < task->end_index)
        return;
    cursor->index = task->first_index;
    if (++cursor->band < bands_in(plan, &plan->job->parts[cursor->part]))
        return;
    cursor->band = 0;
    cursor->part++;
}

/* The strip during which so much of the job's cost has been spent. */
static dg_cursor cursor_at(const dg_matmul_plan *plan, int64_t cost)
{
    int64_t low = 0, high = plan->job->n_parts;

    if (cost >= plan->cost_before[high])
        return (dg_cursor){high};
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        *(plan->cost_before[middle] <= cost ? &low : &high) = middle;
    }

    int64_t index = (cost - plan->cost_before[low]) / cost_in(plan, &plan->job->parts[low]) *
                    strips_together(plan);
    return (dg_cursor){low, index / plan->n_strips, index % plan->n_strips};
}

/* Within a share, the tasks shrink: few are taken in all, and the last are short enough to even out
 * the threads. */
static dg_cursor start_of_task(const dg_matmul_plan *plan, int64_t number)
{
    const int64_t steps = plan->tasks_per_share, n_shares = plan->n_tasks / steps;
    const int64_t share = number / steps, left = steps - number % steps;
    const int64_t begin = plan->n_units * share / n_shares,
                  end = plan->n_units * (share + 1) / n_shares;

    return cursor_at(plan, (end - dg_ceil_div((end - begin) * left * left, steps * steps)) *
                               plan->unit_cost);
}

dg_task dg_task_at(const dg_matmul_plan *plan, int64_t number)
{
    if (!plan->job->targets)
        return (dg_task){start_of_task(plan, number), start_of_task(plan, number + 1), 0,
                         plan->n_strips};

    int64_t first = plan->n_strips * number / plan->n_tasks;
    return (dg_task){{0, 0, first},
                     {plan->job->n_parts, 0, first},
                     first,
                     plan->n_strips * (number + 1) / plan->n_tasks};
}

dg_blocking dg_blocking_of(const dg_matmul_plan *plan, const dg_strip *strip)
{
    const dg_weight_format *format = strip->columns->format;
    const dg_weight *weight = &strip->columns->product->weight;
    const dg_patches *patches = plan->job->a.patches;
    int64_t width = strip->columns->strip_width;
    dg_block_request request = {
        .rows = strip->rows,
        .depth = patches && patches->segment_depth ? patches->segment_depth : strip->part->depth,
        .unit = format->reads_plain ? plan->wide_format->step_depth : DG_WHOLE_STEPS,
        .depth_bytes = format->prepare ? dg_max(dg_weight_bytes(strip->columns, width), 1)
                                       : width * plan->element_bytes,
        .is_streamed = weight->codes.panel_stride && strip->rows <= format->streamed_rows,
        .is_prefetched = weight->codes.panel_stride || weight->codes.line_stride == 1,
        .has_float_rows = !format->prepare,
    };

    if (format->prepare && weight->block_depth > 0) /* its kernel scales whole blocks */
        request.unit = weight->block_depth;
    return dg_choose_blocking(plan->caches, &request);
}

/* ---- Planning ---- */

/* Only a kernel that takes any number of columns gets strips of `most`, which is its panel's width
 * divided by a power of two. */
static void cut_columns(dg_matmul_plan *plan, int64_t most)
{
    plan->strip_width = plan->n_strips = 0;
    for (dg_columns *cut = plan->columns; cut < plan->columns + plan->job->n_products; cut++) {
        cut->strip_width = dg_min(cut->panel_width, dg_max(most, cut->format->column_multiple));
        cut->n_strips = dg_ceil_div(cut->product->weight.n, cut->strip_width);
        plan->strip_width = dg_max(plan->strip_width, cut->strip_width);
        plan->n_strips += cut->n_strips;
    }
    assert(plan->n_strips > 0);
    assert(!plan->job->is_gated || plan->columns[0].strip_width == plan->columns[1].strip_width);
}

static void cut_rows(dg_matmul_plan *plan, int threads)
{
    const dg_matmul *job = plan->job;
    int64_t all_rows = 0;
    dg_band_request request = {
        .n_parts = job->n_parts,
        .n_strips = plan->n_strips / strips_together(plan),
        .least_rows = (int64_t)2 * plan->format->tile_rows,
        .b_is_packed = job->products->weight.codes.panel_stride != 0,
    };

    for (const dg_matmul_part *part = job->parts; part < job->parts + job->n_parts; part++) {
        all_rows += part->rows;
        request.rows = dg_max(request.rows, part->rows);
        plan->depth = dg_max(plan->depth, part->depth);
    }
    plan->results_are_far =
        request.b_is_packed &&
        dg_outgrows_cache(plan->caches, all_rows * plan->n_strips * plan->strip_width / threads);
    int64_t row_bytes = plan->format->piece_bytes
                            ? dg_ceil_div(plan->depth, DG_QUANT_GROUP) * plan->format->piece_bytes
                            : plan->depth * plan->element_bytes;
    request.most_rows = dg_most_band_rows(plan->caches, row_bytes, request.b_is_packed);
    plan->band_rows = dg_choose_band_rows(&request, job->targets ? 1 : threads);
}

/* With few rows and many threads, whole panels would leave some idle. A strip still reads whole
 * cache lines of b. */
static void narrow_strips(dg_matmul_plan *plan, int threads)
{
    const dg_matmul_part *part = plan->job->parts;
    int64_t n_bands = plan->job->n_parts * bands_in(plan, part);

    for (int64_t width = plan->format->panel_width / 2;
         width * plan->format->bits / 8 >= DG_CACHE_LINE; width /= 2) {
        if (n_bands * plan->n_strips / strips_together(plan) >= threads ||
            cost_in(plan, part) / 2 < DG_LEAST_TASK_COST)
            return;
        cut_columns(plan, width);
    }
}

static void count_tasks(dg_matmul_plan *plan, int threads)
{
    int64_t total = 0, count = 0, in_part = 0, cost = 0;

    for (int64_t i = 0; i < plan->job->n_parts; i++) {
        const dg_matmul_part *part = &plan->job->parts[i];

        if (i == 0 || part->rows != part[-1].rows || part->depth != part[-1].depth) {
            in_part = bands_in(plan, part) * plan->n_strips / strips_together(plan);
            cost = in_part * cost_in(plan, part);
        }
        plan->cost_before[i] = total;
        total += cost;
        count += in_part;
    }
    assert(count > 0);
    plan->cost_before[plan->job->n_parts] = total;
    plan->unit_cost = dg_round_up(DG_LEAST_TASK_COST, total / count);
    plan->n_units = dg_ceil_div(total, plan->unit_cost);

    int64_t n_shares = dg_min(threads, plan->n_units);
    plan->tasks_per_share =
        n_shares == 1 ? 1 : (int64_t)ceil(sqrt((double)plan->n_units / (double)n_shares));
    plan->n_tasks = n_shares * plan->tasks_per_share;
}

/* A vector holds the more elements the narrower they are, so the rows count for less. */
static int count_threads(const dg_matmul *job, int most)
{
    int64_t columns = 0, cost = 0;

    for (int i = 0; i < job->n_products; i++)
        columns += job->products[i].weight.n;
    for (int64_t i = 0; i < job->n_parts && cost < DG_LEAST_SHARED_COST; i++)
        cost +=
            dg_strip_cost(job->parts[i].rows * dg_dtype_bits(job->arithmetic) / 32,
                          dg_round_up(columns, DG_CACHE_LINE / sizeof(float)), job->parts[i].depth);
    return cost < DG_LEAST_SHARED_COST ? 1 : most;
}

bool dg_plan_matmul(dg_matmul_plan *plan, const dg_machine *machine, const dg_matmul *job)
{
    const int threads = count_threads(job, machine->team.size);

    *plan = (dg_matmul_plan){job, machine->kernels, dg_this_core()};
    for (int i = 0; i < job->n_products; i++) {
        const dg_weight *weight = &job->products[i].weight;
        const dg_weight_format *format =
            dg_find_weight_format(plan->kernels, job->arithmetic, &weight->codes);

        plan->columns[i] =
            (dg_columns){&job->products[i], format, dg_panel_width(format, weight->n)};
        plan->rescales |= dg_needs_rescaling(job, &job->products[i]);
    }
    plan->format = plan->columns->format;
    assert(plan->format);
    plan->wide_format =
        plan->format->prepare
            ? NULL
            : dg_find_weight_format(plan->kernels, plan->format->row_dtype,
                                    &(dg_matrices){.dtype = plan->format->row_dtype});
    plan->element_bytes = dg_dtype_bits(plan->format->row_dtype) / 8;
    cut_columns(plan, DG_MAX_PANEL_WIDTH);
    cut_rows(plan, threads);
    if (job->targets) {
        plan->n_tasks = dg_max(dg_count_sweeps(plan->n_strips, threads), 1);
        return true;
    }

    narrow_strips(plan, threads);
    plan->cost_before =
        dg_scratch_take(machine->scratch, (size_t)(job->n_parts + 1) * sizeof *plan->cost_before);
    if (plan->cost_before)
        count_tasks(plan, threads);
    return plan->cost_before != NULL;
}

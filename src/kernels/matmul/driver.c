/* Takes each task through its strips, and each strip through its blocks. */
#include "kernels/matmul/plan.h"

#include "base/watch.h"

struct run {
    dg_matmul_plan plan;
    dg_watch *watch;
    int64_t n_workers;
    dg_worker *workers;
    char *memory; /* `bytes` for each worker's buffers */
    int64_t bytes;
};

/* ---- Prefetching ---- */

/* Some depths of a strip's b, if they can be prefetched. */
static dg_upcoming depths_of(const dg_strip *strip, const dg_matrix *b, int64_t first,
                             int64_t depth)
{
    if (!b->data || b->column_stride != 1)
        return (dg_upcoming){0};

    const dg_columns *columns = strip->columns;
    const char *data = (const char *)b->data + dg_weight_bytes(columns, first * b->row_stride);
    int64_t rows = dg_min(depth, strip->part->depth - first);

    if (columns->strip_width == b->row_stride)
        return (dg_upcoming){data, 1, dg_weight_bytes(columns, rows * b->row_stride)};
    return (dg_upcoming){data, rows, dg_weight_bytes(columns, columns->strip_width),
                         dg_weight_bytes(columns, b->row_stride)};
}

/* Where a worker's own run starts, when the pool shares out `count` tasks. */
static int64_t first_share(const struct run *run, int64_t count, int worker)
{
    return count * worker / run->n_workers;
}

/* Where this worker will start in the next job's weight, if that is shared out like this one: at
 * its first panel if each worker has rows of its own, and else as far in as it started here. */
static dg_upcoming start_of_next_weight(const struct run *run, int worker)
{
    const dg_matmul_plan *plan = &run->plan;
    const dg_tensor *weight = plan->job->next_weight;
    const dg_layout_axis *outer = weight->packed->axes;

    int64_t n_panels = outer[0].extent > 1 ? outer[0].extent : outer[1].extent;
    int64_t panel_bytes = (int64_t)dg_layout_bytes(weight->packed) / n_panels;
    int64_t bytes =
        dg_weight_bytes(plan->columns, run->workers[worker].blocking.depth * plan->strip_width);
    int64_t n_bands = dg_ceil_div(plan->job->parts->rows, plan->band_rows);
    int64_t panel = first_share(run, n_panels * n_bands, worker) % n_panels;
    return (dg_upcoming){(const char *)weight->data + panel * panel_bytes, 1,
                         dg_min(bytes, panel_bytes)};
}

/* ---- One strip ---- */

static void multiply_block(const dg_worker *worker, const dg_columns *columns,
                           const dg_matmul_block *block)
{
    const dg_weight_format *format = columns->format;

    if (format->multiply && (!format->widen || format->suits(block))) {
        format->multiply(block);
        return;
    }

    dg_matmul_block widened = *block;
    widened.first = 0;
    widened.b = (dg_matrix){worker->widened, format->row_dtype, columns->strip_width, 1};
    format->widen(block, worker->widened, columns->strip_width);
    worker->plan->wide_format->multiply(&widened);
}

static void start_band(dg_worker *worker, const dg_strip *strip)
{
    const dg_strip *last = &worker->band;

    if (last->part != strip->part || last->row != strip->row)
        dg_provide_rows(worker, strip);
    if (!last->part || last->columns != strip->columns || last->rows != strip->rows ||
        last->part->depth != strip->part->depth)
        worker->blocking = dg_blocking_of(worker->plan, strip);
    worker->band = *strip;
}

/* `afterwards` is what this thread is likely to read next. */
static void compute_strip(dg_worker *worker, const dg_strip *strip, const dg_matrix *stored,
                          dg_upcoming afterwards)
{
    const int64_t depth = strip->part->depth;
    const dg_blocking blocking = worker->blocking;
    const bool may_overflow = dg_has_mx_scales(&worker->plan->job->a);
    dg_matmul_block block = {.rows = strip->rows,
                             .columns = strip->width,
                             .whole_depth = depth,
                             .b = *stored,
                             .results_are_far = worker->plan->results_are_far};

    dg_provide_panel(worker, strip, &block);

    const dg_finish *finish = dg_begin_strip(worker, strip, &block);
    do { /* once even if there is no depth, to write the zeros */
        block.depth = dg_min(blocking.depth, depth - block.first);
        dg_point_at_rows(worker, &block);

        int64_t end = block.first + block.depth;
        if (blocking.lead) {
            block.upcoming = depths_of(strip, stored, block.first, block.depth);
            block.upcoming.data = (const void *)((uintptr_t)block.upcoming.data + blocking.lead);
        } else {
            block.upcoming =
                end < depth ? depths_of(strip, stored, end, blocking.depth) : afterwards;
        }
        block.upcoming.in_streams = blocking.in_streams;
        block.finish = end < depth || may_overflow ? NULL : finish;
        multiply_block(worker, strip->columns, &block);
        block.first = end;
        block.accumulate = true;
    } while (block.first < depth);
    if (may_overflow) {
        dg_mend_overflows(worker, strip, &block);
        block.finish = finish;
        if (finish)
            worker->plan->kernels->matmul->finish_rows(&block, 0, block.rows);
    }
    dg_end_strip(worker, strip);
}

static int64_t reserve(dg_worker *worker, const dg_matmul_plan *plan, void *memory)
{
    dg_carver carver = {memory};

    worker->plan = plan;
    worker->band.part = NULL;
    dg_reserve_rows(worker, &carver);
    dg_reserve_panels(worker, &carver);
    dg_reserve_sums(worker, &carver);
    return carver.used;
}

/* A worker sets itself up, so that its state is in its own cache. It asks for the caller's
 * description all at once: line by line, each would wait for the other core. */
static dg_worker *enter(const struct run *run, int worker)
{
    dg_worker *own = &run->workers[worker];

    if (own->plan)
        return own;
    for (size_t at = 0; worker > 0 && at < sizeof(dg_matmul); at += DG_CACHE_LINE)
        __builtin_prefetch((const char *)run->plan.job + at);
    reserve(own, &run->plan, run->memory + worker * run->bytes);
    return own;
}

static bool are_equal(dg_cursor a, dg_cursor b)
{
    return a.part == b.part && a.band == b.band && a.index == b.index;
}

static void run_task(void *context, int64_t number, int worker)
{
    const struct run *run = context;
    const dg_matmul_plan *plan = &run->plan;
    dg_worker *own = enter(run, worker);
    const dg_task task = dg_task_at(plan, number);
    bool ends_own_run = number + 1 == first_share(run, plan->n_tasks, worker + 1);
    dg_cursor cursor = task.begin;
    dg_strip strip = dg_strip_at(plan, cursor);
    dg_matrix stored = dg_stored_panel(&strip);

    while (!are_equal(cursor, task.end) && !dg_watch_has_stopped(run->watch, worker)) {
        dg_advance(plan, &task, &cursor);
        start_band(own, &strip);

        dg_strip next = dg_strip_at(plan, cursor);
        dg_matrix next_stored = dg_stored_panel(&next);
        bool ends_job = ends_own_run && are_equal(cursor, task.end) && plan->job->next_weight;
        compute_strip(own, &strip, &stored,
                      ends_job ? start_of_next_weight(run, worker)
                               : depths_of(&next, &next_stored, 0, own->blocking.depth));
        strip = next;
        stored = next_stored;
    }
}

/* ---- A job ---- */

bool dg_matmul_run(const dg_machine *machine, const dg_matmul *job)
{
    struct run run = {.watch = machine->team.watch};

    if (dg_is_small(machine->kernels, job)) {
        dg_run_small(machine, job);
        return true;
    }
    if (!dg_plan_matmul(&run.plan, machine, job) || !dg_round_shared_lines(&run.plan, machine))
        return false;
    run.n_workers = dg_min(machine->team.size, run.plan.n_tasks);
    run.workers = dg_scratch_take(machine->scratch, (size_t)run.n_workers * sizeof *run.workers);
    if (!run.workers)
        return false;

    run.bytes = reserve(run.workers, &run.plan, NULL);
    run.memory = dg_scratch_take(machine->scratch, (size_t)(run.n_workers * run.bytes));
    if (!run.memory)
        return false;
    for (int64_t i = 0; i < run.n_workers; i++)
        run.workers[i].plan = NULL;
    dg_parallel_for(&machine->team, run.plan.n_tasks, run_task, &run);
    return true;
}

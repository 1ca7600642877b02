/* Computes the strips of a plan, each in blocks of depth. */
#include "kernels/matmul/gemm_plan.h"

#include "base/watch.h"

#include <stdalign.h>

/* A worker's buffers, for the operands that the kernel can't use in place. */
struct workspace {
    alignas(DG_CACHE_LINE) float *a; /* a band */
    const void *a_source;            /* where that band came from */
    float *b;                        /* a block */
    float *c;                        /* a strip that is still to be rounded, or that is a gate */
};

struct job {
    dg_gemm_plan plan;
    int64_t widened_a_stride;
    int64_t n_tasks, n_workers;
    struct workspace *workspaces;
};

/* ---- One block ---- */

static void provide_a(const struct job *job, const dg_gemm_strip *strip, struct workspace *space,
                      dg_gemm_block *block)
{
    if (!space->a) {
        block->a = strip->a.data;
        block->a_stride = strip->a.row_stride;
        return;
    }
    if (space->a_source != strip->a.data)
        job->plan.kernels->widen(&strip->a, strip->rows, job->plan.left.k, space->a,
                                 job->widened_a_stride);
    space->a_source = strip->a.data;
    block->a = space->a;
    block->a_stride = job->widened_a_stride;
}

/* Plain rows of b are copied too if they will be read again: far apart, they evict each other. */
static bool reads_b_in_place(const dg_gemm_plan *plan, const dg_gemm_strip *strip)
{
    if (strip->b.dtype != DG_FLOAT32)
        return false;
    if (strip->part->gemm->b_is_packed)
        return true;
    return strip->b.column_stride == 1 && strip->columns % plan->kernels->lanes == 0 &&
           (strip->rows <= plan->kernels->tile_rows || strip->part->n_strips == 1);
}

/* Each tile widens b anew, which costs less than a copy while the tiles are few. */
static bool widens_b_in_registers(const dg_gemm_plan *plan, const dg_gemm_strip *strip)
{
    return strip->b.dtype != DG_FLOAT32 && strip->part->gemm->b_is_packed &&
           strip->columns == plan->kernels->panel_width &&
           strip->rows <= (int64_t)4 * plan->kernels->tile_rows;
}

static void multiply_block(const dg_gemm_plan *plan, const dg_gemm_strip *strip, int64_t first_step,
                           const struct workspace *space, dg_gemm_block *block)
{
    dg_matrix b = dg_matrix_skip(strip->b, first_step * strip->b.row_stride);

    if (widens_b_in_registers(plan, strip)) {
        plan->kernels->multiply_narrow(block, &b);
        return;
    }
    if (reads_b_in_place(plan, strip)) {
        block->b = b.data;
        block->b_stride = b.row_stride;
    } else {
        plan->kernels->widen(&b, block->depth, strip->columns, space->b, plan->strip_width);
        block->b = space->b;
        block->b_stride = plan->strip_width;
    }
    plan->kernels->multiply(block);
}

/* The strip's block of b from `first_step` on, if it can be prefetched. */
static dg_upcoming block_of_b(const dg_gemm_plan *plan, const dg_gemm_strip *strip,
                              int64_t first_step)
{
    if (!strip->part || strip->b.column_stride != 1)
        return (dg_upcoming){0};

    int64_t element_bytes = dg_element_bytes(strip->b.dtype);
    return (dg_upcoming){
        .data = dg_matrix_skip(strip->b, first_step * strip->b.row_stride).data,
        .rows = dg_min(plan->block_depth, plan->left.k - first_step),
        .row_bytes = strip->part->strip_width * element_bytes,
        .pitch = strip->b.row_stride * element_bytes,
    };
}

/* ---- One strip ---- */

/* False if there is nothing to do. */
static bool epilogue_of(const dg_gemm_plan *plan, const dg_gemm_strip *strip,
                        const struct workspace *space, dg_epilogue *epilogue)
{
    *epilogue = dg_epilogue_from(&strip->part->gemm->epilogue, strip->c_row, strip->c_column);
    if (plan->is_gated && strip->part != plan->parts) {
        epilogue->gate = space->c;
        epilogue->gate_stride = plan->strip_width;
    }
    return epilogue->alpha != 1 || epilogue->bias || epilogue->residual || epilogue->gate ||
           epilogue->activation != DG_ACTIVATION_NONE;
}

/* `afterwards` is what this thread is likely to read next. */
static void compute_strip(const struct job *job, const dg_gemm_strip *strip, dg_upcoming afterwards,
                          struct workspace *space)
{
    const dg_gemm_plan *plan = &job->plan;
    const dg_gemm *gemm = strip->part->gemm;
    bool is_rounded = gemm->dtype != DG_FLOAT32;
    bool is_kept = is_rounded || (plan->is_gated && strip->part == plan->parts);
    int64_t c_offset = strip->c_row * gemm->n + strip->c_column;
    dg_epilogue epilogue;
    bool has_epilogue = epilogue_of(plan, strip, space, &epilogue);
    dg_gemm_block block = {
        .rows = strip->rows,
        .columns = strip->columns,
        .c = is_kept ? space->c : (float *)gemm->c + c_offset,
        .c_stride = is_kept ? plan->strip_width : gemm->n,
    };

    provide_a(job, strip, space, &block);
    int64_t step = 0;
    do { /* once even if k is 0, to write the zeros */
        int64_t end = dg_min(step + plan->block_depth, gemm->k);
        block.depth = end - step;
        block.upcoming = end < gemm->k ? block_of_b(plan, strip, end) : afterwards;
        block.epilogue = has_epilogue && end == gemm->k ? &epilogue : NULL;
        multiply_block(plan, strip, step, space, &block);
        block.a += block.depth;
        block.accumulate = true;
        step = end;
    } while (step < gemm->k);

    for (int64_t row = 0; is_rounded && row < strip->rows; row++)
        plan->kernels->narrow(space->c + row * block.c_stride, strip->columns, gemm->dtype,
                              (uint16_t *)gemm->c + c_offset + row * gemm->n);
}

/* Where a worker's own run starts, when the pool shares out `count` tasks. */
static int64_t first_share(const struct job *job, int64_t count, int worker)
{
    return count * worker / job->n_workers;
}

/* Where this worker will start in the next product's weight, if that is shared out like this one:
 * at its first panel if each worker has rows of its own, and else as far in as it started here. */
static dg_upcoming block_of_next_weight(const struct job *job, int worker)
{
    const dg_gemm_plan *plan = &job->plan;
    const dg_tensor *weight = plan->left.next_weight;
    if (!weight)
        return (dg_upcoming){0};

    int64_t n_panels = weight->packed->axes[0].extent;
    int64_t panel_bytes = (int64_t)dg_layout_bytes(weight->packed) / n_panels;
    int64_t panel = first_share(job, n_panels * plan->n_bands, worker) % n_panels;
    int64_t block_bytes = plan->block_depth * plan->strip_width * (int64_t)sizeof(float);
    return (dg_upcoming){(const char *)weight->data + panel * panel_bytes, 1,
                         dg_min(block_bytes, panel_bytes)};
}

static void run_task(void *context, int64_t task, int worker)
{
    const struct job *job = context;
    const dg_gemm_plan *plan = &job->plan;
    int64_t index = task * plan->strips_per_task;
    int64_t end = dg_min(index + plan->strips_per_task, plan->n_strips);
    dg_gemm_strip strip = dg_gemm_strip_at(plan, index);
    bool ends_own_run = task + 1 == first_share(job, job->n_tasks, worker + 1);

    while (index++ < end) {
        dg_gemm_strip next = dg_gemm_strip_at(plan, index);
        dg_upcoming afterwards = ends_own_run && index == end ? block_of_next_weight(job, worker)
                                                              : block_of_b(plan, &next, 0);
        compute_strip(job, &strip, afterwards, &job->workspaces[worker]);
        strip = next;
    }
}

/* ---- A job ---- */

static bool take_floats(dg_scratch *scratch, int64_t count, float **buffer)
{
    *buffer = dg_scratch_take(scratch, (size_t)count * sizeof(float));
    return *buffer != NULL;
}

static bool take_workspace(const struct job *job, dg_scratch *scratch, struct workspace *space)
{
    const dg_gemm_plan *plan = &job->plan;
    bool is_narrow = plan->left.dtype != DG_FLOAT32;
    bool copies_a = is_narrow || plan->left.a_is_transposed;
    bool copies_b = false;
    bool keeps_c = is_narrow || plan->is_gated;

    for (int i = 0; i < plan->n_parts; i++)
        copies_b |= plan->parts[i].b_dtype != DG_FLOAT32 || !plan->parts[i].gemm->b_is_packed;

    *space = (struct workspace){0};
    if (copies_a && !take_floats(scratch, plan->band_rows * job->widened_a_stride, &space->a))
        return false;
    if (copies_b && !take_floats(scratch, plan->block_depth * plan->strip_width, &space->b))
        return false;
    return !keeps_c || take_floats(scratch, plan->band_rows * plan->strip_width, &space->c);
}

static bool run_job(const dg_machine *machine, const dg_gemm *gemms, int count, bool is_gated)
{
    struct job job;
    dg_gemm_make_plan(&job.plan, machine, gemms, count, is_gated);
    job.widened_a_stride = dg_round_up(gemms->k, job.plan.kernels->lanes);

    job.n_tasks = dg_ceil_div(job.plan.n_strips, job.plan.strips_per_task);
    job.n_workers = dg_min(machine->team.size, job.n_tasks);
    job.workspaces =
        dg_scratch_take(machine->scratch, (size_t)job.n_workers * sizeof *job.workspaces);
    if (!job.workspaces)
        return false;
    for (int64_t i = 0; i < job.n_workers; i++) {
        if (!take_workspace(&job, machine->scratch, &job.workspaces[i]))
            return false;
    }
    dg_parallel_until_stopped(&machine->team, job.n_tasks, run_task, &job);
    return true;
}

bool dg_gemm_run(const dg_machine *machine, const dg_gemm *gemm)
{
    return run_job(machine, gemm, 1, false);
}

bool dg_gemm_run_merged(const dg_machine *machine, const dg_gemm *gemms, int count)
{
    return run_job(machine, gemms, count, false);
}

bool dg_gemm_run_gated(const dg_machine *machine, const dg_gemm pair[2])
{
    return run_job(machine, pair, 2, true);
}

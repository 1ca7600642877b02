/* The tuned path works in blocks. An operand that is broadcast, or of another dtype than the
 * kernel's, is laid out in a small buffer first, so one kernel serves every shape and width. */
#include "kernels/elementwise/elementwise.h"

#include "kernels/move/convert.h"
#include "kernels/walk.h"
#include "tensor/element.h"

enum {
    OUTPUT = DG_MAX_ARGUMENTS, /* its place in a walk */
    BLOCK = 1024,
    SHORT_ROW = 64,      /* shorter rows share a block */
    KERNEL_GRAIN = 8192, /* elements that are worth another thread */
    PLAIN_GRAIN = 1024,
};

static bool is_real(const dg_elementwise *job)
{
    for (int i = 0; i < job->n_inputs; i++) {
        if (dg_dtype_in(job->in[i]->type.dtype, DG_TYPES_FLOAT))
            return true;
    }
    return false;
}

static dg_dtype last_dtype(const dg_elementwise *job)
{
    return job->in[job->n_inputs - 1]->type.dtype;
}

static int64_t apply_to_integers(const dg_formula *formula, bool is_uint64, int64_t x, int64_t y,
                                 int64_t z)
{
    dg_integers arguments = {x, y, z, formula->alpha, formula->beta, is_uint64};
    return dg_apply_to_integers(formula->function, &arguments);
}

static dg_walk walk_of(const dg_elementwise *job)
{
    dg_walk walk = dg_walk_over(&job->out->type);

    for (int i = 0; i < job->n_inputs; i++)
        dg_walk_set_dense(&walk, i, &job->in[i]->type);
    dg_walk_set_dense(&walk, OUTPUT, &job->out->type);
    dg_walk_simplify(&walk);
    return walk;
}

/* ---- The reference path ---- */

static void compute_element(const dg_elementwise *job, const int64_t *offsets)
{
    const dg_tensor *out = job->out;

    if (is_real(job)) {
        double v[DG_MAX_ARGUMENTS] = {0};
        for (int i = 0; i < job->n_inputs; i++)
            v[i] = dg_load_double(job->in[i]->type.dtype, job->in[i]->data, offsets[i]);
        dg_store_double(out->type.dtype, out->data, offsets[OUTPUT],
                        dg_apply_formula(&job->formula, v[0], v[1], v[2]));
    } else {
        int64_t v[DG_MAX_ARGUMENTS] = {0};
        for (int i = 0; i < job->n_inputs; i++)
            v[i] = dg_load_int(job->in[i]->type.dtype, job->in[i]->data, offsets[i]);
        dg_store_int(
            out->type.dtype, out->data, offsets[OUTPUT],
            apply_to_integers(&job->formula, last_dtype(job) == DG_UINT64, v[0], v[1], v[2]));
    }
}

void dg_elementwise_reference(const dg_elementwise *job)
{
    dg_walk walk = walk_of(job);
    int64_t count = dg_walk_count(&walk);

    for (int64_t i = 0; i < count; i++) {
        int64_t offsets[DG_WALK_OPERANDS];
        dg_walk_offsets(&walk, i, offsets);
        compute_element(job, offsets);
    }
}

/* ---- Choosing a kernel ---- */

static void plain_reals(const dg_block *block)
{
    const double *x = block->in[0], *y = block->in[1], *z = block->in[2];
    double *out = block->out;

    for (int64_t i = 0; i < block->count; i++)
        out[i] = dg_apply_formula(block->formula, x[i], y ? y[i] : 0, z ? z[i] : 0);
}

static void plain_whole_numbers(const dg_block *block, bool is_uint64)
{
    const int64_t *x = block->in[0], *y = block->in[1], *z = block->in[2];
    int64_t *out = block->out;

    for (int64_t i = 0; i < block->count; i++)
        out[i] = apply_to_integers(block->formula, is_uint64, x[i], y ? y[i] : 0, z ? z[i] : 0);
}

static void plain_integers(const dg_block *block)
{
    plain_whole_numbers(block, false);
}

static void plain_uint64(const dg_block *block)
{
    plain_whole_numbers(block, true);
}

struct kernel {
    dg_block_fn *run;
    dg_dtype numbers, bools; /* the dtypes in which it takes and gives them */
    int64_t grain;
};

static struct kernel choose_kernel(const dg_elementwise_kernels *kernels, const dg_elementwise *job)
{
    dg_function function = job->formula.function;
    dg_dtype dtype = last_dtype(job);
    bool real = is_real(job);

    if (dg_dtype_in(dtype, DG_TYPES_HALF | DG_TYPE(DG_FLOAT32)) &&
        (function != DG_FN_POW || job->in[0]->type.dtype == dtype) && kernels->float32[function])
        return (struct kernel){kernels->float32[function], DG_FLOAT32, DG_BOOL, KERNEL_GRAIN};
    if (dtype == DG_FLOAT64 && kernels->float64[function])
        return (struct kernel){kernels->float64[function], DG_FLOAT64, DG_BOOL, KERNEL_GRAIN};
    if (dtype == DG_BOOL && kernels->boolean[function])
        return (struct kernel){kernels->boolean[function], DG_BOOL, DG_BOOL, KERNEL_GRAIN};
    if (!real && dtype != DG_BOOL && dtype != DG_UINT64 && kernels->int64[function])
        return (struct kernel){kernels->int64[function], DG_INT64, DG_BOOL, KERNEL_GRAIN};
    if (real)
        return (struct kernel){plain_reals, DG_FLOAT64, DG_FLOAT64, PLAIN_GRAIN};
    return (struct kernel){dtype == DG_UINT64 ? plain_uint64 : plain_integers, DG_INT64, DG_INT64,
                           PLAIN_GRAIN};
}

/* ---- Cutting the work into blocks ---- */

/* How the elements of a block lie in an operand. */
enum pattern { CONSECUTIVE, REPEATED, SCATTERED };

struct operand {
    char *data;
    dg_dtype stored, computed;
    size_t stored_size, computed_size;
    enum pattern pattern;
    uint16_t picks[BLOCK]; /* if SCATTERED: each element's offset from the block's first */
};

/* A tile is the last axes of the walk, as far as they are short. A block is a run of tiles. */
struct plan {
    const dg_kernels *kernels;
    const dg_elementwise *job;
    struct kernel kernel;
    dg_walk tiles;
    int64_t tile_size, tiles_per_block;
    struct operand operands[DG_WALK_OPERANDS];
};

static void cut_into_tiles(struct plan *plan, const dg_walk *walk)
{
    int last = walk->rank - 1;

    plan->tile_size = 1;
    while (last > 0 && plan->tile_size * walk->axes[last].extent < SHORT_ROW)
        plan->tile_size *= walk->axes[last--].extent;
    plan->tiles = *walk;
    plan->tiles.rank = last + 1;
    plan->tiles_per_block = dg_min(walk->axes[last].extent, BLOCK / plan->tile_size);
}

/* Each axis of a block repeats the picks of the axes inside it, at its own stride. */
static void list_picks(uint16_t *picks, int64_t count, const dg_walk *walk, int index)
{
    int64_t listed = 1;

    picks[0] = 0;
    for (int axis = walk->rank - 1; listed < count; axis--) {
        int64_t period = listed;
        int64_t end = dg_min(count, period * walk->axes[axis].extent);
        for (; listed < end; listed++)
            picks[listed] = (uint16_t)(picks[listed - period] + walk->axes[axis].strides[index]);
    }
}

static void plan_operand(struct plan *plan, const dg_walk *walk, int index, const dg_tensor *tensor)
{
    struct operand *operand = &plan->operands[index];
    int64_t count = plan->tiles_per_block * plan->tile_size;
    int64_t last[DG_WALK_OPERANDS];

    operand->data = tensor->data;
    operand->stored = tensor->type.dtype;
    operand->computed = operand->stored == DG_BOOL ? plan->kernel.bools : plan->kernel.numbers;
    operand->stored_size = dg_dtype_bytes(operand->stored, 1);
    operand->computed_size = dg_dtype_bytes(operand->computed, 1);

    dg_walk_offsets(walk, count - 1, last);
    if (last[index] == count - 1) {
        operand->pattern = CONSECUTIVE;
    } else if (last[index] == 0) {
        operand->pattern = REPEATED;
    } else {
        operand->pattern = SCATTERED;
        list_picks(operand->picks, count, walk, index);
    }
}

/* ---- Running blocks ---- */

struct buffer {
    _Alignas(DG_CACHE_LINE) char bytes[BLOCK * sizeof(int64_t)];
    int64_t offset, count; /* of the input that it holds: a scalar or a row is laid out once */
};

struct task {
    const struct plan *plan;
    struct buffer in[DG_MAX_ARGUMENTS];
    struct buffer spare; /* for an input between its conversion and its spreading, or the output */
};

static const void *fetch(struct task *task, int index, int64_t offset, int64_t count)
{
    const dg_kernels *kernels = task->plan->kernels;
    const struct operand *operand = &task->plan->operands[index];
    const void *source = operand->data + offset * operand->stored_size;
    struct buffer *buffer = &task->in[index];

    if (operand->pattern == CONSECUTIVE && operand->stored == operand->computed)
        return source;
    if (buffer->offset == offset && buffer->count >= count)
        return buffer->bytes;
    buffer->offset = offset;
    buffer->count = count;

    if (operand->pattern == CONSECUTIVE) {
        dg_convert(kernels, operand->stored, source, operand->computed, buffer->bytes, count);
        return buffer->bytes;
    }

    const uint16_t *picks = operand->pattern == SCATTERED ? operand->picks : NULL;
    if (operand->stored != operand->computed) {
        int64_t span = picks ? picks[count - 1] + 1 : 1;
        dg_convert(kernels, operand->stored, source, operand->computed, task->spare.bytes, span);
        source = task->spare.bytes;
    }
    kernels->elementwise->spread(operand->computed_size, source, picks, buffer->bytes, count);
    return buffer->bytes;
}

static void run_tiles(void *context, const int64_t *offsets, int64_t n_tiles, int worker)
{
    struct task *task = context;
    const struct plan *plan = task->plan;
    const struct operand *out = &plan->operands[OUTPUT];
    const int64_t *strides = plan->tiles.axes[plan->tiles.rank - 1].strides;
    (void)worker;

    for (int64_t tile = 0; tile < n_tiles; tile += plan->tiles_per_block) {
        char *result = out->data + (offsets[OUTPUT] + tile * strides[OUTPUT]) * out->stored_size;
        dg_block block = {
            .formula = &plan->job->formula,
            .rows = 1,
            .out = out->stored == out->computed ? result : task->spare.bytes,
            .count = dg_min(plan->tiles_per_block, n_tiles - tile) * plan->tile_size,
        };

        for (int i = 0; i < plan->job->n_inputs; i++)
            block.in[i] = fetch(task, i, offsets[i] + tile * strides[i], block.count);
        plan->kernel.run(&block);
        if (block.out != result)
            dg_convert(plan->kernels, out->computed, block.out, out->stored, result, block.count);
    }
}

static void run_range(void *context, int64_t begin, int64_t end, int worker)
{
    struct task task; /* too large to zero */

    task.plan = context;
    for (int i = 0; i < DG_MAX_ARGUMENTS; i++)
        task.in[i].offset = -1;
    dg_walk_range(&task.plan->tiles, begin, end, run_tiles, &task, worker);
}

void dg_elementwise_tuned(const dg_machine *machine, const dg_elementwise *job)
{
    dg_walk walk = walk_of(job);
    struct plan plan; /* too large to zero */

    plan.kernels = machine->kernels;
    plan.job = job;
    plan.kernel = choose_kernel(machine->kernels->elementwise, job);
    cut_into_tiles(&plan, &walk);
    for (int i = 0; i < job->n_inputs; i++)
        plan_operand(&plan, &walk, i, job->in[i]);
    plan_operand(&plan, &walk, OUTPUT, job->out);

    dg_parallel_ranges(&machine->team, dg_walk_count(&plan.tiles),
                       plan.kernel.grain / plan.tile_size, run_range, &plan);
}

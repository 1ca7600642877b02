/* Carrying out the plan of kernels/elementwise/plan.h, on threads. */
#include "kernels/elementwise/plan.h"

#include "kernels/move/convert.h"

#include <string.h>

enum {
    TASK_COST = 16384,
    BRIEF_COST = 5 * TASK_COST, /* of a job that is not worth waking a thread for */
    UNIFORM_FLOATS = DG_CACHE_LINE / sizeof(float),
    LEAST_TASK = 2 * DG_MAX_CHAIN_TILE, /* elements */
};

/* ---- Broadcasting ---- */

/* `count` steps along this axis of the walk, with all the axes inside it. */
static void lay_out(const dg_chain_plan *plan, const dg_chain_input *input, int axis, int64_t count,
                    const char *from, char *to)
{
    const dg_walk_axis *axes = plan->tiles.axes;
    int64_t size = input->size, inner = 1, distinct = 1;
    bool moves = axes[axis].strides[input->operand] != 0;

    for (int i = axis + 1; i < plan->full_rank; i++) {
        inner *= axes[i].extent;
        distinct *= axes[i].strides[input->operand] ? axes[i].extent : 1;
    }

    if (moves && distinct == inner) {
        memcpy(to, from, (size_t)(count * inner * size));
    } else if (distinct == 1) {
        plan->kernels->elementwise->repeat(size, from, moves ? count : 1,
                                           moves ? inner : count * inner, to);
    } else if (moves) {
        for (int64_t i = 0; i < count; i++)
            lay_out(plan, input, axis + 1, axes[axis + 1].extent, from + i * distinct * size,
                    to + i * inner * size);
    } else {
        lay_out(plan, input, axis + 1, axes[axis + 1].extent, from, to);
        for (int64_t done = inner * size, all = count * done; done < all; done *= 2)
            memcpy(to + done, to, (size_t)dg_min(done, all - done));
    }
}

/* False if its place holds those tiles already. */
static bool fetch(dg_chain_worker *worker, int index, int64_t offset, int64_t n_tiles)
{
    const dg_chain_plan *plan = worker->plan;
    const dg_chain_input *input = &plan->inputs[index];
    const char *from = input->data + offset * input->size;

    if (worker->held_offsets[index] == offset && worker->held_counts[index] >= n_tiles)
        return false;
    worker->held_offsets[index] = offset;
    worker->held_counts[index] = n_tiles;

    if (!input->is_spread)
        worker->places[index] = (char *)from;
    else if (input->is_uniform || input->operand == DG_NO_OPERAND)
        plan->kernels->elementwise->repeat(
            input->size, from, 1, input->is_uniform ? UNIFORM_FLOATS : n_tiles * plan->tile_size,
            worker->places[index]);
    else
        lay_out(plan, input, plan->tiles.rank - 1, n_tiles, from, worker->places[index]);
    return true;
}

/* ---- Blocks ---- */

static void take_actions(const dg_chain_worker *worker, unsigned fetched, int64_t count)
{
    const dg_chain_plan *plan = worker->plan;
    char *const *places = worker->places;
    dg_block block = {.count = count, .rows = 1};

    for (const dg_chain_action *action = plan->actions; action < plan->actions + plan->n_actions;
         action++) {
        if (action->kernel) {
            block.formula = action->formula;
            block.out = places[action->out];
            for (int i = 0; i < DG_MAX_ARGUMENTS; i++) {
                int place = action->in[i];
                block.in[i] = i < action->n_in ? places[place] : NULL;
                block.is_uniform[i] = place < plan->n_inputs && plan->inputs[place].is_uniform;
            }
            action->kernel(&block);
        } else if (action->formula) {
            dg_recode(plan->kernels->quantize, action->formula, action->from, places[action->in[0]],
                      action->to, places[action->out], count);
        } else if (!action->lasts || fetched >> action->in[0] & 1) {
            dg_convert(plan->kernels, action->from, places[action->in[0]], action->to,
                       places[action->out], count);
        }
    }
}

static void compute_blocks(void *context, const int64_t *offsets, int64_t n_tiles, int thread)
{
    dg_chain_worker *worker = context;
    const dg_chain_plan *plan = worker->plan;
    const int64_t *strides = plan->tiles.axes[plan->tiles.rank - 1].strides;
    (void)thread;

    for (int64_t tile = 0; tile < n_tiles; tile += plan->tiles_per_block) {
        int64_t length = dg_min(plan->tiles_per_block, n_tiles - tile);
        unsigned fetched = 0;

        for (int i = 0; i < plan->n_inputs; i++) {
            int operand = plan->inputs[i].operand;
            int64_t offset =
                operand == DG_NO_OPERAND ? 0 : offsets[operand] + tile * strides[operand];
            fetched |= (unsigned)fetch(worker, i, offset, length) << i;
        }
        take_actions(worker, fetched, length * plan->tile_size);
        worker->places[DG_OUTPUT_PLACE] += length * plan->tile_size * plan->output_size;
    }
}

static void begin_chain(dg_chain_worker *worker, const dg_chain_plan *plan)
{
    int64_t block = plan->tiles_per_block * plan->tile_size;
    char *next = worker->arena;

    worker->plan = plan;
    for (int i = 0; i < plan->n_inputs; i++)
        worker->held_offsets[i] = -1;
    for (int place = 0; place < plan->n_places; place++) {
        worker->places[place] = next;
        if (plan->buffer_sizes[place])
            next += dg_round_up(block * plan->buffer_sizes[place], DG_CACHE_LINE) + DG_CACHE_LINE;
    }
}

/* Writes the results of tiles `begin` to `end - 1`, from `out` on. */
static void compute_tiles(dg_chain_worker *worker, int64_t begin, int64_t end, void *out)
{
    worker->places[DG_OUTPUT_PLACE] = out;
    dg_walk_range(&worker->plan->tiles, begin, end, compute_blocks, worker, 0);
}

/* ---- Pieces ---- */

void dg_begin_reading(dg_chain_reader *reader, const dg_chain_plan *plan)
{
    begin_chain(&reader->worker, plan);
    reader->held_tile = -1;
}

void dg_read_chain(dg_chain_reader *reader, int64_t first, int64_t count, float *out)
{
    int64_t size = reader->worker.plan->tile_size;

    for (int64_t done = 0, length; done < count; done += length) {
        int64_t tile = (first + done) / size, skipped = (first + done) % size;
        int64_t n_whole = skipped == 0 ? (count - done) / size : 0;

        if (n_whole > 0) {
            length = n_whole * size;
            compute_tiles(&reader->worker, tile, tile + n_whole, out + done);
            continue;
        }
        if (reader->held_tile != tile)
            compute_tiles(&reader->worker, tile, tile + 1, reader->tile);
        reader->held_tile = tile;
        length = dg_min(count - done, size - skipped);
        memcpy(out + done, reader->tile + skipped, (size_t)length * sizeof *out);
    }
}

/* ---- Jobs ---- */

struct shared {
    char *out;
    dg_chain_plan plan;
};

static void compute_range(void *context, int64_t begin, int64_t end, int thread)
{
    const struct shared *shared = context;
    const dg_chain_plan *plan = &shared->plan;
    dg_chain_worker worker; /* too large to zero */
    (void)thread;

    begin_chain(&worker, plan);
    compute_tiles(&worker, begin, end, shared->out + begin * plan->tile_size * plan->output_size);
}

void dg_chain_tuned(const dg_machine *machine, const dg_chain_job *job)
{
    struct shared shared; /* too large to zero */
    const dg_chain_plan *plan = &shared.plan;

    shared.out = job->out->data;
    dg_plan_chain(&shared.plan, machine->kernels, job);

    int64_t n_tiles = dg_walk_count(&plan->tiles);
    int64_t grain = dg_max(TASK_COST / plan->cost, LEAST_TASK) / plan->tile_size;
    int64_t most_tasks = n_tiles / grain;
    bool is_brief = n_tiles * plan->tile_size < BRIEF_COST / plan->cost;
    const dg_team *team = dg_team_for_job(&machine->team, is_brief);
    if (most_tasks < 2 || (is_brief && team->size == 1)) {
        compute_range(&shared, 0, n_tiles, 0);
        return;
    }
    /* Equal tasks, which start at whole cache lines where they can. */
    grain = dg_ceil_div(n_tiles, most_tasks & ~1);
    dg_parallel_ranges(team, n_tiles,
                       plan->tile_size == 1 ? dg_round_up(grain, DG_CACHE_LINE) : grain,
                       compute_range, &shared);
}

/* Only as much of `chain` is set as one step needs. */
static dg_chain_job as_chain(const dg_elementwise *job, dg_chain *chain)
{
    chain->n_steps = 0;
    dg_chain_append(chain,
                    &(dg_chain_step){job->formula, job->n_inputs, {0, 1, 2}, job->out->type.dtype});
    return (dg_chain_job){chain, job->n_inputs, job->in, job->out};
}

void dg_elementwise_reference(const dg_elementwise *job)
{
    dg_chain chain;
    dg_chain_job whole = as_chain(job, &chain);

    dg_chain_reference(&whole);
}

void dg_elementwise_tuned(const dg_machine *machine, const dg_elementwise *job)
{
    dg_chain chain;
    dg_chain_job whole = as_chain(job, &chain);

    dg_chain_tuned(machine, &whole);
}

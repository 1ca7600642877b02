/* Cuts a job into lanes, and takes each through its steps. */
#include "base/watch.h"
#include "kernels/matmul/blocking.h"
#include "kernels/move/convert.h"
#include "kernels/recurrent/lane.h"

enum {
    CHUNK_ROWS = 192,         /* of the input's product: ample for its weight, and still cached */
    LEAST_STREAMING_ROWS = 6, /* of a lane that reads its weight from beyond its own cache */
    LEAST_QUANTISED_ROWS = 4, /* of a lane that waits for the others after each step */
    LEAST_SHARED_COST = 1 << 22, /* of a job for which other threads are worth waking */
};

/* ---- Where a row's data lies ---- */

static int64_t length_of(const dg_recurrence *job, int64_t row)
{
    return job->lengths ? job->lengths[row] : job->n_steps;
}

static int64_t longest(const dg_recurrence *job, int64_t first_row, int64_t rows)
{
    int64_t most = 0;

    for (int64_t row = first_row; row < first_row + rows; row++)
        most = dg_max(most, length_of(job, row));
    return most;
}

/* Which element of its sequence a row takes at a step; -1 if it has ended. */
static int64_t time_of(const dg_lane *lane, int64_t row, int64_t step)
{
    const dg_recurrence *job = lane->job;
    int64_t length = length_of(job, row);

    if (step >= length)
        return -1;
    return job->is_reversed && lane->direction == job->n_directions - 1 ? length - 1 - step : step;
}

/* In an array that has `count` lines of `size` elements for each row of the batch. */
static void *line_of(const dg_recurrence *job, const void *array, int64_t row, int64_t number,
                     int64_t count, int64_t size)
{
    int64_t line = job->is_batch_first ? row * count + number : number * job->batch + row;
    return (char *)array + dg_dtype_bytes(job->dtype, line * size);
}

static void *given_state(const dg_lane *lane, const void *array, int64_t row)
{
    const dg_recurrence *job = lane->job;
    return line_of(job, array, row, lane->direction, job->n_directions, job->hidden_size);
}

static void *own_state(const dg_lane *lane, int state, int64_t row)
{
    return lane->states[state] + (row - lane->first_row) * lane->job->hidden_size * lane->size;
}

/* ---- A lane ---- */

/* NULL gives zeros. */
static void load(const dg_lane *lane, const void *from, void *to, int64_t count)
{
    if (from)
        dg_convert(lane->machine.kernels, lane->job->dtype, from, lane->dtype, to, count);
    else
        memset(to, 0, (size_t)(count * lane->size));
}

static void store_state(const dg_lane *lane, int state, int64_t row, void *to)
{
    dg_convert(lane->machine.kernels, lane->dtype, own_state(lane, state, row), lane->job->dtype,
               to, lane->job->hidden_size);
}

static void load_states(const dg_lane *lane)
{
    const dg_recurrence *job = lane->job;

    for (int state = 0; state < DG_N_STATES; state++) {
        const void *initial = job->initial[state];
        for (int64_t row = lane->first_row; row < lane->first_row + lane->rows; row++)
            load(lane, initial ? given_state(lane, initial, row) : NULL,
                 own_state(lane, state, row), job->hidden_size);
    }
}

static void project_chunk(dg_lane *lane)
{
    const dg_recurrence *job = lane->job;
    int64_t count = dg_min(lane->chunk_steps, lane->n_steps - lane->step) * lane->rows;

    for (int64_t i = 0; i < count; i++) {
        int64_t row = lane->first_row + i % lane->rows;
        int64_t time = time_of(lane, row, lane->step + i / lane->rows);

        load(lane, time < 0 ? NULL : line_of(job, job->x, row, time, job->n_steps, job->input_size),
             lane->x + i * job->input_size * lane->size, job->input_size);
    }
    dg_project_inputs(lane, count);
}

static void store_results(const dg_lane *lane, int64_t row)
{
    const dg_recurrence *job = lane->job;
    const int64_t time = time_of(lane, row, lane->step), ways = job->n_directions;

    if (time < 0) { /* it is still computed, and must not widen the range that is quantised */
        load(lane, NULL, own_state(lane, DG_HIDDEN_STATE, row), job->hidden_size);
        return;
    }
    if (job->y)
        store_state(lane, DG_HIDDEN_STATE, row,
                    line_of(job, job->y, row, time * ways + lane->direction, job->n_steps * ways,
                            job->hidden_size));
    for (int state = 0; lane->step + 1 == length_of(job, row) && state < DG_N_STATES; state++) {
        if (job->final[state])
            store_state(lane, state, row, given_state(lane, job->final[state], row));
    }
}

/* One range serves the whole batch, whose hidden state starts at the first of these lanes. */
static void choose_hidden_code(dg_lane *lanes, int64_t count)
{
    const dg_recurrence *job = lanes->job;
    dg_linear_code code = dg_dynamic_code(&lanes->machine.team, lanes->machine.kernels->quantize,
                                          (const float *)lanes->states[DG_HIDDEN_STATE],
                                          job->batch * job->hidden_size);

    for (int64_t i = 0; i < count; i++)
        lanes[i].hidden_code = code;
}

static void take_step(dg_lane *lane)
{
    int64_t in_chunk = lane->step % lane->chunk_steps;

    if (in_chunk == 0)
        project_chunk(lane);
    lane->inputs = lane->projected + in_chunk * lane->rows * lane->width * lane->size;
    dg_step_cell(lane);
    for (int64_t row = lane->first_row; row < lane->first_row + lane->rows; row++)
        store_results(lane, row);
    lane->step++;
}

static bool goes_on(const dg_lane *lane, dg_watch *watch, int worker)
{
    return lane->step < lane->n_steps && !lane->lacks_memory &&
           !(lane->step % lane->chunk_steps == 0 && dg_watch_has_stopped(watch, worker));
}

static void begin_lane(dg_lane *lane)
{
    dg_prepare_cell(lane);
    load_states(lane);
}

static void run_lane(dg_lane *lane, dg_watch *watch, int worker)
{
    begin_lane(lane);
    while (goes_on(lane, watch, worker)) {
        if (dg_is_quantised(lane->job))
            choose_hidden_code(lane, 1);
        take_step(lane);
    }
}

static bool reserve(dg_lane *lane, dg_scratch *scratch)
{
    const int64_t hidden = lane->job->hidden_size, chunk_rows = lane->chunk_steps * lane->rows;
    const struct {
        char **buffer;
        int64_t rows, columns;
    } buffers[] = {
        {&lane->x, chunk_rows, lane->job->input_size},
        {&lane->projected, chunk_rows, lane->width},
        {&lane->gates, lane->rows, lane->width},
        {&lane->states[DG_HIDDEN_STATE], lane->first_row == 0 ? lane->job->batch : lane->rows,
         hidden},
        {&lane->states[DG_CELL_STATE], lane->rows, hidden},
        {&lane->bias, 2, lane->width},
        {&lane->peepholes, 1, lane->width},
        {&lane->limits, 2, lane->width},
    };

    for (size_t i = 0; i < DG_COUNT(buffers); i++) {
        *buffers[i].buffer =
            dg_scratch_take(scratch, (size_t)(buffers[i].rows * buffers[i].columns * lane->size));
        if (!*buffers[i].buffer)
            return false;
    }
    return true;
}

/* ---- A job ---- */

struct plan {
    dg_team team;
    int64_t n_groups, n_lanes; /* a group is the rows of a lane */
    bool keeps_in_step;        /* the groups share the range of their quantised state */
    bool lanes_share_team;     /* they take turns, and cut each product among the threads */
    dg_lane *lanes;
};

static struct plan plan_lanes(const dg_machine *machine, const dg_recurrence *job)
{
    const int64_t width = dg_count_gates(job->cell) * job->hidden_size;
    const double cost = (double)dg_strip_cost(job->batch, 1, job->input_size + job->hidden_size) *
                        (double)width * (double)job->n_steps * job->n_directions;
    const bool is_cached = !dg_outgrows_cache(
        dg_this_core(),
        width * job->hidden_size * dg_dtype_bits(job->recurrent_weight.codes.dtype) / 32);
    struct plan plan = {machine->team};

    if (cost < LEAST_SHARED_COST)
        plan.team.size = 1;

    int64_t most_groups = dg_is_quantised(job)
                              ? (is_cached ? dg_max(job->batch / LEAST_QUANTISED_ROWS, 1) : 1)
                          : is_cached ? job->batch
                                      : dg_max(job->batch / LEAST_STREAMING_ROWS, 1);
    int64_t step = plan.team.size % job->n_directions == 0 ? job->n_directions : 1;
    plan.n_groups = dg_min(plan.team.size / step, most_groups);
    plan.n_lanes = plan.n_groups * job->n_directions;
    plan.lanes_share_team = plan.n_lanes == 1 || (!is_cached && 2 * plan.n_lanes <= plan.team.size);
    if (plan.lanes_share_team) {
        plan.n_groups = 1;
        plan.n_lanes = job->n_directions;
    }
    plan.keeps_in_step = dg_is_quantised(job) && plan.n_groups > 1;
    return plan;
}

static bool make_lanes(struct plan *plan, const dg_machine *machine, const dg_lane *common)
{
    const dg_recurrence *job = common->job;

    plan->lanes = dg_scratch_take(machine->scratch, (size_t)plan->n_lanes * sizeof(dg_lane));
    for (int64_t i = 0; plan->lanes && i < plan->n_lanes; i++) {
        dg_lane *lane = &plan->lanes[i];
        int64_t group = i % plan->n_groups;

        *lane = *common;
        lane->machine = (dg_machine){
            machine->kernels, plan->lanes_share_team ? plan->team : (dg_team){1}, &lane->scratch};
        lane->direction = (int)(i / plan->n_groups);
        lane->first_row = job->batch * group / plan->n_groups;
        lane->rows = job->batch * (group + 1) / plan->n_groups - lane->first_row;
        lane->n_steps = plan->keeps_in_step ? longest(job, 0, job->batch)
                                            : longest(job, lane->first_row, lane->rows);
        lane->chunk_steps = dg_min(dg_ceil_div(CHUNK_ROWS, lane->rows), lane->n_steps);
        if (!reserve(lane, machine->scratch))
            return false;
        if (plan->keeps_in_step)
            lane->states[DG_HIDDEN_STATE] =
                own_state(lane - group, DG_HIDDEN_STATE, lane->first_row);
    }
    return plan->lanes;
}

static void run_task(void *context, int64_t task, int worker)
{
    const struct plan *plan = context;
    run_lane(&plan->lanes[task], plan->team.watch, worker);
}

static void step_task(void *lanes, int64_t task, int worker)
{
    (void)worker;
    take_step((dg_lane *)lanes + task);
}

static void run_in_step(const struct plan *plan)
{
    for (int64_t i = 0; i < plan->n_lanes; i++)
        begin_lane(&plan->lanes[i]);
    while (goes_on(plan->lanes, plan->team.watch, 0)) {
        for (int64_t i = 0; i < plan->n_lanes; i += plan->n_groups)
            choose_hidden_code(&plan->lanes[i], plan->n_groups);
        dg_parallel_for(&plan->team, plan->n_lanes, step_task, plan->lanes);
        if (dg_watch_has_stopped(plan->team.watch, 0)) /* and so a task may have been left out */
            break;
    }
}

/* What no step will write. */
static void clear_results(const dg_recurrence *job)
{
    size_t bytes = dg_dtype_bytes(job->dtype, job->n_directions * job->batch * job->hidden_size);

    if (job->y && job->n_steps > 0)
        memset(job->y, 0, (size_t)job->n_steps * bytes);
    for (int state = 0; state < DG_N_STATES; state++) {
        if (job->final[state])
            memset(job->final[state], 0, bytes);
    }
}

static bool compute(const dg_machine *machine, const dg_recurrence *job, bool is_reference)
{
    struct plan plan = plan_lanes(machine, job);
    dg_lane common = {job, is_reference, .dtype = dg_state_dtype(job->dtype)};

    common.size = (int64_t)dg_dtype_bytes(common.dtype, 1);
    common.width = dg_count_gates(job->cell) * job->hidden_size;
    if (dg_is_quantised(job))
        common.x_code = dg_dynamic_code(&plan.team, machine->kernels->quantize, job->x,
                                        longest(job, 0, job->batch) * job->batch * job->input_size);
    if (!make_lanes(&plan, machine, &common))
        return false;
    if (job->lengths || job->n_steps == 0)
        clear_results(job);
    if (plan.keeps_in_step)
        run_in_step(&plan);
    else
        dg_parallel_for(plan.lanes_share_team ? &(dg_team){1} : &plan.team, plan.n_lanes, run_task,
                        &plan);

    bool lacks_memory = false;
    for (int64_t i = 0; i < plan.n_lanes; i++) {
        dg_scratch_free(&plan.lanes[i].scratch);
        lacks_memory |= plan.lanes[i].lacks_memory;
    }
    return !lacks_memory;
}

bool dg_recurrence_run(const dg_machine *machine, const dg_recurrence *job)
{
    return compute(machine, job, false);
}

bool dg_recurrence_reference(const dg_machine *machine, const dg_recurrence *job)
{
    return compute(machine, job, true);
}

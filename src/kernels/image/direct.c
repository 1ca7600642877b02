/* y is cut into *boxes* that stay in the cache until their epilogue. Within a box, the results that
 * have the same taps are listed as the rows of one block. */
#include "kernels/image/direct.h"

#include "kernels/image/alike.h"
#include "kernels/image/direct_epilogue.h"

#include <string.h>

enum {
    BOX_FLOATS = 16384,
    REVISITED_BOX_FLOATS = 4096,
    ROWS_PER_BLOCK = 24, /* fills the tiles of every kernel */
    MOST_BOX_ROWS = 4096,
    MIN_TERMS_PER_TASK = 1 << 17,
    TASKS_PER_THREAD = 4,
    IMAGES = 0, /* the batch is an axis too, before the window's */
    N_AXES = 1 + DG_WINDOW_RANK,
    LAST = N_AXES - 1,
};

struct plan {
    const dg_conv *conv;
    const dg_kernels *kernels;
    dg_conv_lanes lanes;
    dg_slide_fn *slide; /* or NULL */
    dg_alike_axis axes[N_AXES];
    int64_t x_units[N_AXES], y_units[N_AXES], w_units[N_AXES]; /* from a position to the next */
    bool has_gaps, taps_adjoin;
    dg_direct_block block; /* what all have in common */
    dg_epilogue rest;      /* that the kernel leaves */

    /* A *strip* is the columns of one block. A task takes a box through a *slice* of the strips. */
    int64_t group_columns, strip_width, strips_per_group, n_strips, n_slices;
    int64_t box[N_AXES], n_boxes[N_AXES];

    dg_direct_row *rows; /* lists for each worker */
    dg_segment *segments;
    int64_t most_rows, most_segments;
};

struct task {
    const struct plan *plan;
    int64_t begin[N_AXES], end[N_AXES];
    int64_t first_strip, end_strip, column, columns;
    dg_alike alike[N_AXES];
    dg_direct_row *rows;
    dg_segment *segments;
    dg_direct_block block;
};

dg_conv_lanes dg_choose_conv_lanes(const dg_kernels *kernels, const dg_filters *filters)
{
    enum { FILTERS_AT_ONCE = 4, COST_OF_ADDING_LANES = 6 };
    const int64_t lanes = kernels->direct->lanes, depth = filters->taps * filters->inputs;
    const int64_t segment = dg_max(filters->adjoining, 1);
    /* In multiply-adds of a vector, for one group. A lone filter waits for its loads. */
    int64_t by_inputs =
        (filters->outputs == 1 ? 2 : dg_round_up(filters->outputs, FILTERS_AT_ONCE)) *
        (depth / segment * dg_ceil_div(segment, lanes) + COST_OF_ADDING_LANES / 2);

    if (filters->inputs == 1 && filters->outputs == 1 && filters->groups > 1)
        return DG_LANES_OF_GROUPS;
    return filters->outputs < lanes && 4 * by_inputs < 3 * depth ? DG_LANES_OF_INPUTS
                                                                 : DG_LANES_OF_OUTPUTS;
}

/* ---- One block ---- */

/* The rows from this axis inwards. Returns the end of the list. */
static dg_direct_row *list_rows(const struct task *task, int axis, dg_direct_row row,
                                dg_direct_row *list)
{
    const struct plan *plan = task->plan;
    const dg_alike alike = task->alike[axis];
    const dg_direct_row step = {plan->axes[axis].source_per_result * plan->x_units[axis],
                                plan->axes[axis].result_step * plan->y_units[axis]};

    row.x += alike.source * plan->x_units[axis];
    row.y += alike.result * plan->y_units[axis];
    if (axis < LAST) {
        for (int64_t i = 0; i < alike.count; i++, row.x += step.x, row.y += step.y)
            list = list_rows(task, axis + 1, row, list);
        return list;
    }

    typedef int64_t pair __attribute__((vector_size(sizeof row)));
    pair next = {row.x, row.y};
#pragma GCC unroll 4
    for (int64_t i = 0; i < alike.count; i++, next += (pair){step.x, step.y})
        memcpy(list++, &next, sizeof next);
    return list;
}

static dg_segment *list_segments(const struct task *task, int axis, dg_segment segment,
                                 dg_segment *list)
{
    const struct plan *plan = task->plan;
    const dg_alike *alike = &task->alike[axis];
    int64_t count = axis == LAST && plan->taps_adjoin ? dg_min(alike->n_taps, 1) : alike->n_taps;

    segment.w += alike->tap * plan->w_units[axis];
    for (int64_t i = 0; i < count; i++) {
        if (axis == LAST)
            *list++ = segment;
        else
            list = list_segments(task, axis + 1, segment, list);
        segment.x += plan->axes[axis].source_per_tap * plan->x_units[axis];
        segment.w += plan->axes[axis].tap_step * plan->w_units[axis];
    }
    return list;
}

static int64_t first_column(const struct plan *plan, int64_t strip)
{
    return strip / plan->strips_per_group * plan->group_columns +
           strip % plan->strips_per_group * plan->strip_width;
}

static void point_at_columns(struct task *task, int64_t column, int64_t columns)
{
    const dg_epilogue *epilogue = &task->plan->block.epilogue;

    task->block.y = task->plan->conv->y + column;
    task->block.columns = columns;
    task->block.epilogue.bias = epilogue->bias ? epilogue->bias + column : NULL;
    task->block.epilogue.residual = epilogue->residual ? epilogue->residual + column : NULL;
}

/* A depthwise kernel takes any number of columns. */
static void multiply_depthwise(struct task *task)
{
    const struct plan *plan = task->plan;
    const dg_conv *conv = plan->conv;

    task->block.x = conv->x + task->column;
    task->block.w = conv->w + task->column;
    point_at_columns(task, task->column, task->columns);
    if (plan->slide)
        plan->slide(&task->block, &(dg_slide){&conv->window.axes[DG_WINDOW_LAST], task->begin[LAST],
                                              task->end[LAST] - task->begin[LAST]});
    else
        plan->kernels->direct->multiply[DG_LANES_OF_GROUPS](&task->block);
}

static void multiply_strips(struct task *task)
{
    const struct plan *plan = task->plan;
    const dg_filters *filters = &plan->conv->filters;
    int64_t group = task->first_strip / plan->strips_per_group;

    task->block.depth = filters->inputs * (plan->taps_adjoin ? task->alike[LAST].n_taps : 1);
    for (int64_t strip = task->first_strip, column = task->column; strip < task->end_strip;
         strip++) {
        int64_t left = (group + 1) * filters->outputs - column;

        task->block.x = plan->conv->x + group * filters->inputs * plan->block.x_stride;
        task->block.w = plan->conv->w + strip * filters->taps * filters->inputs * plan->strip_width;
        point_at_columns(task, column, dg_min(plan->strip_width, left));
        plan->kernels->direct->multiply[plan->lanes](&task->block);
        column += task->block.columns;
        group += left <= plan->strip_width;
    }
}

static void multiply_alike(struct task *task)
{
    dg_direct_row *end = list_rows(task, IMAGES, (dg_direct_row){0}, task->rows);

    for (int i = 0; i < DG_MOST_DIRECT_ROWS - 1; i++)
        end[i] = end[-1];
    task->block.n_rows = end - task->rows;
    task->block.n_segments =
        list_segments(task, IMAGES + 1, (dg_segment){0}, task->segments) - task->segments;
    (task->plan->lanes == DG_LANES_OF_GROUPS ? multiply_depthwise : multiply_strips)(task);
}

/* ---- One box ---- */

/* Goes through every choice of an entry for this axis and for those inside it. */
static void multiply_box(struct task *task, int axis)
{
    const dg_alike_axis *along = &task->plan->axes[axis];

    if (axis == LAST && task->plan->slide) {
        task->alike[LAST] = (dg_alike){task->begin[LAST], 1, .n_taps = 1};
        multiply_alike(task);
        return;
    }
    for (int64_t i = 0; i < along->count; i++) {
        task->alike[axis] =
            dg_alike_within(along, along->list[i], task->begin[axis], task->end[axis]);
        if (task->alike[axis].count > 0 && axis < LAST)
            multiply_box(task, axis + 1);
        else if (task->alike[axis].count > 0)
            multiply_alike(task);
    }
}

static void fill_with_bias(const float *bias, const dg_result_tile *tile)
{
    for (int64_t row = 0; row < tile->rows; row++) {
        for (int64_t column = 0; column < tile->columns; column++)
            tile->data[row * tile->stride + column] = bias ? bias[tile->column + column] : 0;
    }
}

/* A box's results follow each other in y. */
static void compute_box(struct task *task)
{
    const struct plan *plan = task->plan;
    dg_result_tile tile = {NULL, plan->y_units[LAST], 0, task->column, 1, task->columns};

    for (int axis = 0; axis < N_AXES; axis++) {
        tile.row = tile.row * plan->axes[axis].results + task->begin[axis];
        tile.rows *= task->end[axis] - task->begin[axis];
    }
    tile.data = plan->conv->y + tile.row * tile.stride + tile.column;
    if (plan->has_gaps)
        fill_with_bias(plan->block.epilogue.bias, &tile);
    multiply_box(task, IMAGES);
    if (dg_epilogue_has_steps(&plan->rest))
        dg_finish_results(plan->kernels, &plan->rest, tile);
}

static void run_tasks(void *context, int64_t begin, int64_t end, int worker)
{
    const struct plan *plan = context;
    struct task task = {plan, .rows = plan->rows + worker * plan->most_rows,
                        plan->segments + worker * plan->most_segments, plan->block};

    task.block.rows = task.rows;
    task.block.segments = task.segments;
    for (int64_t number = begin; number < end; number++) {
        int64_t box = number / plan->n_slices, slice = number % plan->n_slices;

        task.first_strip = plan->n_strips * slice / plan->n_slices;
        task.end_strip = plan->n_strips * (slice + 1) / plan->n_slices;
        task.column = first_column(plan, task.first_strip);
        task.columns = first_column(plan, task.end_strip) - task.column;
        for (int axis = LAST; axis >= 0; box /= plan->n_boxes[axis--]) {
            task.begin[axis] = box % plan->n_boxes[axis] * plan->box[axis];
            task.end[axis] = dg_min(task.begin[axis] + plan->box[axis], plan->axes[axis].results);
        }
        compute_box(&task);
    }
}

/* ---- Planning ---- */

static bool list_axes(struct plan *plan, dg_scratch *scratch)
{
    const dg_conv *conv = plan->conv;
    const int64_t images = conv->window.images;
    dg_window_axis axes[N_AXES] = {{images, images, 1, 1, 1}};

    for (int i = 1; i < N_AXES; i++) {
        axes[i] = conv->window.axes[i - 1];
        if (dg_axis_is_pointwise(&axes[i]) && dg_axis_is_pointwise(&axes[i - 1]) &&
            !conv->is_planar && !plan->slide) {
            axes[i].pixels = axes[i].places *= axes[i - 1].places;
            axes[i - 1] = DG_UNIT_AXIS;
        }
    }
    for (int i = 0; i < N_AXES; i++) {
        dg_alike *list = dg_scratch_take(
            scratch, (size_t)dg_most_alike(&axes[i], conv->filters.is_transposed) * sizeof *list);
        if (!list)
            return false;
        plan->axes[i] = dg_list_alike(&axes[i], conv->filters.is_transposed, list);
        plan->has_gaps |= plan->axes[i].has_gaps;
    }
    return true;
}

static void cut_columns(struct plan *plan)
{
    const dg_filters *filters = &plan->conv->filters;
    const bool is_depthwise = plan->lanes == DG_LANES_OF_GROUPS;

    plan->group_columns = is_depthwise ? filters->groups : filters->outputs;
    plan->strip_width =
        plan->lanes == DG_LANES_OF_INPUTS
            ? plan->group_columns
            : dg_panel_width(dg_filter_format(plan->kernels, DG_FLOAT32), plan->group_columns);
    plan->strips_per_group = dg_ceil_div(plan->group_columns, plan->strip_width);
    if (is_depthwise) /* the last strip is the wider one, since a slide needs a whole vector */
        plan->strips_per_group = dg_max(plan->group_columns / plan->strip_width, 1);
    plan->n_strips = plan->strips_per_group * (is_depthwise ? 1 : filters->groups);
}

static void measure_units(struct plan *plan)
{
    const dg_conv *conv = plan->conv;
    const dg_filters *filters = &conv->filters;
    const dg_alike_axis *last = &plan->axes[LAST];
    const int64_t tap_floats[] = {
        [DG_LANES_OF_OUTPUTS] = filters->inputs * plan->strip_width,
        [DG_LANES_OF_INPUTS] = filters->inputs,
        [DG_LANES_OF_GROUPS] = filters->groups,
    };
    const int64_t w_strides[] = {
        [DG_LANES_OF_OUTPUTS] = plan->strip_width,
        [DG_LANES_OF_INPUTS] = filters->taps * filters->inputs,
        [DG_LANES_OF_GROUPS] = filters->groups,
    };

    plan->block.w_stride = w_strides[plan->lanes];
    plan->x_units[LAST] = conv->is_planar ? 1 : filters->groups * filters->inputs;
    plan->y_units[LAST] = filters->groups * filters->outputs;
    plan->w_units[LAST] = tap_floats[plan->lanes];
    for (int axis = LAST; axis > 0; axis--) {
        plan->x_units[axis - 1] = plan->x_units[axis] * plan->axes[axis].sources;
        plan->y_units[axis - 1] = plan->y_units[axis] * plan->axes[axis].results;
        plan->w_units[axis - 1] = plan->w_units[axis] * plan->axes[axis].taps;
    }
    plan->block.x_stride = conv->is_planar ? plan->x_units[IMAGES] : 1;
    if (conv->is_planar)
        plan->x_units[IMAGES] *= filters->groups * filters->inputs;
    plan->taps_adjoin = filters->groups == 1 && !conv->is_planar && last->source_per_tap == 1 &&
                        last->tap_step == 1;
}

/* Enough results that the blocks at the edges of lines, and each phase's, fill their tiles. */
static int64_t choose_box_rows(const struct plan *plan, int64_t n_results, int threads)
{
    const dg_alike_axis *last = &plan->axes[LAST];
    int64_t n_blocks = n_results > last->results ? last->count : last->result_step;
    int64_t least = plan->slide ? DG_MOST_DIRECT_ROWS
                                : ROWS_PER_BLOCK * 2 * n_blocks * plan->axes[LAST - 1].result_step;
    int64_t floats = dg_epilogue_has_steps(&plan->rest) ? REVISITED_BOX_FLOATS : BOX_FLOATS;
    int64_t wanted = dg_min(floats / plan->y_units[LAST], n_results / threads / TASKS_PER_THREAD);

    return dg_min(dg_max(wanted, dg_min(least, MOST_BOX_ROWS)), n_results);
}

/* Returns the number of boxes. */
static int64_t cut_boxes(struct plan *plan, int64_t rows)
{
    int64_t n_boxes = 1;

    plan->most_rows = 1;
    for (int axis = LAST; axis >= 0; axis--) {
        const dg_alike_axis *along = &plan->axes[axis];
        int64_t unit = axis < LAST ? 1 : plan->slide ? DG_MOST_DIRECT_ROWS : ROWS_PER_BLOCK;
        int64_t n_even = dg_max(along->results / dg_max(rows, 1), 1);
        int64_t size = dg_ceil_div(along->results, n_even);

        if (size > along->result_step)
            size = dg_min(dg_round_up(size, unit * along->result_step), along->results);
        plan->box[axis] = size;
        plan->n_boxes[axis] = dg_ceil_div(along->results, size);
        plan->most_rows *= size;
        n_boxes *= plan->n_boxes[axis];
        rows = size < along->results ? 0 : rows / size;
    }
    return n_boxes;
}

static bool take_lists(struct plan *plan, const dg_machine *machine)
{
    const int64_t per_line = DG_CACHE_LINE / sizeof(dg_segment), workers = machine->team.size;

    plan->most_segments = 1;
    for (int axis = 0; axis < N_AXES; axis++)
        plan->most_segments *= dg_min(plan->axes[axis].taps, plan->axes[axis].sources);
    plan->most_segments = dg_round_up(plan->most_segments, per_line);
    plan->most_rows = dg_round_up(plan->most_rows + DG_MOST_DIRECT_ROWS, per_line);
    plan->rows =
        dg_scratch_take(machine->scratch, (size_t)(workers * plan->most_rows) * sizeof *plan->rows);
    plan->segments = dg_scratch_take(machine->scratch, (size_t)(workers * plan->most_segments) *
                                                           sizeof *plan->segments);
    return plan->rows && plan->segments;
}

bool dg_direct_run(const dg_machine *machine, const dg_conv *conv)
{
    const dg_filters *filters = &conv->filters;
    const int threads = machine->team.size;
    struct plan plan = {conv, machine->kernels, dg_choose_conv_lanes(machine->kernels, filters)};

    if (plan.lanes == DG_LANES_OF_GROUPS && !filters->is_transposed)
        plan.slide =
            plan.kernels->direct->find_slide(&conv->window.axes[DG_WINDOW_LAST], filters->groups);
    if (!list_axes(&plan, machine->scratch))
        return false;
    cut_columns(&plan);
    measure_units(&plan);
    plan.rest = dg_split_epilogue(&conv->epilogue,
                                  plan.has_gaps || plan.lanes == DG_LANES_OF_INPUTS, &plan.block);

    int64_t n_results = plan.axes[IMAGES].results * plan.y_units[IMAGES] / plan.y_units[LAST];
    int64_t n_boxes = cut_boxes(&plan, choose_box_rows(&plan, n_results, threads));
    double box_terms = (double)(plan.most_rows * plan.y_units[LAST]) *
                       (double)dg_max(filters->taps * filters->inputs, DG_MAX_PANEL_WIDTH / 2);
    plan.n_slices = 1;
    if (threads > 1 && box_terms > 2 * MIN_TERMS_PER_TASK)
        plan.n_slices =
            dg_min(dg_ceil_div((int64_t)threads * TASKS_PER_THREAD, n_boxes), plan.n_strips);
    if (!take_lists(&plan, machine))
        return false;
    dg_parallel_ranges(&machine->team, n_boxes * plan.n_slices,
                       (int64_t)(MIN_TERMS_PER_TASK / box_terms), run_tasks, &plan);
    return true;
}

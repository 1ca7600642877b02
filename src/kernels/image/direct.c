/* Within a box, the results that have the same taps are listed as the rows of one block. */
#include "kernels/image/direct_epilogue.h"
#include "kernels/image/direct_plan.h"
#include "kernels/move/copy.h"

#include <string.h>

struct task {
    const dg_direct_plan *plan;
    int64_t begin[DG_BOX_RANK], end[DG_BOX_RANK];
    int64_t first_strip, end_strip, column, columns;
    dg_alike alike[DG_BOX_RANK];
    dg_direct_row *rows;
    dg_segment *segments;
    dg_direct_block block;
    dg_lookahead ahead;
    float *staged; /* this worker's */
    const float *x;
    float *y;
    dg_direct_row origin; /* is added to every row, since a staged box starts at its own corner */
};

/* ---- One block ---- */

/* The rows from this axis inwards. Returns the end of the list. */
static dg_direct_row *list_rows(const struct task *task, int axis, dg_direct_row row,
                                dg_direct_row *list)
{
    const dg_direct_plan *plan = task->plan;
    const dg_alike alike = task->alike[axis];
    const dg_direct_row step = {plan->axes[axis].source_per_result * plan->x_units[axis],
                                plan->axes[axis].result_step * plan->y_units[axis]};

    row.x += alike.source * plan->x_units[axis];
    row.y += alike.result * plan->y_units[axis];
    if (axis < DG_BOX_LAST) {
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
    const dg_direct_plan *plan = task->plan;
    const dg_alike *alike = &task->alike[axis];
    int64_t count =
        axis == DG_BOX_LAST && plan->taps_adjoin ? dg_min(alike->n_taps, 1) : alike->n_taps;

    segment.w += alike->tap * plan->w_units[axis];
    for (int64_t i = 0; i < count; i++) {
        if (axis == DG_BOX_LAST)
            *list++ = segment;
        else
            list = list_segments(task, axis + 1, segment, list);
        segment.x += plan->axes[axis].source_per_tap * plan->x_units[axis];
        segment.w += plan->axes[axis].tap_step * plan->w_units[axis];
    }
    return list;
}

static int64_t first_column(const dg_direct_plan *plan, int64_t strip)
{
    return strip / plan->strips_per_group * plan->group_columns +
           strip % plan->strips_per_group * plan->strip_width;
}

static void point_at_columns(struct task *task, int64_t column, int64_t columns)
{
    const dg_epilogue *epilogue = &task->plan->block.epilogue;

    task->block.y = task->y + column;
    task->block.columns = columns;
    task->block.epilogue.bias = epilogue->bias ? epilogue->bias + column : NULL;
    task->block.epilogue.residual =
        epilogue->residual ? epilogue->residual + (column - task->origin.y) : NULL;
}

/* A depthwise kernel takes any number of columns. */
static void multiply_depthwise(struct task *task)
{
    const dg_direct_plan *plan = task->plan;
    const dg_conv *conv = plan->conv;

    task->block.x = task->x + task->column;
    task->block.w = conv->w + task->column;
    point_at_columns(task, task->column, task->columns);
    if (plan->slide)
        plan->slide(&task->block,
                    &(dg_slide){&conv->window.axes[DG_WINDOW_LAST], task->begin[DG_BOX_LAST],
                                task->end[DG_BOX_LAST] - task->begin[DG_BOX_LAST]});
    else
        plan->kernels->direct->multiply[DG_LANES_OF_GROUPS](&task->block);
}

static void multiply_strips(struct task *task)
{
    const dg_direct_plan *plan = task->plan;
    const dg_filters *filters = &plan->conv->filters;
    int64_t group = task->first_strip / plan->strips_per_group;

    task->block.depth = filters->inputs * (plan->taps_adjoin ? task->alike[DG_BOX_LAST].n_taps : 1);
    for (int64_t strip = task->first_strip, column = task->column; strip < task->end_strip;
         strip++) {
        int64_t left = (group + 1) * filters->outputs - column;

        task->block.x = task->x + group * filters->inputs * plan->block.x_stride;
        task->block.w = plan->conv->w + strip * filters->taps * filters->inputs * plan->strip_width;
        point_at_columns(task, column, dg_min(plan->strip_width, left));
        plan->kernels->direct->multiply[plan->lanes](&task->block);
        column += task->block.columns;
        group += left <= plan->strip_width;
    }
}

static void multiply_alike(struct task *task)
{
    dg_direct_row *end = list_rows(task, DG_IMAGES, task->origin, task->rows);

    for (int i = 0; i < DG_MOST_DIRECT_ROWS - 1; i++)
        end[i] = end[-1];
    task->block.n_rows = end - task->rows;
    task->block.n_segments =
        list_segments(task, DG_IMAGES + 1, (dg_segment){0}, task->segments) - task->segments;
    (task->plan->lanes == DG_LANES_OF_GROUPS ? multiply_depthwise : multiply_strips)(task);
}

/* ---- One box ---- */

/* Goes through every choice of an entry for this axis and for those inside it. */
static void multiply_box(struct task *task, int axis)
{
    const dg_alike_axis *along = &task->plan->axes[axis];

    if (axis == DG_BOX_LAST && task->plan->slide) {
        task->alike[DG_BOX_LAST] = (dg_alike){task->begin[DG_BOX_LAST], 1, .n_taps = 1};
        multiply_alike(task);
        return;
    }
    for (int64_t i = 0; i < along->count; i++) {
        task->alike[axis] =
            dg_alike_within(along, along->list[i], task->begin[axis], task->end[axis]);
        if (task->alike[axis].count > 0 && axis < DG_BOX_LAST)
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

/* The products' own transposition has the widest vectors, but writes only whole ones. This leaves
 * the rest in `copy`, whose walk is over pixels and channels. */
static void transpose_vectors(const dg_kernels *kernels, dg_copy *copy)
{
    const bool makes_pixels = copy->walk.axes[1].strides[DG_COPY_TO] == 1;
    dg_walk_axis *rows = &copy->walk.axes[!makes_pixels], *columns = &copy->walk.axes[makes_pixels];
    const int64_t whole = columns->extent - columns->extent % kernels->direct->lanes;
    const dg_matrix from = {(const float *)copy->from + copy->from_offset, DG_FLOAT32, 1,
                            columns->strides[DG_COPY_FROM]};

    if (rows->strides[DG_COPY_FROM] != 1 || columns->strides[DG_COPY_TO] != 1 ||
        rows->extent < kernels->direct->lanes)
        return;
    kernels->matmul->copy(&from, rows->extent, whole, (float *)copy->to + copy->to_offset,
                          rows->strides[DG_COPY_TO]);
    columns->extent -= whole;
    copy->to_offset += whole;
    copy->from_offset += whole * from.column_stride;
}

/* Between a box of channels-first images, of the sizes `all`, and its channels-last copy. */
static void copy_box(const dg_kernels *kernels, dg_copy copy, int staged, const int64_t *all,
                     const int64_t *begin, const int64_t *sizes, const int64_t *units)
{
    const int image = staged == DG_COPY_TO ? DG_COPY_FROM : DG_COPY_TO;
    const int64_t channels = units[DG_BOX_LAST];
    int64_t unit = 1, offset = 0;

    copy.walk.rank = DG_BOX_RANK + 1;
    for (int axis = DG_BOX_LAST; axis >= 0; unit *= all[axis--]) {
        if (axis == DG_IMAGES) {
            copy.walk.axes[DG_BOX_RANK] = (dg_walk_axis){channels};
            copy.walk.axes[DG_BOX_RANK].strides[staged] = 1;
            copy.walk.axes[DG_BOX_RANK].strides[image] = unit;
            unit *= channels;
        }
        copy.walk.axes[axis] =
            (dg_walk_axis){dg_max(dg_min(sizes[axis], all[axis] - begin[axis]), 0)};
        copy.walk.axes[axis].strides[staged] = units[axis];
        copy.walk.axes[axis].strides[image] = unit;
        offset += begin[axis] * unit;
    }
    *(image == DG_COPY_TO ? &copy.to_offset : &copy.from_offset) = offset;
    dg_walk_simplify(&copy.walk);
    if (copy.walk.rank == 2 && channels > 1)
        transpose_vectors(kernels, &copy);
    dg_copy_strided(&(dg_team){.size = 1}, &copy);
}

/* From this axis inwards. `pixel` counts along the axes outside it. */
static void load_lines(const dg_direct_plan *plan, const int64_t *first, int axis, int64_t pixel,
                       float *to)
{
    const dg_conv_codec *codec = plan->conv->codec;
    const int64_t count = dg_min(plan->staged_x[axis], plan->axes[axis].sources - first[axis]);

    pixel = pixel * plan->axes[axis].sources + first[axis];
    if (axis == DG_BOX_LAST && count > 0)
        codec->load(codec->context, pixel, count, to);
    for (int64_t i = 0; axis < DG_BOX_LAST && i < count; i++)
        load_lines(plan, first, axis + 1, pixel + i, to + i * plan->x_units[axis]);
}

static void stage_sources(struct task *task)
{
    const dg_direct_plan *plan = task->plan;
    int64_t all[DG_BOX_RANK], first[DG_BOX_RANK];

    task->x = task->staged;
    task->origin.x = 0;
    for (int axis = 0; axis < DG_BOX_RANK; axis++) {
        all[axis] = plan->axes[axis].sources;
        first[axis] = dg_first_source(&plan->axes[axis], task->begin[axis]);
        task->origin.x -= first[axis] * plan->x_units[axis];
    }
    if (plan->conv->codec)
        load_lines(plan, first, DG_IMAGES, 0, task->staged);
    else
        copy_box(plan->kernels, (dg_copy){DG_FLOAT32, task->staged, plan->conv->x}, DG_COPY_TO, all,
                 first, plan->staged_x, plan->x_units);
}

static void deliver_results(const struct task *task)
{
    const dg_direct_plan *plan = task->plan;
    int64_t all[DG_BOX_RANK], sizes[DG_BOX_RANK];

    for (int axis = 0; axis < DG_BOX_RANK; axis++) {
        all[axis] = plan->axes[axis].results;
        sizes[axis] = task->end[axis] - task->begin[axis];
    }
    copy_box(plan->kernels, (dg_copy){DG_FLOAT32, plan->conv->y, task->y}, DG_COPY_FROM, all,
             task->begin, sizes, plan->y_units);
}

/* A box's results follow each other in y. This has no data yet. */
static dg_result_tile results_of(const struct task *task)
{
    const dg_direct_plan *plan = task->plan;
    dg_result_tile tile = {NULL, plan->y_units[DG_BOX_LAST], 0, task->column, 1, task->columns};

    for (int axis = 0; axis < DG_BOX_RANK; axis++) {
        tile.row = tile.row * plan->axes[axis].results + task->begin[axis];
        tile.rows *= task->end[axis] - task->begin[axis];
    }
    return tile;
}

static void compute_box(struct task *task)
{
    const dg_direct_plan *plan = task->plan;
    dg_result_tile tile = results_of(task);

    if (task->staged) {
        stage_sources(task);
        task->y = task->staged + plan->staged_x_floats;
        task->origin.y = -tile.row * tile.stride;
    }
    tile.data = task->y + (task->origin.y + tile.row * tile.stride + tile.column);
    if (plan->has_gaps)
        fill_with_bias(plan->block.epilogue.bias, &tile);
    multiply_box(task, DG_IMAGES);
    if (dg_epilogue_has_steps(&plan->rest))
        dg_finish_results(plan->kernels, &plan->rest, tile);
    if (plan->conv->codec)
        plan->conv->codec->store(plan->conv->codec->context, tile.row, tile.rows, tile.data);
    else if (task->staged)
        deliver_results(task);
}

/* False if it is empty. */
static bool find_box(struct task *task, int64_t box)
{
    const dg_direct_plan *plan = task->plan;

    for (int axis = DG_BOX_LAST; axis >= 0; box /= plan->cuts[axis--].count) {
        const dg_box_cut cut = plan->cuts[axis];
        const int64_t start = box % cut.count / cut.per_share * cut.share, i = box % cut.per_share;

        task->begin[axis] = start + i * cut.size;
        task->end[axis] = dg_min(start + (i + 1 < cut.per_share ? (i + 1) * cut.size : cut.share),
                                 plan->axes[axis].results);
        if (task->begin[axis] >= task->end[axis])
            return false;
    }
    return true;
}

static void look_at(dg_lookahead *ahead, const float *floats, int64_t first, int64_t count)
{
    if (!floats || ahead->count == DG_COUNT(ahead->spans))
        return;
    ahead->spans[ahead->count].next = (uintptr_t)floats + (uintptr_t)first * sizeof(float);
    ahead->spans[ahead->count++].end =
        (uintptr_t)floats + (uintptr_t)(first + count) * sizeof(float);
}

/* The box reads about the same fraction of its image as it writes. */
static void look_at_box(struct task *task)
{
    const dg_direct_plan *plan = task->plan;
    const dg_conv *conv = plan->conv;
    const dg_result_tile tile = results_of(task);
    const int64_t per_image = plan->y_units[DG_IMAGES] / tile.stride;
    const int64_t plane = conv->is_planar ? plan->block.x_stride : plan->x_units[DG_IMAGES];
    const double per_result = (double)plane / (double)per_image;
    const int64_t first = task->begin[DG_IMAGES] * plan->x_units[DG_IMAGES] +
                          (int64_t)((double)(tile.row % per_image) * per_result) +
                          plan->axes[DG_BOX_LAST - 1].span / 2 * plan->x_units[DG_BOX_LAST - 1];

    look_at(&task->ahead, conv->y, tile.row * tile.stride, tile.rows * tile.stride);
    look_at(&task->ahead, conv->epilogue.residual, tile.row * tile.stride, tile.rows * tile.stride);
    for (int64_t i = 0; i < (conv->is_planar ? conv->filters.inputs : 1); i++)
        look_at(&task->ahead, conv->x, first + i * plane,
                (int64_t)((double)tile.rows * per_result));
}

/* Past a thread's last task lie another's rows, which it must leave in that one's cache. */
static void look_ahead(struct task *task, int64_t next, int worker)
{
    const dg_direct_plan *plan = task->plan;

    task->ahead.count = 0;
    if (plan->n_shares && next < plan->n_tasks &&
        next != plan->n_tasks * (worker + 1) / plan->n_shares && find_box(task, next))
        look_at_box(task);
}

static void run_tasks(void *context, int64_t begin, int64_t end, int worker)
{
    const dg_direct_plan *plan = context;
    struct task task = {plan, .rows = plan->rows + worker * plan->most_rows,
                        plan->segments + worker * plan->most_segments, plan->block};

    task.staged = plan->staged ? plan->staged + worker * plan->staged_floats : NULL;
    task.x = plan->conv->x;
    task.y = plan->conv->y;
    task.block.ahead = &task.ahead;
    task.block.rows = task.rows;
    task.block.segments = task.segments;
    end = end * plan->n_tasks / plan->n_runs;
    for (int64_t number = begin * plan->n_tasks / plan->n_runs; number < end; number++) {
        int64_t box = number / plan->n_slices, slice = number % plan->n_slices;

        task.first_strip = plan->n_strips * slice / plan->n_slices;
        task.end_strip = plan->n_strips * (slice + 1) / plan->n_slices;
        task.column = first_column(plan, task.first_strip);
        task.columns = first_column(plan, task.end_strip) - task.column;
        look_ahead(&task, number + 1, worker);
        if (find_box(&task, box))
            compute_box(&task);
    }
}

bool dg_direct_run(const dg_machine *machine, const dg_conv *conv)
{
    dg_direct_plan plan;

    if (!dg_plan_direct(&plan, machine, conv))
        return false;
    dg_parallel_ranges(&machine->team, plan.n_runs, 1, run_tasks, &plan);
    return true;
}

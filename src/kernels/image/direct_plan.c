#include "kernels/image/direct_plan.h"

#include "kernels/image/direct_epilogue.h"
#include "kernels/matmul/blocking.h"

enum {
    BOX_FLOATS = 16384,
    REVISITED_BOX_FLOATS = 4096,
    ROWS_PER_BLOCK = 24, /* fills the tiles of every kernel */
    MOST_BOX_ROWS = 4096,
    MIN_TERMS_PER_TASK = 1 << 17,
    STAGED_PER_SHARED = 3,
    TASKS_PER_THREAD = 4,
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

static bool is_staged(const dg_conv *conv)
{
    return conv->is_channels_first || conv->codec;
}

static bool list_axes(dg_direct_plan *plan, dg_scratch *scratch)
{
    const dg_conv *conv = plan->conv;
    const int64_t images = conv->window.images;
    dg_window_axis axes[DG_BOX_RANK] = {{images, images, 1, 1, 1}};

    for (int i = 1; i < DG_BOX_RANK; i++) {
        axes[i] = conv->window.axes[i - 1];
        if (dg_axis_is_pointwise(&axes[i]) && dg_axis_is_pointwise(&axes[i - 1]) &&
            !conv->is_planar && (i > 1 || !is_staged(conv)) && !plan->slide) {
            axes[i].pixels = axes[i].places *= axes[i - 1].places;
            axes[i - 1] = DG_UNIT_AXIS;
        }
    }
    for (int i = 0; i < DG_BOX_RANK; i++) {
        dg_alike *list = dg_scratch_take(
            scratch, (size_t)dg_most_alike(&axes[i], conv->filters.is_transposed) * sizeof *list);
        if (!list)
            return false;
        plan->axes[i] = dg_list_alike(&axes[i], conv->filters.is_transposed, list);
        plan->has_gaps |= plan->axes[i].has_gaps;
    }
    return true;
}

static void cut_columns(dg_direct_plan *plan)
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

static void measure_units(dg_direct_plan *plan)
{
    const dg_conv *conv = plan->conv;
    const dg_filters *filters = &conv->filters;
    const dg_alike_axis *last = &plan->axes[DG_BOX_LAST];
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
    plan->x_units[DG_BOX_LAST] = conv->is_planar ? 1 : filters->groups * filters->inputs;
    plan->y_units[DG_BOX_LAST] = filters->groups * filters->outputs;
    plan->w_units[DG_BOX_LAST] = tap_floats[plan->lanes];
    for (int axis = DG_BOX_LAST; axis > 0; axis--) {
        plan->x_units[axis - 1] = plan->x_units[axis] * plan->axes[axis].sources;
        plan->y_units[axis - 1] = plan->y_units[axis] * plan->axes[axis].results;
        plan->w_units[axis - 1] = plan->w_units[axis] * plan->axes[axis].taps;
    }
    plan->block.x_stride = conv->is_planar ? plan->x_units[DG_IMAGES] : 1;
    if (conv->is_planar)
        plan->x_units[DG_IMAGES] *= filters->groups * filters->inputs;
    plan->taps_adjoin = filters->groups == 1 && !conv->is_planar && last->source_per_tap == 1 &&
                        last->tap_step == 1;
}

/* Images that have left the cache are prefetched some results ahead. */
static void choose_leads(dg_direct_plan *plan, int threads)
{
    enum { LEAD_RESULTS = 12, LEAST_LEAD = 384, CACHES = 4 };
    const int64_t x_count = plan->axes[DG_IMAGES].sources * plan->x_units[DG_IMAGES];
    const int64_t y_count = plan->axes[DG_IMAGES].results * plan->y_units[DG_IMAGES];

    if (is_staged(plan->conv) ||
        !dg_outgrows_cache(dg_this_core(), (x_count + y_count) / threads / CACHES))
        return;
    plan->block.lead.x = dg_max(LEAD_RESULTS * plan->x_units[DG_BOX_LAST], LEAST_LEAD);
    plan->block.lead.y = dg_max(LEAD_RESULTS * plan->y_units[DG_BOX_LAST], LEAST_LEAD);
}

/* Enough results that the blocks at the edges of lines, and each phase's, fill their tiles. */
static int64_t choose_box_rows(const dg_direct_plan *plan, int64_t n_results, int threads)
{
    const dg_alike_axis *last = &plan->axes[DG_BOX_LAST];
    int64_t n_blocks = n_results > last->results ? last->count : last->result_step;
    int64_t least = plan->slide
                        ? DG_MOST_DIRECT_ROWS
                        : ROWS_PER_BLOCK * 2 * n_blocks * plan->axes[DG_BOX_LAST - 1].result_step;
    int64_t floats = dg_epilogue_has_steps(&plan->rest) ? REVISITED_BOX_FLOATS : BOX_FLOATS;
    int64_t wanted =
        dg_min(floats / plan->y_units[DG_BOX_LAST], n_results / threads / TASKS_PER_THREAD);

    if (is_staged(plan->conv)) { /* what boxes share is staged for each */
        int64_t shared_lines =
            dg_min(plan->axes[DG_BOX_LAST - 1].span - 1, n_results / last->results);
        int64_t shared = dg_max(shared_lines * last->results, last->span - 1);
        wanted = dg_min(dg_max(floats / plan->y_units[DG_BOX_LAST], STAGED_PER_SHARED * shared),
                        dg_ceil_div(n_results, threads));
    }
    return dg_min(dg_max(wanted, dg_min(least, MOST_BOX_ROWS)), n_results);
}

/* Threads get equal shares, and so keep their rows from layer to layer. */
static dg_box_cut cut_axis(const dg_alike_axis *along, int64_t rows, int64_t tile, int threads)
{
    const int64_t count = dg_max(along->results / dg_max(rows, 1), 1);
    /* Outside an axis that is cut, a box has one position. */
    const int64_t shares = count >= threads && rows > 1 ? threads : 1;
    const int64_t share = dg_round_up(dg_ceil_div(along->results, shares), along->result_step);
    dg_box_cut cut = {dg_min(share, along->results)};

    cut.size = dg_ceil_div(cut.share, count / shares);
    if (cut.size > along->result_step) {
        int64_t unit = along->result_step * (cut.size >= along->result_step * tile ? tile : 1);
        cut.size = dg_min(dg_max((cut.size + unit / 2) / unit, 1) * unit, cut.share);
    }
    cut.per_share = dg_max((cut.share + (cut.size - 1) / 2) / cut.size, 1);
    cut.count = cut.per_share * dg_ceil_div(along->results, cut.share);
    return cut;
}

/* Returns the number of boxes. */
static int64_t cut_boxes(dg_direct_plan *plan, int64_t rows, int threads)
{
    int64_t n_boxes = 1, tile = plan->slide ? DG_MOST_DIRECT_ROWS : ROWS_PER_BLOCK;

    plan->most_rows = 1;
    for (int axis = DG_BOX_LAST; axis >= 0; axis--, tile = 1) {
        const dg_box_cut cut = plan->cuts[axis] = cut_axis(&plan->axes[axis], rows, tile, threads);

        plan->box[axis] = dg_min(dg_max(cut.size, cut.share - (cut.per_share - 1) * cut.size),
                                 plan->axes[axis].results);
        plan->most_rows *= plan->box[axis];
        n_boxes *= cut.count;
        rows = cut.count > 1 ? 0 : rows / plan->box[axis];
    }
    return n_boxes;
}

static bool take_lists(dg_direct_plan *plan, const dg_machine *machine)
{
    enum { PAGE_BYTES = 4096 }; /* a core prefetches its neighbour's list from any closer */
    const int64_t per_page = PAGE_BYTES / sizeof(dg_segment), workers = machine->team.size;

    plan->most_segments = 1;
    for (int axis = 0; axis < DG_BOX_RANK; axis++)
        plan->most_segments *= dg_min(plan->axes[axis].taps, plan->axes[axis].sources);
    plan->most_segments = dg_round_up(plan->most_segments, per_page);
    plan->most_rows = dg_round_up(plan->most_rows + DG_MOST_DIRECT_ROWS, per_page);
    plan->rows =
        dg_scratch_take(machine->scratch, (size_t)(workers * plan->most_rows) * sizeof *plan->rows);
    plan->segments = dg_scratch_take(machine->scratch, (size_t)(workers * plan->most_segments) *
                                                           sizeof *plan->segments);
    return plan->rows && plan->segments;
}

/* x is then read where it has been staged. */
static bool take_stages(dg_direct_plan *plan, const dg_machine *machine)
{
    int64_t floats = plan->x_units[DG_BOX_LAST], box_floats = plan->y_units[DG_BOX_LAST];

    for (int axis = DG_BOX_LAST; axis >= 0; axis--) {
        plan->staged_x[axis] = dg_most_sources(&plan->axes[axis], plan->box[axis]);
        plan->x_units[axis] = floats;
        floats *= plan->staged_x[axis];
        box_floats *= plan->box[axis];
    }
    plan->staged_x_floats = dg_round_up(floats, DG_CACHE_LINE);
    plan->staged_floats = plan->staged_x_floats + dg_round_up(box_floats, DG_CACHE_LINE);
    plan->staged = dg_scratch_take(
        machine->scratch, (size_t)(machine->team.size * plan->staged_floats) * sizeof(float));
    return plan->staged != NULL;
}

bool dg_plan_direct(dg_direct_plan *plan, const dg_machine *machine, const dg_conv *conv)
{
    const dg_filters *filters = &conv->filters;
    const int threads = machine->team.size;

    *plan =
        (dg_direct_plan){conv, machine->kernels, dg_choose_conv_lanes(machine->kernels, filters)};

    if (plan->lanes == DG_LANES_OF_GROUPS && !filters->is_transposed)
        plan->slide =
            plan->kernels->direct->find_slide(&conv->window.axes[DG_WINDOW_LAST], filters->groups);
    if (!list_axes(plan, machine->scratch))
        return false;
    cut_columns(plan);
    measure_units(plan);
    choose_leads(plan, threads);
    plan->rest = dg_split_epilogue(
        &conv->epilogue, plan->has_gaps || plan->lanes == DG_LANES_OF_INPUTS, &plan->block);

    int64_t n_results =
        plan->axes[DG_IMAGES].results * plan->y_units[DG_IMAGES] / plan->y_units[DG_BOX_LAST];
    int64_t n_boxes = cut_boxes(plan, choose_box_rows(plan, n_results, threads), threads);
    double box_terms = (double)(plan->most_rows * plan->y_units[DG_BOX_LAST]) *
                       (double)dg_max(filters->taps * filters->inputs, DG_MAX_PANEL_WIDTH / 2);
    plan->n_slices = 1;
    if (threads > 1 && !is_staged(conv) && box_terms > 2 * MIN_TERMS_PER_TASK)
        plan->n_slices =
            dg_min(dg_ceil_div((int64_t)threads * TASKS_PER_THREAD, n_boxes), plan->n_strips);
    if (plan->lanes == DG_LANES_OF_OUTPUTS && !is_staged(conv) && plan->n_slices == 1)
        plan->n_shares = threads;
    plan->n_tasks = n_boxes * plan->n_slices;
    plan->n_runs = dg_ceil_div(plan->n_tasks, dg_max((int64_t)(MIN_TERMS_PER_TASK / box_terms), 1));
    if (plan->n_runs > threads)
        plan->n_runs -= plan->n_runs % threads;
    return take_lists(plan, machine) && (!is_staged(conv) || take_stages(plan, machine));
}

/* A convolution is a matrix product, with a row for each place and a column for each output
 * channel. The rows are read where they lie: in a channels-last image, the pixels under a row of
 * the window are one *run* of the product's depth. Only short runs are gathered into patches.
 *
 * The work is cut into strips, each a band of rows by one panel of a group's columns. */
#include "kernels/image/conv.h"

#include "kernels/image/channelwise.h"
#include "kernels/image/winograd.h"
#include "kernels/matmul/strips.h"

#include <stdalign.h>
#include <string.h>

enum { MIN_RUN_DEPTH = 48, MIN_FLOATS_PER_TASK = 1 << 13 };

/* What a worker has prepared for its band. */
struct workspace {
    alignas(DG_CACHE_LINE) int64_t band;
    int64_t group;
    int64_t *origins; /* the pixel under each row's first tap */
    float *patches;   /* or else the rows themselves */
};

struct plan {
    dg_conv conv;
    const dg_gemm_kernels *kernels;
    int64_t depth;
    int64_t x_channels, y_channels;
    bool gathers;
    int64_t run_taps, block_depth;
    int64_t panel_width, n_panels; /* of one group */
    dg_strips strips;              /* whose panels go on through the groups */
    struct workspace *workspaces;
};

/* ---- Layout ---- */

static bool is_depthwise(const dg_filters *filters)
{
    return filters->inputs == 1 && filters->outputs == 1;
}

static dg_layout begin_layout(dg_dtype dtype, const dg_filters *filters)
{
    dg_type type = {dtype, 4, {filters->groups, filters->outputs, filters->inputs, filters->taps}};
    return dg_layout_begin(&type);
}

dg_layout dg_begin_filter_panels(dg_dtype dtype, const dg_filters *filters, int64_t panel_width)
{
    dg_layout layout = begin_layout(dtype, filters);

    dg_layout_add_blocks(&layout, DG_FILTER_GROUPS, 1);
    dg_layout_add_blocks(&layout, DG_FILTER_OUTPUTS, panel_width);
    dg_layout_add_blocks(&layout, DG_FILTER_TAPS, 1);
    return layout;
}

dg_layout dg_conv_weight_layout(const dg_kernels *kernels, dg_dtype dtype,
                                const dg_filters *filters)
{
    if (is_depthwise(filters)) {
        dg_layout layout = begin_layout(dtype, filters);
        dg_layout_add_blocks(&layout, DG_FILTER_TAPS, 1);
        dg_layout_add_blocks(&layout, DG_FILTER_GROUPS, 1);
        return layout;
    }

    int64_t width = dg_gemm_panel_width(kernels->gemm, filters->outputs);
    dg_layout layout = dg_begin_filter_panels(dtype, filters, width);
    dg_layout_add_blocks(&layout, DG_FILTER_INPUTS, 1);
    dg_layout_add_inner(&layout, DG_FILTER_OUTPUTS, 1, width);
    return layout;
}

/* ---- Padding ---- */

/* The same window, over images that contain their padding. */
static dg_window with_padding_inside(dg_window window)
{
    for (int i = 0; i < DG_WINDOW_RANK; i++) {
        dg_window_axis *axis = &window.axes[i];
        axis->pixels += axis->pad_begin + axis->pad_end;
        axis->pad_begin = axis->pad_end = 0;
    }
    return window;
}

struct padding {
    const dg_conv *conv;
    dg_window padded;
    float *x;
};

static void pad_lines(void *context, int64_t begin, int64_t end, int worker)
{
    const struct padding *padding = context;
    const dg_conv *conv = padding->conv;
    const dg_window_axis *from = conv->window.axes, *to = padding->padded.axes;
    int64_t channels = conv->filters.groups * conv->filters.inputs;
    size_t pixel_bytes = (size_t)channels * sizeof(float);

    (void)worker;
    for (int64_t line = begin; line < end; line++) {
        int64_t row = line % to[1].pixels - from[1].pad_begin;
        int64_t plane = line / to[1].pixels % to[0].pixels - from[0].pad_begin;
        int64_t image = line / to[1].pixels / to[0].pixels;
        float *out = padding->x + line * to[2].pixels * channels;
        if (row < 0 || row >= from[1].pixels || plane < 0 || plane >= from[0].pixels) {
            memset(out, 0, (size_t)to[2].pixels * pixel_bytes);
            continue;
        }

        int64_t source = (image * from[0].pixels + plane) * from[1].pixels + row;
        memset(out, 0, (size_t)from[2].pad_begin * pixel_bytes);
        out += from[2].pad_begin * channels;
        memcpy(out, conv->x + source * from[2].pixels * channels,
               (size_t)from[2].pixels * pixel_bytes);
        memset(out + from[2].pixels * channels, 0, (size_t)from[2].pad_end * pixel_bytes);
    }
}

/* If the window has padding, makes the convolution read a copy of x that contains it. */
static bool pad_input(const dg_machine *machine, struct plan *plan)
{
    dg_conv *conv = &plan->conv;
    struct padding padding = {conv, with_padding_inside(conv->window)};
    const dg_window_axis *axes = padding.padded.axes;
    if (dg_window_pixels(&padding.padded) == dg_window_pixels(&conv->window))
        return true;

    int64_t n_lines = conv->window.images * axes[0].pixels * axes[1].pixels;
    int64_t line_floats = axes[2].pixels * plan->x_channels;
    padding.x = dg_scratch_take(machine->scratch, (size_t)(n_lines * line_floats) * sizeof(float));
    if (!padding.x)
        return false;

    dg_parallel_ranges(&machine->team, n_lines, MIN_FLOATS_PER_TASK / line_floats, pad_lines,
                       &padding);
    conv->x = padding.x;
    conv->window = padding.padded;
    return true;
}

/* ---- One strip ---- */

static void list_origins(const dg_window *window, int64_t first_row, int64_t rows, int64_t *origins)
{
    dg_place place = dg_place_at(window, first_row);

    for (int64_t row = 0; row < rows; row++, dg_place_next(window, &place)) {
        int64_t pixel = place.image;
        for (int i = 0; i < DG_WINDOW_RANK; i++)
            pixel = pixel * window->axes[i].pixels + place.at[i] * window->axes[i].stride;
        origins[row] = pixel;
    }
}

/* Makes the block's `a` the band's rows, at the first tap. */
static void provide_rows(const struct plan *plan, const dg_strip *strip, int64_t group,
                         struct workspace *space, dg_gemm_block *block)
{
    const dg_conv *conv = &plan->conv;
    const float *x = conv->x + group * conv->filters.inputs;

    if (plan->gathers && (space->band != strip->band || space->group != group)) {
        int64_t group_bytes = conv->filters.inputs * (int64_t)sizeof *x;
        dg_patch_source source = {x, conv->filters.groups * group_bytes, group_bytes, group_bytes};
        dg_gather_patches(&conv->window, &source, strip->row, strip->rows, space->patches);
    } else if (space->band != strip->band) {
        list_origins(&conv->window, strip->row, strip->rows, space->origins);
    }
    space->band = strip->band;
    space->group = group;

    block->a = plan->gathers ? space->patches : x;
    block->a_rows = space->origins;
    block->a_stride = plan->gathers ? plan->depth : plan->x_channels;
}

/* From the first tap's pixel to this one's. */
static int64_t pixels_to_tap(const dg_window *window, int64_t tap)
{
    int64_t pixels = 0, unit = 1;

    for (int i = DG_WINDOW_LAST; i >= 0 && tap > 0; i--) {
        const dg_window_axis *axis = &window->axes[i];
        pixels += tap % axis->taps * axis->dilation * unit;
        tap /= axis->taps;
        unit *= axis->pixels;
    }
    return pixels;
}

/* What a thread will need for its next strip: the start of its weights, its y and its residual. */
struct next_strip {
    dg_upcoming parts[3];
    int count;
};

/* The kernel fetches one thing ahead, so each part gets a share of the rows to be fetched under. */
static void multiply_last_block(const struct plan *plan, dg_gemm_block block, dg_epilogue epilogue,
                                const struct next_strip *next)
{
    int64_t tile_rows = plan->kernels->tile_rows, rows_left = block.rows, lines_left = 0;

    for (int i = 0; i < next->count; i++)
        lines_left += next->parts[i].rows;
    block.epilogue = &epilogue;
    for (int i = 0; rows_left > 0; i++) {
        block.upcoming = next->parts[i];
        block.rows = rows_left;
        if (i < next->count - 1) {
            int64_t share = rows_left * block.upcoming.rows / lines_left;
            block.rows = dg_min(dg_max(share / tile_rows, 1) * tile_rows, rows_left);
        }
        plan->kernels->multiply(&block);

        rows_left -= block.rows;
        lines_left -= block.upcoming.rows;
        block.c += block.rows * block.c_stride;
        if (block.a_rows)
            block.a_rows += block.rows;
        else
            block.a += block.rows * block.a_stride;
        epilogue = dg_epilogue_from(&epilogue, block.rows, 0);
    }
}

static dg_upcoming block_of_weight(const struct plan *plan, const float *first_row)
{
    return (dg_upcoming){first_row, plan->block_depth, plan->panel_width * (int64_t)sizeof(float)};
}

/* Goes through the depth, a block of a run at a time. `block` is at the start of it. */
static void multiply_runs(const struct plan *plan, dg_gemm_block block, const dg_epilogue *epilogue,
                          const struct next_strip *next)
{
    const dg_filters *filters = &plan->conv.filters;
    const float *first_tap = block.a;
    int64_t run_depth = plan->run_taps * filters->inputs;

    for (int64_t tap = 0; tap < filters->taps; tap += plan->run_taps) {
        const float *run = first_tap + pixels_to_tap(&plan->conv.window, tap) * plan->x_channels;
        for (int64_t step = 0; step < run_depth; step += block.depth) {
            block.a = run + step;
            block.depth = dg_min(plan->block_depth, run_depth - step);
            block.upcoming = block_of_weight(plan, block.b + block.depth * plan->panel_width);
            if (tap * filters->inputs + step + block.depth < plan->depth)
                plan->kernels->multiply(&block);
            else
                multiply_last_block(plan, block, *epilogue, next);
            block.b = block.upcoming.data;
            block.accumulate = true;
        }
    }
}

static const float *weight_of_panel(const struct plan *plan, int64_t panel)
{
    return plan->conv.w + panel * plan->depth * plan->panel_width;
}

static int64_t first_channel(const struct plan *plan, int64_t panel)
{
    return panel / plan->n_panels * plan->conv.filters.outputs +
           panel % plan->n_panels * plan->panel_width;
}

static struct next_strip strip_after(const struct plan *plan, const dg_strip *strip)
{
    const dg_conv *conv = &plan->conv;
    int64_t panel = (strip->panel + 1) % plan->strips.n_panels;
    int64_t row = panel == 0 ? strip->row + strip->rows : strip->row;
    int64_t rows = dg_min(plan->strips.band_rows, plan->strips.m - row);
    if (rows == 0)
        return (struct next_strip){0};

    struct next_strip next = {{block_of_weight(plan, weight_of_panel(plan, panel))}, 1};
    int64_t channel = first_channel(plan, panel);
    int64_t row_bytes = plan->panel_width * (int64_t)sizeof(float);
    int64_t pitch = plan->y_channels * (int64_t)sizeof(float);
    int64_t offset = row * plan->y_channels + channel;

    next.parts[next.count++] = (dg_upcoming){conv->y + offset, rows, row_bytes, pitch};
    if (conv->epilogue.residual)
        next.parts[next.count++] =
            (dg_upcoming){conv->epilogue.residual + offset, rows, row_bytes, pitch};
    return next;
}

static void compute_strip(void *context, const dg_strip *strip, int worker)
{
    const struct plan *plan = context;
    const dg_conv *conv = &plan->conv;
    int64_t group = strip->panel / plan->n_panels;
    int64_t channel = first_channel(plan, strip->panel);
    dg_epilogue epilogue = dg_epilogue_from(&conv->epilogue, strip->row, channel);
    dg_gemm_block block = {
        .rows = strip->rows,
        .columns = dg_min(plan->panel_width, (group + 1) * conv->filters.outputs - channel),
        .b = weight_of_panel(plan, strip->panel),
        .b_stride = plan->panel_width,
        .c = conv->y + strip->row * plan->y_channels + channel,
        .c_stride = plan->y_channels,
    };
    struct next_strip next = strip_after(plan, strip);

    provide_rows(plan, strip, group, &plan->workspaces[worker], &block);
    multiply_runs(plan, block, &epilogue, &next);
}

/* ---- Planning ---- */

/* Whether a padded copy would be larger than x and all its patches, as when strides skip pads. */
static bool is_mostly_padding(const dg_window *window)
{
    dg_window padded = with_padding_inside(*window);
    double pixels = 1;

    for (int i = 0; i < DG_WINDOW_RANK; i++)
        pixels *= (double)padded.axes[i].pixels;
    return pixels > (double)dg_window_pixels(window) +
                        (double)dg_window_places(window) * (double)dg_window_taps(window);
}

static void cut_into_runs(struct plan *plan)
{
    const dg_filters *filters = &plan->conv.filters;
    const dg_window_axis *last = &plan->conv.window.axes[DG_WINDOW_LAST];
    int64_t adjoining = filters->groups == 1 && last->dilation == 1 ? last->taps : 1;
    bool runs_are_short = adjoining < filters->taps && adjoining * filters->inputs < MIN_RUN_DEPTH;

    plan->gathers = runs_are_short || is_mostly_padding(&plan->conv.window);
    plan->run_taps = plan->gathers ? filters->taps : adjoining;

    int64_t run_depth = plan->run_taps * filters->inputs;
    int64_t most = dg_cpu_cache_bytes(2) / 8 / (plan->panel_width * (int64_t)sizeof(float));
    plan->block_depth = dg_ceil_div(run_depth, dg_ceil_div(run_depth, most));
}

static bool take_workspaces(struct plan *plan, dg_scratch *scratch, int64_t count)
{
    size_t row_bytes = plan->gathers ? (size_t)plan->depth * sizeof(float) : sizeof(int64_t);

    plan->workspaces = dg_scratch_take(scratch, (size_t)count * sizeof *plan->workspaces);
    for (int64_t i = 0; plan->workspaces && i < count; i++) {
        void *buffer = dg_scratch_take(scratch, (size_t)plan->strips.band_rows * row_bytes);
        if (!buffer)
            return false;
        plan->workspaces[i] = (struct workspace){
            .band = -1,
            .origins = plan->gathers ? NULL : buffer,
            .patches = plan->gathers ? buffer : NULL,
        };
    }
    return plan->workspaces != NULL;
}

static bool run_depthwise(const dg_machine *machine, const dg_conv *conv)
{
    dg_channelwise job = {
        .kind = DG_CHANNELWISE_WEIGHTED_SUM,
        .window = conv->window,
        .channels = conv->filters.groups,
        .x = conv->x,
        .y = conv->y,
        .weights = conv->w,
        .epilogue = conv->epilogue,
    };

    return dg_channelwise_run(machine, &job);
}

bool dg_conv_run(const dg_machine *machine, const dg_conv *conv)
{
    const dg_filters *filters = &conv->filters;
    if (is_depthwise(filters))
        return run_depthwise(machine, conv);
    if (dg_winograd_pays(conv))
        return dg_winograd_run(machine, conv,
                               dg_gemm_panel_width(machine->kernels->gemm, filters->outputs));

    struct plan plan = {
        .conv = *conv,
        .kernels = machine->kernels->gemm,
        .depth = filters->taps * filters->inputs,
        .x_channels = filters->groups * filters->inputs,
        .y_channels = filters->groups * filters->outputs,
        .panel_width = dg_gemm_panel_width(machine->kernels->gemm, filters->outputs),
    };
    plan.n_panels = dg_ceil_div(filters->outputs, plan.panel_width);
    cut_into_runs(&plan);

    int64_t rows = conv->window.images * dg_window_places(&conv->window);
    int64_t all_panels = filters->groups * plan.n_panels;
    plan.strips =
        dg_cut_into_strips(machine, 1, rows, all_panels * plan.kernels->panel_width, plan.depth);
    if (!take_workspaces(&plan, machine->scratch, machine->team.size))
        return false;
    if (!plan.gathers && !pad_input(machine, &plan))
        return false;
    dg_for_each_strip(machine, &plan.strips, compute_strip, &plan);
    return true;
}

/* A task copies a band of a group's planes, with their padding. There each term is the same
 * distance from every result, so the lines are computed as one run, and the gaps thrown away. */
#include "kernels/image/planes.h"

#include "kernels/image/direct_epilogue.h"

#include <string.h>

enum {
    MOST_TERMS = 256,
    MOST_LONE_TAPS = 32, /* a plane on its own waits for its unaligned loads */
    MOST_OUTPUTS = 2 * DG_PLANES_AT_ONCE,
    MIN_PLACES = 256,
    BAND_FLOATS = 4096, /* of x, and of y */
    MIN_TERMS_PER_TASK = 1 << 17,
    ROWS = DG_WINDOW_LAST - 1,
    COLUMNS = DG_WINDOW_LAST,
};

struct plan {
    const dg_conv *conv;
    const dg_kernels *kernels;
    int64_t pitch, band_lines, n_bands;
    int64_t x_plane, y_plane, worker_floats; /* in the scratch */
    float *scratch;
    int64_t offsets[MOST_TERMS];
};

static int64_t reach_of(const dg_window_axis *axis)
{
    return (axis->taps - 1) * axis->dilation;
}

static bool is_dense(const dg_window_axis *axis)
{
    return axis->stride == 1 && reach_of(axis) < axis->places;
}

bool dg_planes_pay(const dg_conv *conv)
{
    const dg_filters *filters = &conv->filters;
    const dg_window_axis *axes = conv->window.axes;

    if (dg_epilogue_has_steps(&conv->epilogue) ||
        (filters->outputs < DG_PLANES_AT_ONCE && filters->taps > MOST_LONE_TAPS))
        return false;
    return conv->is_channels_first && !filters->is_transposed && filters->groups > 1 &&
           filters->outputs <= MOST_OUTPUTS && filters->taps * filters->inputs <= MOST_TERMS &&
           dg_axis_is_pointwise(&axes[0]) && axes[0].pixels == 1 && is_dense(&axes[ROWS]) &&
           is_dense(&axes[COLUMNS]) && dg_window_places(&conv->window) >= MIN_PLACES &&
           axes[COLUMNS].places >= DG_CACHE_LINE / (int64_t)sizeof(float);
}

/* Out of the layout that dg_conv_weight_layout describes. */
static void load_filter(const struct plan *plan, int64_t group, int64_t output, float *to)
{
    const dg_filters *filters = &plan->conv->filters;
    const dg_conv_lanes lanes = dg_choose_conv_lanes(plan->kernels, filters);
    const int64_t terms = filters->taps * filters->inputs;
    int64_t width = lanes == DG_LANES_OF_GROUPS ? filters->groups : 1;

    if (lanes == DG_LANES_OF_OUTPUTS)
        width = dg_panel_width(dg_filter_format(plan->kernels, DG_FLOAT32), filters->outputs);

    const int64_t column =
        lanes == DG_LANES_OF_GROUPS ? group : group * dg_round_up(filters->outputs, width) + output;
    const float *from = plan->conv->w + column / width * terms * width + column % width;
    for (int64_t term = 0; term < terms; term++)
        to[term] = from[term * width];
}

/* The padding at the sides is zero already. */
static void stage_band(const struct plan *plan, const float *plane, int64_t first, int64_t lines,
                       float *to)
{
    const dg_window_axis *axes = plan->conv->window.axes;
    const int64_t width = axes[COLUMNS].pixels;

    first -= axes[ROWS].pad_begin;
    to += axes[COLUMNS].pad_begin;
    for (int64_t line = first; line < first + lines + reach_of(&axes[ROWS]);
         line++, to += plan->pitch) {
        if (line >= 0 && line < axes[ROWS].pixels)
            memcpy(to, plane + line * width, (size_t)width * sizeof *to);
        else
            memset(to, 0, (size_t)width * sizeof *to);
    }
}

static void compute_band(const struct plan *plan, int64_t task, float *x)
{
    const dg_conv *conv = plan->conv;
    const dg_filters *filters = &conv->filters;
    const int64_t height = conv->window.axes[ROWS].places,
                  width = conv->window.axes[COLUMNS].places;
    const int64_t index = task / plan->n_bands, group = index % filters->groups;
    const int64_t first = task % plan->n_bands * plan->band_lines;
    const int64_t lines = dg_min(plan->band_lines, height - first);
    float w[DG_PLANES_AT_ONCE][MOST_TERMS];
    dg_plane_block block = {x,
                            x + filters->inputs * plan->x_plane,
                            plan->y_plane,
                            lines * plan->pitch,
                            plan->offsets,
                            filters->taps * filters->inputs};

    for (int64_t i = 0; i < filters->inputs; i++)
        stage_band(plan, conv->x + (index * filters->inputs + i) * dg_window_pixels(&conv->window),
                   first, lines, x + i * plan->x_plane);
    for (int64_t done = 0; done < filters->outputs; done += block.n_planes) {
        block.n_planes = filters->outputs - done >= DG_PLANES_AT_ONCE ? DG_PLANES_AT_ONCE : 1;
        for (int i = 0; i < block.n_planes; i++) {
            const float *bias = conv->epilogue.bias;

            load_filter(plan, group, done + i, w[i]);
            block.w[i] = w[i];
            block.bias[i] = bias ? bias[group * filters->outputs + done + i] : 0;
        }
        plan->kernels->direct->multiply_planes(&block);
        for (int i = 0; i < block.n_planes; i++) {
            float *y = conv->y + ((index * filters->outputs + done + i) * height + first) * width;

            for (int64_t line = 0; line < lines; line++)
                memcpy(y + line * width, block.y + i * plan->y_plane + line * plan->pitch,
                       (size_t)width * sizeof *y);
        }
    }
}

static void compute_bands(void *context, int64_t begin, int64_t end, int worker)
{
    const struct plan *plan = context;
    float *x = plan->scratch + worker * plan->worker_floats;

    memset(x, 0, (size_t)(plan->conv->filters.inputs * plan->x_plane) * sizeof *x);
    for (int64_t task = begin; task < end; task++)
        compute_band(plan, task, x);
}

static void choose_sizes(struct plan *plan)
{
    enum { PAGE_FLOATS = 1024, LINES_PER_SHARED = 4 };
    const dg_filters *filters = &plan->conv->filters;
    const dg_window_axis *rows = &plan->conv->window.axes[ROWS], *columns = rows + 1;

    plan->pitch = columns->places + reach_of(columns);

    int64_t lines = dg_max(BAND_FLOATS / dg_max(filters->inputs, filters->outputs) / plan->pitch,
                           LINES_PER_SHARED * reach_of(rows) + 1);
    plan->band_lines = dg_ceil_div(rows->places, dg_ceil_div(rows->places, lines));
    plan->n_bands = dg_ceil_div(rows->places, plan->band_lines);
    plan->y_plane = dg_round_up(plan->band_lines * plan->pitch, DG_PLANE_RUN);
    plan->x_plane = plan->y_plane + dg_round_up(reach_of(rows) * plan->pitch + reach_of(columns),
                                                DG_CACHE_LINE / sizeof(float));
    plan->worker_floats = dg_round_up(
        filters->inputs * plan->x_plane + DG_PLANES_AT_ONCE * plan->y_plane, PAGE_FLOATS);
    for (int64_t tap = 0, *offset = plan->offsets; tap < filters->taps; tap++) {
        for (int64_t i = 0; i < filters->inputs; i++)
            *offset++ = i * plan->x_plane + tap / columns->taps * rows->dilation * plan->pitch +
                        tap % columns->taps * columns->dilation;
    }
}

bool dg_planes_run(const dg_machine *machine, const dg_conv *conv)
{
    const dg_filters *filters = &conv->filters;
    struct plan plan = {conv, machine->kernels};

    choose_sizes(&plan);
    plan.scratch = dg_scratch_take(
        machine->scratch, (size_t)(machine->team.size * plan.worker_floats) * sizeof(float));
    if (!plan.scratch)
        return false;

    int64_t terms = plan.y_plane * filters->outputs * filters->taps * filters->inputs;
    dg_parallel_ranges(&machine->team, conv->window.images * filters->groups * plan.n_bands,
                       MIN_TERMS_PER_TASK / terms, compute_bands, &plan);
    return true;
}

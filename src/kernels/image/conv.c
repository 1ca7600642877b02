/* A convolution is a matrix product, with a row for each place and a column for each output
 * channel. The rows are read where they lie: in a channels-last image, the pixels under a row of
 * the window are one segment of the product's depth. Only short segments are gathered. */
#include "kernels/image/conv.h"

#include "kernels/image/direct.h"
#include "kernels/image/planes.h"
#include "kernels/image/winograd.h"
#include "kernels/matmul/blocking.h"

#include <string.h>

enum { MIN_SEGMENT_DEPTH = 48, MIN_FLOATS_PER_TASK = 1 << 13, ROWS_OF_ALL_GROUPS = 128 };

/* ---- Layout ---- */

enum { GROUPS, TAPS = 3 };

static int axis_of_outputs(const dg_filters *filters)
{
    return filters->is_transposed ? 2 : 1;
}

static int axis_of_inputs(const dg_filters *filters)
{
    return filters->is_transposed ? 1 : 2;
}

static dg_layout begin_layout(dg_dtype dtype, const dg_filters *filters)
{
    dg_type type = {dtype, 4, {[GROUPS] = filters->groups, [TAPS] = filters->taps}};

    type.dims[axis_of_outputs(filters)] = filters->outputs;
    type.dims[axis_of_inputs(filters)] = filters->inputs;
    return dg_layout_begin(&type);
}

const dg_weight_format *dg_filter_format(const dg_kernels *kernels, dg_dtype dtype)
{
    return dg_find_weight_format(kernels,
                                 dg_dtype_in(dtype, DG_TYPES_8BIT_INT) ? DG_INT8 : DG_FLOAT32,
                                 &(dg_matrices){.dtype = dtype});
}

bool dg_conv_can_round(const dg_filters *filters)
{
    enum { LEAST_CHANNELS = 16 };

    return !filters->is_transposed && filters->adjoining > 0 && filters->inputs % 2 == 0 &&
           filters->inputs >= LEAST_CHANNELS && filters->outputs >= LEAST_CHANNELS;
}

static bool is_rounded(const dg_conv *conv)
{
    return conv->dtypes.w == DG_BFLOAT16;
}

static bool needs_rounding(const dg_conv *conv)
{
    return is_rounded(conv) && conv->dtypes.x != DG_BFLOAT16;
}

static int64_t element_bytes(const dg_conv *conv)
{
    return is_rounded(conv) ? sizeof(uint16_t) : sizeof(float);
}

dg_layout dg_filter_panels(const dg_weight_format *format, dg_dtype dtype,
                           const dg_filters *filters)
{
    dg_layout layout = begin_layout(dtype, filters);

    dg_layout_add_blocks(&layout, GROUPS, 1);
    dg_layout_add_panels(
        &layout, format, &(dg_matrices){.dtype = dtype},
        (dg_panel_axes){axis_of_outputs(filters), axis_of_inputs(filters), TAPS, DG_NO_AXIS},
        filters->outputs);
    return layout;
}

dg_layout dg_rounded_filter_panels(const dg_kernels *kernels, const dg_filters *filters)
{
    return dg_filter_panels(dg_bfloat16_format(kernels), DG_BFLOAT16, filters);
}

dg_layout dg_conv_weight_layout(const dg_kernels *kernels, dg_dtype dtype,
                                const dg_filters *filters)
{
    dg_conv_lanes lanes = dg_choose_conv_lanes(kernels, filters);
    if (lanes == DG_LANES_OF_OUTPUTS)
        return dg_filter_panels(dg_filter_format(kernels, dtype), dtype, filters);

    dg_layout layout = begin_layout(dtype, filters);
    if (lanes == DG_LANES_OF_GROUPS) {
        dg_layout_add_blocks(&layout, TAPS, 1);
        dg_layout_add_blocks(&layout, GROUPS, 1);
        return layout;
    }
    dg_layout_add_blocks(&layout, GROUPS, 1);
    dg_layout_add_blocks(&layout, axis_of_outputs(filters), 1);
    dg_layout_add_blocks(&layout, TAPS, 1);
    dg_layout_add_blocks(&layout, axis_of_inputs(filters), 1);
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
    const dg_weight_format *rounding; /* or NULL */
    dg_window padded;
    char *x;
};

static void pad_lines(void *context, int64_t begin, int64_t end, int worker)
{
    const struct padding *padding = context;
    const dg_conv *conv = padding->conv;
    const dg_window_axis *from = conv->window.axes, *to = padding->padded.axes;
    int64_t channels = conv->filters.groups * conv->filters.inputs;
    size_t pixel_bytes = (size_t)(channels * element_bytes(conv));
    size_t before = (size_t)(from[2].pad_begin - to[2].pad_begin) * pixel_bytes;
    size_t inside = (size_t)from[2].pixels * pixel_bytes, all = (size_t)to[2].pixels * pixel_bytes;

    (void)worker;
    for (int64_t line = begin; line < end; line++) {
        int64_t row = line % to[1].pixels - from[1].pad_begin + to[1].pad_begin;
        int64_t plane = line / to[1].pixels % to[0].pixels - from[0].pad_begin + to[0].pad_begin;
        int64_t image = line / to[1].pixels / to[0].pixels;
        char *out = padding->x + line * all;
        if (row < 0 || row >= from[1].pixels || plane < 0 || plane >= from[0].pixels) {
            memset(out, 0, all);
            continue;
        }

        int64_t source = (image * from[0].pixels + plane) * from[1].pixels + row;
        int64_t count = from[2].pixels * channels;
        memset(out, 0, before);
        if (padding->rounding)
            padding->rounding->round(conv->x + source * count, count, out + before);
        else
            memcpy(out + before, (const char *)conv->x + source * inside, inside);
        memset(out + before + inside, 0, all - before - inside);
    }
}

/* Makes the convolution read a copy of x that has this window and w's dtype, unless x does. */
static bool stage_input(const dg_machine *machine, dg_conv *conv, dg_window window)
{
    struct padding padding = {
        conv, needs_rounding(conv) ? dg_bfloat16_format(machine->kernels) : NULL, window};
    const dg_window_axis *axes = window.axes;
    if (!padding.rounding && dg_window_pixels(&window) == dg_window_pixels(&conv->window))
        return true;

    int64_t n_lines = window.images * axes[0].pixels * axes[1].pixels;
    int64_t line_floats = axes[2].pixels * conv->filters.groups * conv->filters.inputs;
    padding.x =
        dg_scratch_take(machine->scratch, (size_t)(n_lines * line_floats * element_bytes(conv)));
    if (!padding.x)
        return false;

    dg_parallel_ranges(&machine->team, n_lines, MIN_FLOATS_PER_TASK / line_floats, pad_lines,
                       &padding);
    conv->x = (const void *)padding.x;
    conv->dtypes.x = conv->dtypes.w;
    conv->window = window;
    return true;
}

/* ---- Patches ---- */

static void locate_patches(const void *context, int64_t first_row, int64_t rows, int64_t *pixels)
{
    const dg_window *window = &((const dg_conv *)context)->window;
    dg_place place = dg_place_at(window, first_row);

    for (int64_t row = 0; row < rows; row++, dg_place_next(window, &place)) {
        int64_t pixel = place.image;
        for (int i = 0; i < DG_WINDOW_RANK; i++)
            pixel = pixel * window->axes[i].pixels + place.at[i] * window->axes[i].stride;
        pixels[row] = pixel;
    }
}

static void gather_patches(const void *context, int64_t group, int64_t first_row, int64_t rows,
                           void *to)
{
    const dg_conv *conv = context;
    int64_t group_bytes = conv->filters.inputs * element_bytes(conv);
    dg_patch_source source = {(const char *)conv->x + group * group_bytes,
                              conv->filters.groups * group_bytes, group_bytes, group_bytes};

    dg_gather_patches(&conv->window, &source, first_row, rows, to);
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

/* `conv` may come to read a padded copy of x. */
static bool describe_patches(const dg_machine *machine, dg_conv *conv, dg_patches *patches)
{
    const dg_filters *filters = &conv->filters;
    const dg_window_axis *last = &conv->window.axes[DG_WINDOW_LAST];
    int64_t adjoining = filters->groups == 1 && last->dilation == 1 ? last->taps : 1;
    bool are_short = adjoining < filters->taps && adjoining * filters->inputs < MIN_SEGMENT_DEPTH;

    *patches = (dg_patches){gather_patches, .context = conv};
    if (are_short || is_mostly_padding(&conv->window))
        return stage_input(machine, conv, conv->window);

    const dg_window padded = with_padding_inside(conv->window);
    if (needs_rounding(conv) && filters->taps == 1 &&
        dg_window_pixels(&padded) == dg_window_pixels(&conv->window)) {
        /* No pixel is read twice, so the driver rounds each as it comes to it. */
        *patches = (dg_patches){NULL, locate_patches, conv};
        return true;
    }

    int64_t n_segments = filters->taps / adjoining;
    int64_t *offsets = dg_scratch_take(machine->scratch, (size_t)n_segments * sizeof *offsets);
    if (!offsets || !stage_input(machine, conv, padded))
        return false;
    for (int64_t i = 0; i < n_segments; i++)
        offsets[i] =
            pixels_to_tap(&conv->window, i * adjoining) * filters->groups * filters->inputs;
    *patches = (dg_patches){NULL, locate_patches, conv, adjoining * filters->inputs, offsets};
    return true;
}

/* ---- The job ---- */

/* Groups share the cache lines of a pixel, so all of them take some places before the next. */
bool dg_conv_set_parts(dg_matmul *job, const dg_window *window, const dg_filters *filters,
                       int64_t depth, dg_scratch *scratch)
{
    int64_t n_rows = window->images * dg_window_places(window);
    int64_t n_runs = filters->groups == 1 ? 1 : dg_ceil_div(n_rows, ROWS_OF_ALL_GROUPS);
    dg_matmul_part *parts =
        dg_scratch_take(scratch, (size_t)(n_runs * filters->groups) * sizeof *parts);

    job->parts = parts;
    for (int64_t run = 0; parts && run < n_runs; run++) {
        int64_t row = n_rows * run / n_runs, rows = n_rows * (run + 1) / n_runs - row;
        for (int64_t group = 0; group < filters->groups; group++)
            parts[job->n_parts++] = (dg_matmul_part){
                group, group, row, rows, row, group * filters->outputs, .depth = depth};
    }
    return parts != NULL;
}

static dg_dtype or_float32(dg_dtype dtype)
{
    return dtype ? dtype : DG_FLOAT32;
}

bool dg_conv_multiply(const dg_machine *machine, const dg_conv *conv, const dg_patches *patches)
{
    const dg_filters *filters = &conv->filters;
    const dg_dtype dtype = or_float32(conv->dtypes.w);
    const dg_layout layout =
        is_rounded(conv)
            ? dg_rounded_filter_panels(machine->kernels, filters)
            : dg_filter_panels(dg_filter_format(machine->kernels, dtype), dtype, filters);
    dg_matmul job = {
        .arithmetic = dtype,
        .a = {{conv->x, or_float32(conv->dtypes.x), filters->inputs, 1,
               filters->groups * filters->inputs},
              .patches = patches},
        .products = {{.weight = {{conv->w, dtype}, .n = filters->outputs},
                      .epilogue = conv->epilogue,
                      .c = conv->y,
                      .c_code = {or_float32(conv->dtypes.y)},
                      .c_stride = filters->groups * filters->outputs}},
        .n_products = 1,
        .next_weight = conv->next_weight,
    };
    dg_matrices_set_packed(&job.products->weight.codes, &layout, 1);
    return dg_conv_set_parts(&job, &conv->window, filters, filters->taps * filters->inputs,
                             machine->scratch) &&
           dg_matmul_run(machine, &job);
}

static bool run_as_product(const dg_machine *machine, dg_conv conv)
{
    dg_patches patches;

    return describe_patches(machine, &conv, &patches) && dg_conv_multiply(machine, &conv, &patches);
}

/* The driver prefetches a weight, and takes it in blocks. That repays what it spends on each tile
 * if the rows are few, or if the sums are deep and the weight does not stay in the cache for long.
 */
static bool suits_driver(const dg_conv *conv)
{
    enum { DEEP = 192, NARROW = 32, MANY_ROWS = 400 };
    const dg_filters *filters = &conv->filters;
    int64_t rows = conv->window.images * dg_window_places(&conv->window);
    int64_t depth = filters->taps * filters->inputs;

    if (filters->outputs <= NARROW && filters->groups > 1)
        return false;
    return rows < DG_AMPLE_ROWS ||
           (depth >= DEEP && filters->outputs > NARROW &&
            (rows < MANY_ROWS ||
             dg_outgrows_cache(dg_this_core(), filters->groups * filters->outputs * depth)));
}

/* The other methods need whole images transposed, which a light layer does not repay. */
static bool is_light_and_channels_first(const dg_conv *conv)
{
    enum { MOST_CHANNELS = 32 };

    return conv->is_channels_first && conv->filters.inputs <= MOST_CHANNELS &&
           conv->filters.outputs <= 2 * MOST_CHANNELS;
}

bool dg_conv_is_direct(const dg_kernels *kernels, const dg_conv *conv)
{
    return !is_rounded(conv) &&
           (conv->filters.is_transposed || conv->is_planar || is_light_and_channels_first(conv) ||
            dg_choose_conv_lanes(kernels, &conv->filters) != DG_LANES_OF_OUTPUTS ||
            !(dg_winograd_pays(conv) || suits_driver(conv)));
}

bool dg_conv_run(const dg_machine *machine, const dg_conv *conv)
{
    if (dg_planes_pay(conv))
        return dg_planes_run(machine, conv);
    if (dg_conv_is_direct(machine->kernels, conv))
        return dg_direct_run(machine, conv);
    return !is_rounded(conv) && dg_winograd_pays(conv) ? dg_winograd_run(machine, conv)
                                                       : run_as_product(machine, *conv);
}

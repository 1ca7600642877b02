/* Each point is a matrix product, with a row for each tile. A strip of all 16 is computed in the
 * cache, a block of input channels at a time. The weights are transformed there too: that takes
 * less time than reading the 16 points of a filter from memory in place of its 9 taps. */
#include "kernels/image/winograd.h"

#include "kernels/matmul/blocking.h"

#include <stdalign.h>

enum {
    BLOCK_DEPTH = 64,
    MIN_INPUTS = 32,
    MIN_OUTPUTS = 16,
    MAX_INPUTS = 256, /* with more, a band's points no longer stay in the cache */
    MIN_PLACES = 36,
    MIN_BAND_TILES = 16, /* to repay transforming the weights */
    ROWS = DG_WINDOW_LAST - 1,
    COLUMNS = DG_WINDOW_LAST,
};

static const float zeros[MAX_INPUTS]; /* a pixel of the padding */

struct workspace {
    alignas(DG_CACHE_LINE) dg_planes pixels; /* [band_rows][BLOCK_DEPTH] */
    dg_planes weights;                       /* [BLOCK_DEPTH][panel_width] */
    dg_planes products;                      /* [band_rows][panel_width] */
    const float *taps;                       /* that `weights` came from */
};

struct plan {
    const dg_conv *conv;
    const dg_kernels *kernels;
    dg_window tiles; /* with a place for each tile */
    const dg_weight_format *format;
    int64_t n_tiles, band_rows, panel_width, n_panels;
    struct workspace *workspaces;
};

/* A band of tiles, by a panel of the outputs. */
struct strip {
    int64_t row, rows;
    int64_t panel, column, columns;
};

static bool is_plain_three(const dg_window_axis *axis)
{
    return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1 && axis->places > 2;
}

bool dg_winograd_pays(const dg_conv *conv)
{
    const dg_window_axis *axes = conv->window.axes;
    const dg_filters *filters = &conv->filters;
    bool is_flat = axes[0].taps == 1 && axes[0].pad_begin == 0 && axes[0].pad_end == 0;

    return is_flat && is_plain_three(&axes[ROWS]) && is_plain_three(&axes[COLUMNS]) &&
           dg_window_places(&conv->window) >= MIN_PLACES && filters->groups == 1 &&
           filters->inputs <= MAX_INPUTS && filters->inputs >= MIN_INPUTS &&
           filters->outputs >= MIN_OUTPUTS;
}

/* The window whose places are the tiles. */
static dg_window window_of_tiles(dg_window window)
{
    for (int i = ROWS; i <= COLUMNS; i++)
        window.axes[i].places = dg_ceil_div(window.axes[i].places, DG_TILE_SIDE);
    return window;
}

static dg_planes planes_from(dg_planes planes, int64_t offset)
{
    return (dg_planes){planes.data + offset, planes.stride};
}

/* ---- One strip ---- */

/* The channels from `first` on, of each pixel of the tile's square. */
DG_INLINE void find_square(const struct plan *plan, const dg_place *tile, int64_t first,
                           const float *square[DG_WINOGRAD_POINTS])
{
    const dg_window_axis *axes = plan->tiles.axes;
    int64_t channels = plan->conv->filters.inputs;
    int64_t height = axes[ROWS].pixels, width = axes[COLUMNS].pixels;
    int64_t plane = tile->image * axes[0].pixels + tile->at[0] * axes[0].stride;
    int64_t top = tile->at[ROWS] * DG_TILE_SIDE - axes[ROWS].pad_begin;
    int64_t left = tile->at[COLUMNS] * DG_TILE_SIDE - axes[COLUMNS].pad_begin;

    for (int64_t down = top; down < top + DG_SQUARE_SIDE; down++) {
        for (int64_t across = left; across < left + DG_SQUARE_SIDE; across++) {
            bool is_inside = down >= 0 && down < height && across >= 0 && across < width;
            int64_t pixel = (plane * height + down) * width + across;
            *square++ = is_inside ? plan->conv->x + pixel * channels + first : zeros;
        }
    }
}

/* A block of the channels, from `first` on, of each square of the band. */
static void transform_band(const struct plan *plan, const struct strip *strip, int64_t first,
                           dg_planes points)
{
    int64_t channels = plan->conv->filters.inputs;
    dg_place tile = dg_place_at(&plan->tiles, strip->row);

    for (int64_t row = 0; row < strip->rows; row++, dg_place_next(&plan->tiles, &tile)) {
        const float *square[DG_WINOGRAD_POINTS];

        find_square(plan, &tile, first, square);
        plan->kernels->winograd->transform_pixels(square, dg_min(BLOCK_DEPTH, channels - first),
                                                  planes_from(points, row * BLOCK_DEPTH));
    }
}

/* The first tap of a block of the weight. Past a panel's last block comes the next panel's first,
 * and NULL past them all. */
static const float *block_of_weight(const struct plan *plan, int64_t panel, int64_t first)
{
    int64_t channels = plan->conv->filters.inputs;

    if (first == channels)
        return panel + 1 < plan->n_panels ? block_of_weight(plan, panel + 1, 0) : NULL;
    return plan->conv->w + (panel * DG_WINOGRAD_TAPS * channels + first) * plan->panel_width;
}

/* Adds the channels from `first` on to each point's product, and fetches the next block's taps. */
static void multiply_block(const struct plan *plan, const struct strip *strip, int64_t first,
                           struct workspace *space)
{
    int64_t width = plan->panel_width, channels = plan->conv->filters.inputs;
    int64_t tap_stride = channels * width;
    dg_matmul_block block = {
        .rows = strip->rows,
        .depth = dg_min(BLOCK_DEPTH, channels - first),
        .columns = dg_round_up(strip->columns, plan->format->column_multiple),
        .a_stride = BLOCK_DEPTH,
        .b = {NULL, DG_FLOAT32, width, 1},
        .sums_stride = width,
        .accumulate = first > 0,
    };
    const float *taps = block_of_weight(plan, strip->panel, first);
    const float *next = block_of_weight(plan, strip->panel, first + block.depth);

    if (space->taps != taps)
        plan->kernels->winograd->transform_weights(taps, tap_stride, block.depth * width,
                                                   space->weights);
    space->taps = taps;

    for (int64_t point = 0; point < DG_WINOGRAD_POINTS; point++) {
        block.a = space->pixels.data + point * space->pixels.stride;
        block.b.data = space->weights.data + point * space->weights.stride;
        block.sums = space->products.data + point * space->products.stride;
        block.upcoming = (dg_upcoming){0};
        if (next && point < DG_WINOGRAD_TAPS)
            block.upcoming = (dg_upcoming){next + point * tap_stride, block.depth,
                                           width * (int64_t)sizeof(float)};
        plan->format->multiply(&block);
    }
}

struct tile {
    const struct plan *plan;
    const struct strip *strip;
    dg_place place;
};

static void convolve_directly(const void *context, int place, float *sums)
{
    const struct tile *tile = context;
    const struct plan *plan = tile->plan;
    const float *square[DG_WINOGRAD_POINTS];
    dg_matmul_block block = {
        .rows = 1,
        .depth = plan->conv->filters.inputs,
        .columns = dg_round_up(tile->strip->columns, plan->format->column_multiple),
        .b = {NULL, DG_FLOAT32, plan->panel_width, 1},
        .sums = sums,
    };

    find_square(plan, &tile->place, 0, square);
    for (int tap = 0; tap < DG_WINOGRAD_TAPS; tap++, block.accumulate = true) {
        block.a = square[(place / DG_TILE_SIDE + tap / 3) * DG_SQUARE_SIDE + place % DG_TILE_SIDE +
                         tap % 3];
        block.b.data =
            block_of_weight(plan, tile->strip->panel, 0) + tap * block.depth * plan->panel_width;
        plan->format->multiply(&block);
    }
}

static void list_rows(const dg_window *window, const dg_place *tile, int64_t rows[DG_TILE_PLACES])
{
    int64_t height = window->axes[ROWS].places, width = window->axes[COLUMNS].places;
    int64_t plane = tile->image * window->axes[0].places + tile->at[0];

    for (int i = 0; i < DG_TILE_PLACES; i++) {
        int64_t down = tile->at[ROWS] * DG_TILE_SIDE + i / DG_TILE_SIDE;
        int64_t across = tile->at[COLUMNS] * DG_TILE_SIDE + i % DG_TILE_SIDE;
        rows[i] = down < height && across < width ? (plane * height + down) * width + across : -1;
    }
}

static void finish_strip(const struct plan *plan, const struct strip *strip, dg_planes products)
{
    const dg_conv *conv = plan->conv;
    dg_epilogue epilogue = dg_epilogue_from(&conv->epilogue, 0, strip->column);
    struct tile tile = {plan, strip, dg_place_at(&plan->tiles, strip->row)};
    dg_tile_output output = {conv->y + strip->column, conv->filters.outputs, strip->columns,
                             .epilogue = &epilogue,   convolve_directly,     &tile};

    for (int64_t row = 0; row < strip->rows; row++, dg_place_next(&plan->tiles, &tile.place)) {
        list_rows(&conv->window, &tile.place, output.rows);
        plan->kernels->winograd->finish_tile(planes_from(products, row * plan->panel_width),
                                             &output);
    }
}

/* Strips go along each band first. */
static void compute_strip(void *context, int64_t index, int worker)
{
    const struct plan *plan = context;
    struct workspace *space = &plan->workspaces[worker];
    struct strip strip = {index / plan->n_panels * plan->band_rows,
                          .panel = index % plan->n_panels};

    strip.rows = dg_min(plan->band_rows, plan->n_tiles - strip.row);
    strip.column = strip.panel * plan->panel_width;
    strip.columns = dg_min(plan->panel_width, plan->conv->filters.outputs - strip.column);
    for (int64_t first = 0; first < plan->conv->filters.inputs; first += BLOCK_DEPTH) {
        transform_band(plan, &strip, first, space->pixels);
        multiply_block(plan, &strip, first, space);
    }
    finish_strip(plan, &strip, space->products);
}

/* ---- Planning ---- */

/* Every band transforms the weights again, so bands are as tall as the cache allows. */
static int64_t choose_band_rows(const struct plan *plan, int threads)
{
    int64_t tile_bytes = DG_WINOGRAD_POINTS * BLOCK_DEPTH * (int64_t)sizeof(float);
    dg_band_request request = {
        .rows = plan->n_tiles,
        .n_parts = 1,
        .n_strips = plan->n_panels,
        .most_rows = dg_max(dg_cpu_cache_bytes(2) / 4 / tile_bytes, MIN_BAND_TILES),
        .least_rows = MIN_BAND_TILES,
        .b_is_packed = true,
    };

    return dg_choose_band_rows(&request, threads);
}

/* An odd number of cache lines apart, the planes do not evict each other. */
static bool take_planes(dg_scratch *scratch, int64_t count, dg_planes *planes)
{
    int64_t per_line = DG_CACHE_LINE / sizeof(float);

    planes->stride = (dg_ceil_div(count, per_line) | 1) * per_line;
    planes->data =
        dg_scratch_take(scratch, (size_t)planes->stride * DG_WINOGRAD_POINTS * sizeof(float));
    return planes->data != NULL;
}

static bool take_workspace(const struct plan *plan, dg_scratch *scratch, struct workspace *space)
{
    int64_t rows = plan->band_rows;

    *space = (struct workspace){0};
    return take_planes(scratch, rows * BLOCK_DEPTH, &space->pixels) &&
           take_planes(scratch, BLOCK_DEPTH * plan->panel_width, &space->weights) &&
           take_planes(scratch, rows * plan->panel_width, &space->products);
}

bool dg_winograd_run(const dg_machine *machine, const dg_conv *conv)
{
    struct plan plan = {
        .conv = conv,
        .kernels = machine->kernels,
        .tiles = window_of_tiles(conv->window),
        .format = dg_filter_format(machine->kernels, DG_FLOAT32),
        .workspaces =
            dg_scratch_take(machine->scratch, (size_t)machine->team.size * sizeof *plan.workspaces),
    };
    if (!plan.workspaces)
        return false;

    plan.n_tiles = plan.tiles.images * dg_window_places(&plan.tiles);
    plan.panel_width = dg_panel_width(plan.format, conv->filters.outputs);
    plan.n_panels = dg_ceil_div(conv->filters.outputs, plan.panel_width);
    plan.band_rows = choose_band_rows(&plan, machine->team.size);

    int64_t n_strips = dg_ceil_div(plan.n_tiles, plan.band_rows) * plan.n_panels;
    for (int64_t i = 0; i < dg_min(machine->team.size, n_strips); i++) {
        if (!take_workspace(&plan, machine->scratch, &plan.workspaces[i]))
            return false;
    }
    dg_parallel_for(&machine->team, n_strips, compute_strip, &plan);
    return true;
}

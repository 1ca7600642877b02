/* Each point is a matrix product, with a row for each tile. A strip of them all is computed in the
 * cache. The weights are transformed there too: that takes less time than reading a filter's points
 * from memory in place of its 9 taps.
 *
 * With small tiles, a tall band meets the weights a block of input channels at a time. With large
 * ones, a panel of all the weights stays in the cache while bands pass. */
#include "kernels/image/winograd.h"

#include "base/cpu.h"

#include <stdalign.h>

enum {
    BLOCK_DEPTH = 128,
    MIN_INPUTS = 32,
    MIN_OUTPUTS = 16,
    MAX_INPUTS = 256, /* with more, a band's points no longer stay in the cache */
    MIN_PLACES = 36,
    MIN_BAND_TILES = 16, /* to repay transforming the weights */
    MAX_BAND_TILES = 64,
    /* For large tiles. */
    LARGE_MAX_INPUTS = BLOCK_DEPTH,
    LARGE_MIN_SIDE = 20,
    ROWS = DG_WINDOW_LAST - 1,
    COLUMNS = DG_WINDOW_LAST,
};

static const float zeros[MAX_INPUTS]; /* a pixel of the padding */

struct workspace {
    alignas(DG_CACHE_LINE) dg_planes pixels; /* [band_rows][block_depth] */
    dg_planes weights;                       /* [block_depth][panel_width] */
    dg_planes products;                      /* [band_rows][panel_width] */
    const float *taps;                       /* that `weights` came from */
};

struct plan {
    const dg_conv *conv;
    const dg_kernels *kernels;
    dg_window tiles; /* with a place for each tile */
    const dg_weight_format *format;
    int side, n_points; /* of a tile */
    int64_t n_tiles, band_rows, n_bands, block_depth;
    int64_t panel_width, n_strips;
    struct workspace *workspaces;
};

/* A band of tiles, by a panel. */
struct strip {
    int64_t row, rows;
    int64_t column, columns;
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
static dg_window window_of_tiles(dg_window window, int side)
{
    for (int i = ROWS; i <= COLUMNS; i++)
        window.axes[i].places = dg_ceil_div(window.axes[i].places, side);
    return window;
}

static dg_planes planes_from(dg_planes planes, int64_t offset)
{
    return (dg_planes){planes.data + offset, planes.stride};
}

/* ---- One strip ---- */

/* The channels from `first` on, of each pixel of the tile's square. */
DG_INLINE void find_square(const struct plan *plan, const dg_place *tile, int64_t first,
                           const float *square[DG_MOST_POINTS])
{
    const dg_window_axis *axes = plan->tiles.axes;
    int64_t channels = plan->conv->filters.inputs;
    int64_t height = axes[ROWS].pixels, width = axes[COLUMNS].pixels;
    int64_t plane = tile->image * axes[0].pixels + tile->at[0] * axes[0].stride;
    int64_t top = tile->at[ROWS] * plan->side - axes[ROWS].pad_begin;
    int64_t left = tile->at[COLUMNS] * plan->side - axes[COLUMNS].pad_begin;

    for (int64_t down = top; down < top + plan->side + DG_TILE_BORDER; down++) {
        for (int64_t across = left; across < left + plan->side + DG_TILE_BORDER; across++) {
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
        const float *square[DG_MOST_POINTS];

        find_square(plan, &tile, first, square);
        plan->kernels->winograd->transform_pixels(plan->side, square,
                                                  dg_min(plan->block_depth, channels - first),
                                                  planes_from(points, row * plan->block_depth));
    }
}

/* The first tap of a block of the weight. Past a strip's last block comes the next strip's first,
 * and NULL past them all. */
static const float *block_of_weight(const struct plan *plan, int64_t column, int64_t first)
{
    const int64_t channels = plan->conv->filters.inputs, width = plan->panel_width;

    if (first == channels) {
        column += plan->panel_width;
        return column < plan->conv->filters.outputs ? block_of_weight(plan, column, 0) : NULL;
    }
    return plan->conv->w + column * DG_WINOGRAD_TAPS * channels + first * width;
}

/* What to fetch during each point's product. With large tiles that is the next band's squares,
 * and else the next block's taps. */
static void list_upcoming(const struct plan *plan, const struct strip *strip, int64_t end,
                          dg_upcoming *list)
{
    const int64_t channels = plan->conv->filters.inputs, size = sizeof(float);

    if (plan->side != DG_LARGE_TILE) {
        const float *next = block_of_weight(plan, strip->column, end);
        for (int tap = 0; next && tap < DG_WINOGRAD_TAPS; tap++)
            list[tap] =
                (dg_upcoming){next + tap * channels * plan->panel_width,
                              dg_min(plan->block_depth, channels), plan->panel_width * size};
        return;
    }

    enum { N = DG_LARGE_TILE + DG_TILE_BORDER };
    const dg_place tile = dg_place_at(&plan->tiles, (strip->row + strip->rows) % plan->n_tiles);
    const int64_t piece = dg_ceil_div(strip->rows * DG_LARGE_TILE * channels, N);
    const float *square[DG_MOST_POINTS],
        *last = plan->conv->x + plan->tiles.images * dg_window_pixels(&plan->tiles) * channels - 1;

    find_square(plan, &tile, 0, square);
    for (int point = 0; point < N * N; point++) {
        const float *row = square[point / N * N + 1];
        if (row != zeros && point % N * piece < last - row)
            list[point] = (dg_upcoming){row + point % N * piece, 1, piece * size};
    }
}

/* Adds the channels from `first` on to each point's product, and fetches what is needed next. */
static void multiply_block(const struct plan *plan, const struct strip *strip, int64_t first,
                           struct workspace *space)
{
    const int64_t channels = plan->conv->filters.inputs;
    dg_matmul_block block = {
        .rows = strip->rows,
        .depth = dg_min(plan->block_depth, channels - first),
        .columns = dg_round_up(strip->columns, plan->format->column_multiple),
        .a_stride = plan->block_depth,
        .b = {NULL, DG_FLOAT32, plan->panel_width, 1},
        .sums_stride = plan->panel_width,
        .accumulate = first > 0,
    };
    const float *taps = block_of_weight(plan, strip->column, first);
    dg_upcoming upcoming[DG_MOST_POINTS] = {0};

    list_upcoming(plan, strip, first + block.depth, upcoming);
    if (space->taps != taps)
        plan->kernels->winograd->transform_weights(plan->side, taps, channels * plan->panel_width,
                                                   block.depth * plan->panel_width, space->weights);
    space->taps = taps;

    for (int point = 0; point < plan->n_points; point++) {
        block.a = space->pixels.data + point * space->pixels.stride;
        block.b.data = space->weights.data + point * space->weights.stride;
        block.sums = space->products.data + point * space->products.stride;
        block.upcoming = upcoming[point];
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
    const float *square[DG_MOST_POINTS];
    dg_matmul_block block = {
        .rows = 1,
        .depth = plan->conv->filters.inputs,
        .columns = dg_round_up(tile->strip->columns, plan->format->column_multiple),
        .b = {NULL, DG_FLOAT32, plan->panel_width, 1},
        .sums = sums,
    };

    find_square(plan, &tile->place, 0, square);
    for (int tap = 0; tap < DG_WINOGRAD_TAPS; tap++, block.accumulate = true) {
        block.a = square[(place / plan->side + tap / 3) * (plan->side + DG_TILE_BORDER) +
                         place % plan->side + tap % 3];
        block.b.data =
            block_of_weight(plan, tile->strip->column, 0) + tap * block.depth * plan->panel_width;
        plan->format->multiply(&block);
    }
}

static void list_rows(const struct plan *plan, const dg_place *tile, int64_t *rows)
{
    const dg_window *window = &plan->conv->window;
    int64_t height = window->axes[ROWS].places, width = window->axes[COLUMNS].places;
    int64_t plane = tile->image * window->axes[0].places + tile->at[0];

    for (int64_t down = tile->at[ROWS] * plan->side, i = 0; i < plan->side; i++, down++) {
        for (int64_t across = tile->at[COLUMNS] * plan->side, j = 0; j < plan->side; j++, across++)
            *rows++ =
                down < height && across < width ? (plane * height + down) * width + across : -1;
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
        list_rows(plan, &tile.place, output.rows);
        plan->kernels->winograd->finish_tile(
            plan->side, planes_from(products, row * plan->panel_width), &output);
    }
}

static void compute_strip(void *context, int64_t index, int worker)
{
    const struct plan *plan = context;
    const bool is_large = plan->side == DG_LARGE_TILE;
    const int64_t band = is_large ? index % plan->n_bands : index / plan->n_strips;
    struct workspace *space = &plan->workspaces[worker];
    struct strip strip = {plan->n_tiles * band / plan->n_bands};

    strip.rows = plan->n_tiles * (band + 1) / plan->n_bands - strip.row;
    strip.column = (is_large ? index / plan->n_bands : index % plan->n_strips) * plan->panel_width;
    strip.columns = dg_min(plan->panel_width, plan->conv->filters.outputs - strip.column);
    for (int64_t first = 0; first < plan->conv->filters.inputs; first += plan->block_depth) {
        transform_band(plan, &strip, first, space->pixels);
        multiply_block(plan, &strip, first, space);
    }
    finish_strip(plan, &strip, space->products);
}

/* ---- Planning ---- */

/* Each band reads the transformed weights again, so bands are as tall as the cache allows. Then
 * there are more, until the threads have equally many strips. */
static int64_t count_bands(const struct plan *plan, int threads)
{
    int64_t tile_bytes = plan->n_points * plan->block_depth * (int64_t)sizeof(float);
    int64_t tiles = dg_min(dg_cpu_cache_bytes(2) / 2 / tile_bytes, MAX_BAND_TILES);
    int64_t count = dg_ceil_div(plan->n_tiles, dg_max(tiles, MIN_BAND_TILES));

    while (count * plan->n_strips % threads != 0 && count < plan->n_tiles / MIN_BAND_TILES)
        count++;
    return count;
}

/* An odd number of cache lines apart, the planes do not evict each other. */
static bool take_planes(const struct plan *plan, dg_scratch *scratch, int64_t count,
                        dg_planes *planes)
{
    int64_t per_line = DG_CACHE_LINE / sizeof(float);

    planes->stride = (dg_ceil_div(count, per_line) | 1) * per_line;
    planes->data =
        dg_scratch_take(scratch, (size_t)planes->stride * plan->n_points * sizeof(float));
    return planes->data != NULL;
}

static bool take_workspace(const struct plan *plan, dg_scratch *scratch, struct workspace *space)
{
    int64_t rows = plan->band_rows;

    *space = (struct workspace){0};
    return take_planes(plan, scratch, rows * plan->block_depth, &space->pixels) &&
           take_planes(plan, scratch, plan->block_depth * plan->panel_width, &space->weights) &&
           take_planes(plan, scratch, rows * plan->panel_width, &space->products);
}

static void choose_sizes(struct plan *plan, int threads)
{
    const dg_filters *filters = &plan->conv->filters;
    const dg_window_axis *axes = plan->conv->window.axes;

    plan->panel_width = dg_panel_width(plan->format, filters->outputs);
    const bool is_large = filters->inputs <= LARGE_MAX_INPUTS &&
                          dg_min(axes[ROWS].places, axes[COLUMNS].places) >= LARGE_MIN_SIDE;

    plan->side = is_large ? DG_LARGE_TILE : DG_SMALL_TILE;
    plan->n_points = (plan->side + DG_TILE_BORDER) * (plan->side + DG_TILE_BORDER);
    plan->tiles = window_of_tiles(plan->conv->window, plan->side);
    plan->n_tiles = plan->tiles.images * dg_window_places(&plan->tiles);
    plan->block_depth =
        dg_min(dg_round_up(filters->inputs, plan->format->column_multiple), BLOCK_DEPTH);
    plan->n_strips = dg_ceil_div(filters->outputs, plan->panel_width);
    plan->n_bands = count_bands(plan, threads);
    plan->band_rows = dg_ceil_div(plan->n_tiles, plan->n_bands);
}

bool dg_winograd_run(const dg_machine *machine, const dg_conv *conv)
{
    struct plan plan = {
        .conv = conv,
        .kernels = machine->kernels,
        .format = dg_filter_format(machine->kernels, DG_FLOAT32),
        .workspaces =
            dg_scratch_take(machine->scratch, (size_t)machine->team.size * sizeof *plan.workspaces),
    };
    if (!plan.workspaces)
        return false;

    choose_sizes(&plan, machine->team.size);
    for (int64_t i = 0; i < dg_min(machine->team.size, plan.n_bands * plan.n_strips); i++) {
        if (!take_workspace(&plan, machine->scratch, &plan.workspaces[i]))
            return false;
    }
    dg_parallel_for(&machine->team, plan.n_bands * plan.n_strips, compute_strip, &plan);
    return true;
}

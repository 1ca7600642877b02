/* A task pools a tile of the result: some rows by some columns. Its first pass fills a buffer with
 * a padded line for each of those rows, which stays in the first cache for the second. */
#include "kernels/image/pooling.h"

#include <math.h>

enum { DEPTH, HEIGHT, WIDTH };
enum {
    LINE_BYTES = 8 << 10,
    BUFFER_BYTES = 16 << 10,
    MOST_ROWS = 64,
    MIN_BYTES_PER_TASK = 16 << 10
};

struct plan {
    const dg_pooling *job;
    const dg_pooling_kernels *kernels;
    int64_t size;             /* of an element, in bytes */
    int64_t rows, columns;    /* of a whole tile */
    int64_t n_down, n_across; /* tiles */
    int64_t pitch;            /* of the buffer's lines, in elements */
    char *memory;             /* for each worker: the buffer, and then the columns' divisors */
    int64_t buffer_bytes, worker_bytes;
};

struct tile {
    const struct plan *plan;
    int64_t image, layer;
    int64_t row, n_rows, column, n_columns;
    int64_t origin, begin, end; /* the pixel at which a line starts, and those inside the image */
    char *memory, *buffer;
    float row_divisors[MOST_ROWS], *column_divisors;
};

static int64_t span_of(const dg_window_axis *axis, int64_t places)
{
    return (places - 1) * axis->stride + (axis->taps - 1) * axis->dilation + 1;
}

bool dg_pooling_suits(const dg_window *window)
{
    const dg_window_axis *axis = &window->axes[WIDTH];
    return span_of(axis, axis->places) <= 4 * axis->pixels + 64;
}

static float divisor_at(const dg_pooling *job, int along, int64_t place)
{
    const dg_window_axis *axis = &job->window.axes[along];
    return (float)(job->counts_padding ? dg_padded_taps_along(axis, place)
                                       : dg_taps_along(axis, place).count);
}

/* ---- A tile's columns ---- */

static void fill_padding(const struct tile *tile, int64_t first_pixel, int64_t end_pixel)
{
    const struct plan *plan = tile->plan;
    const dg_pooling *job = plan->job;
    int64_t count = (end_pixel - first_pixel) * job->channels;

    for (int64_t row = 0; count > 0 && row < plan->rows; row++) {
        char *at = tile->buffer +
                   (row * plan->pitch + (first_pixel - tile->origin) * job->channels) * plan->size;
        if (job->dtype != DG_FLOAT32)
            memset(at, job->dtype == DG_INT8 ? INT8_MIN : 0, (size_t)count);
        for (int64_t i = 0; job->dtype == DG_FLOAT32 && i < count; i++)
            ((float *)at)[i] = job->kind == DG_POOL_MAX ? -INFINITY : 0;
    }
}

static void choose_columns(struct tile *tile, int64_t column)
{
    const dg_pooling *job = tile->plan->job;
    const dg_window_axis *axis = &job->window.axes[WIDTH];

    tile->column = column;
    tile->n_columns = dg_min(tile->plan->columns, axis->places - column);
    tile->origin = column * axis->stride - axis->pad_begin;

    int64_t limit = tile->origin + span_of(axis, tile->n_columns);
    tile->begin = dg_min(dg_max(tile->origin, 0), limit);
    tile->end = dg_max(dg_min(limit, axis->pixels), tile->begin);

    /* So that the first pass stores whole cache lines. */
    int64_t padding = (tile->begin - tile->origin) * job->channels * tile->plan->size;
    tile->buffer = tile->memory + (dg_round_up(padding, DG_CACHE_LINE) - padding);
    fill_padding(tile, tile->origin, tile->begin);
    fill_padding(tile, tile->end, limit);

    bool is_inside = tile->begin == tile->origin && tile->end == limit;
    for (int64_t i = 0; job->kind == DG_POOL_AVERAGE && i < tile->n_columns; i++)
        tile->column_divisors[i] =
            is_inside ? (float)axis->taps : divisor_at(job, WIDTH, column + i);
}

/* ---- The two passes ---- */

static int64_t first_pixel_of(const struct tile *tile, dg_tap_span layers, dg_tap_span rows)
{
    const dg_window_axis *axes = tile->plan->job->window.axes;
    int64_t layer = tile->image * axes[DEPTH].pixels + layers.pixel;

    return (layer * axes[HEIGHT].pixels + rows.pixel) * axes[WIDTH].pixels;
}

static int64_t first_place_of(const struct tile *tile)
{
    const dg_window_axis *axes = tile->plan->job->window.axes;
    int64_t layer = tile->image * axes[DEPTH].places + tile->layer;

    return (layer * axes[HEIGHT].places + tile->row) * axes[WIDTH].places + tile->column;
}

/* Rows that have all their taps inside the image go together. */
static void combine_rows(struct tile *tile)
{
    const struct plan *plan = tile->plan;
    const dg_pooling *job = plan->job;
    const dg_window_axis *depth = &job->window.axes[DEPTH], *height = &job->window.axes[HEIGHT];
    int64_t line = job->window.axes[WIDTH].pixels * job->channels;
    dg_tap_span layers = dg_taps_along(depth, tile->layer);
    dg_pool_pass pass = {
        job,
        .is_first = true,
        .length = (tile->end - tile->begin) * job->channels,
        .y_step = plan->pitch,
        .stride = 1,
        .terms = {{layers.count, layers.count > 1 ? depth->dilation * height->pixels * line : 0}},
    };

    for (int64_t row = 0; row < tile->n_rows; row += pass.n_runs) {
        dg_tap_span rows = dg_taps_along(height, tile->row + row);
        int64_t first = layers.count && rows.count ? first_pixel_of(tile, layers, rows) : 0;

        pass.n_runs = dg_min(dg_count_alike_along(height, tile->row + row), tile->n_rows - row);
        pass.x_step = pass.n_runs > 1 ? height->stride * line : 0;
        pass.terms[1] =
            (struct dg_pool_terms){rows.count, rows.count > 1 ? height->dilation * line : 0};
        pass.x = (const char *)job->x + (first + tile->begin) * job->channels * plan->size;
        pass.y = tile->buffer +
                 (row * plan->pitch + (tile->begin - tile->origin) * job->channels) * plan->size;
        plan->kernels->combine(&pass);

        float divisor = divisor_at(job, HEIGHT, tile->row + row);
        for (int64_t i = 0; job->kind == DG_POOL_AVERAGE && i < pass.n_runs; i++)
            tile->row_divisors[row + i] = divisor;
    }
}

/* A vector holds neighbouring places if it can, and else the channels of one. */
static void combine_columns(const struct tile *tile)
{
    const struct plan *plan = tile->plan;
    const dg_pooling *job = plan->job;
    const dg_window_axis *width = &job->window.axes[WIDTH];
    int64_t channels = job->channels, line = width->places * channels;
    float layer_divisor = divisor_at(job, DEPTH, tile->layer);
    dg_pool_pass pass = {
        job,
        .x = tile->buffer,
        .y = (char *)job->y + first_place_of(tile) * channels * plan->size,
        .n_runs = tile->n_rows,
        .length = tile->n_columns,
        .x_step = plan->pitch,
        .y_step = line,
        .stride = width->stride,
        .terms = {{1}, {width->taps, width->dilation * channels}},
        .divisor = layer_divisor,
        .run_divisors = tile->row_divisors,
        .element_divisors = tile->column_divisors,
    };

    if (channels == 1 && width->stride <= (job->dtype == DG_FLOAT32 ? 2 : 1)) {
        plan->kernels->combine(&pass);
        return;
    }
    pass.n_runs = tile->n_columns;
    pass.length = pass.y_step = channels;
    pass.x_step = tile->n_columns > 1 ? width->stride * channels : 0;
    pass.stride = 1;
    pass.run_divisors = tile->column_divisors;
    pass.element_divisors = NULL;
    for (int64_t row = 0; row < tile->n_rows; row++) {
        pass.divisor = layer_divisor * tile->row_divisors[row];
        plan->kernels->combine(&pass);
        pass.x = (const char *)pass.x + plan->pitch * plan->size;
        pass.y = (char *)pass.y + line * plan->size;
    }
}

/* ---- Indices ---- */

/* Notes each pixel of one row of x that has its window's maximum, the earliest last. */
static void match_row(const struct tile *tile, int64_t first_pixel, int64_t first_place)
{
    const dg_pooling *job = tile->plan->job;
    const dg_window by_taps = dg_window_by_taps(job->window);
    const dg_window_axis *axis = &by_taps.axes[WIDTH];
    const float *x = job->x, *y = (const float *)job->y + first_place - tile->column;
    int64_t *indices = job->indices + first_place - tile->column;

    for (int64_t tap = axis->places - 1; tap >= 0; tap--) {
        dg_tap_span places = dg_taps_along(axis, tap);
        int64_t begin = dg_max(places.first, tile->column), step = axis->dilation;
        int64_t end = dg_min(places.first + places.count, tile->column + tile->n_columns);

        for (int64_t i = begin; i < end; i++) {
            int64_t pixel = first_pixel + places.pixel + (i - places.first) * step;
            int64_t matches = (x[pixel] == y[i]) | isnan(x[pixel]); /* a branch would be a guess */
            indices[i] += (pixel - indices[i]) & -(int64_t)(matches != 0);
        }
    }
}

static void find_indices(const struct tile *tile)
{
    const dg_pooling *job = tile->plan->job;
    const dg_window_axis *axes = job->window.axes;
    dg_tap_span layers = dg_taps_along(&axes[DEPTH], tile->layer);

    for (int64_t row = 0; row < tile->n_rows; row++) {
        dg_tap_span rows = dg_taps_along(&axes[HEIGHT], tile->row + row);
        int64_t place = first_place_of(tile) + row * axes[WIDTH].places;

        memset(job->indices + place, -1, (size_t)tile->n_columns * sizeof *job->indices);
        for (int64_t layer = layers.count - 1; layer >= 0; layer--) {
            for (int64_t tap = rows.count - 1; tap >= 0; tap--) {
                int64_t below = layer * axes[DEPTH].dilation * axes[HEIGHT].pixels +
                                tap * axes[HEIGHT].dilation;
                match_row(tile, first_pixel_of(tile, layers, rows) + below * axes[WIDTH].pixels,
                          place);
            }
        }
    }
}

/* ---- Tasks ---- */

static void pool_tiles(void *context, int64_t begin, int64_t end, int worker)
{
    const struct plan *plan = context;
    const dg_window_axis *axes = plan->job->window.axes;
    char *memory = plan->memory + worker * plan->worker_bytes;
    struct tile tile = {plan, .column = -1, .memory = memory,
                        .column_divisors = (float *)(memory + plan->buffer_bytes)};

    for (int64_t task = begin; task < end; task++) {
        int64_t column = task % plan->n_across * plan->columns, band = task / plan->n_across;
        int64_t layer = band / plan->n_down;

        if (column != tile.column)
            choose_columns(&tile, column);
        tile.image = layer / axes[DEPTH].places;
        tile.layer = layer % axes[DEPTH].places;
        tile.row = band % plan->n_down * plan->rows;
        tile.n_rows = dg_min(plan->rows, axes[HEIGHT].places - tile.row);
        combine_rows(&tile);
        combine_columns(&tile);
        if (plan->job->indices)
            find_indices(&tile);
    }
}

static void choose_tile(struct plan *plan)
{
    const dg_window_axis *axes = plan->job->window.axes, *width = &axes[WIDTH];
    int64_t pixel_bytes = plan->job->channels * plan->size;
    /* A line is a few windows long, or the first pass would do most columns more than once. */
    int64_t pixels = dg_max(LINE_BYTES / pixel_bytes, 4 * span_of(width, 1));

    plan->n_across = dg_ceil_div(width->places, (pixels - span_of(width, 1)) / width->stride + 1);
    plan->columns = dg_ceil_div(width->places, plan->n_across);
    plan->n_across = dg_ceil_div(width->places, plan->columns);

    int64_t line_bytes = dg_round_up(span_of(width, plan->columns) * pixel_bytes, DG_CACHE_LINE);
    plan->pitch = line_bytes / plan->size;
    plan->rows =
        dg_min(dg_min(dg_ceil_div(BUFFER_BYTES, line_bytes), MOST_ROWS), axes[HEIGHT].places);
    plan->n_down = dg_ceil_div(axes[HEIGHT].places, plan->rows);
    plan->buffer_bytes = plan->rows * line_bytes + DG_CACHE_LINE + DG_POOL_SLACK;
    plan->worker_bytes =
        plan->buffer_bytes + dg_round_up(plan->columns * (int64_t)sizeof(float), DG_CACHE_LINE);
}

bool dg_pooling_run(const dg_machine *machine, const dg_pooling *job)
{
    const dg_window *window = &job->window;
    struct plan plan = {job, machine->kernels->pooling, dg_dtype_bits(job->dtype) / 8};

    choose_tile(&plan);
    plan.memory =
        dg_scratch_take(machine->scratch, (size_t)(machine->team.size * plan.worker_bytes));
    if (!plan.memory)
        return false;
    dg_parallel_ranges(&machine->team,
                       window->images * window->axes[DEPTH].places * plan.n_down * plan.n_across,
                       MIN_BYTES_PER_TASK / plan.buffer_bytes, pool_tiles, &plan);
    return true;
}

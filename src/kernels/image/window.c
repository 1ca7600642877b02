#include "kernels/image/window.h"

#include <string.h>

int64_t dg_window_pixels(const dg_window *window)
{
    return window->axes[0].pixels * window->axes[1].pixels * window->axes[2].pixels;
}

int64_t dg_window_places(const dg_window *window)
{
    return window->axes[0].places * window->axes[1].places * window->axes[2].places;
}

int64_t dg_window_taps(const dg_window *window)
{
    return window->axes[0].taps * window->axes[1].taps * window->axes[2].taps;
}

dg_window dg_window_by_taps(dg_window window)
{
    for (int i = 0; i < DG_WINDOW_RANK; i++) {
        const dg_window_axis axis = window.axes[i];

        window.axes[i].places = axis.taps;
        window.axes[i].stride = axis.dilation;
        window.axes[i].taps = axis.places;
        window.axes[i].dilation = axis.stride;
    }
    return window;
}

dg_place dg_place_at(const dg_window *window, int64_t index)
{
    dg_place place;

    for (int axis = DG_WINDOW_LAST; axis >= 0; axis--) {
        place.at[axis] = index % window->axes[axis].places;
        index /= window->axes[axis].places;
    }
    place.image = index;
    return place;
}

/* Most calls need no division. */
int64_t dg_taps_before(const dg_window_axis *axis, int64_t distance)
{
    if (distance <= 0)
        return 0;
    if (distance > (axis->taps - 1) * axis->dilation)
        return axis->taps;
    return axis->dilation == 1 ? distance : dg_ceil_div(distance, axis->dilation);
}

dg_tap_span dg_taps_along(const dg_window_axis *axis, int64_t place)
{
    int64_t origin = place * axis->stride - axis->pad_begin;
    int64_t first = dg_taps_before(axis, -origin);

    return (dg_tap_span){first, dg_taps_before(axis, axis->pixels - origin) - first,
                         origin + first * axis->dilation};
}

dg_taps dg_taps_inside(const dg_window *window, const dg_place *place)
{
    dg_taps taps = {.left = 1};
    dg_tap unit = {1, 1};

    for (int i = DG_WINDOW_LAST; i >= 0; i--) {
        const dg_window_axis *axis = &window->axes[i];
        dg_tap_span span = dg_taps_along(axis, place->at[i]);
        if (span.count == 0)
            return (dg_taps){0};

        taps.left *= span.count;
        taps.extents[i] = span.count;
        taps.tap.index += span.first * unit.index;
        taps.tap.pixel += span.pixel * unit.pixel;
        if (span.count > 1)
            taps.steps[i] = (dg_tap){unit.index, axis->dilation * unit.pixel};
        unit = (dg_tap){unit.index * axis->taps, unit.pixel * axis->pixels};
    }
    return taps;
}

int64_t dg_count_alike_along(const dg_window_axis *axis, int64_t place)
{
    int64_t origin = place * axis->stride - axis->pad_begin;
    int64_t room = axis->pixels - 1 - (origin + (axis->taps - 1) * axis->dilation);

    if (origin < 0 || room < 0)
        return 1;
    return dg_min(room / axis->stride + 1, axis->places - place);
}

/* How many places of its row, from this one on, have the same taps inside the image. */
static int64_t count_alike_places(const dg_window *window, const dg_place *place)
{
    return dg_count_alike_along(&window->axes[DG_WINDOW_LAST], place->at[DG_WINDOW_LAST]);
}

int64_t dg_padded_taps_along(const dg_window_axis *axis, int64_t place)
{
    return dg_taps_before(axis,
                          axis->pad_begin + axis->pixels + axis->pad_end - place * axis->stride);
}

int64_t dg_taps_within_padding(const dg_window *window, const dg_place *place)
{
    int64_t count = 1;

    for (int i = 0; i < DG_WINDOW_RANK; i++)
        count *= dg_padded_taps_along(&window->axes[i], place->at[i]);
    return count;
}

/* Makes the taps step over whole rows of the window, and returns how many taps a row has. */
static int64_t take_rows_whole(dg_taps *taps)
{
    int64_t length = taps->extents[DG_WINDOW_LAST];

    taps->left = taps->extents[0] * taps->extents[1];
    taps->extents[DG_WINDOW_LAST] = 1;
    return length;
}

/* For places that are alike, so that one walk over the taps serves them all. */
static void gather_alike(const dg_window *window, const dg_patch_source *source,
                         const dg_place *first, int64_t count, char *rows)
{
    const dg_window_axis *last = &window->axes[DG_WINDOW_LAST];
    int64_t n_taps = dg_window_taps(window), row_bytes = n_taps * source->tap_bytes;
    int64_t first_pixel = first->image * dg_window_pixels(window);
    bool fills_taps = source->wanted_bytes == source->tap_bytes;
    bool taps_adjoin =
        fills_taps && source->wanted_bytes == source->pixel_bytes && last->dilation == 1;
    dg_taps taps = dg_taps_inside(window, first);

    if (taps.left < n_taps || !fills_taps)
        memset(rows, source->padding, (size_t)(count * row_bytes));

    int64_t run_bytes = source->wanted_bytes * (taps_adjoin ? take_rows_whole(&taps) : 1);
    for (; taps.left > 0; dg_taps_next(&taps)) {
        const char *from =
            (const char *)source->data + (first_pixel + taps.tap.pixel) * source->pixel_bytes;
        char *to = rows + taps.tap.index * source->tap_bytes;
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * row_bytes, from + i * last->stride * source->pixel_bytes,
                   (size_t)run_bytes);
    }
}

void dg_gather_patches(const dg_window *window, const dg_patch_source *source, int64_t first_place,
                       int64_t count, void *rows)
{
    enum { MOST_AT_ONCE = 16 }; /* their rows stay in the first cache */
    int64_t row_bytes = dg_window_taps(window) * source->tap_bytes;
    dg_place place = dg_place_at(window, first_place);

    for (int64_t row = 0, alike; row < count; row += alike) {
        alike = dg_min(count_alike_places(window, &place), dg_min(count - row, MOST_AT_ONCE));
        gather_alike(window, source, &place, alike, (char *)rows + row * row_bytes);
        dg_place_skip(window, &place, alike);
    }
}

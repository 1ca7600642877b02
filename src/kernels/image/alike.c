#include "kernels/image/alike.h"

/* Results that a plain convolution gives, from some of the taps. A transposed convolution has one
 * such *phase* for each remainder of its stride, and there the taps run backwards. */
struct phase {
    dg_window_axis window;
    int64_t first_result, first_tap;
};

static void list_phase(dg_alike_axis *axis, const struct phase *phase)
{
    const dg_window_axis *window = &phase->window;

    for (int64_t place = 0, count; place < window->places; place += count) {
        int64_t origin = place * window->stride - window->pad_begin;
        int64_t first = dg_taps_before(window, -origin);
        int64_t end = dg_taps_before(window, window->pixels - origin);

        count = window->places - place;
        if (first > 0) /* until the tap before the first enters the image */
            count = dg_min(count,
                           dg_ceil_div(-origin - (first - 1) * window->dilation, window->stride));
        if (end > 0) /* until the last leaves it */
            count =
                dg_min(count, dg_ceil_div(window->pixels - origin - (end - 1) * window->dilation,
                                          window->stride));
        axis->list[axis->count++] = (dg_alike){
            phase->first_result + place * axis->result_step,     count,
            phase->first_tap + first * axis->tap_step,           end - first,
            end > first ? origin + first * window->dilation : 0,
        };
    }
}

static int64_t greatest_common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : greatest_common_divisor(b, a % b);
}

static dg_alike_axis list_transposed(const dg_window_axis *over_y, dg_alike *list)
{
    const int64_t stride = over_y->stride, dilation = over_y->dilation;
    const int64_t common = greatest_common_divisor(stride, dilation), period = stride / common;
    const int64_t n_phases = dg_min(period, over_y->taps);
    dg_alike_axis axis = {over_y->places, over_y->pixels,    over_y->taps,      stride, 1,
                          -period,        dilation / common, n_phases < stride, list};

    axis.span = (over_y->taps - 1) * dilation + 1;
    axis.lead = axis.span - 1 - over_y->pad_begin;
    for (int64_t tap = 0; tap < n_phases; tap++) {
        int64_t n_taps = dg_ceil_div(over_y->taps - tap, period);
        int64_t last_tap = tap + (n_taps - 1) * period;
        int64_t reach = last_tap * dilation - over_y->pad_begin; /* from x's first pixel */
        int64_t first = (reach % stride + stride) % stride;
        dg_window_axis window = {axis.sources,
                                 dg_ceil_div(dg_max(axis.results - first, 0), stride),
                                 n_taps,
                                 1,
                                 axis.source_per_tap,
                                 (reach - first) / stride};

        list_phase(&axis, &(struct phase){window, first, last_tap});
    }
    return axis;
}

int64_t dg_most_alike(const dg_window_axis *axis, bool is_transposed)
{
    return dg_min(is_transposed ? axis->pixels : axis->places, 3 * axis->taps);
}

dg_alike_axis dg_list_alike(const dg_window_axis *axis, bool is_transposed, dg_alike *list)
{
    if (is_transposed)
        return list_transposed(axis, list);

    dg_alike_axis listed = {axis->pixels,   axis->places, axis->taps, 1, axis->stride, 1,
                            axis->dilation, false,        list};
    listed.span = (axis->taps - 1) * axis->dilation + 1;
    listed.lead = axis->pad_begin;
    list_phase(&listed, &(struct phase){*axis});
    return listed;
}

/* How many of the entry's results would come before this one, if it went on without end. */
static int64_t count_before(const dg_alike_axis *axis, const dg_alike *alike, int64_t result)
{
    int64_t distance = dg_max(result - alike->result, 0);

    return axis->result_step == 1 ? distance : dg_ceil_div(distance, axis->result_step);
}

dg_alike dg_alike_within(const dg_alike_axis *axis, dg_alike alike, int64_t begin, int64_t end)
{
    int64_t skipped = count_before(axis, &alike, begin);

    alike.count = dg_max(dg_min(alike.count, count_before(axis, &alike, end)) - skipped, 0);
    alike.result += skipped * axis->result_step;
    alike.source += skipped * axis->source_per_result;
    return alike;
}

int64_t dg_first_source(const dg_alike_axis *axis, int64_t begin)
{
    return dg_ceil_div(dg_max(begin * axis->source_per_result - axis->lead, 0), axis->result_step);
}

int64_t dg_most_sources(const dg_alike_axis *axis, int64_t n_results)
{
    int64_t reach = (n_results - 1) * axis->source_per_result + axis->span;

    return dg_min(dg_ceil_div(reach, axis->result_step), axis->sources);
}

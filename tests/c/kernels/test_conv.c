/* Convolution and pooling against loops that test each tap's position by the definition. */
#include "machines.h"
#include "tensors.h"

#include "kernels/image/conv_int8.h"
#include "kernels/image/planes.h"
#include "kernels/image/pooling.h"
#include "kernels/image/winograd.h"
#include "kernels/move/relayout.h"

#include <assert.h>

static dg_window_axis make_axis(int64_t pixels, int64_t taps, int64_t stride, int64_t dilation,
                                int64_t pad_begin, int64_t pad_end)
{
    int64_t places = (pixels + pad_begin + pad_end - (taps - 1) * dilation - 1) / stride + 1;
    return (dg_window_axis){pixels, places, taps, stride, dilation, pad_begin, pad_end};
}

static dg_window random_window(uint64_t *seed)
{
    dg_window window = {random_int(seed, 1, 2), {DG_UNIT_AXIS, DG_UNIT_AXIS, DG_UNIT_AXIS}};
    int64_t rank = random_int(seed, 1, DG_WINDOW_RANK);

    for (int64_t i = DG_WINDOW_RANK - rank; i < DG_WINDOW_RANK; i++) {
        int64_t pixels = random_int(seed, 5, rank == 1 ? 150 : 11 - 2 * rank);
        int64_t taps = random_int(seed, 1, 3), stride = random_int(seed, 1, 3);
        int64_t dilation = random_int(seed, 1, 2), pad_begin = random_int(seed, 0, 2);
        window.axes[i] =
            make_axis(pixels, taps, stride, dilation, pad_begin, random_int(seed, 0, 2));
    }
    return window;
}

/* Counted through the batch; -1 in the padding. */
static int64_t pixel_under(const dg_window *window, int64_t place, int64_t tap)
{
    int64_t pixel = 0, unit = 1;

    for (int i = DG_WINDOW_LAST; i >= 0; i--) {
        const dg_window_axis *axis = &window->axes[i];
        assert(axis->places > 0 && axis->taps > 0);
        int64_t at = place % axis->places * axis->stride + tap % axis->taps * axis->dilation -
                     axis->pad_begin;
        if (at < 0 || at >= axis->pixels)
            return -1;
        pixel += at * unit;
        unit *= axis->pixels;
        place /= axis->places;
        tap /= axis->taps;
    }
    return place * unit + pixel;
}

static float *random_floats(uint64_t *seed, int64_t count, double spread)
{
    return random_tensor(seed, (dg_type){DG_FLOAT32, 1, {count}}, 0, spread).data;
}

static int64_t count_results(const dg_conv *conv)
{
    const dg_window *window = &conv->window;

    return window->images *
           (conv->filters.is_transposed ? dg_window_pixels(window) : dg_window_places(window));
}

static double element_of_x(const dg_conv *conv, int64_t pixel, int64_t channel)
{
    int64_t channels = conv->filters.groups * conv->filters.inputs;
    int64_t plane = conv->filters.is_transposed ? dg_window_places(&conv->window)
                                                : dg_window_pixels(&conv->window);

    if (conv->is_planar || conv->is_channels_first)
        return conv->x[(pixel / plane * channels + channel) * plane + pixel % plane];
    return conv->x[pixel * channels + channel];
}

static void add_terms(const dg_conv *conv, const float *w, int64_t tap, int64_t pixel, double *sums)
{
    const dg_filters *filters = &conv->filters;

    for (int64_t group = 0; group < filters->groups; group++) {
        for (int64_t pair = 0; pair < filters->inputs * filters->outputs; pair++) {
            bool by_input = filters->is_transposed;
            int64_t input = by_input ? pair / filters->outputs : pair % filters->inputs;
            int64_t output = by_input ? pair % filters->outputs : pair / filters->inputs;

            sums[group * filters->outputs + output] +=
                element_of_x(conv, pixel, group * filters->inputs + input) *
                w[(group * filters->inputs * filters->outputs + pair) * filters->taps + tap];
        }
    }
}

/* A transposed convolution joins the same pairs of pixels, from the other side. */
static double *expected_sums(const dg_conv *conv, const float *w, int64_t channels)
{
    double *sums = calloc((size_t)(count_results(conv) * channels), sizeof *sums);

    for (int64_t place = 0; place < conv->window.images * dg_window_places(&conv->window);
         place++) {
        for (int64_t tap = 0; tap < conv->filters.taps; tap++) {
            int64_t pixel = pixel_under(&conv->window, place, tap);
            if (pixel >= 0 && conv->filters.is_transposed)
                add_terms(conv, w, tap, place, sums + pixel * channels);
            else if (pixel >= 0)
                add_terms(conv, w, tap, pixel, sums + place * channels);
        }
    }
    return sums;
}

static int64_t place_in_y(const dg_conv *conv, int64_t row, int64_t channel)
{
    int64_t channels = conv->filters.groups * conv->filters.outputs;
    int64_t plane = count_results(conv) / conv->window.images;

    return conv->is_channels_first ? (row / plane * channels + channel) * plane + row % plane
                                   : row * channels + channel;
}

static void check_run(const dg_machine *machine, dg_conv conv, const float *w)
{
    int64_t channels = conv.filters.groups * conv.filters.outputs;
    int64_t count = count_results(&conv) * channels;
    double *sums = expected_sums(&conv, w, channels);
    dg_machine alone = with_one_thread(machine);
    float *y = random_floats(&(uint64_t){0}, count, 1), *y_alone = malloc(count * sizeof *y);

    conv.y = y;
    assert_true(dg_conv_run(machine, &conv));
    conv.y = y_alone;
    assert_true(dg_conv_run(&alone, &conv));
    dg_scratch_reset(machine->scratch);

    for (int64_t i = 0; i < count; i++)
        assert_close(y[i], y_alone[i], 0);
    for (int64_t i = 0; i < count; i++)
        assert_close(y[place_in_y(&conv, i / channels, i % channels)],
                     dg_apply_epilogue(&conv.epilogue, sums[i], i / channels, i % channels),
                     dg_winograd_pays(&conv) ? 1e-5 : 4e-6);
    free(sums);
    free(y_alone);
    free(y);
}

/* With random operands and a random epilogue. If there is a NaN, it is in the middle of x. */
static void check_conv(const dg_machine *machine, uint64_t *seed, dg_conv conv, bool has_nan)
{
    const dg_window *window = &conv.window;
    int64_t channels = conv.filters.groups * conv.filters.outputs;
    int64_t depth = conv.filters.inputs * conv.filters.taps;
    int64_t x_pixels =
        conv.filters.is_transposed ? dg_window_places(window) : dg_window_pixels(window);
    int64_t x_count = window->images * x_pixels * conv.filters.groups * conv.filters.inputs;
    dg_layout layout = dg_conv_weight_layout(machine->kernels, DG_FLOAT32, &conv.filters);
    float *x = random_floats(seed, x_count, 1);
    float *w = random_floats(seed, channels * depth, 1 / sqrt((double)depth));
    float *packed = random_floats(seed, dg_layout_count(&layout), 1);
    float *bias = random_floats(seed, channels, 1);
    float *residual = random_floats(seed, count_results(&conv) * channels, 1);
    const dg_function activations[] = {DG_FN_IDENTITY, DG_FN_RELU, DG_FN_HARD_SWISH, DG_FN_SWISH};
    uint64_t features = random_bits(seed);

    if (has_nan)
        x[x_count / 2] = NAN;
    dg_layout_pack(machine, &layout, w, NULL, packed);
    conv.x = x;
    conv.w = packed;
    conv.epilogue = (dg_epilogue){
        .alpha = 1,
        .bias = features & 1 ? bias : NULL,
        .activation = {activations[features >> 1 & 3], 1},
        .residual = features & 16 ? residual : NULL,
        .residual_stride = channels,
        .activates_residual = features & 8,
    };
    if (dg_planes_pay(
            &(dg_conv){conv.window, conv.filters, .is_channels_first = conv.is_channels_first}))
        conv.epilogue = (dg_epilogue){.alpha = 1, .bias = conv.epilogue.bias};
    check_run(machine, conv, w);
    free(residual);
    free(bias);
    free(packed);
    free(w);
    free(x);
}

static void test_random_windows(const dg_machine *machine)
{
    /* Their adjoining terms only choose a kernel, so those of all three kinds get every window. */
    static const dg_filters channels[] = {
        {1, 5, 3},         {1, 70, 20}, {1, 3, 600}, {83, 1, 1},        {3, 2, 1},
        {2, 17, 50},       {4, 1, 3},   {1, 40, 9},  {1, 3, 99, 0, 99}, {3, 1, 1},
        {2, 1, 40, 0, 40}, {1, 1, 1},   {2, 40, 70},
    };
    uint64_t seed = 1;

    for (size_t i = 0; i < 9 * DG_COUNT(channels); i++) {
        dg_conv conv = {random_window(&seed), channels[i % DG_COUNT(channels)]};
        conv.filters.taps = dg_window_taps(&conv.window);
        conv.filters.is_transposed = i % 3 == 1;
        conv.is_planar = i % 3 == 2 && conv.filters.groups == 1 && !conv.filters.adjoining;
        check_conv(machine, &seed, conv, i % 4 == 0);
    }
}

/* Each form of the kernel that slides, on lines that end anywhere in a tile. */
static void test_depthwise(const dg_machine *machine)
{
    uint64_t seed = 4;

    for (int i = 0; i < 30; i++) {
        int64_t taps = 3 + i % 3 * 2, stride = 1 + i / 3 % 2, pad = random_int(&seed, 0, taps + 1);
        dg_window_axis down = make_axis(random_int(&seed, taps, 9), taps, stride, 1, pad / 2, 1);
        dg_window_axis across =
            make_axis(random_int(&seed, taps, 40), taps, stride, 1, pad, random_int(&seed, 0, 9));
        dg_conv conv = {{1 + i % 2, {DG_UNIT_AXIS, down, across}},
                        {random_int(&seed, 16, i < 24 ? 70 : 600), 1, 1, taps * taps}};

        check_conv(machine, &seed, conv, i % 4 == 0);
    }
}

/* Results that are cut into many boxes, or whose columns threads must share. */
static void test_large_results(const dg_machine *machine)
{
    static const struct large_case {
        int64_t height, width, taps, stride;
        dg_filters filters;
    } cases[] = {
        {40, 70, 3, 1, {1, 20, 3}},
        {3, 3000, 3, 2, {1, 1, 24, 0, 72}},
        {50, 60, 1, 1, {1, 24, 8}},
        {37, 90, 4, 2, {1, 18, 5, .is_transposed = true}},
        {31, 900, 2, 3, {1, 2, 3, .is_transposed = true}},
        {7, 1199, 2, 3, {1, 40, 2, .is_transposed = true}},
        {30, 41, 5, 2, {35, 1, 1}},
        {8, 8, 4, 2, {1, 200, 70, .is_transposed = true}},
    };
    uint64_t seed = 5;

    for (const struct large_case *row = cases; row < cases + DG_COUNT(cases); row++) {
        int64_t pad = (row->taps - 1) / 2;
        dg_conv conv = {{2,
                         {DG_UNIT_AXIS, make_axis(row->height, row->taps, row->stride, 1, pad, pad),
                          make_axis(row->width, row->taps, row->stride, 1, pad, pad)}},
                        row->filters};

        conv.filters.taps = row->taps * row->taps;
        check_conv(machine, &seed, conv, false);
        conv.is_channels_first = true;
        assert_true(dg_conv_is_direct(machine->kernels, &conv));
        check_conv(machine, &seed, conv, false);
    }
}

/* With each layout of the weight. */
static void test_planes(const dg_machine *machine)
{
    static const dg_filters channels[] = {{7, 1, 1}, {3, 4, 4},         {2, 1, 3},
                                          {2, 8, 1}, {2, 2, 16, 0, 48}, {3, 7, 2}};
    uint64_t seed = 6;

    for (size_t i = 0; i < 4 * DG_COUNT(channels); i++) {
        dg_conv conv = {{1 + i % 2, {DG_UNIT_AXIS, DG_UNIT_AXIS, DG_UNIT_AXIS}},
                        channels[i % DG_COUNT(channels)],
                        .is_channels_first = true};
        const bool is_line = i % 5 == 0;

        for (int axis = is_line ? DG_WINDOW_LAST : 1; axis <= DG_WINDOW_LAST; axis++) {
            int64_t pixels = random_int(&seed, 23, 70) + (is_line ? 300 : 0);
            int64_t taps = random_int(&seed, 1, 4), dilation = random_int(&seed, 1, 2);
            int64_t pad = random_int(&seed, 0, 7);
            conv.window.axes[axis] =
                make_axis(pixels, taps, 1, dilation, pad, random_int(&seed, 0, 3));
        }
        conv.filters.taps = dg_window_taps(&conv.window);
        assert_true(dg_planes_pay(&conv));
        check_conv(machine, &seed, conv, i % 4 == 0);
    }
}

static uint8_t *random_codes(uint64_t *seed, int64_t count, int zero_point, float *centred)
{
    uint8_t *codes = malloc((size_t)count);

    for (int64_t i = 0; i < count; i++) {
        codes[i] = (uint8_t)random_bits(seed);
        centred[i] = (float)(codes[i] - zero_point);
    }
    return codes;
}

/* Against the float convolution of the codes less their zero points. */
static void check_int8(const dg_machine *machine, uint64_t *seed, dg_conv conv, uint8_t x_zero)
{
    const dg_filters *filters = &conv.filters;
    const uint8_t w_zero = 120;
    const int64_t channels = filters->groups * filters->outputs,
                  count = count_results(&conv) * channels;
    const int64_t x_count =
        conv.window.images * dg_window_pixels(&conv.window) * filters->groups * filters->inputs;
    const int64_t w_count = channels * filters->inputs * filters->taps;
    const dg_layout layout =
        dg_filter_panels(dg_filter_format(machine->kernels, DG_UINT8), DG_UINT8, filters);
    float *x = random_floats(seed, x_count, 1), *w = random_floats(seed, w_count, 1);
    uint8_t *x_codes = random_codes(seed, x_count, x_zero, x),
            *w_codes = random_codes(seed, w_count, w_zero, w);
    void *packed = malloc(dg_layout_bytes(&layout));
    int32_t *y = malloc((size_t)count * sizeof *y);
    const bool in_floats = dg_int8_conv_runs_in_floats(filters);
    dg_int8_conv codes = {
        conv.window,
        *filters,
        {{x_codes, DG_UINT8}, .zero_points = {&x_zero, DG_UINT8}},
        {.weight = {{in_floats ? w_codes : packed, DG_UINT8},
                    .zero_points = {&w_zero, DG_UINT8},
                    filters->outputs},
         .epilogue = {.alpha = 1},
         .c = y,
         .c_code = {DG_INT32},
         .c_stride = channels},
    };

    dg_layout_pack(machine, &layout, w_codes, NULL, packed);
    assert_true((in_floats ? dg_int8_conv_run_in_floats : dg_int8_conv_run)(machine, &codes));
    dg_scratch_reset(machine->scratch);
    conv.x = x;

    double *sums = expected_sums(&conv, w, channels);
    for (int64_t i = 0; i < count; i++)
        assert_close(y[i], sums[i], 0);
    free(sums);
    free(y);
    free(packed);
    free(w_codes);
    free(x_codes);
    free(w);
    free(x);
}

static void test_int8(const dg_machine *machine)
{
    static const dg_filters channels[] = {
        {1, 70, 64}, {2, 40, 21}, {19, 1, 1}, {1, 5, 3}, {1, 3, 300}};
    uint64_t seed = 6;

    for (size_t i = 0; i < 4 * DG_COUNT(channels); i++) {
        dg_conv conv = {random_window(&seed), channels[i % DG_COUNT(channels)]};
        if (i < 2)
            conv.window =
                (dg_window){2, {DG_UNIT_AXIS, DG_UNIT_AXIS, make_axis(37, 1, 1, 1, 0, 0)}};
        conv.filters.taps = dg_window_taps(&conv.window);
        check_int8(machine, &seed, conv, (uint8_t[]){0, 128, 77}[i % 3]);
    }
}

static void test_winograd(const dg_machine *machine)
{
    static const struct winograd_case {
        int64_t images, planes, height, width, pad_begin, pad_end, inputs, outputs;
    } cases[] = {
        {1, 1, 6, 6, 1, 1, 32, 32},  {2, 1, 7, 7, 1, 1, 130, 70}, {1, 1, 25, 27, 0, 0, 33, 17},
        {1, 2, 4, 9, 3, 0, 64, 130}, {1, 1, 1, 20, 0, 4, 70, 32}, {2, 1, 21, 20, 1, 1, 100, 70},
    };
    uint64_t seed = 2;

    for (size_t i = 0; i < 2 * DG_COUNT(cases); i++) {
        const struct winograd_case *row = &cases[i / 2];
        dg_conv conv = {
            .window = {row->images,
                       {make_axis(row->planes, 1, 1, 1, 0, 0),
                        make_axis(row->height, 3, 1, 1, row->pad_begin, row->pad_end),
                        make_axis(row->width, 3, 1, 1, row->pad_end, row->pad_begin)}},
            .filters = {1, row->outputs, row->inputs, DG_WINOGRAD_TAPS},
        };
        assert_true(dg_winograd_pays(&conv));
        check_conv(machine, &seed, conv, i % 2);
    }
}

static double expected_pool(const dg_pooling *job, const dg_tensor *x, int64_t place,
                            int64_t channel, int64_t *index)
{
    int64_t n_taps = dg_window_taps(&job->window), n_inside = 0;
    double lowest = job->dtype == DG_FLOAT32 ? -INFINITY : job->dtype == DG_INT8 ? INT8_MIN : 0;
    double largest = lowest, sum = 0;

    *index = -1;
    for (int64_t tap = 0; tap < n_taps; tap++) {
        int64_t pixel = pixel_under(&job->window, place, tap);
        if (pixel < 0)
            continue;
        double term = element(x, pixel * job->channels + channel);
        if (!isnan(largest) && (*index < 0 || !(term <= largest))) {
            largest = term;
            *index = pixel;
        }
        sum += job->kind == DG_POOL_L2 ? term * term : job->kind == DG_POOL_L1 ? fabs(term) : term;
        n_inside++;
    }
    if (job->kind == DG_POOL_AVERAGE)
        return sum / (double)(job->counts_padding ? n_taps : n_inside);
    return job->kind == DG_POOL_MAX ? largest : job->kind == DG_POOL_L2 ? sqrt(sum) : sum;
}

static void check_pool(const dg_machine *machine, uint64_t *seed, dg_pooling job)
{
    int64_t x_count = job.window.images * dg_window_pixels(&job.window) * job.channels;
    int64_t y_count = job.window.images * dg_window_places(&job.window) * job.channels;
    bool is_float = job.dtype == DG_FLOAT32;
    dg_tensor x = random_tensor(seed, (dg_type){job.dtype, 1, {x_count}}, 0, is_float ? 1 : 200);
    dg_tensor y = random_tensor(seed, (dg_type){job.dtype, 1, {y_count}}, 0, 1);

    if (is_float)
        ((float *)x.data)[x_count / 2] = NAN;
    if (is_float && job.kind == DG_POOL_MAX && job.channels == 1)
        job.indices = calloc((size_t)y_count, sizeof *job.indices);
    job.x = x.data;
    job.y = y.data;
    assert_true(dg_pooling_run(machine, &job));
    for (int64_t i = 0, index; i < y_count; i++) {
        assert_close(element(&y, i),
                     expected_pool(&job, &x, i / job.channels, i % job.channels, &index), 1e-6);
        if (job.indices)
            assert_int_equal(job.indices[i], index);
    }
    free(job.indices);
    free(y.data);
    free(x.data);
}

static void test_pools(const dg_machine *machine)
{
    static const dg_pooling forms[] = {
        {DG_POOL_MAX, DG_FLOAT32},
        {DG_POOL_MAX, DG_INT8},
        {DG_POOL_MAX, DG_UINT8},
        {DG_POOL_L1, DG_FLOAT32},
        {DG_POOL_L2, DG_FLOAT32},
        {DG_POOL_AVERAGE, DG_FLOAT32},
        {DG_POOL_AVERAGE, DG_FLOAT32, .counts_padding = true},
    };
    uint64_t seed = 3;

    for (size_t i = 0; i < 30 * DG_COUNT(forms); i++) {
        dg_pooling job = forms[i % DG_COUNT(forms)];
        job.window = random_window(&seed);
        job.channels = i % 2 ? 1 : random_int(&seed, 2, 90);
        if (i < DG_COUNT(forms)) /* several tiles each way */
            job.window = (dg_window){1,
                                     {DG_UNIT_AXIS, make_axis(13, 3, 1, 1, 1, 2),
                                      make_axis(9000 / job.channels, 3, 2, 2, 2, 1)}};
        check_pool(machine, &seed, job);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_random_windows), MACHINE_TEST(test_depthwise),
        MACHINE_TEST(test_large_results),  MACHINE_TEST(test_int8),
        MACHINE_TEST(test_planes),         MACHINE_TEST(test_winograd),
        MACHINE_TEST(test_pools),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Resize's execution: where each position of the result lies in the input, and its taps there. */
#include "kernels/image/resample.h"
#include "kernels/image/stencil.h"
#include "ops/image/resize.h"

#include <math.h>

enum mode { NEAREST, LINEAR, CUBIC };
static const char *const modes[] = {"nearest", "linear", "cubic", NULL};

enum rounding { HALF_DOWN, HALF_UP, FLOOR, CEIL };
static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                        NULL};

enum mapping { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, TF_FOR_NEAREST, CROP };
static const char *const mappings[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};

static enum mapping mapping_of(const dg_node *node)
{
    return (enum mapping)dg_attr_choice(node, "coordinate_transformation_mode", mappings);
}

bool dg_resize_crops(const dg_node *node)
{
    return mapping_of(node) == CROP;
}

dg_status dg_check_resize_modes(const dg_infer *infer)
{
    if (dg_check_choice(infer, "mode", modes) != DG_OK ||
        dg_check_choice(infer, "nearest_mode", roundings) != DG_OK)
        return infer->err->status;
    return dg_check_choice(infer, "coordinate_transformation_mode", mappings);
}

struct filter {
    enum mode mode;
    enum rounding rounding;
    enum mapping mapping;
    bool antialiases, excludes_outside;
    double cubic_a;
};

/* In the input's axis, which has `size` elements. */
static double locate(enum mapping mapping, const dg_resized_axis *axis, int64_t size,
                     int64_t position)
{
    double x = (double)position, last = (double)(size - 1), new_last = (double)(axis->size - 1);
    double centre = (x + 0.5) * axis->old_length / axis->new_length;
    double span = (axis->roi_end - axis->roi_start) * last;

    switch (mapping) {
    case SYMMETRIC: /* shares out what rounding the size has cut off */
        return centre - 0.5 +
               ((double)size - (double)axis->size * axis->old_length / axis->new_length) / 2;
    case PYTORCH:
        return new_last > 0 ? centre - 0.5 : 0;
    case ALIGN_CORNERS:
        return new_last > 0 ? x * last / new_last : 0;
    case ASYMMETRIC:
        return x * axis->old_length / axis->new_length;
    case TF_FOR_NEAREST:
        return centre;
    case CROP:
        return axis->roi_start * last + (new_last > 0 ? x * span / new_last : span / 2);
    default:
        return centre - 0.5;
    }
}

static double round_position(enum rounding rounding, double x)
{
    /* A scale is a float32, so what misses a tie by less than that can tell is meant as one. */
    if (x < 0x1p16)
        x = (float)x;
    switch (rounding) {
    case HALF_DOWN:
        return ceil(x - 0.5);
    case HALF_UP:
        return floor(x + 0.5);
    case FLOOR:
        return floor(x);
    default:
        return ceil(x);
    }
}

/* A tent, or Keys' cubic convolution. */
static double weight_at(const struct filter *filter, double distance)
{
    double a = filter->cubic_a, d = fabs(distance);

    if (filter->mode == LINEAR)
        return d < 1 ? 1 - d : 0;
    if (d <= 1)
        return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

static int64_t clamp_source(int64_t source, int64_t size)
{
    return dg_min(dg_max(source, 0), size - 1);
}

/* The taps around `x`, for a filter that is `stretch` times its usual width. */
static void weigh_neighbours(const struct filter *filter, double x, double stretch, int64_t size,
                             dg_resample_taps taps)
{
    int64_t first = dg_pixel_below(x) - taps.n_taps / 2 + 1;
    double total = 0;

    for (int64_t tap = 0; tap < taps.n_taps; tap++) {
        taps.sources[tap] = clamp_source(first + tap, size);
        bool is_excluded = filter->excludes_outside && taps.sources[tap] != first + tap;
        taps.weights[tap] =
            is_excluded ? 0 : weight_at(filter, ((double)(first + tap) - x) / stretch);
        total += taps.weights[tap];
    }
    for (int64_t tap = 0; tap < taps.n_taps; tap++)
        taps.weights[tap] /= total;
}

static dg_status find_taps(const dg_run *run, const struct filter *filter,
                           const dg_resized_axis *axis, int64_t size, dg_resample_taps *taps)
{
    double stretch = filter->antialiases ? fmax(axis->old_length / axis->new_length, 1) : 1;
    double radius = (filter->mode == CUBIC ? 2 : 1) * stretch;

    taps->n_taps = filter->mode == NEAREST ? 1 : 2 * (int64_t)ceil(radius);
    taps->sources = dg_run_scratch(run, (size_t)(axis->size * taps->n_taps) * sizeof(int64_t));
    taps->weights = dg_run_scratch(run, (size_t)(axis->size * taps->n_taps) * sizeof(double));
    if (!taps->sources || !taps->weights)
        return run->err->status;

    for (int64_t position = 0; position < axis->size; position++) {
        dg_resample_taps own = {taps->n_taps, taps->sources + position * taps->n_taps,
                                taps->weights + position * taps->n_taps};
        double x = locate(filter->mapping, axis, size, position);
        bool is_outside = filter->mapping == CROP && !(x >= 0 && x <= (double)(size - 1));

        if (filter->mode != NEAREST)
            weigh_neighbours(filter, is_outside ? 0 : x, stretch, size, own);
        else if (!is_outside)
            own.sources[0] = clamp_source((int64_t)round_position(filter->rounding, x), size);
        if (is_outside)
            own.sources[0] = DG_OUTSIDE;
    }
    return DG_OK;
}

static dg_status resize(const dg_run *run, dg_dtype computed)
{
    const dg_node *node = run->node;
    const dg_tensor *x = run->in[DG_RESIZE_X];
    dg_resampling resampling = {x, run->out[0],
                                .outside = dg_attr_float(node, "extrapolation_value")};
    struct filter filter = {
        .mode = (enum mode)dg_attr_choice(node, "mode", modes),
        .rounding = (enum rounding)dg_attr_choice(node, "nearest_mode", roundings),
        .mapping = mapping_of(node),
        .antialiases = dg_attr_int(node, "antialias") != 0,
        .excludes_outside = dg_attr_int(node, "exclude_outside") != 0,
        .cubic_a = dg_attr_float(node, "cubic_coeff_a"),
    };
    dg_operand in[DG_MAX_PORTS];
    dg_infer infer = dg_run_inference(run, in);
    dg_resized_axis axes[DG_MAX_RANK] = {0};

    if (dg_read_resized_axes(&infer, axes) != DG_OK)
        return run->err->status;
    for (int i = 0; i < x->type.rank; i++) {
        bool stays = axes[i].new_length == axes[i].old_length && axes[i].roi_start == 0 &&
                     axes[i].roi_end == 1;
        if (!stays &&
            find_taps(run, &filter, &axes[i], x->type.dims[i], &resampling.axes[i]) != DG_OK)
            return run->err->status;
    }

    if (filter.mode == NEAREST)
        dg_resample_nearest(&run->machine->team, &resampling);
    else if (!dg_resample_weighted(run->machine, &resampling, computed))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

/* Both paths round bytes from float32, or they would differ wherever a sum is nearly a tie. */
static dg_status resize_in_float32(const dg_run *run, dg_dtype_set dtypes)
{
    bool is_narrow = dg_dtype_in(run->out[0]->type.dtype, dtypes | DG_TYPES_8BIT_INT);
    return resize(run, is_narrow ? DG_FLOAT32 : DG_FLOAT64);
}

dg_status dg_resize_reference(const dg_run *run)
{
    return resize_in_float32(run, 0);
}

dg_status dg_resize_tuned(const dg_run *run)
{
    return resize_in_float32(run, DG_TYPES_AS_FLOAT32);
}

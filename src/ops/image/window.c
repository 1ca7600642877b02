#include "ops/image/window.h"

#include <string.h>

/* Keeps the arithmetic on a window's sizes within int64. */
#define MAX_SETTING INT32_MAX

typedef enum auto_pad { NOTSET, VALID, SAME_UPPER, SAME_LOWER } auto_pad;

static const char *const auto_pad_names[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};

/* Not every operator with a window has the attribute. */
static auto_pad auto_pad_of(const dg_node *node)
{
    if (!dg_find_attr(node, "auto_pad"))
        return NOTSET;
    return (auto_pad)dg_max(dg_attr_choice(node, "auto_pad", auto_pad_names), NOTSET);
}

bool dg_has_auto_pad(const dg_node *node)
{
    return auto_pad_of(node) != NOTSET;
}

static bool pads_to_same(const dg_node *node)
{
    return auto_pad_of(node) >= SAME_UPPER;
}

bool dg_is_channels_last(const dg_node *node)
{
    return strcmp(dg_op_domain(node->op), DG_DOMAIN_CPU) == 0;
}

static int channel_axis(const dg_node *node, int rank)
{
    return dg_is_channels_last(node) ? rank - 1 : 1;
}

static int first_spatial_axis(const dg_node *node)
{
    return dg_is_channels_last(node) ? 1 : 2;
}

dg_dim dg_image_channels(const dg_node *node, const dg_type *images)
{
    return images->rank < 2 ? DG_DIM_UNKNOWN : images->dims[channel_axis(node, images->rank)];
}

static int64_t listed(const dg_node *node, const char *name, int index, int64_t fallback)
{
    const dg_attr *list = dg_find_attr(node, name);
    return list ? list->ints[index] : fallback;
}

/* An axis as the attributes give it, without its sizes. Its taps may be a symbolic dim. */
static dg_window_axis read_axis(const dg_node *node, const dg_type *weight, int axis, int n_axes)
{
    bool has_weight = weight && weight->rank != DG_RANK_UNKNOWN;

    return (dg_window_axis){
        .taps = listed(node, "kernel_shape", axis,
                       has_weight ? weight->dims[2 + axis] : DG_DIM_UNKNOWN),
        .stride = listed(node, "strides", axis, 1),
        .dilation = listed(node, "dilations", axis, 1),
        .pad_begin = listed(node, "pads", axis, 0),
        .pad_end = listed(node, "pads", n_axes + axis, 0),
    };
}

static int64_t span_of(const dg_window_axis *axis)
{
    return (axis->taps - 1) * axis->dilation + 1;
}

/* ---- Inference ---- */

static const struct list_rule {
    const char *name;
    int per_axis;
    int64_t least;
} list_rules[] = {
    {"kernel_shape", 1, 1}, {"strides", 1, 1},        {"dilations", 1, 1},
    {"pads", 2, 0},         {"output_padding", 1, 0}, {"output_shape", 1, 1},
};

static dg_status check_list(const dg_infer *infer, const struct list_rule *rule, int n_axes)
{
    const dg_attr *list = dg_find_attr(infer->node, rule->name);
    if (!list)
        return DG_OK;

    if (list->count != rule->per_axis * n_axes)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has %d values, but %d spatial axes need %d",
                             rule->name, list->count, n_axes, rule->per_axis * n_axes);
    for (int i = 0; i < list->count; i++) {
        if (list->ints[i] < rule->least || list->ints[i] > MAX_SETTING)
            return dg_infer_fail(infer, DG_ERR_MODEL,
                                 "%s holds %" PRId64 ", which is not between %" PRId64 " and %d",
                                 rule->name, list->ints[i], rule->least, MAX_SETTING);
    }
    return DG_OK;
}

static dg_status check_auto_pad(const dg_infer *infer)
{
    const dg_attr *given = dg_find_attr(infer->node, "auto_pad");
    const char *name = given ? given->s : "";
    const dg_attr *pads = dg_find_attr(infer->node, "pads");

    /* Some exporters write an empty one for NOTSET. */
    if (name[0] && dg_check_choice(infer, "auto_pad", auto_pad_names) != DG_OK)
        return infer->err->status;
    for (int i = 0; dg_has_auto_pad(infer->node) && pads && i < pads->count; i++) {
        if (pads->ints[i] != 0)
            return dg_infer_fail(infer, DG_ERR_MODEL, "pads %s can't be used with auto_pad %s",
                                 dg_dims_text(NULL, pads->ints, pads->count).text, name);
    }
    return DG_OK;
}

static dg_status check_taps(const dg_infer *infer, const dg_type *weight, int n_axes)
{
    bool has_weight = weight && weight->rank != DG_RANK_UNKNOWN;
    double total = 1;

    for (int axis = 0; axis < n_axes; axis++) {
        dg_dim taps = read_axis(infer->node, weight, axis, n_axes).taps;
        if (has_weight && dg_dims_provably_differ(taps, weight->dims[2 + axis]))
            return dg_infer_fail(infer, DG_ERR_SHAPE,
                                 "kernel_shape has %" PRId64 " on axis %d, but the weight is %s",
                                 taps, axis, dg_shape_text(infer->symbols, weight).text);
        if (!dg_dim_is_number(taps))
            continue;
        total *= (double)taps;
        if (taps < 1 || taps > MAX_SETTING || total > (double)DG_MAX_ELEMENTS)
            return dg_infer_fail(infer, DG_ERR_SHAPE,
                                 "the kernel is empty or too large: it has %" PRId64 " on axis %d",
                                 taps, axis);
    }
    return DG_OK;
}

static dg_status check_window(const dg_infer *infer, const dg_type *weight, int rank)
{
    /* MaxUnpool takes only its size from the window. */
    int most_axes = infer->node->op == &dg_op_max_unpool ? DG_MAX_RANK - 2 : DG_WINDOW_RANK;

    if (rank < 3 || rank > 2 + most_axes)
        return dg_infer_fail(infer, rank < 3 ? DG_ERR_SHAPE : DG_ERR_UNSUPPORTED,
                             "the input has rank %d, but needs a batch axis, a channel axis and "
                             "1 to %d spatial axes",
                             rank, most_axes);
    if (weight && weight->rank != DG_RANK_UNKNOWN && weight->rank != rank)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "the weight has rank %d, but the input has %d",
                             weight->rank, rank);

    for (size_t i = 0; i < DG_COUNT(list_rules); i++) {
        if (check_list(infer, &list_rules[i], rank - 2) != DG_OK)
            return infer->err->status;
    }
    if (check_auto_pad(infer) != DG_OK)
        return infer->err->status;
    return check_taps(infer, weight, rank - 2);
}

/* Gives the output's size along one axis. The window's taps are a number, and its pixels are the
 * input's dim. */
typedef dg_status size_fn(const dg_infer *infer, const dg_window_axis *window, int axis,
                          dg_dim *size);

static dg_status count_places(const dg_infer *infer, const dg_window_axis *window, int axis,
                              dg_dim *size)
{
    dg_symbols *symbols = infer->symbols;
    if (pads_to_same(infer->node)) {
        *size = dg_dim_ceil_div(symbols, window->pixels, window->stride);
        return DG_OK;
    }

    const dg_attr *ceil_mode = dg_find_attr(infer->node, "ceil_mode");
    bool rounds_up = ceil_mode && ceil_mode->i != 0;
    int64_t padding = window->pad_begin + window->pad_end;
    int64_t overhang = rounds_up ? window->stride - 1 : 0;
    dg_dim room = dg_dim_add(symbols, window->pixels, padding + overhang - span_of(window));
    if (dg_dim_is_number(room) && room < 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the kernel spans %" PRId64 " along spatial axis %d, but the padded "
                             "input has only %" PRId64,
                             span_of(window), axis, window->pixels + padding);

    *size = dg_dim_div(symbols, dg_dim_add(symbols, room, window->stride), window->stride);
    if (rounds_up) { /* no window starts beyond the image */
        dg_dim starts = dg_dim_add(symbols, window->pixels, window->pad_begin);
        *size = dg_dim_min(symbols, *size, dg_dim_ceil_div(symbols, starts, window->stride));
    }
    return DG_OK;
}

static dg_status count_pixels(const dg_infer *infer, const dg_window_axis *window, int axis,
                              dg_dim *size)
{
    const dg_node *node = infer->node;
    int64_t extra = listed(node, "output_padding", axis, 0);
    if (extra >= dg_max(window->stride, window->dilation))
        return dg_infer_fail(infer, DG_ERR_MODEL,
                             "output_padding holds %" PRId64 ", which is below neither the stride "
                             "nor the dilation of spatial axis %d",
                             extra, axis);

    dg_dim spread = dg_dim_mul(infer->symbols, window->pixels, window->stride);
    if (dg_dim_is_number(window->pixels) && (!dg_dim_is_number(spread) || spread > DG_MAX_ELEMENTS))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "%" PRId64 " pixels at a stride of %" PRId64 " are too many",
                             window->pixels, window->stride);

    int64_t border = span_of(window) + extra - window->stride - window->pad_begin - window->pad_end;
    *size = listed(node, "output_shape", axis,
                   pads_to_same(node) ? spread : dg_dim_add(infer->symbols, spread, border));
    if (dg_dim_is_number(*size) && *size < 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the pads would leave %" PRId64 " pixels along spatial axis %d", *size,
                             axis);
    return DG_OK;
}

static dg_status infer_images(const dg_infer *infer, const dg_type *weight, dg_dim channels,
                              size_fn *size_of)
{
    const dg_node *node = infer->node;
    const dg_type *x = infer->in[0].type;
    dg_type *y = &infer->out[0].type;
    int rank = x->rank == DG_RANK_UNKNOWN && weight ? weight->rank : x->rank;

    if (rank == DG_RANK_UNKNOWN)
        return DG_OK;
    if (check_window(infer, weight, rank) != DG_OK)
        return infer->err->status;

    *y = dg_type_of_rank(y->dtype, rank);
    y->dims[channel_axis(node, rank)] = channels;
    if (x->rank == DG_RANK_UNKNOWN)
        return DG_OK;

    y->dims[0] = x->dims[0];
    for (int axis = 0; axis < rank - 2; axis++) {
        int position = first_spatial_axis(node) + axis;
        dg_window_axis window = read_axis(node, weight, axis, rank - 2);
        window.pixels = x->dims[position];
        if (dg_dim_is_number(window.taps) &&
            size_of(infer, &window, axis, &y->dims[position]) != DG_OK)
            return infer->err->status;
    }
    return DG_OK;
}

dg_status dg_infer_window(const dg_infer *infer, const dg_type *weight, dg_dim channels)
{
    return infer_images(infer, weight, channels, count_places);
}

dg_status dg_infer_transposed_window(const dg_infer *infer, const dg_type *weight, dg_dim channels)
{
    return infer_images(infer, weight, channels, count_pixels);
}

/* ---- Execution ---- */

dg_window dg_window_of(const dg_node *node, const dg_type *images, const dg_type *weight,
                       const dg_type *result)
{
    dg_window window = {images->dims[0], {DG_UNIT_AXIS, DG_UNIT_AXIS, DG_UNIT_AXIS}};
    int n_axes = images->rank - 2;
    bool derives_pads = pads_to_same(node) || dg_find_attr(node, "output_shape");

    for (int i = 0; i < n_axes; i++) {
        dg_window_axis *axis = &window.axes[DG_WINDOW_RANK - n_axes + i];
        *axis = read_axis(node, weight, i, n_axes);
        axis->pixels = images->dims[first_spatial_axis(node) + i];
        axis->places = result->dims[first_spatial_axis(node) + i];
        if (!derives_pads)
            continue;

        int64_t reach = (axis->places - 1) * axis->stride + span_of(axis);
        int64_t padding = dg_max(reach + listed(node, "output_padding", i, 0) - axis->pixels, 0);
        axis->pad_begin = auto_pad_of(node) == SAME_UPPER ? padding / 2 : padding - padding / 2;
        axis->pad_end = padding - axis->pad_begin;
    }
    return window;
}

dg_image_strides dg_image_strides_of(const dg_node *node, const dg_type *images)
{
    int64_t image = dg_type_count_axes(images, 1, images->rank);

    if (dg_is_channels_last(node))
        return (dg_image_strides){image, images->dims[images->rank - 1], 1};
    return (dg_image_strides){image, 1, dg_type_count_axes(images, 2, images->rank)};
}

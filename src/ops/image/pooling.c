/* MaxPool, AveragePool and LpPool, their global forms, and the channels-last forms of lowering. */
#include "kernels/image/pooling.h"
#include "kernels/move/convert.h"
#include "kernels/rows/reduce.h"
#include "ops/image/window.h"
#include "tensor/element.h"

#include <math.h>

enum { OUT_INDICES = 1, PLACES_PER_TASK = 4 };

typedef enum pool_kind { POOL_MAX, POOL_AVERAGE, POOL_NORM } pool_kind;

/* An operator's `variant`. */
typedef struct pool_form {
    pool_kind kind;
    bool is_global; /* its window is the whole image */
} pool_form;

static const pool_form *form_of(const dg_node *node)
{
    return node->op->variant;
}

/* ---- Inference ---- */

static dg_status infer_global(const dg_infer *infer)
{
    dg_type *y = &infer->out[0].type;

    *y = *infer->in[0].type;
    if (y->rank != DG_RANK_UNKNOWN && y->rank < 2)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the input has rank %d, but needs a batch axis and a channel axis",
                             y->rank);
    for (int axis = 2; axis < y->rank; axis++)
        y->dims[axis] = 1;
    return DG_OK;
}

static dg_status pool_infer(const dg_infer *infer)
{
    const dg_node *node = infer->node;

    if (form_of(node)->kind == POOL_NORM && dg_attr_int(node, "p") < 1)
        return dg_infer_fail(infer, DG_ERR_MODEL, "p is %" PRId64 ", but must be at least 1",
                             dg_attr_int(node, "p"));
    if (form_of(node)->is_global)
        return infer_global(infer);
    return dg_infer_window(infer, NULL, dg_image_channels(node, infer->in[0].type));
}

static bool is_dilated(const dg_window *window)
{
    return window->axes[0].dilation > 1 || window->axes[1].dilation > 1 ||
           window->axes[2].dilation > 1;
}

/* Under ceil_mode a last window may reach beyond the padding. ONNX's reference counts those taps
 * and ONNX Runtime does not. PyTorch, whose models have such pools, agrees with the latter; but it
 * has no dilated ones, so nothing says what those mean. */
static dg_status average_pool_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type, *y = &infer->out[0].type;

    if (pool_infer(infer) != DG_OK)
        return infer->err->status;
    if (!dg_attr_int(infer->node, "count_include_pad") || !dg_type_is_static(x) ||
        dg_type_check_size(y, &(dg_error){0}) != DG_OK || dg_type_count(y) == 0)
        return DG_OK;

    dg_window window = dg_window_of(infer->node, x, NULL, y);
    dg_place last = dg_place_at(&window, dg_window_places(&window) - 1);
    if (is_dilated(&window) && dg_taps_within_padding(&window, &last) < dg_window_taps(&window))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED,
                             "count_include_pad is not supported for a dilated window that "
                             "ceil_mode takes beyond the padding");
    return DG_OK;
}

static dg_status max_pool_infer(const dg_infer *infer)
{
    int64_t order = dg_attr_int(infer->node, "storage_order");

    if (order != 0 && order != 1)
        return dg_infer_fail(infer, DG_ERR_MODEL, "storage_order is %" PRId64 ", not 0 or 1",
                             order);
    if (pool_infer(infer) != DG_OK)
        return infer->err->status;
    infer->out[OUT_INDICES].type = infer->out[0].type;
    infer->out[OUT_INDICES].type.dtype = DG_INT64;
    return DG_OK;
}

/* ---- Execution ---- */

struct problem {
    pool_kind kind;
    dg_window window;
    int64_t channels;
    const dg_tensor *x, *y;
    dg_image_strides x_strides, y_strides;
    bool counts_padding;  /* of an average */
    double power;         /* of a norm */
    int64_t *indices;     /* of a maximum; or NULL */
    bool is_column_major; /* those indices */
};

static dg_window whole_image(const dg_type *x)
{
    dg_window window = {x->dims[0], {DG_UNIT_AXIS, DG_UNIT_AXIS, DG_UNIT_AXIS}};
    dg_window_axis *line = &window.axes[DG_WINDOW_LAST];

    line->taps = line->pixels = dg_type_count_axes(x, 2, x->rank);
    return window;
}

static bool flag_is_set(const dg_node *node, const char *name)
{
    const dg_attr *flag = dg_find_attr(node, name);
    return flag && flag->i != 0;
}

static struct problem describe(const dg_run *run)
{
    const dg_node *node = run->node;
    const pool_form *form = form_of(node);
    const dg_tensor *x = run->in[0], *y = run->out[0];

    return (struct problem){
        .kind = form->kind,
        .window =
            form->is_global ? whole_image(&x->type) : dg_window_of(node, &x->type, NULL, &y->type),
        .channels = dg_image_channels(node, &x->type),
        .x = x,
        .y = y,
        .x_strides = dg_image_strides_of(node, &x->type),
        .y_strides = dg_image_strides_of(node, &y->type),
        .counts_padding = flag_is_set(node, "count_include_pad"),
        .power = form->kind == POOL_NORM ? (double)dg_attr_int(node, "p") : 1,
        .indices = dg_output_is_needed(node, OUT_INDICES) ? run->out[OUT_INDICES]->data : NULL,
        .is_column_major = flag_is_set(node, "storage_order"),
    };
}

static double element(const struct problem *problem, const dg_place *place, int64_t pixel,
                      int64_t channel)
{
    return dg_load_double(problem->x->type.dtype, problem->x->data,
                          dg_image_offset(&problem->x_strides, place->image, pixel, channel));
}

/* The first of the largest elements, a NaN if there is one; -1 if the window is all padding. */
static int64_t find_largest(const struct problem *problem, const dg_place *place, int64_t channel,
                            double *largest)
{
    int64_t pixel = -1;

    *largest = -INFINITY;
    for (dg_taps taps = dg_taps_inside(&problem->window, place); taps.left > 0 && !isnan(*largest);
         dg_taps_next(&taps)) {
        double x = element(problem, place, taps.tap.pixel, channel);
        if (pixel < 0 || x > *largest || isnan(x)) {
            *largest = x;
            pixel = taps.tap.pixel;
        }
    }
    return pixel;
}

static int64_t column_major(const dg_window *window, int64_t pixel)
{
    int64_t index = 0;

    for (int i = DG_WINDOW_LAST; i >= 0; i--) {
        index = index * window->axes[i].pixels + pixel % window->axes[i].pixels;
        pixel /= window->axes[i].pixels;
    }
    return index;
}

static double maximum(const struct problem *problem, const dg_place *place, int64_t channel,
                      int64_t index)
{
    double largest;
    int64_t pixel = find_largest(problem, place, channel, &largest);

    if (problem->indices && pixel >= 0) {
        pixel = problem->is_column_major ? column_major(&problem->window, pixel) : pixel;
        problem->indices[index] =
            dg_image_offset(&problem->x_strides, place->image, pixel, channel);
    } else if (problem->indices) {
        problem->indices[index] = -1;
    }
    return largest;
}

static double average_or_norm(const struct problem *problem, const dg_place *place, int64_t channel)
{
    dg_taps taps = dg_taps_inside(&problem->window, place);
    int64_t count =
        problem->counts_padding ? dg_taps_within_padding(&problem->window, place) : taps.left;
    double sum = 0;

    for (; taps.left > 0; dg_taps_next(&taps)) {
        double x = element(problem, place, taps.tap.pixel, channel);
        sum += problem->kind == POOL_NORM ? pow(fabs(x), problem->power) : x;
    }
    return problem->kind == POOL_NORM ? pow(sum, 1 / problem->power) : sum / (double)count;
}

static void reference_places(void *context, int64_t begin, int64_t end, int worker)
{
    const struct problem *problem = context;
    int64_t n_places = dg_window_places(&problem->window);

    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        dg_place place = dg_place_at(&problem->window, row);
        for (int64_t channel = 0; channel < problem->channels; channel++) {
            int64_t index =
                dg_image_offset(&problem->y_strides, place.image, row % n_places, channel);
            double y = problem->kind == POOL_MAX ? maximum(problem, &place, channel, index)
                                                 : average_or_norm(problem, &place, channel);
            dg_store_double(problem->y->type.dtype, problem->y->data, index, y);
        }
    }
}

static dg_status pool_reference(const dg_run *run)
{
    struct problem problem = describe(run);

    dg_parallel_ranges(&run->machine->team,
                       problem.window.images * dg_window_places(&problem.window), PLACES_PER_TASK,
                       reference_places, &problem);
    return DG_OK;
}

static bool has_kernel(const struct problem *problem)
{
    dg_dtype dtype = problem->x->type.dtype;

    if (problem->indices && (problem->is_column_major || dg_dtype_in(dtype, DG_TYPES_8BIT_INT)))
        return false;
    return dtype != DG_FLOAT64 && problem->power <= 2 && dg_type_count(&problem->x->type) > 0;
}

static dg_pooling pooling_of(const dg_node *node, const struct problem *problem)
{
    dg_pool_kind norm = problem->power == 1 ? DG_POOL_L1 : DG_POOL_L2;
    dg_pooling job = {
        .kind = problem->kind == POOL_MAX       ? DG_POOL_MAX
                : problem->kind == POOL_AVERAGE ? DG_POOL_AVERAGE
                                                : norm,
        .dtype = problem->x->type.dtype,
        .window = problem->window,
        .channels = dg_is_channels_last(node) ? problem->channels : 1,
        .x = problem->x->data,
        .y = problem->y->data,
        .counts_padding = problem->counts_padding,
        .indices = problem->indices,
    };

    job.window.images *= problem->channels / job.channels;
    return job;
}

static dg_status pool_tuned(const dg_run *run)
{
    struct problem problem = describe(run);
    if (!has_kernel(&problem) || !dg_pooling_suits(&problem.window))
        return pool_reference(run);

    dg_pooling job = pooling_of(run->node, &problem);
    int64_t count = dg_type_count(&problem.y->type);
    if (dg_dtype_in(job.dtype, DG_TYPES_HALF)) {
        job.x = dg_as_float32(run, job.dtype, job.x, dg_type_count(&problem.x->type));
        job.y = dg_run_scratch(run, (size_t)count * sizeof(float));
        job.dtype = DG_FLOAT32;
    }
    if (!job.x || !job.y)
        return run->err->status;
    if (!dg_pooling_run(run->machine, &job))
        return dg_run_lacks_scratch(run);
    if (job.y != problem.y->data)
        dg_convert_parallel(run->machine, DG_FLOAT32, job.y, problem.y->type.dtype, problem.y->data,
                            count);
    return DG_OK;
}

static dg_status global_pool_tuned(const dg_run *run)
{
    pool_kind kind = form_of(run->node)->kind;
    int64_t power = kind == POOL_NORM ? dg_attr_int(run->node, "p") : 1;
    if (power > 2)
        return pool_reference(run);

    dg_reduce_kind norm = power == 1 ? DG_REDUCE_L1 : DG_REDUCE_L2;
    dg_reduction reduction = {
        .kind = kind == POOL_MAX       ? DG_REDUCE_MAX
                : kind == POOL_AVERAGE ? DG_REDUCE_MEAN
                                       : norm,
        .x = run->in[0],
        .axes = dg_axes_from(2, run->in[0]->type.rank),
        .values = run->out[0]->data,
    };

    if (!dg_reduce(run->machine, &reduction))
        return dg_run_lacks_scratch(run);
    return DG_OK;
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    if (rule->node->n_outputs > OUT_INDICES)
        return;
    dg_spell_axes(rule->in, 0, "ab");
    dg_spell_axes(rule->out, 0, "ab");
}

static const dg_sharding_def sharding = {
    .summary =
        "ab11 -> ab11. With indices, which count through the whole input, nothing is sharded.",
    .build = build_rule,
};

// clang-format off
#define POOL_ATTRS DG_WINDOW_ATTRS, {{"kernel_shape", DG_ATTR_INTS}, DG_REQUIRED}, \
    {DG_INT("ceil_mode", 0)}
#define POOL_OF(dtypes, ...) .inputs = DG_PORTS({"X", dtypes}), .outputs = DG_PORTS({"Y", dtypes}), \
    .variant = &(const pool_form){__VA_ARGS__}, .reference = pool_reference
// clang-format on
#define MAX_POOL_TYPES (DG_TYPES_FLOAT | DG_TYPE(DG_INT8) | DG_TYPE(DG_UINT8))

const dg_op_def dg_op_max_pool = {
    .name = "MaxPool",
    .summary = "The largest element under a sliding window, and its index",
    .since_opset = 1,
    .inputs = DG_PORTS({"X", MAX_POOL_TYPES}),
    .outputs =
        DG_PORTS({"Y", MAX_POOL_TYPES}, {"Indices", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS(POOL_ATTRS, {DG_INT("storage_order", 0)}),
    .variant = &(const pool_form){POOL_MAX},
    .sharding = &sharding,
    .infer = max_pool_infer,
    .reference = pool_reference,
    .tuned = pool_tuned,
};

const dg_op_def dg_op_average_pool = {
    .name = "AveragePool",
    .summary = "The mean under a sliding window",
    .since_opset = 1,
    POOL_OF(DG_TYPES_FLOAT, POOL_AVERAGE),
    .attrs = DG_ATTRS(POOL_ATTRS, {DG_INT("count_include_pad", 0)}),
    .sharding = &sharding,
    .infer = average_pool_infer,
    .tuned = pool_tuned,
};

const dg_op_def dg_op_lp_pool = {
    .name = "LpPool",
    .summary = "The p-norm under a sliding window",
    .since_opset = 2,
    POOL_OF(DG_TYPES_FLOAT, POOL_NORM),
    .attrs = DG_ATTRS(POOL_ATTRS, {DG_INT("p", 2)}),
    .sharding = &sharding,
    .infer = pool_infer,
    .tuned = pool_tuned,
};

const dg_op_def dg_op_global_max_pool = {
    .name = "GlobalMaxPool",
    .summary = "The largest element of each channel",
    .since_opset = 1,
    POOL_OF(DG_TYPES_FLOAT, POOL_MAX, .is_global = true),
    .sharding = &sharding,
    .infer = pool_infer,
    .tuned = global_pool_tuned,
};

const dg_op_def dg_op_global_average_pool = {
    .name = "GlobalAveragePool",
    .summary = "The mean of each channel",
    .since_opset = 1,
    POOL_OF(DG_TYPES_FLOAT, POOL_AVERAGE, .is_global = true),
    .sharding = &sharding,
    .infer = pool_infer,
    .tuned = global_pool_tuned,
};

const dg_op_def dg_op_global_lp_pool = {
    .name = "GlobalLpPool",
    .summary = "The p-norm of each channel",
    .since_opset = 2,
    POOL_OF(DG_TYPES_FLOAT, POOL_NORM, .is_global = true),
    .attrs = DG_ATTRS({DG_INT("p", 2)}),
    .sharding = &sharding,
    .infer = pool_infer,
    .tuned = global_pool_tuned,
};

const dg_op_def dg_op_channels_last_max_pool = {
    .name = "ChannelsLastMaxPool",
    .domain = DG_DOMAIN_CPU,
    .summary = "MaxPool of channels-last images, without indices",
    .since_opset = 1,
    POOL_OF(DG_TYPE(DG_FLOAT32) | DG_TYPES_8BIT_INT, POOL_MAX),
    .attrs = DG_ATTRS(POOL_ATTRS, {DG_INT("storage_order", 0)}),
    .infer = pool_infer,
    .tuned = pool_tuned,
};

const dg_op_def dg_op_channels_last_average_pool = {
    .name = "ChannelsLastAveragePool",
    .domain = DG_DOMAIN_CPU,
    .summary = "AveragePool of channels-last images",
    .since_opset = 1,
    POOL_OF(DG_TYPE(DG_FLOAT32), POOL_AVERAGE),
    .attrs = DG_ATTRS(POOL_ATTRS, {DG_INT("count_include_pad", 0)}),
    .infer = average_pool_infer,
    .tuned = pool_tuned,
};

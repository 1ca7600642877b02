/* The execution of Conv, ConvTranspose and FusedConv. */
#include "ops/image/conv.h"
#include "tensor/element.h"

#include <string.h>

enum { PLACES_PER_TASK = 4 };

/* Whether the node has this attribute of FusedConv, and it is set. */
static bool has_flag(const dg_node *node, const char *flag)
{
    const dg_attr *given = dg_find_attr(node, flag);
    return given && given->i != 0;
}

bool dg_conv_is_transposed(const dg_node *node)
{
    return node->op == &dg_op_conv_transpose || has_flag(node, "transposed");
}

bool dg_conv_is_rounded(const dg_node *node)
{
    return node->op == &dg_op_fused_conv && dg_input(node, DG_CONV_W)->type.dtype == DG_BFLOAT16;
}

dg_type dg_conv_images(const dg_node *node, const dg_type *x)
{
    dg_type images = *x;

    if (has_flag(node, "planar") && x->rank > 2) {
        memcpy(images.dims + 1, x->dims + 2, (size_t)(x->rank - 2) * sizeof(dg_dim));
        images.dims[x->rank - 1] = x->dims[1];
    }
    return images;
}

dg_filters dg_filters_of(const dg_node *node, const dg_type *weight)
{
    int64_t groups = dg_attr_int(node, "group");
    const dg_attr *dilations = dg_find_attr(node, "dilations");
    dg_filters filters = {groups, weight->dims[0] / groups, weight->dims[1],
                          dg_type_count_axes(weight, 2, weight->rank), weight->dims[1]};

    if (dg_conv_is_transposed(node))
        return (dg_filters){groups,       filters.inputs,  filters.outputs,
                            filters.taps, filters.outputs, true};
    if (has_flag(node, "planar"))
        filters.adjoining = 0;
    else if (groups == 1 && (!dilations || dilations->ints[dilations->count - 1] == 1))
        filters.adjoining *= weight->dims[weight->rank - 1];
    return filters;
}

/* The node's convolution, without its operands. */
static dg_conv describe(const dg_run *run)
{
    const dg_node *node = run->node;
    const dg_type *w = &run->in[DG_CONV_W]->type;
    const dg_type x = dg_conv_images(node, &run->in[DG_CONV_X]->type), *y = &run->out[0]->type;
    const dg_filters filters = dg_filters_of(node, w);

    return (dg_conv){
        .window =
            filters.is_transposed ? dg_window_of(node, y, w, &x) : dg_window_of(node, &x, w, y),
        .filters = filters,
        .epilogue = {.alpha = 1, .residual_stride = filters.groups * filters.outputs},
        .is_planar = has_flag(node, "planar"),
    };
}

/* ---- The reference ---- */

struct problem {
    const dg_run *run;
    dg_conv conv;
    dg_window results; /* has a place for each pixel of y */
    dg_image_strides x, y;
};

struct result {
    const struct problem *problem;
    dg_place place;
    int64_t channel;
};

static double sum_over_inputs(const struct result *result, dg_tap tap)
{
    const struct problem *problem = result->problem;
    const dg_tensor *x = problem->run->in[DG_CONV_X], *w = problem->run->in[DG_CONV_W];
    const dg_filters *filters = &problem->conv.filters;
    int64_t first_input = result->channel / filters->outputs * filters->inputs;
    double sum = 0;

    for (int64_t i = 0; i < filters->inputs; i++) {
        int64_t in_x =
            dg_image_offset(&problem->x, result->place.image, tap.pixel, first_input + i);
        int64_t kernel = filters->is_transposed ? (first_input + i) * filters->outputs +
                                                      result->channel % filters->outputs
                                                : result->channel * filters->inputs + i;
        sum += dg_load_double(x->type.dtype, x->data, in_x) *
               dg_load_double(w->type.dtype, w->data, kernel * filters->taps + tap.index);
    }
    return sum;
}

/* Over the pixels of x at which a tap lies on the result, along this axis and those inside it. */
static double sum_transposed(const struct result *result, int index, dg_tap outer)
{
    if (index == DG_WINDOW_RANK)
        return sum_over_inputs(result, outer);

    const dg_window_axis *axis = &result->problem->conv.window.axes[index];
    const int64_t at = result->place.at[index] + axis->pad_begin;
    double sum = 0;

    for (int64_t pixel = dg_min(at / axis->stride, axis->places - 1); pixel >= 0; pixel--) {
        int64_t distance = at - pixel * axis->stride, tap = distance / axis->dilation;
        if (tap >= axis->taps)
            break;
        if (distance % axis->dilation == 0)
            sum += sum_transposed(
                result, index + 1,
                (dg_tap){outer.index * axis->taps + tap, outer.pixel * axis->places + pixel});
    }
    return sum;
}

static double sum_of_products(const struct result *result)
{
    const dg_conv *conv = &result->problem->conv;
    double sum = 0;

    if (conv->filters.is_transposed)
        return sum_transposed(result, 0, (dg_tap){0});
    for (dg_taps taps = dg_taps_inside(&conv->window, &result->place); taps.left > 0;
         dg_taps_next(&taps))
        sum += sum_over_inputs(result, taps.tap);
    return sum;
}

static void reference_places(void *context, int64_t begin, int64_t end, int worker)
{
    const struct problem *problem = context;
    const dg_conv *conv = &problem->conv;
    const dg_tensor *bias = problem->run->in[DG_CONV_BIAS], *y = problem->run->out[0];
    int64_t n_places = dg_window_places(&problem->results);

    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        dg_place place = dg_place_at(&problem->results, row);
        for (int64_t channel = 0; channel < conv->filters.groups * conv->filters.outputs;
             channel++) {
            int64_t index = dg_image_offset(&problem->y, place.image, row % n_places, channel);
            double sum = sum_of_products(&(struct result){problem, place, channel});
            if (bias)
                sum += dg_load_double(bias->type.dtype, bias->data, channel);
            dg_store_double(y->type.dtype, y->data, index,
                            dg_apply_epilogue(&conv->epilogue, sum, row, channel));
        }
    }
}

dg_status dg_conv_reference(const dg_run *run)
{
    const dg_conv conv = describe(run);
    struct problem problem = {
        .run = run,
        .conv = conv,
        .results = conv.window,
        .x = dg_image_strides_of(run->node, &run->in[DG_CONV_X]->type),
        .y = dg_image_strides_of(run->node, &run->out[0]->type),
    };

    if (!dg_load_epilogue(run, DG_CONV_EPILOGUE_PORTS, &problem.conv.epilogue))
        return run->err->status;
    if (conv.is_planar)
        problem.x = (dg_image_strides){problem.x.image, 1, dg_window_pixels(&conv.window)};
    for (int i = 0; conv.filters.is_transposed && i < DG_WINDOW_RANK; i++)
        problem.results.axes[i].places = conv.window.axes[i].pixels;
    dg_parallel_ranges(&run->machine->team, conv.window.images * dg_window_places(&problem.results),
                       PLACES_PER_TASK, reference_places, &problem);
    return DG_OK;
}

/* ---- The tuned path ---- */

bool dg_conv_is_tuned_for(const dg_type *weight)
{
    return dg_dtype_in(weight->dtype, DG_TYPES_AS_FLOAT32) && dg_type_count(weight) > 0;
}

bool dg_conv_layout_of_input(const dg_node *node, int input, const dg_kernels *kernels,
                             dg_layout *layout)
{
    const dg_type *w = &dg_input(node, DG_CONV_W)->type;
    if (input != DG_CONV_W || !dg_conv_is_tuned_for(w))
        return false;

    dg_filters filters = dg_filters_of(node, w);
    *layout = dg_conv_is_rounded(node) ? dg_rounded_filter_panels(kernels, &filters)
                                       : dg_conv_weight_layout(kernels, w->dtype, &filters);
    return true;
}

const float *dg_packed_filters(const dg_run *run, const dg_layout *layout)
{
    const dg_tensor *w = run->in[DG_CONV_W];
    const void *packed = dg_as_packed(run, w, layout, NULL);

    return packed ? dg_as_float32(run, w->type.dtype, packed, dg_layout_count(layout)) : NULL;
}

static void find_weight(const dg_run *run, dg_conv *conv)
{
    const dg_tensor *w = run->in[DG_CONV_W];

    if (dg_conv_is_rounded(run->node)) { /* and so constant, and packed */
        conv->w = w->data;
        conv->dtypes.w = DG_BFLOAT16;
        conv->dtypes.x = run->in[DG_CONV_X]->type.dtype;
        conv->dtypes.y = run->out[0]->type.dtype;
        return;
    }

    dg_layout layout = dg_conv_weight_layout(run->machine->kernels, w->type.dtype, &conv->filters);
    conv->w = dg_packed_filters(run, &layout);
}

dg_status dg_conv_tuned(const dg_run *run)
{
    if (!dg_conv_is_tuned_for(&run->in[DG_CONV_W]->type))
        return dg_conv_reference(run);

    dg_conv conv = describe(run);
    dg_staged_images images = {run->in[DG_CONV_X]->data, run->out[0]->data};

    find_weight(run, &conv);
    conv.is_channels_first =
        !dg_is_channels_last(run->node) && run->out[0]->type.dtype == DG_FLOAT32;
    conv.is_channels_first &= dg_conv_is_direct(run->machine->kernels, &conv);
    if (!conv.w || dg_input_as_float32(run, DG_CONV_BIAS, &conv.epilogue.bias) != DG_OK ||
        !dg_load_epilogue(run, DG_CONV_EPILOGUE_PORTS, &conv.epilogue) ||
        (!conv.is_channels_first && !dg_stage_images(run, &images)))
        return run->err->status;

    conv.next_weight = run->next_weight;
    conv.x = images.x;
    conv.y = images.y;
    if (!dg_conv_run(run->machine, &conv))
        return dg_run_lacks_scratch(run);
    return dg_deliver_images(run, &images);
}

double dg_conv_operations(const dg_tensor *images, const dg_tensor *weight)
{
    return 2 * (double)dg_type_count(&images->type) *
           (double)dg_type_count_axes(&weight->type, 1, weight->type.rank);
}

void dg_conv_count_work(const dg_run *run, dg_work *work)
{
    work->operations = dg_conv_operations(
        dg_conv_is_transposed(run->node) ? run->in[DG_CONV_X] : run->out[0], run->in[DG_CONV_W]);
}

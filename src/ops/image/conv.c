/* Conv, and FusedConv: its channels-last form, with the elementwise steps that follow it. */
#include "ops/image/conv.h"

#include "tensor/element.h"

enum { PLACES_PER_TASK = 4 };

/* ---- Inference ---- */

dg_status dg_check_groups(const dg_infer *infer, const dg_type *weight)
{
    int64_t groups = dg_attr_int(infer->node, "group");

    if (groups < 1 || groups > DG_MAX_ELEMENTS)
        return dg_infer_fail(infer, DG_ERR_MODEL, "group is %" PRId64 ", which is no count",
                             groups);
    if (weight->rank > 0 && dg_dim_is_number(weight->dims[0]) && weight->dims[0] % groups != 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "%" PRId64 " groups do not divide the first axis of the weight %s",
                             groups, dg_shape_text(infer->symbols, weight).text);
    return DG_OK;
}

dg_status dg_check_bias(const dg_infer *infer, const dg_type *bias, dg_dim channels)
{
    if (bias && dg_shapes_provably_differ(bias, &(dg_type){bias->dtype, 1, {channels}}))
        return dg_infer_fail(
            infer, DG_ERR_SHAPE, "the bias has shape %s, but there are %s output channels",
            dg_shape_text(infer->symbols, bias).text, dg_dim_text(infer->symbols, channels).text);
    return DG_OK;
}

static bool has_channels(dg_dim channels, int64_t groups, dg_dim per_group)
{
    if (!dg_dim_is_number(channels))
        return true;
    return channels % groups == 0 && !dg_dims_provably_differ(channels / groups, per_group);
}

dg_status dg_infer_conv(const dg_infer *infer, const dg_type *weight, const dg_type *bias)
{
    int64_t groups = dg_attr_int(infer->node, "group");
    dg_dim inputs = dg_image_channels(infer->node, infer->in[0].type);
    dg_dim outputs = weight->rank > 0 ? weight->dims[0] : DG_DIM_UNKNOWN;

    if (dg_infer_window(infer, weight, outputs) != DG_OK || dg_check_groups(infer, weight) != DG_OK)
        return infer->err->status;
    if (weight->rank > 1 && !has_channels(inputs, groups, weight->dims[1]))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the input has %" PRId64 " channels, but the weight %s takes %s in "
                             "each of %" PRId64 " groups",
                             inputs, dg_shape_text(infer->symbols, weight).text,
                             dg_dim_text(infer->symbols, weight->dims[1]).text, groups);
    return dg_check_bias(infer, bias, outputs);
}

static dg_status conv_infer(const dg_infer *infer)
{
    return dg_infer_conv(infer, infer->in[DG_CONV_W].type, infer->in[DG_CONV_BIAS].type);
}

static dg_status fused_conv_infer(const dg_infer *infer)
{
    if (conv_infer(infer) != DG_OK)
        return infer->err->status;
    return dg_check_epilogue(infer, DG_CONV_EPILOGUE_PORTS);
}

/* ---- Execution ---- */

dg_filters dg_filters_of(const dg_node *node, const dg_type *weight)
{
    int64_t groups = dg_attr_int(node, "group");

    return (dg_filters){groups, weight->dims[0] / groups, weight->dims[1],
                        dg_type_count_axes(weight, 2, weight->rank)};
}

/* The node's convolution, without its operands. */
static dg_conv describe(const dg_run *run)
{
    const dg_node *node = run->node;
    const dg_type *w = &run->in[DG_CONV_W]->type;

    return (dg_conv){
        .window = dg_window_of(node, &run->in[DG_CONV_X]->type, w, &run->out[0]->type),
        .filters = dg_filters_of(node, w),
        .epilogue = {.alpha = 1, .residual_stride = w->dims[0]},
    };
}

struct problem {
    const dg_run *run;
    dg_conv conv;
    dg_image_strides x, y;
};

static double sum_of_products(const struct problem *problem, const dg_place *place, int64_t channel)
{
    const dg_tensor *x = problem->run->in[DG_CONV_X], *w = problem->run->in[DG_CONV_W];
    const dg_filters *filters = &problem->conv.filters;
    int64_t first_input = channel / filters->outputs * filters->inputs;
    double sum = 0;

    for (dg_taps taps = dg_taps_inside(&problem->conv.window, place); taps.left > 0;
         dg_taps_next(&taps)) {
        for (int64_t i = 0; i < filters->inputs; i++) {
            int64_t in_x =
                dg_image_offset(&problem->x, place->image, taps.tap.pixel, first_input + i);
            int64_t in_w = (channel * filters->inputs + i) * filters->taps + taps.tap.index;
            sum += dg_load_double(x->type.dtype, x->data, in_x) *
                   dg_load_double(w->type.dtype, w->data, in_w);
        }
    }
    return sum;
}

static void reference_places(void *context, int64_t begin, int64_t end, int worker)
{
    const struct problem *problem = context;
    const dg_conv *conv = &problem->conv;
    const dg_tensor *bias = problem->run->in[DG_CONV_BIAS], *y = problem->run->out[0];
    int64_t n_places = dg_window_places(&conv->window);

    (void)worker;
    for (int64_t row = begin; row < end; row++) {
        dg_place place = dg_place_at(&conv->window, row);
        for (int64_t channel = 0; channel < conv->filters.groups * conv->filters.outputs;
             channel++) {
            int64_t index = dg_image_offset(&problem->y, place.image, row % n_places, channel);
            double sum = sum_of_products(problem, &place, channel);
            if (bias)
                sum += dg_load_double(y->type.dtype, bias->data, channel);
            dg_store_double(y->type.dtype, y->data, index,
                            dg_apply_epilogue(&conv->epilogue, sum, row, channel));
        }
    }
}

static dg_status conv_reference(const dg_run *run)
{
    struct problem problem = {
        .run = run,
        .conv = describe(run),
        .x = dg_image_strides_of(run->node, &run->in[DG_CONV_X]->type),
        .y = dg_image_strides_of(run->node, &run->out[0]->type),
    };
    const dg_window *window = &problem.conv.window;

    if (!dg_load_epilogue(run, DG_CONV_EPILOGUE_PORTS, &problem.conv.epilogue))
        return run->err->status;
    dg_parallel_ranges(&run->machine->team, window->images * dg_window_places(window),
                       PLACES_PER_TASK, reference_places, &problem);
    return DG_OK;
}

bool dg_conv_is_tuned_for(const dg_type *weight)
{
    return dg_dtype_in(weight->dtype, DG_TYPES_AS_FLOAT32) && dg_type_count(weight) > 0;
}

static bool conv_weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                               dg_layout *layout)
{
    const dg_type *w = &dg_input(node, DG_CONV_W)->type;
    if (input != DG_CONV_W || !dg_conv_is_tuned_for(w))
        return false;

    dg_filters filters = dg_filters_of(node, w);
    *layout = dg_conv_weight_layout(kernels, w->dtype, &filters);
    return true;
}

const float *dg_packed_filters(const dg_run *run, const dg_layout *layout)
{
    const dg_tensor *w = run->in[DG_CONV_W];
    const void *packed = dg_as_packed(run, w, layout, NULL);

    return packed ? dg_as_float32(run, w->type.dtype, packed, dg_layout_count(layout)) : NULL;
}

static dg_status conv_tuned(const dg_run *run)
{
    if (!dg_conv_is_tuned_for(&run->in[DG_CONV_W]->type))
        return conv_reference(run);

    dg_conv conv = describe(run);
    dg_layout layout =
        dg_conv_weight_layout(run->machine->kernels, run->in[DG_CONV_W]->type.dtype, &conv.filters);
    dg_staged_images images;
    conv.w = dg_packed_filters(run, &layout);
    if (!conv.w || dg_input_as_float32(run, DG_CONV_BIAS, &conv.epilogue.bias) != DG_OK ||
        !dg_load_epilogue(run, DG_CONV_EPILOGUE_PORTS, &conv.epilogue) ||
        !dg_stage_images(run, &images))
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

static void count_products(const dg_run *run, dg_work *work)
{
    work->operations = dg_conv_operations(run->out[0], run->in[DG_CONV_W]);
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    dg_spell_axes(&rule->in[DG_CONV_X], 0, "a");
    dg_spell_axes(rule->out, 0, "a");
    if (dg_attr_int(rule->node, "group") != 1)
        return;

    dg_spell_axes(&rule->in[DG_CONV_W], 0, "m");
    dg_spell_axes(rule->out, 1, "m");
    if (dg_input(rule->node, DG_CONV_BIAS))
        dg_spell_axes(&rule->in[DG_CONV_BIAS], 0, "m");
}

static const dg_sharding_def sharding = {
    .summary = "a111,m111,m -> am11. With several groups, only the batch is cut.",
    .build = build_rule,
    .depends_on = {"group"},
};

const dg_op_def dg_op_conv = {
    .name = "Conv",
    .summary = "Convolution over one to three axes",
    .since_opset = 1,
    .inputs = {{"X", DG_TYPES_FLOAT, 'T'},
               {"W", DG_TYPES_FLOAT, 'T'},
               {"B", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}},
    .outputs = {{"Y", DG_TYPES_FLOAT, 'T'}},
    .attrs = {DG_CONV_ATTRS},
    .sharding = &sharding,
    .infer = conv_infer,
    .reference = conv_reference,
    .tuned = conv_tuned,
    .weight_layout = conv_weight_layout,
    .count_work = count_products,
};

const dg_op_def dg_op_fused_conv = {
    .name = "FusedConv",
    .domain = DG_DOMAIN_CPU,
    .summary = "Conv of channels-last images, and then elementwise steps",
    .since_opset = 1,
    .inputs = {{"x", DG_TYPE(DG_FLOAT32)},
               {"w", DG_TYPE(DG_FLOAT32)},
               {"bias", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
               DG_RESIDUAL_PORT,
               DG_ROW_PORTS},
    .outputs = {{"y", DG_TYPE(DG_FLOAT32)}},
    .attrs = {DG_CONV_ATTRS, DG_STEPS_ATTR},
    .infer = fused_conv_infer,
    .reference = conv_reference,
    .tuned = conv_tuned,
    .weight_layout = conv_weight_layout,
    .count_work = count_products,
};

/* ConvInteger, QLinearConv, and QuantizedConv: their channels-last form, which may also have the
 * bias and the steps of a FusedConv. */
#include "kernels/image/conv_int8.h"
#include "ops/image/conv.h"
#include "ops/matmul/product.h"
#include "ops/movement.h"

/* An operator's `variant`: which input is what. The images are input 0, so 0 stands for none. */
struct ports {
    struct {
        int data, zero_point, scale;
    } x, w, y;
    int bias;
};

static const struct ports *ports_of(const dg_node *node)
{
    return node->op->variant;
}

static const struct ports all_ports = {
    .x = {DG_CONV_X, DG_CONV_X_ZERO_POINT, DG_CONV_X_SCALE},
    .w = {DG_CONV_W, DG_CONV_W_ZERO_POINT, DG_CONV_W_SCALE},
    .y = {0, DG_CONV_Y_ZERO_POINT, DG_CONV_Y_SCALE},
    .bias = DG_CONV_SUM_BIAS,
};

void dg_make_quantized_conv(dg_node_spec *spec)
{
    const struct ports *from = spec->op->variant, *to = &all_ports;
    const int moves[][2] = {
        {from->x.zero_point, to->x.zero_point},
        {from->x.scale, to->x.scale},
        {from->w.data, to->w.data},
        {from->w.zero_point, to->w.zero_point},
        {from->w.scale, to->w.scale},
        {from->y.zero_point, to->y.zero_point},
        {from->y.scale, to->y.scale},
        {from->bias, to->bias},
    };
    const dg_node_spec old = *spec;

    spec->op = &dg_op_quantized_conv;
    for (int i = 1; i < DG_MAX_PORTS; i++)
        spec->in[i] = NULL;
    for (size_t i = 0; i < DG_COUNT(moves); i++)
        spec->in[moves[i][1]] = moves[i][0] > 0 ? old.in[moves[i][0]] : NULL;
}

/* ---- Inference ---- */

static dg_status check_per_channel(const dg_infer *infer, int input, dg_dim channels)
{
    const dg_type *terms = input > 0 ? infer->in[input].type : NULL;

    if (!terms || !dg_type_is_static(terms) || dg_type_count(terms) == 1 ||
        (terms->rank == 1 && !dg_dims_provably_differ(terms->dims[0], channels)))
        return DG_OK;
    return dg_infer_fail(infer, DG_ERR_SHAPE,
                         "%s has shape %s, which is neither one number nor one for each of the %s "
                         "output channels",
                         infer->node->op->inputs[input].name,
                         dg_shape_text(infer->symbols, terms).text,
                         dg_dim_text(infer->symbols, channels).text);
}

static dg_status conv_infer(const dg_infer *infer)
{
    const struct ports *ports = ports_of(infer->node);
    const int scalars[] = {ports->x.zero_point, ports->x.scale, ports->y.zero_point,
                           ports->y.scale};
    dg_type *y = &infer->out[0].type;

    y->dtype = ports->x.scale && infer->in[ports->x.scale].type ? DG_FLOAT32 : DG_INT32;
    if (ports->y.zero_point && infer->in[ports->y.zero_point].type)
        y->dtype = infer->in[ports->y.zero_point].type->dtype;
    if (dg_infer_conv(infer, infer->in[ports->w.data].type,
                      ports->bias ? infer->in[ports->bias].type : NULL) != DG_OK)
        return infer->err->status;
    for (size_t i = 0; i < DG_COUNT(scalars); i++) {
        if (scalars[i] > 0 && dg_check_one_element(infer, scalars[i]) != DG_OK)
            return infer->err->status;
    }
    if (check_per_channel(infer, ports->w.zero_point, dg_image_channels(infer->node, y)) != DG_OK)
        return infer->err->status;
    return check_per_channel(infer, ports->w.scale, dg_image_channels(infer->node, y));
}

static dg_status quantized_conv_infer(const dg_infer *infer)
{
    if (conv_infer(infer) != DG_OK ||
        dg_check_bias(infer, infer->in[DG_CONV_BIAS].type,
                      dg_image_channels(infer->node, &infer->out[0].type)) != DG_OK)
        return infer->err->status;
    return dg_check_epilogue(infer, DG_CONV_EPILOGUE_PORTS);
}

/* ---- Execution ---- */

/* Only the driver has an epilogue, and float results. */
static bool is_on_driver(const dg_node *node, const dg_type *w)
{
    const dg_filters filters = dg_filters_of(node, w);
    bool has_epilogue =
        node->op == &dg_op_quantized_conv && (dg_input(node, DG_CONV_BIAS) || dg_steps_of(node) ||
                                              dg_output(node, 0)->type.dtype == DG_FLOAT32);

    return dg_type_count(w) > 0 && (has_epilogue || !dg_int8_conv_runs_in_floats(&filters));
}

static bool weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                          dg_layout *layout)
{
    const dg_type *w = &dg_input(node, input)->type;
    if (input != ports_of(node)->w.data || !is_on_driver(node, w))
        return false;

    dg_filters filters = dg_filters_of(node, w);
    *layout = dg_filter_panels(dg_filter_format(kernels, w->dtype), w->dtype, &filters);
    return true;
}

static dg_matrices terms_of(const dg_run *run, int input, int64_t lines)
{
    return dg_terms_of_lines(input > 0 ? run->in[input] : NULL, lines);
}

/* With the weight as it is given, and the images channels-last. */
static bool describe(const dg_run *run, dg_int8_conv *conv, dg_staged_images *images)
{
    const struct ports *ports = ports_of(run->node);
    const dg_tensor *x = run->in[0], *w = run->in[ports->w.data];
    const dg_filters filters = dg_filters_of(run->node, &w->type);
    const int64_t n = filters.outputs, channels = filters.groups * n;
    if (!dg_stage_images(run, images))
        return false;

    *conv = (dg_int8_conv){
        .window = dg_window_of(run->node, &x->type, &w->type, &run->out[0]->type),
        .filters = filters,
        .x = {{images->x, x->type.dtype},
              terms_of(run, ports->x.scale, 1),
              terms_of(run, ports->x.zero_point, 1)},
        .product = {.weight = {{w->data, w->type.dtype},
                               terms_of(run, ports->w.scale, n),
                               terms_of(run, ports->w.zero_point, n),
                               n},
                    .sum_bias = terms_of(run, ports->bias, n),
                    .epilogue = {.alpha = 1, .residual_stride = channels},
                    .c = images->y,
                    .c_code = dg_code_of_result(run, run->in[ports->y.scale] ? ports->y.scale : 0,
                                                ports->y.zero_point),
                    .c_stride = channels},
        .next_weight = run->next_weight,
    };
    return run->node->op != &dg_op_quantized_conv ||
           (dg_input_as_float32(run, DG_CONV_BIAS, &conv->product.epilogue.bias) == DG_OK &&
            dg_load_epilogue(run, DG_CONV_EPILOGUE_PORTS, &conv->product.epilogue));
}

/* A group at a time: the product of all its patches, and of its filters as rows of the same order.
 */
static bool multiply_patches(const dg_run *run, const dg_int8_conv *conv)
{
    static const dg_weight_format as_rows = {
        .bits = 8, .panel_width = 1, .step_depth = 1, .column_multiple = 1};
    const dg_filters *filters = &conv->filters;
    const dg_tensor *w = run->in[ports_of(run->node)->w.data];
    const dg_layout layout = dg_filter_panels(&as_rows, w->type.dtype, filters);
    const int64_t m = conv->window.images * dg_window_places(&conv->window);
    const int64_t k = filters->taps * filters->inputs;
    const uint8_t *zero_point = conv->x.zero_points.data;
    char *patches = dg_run_scratch_matrix(run, m, (size_t)k);
    dg_matmul job = {DG_INT8, conv->x, {conv->product}, 1, .n_parts = 1};

    job.a.values = (dg_matrices){patches, conv->x.values.dtype, 0, 1, k};
    job.products->weight.codes = dg_dense_matrices(dg_as_packed(run, w, &layout, NULL),
                                                   w->type.dtype, filters->outputs, k, true);
    if (!patches || !job.products->weight.codes.data)
        return false;
    for (int64_t group = 0; group < filters->groups; group++) {
        dg_patch_source source = {(const char *)conv->x.values.data + group * filters->inputs,
                                  filters->groups * filters->inputs, filters->inputs,
                                  filters->inputs, zero_point ? *zero_point : 0};

        dg_gather_patches(&conv->window, &source, 0, m, patches);
        job.parts = &(dg_matmul_part){0, group, 0, m, 0, group * filters->outputs, .depth = k};
        if (!dg_matmul_reference(run->machine, &job))
            return false;
    }
    return true;
}

static bool run_kernels(const dg_run *run, dg_int8_conv *conv)
{
    const int input = ports_of(run->node)->w.data;
    const dg_tensor *w = run->in[input];
    if (dg_type_count(&w->type) == 0)
        return multiply_patches(run, conv);
    if (!is_on_driver(run->node, &w->type))
        return dg_int8_conv_run_in_floats(run->machine, conv);

    const dg_layout layout = dg_filter_panels(
        dg_filter_format(run->machine->kernels, w->type.dtype), w->type.dtype, &conv->filters);
    conv->product.weight.codes.data = dg_as_packed(run, w, &layout, NULL);
    return conv->product.weight.codes.data && dg_int8_conv_run(run->machine, conv);
}

static dg_status convolve(const dg_run *run, bool is_tuned)
{
    dg_int8_conv conv;
    dg_staged_images images;

    if (!describe(run, &conv, &images))
        return run->err->status;
    if (!(is_tuned ? run_kernels(run, &conv) : multiply_patches(run, &conv)))
        return dg_run_lacks_scratch(run);
    return dg_deliver_images(run, &images);
}

static dg_status conv_reference(const dg_run *run)
{
    return convolve(run, false);
}

static dg_status conv_tuned(const dg_run *run)
{
    return convolve(run, true);
}

static void count_products(const dg_run *run, dg_work *work)
{
    work->operations = dg_conv_operations(run->out[0], run->in[ports_of(run->node)->w.data]);
}

/* ---- Sharding ---- */

static void build_rule(dg_sharding_rule *rule)
{
    const struct ports *ports = ports_of(rule->node);
    const int terms[] = {ports->w.scale, ports->w.zero_point};

    dg_rule_convolve(rule, ports->w.data, ports->bias);
    for (size_t i = 0; i < DG_COUNT(terms); i++) {
        if (terms[i] > 0 && dg_input(rule->node, terms[i]))
            dg_rule_broadcast(rule, &rule->in[terms[i]], rule->in[terms[i]].rank, rule->out, 2);
    }
}

static const dg_sharding_def sharding = {
    .summary = "a111,m111 -> am11. The bias, and the weight's scales and zero points, are sharded "
               "with m. " DG_GROUPS_IN_RULE,
    .build = build_rule,
    .depends_on = {"group"},
    .localise = dg_localise_groups,
};

const dg_op_def dg_op_conv_integer = {
    .name = "ConvInteger",
    .summary = "The exact convolution of 8-bit operands, after subtracting their zero points",
    .since_opset = 10,
    .inputs = DG_PORTS({"x", DG_TYPES_8BIT_INT, 'X'}, {"w", DG_TYPES_8BIT_INT, 'W'},
                       {"x_zero_point", DG_TYPES_8BIT_INT, 'X', DG_OPTIONAL},
                       {"w_zero_point", DG_TYPES_8BIT_INT, 'W', DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", DG_TYPE(DG_INT32)}),
    .attrs = DG_ATTRS(DG_CONV_ATTRS),
    .variant = &(const struct ports){.x = {0, .zero_point = 2}, .w = {1, .zero_point = 3}},
    .sharding = &sharding,
    .infer = conv_infer,
    .reference = conv_reference,
    .tuned = conv_tuned,
    .weight_layout = weight_layout,
    .count_work = count_products,
};

const dg_op_def dg_op_qlinear_conv = {
    .name = "QLinearConv",
    .summary = "Convolution with quantised inputs and output",
    .since_opset = 10,
    .inputs = DG_PORTS(DG_QLINEAR_CONV_INPUTS),
    .outputs = DG_PORTS({"y", DG_TYPES_8BIT_INT}),
    .attrs = DG_ATTRS(DG_CONV_ATTRS),
    .variant = &(const struct ports){.x = {0, .zero_point = 2, .scale = 1},
                                     .w = {3, .zero_point = 5, .scale = 4},
                                     .y = {.zero_point = 7, .scale = 6},
                                     .bias = 8},
    .sharding = &sharding,
    .infer = conv_infer,
    .reference = conv_reference,
    .tuned = conv_tuned,
    .weight_layout = weight_layout,
    .count_work = count_products,
};

const dg_op_def dg_op_quantized_conv = {
    .name = "QuantizedConv",
    .domain = DG_DOMAIN_CPU,
    .summary = "FusedConv of 8-bit operands; the result is int32 without scales, and quantised if "
               "it has a scale of its own",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_8BIT_INT, 'X'}, {"w", DG_TYPES_8BIT_INT, 'W'},
                       {"bias", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}, DG_RESIDUAL_PORT,
                       DG_ROW_PORTS, {"x_scale", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                       {"x_zero_point", DG_TYPES_8BIT_INT, 'X', DG_OPTIONAL},
                       {"w_scale", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                       {"w_zero_point", DG_TYPES_8BIT_INT, 'W', DG_OPTIONAL},
                       {"y_scale", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                       {"y_zero_point", DG_TYPES_8BIT_INT, .flags = DG_OPTIONAL},
                       {"sum_bias", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"y", DG_TYPES_8BIT_INT | DG_TYPE(DG_INT32) | DG_TYPE(DG_FLOAT32)}),
    .attrs = DG_ATTRS(DG_CONV_ATTRS, DG_STEPS_ATTR),
    .variant = &all_ports,
    .infer = quantized_conv_infer,
    .reference = conv_reference,
    .tuned = conv_tuned,
    .weight_layout = weight_layout,
    .count_work = count_products,
};

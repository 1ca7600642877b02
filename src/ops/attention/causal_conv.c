/* CausalConvWithState, the short depthwise convolution before a linear attention, read as the
 * operators that define it. */
#include "ops/common.h"

enum { X, WEIGHT, BIAS, PAST };
enum { BATCH, CHANNELS, TIME };

static const char *const activations[] = {"none", "silu", "swish", NULL};

/* The samples before the first that the convolution reads. */
static int64_t history_of(const dg_node *node)
{
    return (dg_input(node, WEIGHT)->type.dims[TIME] - 1) * dg_attr_int(node, "dilation");
}

static dg_status causal_conv_infer(const dg_infer *infer)
{
    const dg_type *x = infer->in[X].type, *weight = infer->in[WEIGHT].type;
    int64_t dilation = dg_attr_int(infer->node, "dilation");

    if (dg_check_choice(infer, "activation", activations) != DG_OK)
        return infer->err->status;
    if (!dg_type_is_static(weight))
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "the weight must have a fixed shape");
    if (weight->rank != 3 || weight->dims[1] != 1 || dg_type_count(weight) == 0)
        return dg_infer_fail(infer, DG_ERR_SHAPE, "the weight is %s, not [channels, 1, size]",
                             dg_shape_text(NULL, weight).text);
    if (dilation < 1 || dilation > DG_MAX_ELEMENTS / weight->dims[TIME])
        return dg_refuse_attr(infer, "dilation", "positive, and the kernel's span below 2^48");

    dg_dim batch = x->rank == 3 ? x->dims[BATCH] : DG_DIM_UNKNOWN, channels = weight->dims[0];
    bool failed =
        dg_require_shape(infer, X, 3, (dg_dim[]){batch, channels, DG_DIM_UNKNOWN}) ||
        dg_require_shape(infer, BIAS, 1, &channels) ||
        dg_require_shape(infer, PAST, 3, (dg_dim[]){batch, channels, history_of(infer->node)});
    return failed ? infer->err->status : DG_OK;
}

static dg_value *after_zeros(dg_edit *edit, dg_value *x, int64_t count)
{
    dg_value *pads = dg_edit_int64s(edit, (int64_t[]){0, 0, count, 0, 0, 0}, 6);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_pad, {x, pads}});
}

static dg_value *slice_time(dg_edit *edit, dg_value *x, dg_value *start, dg_value *end)
{
    return dg_edit_add(edit,
                       &(dg_node_spec){&dg_op_slice, {x, start, end, dg_edit_int64(edit, TIME)}});
}

/* Conv refuses an input that is shorter than its kernel. So where there may be no samples, it gets
 * one more, whose result is dropped. */
static dg_value *convolve(dg_edit *edit, const dg_node *node, dg_value *samples)
{
    const dg_type *x = &dg_input(node, X)->type;
    bool may_be_empty = x->rank != 3 || !dg_dim_is_number(x->dims[TIME]) || x->dims[TIME] == 0;
    int64_t dilation = dg_attr_int(node, "dilation");
    dg_value *weight = dg_input(node, WEIGHT);
    dg_value *y =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_conv,
                                          {samples, weight, dg_input(node, BIAS)},
                                          {DG_INT("group", weight->type.dims[0]),
                                           DG_INTS("dilations", &dilation, 1),
                                           DG_INTS("pads", ((int64_t[]){0, may_be_empty}), 2)}});

    return may_be_empty ? slice_time(edit, y, dg_edit_int64(edit, 0), dg_edit_int64(edit, -1)) : y;
}

static dg_value *expand_causal_conv(dg_edit *edit, const dg_node *node)
{
    dg_value *x = dg_input(node, X), *past = dg_input(node, PAST);
    int64_t history = history_of(node);
    dg_value *samples =
        past ? dg_edit_add(edit, &(dg_node_spec){&dg_op_concat, {past, x}, {DG_INT("axis", TIME)}})
             : after_zeros(edit, x, history);
    dg_value *y = convolve(edit, node, samples);

    dg_edit_replace_output(edit, node, 1,
                           slice_time(edit, samples, dg_edit_int64(edit, -history),
                                      dg_edit_int64(edit, history ? INT64_MAX : 0)));
    if (dg_attr_choice(node, "activation", activations) == 0)
        return y;
    dg_value *gate = dg_edit_add(edit, &(dg_node_spec){&dg_op_sigmoid, {y}});
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_mul, {y, gate}});
}

const dg_op_def dg_op_causal_conv_with_state = {
    .name = "CausalConvWithState",
    .summary = "A causal depthwise convolution over time, which keeps its last inputs as state",
    .since_opset = 27,
    .inputs = DG_PORTS({"input", DG_TYPES_AS_FLOAT32, 'T'}, {"weight", DG_TYPES_AS_FLOAT32, 'T'},
                       {"bias", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL},
                       {"past_state", DG_TYPES_AS_FLOAT32, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_AS_FLOAT32}, {"present_state", DG_TYPES_AS_FLOAT32}),
    .attrs = DG_ATTRS({DG_STRING("activation", "none")}, {DG_INT("dilation", 1)}),
    .infer = causal_conv_infer,
    .expand = expand_causal_conv,
};

/* Conv, and FusedConv: its channels-last form, with the elementwise steps that follow it. */
#include "ops/image/conv.h"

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
    dg_type images = dg_conv_images(infer->node, infer->in[DG_CONV_X].type);
    dg_infer last = *infer;

    last.in = (dg_operand[]){{&images}, infer->in[DG_CONV_W], infer->in[DG_CONV_BIAS]};
    if ((dg_conv_is_transposed(infer->node) ? dg_infer_conv_transpose : conv_infer)(&last) != DG_OK)
        return infer->err->status;
    infer->out[0].type.dtype = (dg_dtype)dg_attr_int(infer->node, "to");
    return dg_check_epilogue(infer, DG_CONV_EPILOGUE_PORTS);
}

/* ---- Sharding ---- */

void dg_rule_convolve(dg_sharding_rule *rule, int weight, int bias)
{
    int64_t groups = dg_attr_int(rule->node, "group");

    dg_rule_spell(rule, groups == 1 ? "a -> am" : "am -> am");
    dg_spell_axes(&rule->in[weight], 0, "m");
    if (bias > 0 && dg_input(rule->node, bias))
        dg_spell_axes(&rule->in[bias], 0, "m");
    if (groups > 1)
        dg_rule_factor(rule, 'm')->must_divide[0] = groups;
}

void dg_localise_groups(dg_local_node *local)
{
    int n_parts = local->part_of(local, DG_CONV_X, 1).count;

    if (n_parts > 1)
        dg_edit_set_attr(local->edit, local->node,
                         (dg_attr)DG_INT("group", dg_attr_int(local->node, "group") / n_parts));
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_rule_convolve(rule, DG_CONV_W, DG_CONV_BIAS);
}

static const dg_sharding_def sharding = {
    .summary = "a111,m111,m -> am11. " DG_GROUPS_IN_RULE,
    .build = build_rule,
    .depends_on = {"group"},
    .localise = dg_localise_groups,
};

const dg_op_def dg_op_conv = {
    .name = "Conv",
    .summary = "Convolution over one to three axes",
    .since_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT, 'T'}, {"W", DG_TYPES_FLOAT, 'T'},
                       {"B", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT, 'T'}),
    .attrs = DG_ATTRS(DG_CONV_ATTRS),
    .sharding = &sharding,
    .infer = conv_infer,
    DG_FLOAT_CONV_FUNCTIONS,
};

#define WIDE_OR_ROUNDED (DG_TYPE(DG_FLOAT32) | DG_TYPE(DG_BFLOAT16))

const dg_op_def dg_op_fused_conv = {
    .name = "FusedConv",
    .domain = DG_DOMAIN_CPU,
    .summary = "Conv or ConvTranspose of channels-last images, followed by elementwise steps",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", WIDE_OR_ROUNDED}, {"w", WIDE_OR_ROUNDED},
                       {"bias", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}, DG_RESIDUAL_PORT,
                       DG_ROW_PORTS),
    .outputs = DG_PORTS({"y", WIDE_OR_ROUNDED}),
    .attrs = DG_ATTRS(DG_CONV_ATTRS, DG_TRANSPOSED_CONV_ATTRS, {DG_INT("transposed", 0)},
                      {DG_INT("planar", 0)}, {DG_INT("to", DG_FLOAT32)}, DG_STEPS_ATTR),
    .infer = fused_conv_infer,
    DG_FLOAT_CONV_FUNCTIONS,
};

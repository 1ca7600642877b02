/* ConvTranspose: each tap of the kernel adds a spread-out copy of the input to the output. */
#include "ops/image/conv.h"

dg_status dg_infer_conv_transpose(const dg_infer *infer)
{
    const dg_type *w = infer->in[DG_CONV_W].type;
    dg_dim inputs = dg_image_channels(infer->node, infer->in[DG_CONV_X].type);
    dg_dim outputs = DG_DIM_UNKNOWN;

    if (dg_check_groups(infer, w) != DG_OK)
        return infer->err->status;
    if (w->rank > 1)
        outputs = dg_dim_mul(infer->symbols, w->dims[1], dg_attr_int(infer->node, "group"));
    if (dg_infer_transposed_window(infer, w, outputs) != DG_OK)
        return infer->err->status;
    if (w->rank > 0 && dg_dims_provably_differ(inputs, w->dims[0]))
        return dg_infer_fail(infer, DG_ERR_SHAPE,
                             "the input has %" PRId64 " channels, but the weight %s takes %" PRId64,
                             inputs, dg_shape_text(infer->symbols, w).text, w->dims[0]);
    return dg_check_bias(infer, infer->in[DG_CONV_BIAS].type, outputs);
}

static void build_rule(dg_sharding_rule *rule)
{
    dg_spell_axes(&rule->in[DG_CONV_X], 0, "a");
    dg_spell_axes(rule->out, 0, "a");
}

static const dg_sharding_def sharding = {
    .summary = "a111,1111,1 -> a111. Only the batch is sharded.",
    .build = build_rule,
};

const dg_op_def dg_op_conv_transpose = {
    .name = "ConvTranspose",
    .summary = "The transpose of a convolution over one to three axes",
    .since_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT, 'T'}, {"W", DG_TYPES_FLOAT, 'T'},
                       {"B", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT, 'T'}),
    .attrs = DG_ATTRS(DG_CONV_ATTRS, DG_TRANSPOSED_CONV_ATTRS),
    .sharding = &sharding,
    .infer = dg_infer_conv_transpose,
    DG_FLOAT_CONV_FUNCTIONS,
};

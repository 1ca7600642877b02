/* The quantised operators that ONNX Runtime's optimiser writes for images with their channels last.
 * Each is read as the standard one, between Transposes. */
#include "ops/contrib/contrib.h"
#include "ops/image/conv.h"

static dg_value *move_channels(dg_edit *edit, dg_value *images, bool to_front)
{
    int rank = images ? images->type.rank : DG_RANK_UNKNOWN;
    int64_t perm[DG_MAX_RANK] = {0};

    if (rank < 3) {
        dg_edit_fail(edit, DG_ERR_UNSUPPORTED,
                     "an image with its channels last needs a known rank of 3 or more");
        return NULL;
    }
    for (int axis = 1; axis < rank; axis++)
        perm[axis] = to_front ? axis - 1 : axis + 1;
    perm[to_front ? 1 : rank - 1] = to_front ? rank - 1 : 1;
    return dg_edit_transpose(edit, images, perm, rank);
}

dg_value *dg_channels_to_front(dg_edit *edit, dg_value *images)
{
    return move_channels(edit, images, true);
}

dg_value *dg_channels_to_back(dg_edit *edit, dg_value *images)
{
    return move_channels(edit, images, false);
}

static dg_value *add_with_channels_last(dg_edit *edit, dg_node_spec spec)
{
    spec.in[0] = dg_channels_to_front(edit, spec.in[0]);
    return dg_channels_to_back(edit, dg_edit_add(edit, &spec));
}

static dg_value *expand_conv(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_wrapped_node(node, &dg_op_qlinear_conv);

    return dg_attr_int(node, "channels_last") ? add_with_channels_last(edit, spec)
                                              : dg_edit_add(edit, &spec);
}

const dg_op_def dg_op_microsoft_qlinear_conv = {
    .name = "QLinearConv",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "ONNX's QLinearConv, with optional channels-last images",
    .since_opset = 1,
    .inputs = DG_PORTS(DG_QLINEAR_CONV_INPUTS),
    .outputs = DG_PORTS({"y", DG_TYPES_8BIT_INT}),
    .attrs = DG_ATTRS(DG_CONV_ATTRS, {DG_INT("channels_last", 0)}),
    .expand = expand_conv,
};

static dg_value *expand_max_pool(dg_edit *edit, const dg_node *node)
{
    return add_with_channels_last(edit, dg_wrapped_node(node, &dg_op_max_pool));
}

const dg_op_def dg_op_nhwc_max_pool = {
    .name = "NhwcMaxPool",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "MaxPool of channels-last images",
    .since_opset = 1,
    .inputs = DG_PORTS({"x", DG_TYPES_8BIT_INT}),
    .outputs = DG_PORTS({"y", DG_TYPES_8BIT_INT}),
    .attrs = DG_ATTRS(DG_WINDOW_ATTRS, {{"kernel_shape", DG_ATTR_INTS}, DG_REQUIRED},
                      {DG_INT("ceil_mode", 0)}),
    .expand = expand_max_pool,
};

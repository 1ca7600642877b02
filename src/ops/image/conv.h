/* What the convolutions share, in floats and in integers. */
#ifndef DG_OPS_IMAGE_CONV_H
#define DG_OPS_IMAGE_CONV_H

#include "kernels/image/conv.h"
#include "ops/elementwise/epilogue.h"
#include "ops/image/window.h"

#define DG_CONV_ATTRS                              \
    DG_WINDOW_ATTRS, DG_LIST_ATTR("kernel_shape"), \
    {                                              \
        DG_INT("group", 1)                         \
    }

#define DG_TRANSPOSED_CONV_ATTRS DG_LIST_ATTR("output_padding"), DG_LIST_ATTR("output_shape")

/* The inputs of the float convolutions. Only FusedConv has those of an epilogue. */
enum { DG_CONV_X, DG_CONV_W, DG_CONV_BIAS, DG_CONV_RESIDUAL, DG_CONV_ROW };

/* QuantizedConv has all those, and then these. */
enum {
    DG_CONV_X_SCALE = DG_CONV_ROW + DG_EPILOGUE_ROWS,
    DG_CONV_X_ZERO_POINT,
    DG_CONV_W_SCALE,
    DG_CONV_W_ZERO_POINT,
    DG_CONV_Y_SCALE,
    DG_CONV_Y_ZERO_POINT,
    DG_CONV_SUM_BIAS,
};

#define DG_CONV_EPILOGUE_PORTS ((dg_epilogue_ports){DG_CONV_RESIDUAL, DG_CONV_ROW})

/* Fails unless `group` is positive and might divide the weight's first axis. */
dg_status dg_check_groups(const dg_infer *infer, const dg_type *weight);
/* Fails unless the bias is NULL or might be a list with a value for each channel. */
dg_status dg_check_bias(const dg_infer *infer, const dg_type *bias, dg_dim channels);
/* Gives output 0 its shape. The weight is [output channels, input channels of a group, taps...]. */
dg_status dg_infer_conv(const dg_infer *infer, const dg_type *weight, const dg_type *bias);

/* The same for a ConvTranspose, whose weight has those two axes the other way round. */
dg_status dg_infer_conv_transpose(const dg_infer *infer);

/* The weight's type is static. */
dg_filters dg_filters_of(const dg_node *node, const dg_type *weight);
/* Whether the float kernels take this weight. */
bool dg_conv_is_tuned_for(const dg_type *weight);
/* The float weight in this layout, as float32. NULL if scratch memory is short. */
const float *dg_packed_filters(const dg_run *run, const dg_layout *layout);
/* For profiles. The channels of `images` are the weight's first axis. */
double dg_conv_operations(const dg_tensor *images, const dg_tensor *weight);

/* ---- Sharding: a is the batch, and m the output channels ---- */

#define DG_GROUPS_IN_RULE                                                                          \
    "With several groups, the input channels are sharded with m, and a mesh axis must divide the " \
    "groups."

/* `bias` is 0 if the operator has none. */
void dg_rule_convolve(dg_sharding_rule *rule, int weight, int bias);
void dg_localise_groups(dg_local_node *local);

/* ---- The functions of Conv, ConvTranspose and FusedConv, in conv_run.c ---- */

bool dg_conv_is_transposed(const dg_node *node);
/* Whether it is a FusedConv with a bfloat16 weight, which rounds x to that too. */
bool dg_conv_is_rounded(const dg_node *node);
/* The type of a FusedConv's x, as if it were channels-last. */
dg_type dg_conv_images(const dg_node *node, const dg_type *x);

dg_status dg_conv_reference(const dg_run *run);
dg_status dg_conv_tuned(const dg_run *run);
bool dg_conv_layout_of_input(const dg_node *node, int input, const dg_kernels *kernels,
                             dg_layout *layout);
void dg_conv_count_work(const dg_run *run, dg_work *work);

#define DG_FLOAT_CONV_FUNCTIONS                             \
    .reference = dg_conv_reference, .tuned = dg_conv_tuned, \
    .weight_layout = dg_conv_layout_of_input, .count_work = dg_conv_count_work

/* Makes the spec of a ConvInteger or QLinearConv that of a QuantizedConv, with the same images. */
void dg_make_quantized_conv(dg_node_spec *spec);

/* Those of ONNX's QLinearConv, and of ONNX Runtime's. */
// clang-format off
#define DG_QLINEAR_CONV_INPUTS \
    {"x", DG_TYPES_8BIT_INT, 'X'}, \
    {"x_scale", DG_TYPE(DG_FLOAT32)}, \
    {"x_zero_point", DG_TYPES_8BIT_INT, 'X'}, \
    {"w", DG_TYPES_8BIT_INT, 'W'}, \
    {"w_scale", DG_TYPE(DG_FLOAT32)}, \
    {"w_zero_point", DG_TYPES_8BIT_INT, 'W'}, \
    {"y_scale", DG_TYPE(DG_FLOAT32)}, \
    {"y_zero_point", DG_TYPES_8BIT_INT}, \
    {"B", DG_TYPE(DG_INT32), .flags = DG_OPTIONAL}
// clang-format on

#endif

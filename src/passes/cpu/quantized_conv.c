/* Convolutions and residual connections between the quantisers of a file in the QDQ format. */
#include "ops/image/conv.h"
#include "ops/quant/quantize_linear.h"
#include "passes/common.h"
#include "passes/passes.h"

static bool has_byte_codes(const dg_node *quantiser)
{
    bool decodes = quantiser->op == &dg_op_dequantize_linear;
    const dg_value *x = dg_input(quantiser, DG_LINEAR_X), *y = dg_output(quantiser, 0);

    return dg_dtype_in((decodes ? x : y)->type.dtype, DG_TYPES_8BIT_INT) &&
           (decodes ? y : x)->type.dtype == DG_FLOAT32 &&
           dg_input(quantiser, DG_LINEAR_SCALE)->type.dtype == DG_FLOAT32 &&
           (decodes || dg_attr_int(quantiser, "precision") == 0) &&
           !dg_has_control_edges(quantiser);
}

static bool is_per_tensor(const dg_node *quantiser)
{
    return has_byte_codes(quantiser) &&
           dg_is_one_number(&dg_input(quantiser, DG_LINEAR_SCALE)->type);
}

/* The graph sums in float32, so the integer sums must not wrap around. With few channels the
 * integer kernels would multiply mostly padding. */
static bool suits_integers(const dg_node *conv, const dg_node *weight)
{
    enum { LEAST_INPUTS = 16, LEAST_OUTPUTS = 32, MAX_DEPTH = INT32_MAX / (UINT8_MAX * UINT8_MAX) };
    const dg_value *codes = dg_input(weight, DG_LINEAR_X);
    if (!codes->constant || codes->type.rank < 3 || !has_byte_codes(weight))
        return false;

    const dg_filters filters = dg_filters_of(conv, &codes->type);
    bool is_per_filter = dg_attr_int(weight, "block_size") == 0 &&
                         dg_wrap_axis(dg_attr_int(weight, "axis"), codes->type.rank) == 0;
    return (is_per_filter || is_per_tensor(weight)) && !filters.is_transposed &&
           filters.inputs >= LEAST_INPUTS && filters.outputs >= LEAST_OUTPUTS &&
           filters.taps * filters.inputs <= MAX_DEPTH;
}

bool dg_is_filter_of_integers(const dg_node *dequantise)
{
    for (const dg_use *use = dg_output(dequantise, 0)->uses; use; use = use->next) {
        const dg_node *conv = use->node;
        if (!conv || conv->op != &dg_op_conv || use->index != DG_CONV_W ||
            dg_has_control_edges(conv))
            return false;

        const dg_value *x = dg_input(conv, DG_CONV_X);
        if (!dg_produced_by(x, &dg_op_dequantize_linear) || !is_per_tensor(x->producer) ||
            !suits_integers(conv, dequantise))
            return false;
    }
    return dg_output(dequantise, 0)->uses != NULL;
}

/* ---- The operands of a convolution ---- */

static bool operands_suit(dg_match *match)
{
    return is_per_tensor(dg_bound_node(match, "floats")) &&
           suits_integers(dg_match_root(match), dg_bound_node(match, "filters"));
}

static const dg_guard byte_operands = {
    NULL, operands_suit,
    "x and w are int8 or uint8. x has one scale. w has one scale, or one per filter. Each group "
    "has at least 16 input and 32 output channels, and each filter has at most 33025 weights."};

static void convolve_codes(dg_edit *edit, const dg_match *match)
{
    const dg_node *transpose = dg_bound_node(match, "images");
    dg_node_spec spec = dg_spec_of(dg_match_root(match));

    spec.op = &dg_op_quantized_conv;
    spec.in[DG_CONV_X] = dg_bound(match, "x");
    if (transpose) {
        dg_perm perm = dg_perm_of_transpose(transpose);
        spec.in[DG_CONV_X] = dg_edit_transpose(edit, spec.in[DG_CONV_X], perm.at, perm.rank);
    }
    spec.in[DG_CONV_W] = dg_bound(match, "w");
    spec.in[DG_CONV_X_SCALE] = dg_bound(match, "x_scale");
    spec.in[DG_CONV_X_ZERO_POINT] = dg_bound(match, "x_zero");
    spec.in[DG_CONV_W_SCALE] = dg_bound(match, "w_scale");
    spec.in[DG_CONV_W_ZERO_POINT] = dg_bound(match, "w_zero");
    dg_replace_root(edit, match, &spec);
}

/* ---- Its result ---- */

static bool result_suits(dg_match *match)
{
    return is_per_tensor(dg_match_root(match));
}

static const dg_guard byte_result = {NULL, result_suits, "y is int8 or uint8, with one scale."};

static void quantise_inside(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_spec_of(dg_bound_node(match, "conv"));

    spec.in[DG_CONV_Y_SCALE] = dg_bound(match, "scale");
    spec.in[DG_CONV_Y_ZERO_POINT] = dg_bound(match, "zero");
    dg_replace_root(edit, match, &spec);
}

/* ---- Sums ---- */

static bool addends_suit(dg_match *match)
{
    return is_per_tensor(dg_bound_node(match, "left")) &&
           is_per_tensor(dg_bound_node(match, "right")) &&
           dg_shapes_provably_equal(dg_bound_type(match, "a"), dg_bound_type(match, "b")) &&
           dg_has_one_use(dg_bound(match, "sum"));
}

static const dg_guard byte_addends = {
    NULL, addends_suit,
    "a and b are int8 or uint8, with one scale each and the same shape. Only y reads their sum."};

static const dg_rule rules[] = {
    {
        .name = "operands",
        .pattern = "floats = DequantizeLinear(x, x_scale, x_zero?);"
                   "images = Transpose(floats); images = floats;"
                   "filters = DequantizeLinear(#w, w_scale, w_zero?);"
                   "y = FusedConv(images, filters, ...)",
        .result = "y = QuantizedConv(x, w, _, _, _, _, x_scale, x_zero?, w_scale, w_zero?)",
        .guards = {&byte_operands, &dg_guard_no_control_edges},
        .rewrite = convolve_codes,
    },
    {
        .name = "result",
        .pattern = "conv = QuantizedConv(x, w, ...); y = QuantizeLinear(conv, scale, zero)",
        .result = "y = QuantizedConv(x, w, _, _, _, _, _, _, _, _, scale, zero)",
        .guards = {&byte_result, &dg_guard_private, &dg_guard_no_control_edges},
        .rewrite = quantise_inside,
    },
    {
        .name = "sum",
        .pattern = "left = DequantizeLinear(a, a_scale, a_zero);"
                   "right = DequantizeLinear(b, b_scale, b_zero);"
                   "sum = Add(left, right); y = QuantizeLinear(sum, scale, zero)",
        .result = "y = QuantizedAdd(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero)",
        .guards = {&byte_result, &byte_addends, &dg_guard_no_control_edges},
    },
};

const dg_pass dg_pass_quantized_conv = {
    .name = "quantized-conv",
    .summary = "Computes the convolutions of a QDQ model in 8-bit integers",
    .details = "Models in the QDQ format dequantise each operand just before it is used, and "
               "quantise each result. Constant folding leaves their weights to this pass.",
    .changed =
        "A convolution accumulates exactly in integers, and the result is then scaled. Images stay "
        "in 8 bits between layers, and through the Adds of residual connections.",
    .kept = "Every value that the model quantises is still quantised. The convolution keeps its "
            "bias and its fused steps.",
    .never = "Transposed convolutions stay in float32. So do stems, depthwise convolutions and "
             "others with few channels per group, which are faster that way.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

/* ONNX Runtime's FusedConv and FusedGemm, which are read as the operator and its activation. */
#include "ops/contrib/contrib.h"
#include "ops/image/conv.h"

static const char *const names[] = {
    "Relu", "Tanh", "Sigmoid",  "LeakyRelu", "HardSigmoid",     "Clip", "HardSwish", "Elu",
    "Selu", "Celu", "Softplus", "Softsign",  "ThresholdedRelu", NULL};

/* In the order of `names`. */
static const struct activation {
    const dg_op_def *op;
    int n_parameters;
} activations[] = {
    {&dg_op_relu},
    {&dg_op_tanh},
    {&dg_op_sigmoid},
    {&dg_op_leaky_relu, 1},
    {&dg_op_hard_sigmoid, 2},
    {&dg_op_clip, 2},
    {&dg_op_hard_swish},
    {&dg_op_elu, 1},
    {&dg_op_selu, 2},
    {&dg_op_celu, 1},
    {&dg_op_softplus},
    {&dg_op_softsign},
    {&dg_op_thresholded_relu, 1},
};

static dg_status check_activation(const dg_infer *infer)
{
    return dg_check_choice(infer, "activation", names);
}

static const struct activation *activation_of(const dg_node *node)
{
    return &activations[dg_attr_choice(node, "activation", names)];
}

/* The parameters are Clip's further inputs, and any other activation's attributes. */
static dg_value *activated(dg_edit *edit, const dg_node *node, dg_value *x, const float *parameters,
                           int count)
{
    const struct activation *activation = activation_of(node);
    dg_node_spec spec = {activation->op, {x}};

    if (count < activation->n_parameters) {
        dg_edit_fail(edit, DG_ERR_MODEL, "%s needs %d parameters, but has %d", spec.op->name,
                     activation->n_parameters, count);
        return NULL;
    }
    for (int i = 0; i < activation->n_parameters; i++) {
        if (spec.op == &dg_op_clip)
            spec.in[1 + i] = dg_edit_scalar(edit, dg_input(node, 0)->type.dtype, parameters[i]);
        else
            spec.attrs[i] = (dg_attr)DG_FLOAT(spec.op->attrs.at[i].fallback.name, parameters[i]);
    }
    return dg_edit_add(edit, &spec);
}

static dg_value *expand_conv(dg_edit *edit, const dg_node *node)
{
    const dg_attr *parameters = dg_get_attr(node, "activation_params");
    dg_value *residual = dg_input(node, DG_CONV_RESIDUAL);
    dg_node_spec conv = dg_wrapped_node(node, &dg_op_conv);
    dg_value *y = dg_edit_add(edit, &conv);

    if (residual)
        y = dg_edit_add(edit, &(dg_node_spec){&dg_op_add, {y, residual}});
    if (!dg_find_attr(node, "activation"))
        return y;
    return activated(edit, node, y, parameters->floats, parameters->count);
}

static dg_value *expand_gemm(dg_edit *edit, const dg_node *node)
{
    const char *second =
        activation_of(node)->op == &dg_op_selu ? "activation_gamma" : "activation_beta";
    const char *given[] = {"activation_alpha", second};
    float parameters[DG_COUNT(given)] = {0};
    dg_node_spec gemm = dg_wrapped_node(node, &dg_op_gemm);
    int count = 0;

    for (; count < (int)DG_COUNT(given) && dg_find_attr(node, given[count]); count++)
        parameters[count] = dg_attr_float(node, given[count]);
    return activated(edit, node, dg_edit_add(edit, &gemm), parameters, count);
}

static dg_status conv_infer(const dg_infer *infer)
{
    return dg_find_attr(infer->node, "activation") ? check_activation(infer) : DG_OK;
}

const dg_op_def dg_op_microsoft_fused_conv = {
    .name = "FusedConv",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Conv + Z, followed by an activation",
    .since_opset = 1,
    .inputs =
        DG_PORTS({"X", DG_TYPES_FLOAT, 'T'}, {"W", DG_TYPES_FLOAT, 'T'},
                 {"B", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}, {"Z", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS(DG_CONV_ATTRS, {DG_STRING("activation", ""), DG_NO_DEFAULT},
                      {{"activation_params", DG_ATTR_FLOATS}}),
    .expand = expand_conv,
    .infer = conv_infer,
};

const dg_op_def dg_op_fused_gemm = {
    .name = "FusedGemm",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Gemm, followed by an activation",
    .since_opset = 1,
    .inputs = DG_PORTS({"A", DG_TYPES_FLOAT, 'T'}, {"B", DG_TYPES_FLOAT, 'T'},
                       {"C", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1)}, {DG_FLOAT("beta", 1)}, {DG_INT("transA", 0)},
                      {DG_INT("transB", 0)}, {DG_STRING("activation", ""), DG_REQUIRED},
                      {DG_FLOAT("activation_alpha", 0), DG_NO_DEFAULT},
                      {DG_FLOAT("activation_beta", 0), DG_NO_DEFAULT},
                      {DG_FLOAT("activation_gamma", 0), DG_NO_DEFAULT}),
    .expand = expand_gemm,
    .infer = check_activation,
};

/* ONNX Runtime's FusedConv and FusedGemm, which are read as the operator and its activation. */
#include "ops/contrib/contrib.h"
#include "ops/image/conv.h"

enum { MAX_PARAMETERS = 2 };

static const char *const names[] = {"Relu",        "Tanh", "Sigmoid", "LeakyRelu",
                                    "HardSigmoid", "Clip", NULL};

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
};

static dg_status check_activation(const dg_infer *infer)
{
    return dg_check_choice(infer, "activation", names);
}

/* The parameters are Clip's further inputs, and any other activation's attributes. */
static dg_value *activated(dg_edit *edit, const dg_node *node, dg_value *x, const float *parameters,
                           int count)
{
    const struct activation *activation = &activations[dg_attr_choice(node, "activation", names)];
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
            spec.attrs[i] = (dg_attr)DG_FLOAT(spec.op->attrs[i].fallback.name, parameters[i]);
    }
    return dg_edit_add(edit, &spec);
}

static dg_value *add_wrapped(dg_edit *edit, const dg_node *node, const dg_op_def *op)
{
    dg_node_spec spec = dg_wrapped_spec(node, op);

    for (int i = 0; i < dg_count_ports(op->inputs); i++)
        spec.in[i] = dg_input(node, i);
    return dg_edit_add(edit, &spec);
}

static dg_value *expand_conv(dg_edit *edit, const dg_node *node)
{
    const dg_attr *parameters = dg_get_attr(node, "activation_params");
    dg_value *residual = dg_input(node, DG_CONV_RESIDUAL);
    dg_value *y = add_wrapped(edit, node, &dg_op_conv);

    if (residual)
        y = dg_edit_add(edit, &(dg_node_spec){&dg_op_add, {y, residual}});
    if (!dg_find_attr(node, "activation"))
        return y;
    return activated(edit, node, y, parameters->floats, parameters->count);
}

static dg_value *expand_gemm(dg_edit *edit, const dg_node *node)
{
    static const char *const given[MAX_PARAMETERS] = {"activation_alpha", "activation_beta"};
    float parameters[MAX_PARAMETERS] = {0};
    int count = 0;

    for (; count < MAX_PARAMETERS && dg_find_attr(node, given[count]); count++)
        parameters[count] = dg_attr_float(node, given[count]);
    return activated(edit, node, add_wrapped(edit, node, &dg_op_gemm), parameters, count);
}

static dg_status conv_infer(const dg_infer *infer)
{
    return dg_find_attr(infer->node, "activation") ? check_activation(infer) : DG_OK;
}

const dg_op_def dg_op_microsoft_fused_conv = {
    .name = "FusedConv",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "An activation of Conv + Z",
    .since_opset = 1,
    .inputs = {{"X", DG_TYPES_FLOAT, 'T'},
               {"W", DG_TYPES_FLOAT, 'T'},
               {"B", DG_TYPES_FLOAT, 'T', DG_OPTIONAL},
               {"Z", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}},
    .outputs = {{"Y", DG_TYPES_FLOAT}},
    .attrs = {DG_CONV_ATTRS,
              {DG_STRING("activation", ""), DG_NO_DEFAULT},
              {{"activation_params", DG_ATTR_FLOATS}}},
    .expand = expand_conv,
    .infer = conv_infer,
};

const dg_op_def dg_op_fused_gemm = {
    .name = "FusedGemm",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "An activation of Gemm",
    .since_opset = 1,
    .inputs = {{"A", DG_TYPES_FLOAT, 'T'},
               {"B", DG_TYPES_FLOAT, 'T'},
               {"C", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}},
    .outputs = {{"Y", DG_TYPES_FLOAT}},
    .attrs = {{DG_FLOAT("alpha", 1)},
              {DG_FLOAT("beta", 1)},
              {DG_INT("transA", 0)},
              {DG_INT("transB", 0)},
              {DG_STRING("activation", ""), DG_REQUIRED},
              {DG_FLOAT("activation_alpha", 0), DG_NO_DEFAULT},
              {DG_FLOAT("activation_beta", 0), DG_NO_DEFAULT}},
    .expand = expand_gemm,
    .infer = check_activation,
};

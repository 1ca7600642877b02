/* The fused operators that ONNX Runtime's optimiser writes into files. Each is read as the standard
 * operators that it stands for, and the passes then fuse those as suits the target. */
#include "ops/contrib/contrib.h"

dg_node_spec dg_wrapped_spec(const dg_node *wrapper, const dg_op_def *op)
{
    dg_node_spec spec = {op};
    int count = 0;

    for (int i = 0; i < op->attrs.count; i++) {
        const dg_attr *attr = dg_find_attr(wrapper, op->attrs.at[i].fallback.name);
        if (attr)
            spec.attrs[count++] = *attr;
    }
    return spec;
}

dg_node_spec dg_wrapped_node(const dg_node *wrapper, const dg_op_def *op)
{
    dg_node_spec spec = dg_wrapped_spec(wrapper, op);

    for (int i = 0; i < dg_count_ports(op->inputs); i++)
        spec.in[i] = dg_input(wrapper, i);
    return spec;
}

/* `addend` may be NULL. */
static dg_value *plus(dg_edit *edit, dg_value *x, dg_value *addend)
{
    return addend ? dg_edit_add(edit, &(dg_node_spec){&dg_op_add, {x, addend}}) : x;
}

/* A shorthand rounds once, so where a step of it could overflow a half, its steps are in float32.
 */
static dg_value *wide_input(dg_edit *edit, const dg_node *node, int input)
{
    return dg_edit_widened(edit, dg_input(node, input));
}

static dg_value *rounded(dg_edit *edit, const dg_node *node, dg_value *result)
{
    return dg_edit_as_dtype(edit, result, dg_input(node, 0)->type.dtype);
}

/* ---- Norms ---- */

/* 1 / sqrt(mean(x * x) + epsilon) over the axes from `axis` on, which RMSNormalization keeps to
 * itself. */
static dg_value *inverse_rms(dg_edit *edit, const dg_node *node, dg_value *x, int64_t axis)
{
    int rank = dg_input(node, 0)->type.rank;
    int64_t axes[DG_MAX_RANK];
    int count = 0;

    if (rank == DG_RANK_UNKNOWN && axis != -1)
        dg_edit_fail(edit, DG_ERR_UNSUPPORTED, "inv_std_var needs an input of known rank");
    for (axis = axis < 0 ? axis : axis - rank; axis < 0 && count < DG_MAX_RANK; axis++)
        axes[count++] = axis;
    x = dg_edit_as_dtype(edit, x, DG_FLOAT32);

    dg_value *squares = dg_edit_add(edit, &(dg_node_spec){&dg_op_mul, {x, x}});
    dg_value *mean = dg_edit_add(
        edit, &(dg_node_spec){&dg_op_reduce_mean, {squares, dg_edit_int64s(edit, axes, count)}});
    dg_value *epsilon = dg_edit_scalar(edit, DG_FLOAT32, dg_attr_float(node, "epsilon"));
    dg_value *rms = dg_edit_add(edit, &(dg_node_spec){&dg_op_sqrt, {plus(edit, mean, epsilon)}});
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_reciprocal, {rms}});
}

static dg_value *expand_simplified_norm(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = dg_wrapped_spec(node, &dg_op_rms_normalization);

    spec.in[0] = dg_input(node, 0);
    spec.in[1] = dg_input(node, 1);

    dg_value *y = dg_edit_add(edit, &spec);
    if (y && dg_output_is_needed(node, 1))
        dg_edit_replace(edit, node->outputs[1],
                        inverse_rms(edit, node, spec.in[0], dg_attr_int(node, "axis")));
    return y;
}

const dg_op_def dg_op_simplified_layer_normalization = {
    .name = "SimplifiedLayerNormalization",
    .summary = "ONNX Runtime's name for RMSNormalization",
    .since_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}, {"scale", DG_TYPES_FLOAT}),
    .outputs =
        DG_PORTS({"Y", DG_TYPES_FLOAT}, {"inv_std_var", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_INT("axis", -1)}, {DG_FLOAT("epsilon", 1e-5F)},
                      {DG_INT("stash_type", DG_FLOAT32)}),
    .expand = expand_simplified_norm,
};

enum { INPUT, SKIP, GAMMA, BETA };
enum { OUTPUT, MEAN, INV_STD_VAR, SUM };

/* The bias is the last port. It is added first, so that it can join the product before it. */
static dg_value *add_skip(dg_edit *edit, const dg_node *node)
{
    dg_value *bias = wide_input(edit, node, dg_count_ports(node->op->inputs) - 1);
    dg_value *biased = plus(edit, wide_input(edit, node, INPUT), bias);
    dg_value *sum = plus(edit, biased, wide_input(edit, node, SKIP));

    dg_edit_replace_output(edit, node, SUM, sum);
    return sum;
}

static dg_status skip_norm_infer(const dg_infer *infer)
{
    const dg_type *input = infer->in[INPUT].type;

    for (int i = SKIP; i < infer->node->n_inputs; i++) {
        const dg_type *operand = infer->in[i].type;
        const char *name = infer->node->op->inputs[i].name;
        if (operand && dg_check_broadcasts_to(infer, name, operand, input) != DG_OK)
            return infer->err->status;
    }
    infer->out[MEAN].type.dtype = infer->out[INV_STD_VAR].type.dtype = DG_FLOAT32;
    return DG_OK;
}

static dg_value *expand_skip_norm(dg_edit *edit, const dg_node *node)
{
    dg_node_spec spec = {&dg_op_layer_normalization, .attrs = {*dg_get_attr(node, "epsilon")}};

    spec.in[0] = add_skip(edit, node);
    spec.in[1] = wide_input(edit, node, GAMMA);
    spec.in[2] = wide_input(edit, node, BETA);
    for (int i = MEAN; i <= INV_STD_VAR; i++) {
        if (dg_output_is_needed(node, i))
            spec.n_outputs = i + 1;
    }
    dg_node *norm = dg_edit_add_node(edit, &spec);
    for (int i = MEAN; i < spec.n_outputs; i++)
        dg_edit_replace(edit, node->outputs[i], dg_output(norm, i));
    return rounded(edit, node, dg_output(norm, OUTPUT));
}

/* The mean of an RMS norm is given as 0. */
static void add_rms_statistics(dg_edit *edit, const dg_node *node, dg_value *sum)
{
    dg_value *inverse = inverse_rms(edit, node, sum, -1);

    if (dg_output_is_needed(node, MEAN)) {
        dg_value *shape = dg_edit_add(edit, &(dg_node_spec){&dg_op_shape, {inverse}});
        dg_edit_replace(edit, node->outputs[MEAN],
                        dg_edit_add(edit, &(dg_node_spec){&dg_op_constant_of_shape, {shape}}));
    }
    dg_edit_replace_output(edit, node, INV_STD_VAR, inverse);
}

static dg_value *expand_skip_simplified_norm(dg_edit *edit, const dg_node *node)
{
    dg_value *sum = add_skip(edit, node);
    dg_value *y = dg_edit_add(edit, &(dg_node_spec){&dg_op_rms_normalization,
                                                    {sum, wide_input(edit, node, GAMMA)},
                                                    {*dg_get_attr(node, "epsilon")}});

    if (dg_output_is_needed(node, MEAN) || dg_output_is_needed(node, INV_STD_VAR))
        add_rms_statistics(edit, node, sum);
    return rounded(edit, node, y);
}

const dg_op_def dg_op_skip_layer_normalization = {
    .name = "SkipLayerNormalization",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "The sum input + bias + skip, and its layer norm",
    .since_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT, 'T'}, {"skip", DG_TYPES_FLOAT, 'T'},
                       {"gamma", DG_TYPES_FLOAT, 'T'}, {"beta", DG_TYPES_FLOAT, 'T', DG_OPTIONAL},
                       {"bias", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs =
        DG_PORTS({"output", DG_TYPES_FLOAT}, {"mean", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                 {"inv_std_var", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                 {"input_skip_bias_sum", DG_TYPES_FLOAT, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-12F)}),
    .expand = expand_skip_norm,
    .infer = skip_norm_infer,
};

const dg_op_def dg_op_skip_simplified_layer_normalization = {
    .name = "SkipSimplifiedLayerNormalization",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "The sum input + bias + skip, and its RMS norm",
    .since_opset = 1,
    .inputs = DG_PORTS({"input", DG_TYPES_FLOAT, 'T'}, {"skip", DG_TYPES_FLOAT, 'T'},
                       {"gamma", DG_TYPES_FLOAT, 'T'}, {"bias", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs =
        DG_PORTS({"output", DG_TYPES_FLOAT}, {"mean", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                 {"inv_std_var", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                 {"input_skip_bias_sum", DG_TYPES_FLOAT, .flags = DG_OPTIONAL}),
    .attrs = DG_ATTRS({DG_FLOAT("epsilon", 1e-12F)}),
    .expand = expand_skip_simplified_norm,
    .infer = skip_norm_infer,
};

/* ---- Activations ---- */

/* The operator's `variant` is Gelu's attribute "approximate". */
static dg_value *expand_gelu(dg_edit *edit, const dg_node *node)
{
    dg_value *bias = wide_input(edit, node, 1);
    dg_value *x = bias ? plus(edit, wide_input(edit, node, 0), bias) : dg_input(node, 0);
    dg_node_spec gelu = {&dg_op_gelu, {x}, {DG_STRING("approximate", node->op->variant)}};

    return rounded(edit, node, dg_edit_add(edit, &gelu));
}

const dg_op_def dg_op_microsoft_gelu = {
    .name = "Gelu",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "The exact Gelu",
    .since_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .variant = "none",
    .expand = expand_gelu,
};

const dg_op_def dg_op_bias_gelu = {
    .name = "BiasGelu",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "The exact Gelu of A + B",
    .since_opset = 1,
    .inputs = DG_PORTS({"A", DG_TYPES_FLOAT, 'T'}, {"B", DG_TYPES_FLOAT, 'T'}),
    .outputs = DG_PORTS({"C", DG_TYPES_FLOAT}),
    .variant = "none",
    .expand = expand_gelu,
};

const dg_op_def dg_op_fast_gelu = {
    .name = "FastGelu",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Gelu of X + bias, in the tanh approximation",
    .since_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT, 'T'}, {"bias", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .variant = "tanh",
    .expand = expand_gelu,
};

static dg_value *times_alpha(dg_edit *edit, dg_value *x, const dg_node *node)
{
    float alpha = dg_attr_float(node, "alpha");

    if (!x || alpha == 1)
        return x;
    dg_value *factor = dg_edit_scalar(edit, x->type.dtype, alpha);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_mul, {x, factor}});
}

/* Spelt as exporters spell SiLU, which is what the passes look for. */
static dg_value *expand_quick_gelu(dg_edit *edit, const dg_node *node)
{
    dg_value *x = dg_input(node, 0);
    dg_value *gate =
        dg_edit_add(edit, &(dg_node_spec){&dg_op_sigmoid, {times_alpha(edit, x, node)}});
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_mul, {x, gate}});
}

const dg_op_def dg_op_quick_gelu = {
    .name = "QuickGelu",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "A Gelu approximation: X * Sigmoid(alpha * X)",
    .since_opset = 1,
    .inputs = DG_PORTS({"X", DG_TYPES_FLOAT}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1.702F)}),
    .expand = expand_quick_gelu,
};

/* ---- FusedMatMul ---- */

/* The batch transposition moves the first axis behind the other batch axes. */
static dg_value *transposed_operand(dg_edit *edit, const dg_node *node, int input)
{
    bool of_matrix = dg_attr_int(node, input ? "transB" : "transA");
    bool of_batch = dg_attr_int(node, input ? "transBatchB" : "transBatchA");
    dg_value *operand = dg_input(node, input);
    int rank = operand->type.rank;
    int64_t perm[DG_MAX_RANK];

    if ((of_matrix || of_batch) && rank == DG_RANK_UNKNOWN)
        dg_edit_fail(edit, DG_ERR_UNSUPPORTED, "\"%s\" is transposed, so its rank must be known",
                     operand->name);
    if (!(of_matrix || of_batch) || rank < 2)
        return operand;

    int64_t rows = of_batch ? 0 : rank - 2;
    for (int axis = 0; axis < rank - 2; axis++)
        perm[axis] = axis + of_batch;
    perm[rank - 2] = of_matrix ? rank - 1 : rows;
    perm[rank - 1] = of_matrix ? rows : rank - 1;
    return dg_edit_transpose(edit, operand, perm, rank);
}

static dg_value *expand_fused_matmul(dg_edit *edit, const dg_node *node)
{
    dg_value *a = transposed_operand(edit, node, 0);
    dg_value *b = transposed_operand(edit, node, 1);

    if (dg_attr_float(node, "alpha") != 1) {
        a = dg_edit_widened(edit, a);
        b = dg_edit_widened(edit, b);
    }
    dg_value *product = dg_edit_add(edit, &(dg_node_spec){&dg_op_matmul, {a, b}});
    return rounded(edit, node, times_alpha(edit, product, node));
}

const dg_op_def dg_op_microsoft_fused_matmul = {
    .name = "FusedMatMul",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Matmul: alpha * A @ B, where either may be transposed",
    .since_opset = 1,
    .inputs = DG_PORTS({"A", DG_TYPES_FLOAT, 'T'}, {"B", DG_TYPES_FLOAT, 'T'}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1)}, {DG_INT("transA", 0)}, {DG_INT("transB", 0)},
                      {DG_INT("transBatchA", 0)}, {DG_INT("transBatchB", 0)}),
    .expand = expand_fused_matmul,
};

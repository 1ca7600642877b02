/* The fused operators that ONNX Runtime's optimiser writes into files. Each is read as the standard
 * operators that it stands for, and the passes then fuse those as suits the target. */
#include "ops/contrib/contrib.h"

dg_node_spec dg_wrapped_spec(const dg_node *wrapper, const dg_op_def *op)
{
    dg_node_spec spec = {op};
    int count = 0;

    for (int i = 0; i < DG_MAX_ATTRS && op->attrs[i].fallback.name; i++) {
        const dg_attr *attr = dg_find_attr(wrapper, op->attrs[i].fallback.name);
        if (attr)
            spec.attrs[count++] = *attr;
    }
    return spec;
}

/* `addend` may be NULL. */
static dg_value *plus(dg_edit *edit, dg_value *x, dg_value *addend)
{
    return addend ? dg_edit_add(edit, &(dg_node_spec){&dg_op_add, {x, addend}}) : x;
}

/* ---- Norms ---- */

static dg_value *expand_simplified_norm(dg_edit *edit, const dg_node *node)
{
    return dg_edit_add(edit,
                       &(dg_node_spec){&dg_op_rms_normalization,
                                       {dg_input(node, 0), dg_input(node, 1)},
                                       {*dg_get_attr(node, "axis"), *dg_get_attr(node, "epsilon"),
                                        *dg_get_attr(node, "stash_type")}});
}

const dg_op_def dg_op_simplified_layer_normalization = {
    .name = "SimplifiedLayerNormalization",
    .summary = "ONNX Runtime's name for RMSNormalization",
    .since_opset = 1,
    .inputs = {{"X", DG_TYPES_FLOAT}, {"scale", DG_TYPES_FLOAT}},
    .outputs = {{"Y", DG_TYPES_FLOAT}, DG_REFUSED_PORT("inv_std_var")},
    .attrs = {{DG_INT("axis", -1)},
              {DG_FLOAT("epsilon", 1e-5F)},
              {DG_INT("stash_type", DG_FLOAT32)}},
    .expand = expand_simplified_norm,
};

enum { INPUT, SKIP, GAMMA, BETA };
enum { OUTPUT, MEAN, INV_STD_VAR, SUM };

/* The bias is the last port. It is added first, so that it can join the product before it. */
static dg_value *add_skip(dg_edit *edit, const dg_node *node)
{
    dg_value *bias = dg_input(node, dg_count_ports(node->op->inputs) - 1);
    dg_value *sum = plus(edit, plus(edit, dg_input(node, INPUT), bias), dg_input(node, SKIP));

    if (dg_output_is_needed(node, SUM))
        dg_edit_replace(edit, node->outputs[SUM], sum);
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
    dg_node_spec spec = {&dg_op_layer_normalization,
                         {add_skip(edit, node), dg_input(node, GAMMA), dg_input(node, BETA)},
                         {*dg_get_attr(node, "epsilon")}};

    for (int i = MEAN; i <= INV_STD_VAR; i++) {
        if (dg_output_is_needed(node, i))
            spec.n_outputs = i + 1;
    }
    dg_node *norm = dg_edit_add_node(edit, &spec);
    for (int i = MEAN; i < spec.n_outputs; i++)
        dg_edit_replace(edit, node->outputs[i], dg_output(norm, i));
    return dg_output(norm, OUTPUT);
}

static dg_value *expand_skip_simplified_norm(dg_edit *edit, const dg_node *node)
{
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_rms_normalization,
                                             {add_skip(edit, node), dg_input(node, GAMMA)},
                                             {*dg_get_attr(node, "epsilon")}});
}

const dg_op_def dg_op_skip_layer_normalization = {
    .name = "SkipLayerNormalization",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "input + bias + skip, and its layer norm",
    .since_opset = 1,
    .inputs = {{"input", DG_TYPES_FLOAT, 'T'},
               {"skip", DG_TYPES_FLOAT, 'T'},
               {"gamma", DG_TYPES_FLOAT, 'T'},
               {"beta", DG_TYPES_FLOAT, 'T', DG_OPTIONAL},
               {"bias", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}},
    .outputs = {{"output", DG_TYPES_FLOAT},
                {"mean", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                {"inv_std_var", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                {"input_skip_bias_sum", DG_TYPES_FLOAT, .flags = DG_OPTIONAL}},
    .attrs = {{DG_FLOAT("epsilon", 1e-12F)}},
    .expand = expand_skip_norm,
    .infer = skip_norm_infer,
};

const dg_op_def dg_op_skip_simplified_layer_normalization = {
    .name = "SkipSimplifiedLayerNormalization",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "input + bias + skip, and its RMS norm",
    .since_opset = 1,
    .inputs = {{"input", DG_TYPES_FLOAT, 'T'},
               {"skip", DG_TYPES_FLOAT, 'T'},
               {"gamma", DG_TYPES_FLOAT, 'T'},
               {"bias", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}},
    .outputs = {{"output", DG_TYPES_FLOAT},
                DG_REFUSED_PORT("mean"),
                DG_REFUSED_PORT("inv_std_var"),
                {"input_skip_bias_sum", DG_TYPES_FLOAT, .flags = DG_OPTIONAL}},
    .attrs = {{DG_FLOAT("epsilon", 1e-12F)}},
    .expand = expand_skip_simplified_norm,
    .infer = skip_norm_infer,
};

/* ---- Activations ---- */

/* The operator's `variant` is Gelu's attribute "approximate". */
static dg_value *expand_gelu(dg_edit *edit, const dg_node *node)
{
    dg_value *x = plus(edit, dg_input(node, 0), dg_input(node, 1));
    return dg_edit_add(
        edit, &(dg_node_spec){&dg_op_gelu, {x}, {DG_STRING("approximate", node->op->variant)}});
}

const dg_op_def dg_op_microsoft_gelu = {
    .name = "Gelu",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "The exact Gelu",
    .since_opset = 1,
    .inputs = {{"X", DG_TYPES_FLOAT}},
    .outputs = {{"Y", DG_TYPES_FLOAT}},
    .variant = "none",
    .expand = expand_gelu,
};

const dg_op_def dg_op_bias_gelu = {
    .name = "BiasGelu",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "The exact Gelu of A + B",
    .since_opset = 1,
    .inputs = {{"A", DG_TYPES_FLOAT, 'T'}, {"B", DG_TYPES_FLOAT, 'T'}},
    .outputs = {{"C", DG_TYPES_FLOAT}},
    .variant = "none",
    .expand = expand_gelu,
};

const dg_op_def dg_op_fast_gelu = {
    .name = "FastGelu",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "Gelu of X + bias, by tanh",
    .since_opset = 1,
    .inputs = {{"X", DG_TYPES_FLOAT, 'T'}, {"bias", DG_TYPES_FLOAT, 'T', DG_OPTIONAL}},
    .outputs = {{"Y", DG_TYPES_FLOAT}},
    .variant = "tanh",
    .expand = expand_gelu,
};

static dg_value *times_alpha(dg_edit *edit, dg_value *x, const dg_node *node)
{
    float alpha = dg_attr_float(node, "alpha");

    if (alpha == 1)
        return x;
    dg_value *factor = dg_edit_scalar(edit, dg_input(node, 0)->type.dtype, alpha);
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
    .summary = "X * Sigmoid(alpha * X)",
    .since_opset = 1,
    .inputs = {{"X", DG_TYPES_FLOAT}},
    .outputs = {{"Y", DG_TYPES_FLOAT}},
    .attrs = {{DG_FLOAT("alpha", 1.702F)}},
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
    return times_alpha(edit, dg_edit_add(edit, &(dg_node_spec){&dg_op_matmul, {a, b}}), node);
}

const dg_op_def dg_op_microsoft_fused_matmul = {
    .name = "FusedMatMul",
    .domain = DG_DOMAIN_MICROSOFT,
    .summary = "alpha * A @ B, where either may be transposed",
    .since_opset = 1,
    .inputs = {{"A", DG_TYPES_FLOAT, 'T'}, {"B", DG_TYPES_FLOAT, 'T'}},
    .outputs = {{"Y", DG_TYPES_FLOAT}},
    .attrs = {{DG_FLOAT("alpha", 1)},
              {DG_INT("transA", 0)},
              {DG_INT("transB", 0)},
              {DG_INT("transBatchA", 0)},
              {DG_INT("transBatchB", 0)}},
    .expand = expand_fused_matmul,
};

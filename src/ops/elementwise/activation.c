/* Activation functions. */
#include "ops/elementwise/elementwise.h"

#include <float.h>
#include <string.h>

const dg_op_def dg_op_relu = {
    .name = "Relu",
    .summary = "Computes max(x, 0)",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT | DG_TYPES_SIGNED),
    DG_ELEMENTWISE(DG_FN_RELU),
};

const dg_op_def dg_op_leaky_relu = {
    .name = "LeakyRelu",
    .summary = "Computes alpha * x for x below 0, and x otherwise",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 0.01F)}),
    DG_ELEMENTWISE(DG_FN_LEAKY_RELU),
};

const dg_op_def dg_op_elu = {
    .name = "Elu",
    .summary = "Computes alpha * (exp(x) - 1) for x below 0, and x otherwise",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1.0F)}),
    DG_ELEMENTWISE(DG_FN_ELU),
};

const dg_op_def dg_op_selu = {
    .name = "Selu",
    .summary = "Computes gamma * Elu(x)",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1.6732632F)}, {DG_FLOAT("gamma", 1.050701F)}),
    DG_ELEMENTWISE(DG_FN_SELU),
};

const dg_op_def dg_op_celu = {
    .name = "Celu",
    .summary = "Computes alpha * (exp(x / alpha) - 1) for x below 0, and x otherwise",
    .since_opset = 12,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1.0F)}),
    DG_ELEMENTWISE(DG_FN_CELU),
};

const dg_op_def dg_op_sigmoid = {
    .name = "Sigmoid",
    .summary = "Computes 1 / (1 + exp(-x))",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_SIGMOID),
};

const dg_op_def dg_op_hard_sigmoid = {
    .name = "HardSigmoid",
    .summary = "Computes alpha * x + beta, clamped to [0, 1]",
    .since_opset = 6,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 0.2F)}, {DG_FLOAT("beta", 0.5F)}),
    DG_ELEMENTWISE(DG_FN_HARD_SIGMOID),
};

const dg_op_def dg_op_hard_swish = {
    .name = "HardSwish",
    .summary = "Computes x * clamp(x / 6 + 1 / 2, 0, 1)",
    .since_opset = 14,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_HARD_SWISH),
};

const dg_op_def dg_op_softplus = {
    .name = "Softplus",
    .summary = "Computes log(1 + exp(x))",
    .since_opset = 1,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_SOFTPLUS),
};

const dg_op_def dg_op_softsign = {
    .name = "Softsign",
    .summary = "Computes x / (1 + |x|)",
    .since_opset = 1,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_SOFTSIGN),
};

const dg_op_def dg_op_mish = {
    .name = "Mish",
    .summary = "Computes x * tanh(Softplus(x))",
    .since_opset = 18,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    DG_ELEMENTWISE(DG_FN_MISH),
};

const dg_op_def dg_op_swish = {
    .name = "Swish",
    .summary = "Computes x * Sigmoid(alpha * x)",
    .since_opset = 24,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1.0F)}),
    DG_ELEMENTWISE(DG_FN_SWISH),
};

const dg_op_def dg_op_thresholded_relu = {
    .name = "ThresholdedRelu",
    .summary = "Keeps x where it is above alpha, and gives 0 elsewhere",
    .since_opset = 10,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1.0F)}),
    DG_ELEMENTWISE(DG_FN_THRESHOLDED_RELU),
};

const dg_op_def dg_op_shrink = {
    .name = "Shrink",
    .summary = "Moves x towards 0 by bias, or gives 0 where |x| is at most lambd",
    .since_opset = 9,
    DG_UNARY_PORTS(DG_TYPES_NUMBER),
    .attrs = DG_ATTRS({DG_FLOAT("bias", 0.0F)}, {DG_FLOAT("lambd", 0.5F)}),
    DG_ELEMENTWISE(DG_FN_SHRINK),
};

/* ---- Gelu ---- */

static void adapt_gelu(const dg_node *node, dg_elementwise_call *call)
{
    if (strcmp(dg_attr_string(node, "approximate"), "tanh") == 0)
        call->formula.function = DG_FN_GELU_TANH;
}

static dg_status infer_gelu(const dg_infer *infer)
{
    if (dg_check_choice(infer, "approximate", (const char *[]){"none", "tanh", NULL}) != DG_OK)
        return infer->err->status;
    return dg_elementwise_infer(infer);
}

const dg_op_def dg_op_gelu = {
    .name = "Gelu",
    .summary = "Multiplies x by the normal CDF of x, exactly or in the tanh approximation",
    .since_opset = 20,
    DG_UNARY_PORTS(DG_TYPES_FLOAT),
    .attrs = DG_ATTRS({DG_STRING("approximate", "none")}),
    DG_APPLIES(DG_FN_GELU, adapt_gelu),
    .infer = infer_gelu,
    DG_ELEMENTWISE_RUN,
};

/* ---- PRelu and Clip, whose other inputs never enlarge the first ---- */

static dg_status infer_within_input(const dg_infer *infer)
{
    const dg_type *x = infer->in[0].type;
    dg_elementwise_call call = dg_call_of(infer->node);

    for (int i = 1; i < infer->node->n_inputs; i++) {
        const dg_type *operand = infer->in[i].type;
        const char *name = infer->node->op->inputs[i].name;
        if (operand && dg_check_broadcasts_to(infer, name, operand, x) != DG_OK)
            return infer->err->status;
    }
    infer->out[0].type = *x;
    infer->out[0].ints = dg_follow_ints(infer->symbols, &call, infer->in, x);
    return DG_OK;
}

#define PRELU_TYPES (DG_TYPES_FLOAT | DG_TYPES_INDEX | DG_TYPE(DG_UINT32) | DG_TYPE(DG_UINT64))

const dg_op_def dg_op_prelu = {
    .name = "PRelu",
    .summary = "Computes slope * x for x below 0, and x otherwise",
    .since_opset = 7,
    .inputs = DG_PORTS({"X", PRELU_TYPES, 'T'}, {"slope", PRELU_TYPES, 'T'}),
    .outputs = DG_PORTS({"Y", PRELU_TYPES, 'T', DG_MAY_REUSE_EITHER}),
    DG_APPLIES(DG_FN_PRELU),
    .infer = infer_within_input,
    DG_ELEMENTWISE_RUN,
};

enum { CLIP_MIN = 1, CLIP_MAX = 2 };

static void upgrade_clip(dg_edit *edit, dg_node *node, int opset)
{
    const dg_value *x = dg_input(node, 0);
    (void)opset;

    /* What is left as it was, the check of the node refuses. */
    if (!x || !dg_dtype_in(x->type.dtype, DG_TYPES_NUMBER))
        return;
    for (int i = CLIP_MIN; i <= CLIP_MAX; i++) {
        const char *name = node->op->inputs[i].name;
        const dg_attr *bound = dg_find_attr(node, name);
        if (bound && bound->kind == DG_ATTR_FLOAT) {
            dg_edit_set_input(edit, node, i, dg_edit_scalar(edit, x->type.dtype, bound->f));
            dg_edit_remove_attr(edit, node, name);
        } else if (!dg_input(node, i) && dg_dtype_in(x->type.dtype, DG_TYPES_FLOAT)) {
            /* The attributes' defaults are finite, so they clip infinities. */
            double limit = i == CLIP_MIN ? -FLT_MAX : FLT_MAX;
            dg_edit_set_input(edit, node, i, dg_edit_scalar(edit, x->type.dtype, limit));
        }
    }
}

static void adapt_clip(const dg_node *node, dg_elementwise_call *call)
{
    bool has_min = dg_input(node, CLIP_MIN) != NULL;
    bool has_max = dg_input(node, CLIP_MAX) != NULL;

    if (has_max && !has_min)
        *call = (dg_elementwise_call){{DG_FN_MIN}, 2, {0, CLIP_MAX}};
    else if (!has_max) /* without either bound, max(x, x) copies */
        *call = (dg_elementwise_call){{DG_FN_MAX}, 2, {0, has_min ? CLIP_MIN : 0}};
}

static dg_status infer_clip(const dg_infer *infer)
{
    for (int i = CLIP_MIN; i <= CLIP_MAX; i++) {
        const dg_type *bound = infer->in[i].type;
        if (bound && dg_type_is_static(bound) && dg_type_count(bound) != 1)
            return dg_infer_fail(infer, DG_ERR_SHAPE, "%s has shape %s, but must be a scalar",
                                 infer->node->op->inputs[i].name,
                                 dg_shape_text(infer->symbols, bound).text);
    }
    return infer_within_input(infer);
}

const dg_op_def dg_op_clip = {
    .name = "Clip",
    .summary = "Clamps x between min and max",
    .since_opset = 11,
    .oldest_opset = 6,
    .inputs = DG_PORTS({"input", DG_TYPES_NUMBER, 'T'}, {"min", DG_TYPES_NUMBER, 'T', DG_OPTIONAL},
                       {"max", DG_TYPES_NUMBER, 'T', DG_OPTIONAL}),
    .outputs = DG_PORTS({"output", DG_TYPES_NUMBER, 'T', DG_MAY_REUSE_0}),
    DG_APPLIES(DG_FN_CLIP, adapt_clip),
    .upgrade = upgrade_clip,
    .infer = infer_clip,
    DG_ELEMENTWISE_RUN,
};

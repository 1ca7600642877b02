/* SwiGLU and GeGLU: an activation of A, times B. */
#include "ops/common.h"

static dg_status gated_infer(const dg_infer *infer)
{
    const dg_type *a = infer->in[0].type, *b = infer->in[1].type;

    if (dg_shapes_provably_differ(a, b))
        return dg_infer_fail(infer, DG_ERR_SHAPE, "A has shape %s and B %s, but they must be equal",
                             dg_shape_text(infer->symbols, a).text,
                             dg_shape_text(infer->symbols, b).text);
    return DG_OK;
}

/* The operator's `variant` is the activation, with which it shares its one attribute. */
static dg_value *expand_gated(dg_edit *edit, const dg_node *node)
{
    const dg_attr *attr = dg_get_attr(node, node->op->attrs.at[0].fallback.name);
    dg_value *gate =
        dg_edit_add(edit, &(dg_node_spec){node->op->variant, {dg_input(node, 0)}, {*attr}});
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_mul, {gate, dg_input(node, 1)}});
}

const dg_op_def dg_op_swiglu = {
    .name = "SwiGLU",
    .summary = "Swish(A) * B",
    .since_opset = 28,
    .inputs = DG_PORTS({"A", DG_TYPES_FLOAT, 'T'}, {"B", DG_TYPES_FLOAT, 'T'}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_FLOAT("alpha", 1)}),
    .variant = &dg_op_swish,
    .expand = expand_gated,
    .infer = gated_infer,
};

const dg_op_def dg_op_geglu = {
    .name = "GeGLU",
    .summary = "Gelu(A) * B",
    .since_opset = 29,
    .inputs = DG_PORTS({"A", DG_TYPES_FLOAT, 'T'}, {"B", DG_TYPES_FLOAT, 'T'}),
    .outputs = DG_PORTS({"Y", DG_TYPES_FLOAT}),
    .attrs = DG_ATTRS({DG_STRING("approximate", "none")}),
    .variant = &dg_op_gelu,
    .expand = expand_gated,
    .infer = gated_infer,
};

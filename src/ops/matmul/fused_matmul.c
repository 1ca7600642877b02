/* A product with the elementwise steps that follow it, as lowering gathers them. */
#include "ops/matmul/matmul.h"

static dg_product describe_fused_matmul(const dg_node *node)
{
    return (dg_product){
        .transpose_a = dg_attr_int(node, "transpose_a") != 0,
        .transpose_b = dg_attr_int(node, "transpose_b") != 0,
        .alpha = dg_attr_float(node, "alpha"),
        .beta = dg_attr_float(node, "beta"),
        .activation = dg_activation_of(node),
    };
}

/* A value for each column of the product, and no axis that the product lacks. */
static bool bias_might_fit(const dg_infer *infer, const dg_type *bias, const dg_type *y)
{
    if (bias->rank == DG_RANK_UNKNOWN || y->rank == DG_RANK_UNKNOWN)
        return true;
    if (bias->rank > y->rank)
        return false;

    for (int axis = 0; axis < bias->rank - 1; axis++) {
        if (dg_dims_provably_differ(bias->dims[axis], 1))
            return false;
    }

    dg_dim n = infer->in[DG_PRODUCT_B].type->rank == 1 ? 1 : y->dims[y->rank - 1];
    return !dg_dims_provably_differ(bias->rank == 0 ? 1 : bias->dims[bias->rank - 1], n);
}

static dg_status refuse_shape(const dg_infer *infer, int input)
{
    return dg_infer_fail(infer, DG_ERR_SHAPE, "the %s has shape %s, but the product has shape %s",
                         infer->node->op->inputs[input].name,
                         dg_shape_text(infer->symbols, infer->in[input].type).text,
                         dg_shape_text(infer->symbols, &infer->out[0].type).text);
}

dg_status dg_fused_product_infer(const dg_infer *infer)
{
    const dg_type *bias = infer->in[DG_PRODUCT_C].type;
    const dg_type *residual = infer->in[DG_PRODUCT_RESIDUAL].type;
    const dg_type *y = &infer->out[0].type;

    if (dg_product_infer(infer) != DG_OK)
        return infer->err->status;
    if (bias && !bias_might_fit(infer, bias, y))
        return refuse_shape(infer, DG_PRODUCT_C);
    if (residual && dg_shapes_provably_differ(residual, y))
        return refuse_shape(infer, DG_PRODUCT_RESIDUAL);
    return DG_OK;
}

static dg_status fused_matmul_infer(const dg_infer *infer)
{
    if (dg_check_activation(infer) != DG_OK)
        return infer->err->status;
    return dg_fused_product_infer(infer);
}

const dg_op_def dg_op_fused_matmul = {
    .name = "FusedMatMul",
    .domain = DG_DOMAIN_CPU,
    .summary = "activation(alpha * a @ b + beta * bias) + residual, in one pass",
    .since_opset = 1,
    .inputs = {{"a", DG_TYPE(DG_FLOAT32)},
               {"b", DG_TYPES_AS_FLOAT32},
               {"bias", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
               {"residual", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}},
    .outputs = {{"y", DG_TYPE(DG_FLOAT32)}},
    .attrs = {{DG_INT("transpose_a", 0)},
              {DG_INT("transpose_b", 0)},
              {DG_FLOAT("alpha", 1)},
              {DG_FLOAT("beta", 1)},
              {DG_STRING("activation", "none")}},
    .variant = &(const dg_product_form){describe_fused_matmul},
    .infer = fused_matmul_infer,
    .reference = dg_product_reference,
    .tuned = dg_product_tuned,
    .weight_layout = dg_product_weight_layout,
    .count_work = dg_count_product,
};

#include "ops/matmul.h"

static dg_product describe_matmul(const dg_node *node)
{
    (void)node;
    return (dg_product){.alpha = 1};
}

const dg_op_def dg_op_matmul = {
    .name = "MatMul",
    .summary = "Matrix product, broadcast over the leading axes",
    .since_opset = 1,
    .inputs = {{"A", DG_TYPES_PRODUCT, 'T'}, {"B", DG_TYPES_PRODUCT, 'T', DG_TAKES_NZ}},
    .outputs = {{"Y", DG_TYPES_PRODUCT}},
    .variant = &(const dg_product_form){describe_matmul},
    .infer = dg_product_infer,
    .reference = dg_product_reference,
    .tuned = dg_product_tuned,
    .weight_layout = dg_product_weight_layout,
};

#include "ops/matmul/matmul.h"

dg_product dg_describe_plain_product(const dg_node *node)
{
    (void)node;
    return (dg_product){.alpha = 1};
}

static const dg_sharding_def sharding = {
    .summary = "amk,akn -> amn sum(k). Batch axes broadcast, and a vector is k.",
    .build = dg_build_product_rule,
};

const dg_op_def dg_op_matmul = {
    .name = "MatMul",
    .summary = "Matrix product, broadcast over the leading axes",
    .since_opset = 1,
    .inputs = {{"A", DG_TYPES_PRODUCT, 'T'}, {"B", DG_TYPES_PRODUCT, 'T', DG_TAKES_NZ}},
    .outputs = {{"Y", DG_TYPES_PRODUCT}},
    .variant = &(const dg_product_form){dg_describe_plain_product},
    .sharding = &sharding,
    .infer = dg_product_infer,
    .reference = dg_product_reference,
    .tuned = dg_product_tuned,
    .weight_layout = dg_product_weight_layout,
    .count_work = dg_count_product,
};

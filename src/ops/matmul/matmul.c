#include "ops/matmul/product.h"

static dg_product_node describe(const dg_node *node)
{
    (void)node;
    return (dg_product_node){.alpha = 1, .beta = 1, .n_weights = 1, .weights = {{DG_PRODUCT_B}}};
}

static const dg_sharding_def sharding = {
    .summary = "amk,akn -> amn sum(k). Batch axes broadcast, and a vector is k.",
    .build = dg_build_product_rule,
};

const dg_op_def dg_op_matmul = {
    .name = "MatMul",
    .summary = "Matrix multiplication, broadcast over the leading axes",
    .since_opset = 1,
    .inputs = DG_PORTS({"A", DG_TYPES_PRODUCT, 'T'}, {"B", DG_TYPES_PRODUCT, 'T', DG_TAKES_NZ}),
    .outputs = DG_PORTS({"Y", DG_TYPES_PRODUCT}),
    .sharding = &sharding,
    .infer = dg_product_infer,
    .fold = dg_product_fold,
    DG_PRODUCT_FUNCTIONS(describe),
};

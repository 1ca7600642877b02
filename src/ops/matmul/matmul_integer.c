/* The products of two 8-bit operands: MatMulInteger and QLinearMatMul. */
#include "ops/matmul/product.h"

static dg_product_node describe_integer(const dg_node *node)
{
    (void)node;
    return (dg_product_node){.alpha = 1,
                             .n_weights = 1,
                             .weights = {{.b = 1, .zero_points = 3}},
                             .a_zero_point = 2,
                             .y_dtype = DG_INT32};
}

static dg_product_node describe_qlinear(const dg_node *node)
{
    (void)node;
    return (dg_product_node){.alpha = 1,
                             .n_weights = 1,
                             .weights = {{.b = 3, .scales = 4, .zero_points = 5}},
                             .a_scale = 1,
                             .a_zero_point = 2,
                             .y_scale = 6,
                             .y_zero_point = 7};
}

const dg_op_def dg_op_matmul_integer = {
    .name = "MatMulInteger",
    .summary = "The exact product of 8-bit matrices, less their zero points",
    .since_opset = 10,
    .inputs = DG_PORTS({"A", DG_TYPES_8BIT_INT, 'A'}, {"B", DG_TYPES_8BIT_INT, 'B'},
                       {"a_zero_point", DG_TYPES_8BIT_INT, 'A', DG_OPTIONAL},
                       {"b_zero_point", DG_TYPES_8BIT_INT, 'B', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPE(DG_INT32)}),
    .infer = dg_product_infer,
    .fold = dg_product_tuned,
    DG_PRODUCT_FUNCTIONS(describe_integer),
};

const dg_op_def dg_op_qlinear_matmul = {
    .name = "QLinearMatMul",
    .summary = "The product of quantised matrices, quantised",
    .since_opset = 10,
    .inputs =
        DG_PORTS({"a", DG_TYPES_8BIT_INT, 'A'}, {"a_scale", DG_TYPES_AS_FLOAT32, 'S'},
                 {"a_zero_point", DG_TYPES_8BIT_INT, 'A'}, {"b", DG_TYPES_8BIT_INT, 'B'},
                 {"b_scale", DG_TYPES_AS_FLOAT32, 'S'}, {"b_zero_point", DG_TYPES_8BIT_INT, 'B'},
                 {"y_scale", DG_TYPES_AS_FLOAT32, 'S'}, {"y_zero_point", DG_TYPES_8BIT_INT}),
    .outputs = DG_PORTS({"y", DG_TYPES_8BIT_INT}),
    .infer = dg_product_infer,
    DG_PRODUCT_FUNCTIONS(describe_qlinear),
};

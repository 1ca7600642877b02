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

/* Scales or zero points broadcast to their factor, but a vector of a's goes along its rows. */
static void spell_terms(dg_sharding_rule *rule, int input, int factor)
{
    if (input == 0 || !dg_input(rule->node, input) || dg_is_one_number(rule->in[input].type))
        return;

    dg_rule_operand *terms = &rule->in[input];
    const dg_rule_operand *of = &rule->in[factor];
    bool skips_k = factor == DG_PRODUCT_A && terms->rank == 1;
    dg_rule_broadcast(rule, terms, terms->rank, of, of->rank - skips_k);
}

static void build_rule(dg_sharding_rule *rule)
{
    const dg_product_node product = dg_describe_product(rule->node);

    dg_build_product_rule(rule);
    spell_terms(rule, product.a_scale, DG_PRODUCT_A);
    spell_terms(rule, product.a_zero_point, DG_PRODUCT_A);
    spell_terms(rule, product.weights->scales, product.weights->b);
    spell_terms(rule, product.weights->zero_points, product.weights->b);
    if (product.y_scale)
        dg_rule_pin(rule, 'k');
    else
        dg_rule_reduce(rule, 'k', DG_PARTIAL_SUM);
}

static const dg_sharding_def sharding = {
    .summary = "amk,akn -> amn sum(k). Scales and zero points are sharded with their rows or "
               "columns. If the result is quantised, k is whole.",
    .build = build_rule,
};

const dg_op_def dg_op_matmul_integer = {
    .name = "MatMulInteger",
    .summary = "The exact matmul of 8-bit matrices, after subtracting their zero points",
    .since_opset = 10,
    .inputs = DG_PORTS({"A", DG_TYPES_8BIT_INT, 'A'}, {"B", DG_TYPES_8BIT_INT, 'B'},
                       {"a_zero_point", DG_TYPES_8BIT_INT, 'A', DG_OPTIONAL},
                       {"b_zero_point", DG_TYPES_8BIT_INT, 'B', DG_OPTIONAL}),
    .outputs = DG_PORTS({"Y", DG_TYPE(DG_INT32)}),
    .sharding = &sharding,
    .infer = dg_product_infer,
    .fold = dg_product_tuned,
    DG_PRODUCT_FUNCTIONS(describe_integer),
};

const dg_op_def dg_op_qlinear_matmul = {
    .name = "QLinearMatMul",
    .summary = "Matmul with quantised inputs and output",
    .since_opset = 10,
    .inputs =
        DG_PORTS({"a", DG_TYPES_8BIT_INT, 'A'}, {"a_scale", DG_TYPES_AS_FLOAT32, 'S'},
                 {"a_zero_point", DG_TYPES_8BIT_INT, 'A'}, {"b", DG_TYPES_8BIT_INT, 'B'},
                 {"b_scale", DG_TYPES_AS_FLOAT32, 'S'}, {"b_zero_point", DG_TYPES_8BIT_INT, 'B'},
                 {"y_scale", DG_TYPES_AS_FLOAT32, 'S'}, {"y_zero_point", DG_TYPES_8BIT_INT}),
    .outputs = DG_PORTS({"y", DG_TYPES_8BIT_INT}),
    .sharding = &sharding,
    .infer = dg_product_infer,
    DG_PRODUCT_FUNCTIONS(describe_qlinear),
};

/* Linear: what lowering makes of every kind of product. It has an epilogue, and up to three weights
 * in any format for one input. Each weight has an output, unless the first gates the second. */
#include "ops/matmul/product.h"
#include "ops/quant/dequantize_blocks.h"

#define F32 DG_TYPE(DG_FLOAT32)
#define WEIGHTS (DG_TYPES_AS_FLOAT32 | DG_TYPES_WEIGHT_CODES)
#define SCALES (DG_TYPES_AS_FLOAT32 | DG_TYPE(DG_FLOAT8_E8M0))
// clang-format off
#define OPTIONAL(name, dtypes) {(name), (dtypes), .flags = DG_OPTIONAL}
// clang-format on
#define FURTHER_WEIGHT(i)                                                \
    OPTIONAL("b" #i, WEIGHTS), OPTIONAL("bias" #i, DG_TYPES_AS_FLOAT32), \
        OPTIONAL("scales" #i, SCALES), OPTIONAL("zero_points" #i, WEIGHTS)

const dg_weight_inputs dg_linear_weights[DG_MAX_PRODUCTS] = {
    {DG_PRODUCT_B, DG_PRODUCT_C, DG_PRODUCT_SCALES, DG_PRODUCT_ZERO_POINTS},
    {8, 9, 10, 11},
    {12, 13, 14, 15},
};

const char *const dg_linear_type_attrs[DG_MAX_PRODUCTS] = {"type", "type1", "type2"};

static dg_product_node describe(const dg_node *node)
{
    dg_product_node product = {
        .transpose_a = dg_attr_int(node, "transpose_a") != 0,
        .transpose_b = dg_attr_int(node, "transpose_b") != 0,
        .alpha = dg_attr_float(node, "alpha"),
        .beta = dg_attr_float(node, "beta"),
        .steps = dg_steps_of(node),
        .quantisation = (dg_row_quantisation)dg_attr_int(node, "quantize_a"),
        .block_size = dg_attr_int(node, "block_size"),
        .a_scale = DG_PRODUCT_A_SCALE,
        .a_zero_point = DG_PRODUCT_A_ZERO_POINT,
    };

    for (int i = 0; i < DG_MAX_PRODUCTS && dg_input(node, dg_linear_weights[i].b); i++) {
        product.weights[product.n_weights++] = dg_linear_weights[i];
        if (dg_input(node, dg_linear_weights[i].b)->type.dtype == DG_UINT8)
            product.weights[i].quant = dg_attr_quant_type(node, dg_linear_type_attrs[i]);
    }
    if (product.quantisation == DG_ROWS_TO_BFLOAT16)
        product.y_dtype = (dg_dtype)dg_attr_int(node, "to");
    if (product.block_size > 0)
        product.bits = (int)dg_attr_int(node, "bits");
    if (dg_has_blobs(&product))
        product.k = dg_attr_int(node, "K");
    product.is_gated = node->n_outputs < product.n_weights;
    return product;
}

/* A value for each column of the product, and no axis that the product lacks. */
static bool bias_might_fit(const dg_type *bias, const dg_type *b, const dg_type *y)
{
    if (bias->rank == DG_RANK_UNKNOWN || y->rank == DG_RANK_UNKNOWN)
        return true;
    if (bias->rank > y->rank)
        return false;

    for (int axis = 0; axis < bias->rank - 1; axis++) {
        if (dg_dims_provably_differ(bias->dims[axis], 1))
            return false;
    }

    dg_dim n = b->rank == 1 ? 1 : y->dims[y->rank - 1];
    return !dg_dims_provably_differ(bias->rank == 0 ? 1 : bias->dims[bias->rank - 1], n);
}

static dg_status refuse_shape(const dg_infer *infer, int input, const dg_type *y)
{
    return dg_infer_fail(infer, DG_ERR_SHAPE, "the %s has shape %s, but the product has shape %s",
                         infer->node->op->inputs[input].name,
                         dg_shape_text(infer->symbols, infer->in[input].type).text,
                         dg_shape_text(infer->symbols, y).text);
}

static dg_status linear_infer(const dg_infer *infer)
{
    if (dg_product_infer(infer) != DG_OK)
        return infer->err->status;
    for (int i = 0; i < DG_MAX_PRODUCTS; i++) {
        dg_weight_inputs inputs = dg_linear_weights[i];
        const dg_type *bias = infer->in[inputs.c].type;
        const dg_type *y = &infer->out[i < infer->node->n_outputs ? i : 0].type;

        if (bias && !bias_might_fit(bias, infer->in[inputs.b].type, y))
            return refuse_shape(infer, inputs.c, y);
    }
    return dg_check_epilogue(infer, DG_LINEAR_EPILOGUE_PORTS);
}

static bool is_one_for_all_rows(const dg_value *terms)
{
    return !terms || dg_is_one_number(&terms->type);
}

static void build_rule(dg_sharding_rule *rule)
{
    const dg_node *node = rule->node;
    dg_product_node product = describe(node);

    if (node->n_inputs == 2 && !product.steps &&
        dg_dtype_in(rule->in[DG_PRODUCT_A].type->dtype, DG_TYPES_8BIT_INT)) {
        dg_build_product_rule(rule); /* as CANN's quantised products are written before sharding */
        return;
    }
    if (product.transpose_a || product.quantisation == DG_ROWS_AS_TENSOR ||
        (rule->in[DG_PRODUCT_B].rank != 2 && !dg_has_blobs(&product)) ||
        !is_one_for_all_rows(dg_input(node, DG_PRODUCT_A_SCALE)) ||
        !is_one_for_all_rows(dg_input(node, DG_PRODUCT_A_ZERO_POINT)))
        return;
    dg_rule_pass_other_axes(rule, 1U << (rule->in[DG_PRODUCT_A].rank - 1));
    dg_rule_broadcast_input(rule, DG_PRODUCT_RESIDUAL);
}

static const dg_sharding_def sharding = {
    .summary = "ab1,11 -> ab1, if each weight is one matrix and the rows share no scale. An "
               "integer matmul with nothing fused into it is sharded like MatMul.",
    .build = build_rule,
    .depends_on = {"transpose_a", "transpose_b", "quantize_a"},
};

const dg_op_def dg_op_linear = {
    .name = "Linear",
    .domain = DG_DOMAIN_CPU,
    .summary = "Fused matmul: steps(alpha * a @ b + beta * bias), for up to three weights of any "
               "format; the first may gate the second",
    .since_opset = 1,
    .inputs = DG_PORTS({"a", DG_TYPES_AS_FLOAT32 | DG_TYPES_8BIT_INT}, {"b", WEIGHTS},
                       OPTIONAL("bias", DG_TYPES_AS_FLOAT32), DG_RESIDUAL_PORT,
                       OPTIONAL("scales", SCALES), OPTIONAL("zero_points", WEIGHTS),
                       OPTIONAL("a_scale", DG_TYPES_AS_FLOAT32),
                       OPTIONAL("a_zero_point", DG_TYPES_8BIT_INT), FURTHER_WEIGHT(1),
                       FURTHER_WEIGHT(2), DG_ROW_PORTS),
    .outputs = DG_PORTS({"y", DG_TYPES_AS_FLOAT32}, OPTIONAL("y1", F32), OPTIONAL("y2", F32)),
    .attrs =
        DG_ATTRS({DG_INT("transpose_a", 0)}, {DG_INT("transpose_b", 0)}, {DG_FLOAT("alpha", 1)},
                 {DG_FLOAT("beta", 1)}, DG_STEPS_ATTR, {DG_INT("quantize_a", DG_ROWS_STAY)},
                 {DG_INT("to", DG_FLOAT32)}, /* of y, if the rows are bfloat16 */
                 {DG_INT("block_size", 0)}, {DG_INT("bits", 0)}, {DG_INT("K", 0)},
                 {DG_STRING("type", "")}, {DG_STRING("type1", "")}, {DG_STRING("type2", "")}),
    .sharding = &sharding,
    .infer = linear_infer,
    DG_PRODUCT_FUNCTIONS(describe),
};

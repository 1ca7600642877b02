/* CANN's pass for the Add of a bias after a matrix product. */
#include "passes/common.h"
#include "passes/passes.h"

/* Folding leaves such a weight narrow only for the products that lowering knows. */
static bool weight_is_not_widened(dg_match *match)
{
    const dg_value *weight = dg_bound(match, "x2");

    if (dg_produced_by(weight, &dg_op_transpose))
        weight = dg_input(weight->producer, 0);
    return !(dg_produced_by(weight, &dg_op_cast) ||
             dg_produced_by(weight, &dg_op_dequantize_linear) ||
             dg_produced_by(weight, &dg_op_dequantize_blocks)) ||
           !dg_input(weight->producer, 0)->constant;
}

static bool operands_are_float_matrices(dg_match *match)
{
    if (dg_bound_type(match, "x1")->rank < 2 || dg_bound_type(match, "x2")->rank < 2)
        return dg_refuse(match, "the operands have shapes %s and %s, which may not be matrices",
                         dg_bound_shape_text(match, "x1").text,
                         dg_bound_shape_text(match, "x2").text);
    return dg_require_dtype(match, "product", DG_TYPES_AS_FLOAT32);
}

static bool bias_is_a_row(dg_match *match)
{
    const dg_type *bias = dg_bound_type(match, "bias"), *product = dg_bound_type(match, "product");

    if (bias->rank == 1 && dg_dims_provably_equal(bias->dims[0], product->dims[product->rank - 1]))
        return true;
    return dg_refuse(match, "the addend has shape %s, which is not the last axis of %s",
                     dg_bound_shape_text(match, "bias").text,
                     dg_bound_shape_text(match, "product").text);
}

static const dg_guard float_weight = {NULL, weight_is_not_widened,
                                      "x2 is not a weight that is stored in lower precision."};
static const dg_guard float_matrices = {
    "operands", operands_are_float_matrices,
    "x1 and x2 have rank 2 or more, and are float32, float16 or bfloat16."};
static const dg_guard bias_shape = {
    "bias-shape", bias_is_a_row,
    "The bias has rank 1, and is as long as the last axis of the matmul's result."};

#define GUARDS                                                                                     \
    {                                                                                              \
        &float_weight, &float_matrices, &bias_shape, &dg_guard_private, &dg_guard_no_control_edges \
    }

static const dg_rule rules[] = {
    {
        .name = "matmul",
        .pattern = "product = MatMul(x1, x2); y = Add(product, bias)",
        .result = "y = BatchMatMulV2(x1, x2, bias)",
        .guards = GUARDS,
        .named_after = "product",
    },
    {
        .name = "gemm",
        .pattern = "product = Gemm<alpha=1, transA=$a, transB=$b>(x1, x2); y = Add(product, bias)",
        .result = "y = BatchMatMulV2<adj_x1=$a, adj_x2=$b>(x1, x2, bias)",
        .guards = GUARDS,
        .named_after = "product",
    },
};

const dg_pass dg_pass_matmul_bias_add = {
    .name = "MatMulBiasAddFusionPass",
    .summary = "Fuses a matmul and the Add of its bias into BatchMatMulV2",
    .cann_stage = "CompatibleInherited",
    .details = "On the host target, matmul-epilogue makes this fusion and others during lowering.",
    .changed =
        "The result of a float16 or bfloat16 matmul is no longer rounded before the bias is added.",
    .never = "A bias of any other shape, such as [1, N], is not fused. Neither is a Gemm that has "
             "an input C.",
    .preconditions = {&dg_guard_target},
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

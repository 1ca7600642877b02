/* Turns quantised products into Linear. */

#include "ops/matmul/product.h"
#include "passes/cpu/linear.h"
#include "passes/passes.h"

static bool cast_gives_float32(dg_match *match)
{
    return dg_require_dtype(match, "real", DG_TYPE(DG_FLOAT32));
}

static bool scale_serves_columns(dg_match *match)
{
    const dg_type *scale = dg_bound_type(match, "scale"), *sums = dg_bound_type(match, "product");

    if (sums->rank >= 1 && scale->rank <= sums->rank &&
        (dg_is_one_number(scale) || dg_spans_last_axes(scale, sums, sums->rank - 1)))
        return true;
    return dg_refuse(match, "the scale has shape %s, neither one number nor one row of %s",
                     dg_bound_shape_text(match, "scale").text,
                     dg_bound_shape_text(match, "product").text);
}

static const dg_guard float32_cast = {"float32", cast_gives_float32, "The Cast gives float32."};
static const dg_guard column_scale = {"scale-shape", scale_serves_columns,
                                      "The scale is a scalar, or has one value per column."};

/* `quantize_dynamic` multiplies the input's scale by the weight's. Kept apart, all that belongs to
 * the weight is constant, so the product can join others. */
static void take_scales_apart(dg_node_spec *spec)
{
    const dg_value *scale = spec->in[DG_PRODUCT_SCALES];

    for (int i = 0; i < 2 && dg_produced_by(scale, &dg_op_mul); i++) {
        dg_value *of_a = dg_input(scale->producer, i), *of_b = dg_input(scale->producer, 1 - i);
        if (dg_is_one_number(&of_a->type) && of_b->constant) {
            spec->in[DG_PRODUCT_A_SCALE] = of_a;
            spec->in[DG_PRODUCT_SCALES] = of_b;
        }
    }
}

static void scale_in_product(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = {
        .op = &dg_op_linear,
        .in = {dg_bound(match, "a"),
               dg_bound(match, "b"), [DG_PRODUCT_SCALES] = dg_bound(match, "scale"),
               [DG_PRODUCT_ZERO_POINTS] = dg_bound(match, "b_zero"),
               [DG_PRODUCT_A_ZERO_POINT] = dg_bound(match, "a_zero")},
        .name = dg_bound_node(match, "product")->name,
    };

    take_scales_apart(&spec);
    dg_replace_root(edit, match, &spec);
}

static bool is_float32(dg_match *match)
{
    return dg_bound_type(match, "y")->dtype == DG_FLOAT32;
}

static const dg_guard in_float32 = {NULL, is_float32, "The node computes in float32."};

static void make_room_for_epilogue(dg_edit *edit, const dg_match *match)
{
    const dg_product_node product = dg_describe_product(dg_match_root(match));
    dg_node_spec spec = {
        .op = &dg_op_linear,
        .in = {dg_bound(match, "a"), dg_bound(match, "b"),
               dg_bound(match, "bias"), [DG_PRODUCT_SCALES] = dg_bound(match, "scales"),
               [DG_PRODUCT_ZERO_POINTS] = dg_bound(match, "zeros")},
        .attrs = {DG_INT("quantize_a", product.quantisation),
                  DG_INT("block_size", product.block_size), DG_INT("bits", product.bits),
                  DG_INT("K", product.k)},
    };

    dg_replace_root(edit, match, &spec);
}

static const dg_rule rules[] = {
    {
        .name = "integer",
        .pattern = "product = MatMulInteger(a, b, a_zero?, b_zero?); real = Cast(product);"
                   "y = Mul(real, scale)",
        .result = "y = Linear(a, b, _, _, scale, b_zero?, _, a_zero?)",
        .guards = {&float32_cast, &dg_guard_matrices, &column_scale, &dg_guard_private,
                   &dg_guard_no_control_edges},
        .rewrite = scale_in_product,
    },
    {
        .name = "n-bits",
        .pattern = "y = MatMulNBits(a, b, scales, zeros?, _, bias?)",
        .result = "y = Linear(a, b, bias?, _, scales, zeros?)",
        .guards = {&in_float32, &dg_guard_no_control_edges},
        .rewrite = make_room_for_epilogue,
    },
};

const dg_pass dg_pass_quantized_matmul = {
    .name = "quantized-matmul",
    .summary = "Turns MatMulInteger and MatMulNBits into Linear, which the other passes fuse",
    .details =
        "ONNX Runtime's `quantize_dynamic` and its weight quantiser write matmuls in these forms. "
        "matmul-epilogue then fuses the bias, the activation and the residual into the Linear.",
    .changed = "The int32 sums are scaled while they are in the CPU's cache.",
    .kept = "The integer sums are still exact.",
    .never = "A MatMulInteger is not fused with its scale if its int32 result has other readers, "
             "or if the scale differs from row to row.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

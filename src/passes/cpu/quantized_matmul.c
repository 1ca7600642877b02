/* Puts quantised products on the kernels for narrow weights, in forms that have an epilogue. */
#include "passes/cpu/quantized_matmul.h"

#include "kernels/matmul/gemm_int_kernel.h"
#include "ops/matmul/matmul_quantized.h"
#include "passes/cpu/fused_matmul.h"
#include "passes/passes.h"

dg_attr dg_weight_bound(const dg_match *match, const dg_value *b, bool is_transposed)
{
    int64_t bound = 0;

    if (b->constant && b->type.rank == 2 && !b->constant->source_strides) {
        bound = dg_match_machine(match)->kernels->gemm_int->weight_bound(
            b->type.dtype, dg_constant_bytes(b->constant), b->type.dims[is_transposed ? 1 : 0],
            b->type.dims[is_transposed ? 0 : 1], is_transposed);
        dg_constant_drop_pages(b->constant);
    }
    return (dg_attr)DG_INT("weight_bound", bound);
}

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
                                      "The scale is one number, or one for each column."};

static void scale_in_product(dg_edit *edit, const dg_match *match)
{
    dg_value *b = dg_bound(match, "b");
    dg_node_spec spec = {
        .op = &dg_op_fused_matmul_integer,
        .in = {dg_bound(match, "a"), b, [DG_INTEGER_A_ZERO_POINT] = dg_bound(match, "a_zero"),
               [DG_INTEGER_B_ZERO_POINT] = dg_bound(match, "b_zero"),
               [DG_INTEGER_B_SCALE] = dg_bound(match, "scale")},
        .attrs = {dg_weight_bound(match, b, false)},
        .name = dg_bound_node(match, "product")->name,
    };

    dg_replace_root(edit, match, &spec);
}

static bool is_float32(dg_match *match)
{
    return dg_bound_type(match, "y")->dtype == DG_FLOAT32;
}

static const dg_guard in_float32 = {NULL, is_float32, "It computes in float32."};

static void make_room_for_epilogue(dg_edit *edit, const dg_match *match)
{
    static const char *const kept[] = {"K", "N", "bits", "block_size", "accuracy_level"};
    dg_node_spec spec = {
        .op = &dg_op_fused_matmul_nbits,
        .in = {dg_bound(match, "a"), dg_bound(match, "b"),
               dg_bound(match, "bias"), [DG_NBITS_SCALES] = dg_bound(match, "scales"),
               [DG_NBITS_ZERO_POINTS] = dg_bound(match, "zeros")},
    };

    for (size_t i = 0; i < DG_COUNT(kept); i++)
        spec.attrs[i] = *dg_get_attr(dg_match_root(match), kept[i]);
    dg_replace_root(edit, match, &spec);
}

static const dg_rule rules[] = {
    {
        .name = "integer",
        .pattern = "product = MatMulInteger(a, b, a_zero?, b_zero?); real = Cast(product);"
                   "y = Mul(real, scale)",
        .result = "y = FusedMatMulInteger(a, b, _, _, a_zero?, b_zero?, _, scale)",
        .guards = {&float32_cast, &dg_guard_matrices, &column_scale, &dg_guard_private,
                   &dg_guard_no_control_edges},
        .rewrite = scale_in_product,
    },
    {
        .name = "n-bits",
        .pattern = "y = MatMulNBits(a, b, scales, zeros?, _, bias?)",
        .result = "y = FusedMatMulNBits(a, b, bias?, _, scales, zeros?)",
        .guards = {&in_float32, &dg_guard_no_control_edges},
        .rewrite = make_room_for_epilogue,
    },
};

const dg_pass dg_pass_quantized_matmul = {
    .name = "quantized-matmul",
    .summary = "Gives MatMulInteger and MatMulNBits the forms that have an epilogue",
    .details = "This is how ONNX Runtime's `quantize_dynamic` and its weight quantiser write a "
               "product. matmul-epilogue then adds the bias, the activation and the residual.",
    .changed = "The int32 sums are scaled while they are in the cache.",
    .kept = "The sums, which are exact. The DynamicQuantizeLinear stays a node of its own, so "
            "products with the same input share it.",
    .never = "Sums that are read elsewhere, and a scale that differs from row to row.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

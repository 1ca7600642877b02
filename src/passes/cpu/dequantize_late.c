/* A DequantizeLinear before a product or a Gather, as files in the QDQ format have it. */
#include "kernels/matmul/gemm_int.h"
#include "ops/matmul/matmul_quantized.h"
#include "ops/quant/quantize_linear.h"
#include "passes/cpu/fused_matmul.h"
#include "passes/cpu/quantized_matmul.h"
#include "passes/passes.h"

#define NARROW_WEIGHTS (DG_TYPES_8BIT_INT | DG_TYPES_NIBBLE_INT)

enum { STEP_BITS = 32 };

static bool has_one_scale(const dg_node *dequantise)
{
    return dg_is_one_number(&dg_input(dequantise, DG_LINEAR_SCALE)->type);
}

/* Whether the scales change along this axis alone, or not at all. */
static bool has_scales_along(const dg_node *dequantise, int axis)
{
    int rank = dg_input(dequantise, DG_LINEAR_X)->type.rank;

    return has_one_scale(dequantise) ||
           (dg_attr_int(dequantise, "block_size") == 0 &&
            dg_wrap_axis(dg_attr_int(dequantise, "axis"), rank) == axis);
}

static bool has_codes(const dg_node *dequantise, dg_dtype_set dtypes)
{
    return dg_dtype_in(dg_input(dequantise, DG_LINEAR_X)->type.dtype, dtypes) &&
           dg_input(dequantise, DG_LINEAR_SCALE)->type.dtype != DG_FLOAT8_E8M0;
}

static bool is_narrow_matrix(const dg_node *dequantise)
{
    const dg_value *codes = dg_input(dequantise, DG_LINEAR_X);

    return has_codes(dequantise, NARROW_WEIGHTS) && codes->constant && codes->type.rank == 2 &&
           dg_type_count(&codes->type) > 0 &&
           dg_type_is_static(&dg_input(dequantise, DG_LINEAR_SCALE)->type);
}

/* The depths of a narrow matrix that share a scale, as whole steps; 0 if there are no such blocks.
 */
static int64_t block_depth_of(const dg_node *dequantise, bool is_transposed)
{
    const dg_type *codes = &dg_input(dequantise, DG_LINEAR_X)->type;
    int k_axis = is_transposed ? 1 : 0;
    int64_t per_step = STEP_BITS / dg_dtype_bits(codes->dtype);
    int64_t all = dg_round_up(codes->dims[k_axis], per_step);
    int64_t block_size = dg_min(dg_attr_int(dequantise, "block_size"), all);

    if (has_scales_along(dequantise, 1 - k_axis))
        return all;
    if (dg_wrap_axis(dg_attr_int(dequantise, "axis"), 2) != k_axis)
        return 0;
    if (block_size >= codes->dims[k_axis])
        return all;
    return block_size % per_step == 0 ? block_size : 0;
}

static bool is_gathered_late(const dg_node *dequantise)
{
    return has_one_scale(dequantise) && has_codes(dequantise, DG_TYPES_8BIT_INT);
}

/* Whether only products read `weight`: the node's result, or its transpose. */
static bool only_products_read(const dg_node *dequantise, const dg_value *weight,
                               bool is_transposed)
{
    for (const dg_use *use = weight->uses; use; use = use->next) {
        const dg_node *reader = use->node;
        bool is_direct = weight->producer == dequantise, fits = false;

        if (!reader || dg_has_control_edges(reader))
            return false;
        if (reader->op == &dg_op_gather)
            fits = is_direct && is_gathered_late(dequantise);
        else if (reader->op == &dg_op_matmul)
            fits = use->index == DG_PRODUCT_B && block_depth_of(dequantise, is_transposed) > 0;
        else if (weight->type.dtype != DG_FLOAT32) /* only those become FusedMatMul */
            fits = false;
        else if (reader->op == &dg_op_gemm)
            fits = use->index == DG_PRODUCT_B && !dg_attr_int(reader, "transA") &&
                   dg_attr_float(reader, "beta") == 1 &&
                   block_depth_of(dequantise, is_transposed != !!dg_attr_int(reader, "transB")) > 0;
        else if (reader->op == &dg_op_transpose)
            fits = is_direct && dg_perm_of_transpose(reader).at[0] == 1 &&
                   only_products_read(dequantise, reader->outputs[0], true);
        if (!fits)
            return false;
    }
    return true;
}

bool dg_is_dequantised_late(const dg_node *node)
{
    return node->op == &dg_op_dequantize_linear && is_narrow_matrix(node) &&
           only_products_read(node, node->outputs[0], false);
}

static bool b_is_transposed(const dg_match *match)
{
    return dg_product_attr(dg_match_root(match), "transpose_b")->i != 0;
}

static bool product_is_plain(dg_match *match)
{
    const dg_node *product = dg_match_root(match);

    if (dg_product_attr(product, "transpose_a")->i)
        return dg_refuse(match, "the left operand is transposed");
    if (dg_product_attr(product, "beta")->f != 1)
        return dg_refuse(match, "beta is %g, not 1", dg_product_attr(product, "beta")->f);
    return true;
}

static const dg_guard plain_product = {"plain-product", product_is_plain,
                                       "The left operand is not transposed, and beta is 1."};

/* The root's bias, residual, scale and activation. */
static dg_node_spec with_epilogue_of_root(const dg_match *match, const dg_op_def *op)
{
    const dg_node *product = dg_match_root(match);

    return (dg_node_spec){
        .op = op,
        .in = {dg_bound(match, "a"), dg_bound(match, "b"), dg_input(product, DG_PRODUCT_C),
               dg_input(product, DG_PRODUCT_RESIDUAL)},
        .attrs = {*dg_product_attr(product, "alpha"), *dg_product_attr(product, "activation")},
    };
}

static bool both_are_bytes(dg_match *match)
{
    const dg_node *left = dg_bound_node(match, "left"), *right = dg_bound_node(match, "right");
    int rank = dg_bound_type(match, "b")->rank;

    return dg_bound_type(match, "y")->dtype == DG_FLOAT32 && rank >= 2 &&
           has_codes(left, DG_TYPES_8BIT_INT) && has_one_scale(left) &&
           has_codes(right, DG_TYPES_8BIT_INT) &&
           has_scales_along(right, rank - (b_is_transposed(match) ? 2 : 1));
}

static const dg_guard byte_operands = {
    NULL, both_are_bytes,
    "a and b are int8 or uint8, and the result is float32. a has one scale, and b one, or one for "
    "each column."};

/* The graph sums in float32, so the integer sums must not wrap around. */
static bool sums_fit_int32(dg_match *match)
{
    enum { MAX_DEPTH = INT32_MAX / (UINT8_MAX * UINT8_MAX) };
    const dg_type *b = dg_bound_type(match, "b");
    dg_dim k = b->dims[b->rank - (b_is_transposed(match) ? 1 : 2)];

    if (!dg_dim_is_number(k) || k > MAX_DEPTH)
        return dg_refuse(match, "k is %s, and a sum of more than %d products may overflow int32",
                         dg_dim_text(dg_match_symbols(match), k).text, MAX_DEPTH);
    return true;
}

static const dg_guard exact_sums = {"exact-sums", sums_fit_int32,
                                    "k is fixed and at most 33025, so that no sum overflows."};

static void multiply_codes(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = with_epilogue_of_root(match, &dg_op_fused_matmul_integer);

    spec.in[DG_INTEGER_A_ZERO_POINT] = dg_bound(match, "a_zero");
    spec.in[DG_INTEGER_B_ZERO_POINT] = dg_bound(match, "b_zero");
    spec.in[DG_INTEGER_A_SCALE] = dg_bound(match, "a_scale");
    spec.in[DG_INTEGER_B_SCALE] = dg_bound(match, "b_scale");
    dg_spec_set_attr(&spec, (dg_attr)DG_INT("transpose_b", b_is_transposed(match)));
    dg_spec_set_attr(&spec, dg_weight_bound(match, dg_bound(match, "b"), b_is_transposed(match)));
    dg_replace_root(edit, match, &spec);
}

static bool weight_is_narrow(dg_match *match)
{
    if (!is_narrow_matrix(dg_bound_node(match, "right")))
        return dg_refuse(match, "b is %s with scales of %s, not a matrix of 4- or 8-bit integers",
                         dg_type_text(NULL, dg_bound_type(match, "b")).text,
                         dg_dtype_name(dg_bound_type(match, "b_scale")->dtype));
    return true;
}

static bool blocks_lie_along_k(dg_match *match)
{
    const dg_node *right = dg_bound_node(match, "right");

    if (block_depth_of(right, b_is_transposed(match)) == 0)
        return dg_refuse(match, "the scales have axis %" PRId64 " and block_size %" PRId64,
                         dg_attr_int(right, "axis"), dg_attr_int(right, "block_size"));
    return true;
}

static const dg_guard narrow_weight = {
    "narrow-weight", weight_is_narrow,
    "b is a matrix of 4- or 8-bit integers, with float32, float16 or bfloat16 scales."};
static const dg_guard blocks_along_k = {
    "granularity", blocks_lie_along_k,
    "b has one scale, one for each column, or blocks along k that fill a multiple of 32 bits."};

static void dequantise_in_product(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = with_epilogue_of_root(match, &dg_op_fused_matmul_nbits);
    const dg_type *b = dg_bound_type(match, "b");
    bool is_transposed = b_is_transposed(match);
    const dg_attr attrs[] = {
        DG_INT("K", b->dims[is_transposed ? 1 : 0]),
        DG_INT("N", b->dims[is_transposed ? 0 : 1]),
        DG_INT("bits", dg_dtype_bits(b->dtype)),
        DG_INT("block_size", block_depth_of(dg_bound_node(match, "right"), is_transposed)),
        DG_INT("storage", is_transposed ? DG_NBITS_NK : DG_NBITS_KN),
    };

    spec.in[DG_NBITS_SCALES] = dg_bound(match, "b_scale");
    spec.in[DG_NBITS_ZERO_POINTS] = dg_bound(match, "b_zero");
    for (size_t i = 0; i < DG_COUNT(attrs); i++)
        dg_spec_set_attr(&spec, attrs[i]);
    dg_replace_root(edit, match, &spec);
}

static bool table_has_one_scale(dg_match *match)
{
    return is_gathered_late(dg_bound_node(match, "table"));
}

static const dg_guard byte_table = {NULL, table_has_one_scale,
                                    "The codes are int8 or uint8, with one scale."};

static const dg_rule rules[] = {
    {
        .name = "both",
        .pattern = "left = DequantizeLinear(a, a_scale, a_zero?);"
                   "right = DequantizeLinear(b, b_scale, b_zero?);"
                   "y = MatMul|FusedMatMul(left, right, ...)",
        .result = "y = FusedMatMulInteger(a, b, _, _, a_zero?, b_zero?, a_scale, b_scale)",
        .guards = {&byte_operands, &exact_sums, &plain_product, &dg_guard_no_control_edges},
        .rewrite = multiply_codes,
    },
    {
        .name = "weight",
        .pattern = "right = DequantizeLinear(#b, b_scale, b_zero?);"
                   "y = MatMul|FusedMatMul(a, right, ...)",
        .result = "y = FusedMatMulNBits(a, b, _, _, b_scale, b_zero?)",
        .guards = {&narrow_weight, &blocks_along_k, &plain_product, &dg_guard_no_control_edges},
        .rewrite = dequantise_in_product,
    },
    {
        .name = "table",
        .pattern = "table = DequantizeLinear(#codes, scale, zero?); y = Gather(table, indices)",
        .result = "rows = Gather(codes, indices); y = DequantizeLinear(rows, scale, zero?)",
        .guards = {&byte_table, &dg_guard_no_control_edges},
        .rewrite = dg_gather_first,
    },
};

const dg_pass dg_pass_dequantize_late = {
    .name = "dequantize-late",
    .summary = "Moves DequantizeLinear into a product or behind a Gather, so weights stay narrow",
    .details = "Files in the QDQ format dequantise each operand just before it is used. Constant "
               "folding leaves such weights to this pass.",
    .changed = "With two 8-bit operands, the product is summed exactly in integers, and then "
               "scaled. With a narrow weight alone, it is computed in float32.",
    .kept = "Every QuantizeLinear, and so every rounding. The product's epilogue.",
    .never = "Scales that change along k other than in blocks, and float8 or float4 weights.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

/* A DequantizeLinear before a product or a Gather, as files in the QDQ format have it. */
#include "ops/matmul/product.h"
#include "ops/quant/quantize_linear.h"
#include "passes/cpu/linear.h"
#include "passes/moe/experts.h"
#include "passes/passes.h"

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

/* The zero points that a product must take off. Float codes are given some that are all zero. */
static dg_value *zero_points_of(const dg_node *dequantise)
{
    dg_value *given = dg_input(dequantise, DG_LINEAR_ZERO_POINT);
    if (!given || !dg_dtype_in(given->type.dtype, DG_TYPES_FLOAT_CODES) || !given->constant)
        return given;
    return dg_constant_is_zero(given->constant) ? NULL : given;
}

/* A matrix, or with rank 3 one for each expert. */
static bool is_narrow_weight(const dg_node *dequantise, int rank)
{
    const dg_value *codes = dg_input(dequantise, DG_LINEAR_X);

    return codes->constant && codes->type.rank == rank && dg_type_count(&codes->type) > 0 &&
           dg_dtype_in(codes->type.dtype, DG_TYPES_WEIGHT_CODES) &&
           dg_type_is_static(&dg_input(dequantise, DG_LINEAR_SCALE)->type) &&
           !(dg_dtype_in(codes->type.dtype, DG_TYPES_FLOAT_CODES) && zero_points_of(dequantise));
}

/* The depths of a narrow weight that share a scale, as whole steps; 0 if there are no such blocks.
 */
static int64_t block_depth_of(const dg_node *dequantise, bool is_transposed)
{
    const dg_type *codes = &dg_input(dequantise, DG_LINEAR_X)->type;
    int k_axis = codes->rank - (is_transposed ? 1 : 2);
    int64_t per_step = STEP_BITS / dg_dtype_bits(codes->dtype);
    int64_t all = dg_round_up(codes->dims[k_axis], per_step);
    int64_t block_size = dg_min(dg_attr_int(dequantise, "block_size"), all);

    if (codes->rank == 2 && has_scales_along(dequantise, 1 - k_axis))
        return all;
    if (has_one_scale(dequantise) ||
        dg_wrap_axis(dg_attr_int(dequantise, "axis"), codes->rank) != k_axis)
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
        else if (weight->type.dtype != DG_FLOAT32) /* only those become Linear */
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

/* Whether a gathered stack of matrices goes to a MatMul, as group-experts wants it. If so, it sets
 * whether their depths are the last axis. */
static bool is_multiplied(const dg_value *matrices, bool *is_transposed)
{
    const dg_use *use = matrices->uses;
    if (!dg_has_one_use(matrices) || !use->node)
        return false;

    if (use->node->op == &dg_op_transpose) {
        bool is_found = is_multiplied(use->node->outputs[0], is_transposed);
        *is_transposed = !*is_transposed;
        return is_found;
    }
    *is_transposed = use->index == DG_PRODUCT_A;
    return use->node->op == &dg_op_matmul;
}

static bool only_experts_read(const dg_node *dequantise)
{
    for (const dg_use *use = dequantise->outputs[0]->uses; use; use = use->next) {
        const dg_node *reader = use->node;
        bool is_transposed = false, fits = false;

        if (!reader || dg_has_control_edges(reader))
            return false;
        if (reader->op == &dg_op_grouped_matmul) {
            fits = use->index == DG_GROUPED_B;
            is_transposed = dg_attr_int(reader, "transpose_weight");
        } else if (reader->op == &dg_op_gather || reader->op == &dg_op_gather_nd) {
            fits = is_multiplied(reader->outputs[0], &is_transposed);
        }
        if (!fits || block_depth_of(dequantise, is_transposed) == 0)
            return false;
    }
    return dequantise->outputs[0]->type.dtype == DG_FLOAT32;
}

/* Experts that are to be quantised anew must become floats first. */
bool dg_is_dequantised_late(const dg_node *node, const dg_settings *settings)
{
    if (node->op != &dg_op_dequantize_linear)
        return false;
    if (dg_is_filter_of_integers(node))
        return true;
    if (is_narrow_weight(node, 3))
        return !settings->expert_dtype && only_experts_read(node);
    return is_narrow_weight(node, 2) && only_products_read(node, node->outputs[0], false);
}

static bool is_grouped(const dg_node *product)
{
    return product->op == &dg_op_grouped_matmul || product->op == &dg_op_grouped_linear;
}

static bool b_is_transposed(const dg_match *match)
{
    const dg_node *product = dg_match_root(match);

    return is_grouped(product) ? dg_attr_int(product, "transpose_weight") != 0
                               : dg_describe_product(product).transpose_b;
}

static bool product_is_plain(dg_match *match)
{
    const dg_product_node product = dg_describe_product(dg_match_root(match));

    if (product.transpose_a)
        return dg_refuse(match, "the left operand is transposed");
    return product.beta == 1 || dg_refuse(match, "beta is %g, not 1", product.beta);
}

static const dg_guard plain_product = {"plain-product", product_is_plain,
                                       "The left operand is not transposed, and beta is 1."};

/* The root, reading the weight's codes. */
static dg_node_spec with_codes(const dg_match *match)
{
    dg_node_spec spec = dg_linear_spec(dg_match_root(match));

    spec.name = NULL;
    spec.in[DG_PRODUCT_B] = dg_bound(match, "b");
    spec.in[DG_PRODUCT_SCALES] = dg_bound(match, "b_scale");
    spec.in[DG_PRODUCT_ZERO_POINTS] = zero_points_of(dg_bound_node(match, "right"));
    return spec;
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

static const dg_guard byte_operands = {NULL, both_are_bytes,
                                       "a and b are int8 or uint8, and the result is float32. a "
                                       "has one scale. b has one scale, or one per column."};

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

static const dg_guard exact_sums = {
    "exact-sums", sums_fit_int32,
    "The inner dimension, K, is fixed and at most 33025, so that no int32 sum overflows."};

static void multiply_codes(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = with_codes(match);

    spec.in[DG_PRODUCT_A] = dg_bound(match, "a");
    spec.in[DG_PRODUCT_A_SCALE] = dg_bound(match, "a_scale");
    spec.in[DG_PRODUCT_A_ZERO_POINT] = dg_bound(match, "a_zero");
    dg_replace_root(edit, match, &spec);
}

static bool weight_is_narrow(dg_match *match)
{
    if (!is_narrow_weight(dg_bound_node(match, "right"), is_grouped(dg_match_root(match)) ? 3 : 2))
        return dg_refuse(match,
                         "b is %s, not a matrix of 4- or 8-bit integers, or of float8 or float4 "
                         "without zero points",
                         dg_type_text(NULL, dg_bound_type(match, "b")).text);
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
    "b is a matrix, or one matrix per expert. It holds 4- or 8-bit integers, or float8 or float4 "
    "with zero points of 0."};
static const dg_guard blocks_along_k = {
    "granularity", blocks_lie_along_k,
    "b is quantised in blocks along K, and each block fills a multiple of 32 bits. A single matrix "
    "may instead have one scale, or one per column."};

static void replace_root_in_blocks(dg_edit *edit, const dg_match *match, dg_node_spec *spec)
{
    int64_t depth = block_depth_of(dg_bound_node(match, "right"), b_is_transposed(match));

    dg_spec_set_attr(spec, (dg_attr)DG_INT("block_size", depth));
    dg_replace_root(edit, match, spec);
}

static void dequantise_in_product(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = with_codes(match);

    replace_root_in_blocks(edit, match, &spec);
}

static bool experts_are_plain(dg_match *match)
{
    return dg_bound_type(match, "right")->dtype == DG_FLOAT32;
}

static const dg_guard plain_experts = {NULL, experts_are_plain, "The matmul is float32."};

static void dequantise_in_experts(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_grouped_linear_spec(dg_match_root(match));

    spec.in[DG_GROUPED_B] = dg_bound(match, "b");
    spec.in[DG_GROUPED_SCALES] = dg_bound(match, "b_scale");
    spec.in[DG_GROUPED_ZERO_POINTS] = zero_points_of(dg_bound_node(match, "right"));
    replace_root_in_blocks(edit, match, &spec);
}

static bool table_has_one_scale(dg_match *match)
{
    return is_gathered_late(dg_bound_node(match, "table"));
}

static const dg_guard byte_table = {NULL, table_has_one_scale,
                                    "The quantised values are int8 or uint8, with one scale."};

static const dg_rule rules[] = {
    {
        .name = "both",
        .pattern = "left = DequantizeLinear(a, a_scale, a_zero?);"
                   "right = DequantizeLinear(b, b_scale, b_zero?);"
                   "y = MatMul|Linear(left, right, ...)",
        .result = "y = Linear(a, b, _, _, b_scale, b_zero?, a_scale, a_zero?)",
        .guards = {&byte_operands, &exact_sums, &plain_product, &dg_guard_no_control_edges},
        .rewrite = multiply_codes,
    },
    {
        .name = "weight",
        .pattern = "right = DequantizeLinear(#b, b_scale, b_zero?);"
                   "y = MatMul|Linear(a, right, ...)",
        .result = "y = Linear(a, b, _, _, b_scale, b_zero?)",
        .guards = {&narrow_weight, &blocks_along_k, &plain_product, &dg_guard_no_control_edges},
        .rewrite = dequantise_in_product,
    },
    {
        .name = "experts",
        .pattern = "right = DequantizeLinear(#b, b_scale, b_zero?);"
                   "y = GroupedMatmul|GroupedLinear(a, right, ...)",
        .result = "y = GroupedLinear(a, b, _, _, _, b_scale, b_zero?)",
        .guards = {&plain_experts, &narrow_weight, &blocks_along_k, &dg_guard_no_control_edges},
        .rewrite = dequantise_in_experts,
    },
    {
        .name = "table",
        .pattern = "table = DequantizeLinear<axis=$along, block_size=$block, output_dtype=$to>"
                   "(#codes, scale, zero?); y = Gather<axis=$axis>(table, indices)",
        .result = "rows = Gather<axis=$axis>(codes, indices);"
                  "y = DequantizeLinear<axis=$along, block_size=$block, output_dtype=$to>"
                  "(rows, scale, zero?)",
        .guards = {&byte_table, &dg_guard_no_control_edges},
    },
};

const dg_pass dg_pass_dequantize_late = {
    .name = "dequantize-late",
    .summary =
        "Moves DequantizeLinear into a matmul or after a Gather, so that weights stay quantised",
    .details = "Models in the QDQ format dequantise each operand just before it is used. Constant "
               "folding leaves such weights to this pass.",
    .changed =
        "If both operands have 8 bits, the matmul accumulates exactly in integers, and the result "
        "is then scaled. If only the weight is quantised, the matmul computes in float32.",
    .kept = "Every QuantizeLinear stays, and so does the rounding that it does. The matmul keeps "
            "its epilogue.",
    .never = "Scales that vary along K are not fused, unless they do so in blocks.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

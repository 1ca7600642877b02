/* CANN's five passes for the transposes before its dense quantised products. */
#include "ops/matmul/cann_product.h"
#include "ops/moe/grouped.h"
#include "passes/common.h"
#include "passes/passes.h"
#include "tensor/format.h"

enum { LONGEST_LAST_AXIS = 65535 }; /* that the chips with a limit take */

/* The pattern's names for a factor and for its terms. */
static const struct operand {
    const char *at_op, *swapped, *source;
} operands[] = {
    {"factor", "swapped", "source"},
    {"scale", "scale_swapped", "scale_source"},
    {"offset", "offset_swapped", "offset_source"},
};

/* Each rule has the name of its factor's input. */
static int side_of(const dg_match *match)
{
    return strcmp(dg_match_rule(match)->name, dg_match_root(match)->op->inputs[1].name) == 0;
}

static const dg_cann_factor *factor_of(const dg_match *match)
{
    return &dg_cann_product_of(dg_match_root(match))->factors[side_of(match)];
}

/* The Bitcast that stays; else NULL. */
static const dg_node *bitcast_of(const dg_match *match, const struct operand *operand)
{
    return dg_bound_node(match, operand->at_op);
}

/* ---- Guards ---- */

static bool operand_is_swapped(dg_match *match, const struct operand *operand)
{
    int axis = dg_bound_type(match, "factor")->rank - 2;
    const dg_value *source = dg_bound(match, operand->source);

    if (source->type.rank != DG_RANK_UNKNOWN &&
        dg_swap_source(dg_bound(match, operand->swapped), axis))
        return true;
    return dg_refuse(match, "\"%s\" goes %s -> %s, which does not provably exchange axes %d and %d",
                     source->name, dg_bound_shape_text(match, operand->source).text,
                     dg_bound_shape_text(match, operand->swapped).text, axis, axis + 1);
}

static bool swaps_are_true(dg_match *match)
{
    for (size_t i = 0; i < DG_COUNT(operands); i++) {
        if (dg_bound(match, operands[i].source) && !operand_is_swapped(match, &operands[i]))
            return false;
    }
    return true;
}

static bool bitcasts_keep_width(dg_match *match)
{
    for (size_t i = 0; i < DG_COUNT(operands); i++) {
        const dg_node *bitcast = bitcast_of(match, &operands[i]);
        if (!bitcast)
            continue;
        dg_dtype from = dg_input(bitcast, 0)->type.dtype, to = bitcast->outputs[0]->type.dtype;
        if (dg_dtype_bits(from) != dg_dtype_bits(to))
            return dg_refuse(match, "node \"%s\" turns %s into %s", bitcast->name,
                             dg_dtype_name(from), dg_dtype_name(to));
    }
    return true;
}

static bool grids_are_swapped_too(dg_match *match)
{
    for (size_t i = 1; i < DG_COUNT(operands); i++) {
        const dg_value *terms = dg_bound(match, operands[i].at_op);
        if (terms && terms->type.rank > 1 && !dg_is_one_number(&terms->type) &&
            !dg_bound(match, operands[i].source))
            return dg_refuse(match, "the %s has shape %s, so %s would transpose it too",
                             operands[i].at_op, dg_bound_shape_text(match, operands[i].at_op).text,
                             factor_of(match)->flag);
    }
    return true;
}

static bool factors_are_matrices(dg_match *match)
{
    const dg_node *node = dg_match_root(match);
    int ranks[] = {dg_input(node, 0)->type.rank, dg_input(node, 1)->type.rank};

    return (ranks[0] == 2 && ranks[1] == 2) ||
           dg_refuse(match, "the factors have ranks %d and %d, not 2", ranks[0], ranks[1]);
}

static bool is_fp8_by_fp4(dg_match *match)
{
    return dg_require_dtype(match, "x1", DG_TYPE(DG_FLOAT8_E4M3FN)) &&
           dg_require_dtype(match, "factor", DG_TYPE(DG_FLOAT4_E2M1)) &&
           dg_require_dtype(match, "y", DG_TYPES_HALF);
}

static dg_dim last_size(const dg_match *match, const char *name)
{
    const dg_type *type = dg_bound_type(match, name);
    return type->rank > 0 ? type->dims[type->rank - 1] : DG_DIM_UNKNOWN;
}

static bool is_too_long(dg_dim size)
{
    return dg_dim_is_number(size) && size > LONGEST_LAST_AXIS;
}

static bool source_is_short_enough(dg_match *match)
{
    const dg_target *target = dg_match_settings(match)->target;

    if (!is_too_long(last_size(match, "source")) ||
        (side_of(match) == 1 && dg_format_is_tiled(dg_bound_type(match, "source")->format)) ||
        !dg_target_follows(target, dg_pass_quant_matmul_v3_transpose_limit.name))
        return true;
    return dg_refuse(match, "the last axis would have %" PRId64 " elements, and %s takes %d",
                     last_size(match, "source"), dg_target_name(target), LONGEST_LAST_AXIS);
}

static bool only_source_fits(dg_match *match)
{
    dg_dim size = last_size(match, "source");
    return is_too_long(last_size(match, "factor")) && dg_dim_is_number(size) && !is_too_long(size);
}

static const dg_guard bitcast_width = {"bitcast", bitcasts_keep_width,
                                       "A Bitcast is between types of the same width."};
static const dg_guard proof = {
    "proof", swaps_are_true,
    "Each swap provably exchanges the operand's last two axes, or the corresponding axes of its "
    "scale. A Reshape does so only if one of the two sizes is 1."};
static const dg_guard scale_follows = {
    "scale-follows", grids_are_swapped_too,
    "A scale or offset of rank 2 or more is swapped too, unless it has a single element."};
static const dg_guard matrices = {"ranks", factors_are_matrices, "Both operands have rank 2."};
static const dg_guard fp8_by_fp4 = {"types", is_fp8_by_fp4,
                                    "x1 is e4m3, x2 is e2m1, and y is float16 or bfloat16."};
static const dg_guard short_enough = {
    "last-axis", source_is_short_enough,
    "On Ascend910B and Ascend910_93, the source's last axis has at most 65535 elements, unless it "
    "is an x2 in FRACTAL_NZ."};
static const dg_guard unavoidable = {NULL, only_source_fits,
                                     "The operand's last axis has more than 65535 elements, and "
                                     "the source's last axis has at most 65535."};

/* ---- The rewrite. The notation cannot negate a flag, nor keep a Bitcast that may be absent. ----
 */

static dg_value *without_swap(dg_edit *edit, const dg_match *match, const struct operand *operand)
{
    dg_value *source = dg_bound(match, operand->source);
    if (!bitcast_of(match, operand))
        return source;

    dg_node_spec bitcast = dg_spec_of(bitcast_of(match, operand));
    bitcast.in[0] = source;
    return dg_edit_add(edit, &bitcast);
}

static void absorb_swaps(dg_edit *edit, const dg_match *match)
{
    const dg_node *node = dg_match_root(match);
    const dg_cann_factor *factor = factor_of(match);
    const int inputs[] = {side_of(match), factor->scale, factor->offset};
    dg_node_spec spec = dg_spec_of(node);

    for (size_t i = 0; i < DG_COUNT(operands); i++) {
        if (dg_bound(match, operands[i].source))
            spec.in[inputs[i]] = without_swap(edit, match, &operands[i]);
    }
    dg_spec_set_attr(&spec, (dg_attr)DG_INT(factor->flag, !dg_attr_int(node, factor->flag)));
    dg_replace_root(edit, match, &spec);
}

/* ---- The passes ---- */

// clang-format off
#define SWAP "swapped = Transpose|TransposeD(source);"
#define TERM_SWAP(t) t "_swapped = Transpose|TransposeD|Reshape(" t "_source, ...);"
/* A factor, and a term that may be swapped or not, from `from` before or after the rewrite. */
#define FACTOR(from) "factor = " from ";"
#define TERM(t, from) t " = " t "_" from ";" t " = " t "_unswapped;"
#define CAST_FACTOR(from) "factor = Bitcast(" from ");" FACTOR(from)
#define CAST_SCALE(from) "scale = Bitcast(scale_" from ");" TERM("scale", from)

#define RULE(input, op, flag, inputs, before, after, ...)                         \
    {.name = (input),                                                             \
     .pattern = SWAP before "y = " op "<" flag "=$flag>(" inputs ", ...)",        \
     .result = after "y = " op "<" flag "=$not_flag>(" inputs ", ...)",           \
     .guards = {__VA_ARGS__, &dg_guard_no_control_edges},                         \
     .rewrite = absorb_swaps}

#define V3_RULE(input, inputs, ...)                                               \
    RULE(input, "QuantBatchMatmulV3", "transpose_" input, inputs,                 \
         CAST_FACTOR("swapped") TERM_SWAP("scale") CAST_SCALE("swapped"),         \
         CAST_FACTOR("source") CAST_SCALE("source"), __VA_ARGS__)
#define V3_RULES(...)                                                             \
    {V3_RULE("x1", "factor, x2, x2_scale, _, _, scale?", __VA_ARGS__),            \
     V3_RULE("x2", "x1, factor, scale", __VA_ARGS__)}

static const dg_rule v3_rules[] = V3_RULES(&bitcast_width, &proof, &scale_follows, &short_enough);
static const dg_rule v3_limit_rules[] =
    V3_RULES(&unavoidable, &bitcast_width, &proof, &scale_follows);

static const dg_rule v4_rules[] = {
    RULE("x2", "QuantBatchMatmulV4", "transpose_x2", "x1, factor, _, _, scale",
         FACTOR("swapped") TERM_SWAP("scale") TERM("scale", "swapped"),
         FACTOR("source") TERM("scale", "source"),
         &fp8_by_fp4, &matrices, &proof, &scale_follows),
};

static const dg_rule weight_rules[] = {
    RULE("x", "WeightQuantBatchMatmulV2", "transpose_x", "factor",
         FACTOR("swapped"), FACTOR("source"), &matrices, &proof),
    RULE("weight", "WeightQuantBatchMatmulV2", "transpose_weight", "x, factor, scale, offset?",
         FACTOR("swapped") TERM_SWAP("scale") TERM("scale", "swapped")
                           TERM_SWAP("offset") TERM("offset", "swapped"),
         FACTOR("source") TERM("scale", "source") TERM("offset", "source"),
         &matrices, &proof, &scale_follows),
};
// clang-format on

#define FAMILY(op, its_rules)                                                                    \
    .cann_stage = "CompatibleInherited", .only_with = &(op), .rules = (its_rules),               \
    .n_rules = DG_COUNT(its_rules), .preconditions = {&dg_guard_target},                         \
    .changed = "The swap, which is the node that exchanges the operand's last two axes, is "     \
               "removed, and the operand's transpose flag is inverted. The swap of a scale or "  \
               "offset of rank 2 or more is removed with it.",                                   \
    .kept = "A swap stays if something else reads it, and a scale of rank 1 is untouched. "      \
            "Results are the same bit for bit.",                                                 \
    .never = "CANN also fuses three cases in which fusing changes the result, and Dougong does " \
             "not: a Transpose of other axes, a Reshape that moves no axis of size 1, and an "   \
             "operand that is swapped without its grid of scales."

const dg_pass dg_pass_quant_matmul_v3_transpose = {
    .name = "QuantBatchMatmulV3TransposeFusionPass",
    .summary = "Turns the transposes before QuantBatchMatmulV3's x1 and x2 into its flags",
    .details = "In rule x1, `scale` is the operator's pertoken_scale. A Bitcast stays, and reads "
               "the source directly.",
    FAMILY(dg_op_quant_batch_matmul_v3, v3_rules),
};

const dg_pass dg_pass_quant_matmul_v3_transpose_limit = {
    .name = "QuantBatchMatmulV3TransposeLimitFusionPass",
    .summary = "Turns a transpose into QuantBatchMatmulV3's flag if its result's last axis is too "
               "long for the chip",
    .details =
        "This pass finds work only if QuantBatchMatmulV3TransposeFusionPass is switched off.",
    FAMILY(dg_op_quant_batch_matmul_v3, v3_limit_rules),
};

const dg_pass dg_pass_quant_matmul_v4_transpose = {
    .name = "QuantBatchMatmulV4TransposeFusionPass",
    .summary = "Turns the transpose before QuantBatchMatmulV4's x2 into its flag",
    .details = "In the pattern, `scale` is the operator's x2_scale.",
    FAMILY(dg_op_quant_batch_matmul_v4, v4_rules),
};

const dg_pass dg_pass_weight_quant_matmul_transpose = {
    .name = "WeightQuantBatchMatmulV2TransposeFusionPass",
    .summary = "Turns the transposes before WeightQuantBatchMatmulV2's x and weight into its flags",
    FAMILY(dg_op_weight_quant_batch_matmul_v2, weight_rules),
};

const dg_pass dg_pass_weight_quant_matmul_transpose_nz = {
    .name = "WeightQuantBatchMatmulV2TransposeNZFusionPass",
    .summary = "Turns the transposes before WeightQuantBatchMatmulV2 into its flags, on Ascend310P",
    FAMILY(dg_op_weight_quant_batch_matmul_v2, weight_rules),
};

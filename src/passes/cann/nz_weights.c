/* Gives constant weights the FRACTAL_NZ format. */
#include "passes/common.h"
#include "passes/passes.h"
#include "target/layout_rules.h"

static bool is_plain_matrix(dg_match *match)
{
    const dg_type *weight = dg_bound_type(match, "w");
    return !dg_format_is_tiled(weight->format) && weight->rank >= 2 && dg_type_count(weight) > 0;
}

static bool target_converts(dg_match *match)
{
    const dg_target *target = dg_match_settings(match)->target;
    dg_type tiled;
    dg_error refusal;

    if (dg_target_tile_weight(target, dg_bound_type(match, "w"), &tiled, &refusal) != DG_OK)
        return dg_refuse(match, "%s", refusal.message);
    return true;
}

/* Otherwise the model would hold the weight twice. */
static bool only_products_read(dg_match *match)
{
    const dg_value *weight = dg_bound(match, "w");

    for (const dg_use *use = weight->uses; use; use = use->next) {
        if (!use->node)
            return dg_refuse(match, "\"%s\" is an output of the graph", weight->name);
        if (!dg_use_takes_nz(use))
            return dg_refuse(match, "node \"%s\" (%s) needs \"%s\" as ND", use->node->name,
                             use->node->op->name, weight->name);
    }
    return true;
}

static const dg_guard plain_matrix = {NULL, is_plain_matrix,
                                      "w is ND, not empty, and of rank 2 or more."};
static const dg_guard converted = {
    "converted", target_converts,
    "The target's aclnnTransMatmulWeight accepts the weight's dtype and rank."};
static const dg_guard only_products = {"only-products", only_products_read,
                                       "Every reader of w accepts FRACTAL_NZ."};

static void tile_weight(dg_edit *edit, const dg_match *match)
{
    dg_value *weight = dg_bound(match, "w");
    dg_edit_replace(edit, weight, dg_edit_to_nz(edit, weight));
}

static const dg_rule rules[] = {{
    .name = "constant-weight",
    .pattern = "y = MatMul|Gemm|BatchMatMulV2(a, #w, c?)",
    .result = "nz = TransData(#w); y = MatMul|Gemm|BatchMatMulV2(a, nz, c?)",
    .guards = {&plain_matrix, &converted, &only_products},
    .rewrite = tile_weight,
}};

const dg_pass dg_pass_nz_weights = {
    .name = "nz-weights",
    .summary = "Stores constant matmul weights in the target's FRACTAL_NZ format",
    .details = "The pass inserts a TransData, which constant folding then computes. The saved "
               "model therefore holds the tiled weight, padded with zeros.",
    .changed = "The initializer's dimensions become the storage shape. Its metadata gives the "
               "format and the logical shape.",
    .kept = "The weight keeps its name and its dtype, and every result is the same bit for bit.",
    .never = "A weight stays ND if it is an input of the graph, or if another node reads it as ND, "
             "as happens with a tied embedding.",
    .preconditions = {&dg_guard_target},
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

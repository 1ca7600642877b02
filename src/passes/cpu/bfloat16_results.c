/* A result that all its readers would round is stored rounded. */
#include "ops/image/conv.h"
#include "passes/cpu/linear.h"
#include "passes/passes.h"

static bool rounds_its_input(const dg_node *node)
{
    if (node->op == &dg_op_fused_conv)
        return dg_conv_is_rounded(node);
    return node->op == &dg_op_linear && dg_attr_int(node, "quantize_a") == DG_ROWS_TO_BFLOAT16;
}

static bool only_rounded_is_read(dg_match *match)
{
    const dg_node *node = dg_match_root(match);
    const dg_value *y = node->outputs[0];

    for (const dg_use *use = y->uses; use; use = use->next) {
        if (!use->node || use->index != 0 || !rounds_its_input(use->node))
            return false;
    }
    return rounds_its_input(node) && node->n_outputs == 1 && y->uses && y->type.dtype == DG_FLOAT32;
}

static const dg_guard rounded_anyway = {
    NULL, only_rounded_is_read,
    "The node multiplies in bfloat16, and so does every reader of its one result."};

/* The readers' results keep their dtype, so nothing beyond them changes. */
static void store_rounded(dg_edit *edit, const dg_match *match)
{
    dg_node *node = dg_match_root(match);
    dg_node_spec spec = dg_spec_of(node);

    dg_spec_set_attr(&spec, (dg_attr)DG_INT("to", DG_BFLOAT16));

    dg_value *rounded = dg_edit_add(edit, &spec);
    while (edit->status == DG_OK && node->outputs[0]->uses)
        dg_edit_set_input(edit, node->outputs[0]->uses->node, 0, rounded);
}

static const dg_rule rules[] = {{
    .name = "store",
    .pattern = "y = Linear|FusedConv(a, b, ...)",
    .result = "y = Linear|FusedConv(a, b, ...)",
    .guards = {&rounded_anyway, &dg_guard_no_control_edges},
    .rewrite = store_rounded,
}};

const dg_pass dg_pass_bfloat16_results = {
    .name = "bfloat16-results",
    .summary = "Stores a result in bfloat16 if all its readers would round it to bfloat16",
    .changed = "The result takes half the memory. It is rounded once, while it is still in the "
               "CPU's cache.",
    .kept = "The results are the same bit for bit.",
    .never =
        "A result stays float32 if it is also used as a residual, or is an output of the graph.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

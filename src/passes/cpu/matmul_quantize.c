/* A DynamicQuantizeLinear that serves one Linear alone. */
#include "passes/cpu/linear.h"
#include "passes/passes.h"

static void quantise_inside(dg_edit *edit, const dg_match *match)
{
    dg_node *linear = dg_match_root(match);

    dg_edit_set_input(edit, linear, DG_PRODUCT_A, dg_bound(match, "x"));
    dg_edit_set_input(edit, linear, DG_PRODUCT_A_SCALE, NULL);
    dg_edit_set_input(edit, linear, DG_PRODUCT_A_ZERO_POINT, NULL);
    dg_edit_set_attr(edit, linear, (dg_attr)DG_INT("quantize_a", DG_ROWS_AS_TENSOR));
}

static bool codes_are_only_rows(dg_match *match)
{
    return dg_has_one_use(dg_bound(match, "a")) && dg_has_one_use(dg_bound(match, "scale")) &&
           dg_has_one_use(dg_bound(match, "zero"));
}

static const dg_guard only_rows = {
    NULL, codes_are_only_rows,
    "The DynamicQuantizeLinear is read only as the matmul's left operand."};

static const dg_rule rules[] = {{
    .name = "dynamic",
    .pattern = "a = DynamicQuantizeLinear(x); scale = DynamicQuantizeLinear(x).1;"
               "zero = DynamicQuantizeLinear(x).2; y = Linear(a, b, _, _, _, _, scale, zero, ...)",
    .result = "y = Linear(x, b, ...)",
    .guards = {&only_rows, &dg_guard_no_control_edges},
    .rewrite = quantise_inside,
}};

const dg_pass dg_pass_matmul_quantize = {
    .name = "matmul-quantize",
    .summary = "Lets an 8-bit integer matmul quantise its own input",
    .changed = "Each thread quantises rows when it needs them, so the whole quantised input is "
               "never stored.",
    .kept = "The results are the same bit for bit.",
    .never = "A DynamicQuantizeLinear that has other readers is not fused.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

/* Moves the quantisation of routed rows into the routing. */
#include "passes/common.h"
#include "passes/passes.h"

enum { EXPANDED_X, ROW_IDX, GROUP_LIST, EXPANDED_SCALE, N_OUTPUTS };
enum { QUANTISED_BY_ROW = 1 }; /* MoeInitRoutingV3's quant_mode */

static bool gives_int8(dg_match *match)
{
    return dg_bound_type(match, "y")->dtype == DG_INT8;
}

static bool rows_are_private(dg_match *match)
{
    const dg_value *unit_scales = dg_output(dg_bound_node(match, "rows"), EXPANDED_SCALE);

    return dg_require_private(match, dg_bound(match, "rows")) &&
           (!unit_scales || dg_require_private(match, unit_scales));
}

static const dg_guard int8 = {NULL, gives_int8, "The rows are quantised to int8."};
static const dg_guard private_rows = {"private-rows", rows_are_private,
                                      "Nothing else reads the routed rows, or their scales."};

static void fuse(dg_edit *edit, const dg_match *match)
{
    const dg_node *quantiser = dg_match_root(match);
    dg_node *routing = dg_bound_node(match, "rows");
    dg_node_spec spec = dg_spec_of(routing);

    dg_spec_set_attr(&spec, (dg_attr)DG_INT("quant_mode", QUANTISED_BY_ROW));
    spec.n_outputs = N_OUTPUTS;
    edit->cursor = routing; /* the order may be read before the rows are */
    const dg_node *fused = dg_edit_add_node(edit, &spec);

    dg_edit_replace(edit, quantiser->outputs[0], dg_output(fused, EXPANDED_X));
    dg_edit_replace(edit, quantiser->outputs[1], dg_output(fused, EXPANDED_SCALE));
    for (int i = ROW_IDX; i <= GROUP_LIST && i < routing->n_outputs; i++)
        dg_edit_replace(edit, routing->outputs[i], dg_output(fused, i));
}

static const dg_rule rules[] = {{
    .name = "quantise-first",
    .pattern = "rows = MoeInitRoutingV3(x, experts); y = DynamicQuant(rows)",
    .result = "y = MoeInitRoutingV3(x, experts)",
    .guards = {&int8, &private_rows, &dg_guard_no_control_edges},
    .rewrite = fuse,
}};

const dg_pass dg_pass_quantize_in_routing = {
    .name = "quantize-in-routing",
    .summary = "Quantises each token once, before routing copies it for its experts",
    .changed =
        "The routing node's quant_mode becomes 1, and that node also gives the rows' scales.",
    .kept = "Every result is the same bit for bit.",
    .never = "Quantisation with smoothing scales is not fused, since they depend on the expert. "
             "Neither is quantisation to any type but int8.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

/* The elementwise nodes after a convolution become its steps. */
#include "ops/image/conv.h"
#include "passes/cpu/chain.h"
#include "passes/passes.h"

static void absorb_steps(dg_edit *edit, const dg_match *match)
{
    dg_node_spec spec = dg_spec_of(dg_match_root(match));

    dg_absorb_steps(edit, match, &spec, DG_CONV_EPILOGUE_PORTS);
}

static const dg_rule rules[] = {{
    .name = "steps",
    .pattern = "y = FusedConv(x, w, bias?)",
    .result = "y = FusedConv(x, w, bias?, ...)",
    .guards = {&dg_guard_steps_follow, &dg_guard_no_control_edges, &dg_guard_steps_fit,
               &dg_guard_steps_are_private},
    .rewrite = absorb_steps,
}};

const dg_pass dg_pass_conv_epilogue = {
    .name = "conv-epilogue",
    .summary = "Fuses the elementwise nodes that follow a convolution into it",
    .details = "The pass fuses the longest chain that it can. The chain may hold activations, a "
               "residual, and arithmetic with scalars or per-channel values, in any order. A value "
               "may be read twice within the chain.",
    .changed = "FusedConv lists the fused nodes in its attribute `steps`, and applies them to each "
               "tile of the result while it is in the CPU's cache.",
    .kept = "Their order.",
    .never = "Nothing is fused into a convolution whose result has other readers, or that "
             "channels-last has not lowered. An operand that broadcasts in any other way than per "
             "channel is not fused.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

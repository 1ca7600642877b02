/* A decoder transposes each step's keys and values only to append them to its cache. */
#include "passes/common.h"
#include "passes/passes.h"

static void fuse(dg_edit *edit, const dg_match *match)
{
    dg_perm perm = dg_perm_of_transpose(dg_bound_node(match, "added"));

    dg_replace_root(edit, match,
                    &(dg_node_spec){&dg_op_fused_concat,
                                    {dg_bound(match, "past"), dg_bound(match, "x")},
                                    {*dg_get_attr(dg_match_root(match), "axis"),
                                     DG_INTS("perm", perm.at, perm.rank)}});
}

static const dg_rule rules[] = {
    {
        .name = "transposed-part",
        .pattern = "added = Transpose(x); present = Concat(past, added)",
        .result = "present = FusedConcat(past, x)",
        .guards = {&dg_guard_float32, &dg_guard_known_rank, &dg_guard_sole_reader,
                   &dg_guard_no_control_edges},
        .rewrite = fuse,
    },
};

const dg_pass dg_pass_cache_append = {
    .name = "cache-append",
    .summary = "Transposes new keys and values directly into the KV cache",
    .changed = "The new keys and values are copied once instead of twice.",
    .kept = "Results are the same bit for bit.",
    .rules = rules,
    .n_rules = DG_COUNT(rules),
};

/* The elementwise nodes that no other fusion has taken. */
#include "passes/cpu/chain.h"
#include "passes/passes.h"

#include <string.h>

static void fuse_from(dg_pass_run *run, dg_node *head)
{
    dg_edit *edit = run->edit;
    dg_gathered gathered = dg_gather_chain(head);
    bool is_long_fold = gathered.chain.n_steps > 1 && head->op != &dg_op_fused_elementwise;

    if (gathered.n_nodes < 2 && !is_long_fold) {
        if (gathered.last && gathered.guard)
            dg_pass_refuse(run, head, gathered.guard, "%s", gathered.reason.text);
        return;
    }
    if (!dg_pass_begin_rewrite(run, head, "chain"))
        return;

    /* It has the first node's name, since only that one's operands can fail to broadcast. */
    dg_node_spec spec = {&dg_op_fused_elementwise, .attrs = {DG_STEPS("steps", &gathered.chain)},
                         .name = head->name};
    memcpy(spec.in, gathered.inputs, sizeof gathered.inputs);
    dg_replace_chain(edit, gathered.last, &spec);
}

static void fuse_chains(dg_pass_run *run)
{
    for (dg_node *node = run->edit->graph->first; node && run->edit->status == DG_OK;
         node = node->next) {
        if (!node->removed && dg_has_steps(node->op))
            fuse_from(run, node);
    }
}

const dg_pass dg_pass_elementwise = {
    .name = "elementwise",
    .summary = "Fuses a chain of elementwise nodes into one",
    .details = "A chain has up to 16 steps and 12 inputs, of any ordinary dtypes: arithmetic, "
               "functions, comparisons, Where and Cast. Its steps all have one shape, to which its "
               "inputs broadcast. A value may be read twice within it.",
    .changed =
        "FusedElementwise lists them in its attribute `steps`. It takes them all on one block "
        "of elements before the next, so what lies between them never leaves the cache.",
    .kept = "The results, bit for bit, but for the sign of a zero that meets a bound of zero.",
    .never = "A value that is also read outside the chain, an operand that may enlarge the shape, "
             "and a node that a control edge orders. Arithmetic on sizes, which inference follows, "
             "and an integer division that may be by zero.",
    .run = fuse_chains,
};

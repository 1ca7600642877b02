/* The elementwise nodes that no other fusion has taken. */
#include "ops/reduce/reduce.h"
#include "passes/cpu/chain.h"
#include "passes/passes.h"

#include <string.h>

/* It has the first node's name, since only that one's operands can fail to broadcast. */
static dg_node_spec spec_of_chain(const dg_op_def *op, const dg_gathered *gathered,
                                  const dg_node *head)
{
    dg_node_spec spec = {op, .attrs = {DG_STEPS("steps", &gathered->chain)}, .name = head->name};

    memcpy(spec.in, gathered->inputs, sizeof gathered->inputs);
    return spec;
}

static void fuse_from(dg_pass_run *run, dg_node *head)
{
    dg_gathered gathered = dg_gather_chain(head);
    bool is_long_fold = gathered.chain.n_steps > 1 && head->op != &dg_op_fused_elementwise;

    if (gathered.n_nodes < 2 && !is_long_fold) {
        if (gathered.last && gathered.guard)
            dg_pass_refuse(run, head, gathered.guard, "%s", gathered.reason.text);
        return;
    }
    if (!dg_pass_begin_rewrite(run, head, "chain"))
        return;

    dg_node_spec spec = spec_of_chain(&dg_op_fused_elementwise, &gathered, head);
    dg_replace_chain(run->edit, gathered.last, &spec);
}

/* ---- A closing reduction ---- */

/* A bit for each axis that it reduces; 0 unless those are known, and neighbours. */
static unsigned neighbouring_axes(const dg_node *reduction)
{
    const dg_value *list = dg_input(reduction, 1);
    int rank = dg_input(reduction, 0)->type.rank;
    unsigned axes = 0;

    if (reduction->op == &dg_op_global_average_pool)
        return rank > 2 ? (1U << rank) - (1U << 2) : 0;
    if (rank < 1 || (list && !dg_ints_are_numbers(&list->ints)))
        return 0;
    for (int i = 0; list && i < list->ints.count; i++)
        axes |= 1U << dg_wrap_axis(list->ints.at[i], rank);
    if (axes == 0)
        return dg_attr_int(reduction, "noop_with_empty_axes") ? 0 : (1U << rank) - 1;
    return (axes + (axes & -axes)) & axes ? 0 : axes;
}

static void close_chain(dg_pass_run *run, dg_node *reduction)
{
    const dg_value *terms = dg_input(reduction, 0);
    if (terms->type.dtype != DG_FLOAT32 || !terms->producer || !dg_has_one_use(terms) ||
        dg_has_control_edges(reduction))
        return;

    unsigned axes = neighbouring_axes(reduction);
    dg_gathered gathered = dg_gather_chain(terms->producer);
    if (!axes || !gathered.last || !dg_pass_begin_rewrite(run, reduction, "reduction"))
        return;

    bool is_pool = reduction->op == &dg_op_global_average_pool;
    dg_node_spec spec = spec_of_chain(&dg_op_fused_reduce, &gathered, terms->producer);
    dg_spec_set_attr(&spec, (dg_attr)DG_STRING(
                                "reduction", (is_pool ? &dg_op_reduce_mean : reduction->op)->name));
    dg_spec_set_attr(&spec, (dg_attr)DG_INT("first_axis", __builtin_ctz(axes)));
    dg_spec_set_attr(&spec, (dg_attr)DG_INT("last_axis", 31 - __builtin_clz(axes)));
    if (!is_pool)
        dg_spec_set_attr(&spec, *dg_get_attr(reduction, "keepdims"));
    dg_replace_chain(run->edit, reduction, &spec);
}

/* By the time that a reduction is reached, all that comes before it has been fused. */
static void fuse_chains(dg_pass_run *run)
{
    for (dg_node *node = run->edit->graph->first; node && run->edit->status == DG_OK;
         node = node->next) {
        if (node->removed)
            continue;
        if (dg_has_steps(node->op))
            fuse_from(run, node);
        else if (dg_closing_reduction(node->op->name) == node->op ||
                 node->op == &dg_op_global_average_pool)
            close_chain(run, node);
    }
}

const dg_pass dg_pass_elementwise = {
    .name = "elementwise",
    .summary = "Fuses a chain of elementwise nodes, and a reduction that ends it, into one node",
    .details = "A chain has up to 16 steps and 12 inputs, which may be floats, integers or bools. "
               "A step is arithmetic, a function, a comparison, Where, Cast, or an 8-bit "
               "QuantizeLinear or DequantizeLinear with one constant scale. All steps have the "
               "same shape, and the inputs broadcast to it. A value may be read twice within the "
               "chain. A float32 chain may end with a GlobalAveragePool, or with a ReduceSum, "
               "ReduceMean, ReduceMax, ReduceMin, ReduceL1 or ReduceSumSquare over adjacent axes.",
    .changed = "FusedElementwise or FusedReduce lists the steps in its attribute `steps`. It "
               "applies all of them to one block of elements before it starts the next, so "
               "intermediate results never leave the CPU's cache.",
    .kept = "The results are the same bit for bit, except that the sign of a zero may differ where "
            "it is clamped to a bound of zero.",
    .never =
        "A chain ends at a value that is also read outside it, at an operand that may enlarge the "
        "shape, and at a node with a control edge. Arithmetic on sizes is not fused, because shape "
        "inference must follow it. Neither is an integer division whose divisor may be zero.",
    .run = fuse_chains,
};

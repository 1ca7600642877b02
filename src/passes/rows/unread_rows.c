/* The two passes that leave rows out: one where no output can tell, and one on request. */
#include "graph/model.h"
#include "graph/transaction.h"
#include "passes/passes.h"
#include "passes/rows/plan.h"

static bool may_skip_padding(const dg_graph *graph)
{
    return !graph->is_subgraph && !graph->model->ranks;
}

/* ---- Refusals ---- */

static bool option_would_help(const dg_rows_plan *exact)
{
    dg_rows_plan plan = {exact->edit, .skips_padding = true};
    bool helps = !exact->skips_padding && exact->n_selections > 0 &&
                 may_skip_padding(exact->edit->graph) && dg_plan_rows(&plan) &&
                 dg_count_kept_products(&plan) > dg_count_kept_products(exact);

    dg_arena_free(&plan.arena);
    return helps;
}

struct explainer {
    dg_pass_run *run;
    const dg_rows_plan *plan;
    bool *has_padding; /* by id: it is computed from an attention's padded rows, which a mask hid */
    const char *hint;
};

static bool reads_padding(const struct explainer *explainer, const dg_node *node)
{
    for (int i = 0; i < node->n_inputs; i++) {
        if (dg_input(node, i) && explainer->has_padding[dg_input(node, i)->id])
            return true;
    }
    return false;
}

static void explain_node(const struct explainer *explainer, const dg_node_rows *step)
{
    const dg_node *node = step->node;
    const dg_selection *source =
        dg_rows_of_value(explainer->plan, node->outputs[0])->source.selection;
    bool has_padding = step->hides_keys || reads_padding(explainer, node);

    if (step->role != DG_COMPUTES_ALL)
        return;
    if (step->picks_in_vain)
        dg_pass_refuse(explainer->run, node, "saves-a-product",
                       "all rows of the products before it are needed elsewhere");
    else if (step->is_masked && !step->hides_keys)
        dg_pass_refuse(explainer->run, node, "own-tokens",
                       "its keys and masks are not known to be for the same sequences, of several "
                       "tokens, as its queries");
    else if (has_padding && step->is_untame)
        dg_pass_refuse(explainer->run, node, "stays-finite",
                       "%s might give NaN in a padded row, which no mask would hide%s",
                       node->op->name, explainer->hint);
    else if (has_padding && !source && !step->could_read_some)
        dg_pass_refuse(explainer->run, node, "row-by-row",
                       "%s is not known to work row by row, so it needs the padded rows%s",
                       node->op->name, explainer->hint);
    for (int i = 0; i < node->n_outputs && !step->could_read_some; i++)
        explainer->has_padding[node->outputs[i]->id] = has_padding && source;
}

static void explain_output(const struct explainer *explainer, const dg_value *y, const char *name)
{
    if (!explainer->has_padding[y->id])
        return;
    if (!dg_rows_of_value(explainer->plan, y)->is_padded)
        dg_pass_refuse(explainer->run, y->producer, "own-tokens",
                       "the rows of the output \"%s\" are not known to be the masks' tokens", name);
    else if (!explainer->plan->skips_padding)
        dg_pass_refuse(explainer->run, y->producer, "padding-unread",
                       "the output \"%s\" shows the padded rows%s", name, explainer->hint);
}

static void explain(dg_pass_run *run, const dg_rows_plan *plan, dg_arena *arena)
{
    const dg_graph *graph = run->edit->graph;
    struct explainer explainer = {
        run, plan, dg_arena_alloc(arena, (size_t)plan->n_values, sizeof(bool)),
        option_would_help(plan) ? "; skip_padding=1 would leave them out" : ""};
    bool has_mask = false;

    if (!dg_edit_require_memory(run->edit, explainer.has_padding))
        return;
    for (int i = 0; i < plan->n_nodes; i++) {
        explain_node(&explainer, &plan->nodes[i]);
        has_mask |= plan->nodes[i].is_masked;
    }
    if (plan->skips_padding && !has_mask)
        dg_pass_refuse(run, NULL, "masked-attention",
                       "no fused attention has a mask that is made from an input");
    for (int i = 0; i < graph->n_outputs; i++)
        explain_output(&explainer, graph->outputs[i].use.value, graph->outputs[i].name);
}

/* ---- The passes ---- */

/* Each selection counts as one rewrite. False if there is none. */
static bool begin_rewrites(dg_pass_run *run, dg_rows_plan *plan)
{
    bool any = false, all = true;

    for (dg_selection *s = plan->selections; s < plan->selections + plan->n_selections; s++) {
        if (!s->is_used)
            continue;
        s->is_used = dg_pass_begin_rewrite(run, s->node, s->is_pick ? "picked" : "padding");
        any |= s->is_used;
        all &= s->is_used;
    }
    if (!all)
        dg_find_needed_rows(plan);
    return any;
}

static void leave_rows_out(dg_pass_run *run, bool skips_padding)
{
    dg_rows_plan plan = {run->edit, skips_padding};

    if (dg_plan_rows(&plan)) {
        explain(run, &plan, &plan.arena);
        if ((!skips_padding || dg_count_kept_products(&plan) > 0) && begin_rewrites(run, &plan))
            dg_rewrite_rows(&plan);
    }
    dg_arena_free(&plan.arena);
}

static void leave_unread_rows_out(dg_pass_run *run)
{
    for (const dg_node *node = run->edit->graph->first; node; node = node->next) {
        if (node->op == &dg_op_kept_rows) /* skip-padding has done all this too */
            return;
    }
    leave_rows_out(run, false);
}

const dg_pass dg_pass_unread_rows = {
    .name = "unread-rows",
    .summary = "Computes only the rows (tokens) that can affect an output",
    .details =
        "The pass finds two kinds of unneeded rows. First, if a Gather or Slice picks a few fixed "
        "positions, the nodes before it need only those rows, back to the queries of the last "
        "attention. Second, padded rows may be unneeded throughout. A row is needed if a mask "
        "shows its key to some query, if a Mul, Where or MatMul gives it a weight other than zero, "
        "or if it is gathered. The operators' sharding rules tell which nodes work row by row.",
    .changed = "Each run reads its masks and lists the rows to keep. Those rows are packed "
               "together, and attention processes each sequence at its own length.",
    .kept = "Every output keeps its values. A key counts as masked only if the mask adds less than "
            "-5e8 to its score. A sequence is computed in full if a needed query sees no key, or "
            "if a padded row starts out with a NaN or a magnitude above 1024.",
    .never = "Padded rows are still computed if they appear in an output, or if they share a scale "
             "with other rows, as in DynamicQuantizeLinear. Rows are also kept if dropping them "
             "would save no matmul any work.",
    .run = leave_unread_rows_out,
};

static void skip_padding(dg_pass_run *run)
{
    const dg_graph *graph = run->edit->graph;

    if (may_skip_padding(graph))
        leave_rows_out(run, true);
    else if (!graph->is_subgraph)
        dg_pass_refuse(run, NULL, "one-process", "the ranks of a mesh exchange whole tensors");
}

static bool is_wanted(const dg_settings *settings, const dg_graph *graph)
{
    (void)graph;
    return settings->skips_padding;
}

const dg_pass dg_pass_skip_padding = {
    .name = "skip-padding",
    .summary =
        "On request, skips the rows that the attention mask hides, and outputs zeros for them",
    .details = "This pass changes results, so it runs only if the option `skip_padding` is 1. It "
               "does everything that unread-rows does, and also assumes that the caller does not "
               "read an output's padded rows.",
    .changed = "An output with one row per token is zero for each token that the masks hide from "
               "every query. A key counts as masked if the mask adds -8192 or less to its score. A "
               "NaN in a padded row no longer propagates. DynamicQuantizeLinear computes its scale "
               "from the kept rows only.",
    .kept =
        "The other rows are still computed, and so is whatever is pooled or selected from them.",
    .never = "The pass does not apply inside subgraphs, or to sessions on a mesh.",
    .loss_is_wanted = is_wanted,
    .is_an_option = true,
    .run = skip_padding,
};

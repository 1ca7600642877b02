#include "graph/transaction.h"
#include "ops/attention/packed.h"
#include "passes/rows/planner.h"

/* ---- Nodes ---- */

/* One scale serves all rows, and skip_padding lets the kept ones decide it. */
static bool shares_a_scale(const dg_rows_plan *plan, const dg_node *node)
{
    return plan->skips_padding && node->op == &dg_op_dynamic_quantize_linear;
}

/* Leaves the axes of all operands in the plan's. */
static bool follow(dg_rows_plan *plan, const dg_node *node, int operand, dg_row_set rows)
{
    if (shares_a_scale(plan, node)) {
        for (int i = 0; i < dg_count_operands(node); i++)
            plan->axes[i] = i <= node->n_inputs ? rows.axes : DG_NO_ROWS;
        return true;
    }
    plan->axes[operand] = rows.axes;
    return dg_follow_rows(plan->edit, node, rows.selection->tokens, operand, plan->axes);
}

static bool has_fed_mask(const dg_rows_plan *plan, const dg_node *attention)
{
    for (int i = DG_FUSED_MASK; i < attention->n_inputs; i++) {
        if (dg_input(attention, i) && dg_rows_of_value(plan, dg_input(attention, i))->feeds)
            return true;
    }
    return false;
}

/* ---- Forwards ---- */

/* The kept rows that the node's outputs follow, with their axes in the plan's; or NULL. */
static dg_selection *find_source(dg_rows_plan *plan, dg_node_rows *step)
{
    dg_node *node = step->node;
    dg_attention_rows rows;

    step->is_masked = node->op == &dg_op_fused_attention && has_fed_mask(plan, node);
    if (dg_find_attention_rows(node, &rows, plan->axes)) {
        dg_selection *kept = dg_select_rows(plan, (dg_selection){rows.queries, .node = node});
        step->has_as_many_keys = rows.has_as_many_keys;
        step->hides_keys = kept && rows.has_as_many_keys && step->is_masked;
        if (step->hides_keys)
            kept->is_used = true;
        return kept;
    }
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value *input = dg_input(node, i);
        dg_row_set source = input ? dg_rows_of_value(plan, input)->source : (dg_row_set){0};
        if (source.selection)
            return follow(plan, node, i, source) ? source.selection : NULL;
    }
    return NULL;
}

/* A decoder's sequences may be as long as its encoder's, and then share their kept rows. But they
 * do not share their padding. Cross-attention is known by keys that come from other feeds. */
static bool is_padded(const dg_rows_plan *plan, const dg_node_rows *step, const dg_selection *kept)
{
    const dg_node *node = step->node;

    if (node->op == &dg_op_fused_attention) {
        const dg_value_rows *q = dg_rows_of_value(plan, dg_input(node, DG_FUSED_Q));
        const dg_value_rows *k = dg_rows_of_value(plan, dg_input(node, DG_FUSED_K));
        return step->has_as_many_keys && q->feeds == k->feeds ? step->hides_keys : q->is_padded;
    }
    for (int i = 0; i < node->n_inputs; i++) {
        const dg_value_rows *x =
            dg_input(node, i) ? dg_rows_of_value(plan, dg_input(node, i)) : NULL;
        if (x && x->source.selection == kept && !x->is_padded)
            return false;
    }
    return true;
}

static void visit_forwards(dg_rows_plan *plan, dg_node_rows *step)
{
    const dg_node *node = step->node;
    dg_value_rows result = {.follows_attention = node->op == &dg_op_fused_attention};
    dg_selection *source = find_source(plan, step);

    for (int i = 0; node->op != &dg_op_shape && i < node->n_inputs; i++) {
        const dg_value *input = dg_input(node, i);
        result.feeds |= input ? dg_rows_of_value(plan, input)->feeds : 0;
        result.follows_attention |= input && dg_rows_of_value(plan, input)->follows_attention;
    }
    for (int i = 0; i < node->n_outputs; i++) {
        dg_row_axes axes = plan->axes[node->n_inputs + i];
        result.source = (dg_row_set){dg_has_rows(axes) ? source : NULL, axes};
        result.is_padded = result.source.selection && is_padded(plan, step, source);
        *dg_rows_of_value(plan, node->outputs[i]) = result;
    }
}

/* ---- Backwards ---- */

/* What the node's outputs must have together, and one output that needs it. */
static dg_selection *needed_of(const dg_rows_plan *plan, const dg_node *node, int *output)
{
    dg_selection *all = NULL;

    for (int i = 0; i < (shares_a_scale(plan, node) ? 1 : node->n_outputs); i++) {
        dg_selection *one = dg_rows_of_value(plan, node->outputs[i])->needed.selection;
        if (!node->outputs[i]->uses)
            continue;
        all = all && one ? dg_join_selections(all, one) : one;
        *output = i;
        if (!all)
            return NULL;
    }
    return shares_a_scale(plan, node) ? dg_used_kept_rows(all) : all;
}

static bool outputs_agree(const dg_rows_plan *plan, const dg_node *node)
{
    for (int i = 0; i < node->n_outputs; i++) {
        dg_row_set needed = dg_rows_of_value(plan, node->outputs[i])->needed;
        if (needed.selection && !dg_same_axes(needed.axes, plan->axes[node->n_inputs + i]))
            return false;
    }
    return true;
}

static void take_rows(const dg_rows_plan *plan, dg_node_rows *step, dg_selection *selection)
{
    step->role = DG_COMPUTES_SOME;
    selection->n_products += dg_is_product(step->node);
    for (int i = 0; i < dg_count_operands(step->node); i++)
        step->operands[i] =
            (dg_row_set){dg_has_rows(plan->axes[i]) ? selection : NULL, plan->axes[i]};
}

static void plan_attention(dg_rows_plan *plan, dg_node_rows *step, dg_selection *selection)
{
    const dg_node *node = step->node;
    dg_selection *keys = step->shown;
    dg_attention_rows rows;

    if (!dg_find_attention_rows(node, &rows, plan->axes) ||
        !dg_same_tokens(rows.queries, selection->tokens) || !outputs_agree(plan, node))
        return;

    /* Masks that MarkKeys does not read could leave a padded query with NaN. */
    step->is_untame =
        !keys && !selection->is_pick && !plan->skips_padding && node->n_inputs > DG_FUSED_MASK;
    if (step->is_untame)
        return;
    take_rows(plan, step, selection);
    step->operands[DG_FUSED_K].selection = step->operands[DG_FUSED_V].selection = keys;
}

static void plan_computing(dg_rows_plan *plan, dg_node_rows *step)
{
    const dg_node *node = step->node;
    int output = 0;
    dg_selection *selection = needed_of(plan, node, &output);
    dg_row_set rows = {selection, dg_rows_of_value(plan, node->outputs[output])->needed.axes};

    if (selection && node->op == &dg_op_fused_attention) {
        plan_attention(plan, step, selection);
    } else if (selection && follow(plan, node, node->n_inputs + output, rows) &&
               outputs_agree(plan, node)) {
        step->is_untame = !selection->is_pick && !plan->skips_padding && !dg_is_tame(node);
        if (!step->is_untame)
            take_rows(plan, step, selection);
    }
}

/* ---- The walks ---- */

static void visit_backwards(dg_rows_plan *plan, dg_node_rows *step)
{
    const dg_node *node = step->node;
    bool decides = false, enters_kept = false;

    step->role = DG_COMPUTES_ALL;
    if (step->hides_keys)
        step->shown = dg_used_kept_rows(dg_rows_of_value(plan, node->outputs[0])->source.selection);
    for (int i = DG_FUSED_MASK; step->shown && i < node->n_inputs; i++)
        dg_let_decide(plan, dg_input(node, i));
    for (int i = 0; i < dg_count_operands(node); i++)
        step->operands[i] = (dg_row_set){0};
    for (int i = 0; i < node->n_outputs; i++) {
        decides |= dg_rows_of_value(plan, node->outputs[i])->decides;
        enters_kept |= dg_rows_of_value(plan, node->outputs[i])->enters_kept;
    }

    if (!decides && !dg_has_control_edges(node))
        plan_computing(plan, step);
    /* Its padded rows are looked at before any is left out. */
    decides |= step->role == DG_COMPUTES_ALL && enters_kept;
    if (!decides && !dg_has_control_edges(node) && step->role == DG_COMPUTES_ALL)
        dg_plan_reading(plan, step);

    for (int i = 0; i < node->n_outputs; i++)
        dg_rows_of_value(plan, node->outputs[i])->needed = step->operands[node->n_inputs + i];
    for (int i = 0; i < node->n_inputs; i++) {
        if (decides)
            dg_let_decide(plan, dg_input(node, i));
        else if (dg_input(node, i))
            dg_need_rows(plan, dg_input(node, i), step->operands[i]);
    }
}

void dg_find_needed_rows(dg_rows_plan *plan)
{
    const dg_graph *graph = plan->edit->graph;

    for (dg_value_rows *value = plan->values; value < plan->values + plan->n_values; value++)
        *value = (dg_value_rows){value->feeds, value->follows_attention, value->source,
                                 value->is_padded};
    for (dg_selection *s = plan->selections; s < plan->selections + plan->n_selections; s++) {
        s->n_products = 0;
        if (s->is_used)
            dg_need_sizes(plan, s);
    }
    for (int i = 0; i < graph->n_outputs; i++) {
        const dg_value *output = graph->outputs[i].use.value;
        dg_row_set source = dg_rows_of_value(plan, output)->source;
        bool may_be_zero = plan->skips_padding && dg_rows_of_value(plan, output)->is_padded;
        source.selection = may_be_zero ? dg_used_kept_rows(source.selection) : NULL;
        dg_need_rows(plan, output, source);
    }
    for (int i = plan->n_nodes - 1; i >= 0; i--)
        visit_backwards(plan, &plan->nodes[i]);
}

/* Whether there was one. A pick is worth it too if it lets the padding be left out. */
static bool drop_idle_selections(dg_rows_plan *plan)
{
    bool has_dropped = false;

    for (dg_selection *s = plan->selections; s < plan->selections + plan->n_selections; s++) {
        if (s->is_used && s->n_products == 0 && !(s->kept && s->kept->n_products > 0)) {
            s->is_used = false;
            has_dropped = true;
        }
    }
    return has_dropped;
}

static bool allocate(dg_rows_plan *plan)
{
    const dg_graph *graph = plan->edit->graph;
    dg_arena *arena = &plan->arena;
    size_t most_operands = 0;

    plan->n_values = graph->n_values;
    plan->values = dg_arena_alloc(arena, (size_t)graph->n_values, sizeof *plan->values);
    plan->nodes = dg_arena_alloc(arena, (size_t)dg_count_nodes(graph), sizeof *plan->nodes);
    for (dg_node *node = graph->first; plan->nodes && node; node = node->next) {
        size_t count = (size_t)node->n_inputs + (size_t)node->n_outputs;
        dg_row_set *operands = dg_arena_alloc(arena, count, sizeof *operands);
        if (!operands)
            return false;
        plan->nodes[plan->n_nodes++] = (dg_node_rows){node, operands};
        most_operands = count > most_operands ? count : most_operands;
    }
    plan->axes = dg_arena_alloc(arena, most_operands, sizeof *plan->axes);
    return plan->values && plan->nodes && plan->axes;
}

bool dg_plan_rows(dg_rows_plan *plan)
{
    const dg_graph *graph = plan->edit->graph;

    if (!dg_edit_require_memory(plan->edit, allocate(plan)))
        return false;
    for (int i = 0; i < graph->n_inputs; i++)
        dg_rows_of_value(plan, graph->inputs[i].value)->feeds = UINT64_C(1) << i % 64;
    for (int i = 0; i < plan->n_nodes; i++)
        visit_forwards(plan, &plan->nodes[i]);
    do
        dg_find_needed_rows(plan);
    while (drop_idle_selections(plan));
    return plan->edit->status == DG_OK;
}

int dg_count_kept_products(const dg_rows_plan *plan)
{
    int count = 0;

    for (int i = 0; i < plan->n_selections; i++)
        count += plan->selections[i].is_pick ? 0 : plan->selections[i].n_products;
    return count;
}

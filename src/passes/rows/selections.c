/* Selections of rows, and which of them each value must have. */
#include "passes/rows/planner.h"

static bool offers_size(dg_value *value, dg_dim size, dg_size_source *source)
{
    for (int axis = 0; axis < value->type.rank; axis++) {
        if (value->type.dims[axis] == size) {
            *source = (dg_size_source){value, axis};
            return true;
        }
    }
    return false;
}

/* The first value that has it, which is nearly always an input. */
static dg_size_source find_size(const dg_graph *graph, dg_dim size)
{
    dg_size_source source = {0};
    bool is_found = dg_dim_is_number(size);

    for (int i = 0; !is_found && i < graph->n_inputs; i++)
        is_found = offers_size(graph->inputs[i].value, size, &source);
    for (const dg_node *node = graph->first; !is_found && node; node = node->next) {
        for (int i = 0; !is_found && i < node->n_outputs; i++)
            is_found = offers_size(node->outputs[i], size, &source);
    }
    return source;
}

static dg_selection *find_selection(dg_rows_plan *plan, const dg_selection *like)
{
    for (dg_selection *s = plan->selections; s < plan->selections + plan->n_selections; s++) {
        if (dg_same_tokens(s->tokens, like->tokens) && s->is_pick == like->is_pick &&
            s->bounds[0] == like->bounds[0] && s->bounds[1] == like->bounds[1])
            return s;
    }
    return NULL;
}

dg_selection *dg_select_rows(dg_rows_plan *plan, dg_selection wanted)
{
    dg_selection *found = find_selection(plan, &wanted);

    if (found || plan->n_selections == DG_MAX_SELECTIONS || wanted.tokens.length == 1 ||
        !dg_same_tokens(wanted.tokens, wanted.tokens))
        return found;
    found = &plan->selections[plan->n_selections++];
    *found = wanted;
    found->sizes[0] = find_size(plan->edit->graph, wanted.tokens.batch);
    found->sizes[1] = find_size(plan->edit->graph, wanted.tokens.length);
    found->kept = find_selection(plan, &(dg_selection){wanted.tokens});
    return found;
}

dg_selection *dg_used_kept_rows(const dg_selection *selection)
{
    return selection && selection->kept && selection->kept->is_used ? selection->kept : NULL;
}

dg_selection *dg_join_selections(dg_selection *a, dg_selection *b)
{
    if (a == b)
        return a;
    return dg_used_kept_rows(a) == dg_used_kept_rows(b) ? dg_used_kept_rows(a) : NULL;
}

void dg_need_rows(const dg_rows_plan *plan, const dg_value *value, dg_row_set rows)
{
    dg_value_rows *notes = dg_rows_of_value(plan, value);

    if (!rows.selection || !value->producer || !dg_has_all_rows(rows.selection->tokens, rows.axes))
        notes->is_whole = true;
    notes->enters_kept |= rows.selection && !rows.selection->is_pick;
    if (notes->needed.selection && !notes->is_whole) {
        rows.selection = dg_join_selections(rows.selection, notes->needed.selection);
        notes->is_whole = !rows.selection || !dg_same_axes(rows.axes, notes->needed.axes);
    }
    notes->needed = notes->is_whole ? (dg_row_set){0} : rows;
}

void dg_let_decide(const dg_rows_plan *plan, const dg_value *value)
{
    if (value) {
        dg_need_rows(plan, value, (dg_row_set){0});
        dg_rows_of_value(plan, value)->decides = true;
    }
}

void dg_need_sizes(const dg_rows_plan *plan, const dg_selection *selection)
{
    dg_let_decide(plan, selection->sizes[0].value);
    dg_let_decide(plan, selection->sizes[1].value);
}

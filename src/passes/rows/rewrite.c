/* Carries out a plan: marks and lists for each selection, a packed copy of each node that computes
 * some rows, and then the readers, which are moved to those copies. */
#include "graph/transaction.h"
#include "ops/attention/packed.h"
#include "passes/common.h"
#include "passes/rows/plan.h"

/* What a mask must add to a score to hide its key. No score of moderate rows makes up for the
 * first. The second takes in the -10000 of older models, and the least float16. */
static const float certainly_hidden = -0x1p29F, hidden_on_request = -0x1p13F;

struct packing {
    dg_value *computed; /* by the copy of its producer */
    dg_row_set rows;    /* that were last asked for, and are in `value` */
    dg_value *value;
    dg_row_set tested;     /* by the last MarkRows for wild rows */
    const dg_node *marked; /* the last attention with it as a mask that got a MarkKeys */
};

struct rewriter {
    const dg_rows_plan *plan;
    dg_edit *edit;
    struct packing *packings; /* by id */
    dg_value *marks[DG_MAX_SELECTIONS], *lists[DG_MAX_SELECTIONS];
};

static int number_of(const struct rewriter *rewriter, const dg_selection *selection)
{
    return (int)(selection - rewriter->plan->selections);
}

static dg_value *list_of(const struct rewriter *rewriter, const dg_selection *selection)
{
    return selection ? rewriter->lists[number_of(rewriter, selection)] : NULL;
}

static bool same_rows(dg_row_set a, dg_row_set b)
{
    return a.selection == b.selection && dg_same_axes(a.axes, b.axes);
}

/* ---- Choosing the rows ---- */

static dg_value *blank_marks(dg_edit *edit, const dg_selection *selection)
{
    const dg_dim extents[] = {selection->tokens.batch, selection->tokens.length};
    dg_node_spec shape = {&dg_op_concat, .attrs = {DG_INT("axis", 0)}};

    for (int i = 0; i < 2; i++) {
        dg_size_source source = selection->sizes[i];
        shape.in[i] = source.value ? dg_edit_size(edit, source.value, source.axis)
                                   : dg_edit_int64(edit, extents[i]);
    }

    dg_value *zero = dg_edit_scalar(edit, DG_UINT8, 0);
    return dg_edit_binary(edit, &dg_op_expand, zero, dg_edit_add(edit, &shape));
}

static const char *const mask_attrs[] = {"fill", "fills_on", "zeroed_rows"};

static bool have_same_masks(const dg_node *a, const dg_node *b)
{
    for (int i = DG_FUSED_MASK; i <= DG_FUSED_SELECTOR; i++) {
        if (dg_input(a, i) != dg_input(b, i))
            return false;
    }
    for (size_t i = 0; i < DG_COUNT(mask_attrs); i++) {
        if (!dg_attrs_equal(dg_get_attr(a, mask_attrs[i]), dg_get_attr(b, mask_attrs[i])))
            return false;
    }
    return true;
}

static dg_value *mark_keys(const struct rewriter *rewriter, dg_value *marks, const dg_node *node)
{
    struct packing *of_mask = &rewriter->packings[dg_input(node, node->n_inputs - 1)->id];
    float hidden = rewriter->plan->skips_padding ? hidden_on_request : certainly_hidden;
    dg_node_spec spec = {&dg_op_mark_keys, {marks}, {DG_FLOAT("hidden", hidden)}};

    if (of_mask->marked && have_same_masks(of_mask->marked, node))
        return marks;
    of_mask->marked = node;
    for (int i = DG_FUSED_MASK; i <= DG_FUSED_SELECTOR; i++)
        spec.in[1 + i - DG_FUSED_MASK] = dg_input(node, i);
    for (size_t i = 0; i < DG_COUNT(mask_attrs); i++)
        dg_spec_set_attr(&spec, *dg_get_attr(node, mask_attrs[i]));
    return dg_edit_add(rewriter->edit, &spec);
}

static dg_value *mark_rows(dg_edit *edit, dg_value *marks, dg_value *x, dg_row_axes axes,
                           dg_row_test test)
{
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_mark_rows,
                                             {marks, x},
                                             {DG_ROW_AXES_ATTRS(axes), DG_INT("test", test)}});
}

/* For an input of which a step takes the kept rows. */
static dg_value *mark_input(const struct rewriter *rewriter, dg_value *marks,
                            const dg_node_rows *step, int input)
{
    dg_value *x = dg_input(step->node, input);
    dg_row_set rows = step->operands[input], *tested = &rewriter->packings[x->id].tested;
    bool is_packed = dg_rows_of_value(rewriter->plan, x)->needed.selection;

    if (step->role == DG_WEIGHS && is_packed)
        return mark_rows(rewriter->edit, marks, dg_input(step->node, step->weights),
                         step->weight_axes, step->test);
    if (step->role == DG_WEIGHS || is_packed || rewriter->plan->skips_padding ||
        !dg_dtype_in(x->type.dtype, DG_TYPES_FLOAT) || same_rows(*tested, rows))
        return marks;
    *tested = rows;
    return mark_rows(rewriter->edit, marks, x, rows.axes, DG_WILD_IF_LARGE);
}

/* The keys come first, which spares the others a look at most rows. */
static dg_value *mark_tokens(const struct rewriter *rewriter, dg_value *marks,
                             const dg_selection *kept)
{
    const dg_node_rows *first = rewriter->plan->nodes, *end = first + rewriter->plan->n_nodes;

    for (int id = 0; id < rewriter->plan->n_values; id++)
        rewriter->packings[id].marked = NULL;
    for (const dg_node_rows *step = first; step < end; step++) {
        if (step->shown == kept)
            marks = mark_keys(rewriter, marks, step->node);
    }
    for (const dg_node_rows *step = first; step < end; step++) {
        for (int i = 0; i < step->node->n_inputs; i++) {
            if (step->operands[i].selection == kept)
                marks = mark_input(rewriter, marks, step, i);
        }
    }
    return marks;
}

static void list_rows(struct rewriter *rewriter, const dg_selection *selection)
{
    const dg_rows_plan *plan = rewriter->plan;
    dg_value *marks = blank_marks(rewriter->edit, selection);
    dg_node_spec list = {&dg_op_picked_rows};
    int64_t picks[2 * DG_MAX_SELECTIONS];
    int count = 0;

    for (const dg_selection *s = plan->selections; s < plan->selections + plan->n_selections; s++) {
        if (s->is_pick && s->is_used && (s == selection || s->kept == selection)) {
            picks[count++] = s->bounds[0];
            picks[count++] = s->bounds[1];
        }
    }
    if (!selection->is_pick) {
        marks = mark_tokens(rewriter, marks, selection);
        list = (dg_node_spec){&dg_op_kept_rows, .attrs = {DG_INT("exact", !plan->skips_padding)}};
    }
    list.in[0] = marks;
    dg_spec_set_attr(&list, (dg_attr)DG_INTS("picks", picks, count));
    rewriter->marks[number_of(rewriter, selection)] = marks;
    rewriter->lists[number_of(rewriter, selection)] = dg_edit_add(rewriter->edit, &list);
}

/* ---- Computing them ---- */

static dg_value *packed(const struct rewriter *rewriter, dg_value *x, dg_row_set rows)
{
    if (!rows.selection)
        return x;

    struct packing *packing = &rewriter->packings[x->id];
    const dg_selection *held = dg_rows_of_value(rewriter->plan, x)->needed.selection;
    if (held == rows.selection)
        return packing->computed;
    if (!same_rows(packing->rows, rows)) {
        dg_node_spec pack = {
            &dg_op_pack_rows,
            {held ? packing->computed : x, list_of(rewriter, rows.selection),
             rewriter->marks[number_of(rewriter, rows.selection)], list_of(rewriter, held)},
            {DG_ROW_AXES_ATTRS(rows.axes)},
        };
        packing->rows = rows;
        packing->value = dg_edit_add(rewriter->edit, &pack);
    }
    return packing->value;
}

static dg_node *copy_view(const struct rewriter *rewriter, const dg_node_rows *step)
{
    dg_row_set rows = step->operands[step->node->n_inputs];
    dg_type y = step->node->outputs[0]->type;

    for (int axis = 0; axis < y.rank; axis++) {
        if (axis == rows.axes.batch || axis == rows.axes.token)
            y.dims[axis] = 1;
    }
    return dg_edit_add_node(
        rewriter->edit,
        &(dg_node_spec){&dg_op_reshape_rows,
                        {packed(rewriter, dg_input(step->node, 0), step->operands[0]),
                         list_of(rewriter, rows.selection)},
                        {DG_ROW_AXES_ATTRS(rows.axes), DG_INTS("shape", y.dims, y.rank)}});
}

static dg_node *copy_node(const struct rewriter *rewriter, const dg_node_rows *step)
{
    dg_edit *edit = rewriter->edit;
    const dg_node *node = step->node;

    dg_node *copy = dg_edit_add_copy(edit, node);
    edit->cursor = copy; /* what packs its inputs goes before it */
    for (int i = 0; copy && i < node->n_inputs; i++)
        dg_edit_set_input(edit, copy, i, packed(rewriter, dg_input(node, i), step->operands[i]));
    if (copy && node->op == &dg_op_fused_attention) {
        dg_edit_set_input(edit, copy, DG_FUSED_KEY_ROWS,
                          list_of(rewriter, step->operands[DG_FUSED_K].selection));
        dg_edit_set_input(edit, copy, DG_FUSED_QUERY_ROWS,
                          list_of(rewriter, step->operands[DG_FUSED_Q].selection));
    }
    if (copy)
        dg_edit_infer(edit, copy);
    return copy;
}

static void compute_some(const struct rewriter *rewriter, const dg_node_rows *step)
{
    const dg_node *node = step->node;
    dg_node *copy = (node->op->flags & DG_OP_VIEW ? copy_view : copy_node)(rewriter, step);

    for (int i = 0; copy && i < copy->n_outputs; i++) {
        /* It is not the tensor that the user knows by that name. */
        const char *name =
            dg_arena_printf(&node->graph->model->arena, "%s.rows", node->outputs[i]->name);
        if (dg_edit_require_memory(rewriter->edit, name))
            copy->outputs[i]->name = name;
        copy->outputs[i]->declared = NULL;
        rewriter->packings[node->outputs[i]->id].computed = copy->outputs[i];
    }
}

/* ---- Reading them ---- */

static dg_value *unpacked(const struct rewriter *rewriter, const dg_value *x, bool only_seen)
{
    dg_row_set rows = dg_rows_of_value(rewriter->plan, x)->needed;

    return dg_edit_add(
        rewriter->edit,
        &(dg_node_spec){&dg_op_unpack_rows,
                        {rewriter->packings[x->id].computed, list_of(rewriter, rows.selection),
                         rewriter->marks[number_of(rewriter, rows.selection)]},
                        {DG_ROW_AXES_ATTRS(rows.axes), DG_INT("only_seen", only_seen)}});
}

static void move_reader(const struct rewriter *rewriter, const dg_node_rows *step, int input)
{
    dg_edit *edit = rewriter->edit;
    dg_node *node = step->node;
    dg_value *x = dg_input(node, input);

    if (step->role == DG_WEIGHS) {
        dg_edit_set_input(edit, node, input, unpacked(rewriter, x, false));
    } else if (node->op == &dg_op_slice) {
        dg_edit_replace(edit, node->outputs[0], packed(rewriter, x, step->operands[input]));
    } else { /* it still fails if its index is out of range, since nothing is picked then */
        dg_edit_set_input(edit, node, 0, packed(rewriter, x, step->operands[input]));
        dg_edit_set_input(edit, node, 1, dg_edit_filled(edit, &dg_input(node, 1)->type, 0));
    }
}

static void move_readers(const struct rewriter *rewriter, const dg_node_rows *step)
{
    const dg_node *node = step->node;

    for (int i = 0; step->role == DG_COMPUTES_SOME && i < node->n_outputs; i++) {
        dg_value *y = node->outputs[i];
        if (y->uses && !step->operands[node->n_inputs + i].selection) /* a shared scale */
            dg_edit_replace(rewriter->edit, y, rewriter->packings[y->id].computed);
        else if (dg_is_graph_output(y))
            dg_edit_replace(rewriter->edit, y, unpacked(rewriter, y, true));
    }
    for (int i = 0; step->role != DG_COMPUTES_SOME && i < node->n_inputs; i++) {
        if (step->operands[i].selection &&
            dg_rows_of_value(rewriter->plan, dg_input(node, i))->needed.selection)
            move_reader(rewriter, step, i);
    }
}

static const dg_node_rows *first_to_take(const dg_rows_plan *plan, const dg_selection *selection)
{
    for (const dg_node_rows *step = plan->nodes; step < plan->nodes + plan->n_nodes; step++) {
        for (int i = 0; i < step->node->n_inputs; i++) {
            if (step->operands[i].selection == selection)
                return step;
        }
    }
    return NULL;
}

void dg_rewrite_rows(const dg_rows_plan *plan)
{
    dg_edit *edit = plan->edit;
    dg_arena arena = {0};
    struct rewriter rewriter = {
        plan, edit, dg_arena_alloc(&arena, (size_t)plan->n_values, sizeof(struct packing))};

    dg_edit_require_memory(edit, rewriter.packings);
    for (int i = 0; edit->status == DG_OK && i < plan->n_selections; i++) {
        const dg_node_rows *first = first_to_take(plan, &plan->selections[i]);
        if (first) {
            edit->cursor = first->node;
            list_rows(&rewriter, &plan->selections[i]);
        }
    }
    for (int i = 0; edit->status == DG_OK && i < plan->n_nodes; i++) {
        edit->cursor = plan->nodes[i].node;
        if (plan->nodes[i].role == DG_COMPUTES_SOME)
            compute_some(&rewriter, &plan->nodes[i]);
    }
    /* Last first, so that each node still has the inputs that the plan knows. */
    for (int i = plan->n_nodes - 1; edit->status == DG_OK && i >= 0; i--) {
        edit->cursor = plan->nodes[i].node;
        move_readers(&rewriter, &plan->nodes[i]);
    }
    for (int i = 0; i < plan->n_nodes; i++)
        dg_edit_prune(edit, plan->nodes[i].node);
    dg_arena_free(&arena);
}

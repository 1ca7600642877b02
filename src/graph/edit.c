#include "graph/model.h"
#include "graph/transaction.h"
#include "tensor/element.h"

#include <stdlib.h>
#include <string.h>

static dg_arena *arena_of(const dg_edit *edit)
{
    return &edit->graph->model->arena;
}

/* ---- Constants ---- */

dg_value *dg_edit_constant(dg_edit *edit, dg_constant *constant)
{
    if (!dg_edit_step(edit))
        return NULL;
    dg_value *value = dg_value_of_constant(edit->graph, "constant", constant);
    dg_edit_require_memory(edit, value);
    return value;
}

dg_value *dg_edit_tensor(dg_edit *edit, const dg_type *type, const void *data)
{
    dg_constant *constant = dg_constant_create(edit->graph->model, type);
    if (constant && dg_type_count(type) > 0)
        memcpy(constant->tensor.data, data, dg_type_bytes(type));
    return dg_edit_constant(edit, constant);
}

dg_value *dg_edit_int64s(dg_edit *edit, const int64_t *values, int count)
{
    return dg_edit_tensor(edit, &(dg_type){DG_INT64, 1, {count}}, values);
}

dg_value *dg_edit_filled(dg_edit *edit, const dg_type *type, double value)
{
    dg_constant *constant = dg_constant_create(edit->graph->model, type);
    int64_t count = dg_type_count(type);
    for (int64_t i = 0; constant && i < count; i++)
        dg_store_double(type->dtype, constant->tensor.data, i, value);
    return dg_edit_constant(edit, constant);
}

dg_value *dg_edit_scalar(dg_edit *edit, dg_dtype dtype, double value)
{
    return dg_edit_filled(edit, &(dg_type){dtype, 0}, value);
}

/* ---- Data edges ---- */

static bool move_use(dg_edit *edit, dg_use *use, dg_value *value)
{
    if (!dg_edit_step(edit))
        return false;

    DG_REMEMBER(edit, use);
    DG_REMEMBER(edit, use->previous);
    DG_REMEMBER(edit, use->next);
    if (use->value)
        dg_edit_remember(edit, &use->value->uses, sizeof(dg_use *));
    if (value) {
        dg_edit_remember(edit, &value->uses, sizeof(dg_use *));
        DG_REMEMBER(edit, value->uses);
    }
    dg_use_move(use, value);
    return true;
}

static void add_inputs(dg_edit *edit, dg_node *node, int n_inputs)
{
    dg_use *inputs = dg_uses_create(node, n_inputs);
    if (!dg_edit_require_memory(edit, inputs))
        return;

    for (int i = 0; i < node->n_inputs; i++) {
        inputs[i].mark = node->inputs[i].mark;
        move_use(edit, &inputs[i], node->inputs[i].value);
        move_use(edit, &node->inputs[i], NULL);
    }
    if (dg_edit_step(edit)) {
        DG_REMEMBER(edit, node);
        node->inputs = inputs;
        node->n_inputs = n_inputs;
    }
}

void dg_edit_set_input(dg_edit *edit, dg_node *node, int index, dg_value *value)
{
    if (edit->status == DG_OK && index >= node->n_inputs)
        add_inputs(edit, node, index + 1);
    if (edit->status == DG_OK && move_use(edit, &node->inputs[index], value))
        dg_edit_touch(edit, node);
}

void dg_edit_set_mark(dg_edit *edit, dg_node *node, int index, int mark)
{
    if (dg_edit_step(edit)) {
        DG_REMEMBER(edit, &node->inputs[index]);
        node->inputs[index].mark = mark;
        dg_edit_touch(edit, node);
    }
}

static bool may_stand_for(const dg_type *replacement, const dg_type *old)
{
    return old->dtype == DG_UNDEFINED ||
           (old->dtype == replacement->dtype && !dg_shapes_provably_differ(old, replacement));
}

void dg_edit_replace(dg_edit *edit, dg_value *old, dg_value *replacement)
{
    if (!dg_edit_step(edit) || old == replacement)
        return;
    if (!may_stand_for(&replacement->type, &old->type)) {
        const dg_symbols *symbols = edit->graph->model->symbols;
        dg_edit_fail(edit, DG_ERR_INTERNAL, "\"%s\" is %s, but would be replaced by %s", old->name,
                     dg_type_text(symbols, &old->type).text,
                     dg_type_text(symbols, &replacement->type).text);
        return;
    }

    bool is_graph_input = !replacement->producer && !replacement->constant;
    if (!replacement->uses && !is_graph_input) {
        DG_REMEMBER(edit, replacement);
        replacement->name = old->name;
    }
    for (dg_use *use = old->uses, *next; use; use = next) {
        next = use->next;
        if (!use->node || use->node != replacement->producer)
            move_use(edit, use, replacement);
    }
}

/* ---- Attributes ---- */

/* Gives the node a new array without the named attribute, and with room for one more. */
static bool copy_attrs_without(dg_edit *edit, dg_node *node, const char *name)
{
    if (!dg_edit_step(edit))
        return false;
    dg_attr *attrs = dg_arena_alloc(arena_of(edit), (size_t)node->n_attrs + 1, sizeof *attrs);
    if (!dg_edit_require_memory(edit, attrs))
        return false;

    int count = 0;
    for (int i = 0; i < node->n_attrs; i++) {
        if (strcmp(node->attrs[i].name, name) != 0)
            attrs[count++] = node->attrs[i];
    }
    DG_REMEMBER(edit, node);
    node->attrs = attrs;
    node->n_attrs = count;
    dg_edit_touch(edit, node);
    return true;
}

void dg_edit_set_attr(dg_edit *edit, dg_node *node, dg_attr attr)
{
    if (dg_edit_require_memory(edit, dg_attr_own(&attr, arena_of(edit))) &&
        copy_attrs_without(edit, node, attr.name))
        node->attrs[node->n_attrs++] = attr;
}

void dg_edit_remove_attr(dg_edit *edit, dg_node *node, const char *name)
{
    copy_attrs_without(edit, node, name);
}

/* ---- Control edges ---- */

static void forget_neighbour(dg_edit *edit, dg_node_list *list, const dg_node *old)
{
    if (!dg_edit_step(edit))
        return;
    /* dg_node_add_control_edge counts on room up to the next power of two. */
    dg_node **copy = dg_arena_alloc(arena_of(edit), 2 * (size_t)list->count, sizeof(dg_node *));
    if (!dg_edit_require_memory(edit, copy))
        return;

    int count = 0;
    for (int i = 0; i < list->count; i++) {
        if (list->at[i] != old)
            copy[count++] = list->at[i];
    }
    DG_REMEMBER(edit, list);
    *list = (dg_node_list){copy, count};
}

static void add_control_edge(dg_edit *edit, dg_node *before, dg_node *after)
{
    if (dg_edit_step(edit)) {
        DG_REMEMBER(edit, &before->runs_before);
        DG_REMEMBER(edit, &after->runs_after);
        dg_edit_require_memory(edit, dg_node_add_control_edge(before, after));
    }
}

void dg_edit_move_control_edges(dg_edit *edit, dg_node *from, dg_node *to)
{
    if (!dg_edit_step(edit))
        return;

    dg_node_list earlier = from->runs_after;
    dg_node_list later = from->runs_before;
    DG_REMEMBER(edit, from);
    from->runs_after = from->runs_before = (dg_node_list){0};

    for (int i = 0; i < earlier.count; i++) {
        forget_neighbour(edit, &earlier.at[i]->runs_before, from);
        add_control_edge(edit, earlier.at[i] == from ? to : earlier.at[i], to);
    }
    for (int i = 0; i < later.count; i++) {
        forget_neighbour(edit, &later.at[i]->runs_after, from);
        if (later.at[i] != from)
            add_control_edge(edit, to, later.at[i]);
    }
}

/* ---- Nodes ---- */

/* Remembers the links that lead to a place in the list of nodes. */
static void remember_links(dg_edit *edit, dg_node *previous, dg_node *next)
{
    dg_edit_remember(edit, previous ? &previous->next : &edit->graph->first, sizeof(dg_node *));
    dg_edit_remember(edit, next ? &next->previous : &edit->graph->last, sizeof(dg_node *));
}

static dg_node *create_node(dg_edit *edit, const dg_node_spec *spec)
{
    int n_inputs = DG_MAX_PORTS;
    while (n_inputs > 0 && !spec->in[n_inputs - 1])
        n_inputs--;

    const char *name = edit->cursor ? edit->cursor->name : spec->op->name;
    if (spec->name)
        name = dg_arena_strndup(arena_of(edit), spec->name, strlen(spec->name));
    dg_node *node =
        dg_node_create(edit->graph, spec->op, name, n_inputs, (int)dg_max(spec->n_outputs, 1));
    if (!dg_edit_require_memory(edit, name && node))
        return NULL;

    node->made_by = edit->author;
    node->part_of =
        edit->cursor && strcmp(name, edit->cursor->name) == 0 ? edit->cursor->part_of : NULL;
    for (int i = 0; i < n_inputs; i++)
        node->inputs[i].mark = spec->marks[i];
    for (int i = 0; i < DG_MAX_ATTRS; i++) {
        if (spec->attrs[i].name)
            dg_edit_set_attr(edit, node, spec->attrs[i]);
    }
    return node;
}

static bool insert_at_cursor(dg_edit *edit, dg_node *node)
{
    if (!dg_edit_step(edit))
        return false;

    /* The cursor may have been pruned; then the new node takes its place. */
    dg_node *next = edit->cursor;
    while (next && next->removed)
        next = next->next;
    remember_links(edit, next ? next->previous : edit->graph->last, next);
    dg_node_insert(node, next);
    return true;
}

dg_node *dg_edit_add_node(dg_edit *edit, const dg_node_spec *spec)
{
    dg_node *node = edit->status == DG_OK ? create_node(edit, spec) : NULL;
    if (!node || !insert_at_cursor(edit, node))
        return NULL;

    for (int i = 0; i < node->n_inputs; i++)
        move_use(edit, &node->inputs[i], spec->in[i]);
    dg_edit_touch(edit, node);
    dg_edit_infer(edit, node);
    return edit->status == DG_OK ? node : NULL;
}

dg_value *dg_edit_add(dg_edit *edit, const dg_node_spec *spec)
{
    return dg_output(dg_edit_add_node(edit, spec), 0);
}

dg_node *dg_edit_add_copy(dg_edit *edit, const dg_node *original)
{
    dg_node *node = dg_node_create(edit->graph, original->op, original->name, original->n_inputs,
                                   original->n_outputs);
    if (!dg_edit_require_memory(edit, node) || !insert_at_cursor(edit, node))
        return NULL;

    node->made_by = original->made_by;
    node->part_of = original->part_of;
    node->stream = original->stream;
    node->n_captured = original->n_captured;
    node->attrs = original->attrs; /* an edit replaces the array, and never writes to it */
    node->n_attrs = original->n_attrs;
    for (int i = 0; i < node->n_inputs; i++)
        node->inputs[i].mark = original->inputs[i].mark;
    for (int i = 0; i < node->n_outputs; i++) {
        node->outputs[i]->name = original->outputs[i]->name;
        node->outputs[i]->declared = original->outputs[i]->declared;
    }
    dg_edit_touch(edit, node);
    return node;
}

/* The node keeps its own links, so a walk that stands on it can go on. */
static void unlink_node(dg_edit *edit, dg_node *node)
{
    if (!dg_edit_step(edit))
        return;
    remember_links(edit, node->previous, node->next);
    DG_REMEMBER(edit, &node->removed);
    *(node->previous ? &node->previous->next : &edit->graph->first) = node->next;
    *(node->next ? &node->next->previous : &edit->graph->last) = node->previous;
    node->removed = true;
}

/* Looks outwards from this output, which keeps a Split with thousands from taking quadratic time to
 * lose its readers one by one. */
static bool any_output_is_read(const dg_node *node, int port)
{
    for (int below = port, above = port; below >= 0 || above < node->n_outputs; below--, above++) {
        if ((below >= 0 && node->outputs[below]->uses) ||
            (above < node->n_outputs && node->outputs[above]->uses))
            return true;
    }
    return false;
}

void dg_edit_prune(dg_edit *edit, dg_node *node)
{
    DG_LIST(dg_node *) suspects = {0};

    while (node && edit->status == DG_OK) {
        if (!node->removed && dg_node_is_dead(node)) {
            unlink_node(edit, node);
            for (int i = 0; i < node->n_inputs; i++) {
                const dg_value *value = node->inputs[i].value;
                move_use(edit, &node->inputs[i], NULL);
                if (value && value->producer && !any_output_is_read(value->producer, value->port))
                    dg_edit_require_memory(edit, DG_LIST_PUSH(&suspects, value->producer));
            }
        }
        node = suspects.count > 0 ? suspects.at[--suspects.count] : NULL;
    }
    free(suspects.at);
}

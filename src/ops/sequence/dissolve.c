/* Most sequences in a file are a short way to name some tensors: `x.split(n)[0]`, or a list that
 * is then stacked. As the model is read, an operator that makes one whose length is known becomes a
 * SequenceConstruct, and an operator that reads such a one reads its inputs instead. So shapes
 * reach the nodes behind it, and the passes see plain tensors. What is out of range is left for the
 * run to report. */
#include "graph/subgraphs.h"
#include "graph/transaction.h"
#include "ops/sequence/sequence.h"

/* A longer sequence stays one: each change to it would copy a list of inputs. */
enum { MOST_TENSORS = 256 };

typedef struct tensors {
    dg_value *at[MOST_TENSORS + 1];
    int count;
} tensors;

static dg_value *behind_identities(dg_value *value)
{
    while (dg_produced_by(value, &dg_op_identity))
        value = dg_input(value->producer, 0);
    return value;
}

/* False unless the sequence is a list of the graph's tensors. */
static bool list_tensors(dg_value *sequence, tensors *list)
{
    const dg_node *maker = behind_identities(sequence)->producer;

    if (!maker || (maker->op != &dg_op_sequence_construct && maker->op != &dg_op_sequence_empty) ||
        maker->n_inputs > MOST_TENSORS)
        return false;
    for (list->count = 0; list->count < maker->n_inputs; list->count++)
        list->at[list->count] = dg_input(maker, list->count);
    return true;
}

/* `attr` may be without a name. */
static dg_value *add_variadic(dg_edit *edit, const dg_op_def *op, dg_attr attr, const tensors *list)
{
    dg_node *node = dg_edit_add_node(edit, &(dg_node_spec){op, {list->at[0]}, {attr}});

    for (int i = list->count - 1; i > 0; i--)
        dg_edit_set_input(edit, node, i, list->at[i]);
    dg_edit_infer(edit, node);
    return dg_output(node, 0);
}

static dg_value *add_sequence(dg_edit *edit, const dg_node *node, const tensors *list)
{
    if (list->count > 0)
        return add_variadic(edit, &dg_op_sequence_construct, (dg_attr){0}, list);
    dg_attr dtype = DG_INT("dtype", node->outputs[0]->type.contents.dtype);
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_sequence_empty, .attrs = {dtype}});
}

/* Applies Squeeze or Unsqueeze to each. */
static void change_axis(dg_edit *edit, const dg_op_def *op, int64_t axis, tensors *list)
{
    dg_value *axes = dg_edit_int64(edit, axis);

    for (int i = 0; i < list->count; i++)
        list->at[i] = dg_edit_add(edit, &(dg_node_spec){op, {list->at[i], axes}});
}

static dg_dim only_int(const dg_value *value)
{
    return value->ints.known ? value->ints.at[0] : DG_DIM_UNKNOWN;
}

/* ---- Each of these gives what replaces the node's output, or NULL to leave it. ---- */

/* The list of sizes that a Split needs, and their count; NULL if that is not known. */
static dg_value *list_sizes(dg_edit *edit, const dg_node *node, int *count)
{
    const dg_type *whole = dg_loaded_type(node, 0);
    dg_value *split = dg_input(node, 1);
    int64_t sizes[MOST_TENSORS];

    if (split && split->type.rank == 1) {
        dg_dim n_listed = split->type.dims[0];
        if (!dg_dim_is_number(n_listed) || n_listed < 1 || n_listed > MOST_TENSORS)
            return NULL;
        *count = (int)n_listed;
        return dg_edit_as_dtype(edit, split, DG_INT64);
    }
    if (whole->rank == DG_RANK_UNKNOWN)
        return NULL;

    dg_dim extent = whole->dims[dg_wrap_axis(dg_attr_int(node, "axis"), whole->rank)];
    dg_dim size = split ? only_int(split) : 1;
    if (!dg_dim_is_number(extent) || !dg_dim_is_number(size) || extent < 1 ||
        dg_ceil_div(extent, size) > MOST_TENSORS)
        return NULL;
    for (*count = 0; extent > 0; extent -= size)
        sizes[(*count)++] = dg_min(size, extent);
    return dg_edit_int64s(edit, sizes, *count);
}

/* A reader that is sure to take the sequence as one: a subgraph, or a position that is fed. */
static bool needs_sequence(const dg_node *reader)
{
    if (!reader || dg_subgraph(reader, 0))
        return reader;

    const dg_value *position = dg_input(reader, reader->op == &dg_op_sequence_insert ? 2 : 1);
    return reader->op->on_load == dg_dissolve_container && position && !position->producer &&
           !position->constant;
}

/* Splitting it and constructing it again would only copy it twice. */
static bool stays_sequence(const dg_value *sequence)
{
    const dg_use *use = sequence->uses;

    while (use && needs_sequence(use->node))
        use = use->next;
    return sequence->uses && !use;
}

static dg_value *dissolve_split(dg_edit *edit, const dg_node *node)
{
    const dg_value *split = dg_input(node, 1);
    int64_t axis = dg_attr_int(node, "axis");
    tensors parts;
    dg_value *sizes = list_sizes(edit, node, &parts.count);
    if (!sizes)
        return NULL;

    dg_node *cut = dg_edit_add_node(
        edit, &(dg_node_spec){
                  &dg_op_split, {dg_input(node, 0), sizes}, {DG_INT("axis", axis)}, parts.count});
    for (int i = 0; i < parts.count; i++)
        parts.at[i] = dg_output(cut, i);
    if (dg_split_drops_axis(node, split ? &split->type : NULL, split ? only_int(split) : 1))
        change_axis(edit, &dg_op_squeeze, axis, &parts);
    return add_sequence(edit, node, &parts);
}

static dg_value *dissolve_concat(dg_edit *edit, const dg_node *node, tensors *parts)
{
    int64_t axis = dg_attr_int(node, "axis");

    if (parts->count == 0)
        return NULL;
    if (dg_attr_int(node, "new_axis"))
        change_axis(edit, &dg_op_unsqueeze, axis, parts);
    return add_variadic(edit, &dg_op_concat, (dg_attr)DG_INT("axis", axis), parts);
}

/* SequenceAt, SequenceInsert and SequenceErase. */
static dg_value *dissolve_at_position(dg_edit *edit, const dg_node *node, tensors *list)
{
    bool inserts = node->op == &dg_op_sequence_insert;
    const dg_value *given = dg_input(node, inserts ? 2 : 1);
    dg_dim position = given ? only_int(given) : inserts ? list->count : -1;
    int64_t index =
        dg_dim_is_number(position) ? dg_sequence_index(node, position, list->count) : -1;
    if (index < 0)
        return NULL;

    dg_value **place = list->at + index;
    if (node->op == &dg_op_sequence_at)
        return *place;
    if (inserts) {
        memmove(place + 1, place, (size_t)(list->count++ - index) * sizeof(dg_value *));
        *place = dg_input(node, 1);
    } else {
        memmove(place, place + 1, (size_t)(--list->count - index) * sizeof(dg_value *));
    }
    return add_sequence(edit, node, list);
}

static dg_value *dissolve_optional(dg_edit *edit, const dg_node *node)
{
    dg_value *held = behind_identities(dg_input(node, 0));

    if (dg_produced_by(held, &dg_op_optional))
        held = dg_input(held->producer, 0);
    if (held && dg_is_container(&held->type) && !dg_produced_by(held, &dg_op_sequence_construct))
        return NULL;
    if (node->op == &dg_op_optional_has_element)
        return dg_edit_scalar(edit, DG_BOOL, held != NULL);
    return held;
}

static dg_value *dissolve(dg_edit *edit, const dg_node *node)
{
    tensors list;

    if (node->op == &dg_op_split_to_sequence)
        return stays_sequence(node->outputs[0]) ? NULL : dissolve_split(edit, node);
    if (node->op == &dg_op_optional_has_element || node->op == &dg_op_optional_get_element)
        return dissolve_optional(edit, node);
    if (!list_tensors(dg_input(node, 0), &list))
        return NULL;
    if (node->op == &dg_op_sequence_length)
        return dg_edit_scalar(edit, DG_INT64, list.count);
    if (node->op == &dg_op_concat_from_sequence)
        return dissolve_concat(edit, node, &list);
    return dissolve_at_position(edit, node, &list);
}

void dg_dissolve_container(dg_edit *edit, dg_node *node)
{
    dg_edit_infer(edit, node);
    if (edit->status != DG_OK || dg_has_control_edges(node))
        return;

    node->part_of = node->op; /* the new nodes inherit it */
    dg_value *result = dissolve(edit, node);
    if (!result)
        return;
    dg_edit_replace(edit, node->outputs[0], result);
    dg_edit_prune(edit, node);
}

#include "passes/unfuse.h"

#include "graph/model.h"
#include "graph/transaction.h"
#include "passes/common.h"

#include <stdlib.h>

enum { MAX_CHAIN = 4 };

/* A product, and the nodes after it that keep its columns: a bias, and a Reshape of the rows. */
typedef struct chain {
    dg_node *nodes[MAX_CHAIN];
    int length;
    int weight_axis; /* of the columns */
    dg_dim n_columns;
} chain;

typedef struct columns {
    int64_t start, count;
} columns;

static dg_dim last_dim(const dg_value *value)
{
    return value->type.rank > 0 ? value->type.dims[value->type.rank - 1] : 1;
}

/* NULL unless the value is a constant matrix, or the Transpose of one. */
static const dg_value *stored_weight(const dg_value *value)
{
    if (dg_produced_by(value, &dg_op_transpose))
        value = dg_input(value->producer, 0);
    return value->constant && value->type.rank == 2 ? value : NULL;
}

static bool is_bias(const dg_value *value, const chain *found)
{
    return value->constant && (last_dim(value) == found->n_columns || last_dim(value) == 1);
}

static bool keeps_columns(const dg_use *use, const chain *found)
{
    const dg_node *node = use->node;

    if (!node || dg_has_control_edges(node) || last_dim(node->outputs[0]) != found->n_columns)
        return false;
    if (node->op == &dg_op_add)
        return is_bias(dg_input(node, 1 - use->index), found);
    return node->op == &dg_op_reshape && use->index == 0;
}

static dg_value *result_of(const chain *found)
{
    return found->nodes[found->length - 1]->outputs[0];
}

static bool find_chain(dg_node *product, chain *found)
{
    bool is_gemm = product->op == &dg_op_gemm;

    if ((!is_gemm && product->op != &dg_op_matmul) || !stored_weight(dg_input(product, 1)) ||
        dg_has_control_edges(product) || product->outputs[0]->type.rank < 1)
        return false;
    *found = (chain){{product},
                     1,
                     is_gemm && dg_attr_int(product, "transB") ? 0 : 1,
                     last_dim(product->outputs[0])};
    if (found->n_columns < 2 || (dg_input(product, 2) && !is_bias(dg_input(product, 2), found)))
        return false;

    while (found->length < MAX_CHAIN && dg_has_one_use(result_of(found)) &&
           keeps_columns(result_of(found)->uses, found)) {
        dg_node *next = result_of(found)->uses->node;
        found->nodes[found->length++] = next;
    }
    return true;
}

/* ---- The readers ---- */

static bool read_single_int(const dg_node *slice, int input, int64_t *number)
{
    const dg_value *list = dg_input(slice, input);

    if (list && (!dg_ints_are_numbers(&list->ints) || list->ints.count != 1))
        return false;
    if (list)
        *number = list->ints.at[0];
    return true;
}

/* False unless the reader takes columns alone. For a Split, `piece` holds the previous output's. */
static bool find_columns(const dg_use *use, int output, columns *piece)
{
    const dg_node *node = use->node;
    int64_t axis = 0, step = 1;

    if (!node || use->index != 0 || dg_has_control_edges(node))
        return false;
    *piece = (columns){piece->start + piece->count, last_dim(node->outputs[output])};
    if (!dg_dim_is_number(piece->count) || piece->count == 0)
        return false;

    if (node->op == &dg_op_split)
        axis = dg_attr_int(node, "axis");
    else if (node->op != &dg_op_slice || !read_single_int(node, 1, &piece->start) ||
             !read_single_int(node, 3, &axis) || !read_single_int(node, 4, &step))
        return false;
    if (piece->start < 0)
        piece->start = dg_max(piece->start + last_dim(use->value), 0);
    return step == 1 && (axis == -1 || axis == use->value->type.rank - 1);
}

/* The pieces must not add up to more work than the whole. */
static bool is_read_in_pieces(const chain *found)
{
    int64_t n_pieces = 0, n_left = found->n_columns;

    for (const dg_use *use = result_of(found)->uses; use; use = use->next) {
        columns piece = {0};
        for (int i = 0; i < (use->node ? use->node->n_outputs : 1); i++, n_pieces++) {
            if (!find_columns(use, i, &piece) || piece.count > n_left)
                return false;
            n_left -= piece.count;
        }
    }
    return n_pieces >= 2;
}

/* ---- The rewrite ---- */

/* A view, so that a rank reads no more of the file than its own block of it. */
static dg_value *piece_of_constant(dg_edit *edit, const dg_value *whole, int axis,
                                   const columns *piece)
{
    dg_model *model = edit->graph->model;
    dg_type type = whole->type;
    int64_t begin[DG_MAX_RANK] = {0};

    type.dims[axis] = piece->count;
    begin[axis] = piece->start;
    const char *name = dg_arena_printf(&model->arena, "%s[%" PRId64 ":%" PRId64 "]", whole->name,
                                       piece->start, piece->start + piece->count);
    dg_value *value = dg_edit_constant(
        edit, name ? dg_constant_block(model, whole->constant, &type, begin) : NULL);
    if (value)
        value->name = name;
    return value;
}

static dg_value *piece_of_weight(dg_edit *edit, const dg_value *weight, int axis,
                                 const columns *piece)
{
    if (weight->constant)
        return piece_of_constant(edit, weight, axis, piece);

    dg_node_spec transpose = dg_spec_of(weight->producer);
    int stored_axis = (int)dg_perm_of_transpose(weight->producer).at[axis];
    transpose.in[0] = piece_of_constant(edit, transpose.in[0], stored_axis, piece);
    return dg_edit_add(edit, &transpose);
}

static dg_value *piece_of_bias(dg_edit *edit, dg_value *bias, const columns *piece)
{
    if (!bias || last_dim(bias) == 1)
        return bias;
    return piece_of_constant(edit, bias, bias->type.rank - 1, piece);
}

static dg_value *piece_of_shape(dg_edit *edit, dg_value *shape, const columns *piece)
{
    dg_value *rows =
        dg_edit_add(edit, &(dg_node_spec){.op = &dg_op_slice,
                                          .in = {shape, dg_edit_int64s(edit, &(int64_t){0}, 1),
                                                 dg_edit_int64s(edit, &(int64_t){-1}, 1)}});

    return dg_edit_add(edit, &(dg_node_spec){.op = &dg_op_concat,
                                             .in = {rows, dg_edit_int64s(edit, &piece->count, 1)},
                                             .attrs = {DG_INT("axis", 0)}});
}

static dg_value *compute_piece(dg_edit *edit, const chain *found, const columns *piece)
{
    dg_node_spec spec = dg_spec_of(found->nodes[0]);

    spec.in[1] = piece_of_weight(edit, spec.in[1], found->weight_axis, piece);
    spec.in[2] = piece_of_bias(edit, spec.in[2], piece);
    dg_value *result = dg_edit_add(edit, &spec);

    for (int i = 1; i < found->length; i++) {
        dg_value *other =
            dg_input(found->nodes[i], 1 - found->nodes[i - 1]->outputs[0]->uses->index);
        spec = dg_spec_of(found->nodes[i]);
        spec.in[0] = result;
        spec.in[1] = (spec.op == &dg_op_add ? piece_of_bias : piece_of_shape)(edit, other, piece);
        result = dg_edit_add(edit, &spec);
    }
    return result;
}

static void unfuse(dg_edit *edit, const chain *found)
{
    for (dg_use *use = result_of(found)->uses, *next; use && edit->status == DG_OK; use = next) {
        dg_node *reader = use->node;
        columns piece = {0};

        next = use->next;
        edit->cursor = reader;
        for (int i = 0; i < reader->n_outputs && find_columns(use, i, &piece); i++) {
            if (reader->outputs[i]->uses)
                dg_edit_replace(edit, reader->outputs[i], compute_piece(edit, found, &piece));
        }
        dg_edit_prune(edit, reader);
    }
}

dg_status dg_unfuse_products(dg_graph *graph,
                             bool (*is_spared)(const void *context, const dg_value *weight),
                             const void *context, dg_error *err)
{
    dg_edit edit = dg_edit_begin(graph, err);
    DG_LIST(dg_node *) products = {0};
    chain found;

    for (dg_node *node = graph->first; node; node = node->next) {
        if (find_chain(node, &found) && !is_spared(context, stored_weight(dg_input(node, 1))))
            dg_edit_require_memory(&edit, DG_LIST_PUSH(&products, node));
    }
    for (size_t i = 0; i < products.count && edit.status == DG_OK; i++) {
        if (!products.at[i]->removed && find_chain(products.at[i], &found) &&
            is_read_in_pieces(&found))
            unfuse(&edit, &found);
    }
    free(products.at);
    if (dg_edit_commit(&edit) != DG_OK || dg_graph_sort(graph, DG_DATA_EDGES, err) != DG_OK)
        return err->status;
    return dg_graph_infer(graph, err);
}

#include "spmd/unfuse.h"

#include "graph/model.h"
#include "graph/transaction.h"
#include "passes/common.h"

#include <stdlib.h>

enum { MAX_CHAIN = 5 };

/* A product, and the nodes after it that keep its columns apart: a bias, Reshapes, a Transpose. A
 * Reshape may make several axes of them, such as [3, heads, size]. */
typedef struct chain {
    dg_node *nodes[MAX_CHAIN];
    int axes[MAX_CHAIN]; /* in each node's result, the first axis that is made of the columns */
    int length;
    int weight_axis; /* of the columns */
    dg_dim n_columns;
} chain;

/* Of columns, or of positions along the chain's last axis. */
typedef struct range {
    int64_t start, count;
} range;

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

static dg_value *result_of(const chain *found)
{
    return found->nodes[found->length - 1]->outputs[0];
}

static int axis_of(const chain *found)
{
    return found->axes[found->length - 1];
}

static int64_t count_positions(const chain *found)
{
    return result_of(found)->type.dims[axis_of(found)];
}

/* The first of the last axes that together have this many elements; -1 if there are none. */
static int find_last_axes(const dg_type *type, int64_t n_elements)
{
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        dg_dim size = type->dims[axis];
        if (!dg_dim_is_number(size) || size == 0 || n_elements % size != 0)
            break;
        n_elements /= size;
        if (n_elements == 1)
            return axis;
    }
    return -1;
}

/* The entry of `axes` for a reader of the chain's result; -1 if it cannot join the chain. */
static int follow_columns(const dg_use *use, const chain *found)
{
    const dg_node *node = use->node;

    if (!node || dg_has_control_edges(node))
        return -1;
    const dg_type *result = &node->outputs[0]->type;
    for (int axis = 0; node->op == &dg_op_transpose && axis < result->rank; axis++) {
        if (dg_perm_of_transpose(node).at[axis] == axis_of(found))
            return axis;
    }
    if (axis_of(found) != use->value->type.rank - 1 || count_positions(found) != found->n_columns)
        return -1;
    if (node->op == &dg_op_add && is_bias(dg_input(node, 1 - use->index), found))
        return result->rank - 1;
    if (node->op == &dg_op_reshape && use->index == 0)
        return find_last_axes(result, found->n_columns);
    return -1;
}

static bool find_chain(dg_node *product, chain *found)
{
    bool is_gemm = product->op == &dg_op_gemm;

    if ((!is_gemm && product->op != &dg_op_matmul) || !stored_weight(dg_input(product, 1)) ||
        dg_has_control_edges(product) || product->outputs[0]->type.rank < 1)
        return false;
    *found = (chain){{product},
                     {product->outputs[0]->type.rank - 1},
                     1,
                     is_gemm && dg_attr_int(product, "transB") ? 0 : 1,
                     last_dim(product->outputs[0])};
    if (found->n_columns < 2 || (dg_input(product, 2) && !is_bias(dg_input(product, 2), found)))
        return false;

    while (found->length < MAX_CHAIN && dg_has_one_use(result_of(found))) {
        const dg_use *use = result_of(found)->uses;
        int axis = follow_columns(use, found);
        if (axis < 0)
            break;
        found->axes[found->length] = axis;
        found->nodes[found->length++] = use->node;
    }
    return true;
}

/* ---- The readers ---- */

static bool read_single_int(const dg_node *node, int input, int64_t *number)
{
    dg_dim element = dg_only_int(dg_input(node, input), *number);

    if (dg_dim_is_number(element))
        *number = element;
    return dg_dim_is_number(element);
}

/* The axis along which the node takes consecutive positions, from `start` on; else -1. A Split
 * leaves `start` as it is. */
static int find_start(const dg_node *node, int64_t *start)
{
    int64_t axis = 0, step = 1;
    bool is_gather = node->op == &dg_op_gather && dg_input(node, 1)->type.rank == 0;

    if (node->op == &dg_op_split || (is_gather && read_single_int(node, 1, start)))
        axis = dg_attr_int(node, "axis");
    else if (node->op != &dg_op_slice || !read_single_int(node, 1, start) ||
             !read_single_int(node, 3, &axis) || !read_single_int(node, 4, &step))
        return -1;
    return step == 1 ? dg_wrap_axis(axis, dg_input(node, 0)->type.rank) : -1;
}

/* False unless the reader takes a range of the chain's axis. For a Split, `piece` holds the
 * previous output's. */
static bool find_piece(const chain *found, const dg_use *use, int output, range *piece)
{
    const dg_node *node = use->node;
    int64_t size = count_positions(found);

    piece->start += piece->count;
    if (!node || use->index != 0 || dg_has_control_edges(node) ||
        find_start(node, &piece->start) != axis_of(found))
        return false;
    if (piece->start < 0)
        piece->start += size;
    if (node->op == &dg_op_gather) {
        piece->count = 1;
        return piece->start >= 0 && piece->start < size;
    }
    piece->start = dg_max(piece->start, 0);
    piece->count = node->outputs[output]->type.dims[axis_of(found)];
    return dg_dim_is_number(piece->count) && piece->count > 0;
}

/* The pieces must not add up to more work than the whole. */
static bool is_read_in_pieces(const chain *found)
{
    int64_t n_pieces = 0, n_left = count_positions(found);

    for (const dg_use *use = result_of(found)->uses; use; use = use->next) {
        range piece = {0};
        for (int i = 0; i < (use->node ? use->node->n_outputs : 1); i++, n_pieces++) {
            if (!find_piece(found, use, i, &piece) || piece.count > n_left)
                return false;
            n_left -= piece.count;
        }
    }
    return n_pieces >= 2;
}

/* ---- The rewrite ---- */

/* A view, so that a rank reads no more of the file than its own block of it. */
static dg_value *piece_of_constant(dg_edit *edit, const dg_value *whole, int axis,
                                   const range *piece)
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
                                 const range *piece)
{
    if (weight->constant)
        return piece_of_constant(edit, weight, axis, piece);

    dg_node_spec transpose = dg_spec_of(weight->producer);
    int stored_axis = (int)dg_perm_of_transpose(weight->producer).at[axis];
    transpose.in[0] = piece_of_constant(edit, transpose.in[0], stored_axis, piece);
    return dg_edit_add(edit, &transpose);
}

static dg_value *piece_of_bias(dg_edit *edit, dg_value *bias, const range *piece)
{
    if (!bias || last_dim(bias) == 1)
        return bias;
    return piece_of_constant(edit, bias, bias->type.rank - 1, piece);
}

/* For a Reshape whose axes from `axis` on are made of the columns. */
static dg_value *piece_of_shape(dg_edit *edit, const dg_node *reshape, int axis, int64_t n_columns)
{
    dg_type type = reshape->outputs[0]->type;

    type.dims[axis] = n_columns;
    for (int inner = axis + 1; inner < type.rank; inner++)
        type.dims[axis] /= type.dims[inner];
    return dg_edit_shape_ending_in(edit, dg_input(reshape, 1), axis, &type.dims[axis],
                                   type.rank - axis);
}

/* The chain's node number `i`, for only these columns. */
static dg_value *repeat_node(dg_edit *edit, const chain *found, int i, dg_value *operand,
                             const range *columns)
{
    const dg_node *node = found->nodes[i];
    dg_node_spec spec = dg_spec_of(node);

    if (node->op == &dg_op_add) {
        int bias = 1 - found->nodes[i - 1]->outputs[0]->uses->index;
        spec.in[1] = piece_of_bias(edit, dg_input(node, bias), columns);
    } else if (node->op == &dg_op_reshape) {
        spec.in[1] = piece_of_shape(edit, node, found->axes[i], columns->count);
    }
    spec.in[0] = operand;
    return dg_edit_add(edit, &spec);
}

static dg_value *compute_piece(dg_edit *edit, const chain *found, const dg_node *reader,
                               const range *piece)
{
    int64_t width = found->n_columns / count_positions(found);
    range columns = {piece->start * width, piece->count * width};
    dg_node_spec spec = dg_spec_of(found->nodes[0]);

    spec.in[1] = piece_of_weight(edit, spec.in[1], found->weight_axis, &columns);
    spec.in[2] = piece_of_bias(edit, spec.in[2], &columns);
    dg_value *result = dg_edit_add(edit, &spec);

    for (int i = 1; i < found->length; i++)
        result = repeat_node(edit, found, i, result, &columns);
    if (reader->op != &dg_op_gather)
        return result;
    dg_value *axes = dg_edit_int64(edit, axis_of(found));
    return dg_edit_add(edit, &(dg_node_spec){&dg_op_squeeze, {result, axes}});
}

static void unfuse(dg_edit *edit, const chain *found)
{
    for (dg_use *use = result_of(found)->uses, *next; use && edit->status == DG_OK; use = next) {
        dg_node *reader = use->node;
        range piece = {0};

        next = use->next;
        edit->cursor = reader;
        for (int i = 0; i < reader->n_outputs && find_piece(found, use, i, &piece); i++) {
            if (reader->outputs[i]->uses)
                dg_edit_replace(edit, reader->outputs[i],
                                compute_piece(edit, found, reader, &piece));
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

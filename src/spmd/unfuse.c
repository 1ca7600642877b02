#include "spmd/unfuse.h"

#include "graph/model.h"
#include "graph/transaction.h"
#include "passes/common.h"
#include "passes/splice.h"

#include <stdlib.h>

/* Of positions along an axis. */
typedef struct range {
    int axis;
    int64_t start, count;
} range;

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

/* False unless the reader takes a range of one axis. For a Split, `piece` holds the previous
 * output's. */
static bool find_piece(const dg_use *use, int output, range *piece)
{
    const dg_node *node = use->node;

    piece->start += piece->count;
    if (!node || use->index != 0 || use->value->type.rank < 1 || dg_has_control_edges(node))
        return false;
    piece->axis = find_start(node, &piece->start);
    if (piece->axis < 0 || !dg_dim_is_number(use->value->type.dims[piece->axis]))
        return false;

    int64_t size = use->value->type.dims[piece->axis];
    if (piece->start < 0)
        piece->start += size;
    if (node->op == &dg_op_gather) {
        piece->count = 1;
        return piece->start >= 0 && piece->start < size;
    }
    piece->start = dg_max(piece->start, 0);
    piece->count = node->outputs[output]->type.dims[piece->axis];
    return dg_dim_is_number(piece->count) && piece->count > 0;
}

/* `whole` has the value, and what is spared. */
static dg_splice splice_for(const dg_splice *whole, const range *piece)
{
    int64_t size = whole->first->type.dims[piece->axis];
    int64_t unit = dg_gcd(size, dg_gcd(piece->start, piece->count));
    dg_splice splice = *whole;

    splice.axis = piece->axis;
    splice.units = size / unit;
    splice.start = piece->start / unit;
    splice.count = piece->count / unit;
    splice.repeats = 1;
    return splice;
}

/* The pieces must not add up to more work than the whole. */
static bool is_read_in_pieces(dg_edit *edit, const dg_splice *whole)
{
    int64_t n_pieces = 0, n_taken = 0;
    int axis = -1;

    for (const dg_use *use = whole->first->uses; use; use = use->next) {
        range piece = {0};
        for (int i = 0; i < (use->node ? use->node->n_outputs : 1); i++, n_pieces++) {
            if (!find_piece(use, i, &piece) || (axis >= 0 && piece.axis != axis))
                return false;
            dg_splice splice = splice_for(whole, &piece);
            axis = piece.axis;
            n_taken += piece.count;
            if (n_taken > whole->first->type.dims[axis] || !dg_can_splice(edit, &splice))
                return false;
        }
    }
    return n_pieces >= 2;
}

static dg_value *compute_piece(dg_edit *edit, const dg_splice *whole, const dg_node *reader,
                               const range *piece)
{
    dg_splice splice = splice_for(whole, piece);
    dg_value *result = dg_edit_splice(edit, &splice);

    if (reader->op != &dg_op_gather)
        return result;
    return dg_edit_binary(edit, &dg_op_squeeze, result, dg_edit_int64(edit, piece->axis));
}

static void unfuse(dg_edit *edit, const dg_splice *whole)
{
    for (dg_use *use = whole->first->uses, *next; use && edit->status == DG_OK; use = next) {
        dg_node *reader = use->node;
        range piece = {0};

        next = use->next;
        edit->cursor = reader;
        for (int i = 0; i < reader->n_outputs && find_piece(use, i, &piece); i++) {
            if (reader->outputs[i]->uses)
                dg_edit_replace(edit, reader->outputs[i],
                                compute_piece(edit, whole, reader, &piece));
        }
        dg_edit_prune(edit, reader);
    }
}

dg_status dg_unfuse_products(dg_graph *graph,
                             bool (*is_spared)(const void *context, const dg_value *weight),
                             const void *context, dg_error *err)
{
    dg_edit edit = dg_edit_begin(graph, err);
    DG_LIST(dg_node *) producers = {0};
    dg_splice whole = {.is_spared = is_spared, .context = context};

    for (dg_node *node = graph->first; node; node = node->next) {
        whole.first = node->outputs[0];
        if (is_read_in_pieces(&edit, &whole))
            dg_edit_require_memory(&edit, DG_LIST_PUSH(&producers, node));
    }
    for (size_t i = 0; i < producers.count && edit.status == DG_OK; i++) {
        whole.first = producers.at[i]->outputs[0];
        if (!producers.at[i]->removed && is_read_in_pieces(&edit, &whole))
            unfuse(&edit, &whole);
    }
    free(producers.at);
    return dg_edit_commit_and_infer(&edit);
}

/* ---- And back ---- */

static dg_splice side_by_side(const dg_node *first, const dg_node *second)
{
    return (dg_splice){first->outputs[0], second->outputs[0], .axis = 1,
                       .units = 1,        .count = 1,         .repeats = 1};
}

/* The one other reader of the product's rows, if it can be joined. */
static dg_node *find_twin(dg_edit *edit, const dg_node *product)
{
    if (product->op != &dg_op_grouped_matmul)
        return NULL;

    const dg_use *uses = dg_input(product, 0)->uses;
    if (!uses->next || uses->next->next)
        return NULL;
    dg_node *other = uses->node == product ? uses->next->node : uses->node;
    if (!other || other == product)
        return NULL;
    dg_splice both = side_by_side(product, other);
    return dg_can_splice(edit, &both) ? other : NULL;
}

dg_status dg_fuse_grouped_products(dg_graph *graph, dg_error *err)
{
    dg_edit edit = dg_edit_begin(graph, err);

    for (dg_node *node = graph->first; node && edit.status == DG_OK; node = node->next) {
        dg_node *twin = find_twin(&edit, node);
        if (!twin)
            continue;

        dg_splice both = side_by_side(node, twin);
        dg_node_spec split = {&dg_op_split, .attrs = {DG_INT("axis", 1), DG_INT("num_outputs", 2)},
                              .n_outputs = 2};
        edit.cursor = node;
        split.in[0] = dg_edit_splice(&edit, &both);
        dg_node *halves = dg_edit_add_node(&edit, &split);
        if (!halves)
            break;
        dg_edit_replace_output(&edit, node, 0, halves->outputs[0]);
        dg_edit_replace_output(&edit, twin, 0, halves->outputs[1]);
        dg_edit_prune(&edit, twin);
        dg_edit_prune(&edit, node);
        node = halves;
    }
    return dg_edit_commit_and_infer(&edit);
}

#include "passes/cann/swap.h"

#include "graph/transaction.h"

/* The pattern's names for one operand. */
static const struct operand {
    const char *at_op, *swapped, *turned, *flat, *source;
} operands[] = {
    {"w", "w_swapped", "w_turned", "w_flat", "w_source"},
    {"scale", "scale_swapped", "scale_turned", "scale_flat", "scale_source"},
};

static const struct operand *const weight = &operands[0], *const scale = &operands[1];

static bool splits_k(const dg_node *node)
{
    return dg_grouped_port(node->op, DG_ROLE_ADDEND) >= 0;
}

static int port_of(const dg_node *node, const struct operand *operand)
{
    if (splits_k(node))
        return dg_grouped_port(node->op, operand == weight ? DG_ROLE_X : DG_ROLE_X_SCALE);
    return dg_grouped_port(node->op, operand == weight ? DG_ROLE_WEIGHT : DG_ROLE_WEIGHT_SCALE);
}

static const char *flag_of(const dg_node *node)
{
    return node->op == &dg_op_grouped_matmul_finalize_routing ? "transpose_w" : "transpose_weight";
}

/* Pattern 6's Reshape; else NULL. */
static dg_node *tail_of(const dg_match *match)
{
    return dg_bound(match, "w_typed") ? dg_bound_node(match, "w") : NULL;
}

/* The Bitcast that stays; else NULL. */
static dg_node *bitcast_of(const dg_match *match, const struct operand *operand)
{
    return dg_bound_node(match, operand == weight && tail_of(match) ? "w_typed" : operand->at_op);
}

/* ---- Which rules apply ---- */

static bool is_mx(dg_match *match)
{
    const dg_node *node = dg_match_root(match);
    return dg_input(node, port_of(node, scale))->type.dtype == DG_FLOAT8_E8M0;
}

/* The tail that pattern 6 keeps is a Reshape, but must not be reported as a swap that failed. */
static bool has_kept_tail(const dg_node *node)
{
    const dg_value *w = dg_input(node, port_of(node, weight));

    if (splits_k(node) || !dg_attr_int(node, flag_of(node)) || !dg_produced_by(w, &dg_op_reshape))
        return false;
    return !dg_swap_source(w, 1) && !dg_swap_source(dg_input(w->producer, 0), 0);
}

static bool is_mx_candidate(dg_match *match)
{
    return is_mx(match) && !has_kept_tail(dg_match_root(match));
}

static bool is_other_candidate(dg_match *match)
{
    return !is_mx(match) && !has_kept_tail(dg_match_root(match));
}

static bool has_some_chain(dg_match *match)
{
    return dg_bound(match, weight->turned) || dg_bound(match, scale->turned);
}

const dg_guard dg_guard_mx = {NULL, is_mx_candidate, "The scale is e8m0: the node is MX.",
                              .of_root = true};
const dg_guard dg_guard_not_mx = {NULL, is_other_candidate, "The node is not MX.", .of_root = true};
const dg_guard dg_guard_some_chain = {NULL, has_some_chain,
                                      "At least one swap is a chain of three nodes."};

/* ---- The node ---- */

static bool flag_is_clear(dg_match *match)
{
    const dg_node *node = dg_match_root(match);
    return !dg_attr_int(node, flag_of(node)) ||
           dg_refuse(match, "%s is set already", flag_of(node));
}

/* The operators themselves take no other x or y. */
static bool types_fuse(dg_match *match)
{
    return dg_require_dtype(match, "w", DG_TYPES_ROW_QUANT | DG_TYPE(DG_FLOAT4_E2M1));
}

static bool ranks_suffice(dg_match *match)
{
    int least_weight_rank = splits_k(dg_match_root(match)) ? 2 : 3;

    if (dg_bound_type(match, "x")->rank < 2 || dg_bound_type(match, "w")->rank < least_weight_rank)
        return dg_refuse(match, "the operands have shapes %s and %s; ranks 2 and %d are needed",
                         dg_bound_shape_text(match, "x").text, dg_bound_shape_text(match, "w").text,
                         least_weight_rank);
    return true;
}

const dg_guard dg_guard_swap_flag = {"flag", flag_is_clear, "The transpose flag is not set yet."};
const dg_guard dg_guard_swap_types = {
    "types", types_fuse,
    "x, the weight and a quantised y are int8, e4m3, e5m2, HiFloat8 or e2m1 at the operator."};
const dg_guard dg_guard_swap_ranks = {
    "ranks", ranks_suffice, "x, x1 and x2 are known to have rank 2 or more, and a weight 3."};

/* ---- Readers ---- */

static bool each_has_one_consumer(dg_match *match)
{
    const dg_node *root = dg_match_root(match);
    const dg_node *node;

    for (int i = 1; (node = dg_match_node(match, i)); i++) {
        const dg_value *value = node->outputs[0];
        bool is_measured = value == dg_bound(match, "w_swapped") && dg_bound(match, "sizes");
        if (!dg_require_private(match, value))
            return false;
        if (!dg_has_one_use(value) && !(is_measured && !value->uses->next->next))
            return dg_refuse(match, "\"%s\" also feeds another input of node \"%s\"", value->name,
                             root->name);
        if (dg_has_control_edges(node))
            return dg_refuse(match, "a control edge orders node \"%s\"", node->name);
    }
    return true;
}

const dg_guard dg_guard_one_consumer = {
    "one-consumer", each_has_one_consumer,
    "Each node of a swap, each Bitcast and the tail has one consumer and no control edge. Being an "
    "output of the graph counts as a consumer; the Shape that gives the tail its target does not. "
    "A source may have any number."};

/* ---- Proof ---- */

/* Whether `longer` is `shorter` behind an axis of size 1. */
static bool differs_by_leading_one(const dg_type *longer, const dg_type *shorter)
{
    if (longer->rank < 1 || longer->dims[0] != 1)
        return false;
    dg_type rest = dg_type_make(longer->dtype, longer->rank - 1, longer->dims + 1);
    return dg_shapes_provably_equal(&rest, shorter);
}

static bool is_per_channel_scale(dg_match *match, const struct operand *operand)
{
    return operand == scale && !is_mx(match);
}

static bool chain_is_swap(dg_match *match, const struct operand *operand)
{
    const dg_type *source = dg_bound_type(match, operand->source);
    const dg_type *flat = dg_bound_type(match, operand->flat);
    const dg_value *turned = dg_bound(match, operand->turned);
    const dg_type *swapped = dg_bound_type(match, operand->swapped);

    if (differs_by_leading_one(source, flat) && differs_by_leading_one(swapped, &turned->type))
        return dg_swap_source(turned, 0);
    return is_per_channel_scale(match, operand) && dg_shapes_provably_equal(source, flat) &&
           dg_shapes_provably_equal(swapped, &turned->type) && dg_swap_source(turned, 1);
}

static dg_text path_text(const dg_match *match, const struct operand *operand)
{
    const char *const names[] = {operand->source, operand->flat, operand->turned, operand->swapped};
    dg_text text = {""};

    for (size_t i = 0; i < DG_COUNT(names); i++) {
        if (dg_bound(match, names[i]))
            dg_text_append(&text, "%s%s", i ? " -> " : "",
                           dg_bound_shape_text(match, names[i]).text);
    }
    return text;
}

static bool operand_is_swapped(dg_match *match, const struct operand *operand)
{
    const dg_value *source = dg_bound(match, operand->source);
    int axis = splits_k(dg_match_root(match)) ? 0 : 1;
    bool is_swap = dg_bound(match, operand->turned)
                       ? chain_is_swap(match, operand)
                       : dg_swap_source(dg_bound(match, operand->swapped), axis) != NULL;

    if (!is_swap)
        return dg_refuse(match, "\"%s\" goes %s, which does not provably exchange axes %d and %d",
                         source->name, path_text(match, operand).text, axis, axis + 1);
    if (is_per_channel_scale(match, operand) &&
        (source->type.rank != 3 || source->type.dims[2] != 1))
        return dg_refuse(match,
                         "the scale's source is %s, not [E, N, 1]; the flag does not "
                         "transpose a per-channel scale",
                         dg_bound_shape_text(match, operand->source).text);
    return true;
}

static bool swaps_are_true(dg_match *match)
{
    return operand_is_swapped(match, weight) &&
           (!dg_bound(match, scale->source) || operand_is_swapped(match, scale));
}

static bool bitcasts_keep_width(dg_match *match)
{
    for (const struct operand *operand = operands; operand <= scale; operand++) {
        const dg_node *bitcast = bitcast_of(match, operand);
        if (!bitcast)
            continue;
        dg_dtype from = dg_input(bitcast, 0)->type.dtype, to = bitcast->outputs[0]->type.dtype;
        bool fits = operand == weight && tail_of(match)
                        ? (from == DG_INT8 || from == DG_UINT8) && to == DG_FLOAT4_E2M1
                        : dg_dtype_bits(from) == dg_dtype_bits(to);
        if (!fits)
            return dg_refuse(match, "node \"%s\" turns %s into %s", bitcast->name,
                             dg_dtype_name(from), dg_dtype_name(to));
    }
    return true;
}

/* An e2m1 weight is also valid K-paired, or packed along N; only the sizes tell which it is. */
static bool source_runs_along_k(dg_match *match)
{
    if (dg_bound_type(match, "w")->dtype != DG_FLOAT4_E2M1)
        return true;

    dg_symbols *symbols = dg_match_symbols(match);
    const dg_type *x = dg_bound_type(match, "x"), *source = dg_bound_type(match, weight->source);
    dg_dim last = source->rank > 0 ? source->dims[source->rank - 1] : DG_DIM_UNKNOWN;
    dg_dim depth = dg_dim_mul(symbols, last, dg_dtype_bits(source->dtype) / 4);
    if (!dg_dims_provably_equal(depth, x->dims[x->rank - 1]))
        return dg_refuse(match, "the source's last axis holds %s elements, but K is %s",
                         dg_dim_text(symbols, depth).text,
                         dg_dim_text(symbols, x->dims[x->rank - 1]).text);
    return true;
}

/* Whether a computed target of the tail multiplies the three sizes by 1, 1 and `widening`. */
static bool target_follows_sizes(const dg_match *match, int widening)
{
    const dg_value *sizes = dg_bound(match, "sizes"), *factors = dg_bound(match, "factors");

    if (!sizes)
        return true;
    if (sizes->ints.count != 3 || !factors)
        return sizes->ints.count == 3 && widening == 1;
    const dg_ints *by = &factors->ints;
    return by->count == 3 && by->at[0] == 1 && by->at[1] == 1 && by->at[2] == widening;
}

static bool tail_joins_pairs(dg_match *match)
{
    int widening = bitcast_of(match, weight) ? 2 : 1;
    dg_type expected = *dg_bound_type(match, weight->swapped);

    expected.dims[2] = dg_dim_mul(dg_match_symbols(match), expected.dims[2], widening);
    if (expected.rank != 3 || !dg_shapes_provably_equal(&expected, dg_bound_type(match, "w")))
        return dg_refuse(match, "the tail gives %s, not provably %s",
                         dg_bound_shape_text(match, "w").text,
                         dg_shape_text(dg_match_symbols(match), &expected).text);
    if (!target_follows_sizes(match, widening))
        return dg_refuse(match, "the tail's target is not the swap's shape times [1, 1, %d]",
                         widening);
    return true;
}

const dg_guard dg_guard_true_swap = {
    "proof", swaps_are_true,
    "Each swap provably exchanges just its two axes. A lone Reshape does so only if one of the two "
    "sizes is 1. In a chain, the Reshapes drop and restore a leading 1; around a per-channel "
    "scale, whose source must be [E, N, 1], they may instead change nothing. A symbolic size "
    "matches only one that is provably equal."};
const dg_guard dg_guard_bitcast_width = {
    "bitcast", bitcasts_keep_width,
    "A Bitcast is between equally wide types; before a tail, it is from int8 or uint8 to e2m1."};
const dg_guard dg_guard_packed_along_k = {
    "packed-along-k", source_runs_along_k,
    "The last axis of an e2m1 weight's source provably holds x's K elements."};
const dg_guard dg_guard_tail = {
    "tail", tail_joins_pairs,
    "The tail joins the Bitcast's pairs into the last axis, or without a Bitcast changes nothing."};

/* ---- The rewrite ---- */

static void retarget_tail(dg_edit *edit, const dg_match *match, dg_node *tail)
{
    dg_value *source = dg_bound(match, weight->source);
    dg_node *shape = dg_bound_node(match, "sizes"), *product = dg_bound_node(match, "target");

    if (!bitcast_of(match, weight))
        dg_edit_set_input(edit, tail, 0, source);
    if (shape) {
        dg_edit_set_input(edit, shape, 0, source);
        if (product)
            dg_edit_touch(edit, product);
        dg_edit_touch(edit, tail);
        return;
    }

    int64_t target[] = {0, 0, -1};
    if (dg_type_is_static(&source->type) && dg_type_count(&source->type) > 0) {
        int widening = bitcast_of(match, weight) ? 2 : 1;
        for (int axis = 0; axis < 3; axis++)
            target[axis] = source->type.dims[axis] * (axis == 2 ? widening : 1);
    }
    dg_edit_remove_attr(edit, tail, "allowzero");
    dg_edit_set_input(edit, tail, 1, dg_edit_int64s(edit, target, 3));
}

/* Types are inferred again in the order of these edits, so they go from the sources to the node. */
void dg_remove_swaps(dg_edit *edit, const dg_match *match)
{
    dg_node *root = dg_match_root(match);

    for (const struct operand *operand = operands; operand <= scale; operand++) {
        if (bitcast_of(match, operand))
            dg_edit_set_input(edit, bitcast_of(match, operand), 0,
                              dg_bound(match, operand->source));
    }
    if (tail_of(match))
        retarget_tail(edit, match, tail_of(match));

    for (const struct operand *operand = operands; operand <= scale; operand++) {
        dg_value *source = dg_bound(match, operand->source);
        if (source && !dg_bound_node(match, operand->at_op))
            dg_edit_set_input(edit, root, port_of(root, operand), source);
        if (source && splits_k(root))
            dg_edit_set_mark(edit, root, port_of(root, operand), DG_K_FIRST);
    }
}

void dg_absorb_swaps(dg_edit *edit, const dg_match *match)
{
    dg_node *root = dg_match_root(match);

    dg_remove_swaps(edit, match);
    dg_edit_set_attr(edit, root, (dg_attr)DG_INT(flag_of(root), 1));
}

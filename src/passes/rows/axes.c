#include "passes/rows/axes.h"

#include "graph/transaction.h"
#include "ops/attention/packed.h"
#include "passes/common.h"

#include <string.h>

/* ---- By the rules ---- */

/* They are the same letter for an axis that holds the whole batch. */
struct letters {
    char batch, token; /* no batch is '\0' */
};

static struct letters letters_of(const dg_rule_operand *operand, dg_row_axes axes)
{
    struct letters letters = {'\0', operand->letters[axes.token]};

    if (axes.batch != DG_NO_AXIS)
        letters.batch = operand->letters[axes.batch];
    if (axes.batch == axes.token && operand->inner[axes.token][0])
        letters.token = operand->inner[axes.token][0];
    return letters;
}

static int axis_of(const dg_rule_operand *operand, char letter)
{
    const char *found = letter ? strchr(operand->letters, letter) : NULL;
    return found ? (int)(found - operand->letters) : DG_NO_AXIS;
}

static dg_row_axes find_letters(const dg_rule_operand *operand, struct letters letters)
{
    dg_row_axes axes = {axis_of(operand, letters.batch), axis_of(operand, letters.token)};

    if (axes.batch != DG_NO_AXIS && operand->inner[axes.batch][0] == letters.token)
        axes.token = axes.batch;
    return axes;
}

static bool has_extents(dg_symbols *symbols, const dg_type *type, dg_tokens tokens,
                        dg_row_axes axes)
{
    if (axes.batch == axes.token)
        return dg_dims_provably_equal(type->dims[axes.token],
                                      dg_dim_mul(symbols, tokens.batch, tokens.length));
    return dg_dims_provably_equal(type->dims[axes.token], tokens.length) &&
           (axes.batch == DG_NO_AXIS ||
            dg_dims_provably_equal(type->dims[axes.batch], tokens.batch));
}

/* One with a batch but no tokens would have to be repeated along an axis that it may lack. */
static bool can_be_packed(dg_symbols *symbols, const dg_type *type, dg_tokens tokens,
                          dg_row_axes axes)
{
    if (!dg_has_rows(axes))
        return axes.batch == DG_NO_AXIS;
    return dg_dtype_in(type->dtype, DG_TYPES_BYTES) && type->format == DG_FORMAT_ND &&
           has_extents(symbols, type, tokens, axes);
}

static bool is_cut_freely(const dg_sharding_rule *rule, char letter)
{
    if (!letter)
        return true;
    if (dg_is_always_whole(rule, letter))
        return false;

    const dg_factor *factor = &rule->factors[dg_factor_index(letter)];
    return !factor->is_reduced && !factor->must_divide[0] && !factor->must_divide[1];
}

/* A hook that adapts the node to its blocks may go by their sizes or places. Gather and the
 * reductions use theirs only for an axis that they reduce. */
static bool is_alike_for_all_blocks(const dg_op_def *op)
{
    return !op->sharding->localise || op == &dg_op_gather ||
           op->sharding == dg_op_reduce_mean.sharding;
}

/* The elements of a row, if they are a number. */
static dg_dim count_in_row(const dg_type *type, dg_row_axes axes)
{
    dg_dim count = 1;

    for (int axis = 0; axis < type->rank; axis++) {
        if (axis != axes.batch && axis != axes.token)
            count = dg_dim_mul(NULL, count, type->dims[axis]);
    }
    return dg_dim_is_number(count) && count > 0 ? count : DG_DIM_UNKNOWN;
}

/* A view may join the two axes or split them, which no cut of a mesh could follow. */
static bool view_keeps_rows(const dg_node *view, dg_tokens tokens, const dg_row_axes *axes)
{
    const dg_type *x = &dg_input(view, 0)->type, *y = &view->outputs[0]->type;

    return dg_has_all_rows(tokens, axes[0]) && x->dtype == y->dtype &&
           dg_dims_provably_equal(count_in_row(x, axes[0]), count_in_row(y, axes[view->n_inputs]));
}

static bool follow_rule(const dg_sharding_rule *rule, dg_tokens tokens, int operand,
                        dg_row_axes *axes)
{
    const dg_node *node = rule->node;
    struct letters letters = letters_of(&rule->in[operand], axes[operand]);

    if (rule->is_fallback || letters.batch == DG_WHOLE || letters.token == DG_WHOLE)
        return false;
    for (int i = 0; i < dg_count_operands(node); i++) {
        axes[i] = find_letters(&rule->in[i], letters);
        if (!can_be_packed(node->graph->model->symbols, rule->in[i].type, tokens, axes[i]))
            return false;
    }
    for (int i = 0; i < node->n_outputs; i++) {
        if (dg_output_is_needed(node, i) && !dg_has_all_rows(tokens, axes[node->n_inputs + i]))
            return false;
    }
    if (node->op->flags & DG_OP_VIEW)
        return view_keeps_rows(node, tokens, axes);
    /* A weight is packed for its kernel, and the indices of a table must all be checked. */
    if (node->op->weight_layout && dg_has_rows(axes[1]))
        return false;
    return is_alike_for_all_blocks(node->op) && is_cut_freely(rule, letters.batch) &&
           is_cut_freely(rule, letters.token);
}

bool dg_follow_rows(dg_edit *edit, const dg_node *node, dg_tokens tokens, int operand,
                    dg_row_axes *axes)
{
    dg_arena arena = {0};
    dg_sharding_rule rule;

    if (node->op->flags & (DG_OP_RANDOM | DG_OP_COLLECTIVE))
        return false;

    bool follows =
        dg_edit_require_memory(edit, dg_sharding_rule_of(node, DG_ONE_NODE, &arena, &rule)) &&
        follow_rule(&rule, tokens, operand, axes);
    dg_arena_free(&arena);
    return follows;
}

/* ---- Attention ---- */

static bool mask_fits(const dg_value *mask, const dg_dim scores[DG_HEAD_RANK])
{
    for (int axis = 0; mask && axis < mask->type.rank; axis++) {
        dg_dim extent = mask->type.dims[axis];
        if (extent != 1 &&
            !dg_dims_provably_equal(extent, scores[axis + DG_HEAD_RANK - mask->type.rank]))
            return false;
    }
    return true;
}

static int place_in(const dg_perm *perm, int axis)
{
    int place = 0;

    while (perm->at[place] != axis)
        place++;
    return place;
}

bool dg_find_attention_rows(const dg_node *node, dg_attention_rows *rows, dg_row_axes *axes)
{
    static const char *const perm_names[] = {"q_perm", "k_perm", "v_perm"};
    static const int token_axes[] = {DG_LENGTH, DG_DEPTH, DG_LENGTH}; /* the keys are transposed */
    dg_tokens tokens[DG_COUNT(perm_names)];

    if (node->op != &dg_op_fused_attention || node->outputs[0]->type.rank != DG_HEAD_RANK)
        return false;
    for (int i = DG_FUSED_Q; i <= DG_FUSED_V; i++) {
        dg_perm perm = dg_perm_of_attr(node, perm_names[i]);
        const dg_dim *dims = node->inputs[i].value->type.dims;
        int batch = (int)perm.at[DG_BATCH], token = (int)perm.at[token_axes[i]];
        tokens[i] = (dg_tokens){dims[batch], dims[token]};
        axes[i] = dg_axes_for(tokens[i], batch, token);
    }

    dg_tokens queries = tokens[DG_FUSED_Q], keys = tokens[DG_FUSED_K];
    dg_perm q = dg_perm_of_attr(node, "q_perm"), y = dg_perm_of_attr(node, "out_perm");
    dg_dim heads = dg_input(node, DG_FUSED_Q)->type.dims[q.at[DG_HEADS]];
    for (int i = DG_FUSED_MASK; i < node->n_inputs; i++) {
        axes[i] = DG_NO_ROWS;
        if (!mask_fits(dg_input(node, i),
                       (const dg_dim[]){queries.batch, heads, queries.length, keys.length}))
            return false;
    }
    axes[node->n_inputs] = dg_axes_for(queries, place_in(&y, DG_BATCH), place_in(&y, DG_LENGTH));
    *rows = (dg_attention_rows){queries, dg_same_tokens(queries, keys)};
    return dg_same_tokens(keys, tokens[DG_FUSED_V]) &&
           dg_dims_provably_equal(queries.batch, keys.batch);
}

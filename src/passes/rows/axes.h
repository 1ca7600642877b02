/* Where a node's operands have their rows. An axis that the operator's sharding rule lets any mesh
 * cut is computed element by element, so its elements may as well be left out. */
#ifndef DG_PASSES_ROWS_AXES_H
#define DG_PASSES_ROWS_AXES_H

#include "graph/edit.h"
#include "ops/rows/rows.h"

/* A batch of sequences. */
typedef struct dg_tokens {
    dg_dim batch, length;
} dg_tokens;

static inline bool dg_same_tokens(dg_tokens a, dg_tokens b)
{
    return dg_dims_provably_equal(a.batch, b.batch) && dg_dims_provably_equal(a.length, b.length);
}

/* A batch of one has no axis, as an extent of 1 has no letter in the rules. */
static inline dg_row_axes dg_axes_for(dg_tokens tokens, int batch, int token)
{
    return (dg_row_axes){tokens.batch == 1 ? DG_NO_AXIS : batch, token};
}

static inline bool dg_has_rows(dg_row_axes axes)
{
    return axes.token != DG_NO_AXIS;
}

static inline bool dg_same_axes(dg_row_axes a, dg_row_axes b)
{
    return a.batch == b.batch && a.token == b.token;
}

/* Whether there is a row for each token, and not only one for each position. */
static inline bool dg_has_all_rows(dg_tokens tokens, dg_row_axes axes)
{
    return dg_has_rows(axes) && (axes.batch != DG_NO_AXIS || tokens.batch == 1);
}

/* In both of these, `axes` has an entry for each input and then for each output. */

/* Whether the node works row by row, given the entry of one operand. It fills in the others. */
bool dg_follow_rows(dg_edit *edit, const dg_node *node, dg_tokens tokens, int operand,
                    dg_row_axes *axes);

typedef struct dg_attention_rows {
    dg_tokens queries;
    bool has_as_many_keys;
} dg_attention_rows;

/* Whether it is a FusedAttention that could take packed rows. The keys and values get axes too. */
bool dg_find_attention_rows(const dg_node *node, dg_attention_rows *rows, dg_row_axes *axes);

#endif

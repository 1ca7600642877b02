/* Which rows of each value are needed.
 *
 * A walk forwards follows the rows from each attention. A walk backwards then starts at whatever
 * reads only some of them, and carries that need up through the nodes that work row by row. */
#ifndef DG_PASSES_ROWS_PLAN_H
#define DG_PASSES_ROWS_PLAN_H

#include "passes/rows/axes.h"
#include "rewrite/pass.h"

enum { DG_MAX_SELECTIONS = 32 };

typedef struct dg_size_source {
    dg_value *value; /* NULL for a number */
    int axis;
} dg_size_source;

/* Some rows of a batch: those that its masks keep, or a pick of the same few from each sequence. */
typedef struct dg_selection {
    dg_tokens tokens;
    dg_size_source sizes[2]; /* of the batch and the length */
    bool is_pick;
    int64_t bounds[2]; /* of a pick, as in a Slice */
    struct dg_selection
        *kept;      /* the kept rows of the same batch, which include any pick; or NULL */
    dg_node *node;  /* the first attention, or the last node that picks */
    bool is_used;   /* false for kept rows that no mask hides, and if nothing is saved */
    int n_products; /* that compute just these rows */
} dg_selection;

typedef struct dg_row_set {
    dg_selection *selection; /* NULL for all */
    dg_row_axes axes;
} dg_row_set;

typedef struct dg_value_rows {
    uint64_t feeds;         /* on whose data it depends: a bit for each, modulo 64 */
    bool follows_attention; /* by any path */
    dg_row_set source;      /* if it follows one row by row: that one's kept rows, used or not */
    bool is_padded;         /* the masks of that one are for its own sequences */

    dg_row_set needed; /* by its readers so far, and in the end those that are computed */
    bool is_whole;     /* some reader needs all */
    bool enters_kept;  /* some reader takes its kept rows */
    bool decides;      /* which rows are kept depends on it, so it must not depend on that */
} dg_value_rows;

typedef enum dg_row_role {
    DG_COMPUTES_ALL,
    DG_COMPUTES_SOME,
    DG_PICKS,  /* a Gather or Slice */
    DG_WEIGHS, /* another input, its weights or indices, says which rows of one input count */
} dg_row_role;

typedef struct dg_node_rows {
    dg_node *node;
    dg_row_set *operands;  /* what it takes of each input, and then gives in each output */
    bool is_masked;        /* an attention with a mask that is made from a feed */
    bool has_as_many_keys; /* as queries */
    bool hides_keys;       /* both, so that its masks have a say in which rows are kept */
    dg_selection *shown;   /* the kept rows, if in use, which then have every key that it shows */
    dg_row_role role;
    int weights;
    dg_row_test test; /* of the weights */
    dg_row_axes weight_axes;
    bool is_untame, could_read_some, picks_in_vain; /* in any walk, for refusals */
} dg_node_rows;

typedef struct dg_rows_plan {
    dg_edit *edit;
    bool skips_padding; /* outputs may then be zero there */
    dg_arena arena;
    dg_value_rows *values; /* by id */
    dg_node_rows *nodes;   /* in the graph's order */
    int n_values, n_nodes;
    dg_row_axes *axes; /* room for one node's */
    dg_selection selections[DG_MAX_SELECTIONS];
    int n_selections;
} dg_rows_plan;

static inline dg_value_rows *dg_rows_of_value(const dg_rows_plan *plan, const dg_value *value)
{
    return &plan->values[value->id];
}

/* Takes a zeroed plan with its first two fields set; the caller frees its arena. False if the
 * transaction has failed. */
bool dg_plan_rows(dg_rows_plan *plan);
/* The walk backwards, again, for after a selection has been taken out of use. */
void dg_find_needed_rows(dg_rows_plan *plan);
/* The products that compute only kept rows. */
int dg_count_kept_products(const dg_rows_plan *plan);

/* Makes the graph compute as planned. */
void dg_rewrite_rows(const dg_rows_plan *plan);

#endif

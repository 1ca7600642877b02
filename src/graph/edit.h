/* Changing a graph, as a transaction.
 *
 * The first failure sticks: later calls do nothing and give NULL, and the commit rolls everything
 * back. So a rewrite is written straight through, without checks. */
#ifndef DG_GRAPH_EDIT_H
#define DG_GRAPH_EDIT_H

#include "graph/op.h"

typedef struct dg_edit {
    dg_graph *graph;
    dg_error *err;
    dg_status status;
    dg_node *cursor;    /* new nodes go before it and take its name */
    const char *author; /* the pass, for `made_by`; or NULL */
    int64_t steps_left; /* the transaction fails when they run out */

    DG_LIST(dg_node *) touched; /* made or changed since the last dg_edit_settle */
    DG_LIST(struct dg_undo) undo;
    dg_scratch scratch;
} dg_edit;

dg_edit dg_edit_begin(dg_graph *graph, dg_error *err);
/* Checks and infers the touched nodes again, in the order in which they were touched. */
dg_status dg_edit_settle(dg_edit *edit);
/* Makes the changes so far permanent: a later failure goes back only to here. */
void dg_edit_checkpoint(dg_edit *edit);
/* Settles and ends the transaction. If it has failed, the graph is exactly as it was. */
dg_status dg_edit_commit(dg_edit *edit);
/* Fails the transaction, naming the cursor's node. */
void dg_edit_fail(dg_edit *edit, dg_status status, const char *format, ...) DG_PRINTF(3, 4);

/* ---- Constants ---- */

dg_value *dg_edit_constant(dg_edit *edit, dg_constant *constant); /* NULL fails: out of memory */
dg_value *dg_edit_tensor(dg_edit *edit, const dg_type *type, const void *data); /* copies */
dg_value *dg_edit_int64s(dg_edit *edit, const int64_t *values, int count);      /* of rank 1 */
/* A static shape full of one value, in an ordinary dtype. */
dg_value *dg_edit_filled(dg_edit *edit, const dg_type *type, double value);
dg_value *dg_edit_scalar(dg_edit *edit, dg_dtype dtype, double value);

/* ---- Nodes ---- */

typedef struct dg_node_spec {
    const dg_op_def *op;
    dg_value *in[DG_MAX_PORTS];  /* up to the last that is not NULL */
    dg_attr attrs[DG_MAX_ATTRS]; /* copied; one without a name is skipped */
    int n_outputs;               /* 0 means 1 */
    const char *name;            /* copied; NULL means the cursor's */
    int marks[DG_MAX_PORTS];     /* of the inputs */
} dg_node_spec;

/* Adds a node, checked and with its types inferred. */
dg_node *dg_edit_add_node(dg_edit *edit, const dg_node_spec *spec);
/* The same, giving its first output. */
dg_value *dg_edit_add(dg_edit *edit, const dg_node_spec *spec);
/* Adds a node like one of another graph, with its names and attributes. The caller sets every
 * input; it is inferred when the transaction settles. */
dg_node *dg_edit_add_copy(dg_edit *edit, const dg_node *original);

/* `index` may be past the last input, and `value` may be NULL to leave the input out. */
void dg_edit_set_input(dg_edit *edit, dg_node *node, int index, dg_value *value);
void dg_edit_set_mark(dg_edit *edit, dg_node *node, int index, int mark);
void dg_edit_set_attr(dg_edit *edit, dg_node *node, dg_attr attr);
void dg_edit_remove_attr(dg_edit *edit, dg_node *node, const char *name);

/* Moves every use of `old`, the graph's outputs included, to `replacement`, which takes over the
 * name if it has no use yet. Its own producer keeps reading `old`. Fails if their types provably
 * differ. */
void dg_edit_replace(dg_edit *edit, dg_value *old, dg_value *replacement);

/* Moves the control edges of `from`, both ways, to `to`. */
void dg_edit_move_control_edges(dg_edit *edit, dg_node *from, dg_node *to);

/* If the node is dead, removes it, and then whatever that leaves dead. NULL is allowed. */
void dg_edit_prune(dg_edit *edit, dg_node *node);

/* ---- The whole graph ---- */

/* Upgrades the nodes of old opsets, checks every node and infers every type. The graph must be
 * sorted, and its inputs must have types. */
dg_status dg_graph_infer(dg_graph *graph, dg_error *err);

#endif

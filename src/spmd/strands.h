/* What automatic sharding goes by. The axes that rules tie together form a strand: cut one, and
 * propagation cuts them all. */
#ifndef DG_SPMD_STRANDS_H
#define DG_SPMD_STRANDS_H

#include "spmd/planner.h"

#define DG_NO_AXIS (-1)

/* One axis of one value, in a union-find forest. The root stands for its strand. */
typedef struct dg_strand {
    const dg_value *value;
    int axis;
    struct dg_strand *parent; /* NULL at the root */
    struct dg_strand *next;   /* round the strand */
    bool is_column, is_row;   /* of a product's weight */
    bool is_looked_up;        /* the axis of a table that indices select from */

    /* At the root. */
    const dg_node *closer; /* the first product that sums over the strand */
    dg_dim n_heads;        /* the least size that a mesh axis must divide; 0 if there is none */
    bool shares_heads;     /* the queries have more */
    dg_dim n_query_heads;  /* if key heads would be repeated to suit them; else 0 */
    const dg_factor *odd_factor; /* any other that the mesh axis does not divide; or NULL */
    const char *obstacle;        /* why the strand must stay whole; or NULL */
    const char *culprit;
    const char *output; /* of the model, that has the axis; or NULL */
    bool is_batch, is_judged;
} dg_strand;

typedef struct dg_finder {
    dg_planner *planner;
    dg_strand **members; /* by value id, then axis */
    int batch_axis, model_axis, expert_axis;
} dg_finder;

/* Fills in `members`. False if memory is short. */
bool dg_find_strands(dg_finder *work);
dg_strand *dg_root_of(dg_strand *each);
dg_strand *dg_strand_of(const dg_finder *work, const dg_value *value, int axis);

/* The value may be NULL. */
bool dg_is_weight(const dg_finder *work, const dg_value *value);
/* Whether an input that is no weight has this letter. */
bool dg_activation_has(const dg_finder *work, const dg_site *site, char letter);
/* If the node multiplies an activation by a weight, that input and its summed axis. */
dg_strand *dg_find_rows(const dg_finder *work, const dg_site *site, int *input);

/* Data and expert parallelism, in auto_experts.c. The first may give `expert_axis` the batch,
 * instead of the inside of layers.
 */
void dg_cut_batch(dg_finder *work);
void dg_deal_out_experts(const dg_finder *work);

/* Tensor parallelism along `model_axis`, in auto_layers.c. */
void dg_cut_inside_layers(const dg_finder *work);

#endif

/* Gathering elementwise nodes into a chain, for a fused node or for an epilogue. */
#ifndef DG_PASSES_CPU_CHAIN_H
#define DG_PASSES_CPU_CHAIN_H

#include "ops/elementwise/epilogue.h"
#include "passes/common.h"

typedef struct dg_gathered {
    dg_chain chain;
    dg_value *inputs[DG_MAX_CHAIN_INPUTS];
    dg_node *last; /* whose result the chain gives; NULL if no node was taken */
    int n_nodes;

    /* Why it took no further elementwise node; `guard` is NULL if there was none. */
    const char *guard;
    dg_text reason;
} dg_gathered;

/* The longest chain that starts with this node, and whose steps nothing else reads. */
dg_gathered dg_gather_chain(dg_node *head);
/* Adds a node in the place of a chain's last, and removes the chain. */
void dg_replace_chain(dg_edit *edit, dg_node *last, const dg_node_spec *spec);

/* ---- For a rule whose root is a product or a convolution, without steps ---- */

/* A filter: an elementwise node reads the root. */
extern const dg_guard dg_guard_steps_follow;
/* Together: some of those nodes can be its epilogue. */
extern const dg_guard dg_guard_steps_fit, dg_guard_steps_are_private;

/* Replaces those nodes by `spec`, which is the root's, with them as its steps. */
void dg_absorb_steps(dg_edit *edit, const dg_match *match, dg_node_spec *spec,
                     dg_epilogue_ports ports);

#endif

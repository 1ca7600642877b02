/* Finding the nodes from a routing to the tokens' results. The place of a sorted row depends on all
 * tokens, so the rule of no single node can let them be cut. But where the sort is undone again,
 * the layer as a whole treats each token alone, and may be run on any block of them. */
#ifndef DG_OPS_MOE_EXPERT_LAYER_H
#define DG_OPS_MOE_EXPERT_LAYER_H

#include "graph/sharding_rule.h"

enum { DG_ROUTING_TOKENS, DG_ROUTING_CHOICES }; /* the routing's inputs */
enum { DG_MOST_LAYER_NODES = 48 };

typedef struct dg_layer_node {
    const dg_node *node;
    /* Bit i: axis 0 of operand i has an entry for each token, or for each of its choices. The
     * outputs are counted after the inputs. */
    unsigned token_operands;
    bool is_in_token_order; /* it comes before the sort, or from its undoing on */
} dg_layer_node;

typedef struct dg_expert_layer {
    const dg_node *routing;
    /* Its axis 0 is the tokens, and nothing else of the layer is read outside it. A token reaches
     * it only through the products with its own experts. */
    const dg_value *result;
    dg_dim n_tokens;
    int64_t n_experts, n_chosen;
    dg_layer_node nodes[DG_MOST_LAYER_NODES];
    int n_nodes;
} dg_expert_layer;

/* False unless the node is a routing that starts such a layer. `rule_of` gives a node's rule. */
bool dg_find_expert_layer(const dg_node *node,
                          const dg_sharding_rule *(*rule_of)(void *, const dg_node *),
                          void *context, dg_expert_layer *layer);

#endif

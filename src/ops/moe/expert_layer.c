/* Follows the routing's outputs through the graph. Each value that comes of them has a meaning, and
 * each node that reads one must keep to that. */
#include "ops/moe/expert_layer.h"

#include "ops/moe/grouped.h"

#include <string.h>

typedef enum meaning {
    OUTSIDE,
    COPIES,   /* sorted rows, in which a token may show without having met an expert */
    PRODUCTS, /* sorted rows that the experts have made */
    GROUPS,
    ORDER,   /* of each sorted row: its place among all choices */
    INVERSE, /* of each choice: its sorted row */
    OWNERS,  /* of each sorted row: its token */
} meaning;

enum { MOST_OPERANDS = 32, MOST_VALUES = 2 * DG_MOST_LAYER_NODES };

struct walk {
    dg_expert_layer *layer;
    const dg_sharding_rule *(*rule_of)(void *, const dg_node *);
    void *context;
    struct {
        const dg_value *value;
        meaning meaning;
    } known[MOST_VALUES];
    int n_known;
    int n_open_uses; /* of those, by nodes that have not been reached */
};

static const dg_sharding_rule *rule_at(const struct walk *walk, const dg_node *node)
{
    return walk->rule_of(walk->context, node);
}

static bool reads_elements(const struct walk *walk, const dg_use *use)
{
    return !use->node || rule_at(walk, use->node)->in[use->index].role != DG_OPERAND_TYPE_ONLY;
}

static meaning meaning_of(const struct walk *walk, const dg_value *value)
{
    for (int i = 0; i < walk->n_known; i++) {
        if (walk->known[i].value == value)
            return walk->known[i].meaning;
    }
    return OUTSIDE;
}

static bool is_sorted(meaning of_value)
{
    return of_value == COPIES || of_value == PRODUCTS;
}

static bool give_meaning(struct walk *walk, const dg_value *value, meaning given)
{
    if (walk->n_known == MOST_VALUES)
        return false;
    walk->known[walk->n_known].value = value;
    walk->known[walk->n_known++].meaning = given;
    for (const dg_use *use = value->uses; use; use = use->next)
        walk->n_open_uses += reads_elements(walk, use);
    return true;
}

static bool give_outputs(struct walk *walk, const dg_node *node, meaning given)
{
    for (int i = 0; i < node->n_outputs; i++) {
        if (!give_meaning(walk, node->outputs[i], given))
            return false;
    }
    return true;
}

static bool add_node(const struct walk *walk, dg_layer_node entry)
{
    dg_expert_layer *layer = walk->layer;

    if (layer->n_nodes == DG_MOST_LAYER_NODES)
        return false;
    layer->nodes[layer->n_nodes++] = entry;
    return true;
}

static unsigned output_bits(const dg_node *node)
{
    return ((1U << node->n_outputs) - 1) << node->n_inputs;
}

/* The operands that share axis 0 with this input. None, unless the node treats each position along
 * that axis alone, and it is axis 0 wherever it appears. */
static unsigned rows_of(const struct walk *walk, const dg_node *node, int input)
{
    const dg_sharding_rule *rule = rule_at(walk, node);
    char letter = rule->in[input].letters[0];
    unsigned operands = 0;

    if (rule->in[input].rank == 0 || dg_is_always_whole(rule, letter) ||
        dg_count_operands(node) >= MOST_OPERANDS)
        return 0;
    for (int i = 0; i < dg_count_operands(node); i++) {
        const char *found = strrchr(rule->in[i].letters, letter);
        bool is_read_output = i >= node->n_inputs && node->outputs[i - node->n_inputs]->uses;
        if (found ? found != rule->in[i].letters : is_read_output)
            return 0;
        operands |= (unsigned)(found != NULL) << i;
    }
    return operands;
}

static bool has_row_for_each_token(const struct walk *walk, const dg_value *value)
{
    return value->type.rank > 0 &&
           dg_dims_provably_equal(value->type.dims[0], walk->layer->n_tokens);
}

/* ---- The nodes on sorted rows ---- */

static bool is_owners(const struct walk *walk, const dg_value *value)
{
    meaning found = meaning_of(walk, value);
    return found == OWNERS || (found == ORDER && walk->layer->n_chosen == 1);
}

static bool fits_role(const struct walk *walk, const dg_value *value, dg_grouped_role role)
{
    if (role == DG_ROLE_X || role == DG_ROLE_X_SCALE || role == DG_ROLE_FACTORS)
        return is_sorted(meaning_of(walk, value));
    if (role == DG_ROLE_ROW_INDEX)
        return is_owners(walk, value);
    return role != DG_ROLE_SHARED &&
           meaning_of(walk, value) == (role == DG_ROLE_GROUP_LIST ? GROUPS : OUTSIDE);
}

static bool take_product(struct walk *walk, const dg_node *node)
{
    const dg_expert_groups *groups = &rule_at(walk, node)->groups;
    const dg_grouped_variant *variant = node->op->variant;
    dg_expert_layer *layer = walk->layer;
    unsigned operands = output_bits(node);

    for (int i = 0; i < node->n_inputs; i++) {
        meaning found = meaning_of(walk, dg_input(node, i));
        if (dg_input(node, i) && !fits_role(walk, dg_input(node, i), variant->roles[i]))
            return false;
        operands |= (unsigned)(found != OUTSIDE && found != GROUPS) << i;
    }
    if (groups->n_experts != layer->n_experts ||
        groups->list_type != dg_attr_int(layer->routing, "expert_tokens_num_type") ||
        !add_node(walk, (dg_layer_node){node, operands}))
        return false;
    if (groups->keeps_rows)
        return give_outputs(walk, node, PRODUCTS);
    if (layer->result)
        return false;
    layer->result = node->outputs[0];
    return has_row_for_each_token(walk, layer->result);
}

static bool take_row_wise(struct walk *walk, const dg_node *node, int input)
{
    unsigned operands = rows_of(walk, node, input);
    meaning given = PRODUCTS;

    for (int i = 0; operands && i < node->n_inputs; i++) {
        meaning found = meaning_of(walk, dg_input(node, i));
        if (operands >> i & 1 ? !is_sorted(found) : found != OUTSIDE)
            return false;
        given = found == COPIES ? COPIES : given;
    }
    for (int i = 0; i < node->n_outputs; i++) { /* a view may have joined rows */
        if (operands >> (node->n_inputs + i) & 1 &&
            node->outputs[i]->type.dims[0] != dg_input(node, input)->type.dims[0])
            return false;
    }
    return operands && add_node(walk, (dg_layer_node){node, operands}) &&
           give_outputs(walk, node, given);
}

static bool take_division(struct walk *walk, const dg_node *node)
{
    const dg_value *divisor = dg_input(node, 1);

    return divisor->type.rank == 0 && divisor->ints.known &&
           divisor->ints.at[0] == walk->layer->n_chosen &&
           add_node(walk, (dg_layer_node){node, 1 | output_bits(node)}) &&
           give_outputs(walk, node, OWNERS);
}

/* ---- Into the sort, and out of it ---- */

/* Of an entry for each choice, such as the router's factors. A view has flattened them. */
static bool take_sort(struct walk *walk, const dg_node *node)
{
    const dg_value *data = dg_input(node, 0);
    const dg_node *view = data->producer;

    if (!has_row_for_each_token(walk, data)) {
        unsigned operands = view && view->op->flags & DG_OP_VIEW ? rows_of(walk, view, 0) : 0;
        if (!operands || !dg_has_one_use(data) ||
            !has_row_for_each_token(walk, dg_input(view, 0)) ||
            !add_node(walk, (dg_layer_node){view, operands, true}))
            return false;
    }
    return add_node(walk, (dg_layer_node){node, 3 | output_bits(node), true}) &&
           give_outputs(walk, node, COPIES);
}

/* The layer goes on through the linear nodes that weigh and add a token's rows, so that less is
 * sent, and so that they can be fused with the product. */
static bool take_unsort(struct walk *walk, const dg_node *node)
{
    unsigned operands = 3 | output_bits(node);

    while (add_node(walk, (dg_layer_node){node, operands, true})) {
        const dg_value *value = node->outputs[0];
        const dg_node *next = dg_has_one_use(value) ? value->uses->node : NULL;

        operands = next ? rows_of(walk, next, value->uses->index) : 0;
        if (!operands || node->op->flags & DG_OP_SUMMING ||
            !(next->op->flags & (DG_OP_LINEAR | DG_OP_VIEW)) ||
            !has_row_for_each_token(walk, next->outputs[0])) {
            walk->layer->result = value;
            return has_row_for_each_token(walk, value);
        }
        node = next;
    }
    return false;
}

static bool take_gather(struct walk *walk, const dg_node *node)
{
    const dg_value *data = dg_input(node, 0), *index = dg_input(node, 1);

    if (data->type.rank < 1 || dg_wrap_axis(dg_attr_int(node, "axis"), data->type.rank) != 0 ||
        !dg_dims_provably_equal(data->type.dims[0], index->type.dims[0]))
        return false;
    if (meaning_of(walk, index) == ORDER)
        return meaning_of(walk, data) == OUTSIDE && take_sort(walk, node);
    return meaning_of(walk, index) == INVERSE && meaning_of(walk, data) == PRODUCTS &&
           !walk->layer->result && take_unsort(walk, node);
}

/* ---- The walk ---- */

/* False if the node reads a value of the layer in a way that is not known to be safe. */
static bool visit(struct walk *walk, const dg_node *node)
{
    int first = -1;

    for (int i = node->n_inputs - 1; i >= 0; i--) {
        if (meaning_of(walk, dg_input(node, i)) != OUTSIDE &&
            reads_elements(walk, &node->inputs[i])) {
            walk->n_open_uses--;
            first = i;
        }
    }
    if (first < 0)
        return true;
    if (rule_at(walk, node)->groups.list)
        return take_product(walk, node);
    if (node->op == &dg_op_gather && meaning_of(walk, dg_input(node, 1)) != OUTSIDE)
        return take_gather(walk, node);
    if (node->op == &dg_op_div && meaning_of(walk, dg_input(node, 0)) == ORDER)
        return take_division(walk, node);
    return take_row_wise(walk, node, first);
}

static bool take_routing(struct walk *walk, const dg_node *routing)
{
    const meaning meanings[] = {COPIES, dg_attr_int(routing, "row_idx_type") ? ORDER : INVERSE,
                                GROUPS, COPIES};
    unsigned operands = 1 << DG_ROUTING_TOKENS | 1 << DG_ROUTING_CHOICES;

    for (int i = 0; i < routing->n_outputs; i++) {
        give_meaning(walk, routing->outputs[i], meanings[i]);
        operands |= (unsigned)(meanings[i] != GROUPS) << (routing->n_inputs + i);
    }
    return add_node(walk, (dg_layer_node){routing, operands});
}

bool dg_find_expert_layer(const dg_node *node,
                          const dg_sharding_rule *(*rule_of)(void *, const dg_node *),
                          void *context, dg_expert_layer *layer)
{
    if (node->op != &dg_op_moe_init_routing_v3 || rule_of(context, node)->is_fallback)
        return false;

    const dg_dim *choices = node->inputs[DG_ROUTING_CHOICES].value->type.dims;
    struct walk walk = {layer, rule_of, context};
    *layer = (dg_expert_layer){node, NULL, choices[0], dg_attr_int(node, "expert_num"), choices[1]};

    bool is_sound = dg_dim_is_number(layer->n_chosen) && layer->n_chosen > 0 &&
                    has_row_for_each_token(&walk, dg_input(node, DG_ROUTING_TOKENS)) &&
                    take_routing(&walk, node);
    while (is_sound && walk.n_open_uses > 0 && (node = node->next))
        is_sound = visit(&walk, node);
    return is_sound && walk.n_open_uses == 0 && layer->result;
}

/* An operator's sharding rule: an einsum string, as data. It says which axes of a node's operands
 * are cut together, and the same rule serves forward and reverse. spmd/merge.h applies it.
 *
 *     amk,kn -> amn sum(k)        abcd -> abc1        ab(cd) -> (ab)cd */
#ifndef DG_GRAPH_SHARDING_RULE_H
#define DG_GRAPH_SHARDING_RULE_H

#include "graph/op.h"

/* An axis has a letter, which names its factor, or else DG_WHOLE: it cannot be cut. */
enum { DG_WHOLE = '1', DG_N_FACTORS = 26 };

/* How the ranks' partial results make the true one. */
typedef enum dg_partial_kind {
    DG_PARTIAL_NONE,
    DG_PARTIAL_SUM,
    DG_PARTIAL_MAX,
    DG_PARTIAL_MIN,
    DG_PARTIAL_PRODUCT,
} dg_partial_kind;

/* What a factor's `must_divide` are the numbers of. */
typedef enum dg_counted {
    DG_COUNTS_HEADS,       /* the smaller one */
    DG_COUNTS_QUERY_HEADS, /* the second; the first is of key heads, which sharding may repeat */
    DG_COUNTS_BLOCKS,      /* of a quantised row */
    DG_COUNTS_ELEMENTS,
} dg_counted;

typedef struct dg_factor {
    bool is_pinned;   /* whole, like DG_WHOLE */
    bool is_reduced;  /* cutting it makes the outputs partial */
    bool is_selected; /* and each of their elements then comes from one rank, and is 0 on others */
    /* A mesh axis may cut it only if its size provably divides both. 0 asks nothing. */
    dg_dim must_divide[2];
    dg_counted counts;
} dg_factor;

typedef enum dg_operand_role {
    DG_OPERAND_DATA,
    DG_OPERAND_PARAMETER, /* axes, a shape...: whole on every rank, and not in the notation */
    DG_OPERAND_TYPE_ONLY, /* its elements are not read, so it may stay however it is held */
    DG_OPERAND_ABSENT,
} dg_operand_role;

typedef struct dg_rule_operand {
    dg_operand_role role;
    const dg_type *type;           /* NULL if absent */
    int rank;                      /* 0 if that is not known */
    char letters[DG_MAX_RANK + 1]; /* of each axis's leading factor */
    /* The further factors of an axis that is made of several. They are never cut. */
    char inner[DG_MAX_RANK][DG_MAX_RANK + 1];
} dg_rule_operand;

typedef enum dg_rule_scope {
    DG_ONE_NODE,
    DG_WHOLE_GRAPH, /* may prove more: a Slice that keeps all of an axis keeps its letter */
} dg_rule_scope;

/* Of a product in which each group of rows meets its own expert's weight. */
typedef struct dg_expert_groups {
    const dg_value *list; /* that forms the groups; NULL for any other node */
    int64_t list_type;
    dg_dim n_experts;
    char letter; /* of the experts, which are axis 0 of the weight */
    int weight_input;
    unsigned row_inputs; /* those with the rows as axis 0 */
    bool keeps_rows;     /* they are axis 0 of every output too */
} dg_expert_groups;

typedef struct dg_sharding_rule {
    const dg_node *node;
    dg_rule_scope scope;
    /* An entry for each of the node's inputs and outputs. `out` follows `in`, so in[i] is operand
     * number i of all of them. */
    dg_rule_operand *in, *out;
    dg_factor factors[DG_N_FACTORS];
    dg_partial_kind reduction; /* of the reduced factors */
    dg_expert_groups groups;

    int merges_first;    /* the input that is merged before the others */
    bool merges_by_cost; /* forward, inputs that disagree are settled as Concat does */
    bool is_fallback;    /* the operator has no rule, or a rank is unknown: all is whole */
    unsigned own_axes;   /* for the log: those of input 0 that are sliced, normalised, joined... */
} dg_sharding_rule;

#define DG_INPUT_BIT(input) (1U << (input))

struct dg_local_node;

/* An operator's `sharding`. A family shares one. */
typedef struct dg_sharding_def {
    const char *summary;  /* for `dougong ops`: the notation and a sentence */
    const char *own_axes; /* what the log calls the rule's `own_axes`: "sliced"; or NULL */
    /* Gives letters to axes, all of which start as DG_WHOLE. The node has been inferred, and the
     * ranks of its data are known. A letter that no output has is pinned unless it is reduced. */
    void (*build)(dg_sharding_rule *rule);
    unsigned parameters, type_only; /* the inputs with those roles */
    /* The attributes and parameters that `build` goes by. All others have no influence. */
    const char *depends_on[DG_MAX_ATTRS];
    bool is_light; /* elementwise or layout: propagation visits it before the others */
    /* Optional: adapts a node to one rank's blocks. See graph/local_node.h. */
    void (*localise)(struct dg_local_node *local);
} dg_sharding_def;

/* ---- Reading ---- */

/* The rule of any node that has been inferred. A factor is pinned wherever its extent is unknown or
 * its tensor is tiled. False if memory is short. */
bool dg_sharding_rule_of(const dg_node *node, dg_rule_scope scope, dg_arena *arena,
                         dg_sharding_rule *rule);

static inline int dg_factor_index(char letter)
{
    return letter - 'a';
}

static inline bool dg_is_always_whole(const dg_sharding_rule *rule, char letter)
{
    return letter == DG_WHOLE || rule->factors[dg_factor_index(letter)].is_pinned;
}

/* The operand's first axis with this letter; -1 if there is none. */
static inline int dg_axis_with_letter(const dg_rule_operand *operand, char letter)
{
    for (int axis = 0; letter != DG_WHOLE && axis < operand->rank; axis++) {
        if (operand->letters[axis] == letter)
            return axis;
    }
    return -1;
}

/* Completes "It has no sharding rule, since ...". NULL if it has one. */
const char *dg_why_no_sharding(const dg_op_def *op);
/* For a rule that `is_fallback`: "has no rule, since ..." */
dg_text dg_fallback_text(const dg_sharding_rule *rule);

/* "sum", "max", "min" or "prod". */
const char *dg_partial_kind_name(dg_partial_kind kind);
/* "mk,kn -> mn sum(k)" */
dg_text dg_rule_notation(const dg_sharding_rule *rule);

typedef struct dg_name_list {
    const char *at[DG_MAX_PORTS + DG_MAX_ATTRS];
    int count;
} dg_name_list;

/* The parameters and attributes that the operator's rule does not go by. */
dg_name_list dg_names_without_influence(const dg_op_def *op);
/* "starts, ends, steps" */
dg_text dg_name_list_text(const dg_name_list *names);

/* "Slice: abc -> a1c; sliced axes [1]; without influence: starts, ends, steps" */
dg_text dg_rule_log(const dg_sharding_rule *rule);

#endif

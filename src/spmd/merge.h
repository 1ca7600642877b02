/* Applying one node's rule once: the operands' shardings are merged into a mesh axis for each
 * factor, from which every operand's sharding follows.
 *
 * Operands are numbered as in the rule: the inputs, then the outputs. */
#ifndef DG_SPMD_MERGE_H
#define DG_SPMD_MERGE_H

#include "spmd/mesh.h"

/* Two operands cut one factor along different mesh axes. The earlier one has its way. */
typedef struct dg_conflict {
    char letter;
    int winner, loser;           /* operands */
    int winner_axis, loser_axis; /* of the mesh */
} dg_conflict;

typedef struct dg_merged {
    int8_t mesh_axes[DG_N_FACTORS]; /* that cuts each factor, or DG_UNCUT */
    int sources[DG_N_FACTORS];      /* of a factor that is cut: the operand that brought the cut */
    dg_conflict conflicts[DG_N_FACTORS]; /* the first on each factor */
    int n_conflicts;
} dg_merged;

/* `in` and `out` have an entry for each of the node's inputs and outputs; what is partial in them
 * is ignored. Forward has only `in`, reverse only `out`, and with both the inputs come first.
 *
 * In a rule for DG_ONE_NODE, an axis that must be whole still claims its mesh axis, which a later
 * factor then cannot have. In one for DG_WHOLE_GRAPH it does not. */
dg_merged dg_merge(const dg_sharding_rule *rule, const dg_mesh *mesh, const dg_sharding *in,
                   const dg_sharding *out);

/* What the node requires of an input, which is never partial, or gives as an output. */
dg_sharding dg_merged_sharding(const dg_sharding_rule *rule, const dg_merged *merged, int operand);

/* Whether the rule lets this mesh axis cut an axis with this letter, which may be DG_WHOLE. */
bool dg_rule_allows_cut(const dg_sharding_rule *rule, const dg_mesh *mesh, char letter,
                        int mesh_axis);

/* NULL for an input that is left out. */
const dg_value *dg_operand_value(const dg_node *node, int operand);
/* factor a is cut by mesh axis tp in "x", but by dp in "y" */
dg_text dg_conflict_text(const dg_sharding_rule *rule, const dg_mesh *mesh,
                         const dg_conflict *conflict);

#endif

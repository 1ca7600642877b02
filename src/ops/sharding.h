/* What the operators' sharding rules are built from, and the rules that whole families share. */
#ifndef DG_OPS_SHARDING_H
#define DG_OPS_SHARDING_H

#include "graph/local_node.h"
#include "ops/common.h"

extern const dg_sharding_def dg_elementwise_sharding;
/* For an operator whose inputs are all parameters. */
extern const dg_sharding_def dg_generator_sharding;

/* Sets of axes are masks: bit i for axis i. */

static inline unsigned dg_axes_from(int first, int rank)
{
    return ((1U << rank) - 1) & ~((1U << first) - 1);
}

/* The axis of input 0 that an attribute names. */
unsigned dg_rule_attr_axis(const dg_sharding_rule *rule, const char *name);
/* Those that an input lists, of a tensor with this rank. All, if that is not known before a run. */
unsigned dg_rule_listed_axes(const dg_sharding_rule *rule, int input, int rank);

/* A context in which a rule may call the functions of its operator's inference again. */
dg_infer dg_rule_inference(const dg_sharding_rule *rule, dg_operand in[DG_MAX_PORTS],
                           dg_error *err);

dg_factor *dg_rule_factor(dg_sharding_rule *rule, char letter);
/* Nothing happens to DG_WHOLE. */
void dg_rule_pin(dg_sharding_rule *rule, char letter);
/* An axis that is cut only between its blocks, and only if the last is full. */
void dg_rule_keep_blocks(dg_sharding_rule *rule, char letter, dg_dim extent, int64_t block_size);
void dg_rule_reduce(dg_sharding_rule *rule, char letter, dg_partial_kind kind);
/* A sum to which only one position along the letter adds anything, for each element. */
void dg_rule_select(dg_sharding_rule *rule, char letter);

/* Axis 0 is a, axis 1 is b... but those in `whole` are DG_WHOLE. */
void dg_name_axes(dg_rule_operand *operand, unsigned whole);
/* Gives letters to the axes from `first` on, as far as both go. */
void dg_spell_axes(dg_rule_operand *operand, int first, const char *letters);
/* Does that for every port, from its first axis: "bc1,c11,c -> bc1". The node may lack some. */
void dg_rule_spell(dg_sharding_rule *rule, const char *notation);

/* abc -> a1c: the `own` axes of input 0 do not reach the outputs, and the others do. An output of a
 * lower rank lacks the former: abc -> ac. */
void dg_rule_pass_other_axes(dg_sharding_rule *rule, unsigned own);

/* The operand's first `rank` axes broadcast to the result's first `result_rank`, and so take their
 * letters. An axis that may or may not be of extent 1 pins its letter. */
void dg_rule_broadcast(dg_sharding_rule *rule, dg_rule_operand *operand, int rank,
                       const dg_rule_operand *result, int result_rank);
/* The same for all axes of an input and of output 0. The node need not have that input. */
void dg_rule_broadcast_input(dg_sharding_rule *rule, int input);
unsigned dg_unit_axes(const dg_type *type);

/* For an operator whose input 1 is the shape of its result: whether a plan can count on a formula
 * for each dim, from which a rank works out the shape of its block. */
bool dg_rule_knows_shape(const dg_sharding_rule *rule);

/* ---- Functions that serve as `build` ---- */

/* Every input broadcasts to the outputs, which have one shape. */
void dg_build_elementwise_rule(dg_sharding_rule *rule);
/* All but the attribute "axis" pass. */
void dg_build_axis_rule(dg_sharding_rule *rule);
/* Output 0 has the elements of input 0, in the same order. */
void dg_build_reshape_rule(dg_sharding_rule *rule);
void dg_build_whole_rule(dg_sharding_rule *rule);

/* ---- Functions that serve as `localise` ---- */

/* Input 1 is the shape of the result, and becomes that of its block. */
void dg_localise_shape_operand(dg_local_node *local);
/* The node becomes a Reshape to its block's shape, which may have a 0 or a 1 of its own. */
void dg_localise_as_reshape(dg_local_node *local);

/* For a `localise`: this optional input adds nothing on this rank. */
void dg_leave_out_addend(dg_local_node *local, int input);
/* Likewise: of the parts of a partial sum, only the first gets this optional input. */
void dg_add_input_once(dg_local_node *local, int input);

#endif

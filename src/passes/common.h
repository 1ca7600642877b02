/* What several passes need: guards, permutations, scalar factors and copies of nodes. */
#ifndef DG_PASSES_COMMON_H
#define DG_PASSES_COMMON_H

#include "ops/common.h"
#include "rewrite/pass.h"

/* ---- Guards ---- */

/* The root's result is float32. */
extern const dg_guard dg_guard_float32;
/* For a root that is absorbed by the one other matched node: it reads that node's result once, and
 * nothing else reads any. */
extern const dg_guard dg_guard_sole_reader;

/* The rank of x is known. A Transpose has its own from its perm, which is lost if it is absorbed.
 */
extern const dg_guard dg_guard_known_rank;

/* The type of what a name of the pattern matched. */
const dg_type *dg_bound_type(const dg_match *match, const char *name);
/* Its shape, for a refusal. */
dg_text dg_bound_shape_text(const dg_match *match, const char *name);

/* Refuses unless what the name matched has one of these dtypes. */
bool dg_require_dtype(dg_match *match, const char *name, dg_dtype_set dtypes);
/* Refuses unless it is a constant of one element that can't raise the rank of `other`. */
bool dg_require_scalar(dg_match *match, const char *name, const char *other);

/* For a node beside the match that goes into a new one in front of `place`. Refuses if a control
 * edge orders it, or if this input of it may be computed only after `place`. */
bool dg_require_movable(dg_match *match, const dg_node *node, int input, const dg_node *place);

/* Whether `type` ends with the dims of `like` from `axis` on, and has only ones before them. */
bool dg_spans_last_axes(const dg_type *type, const dg_type *like, int axis);

/* The one element of a list, as far as inference knows it. The list may be NULL. */
dg_dim dg_only_int(const dg_value *list, dg_dim if_left_out);

/* ---- Steps that a fused operator absorbs ---- */

/* What a Mul or Div does, as a factor. `constant` is its operand of one element. */
double dg_scale_factor(const dg_node *scaling, const dg_value *constant);
/* Refuses a scale that a float attribute can't stand for: zero, tiny, infinite or NaN. */
bool dg_require_normal_scale(dg_match *match, double scale);

/* ---- Permutations ---- */

/* Axis i of the result is axis at[i] of the source. */
typedef struct dg_perm {
    int rank;
    int64_t at[DG_MAX_RANK];
} dg_perm;

dg_perm dg_perm_identity(int rank);
/* What a Transpose does. Its rank is DG_RANK_UNKNOWN if the result's is. */
dg_perm dg_perm_of_transpose(const dg_node *transpose);
/* What an attribute of a fused node holds, if it has it. The rank is that of its result. */
dg_perm dg_perm_of_attr(const dg_node *node, const char *name);
/* The one permutation that does `first` and then `second`. */
dg_perm dg_perm_compose(const dg_perm *first, const dg_perm *second);
bool dg_perms_equal(const dg_perm *a, const dg_perm *b);
/* Refuses unless the name's Transpose, of rank 2 or more, swaps the last two axes alone. */
bool dg_require_swap_of_last_axes(dg_match *match, const char *name);

/* ---- Rewrites ---- */

/* How to add this node again, under its name. It must have no subgraph and no variadic input. */
dg_node_spec dg_spec_of(const dg_node *node);
/* Adds the attribute, or replaces the one of its name. */
void dg_spec_set_attr(dg_node_spec *spec, dg_attr attr);

/* The input, which a Transpose makes, is read from its source, through the perm in this attribute.
 */
void dg_absorb_transpose(dg_edit *edit, dg_node *node, int input, const char *perm_name);

/* Whether it is a DequantizeLinear that dequantize-late moves into or behind each of its readers.
 */
bool dg_is_dequantised_late(const dg_node *node, const dg_settings *settings);
/* Whether quantized-conv moves this DequantizeLinear into each of its readers. */
bool dg_is_filter_of_integers(const dg_node *dequantise);

/* Adds a node whose first output takes the place of the root's. */
void dg_replace_root(dg_edit *edit, const dg_match *match, const dg_node_spec *spec);
/* A Reshape's target: the elements of `shape` before `end`, as Slice counts, and then these dims.
 */
dg_value *dg_edit_shape_ending_in(dg_edit *edit, dg_value *shape, int64_t end, const dg_dim *dims,
                                  int count);
/* For a change outside a pass: commits, and then sorts and infers the whole graph. */
dg_status dg_edit_commit_and_infer(dg_edit *edit);
/* Adds a TransData from ND to FRACTAL_NZ. */
dg_value *dg_edit_to_nz(dg_edit *edit, dg_value *weight);

#endif

/* What the operators that shape and move data have in common. */
#ifndef DG_OPS_MOVEMENT_H
#define DG_OPS_MOVEMENT_H

#include "kernels/move/copy.h"
#include "ops/sharding.h"

/* ---- Integer operands, as far as inference knows them ---- */

/* The number of elements: a number, a symbolic dim or DG_DIM_UNKNOWN. */
dg_dim dg_operand_count(const dg_infer *infer, int input);
/* One element, likewise. */
dg_dim dg_operand_int(const dg_infer *infer, int input, int64_t index);

/* Fails unless the input might be a list; a scalar counts as a list of one. */
dg_status dg_check_list(const dg_infer *infer, int input);
/* A list with at most an element for each axis. It is `known` if it is given and its length is. */
dg_status dg_read_list(const dg_infer *infer, int input, dg_ints *list);
/* A list of sizes, as the dims of `shape`, which keeps its dtype. */
dg_status dg_read_shape(const dg_infer *infer, int input, dg_type *shape);

/* Fails unless the input is left out or might have exactly one element. */
dg_status dg_check_one_element(const dg_infer *infer, int input);

/* Whether a list of ints names each of `rank` axes once. */
bool dg_is_permutation(const dg_attr *perm, int rank);

/* For a view: gives the output the `ints` of the input. */
void dg_keep_ints(const dg_infer *infer);
/* For an operator that only moves the elements of its first port, once the outputs have their
 * types: gives them their `ints`, by executing the operator on those of the inputs. */
dg_status dg_move_ints(const dg_infer *infer);

/* ---- Execution ---- */

/* A copy that walks the whole of `to`. The source's strides are still 0. */
dg_copy dg_copy_filling(const dg_tensor *to, const void *from);
/* Copies the part that starts at `position` on the axis into the whole, or out of it. `whole_side`
 * is DG_COPY_TO or DG_COPY_FROM. Gives the position of the next part. */
int64_t dg_copy_part(const dg_team *team, const dg_tensor *whole, int whole_side, int axis,
                     const dg_tensor *part, int64_t position);

#endif

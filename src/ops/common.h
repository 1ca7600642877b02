/* What many operators need: axes, broadcasting and the usual opset upgrade. */
#ifndef DG_OPS_COMMON_H
#define DG_OPS_COMMON_H

#include "graph/edit.h"
#include "ops/ops.h"

/* A negative axis counts from the end. For execution, where inference has checked it. */
static inline int dg_wrap_axis(int64_t axis, int rank)
{
    return (int)(axis < 0 ? axis + rank : axis);
}

/* The same for inference: fails unless -rank <= axis < rank. */
dg_status dg_resolve_axis(const dg_infer *infer, int64_t axis, int rank, int *resolved);
/* A list of axes as a mask, bit i for axis i. Fails on one that is repeated or out of range. */
dg_status dg_resolve_axes(const dg_infer *infer, const int64_t *axes, int count, int rank,
                          unsigned *mask);

/* Fails if `rank` is above DG_MAX_RANK. */
dg_status dg_check_rank_limit(const dg_infer *infer, int64_t rank);

/* A type of this rank, with every dim DG_DIM_UNKNOWN. */
dg_type dg_type_of_rank(dg_dtype dtype, int rank);

/* Broadcasts `shape` with `other`, in place and keeping its dtype. */
dg_status dg_broadcast_into(const dg_infer *infer, dg_type *shape, const dg_type *other);
/* Fails unless `operand` might broadcast to `shape` without enlarging it. */
dg_status dg_check_broadcasts_to(const dg_infer *infer, const char *operand_name,
                                 const dg_type *operand, const dg_type *shape);

/* Fails if input 0 has a lower rank. */
dg_status dg_check_least_rank(const dg_infer *infer, int least);

/* Inference for an operator whose output has the type of input 0. */
dg_status dg_infer_like_input(const dg_infer *infer);

/* `count_work` for an operator that reads only as much of input 0 as it gives out. */
void dg_count_selection(const dg_run *run, dg_work *work);

/* The same, for one that works along the axis that its attribute "axis" names. */
dg_status dg_infer_along_axis(const dg_infer *infer);

/* Which of `choices`, a list that ends with NULL, a string attribute is. -1 for none. */
int dg_attr_choice(const dg_node *node, const char *name, const char *const *choices);
/* Fails, listing them, if it is none. */
dg_status dg_check_choice(const dg_infer *infer, const char *name, const char *const *choices);

/* Reads an attribute that holds one of ONNX's type codes, and fails unless it is `allowed`. */
dg_status dg_read_dtype(const dg_infer *infer, const char *name, dg_dtype_set allowed,
                        dg_dtype *dtype);

/* Upgrade: if the node has this attribute, a list of ints, it becomes a constant input. */
void dg_upgrade_attr_to_input(dg_edit *edit, dg_node *node, const char *name, int index);

/* Lists of one int64: a number, and the size of an axis, counted from 0. */
dg_value *dg_edit_int64(dg_edit *edit, int64_t number);
dg_value *dg_edit_size(dg_edit *edit, dg_value *value, int axis);

/* The value, which may be NULL, in this dtype. It adds a Cast only if it must. */
dg_value *dg_edit_as_dtype(dg_edit *edit, dg_value *value, dg_dtype dtype);

/* A context in which execution may call the functions of its operator's inference again. */
dg_infer dg_run_inference(const dg_run *run, dg_operand in[DG_MAX_PORTS]);

/* Scratch memory for this step. NULL if there is none, and then `run->err` says so. */
void *dg_run_scratch(const dg_run *run, size_t bytes);

/* An output whose shape depends on data arrives without memory; this gives it its type and some. */
dg_status dg_run_size_output(const dg_run *run, int index, const dg_type *type);

#endif

/* What many operators need, in their definitions, their inference and their execution. */
#ifndef DG_OPS_COMMON_H
#define DG_OPS_COMMON_H

#include "graph/edit.h"
#include "ops/ops.h"

/* The floats that kernels compute with in float32. */
#define DG_TYPES_AS_FLOAT32 (DG_TYPE(DG_FLOAT32) | DG_TYPES_HALF)

/* In a definition's `attrs`: a list of ints that may be left out. */
// clang-format off
#define DG_LIST_ATTR(name) {{name, DG_ATTR_INTS}, DG_NO_DEFAULT}
// clang-format on

/* ---- Axes and shapes ---- */

/* A negative axis counts from the end. For execution, where inference has checked it. */
static inline int dg_wrap_axis(int64_t axis, int rank)
{
    return (int)(axis < 0 ? axis + rank : axis);
}

/* The same for inference: fails unless -rank <= axis < rank. */
dg_status dg_resolve_axis(const dg_infer *infer, int64_t axis, int rank, int *resolved);
/* A list of axes as a mask, bit i for axis i. Fails on one that is out of range. */
dg_status dg_resolve_axis_set(const dg_infer *infer, const int64_t *axes, int64_t count, int rank,
                              unsigned *mask);
/* The same, but also fails on one that is repeated. */
dg_status dg_resolve_axes(const dg_infer *infer, const int64_t *axes, int count, int rank,
                          unsigned *mask);

/* Fails if `rank` is above DG_MAX_RANK. */
dg_status dg_check_rank_limit(const dg_infer *infer, int64_t rank);

/* A type of this rank, with every dim DG_DIM_UNKNOWN. */
dg_type dg_type_of_rank(dg_dtype dtype, int rank);

/* Whether it provably has one element, at any rank. */
static inline bool dg_is_one_number(const dg_type *type)
{
    return dg_type_is_static(type) && dg_type_count(type) == 1;
}

/* Broadcasts `shape` with `other`, in place and keeping its dtype. */
dg_status dg_broadcast_into(const dg_infer *infer, dg_type *shape, const dg_type *other);
/* Fails unless `operand` might broadcast to `shape` without enlarging it. */
dg_status dg_check_broadcasts_to(const dg_infer *infer, const char *operand_name,
                                 const dg_type *operand, const dg_type *shape);

/* Fails if input 0 has a lower rank. */
dg_status dg_check_least_rank(const dg_infer *infer, int least);
/* Fails unless the input is left out or might have this shape. */
dg_status dg_require_shape(const dg_infer *infer, int input, int rank, const dg_dim *dims);

/* Inference for an operator whose output has the type of input 0. */
dg_status dg_infer_like_input(const dg_infer *infer);
/* The same, for one that works along the axis that its attribute "axis" names. */
dg_status dg_infer_along_axis(const dg_infer *infer);

/* ---- Attributes ---- */

/* Fails, naming an int attribute, its value and what it may be. */
dg_status dg_refuse_attr(const dg_infer *infer, const char *name, const char *choices);
/* Fails unless the attribute, an int or a string, has its default value. */
dg_status dg_require_default(const dg_infer *infer, const char *name);

/* Which of `choices`, a list that ends with NULL, a string attribute is. -1 for none. */
int dg_attr_choice(const dg_node *node, const char *name, const char *const *choices);
/* Fails, listing them, if it is none. */
dg_status dg_check_choice(const dg_infer *infer, const char *name, const char *const *choices);

/* Reads an attribute that holds one of ONNX's type codes, and fails unless it is `allowed`. */
dg_status dg_read_dtype(const dg_infer *infer, const char *name, dg_dtype_set allowed,
                        dg_dtype *dtype);

/* ---- Adding nodes ---- */

/* Upgrade: if the node has this attribute, a list of ints, it becomes a constant input. */
void dg_upgrade_attr_to_input(dg_edit *edit, dg_node *node, const char *name, int index);

/* Lists of one int64: a number, and the size of an axis, counted from 0. */
dg_value *dg_edit_int64(dg_edit *edit, int64_t number);
dg_value *dg_edit_size(dg_edit *edit, dg_value *value, int axis);
/* 0, 1... below `count`, a list of one int64. */
dg_value *dg_edit_count_up_to(dg_edit *edit, dg_value *count);

/* A node without attributes. `b` may be NULL. */
dg_value *dg_edit_binary(dg_edit *edit, const dg_op_def *op, dg_value *a, dg_value *b);
/* The same, with a constant list of int64 as its second input. */
dg_value *dg_edit_with_list(dg_edit *edit, const dg_op_def *op, dg_value *x, const int64_t *list,
                            int count);
/* The bounds are lists of one int64. */
dg_value *dg_edit_slice(dg_edit *edit, dg_value *x, int axis, dg_value *begin, dg_value *end);

/* The value, which may be NULL, in this dtype. It adds a Cast only if it must. */
dg_value *dg_edit_as_dtype(dg_edit *edit, dg_value *value, dg_dtype dtype);
/* Likewise, a half-precision value in float32. */
dg_value *dg_edit_widened(dg_edit *edit, dg_value *value);
/* If the node's output is needed, replaces it by the value, in the output's own dtype. */
void dg_edit_replace_output(dg_edit *edit, const dg_node *node, int index, dg_value *value);
/* Applies `op` to the value as a matrix that is cut before `axis`, and restores the shape. */
dg_value *dg_edit_along_rows(dg_edit *edit, const dg_op_def *op, dg_value *value, int64_t axis);
dg_value *dg_edit_transpose(dg_edit *edit, dg_value *value, const int64_t *perm, int rank);
/* The same elements in another shape. If they are still in a file, they stay there. */
dg_value *dg_edit_constant_view(dg_edit *edit, const dg_constant *constant, const dg_type *type);

/* ---- Execution ---- */

/* A context in which execution may call the functions of its operator's inference again. */
dg_infer dg_run_inference(const dg_run *run, dg_operand in[DG_MAX_PORTS]);
/* dg_resolve_axis, for an axis that inference may not have seen. */
dg_status dg_run_resolve_axis(const dg_run *run, int64_t axis, int rank, int *resolved);

/* Scratch memory for this step. NULL if there is none, and then `run->err` says so. */
void *dg_run_scratch(const dg_run *run, size_t bytes);
/* The same, for a size that no tensor bounds. */
void *dg_run_scratch_matrix(const dg_run *run, int64_t rows, size_t row_bytes);
/* The failure of a kernel that could not get its own. */
dg_status dg_run_lacks_scratch(const dg_run *run);

/* These convert into scratch memory, unless the data is already as wanted, and fail as that does.
 */
const float *dg_as_float32(const dg_run *run, dg_dtype dtype, const void *data, int64_t count);
/* An input that is left out gives NULL. */
dg_status dg_input_as_float32(const dg_run *run, int input, const float **elements);
/* A weight that is no constant is packed in every run. `strides` are as for dg_layout_pack. */
const void *dg_as_packed(const dg_run *run, const dg_tensor *tensor, const dg_layout *layout,
                         const int64_t *strides);

/* An output whose shape depends on data arrives without memory; this gives it its type and some. */
dg_status dg_run_size_output(const dg_run *run, int index, const dg_type *type);

/* `count_work` for an operator that reads only as much of input 0 as it gives out. */
void dg_count_selection(const dg_run *run, dg_work *work);

#endif

/* For the fused operators that read an input through a Transpose. An attribute holds its perm, and
 * without that attribute nothing moves. */
#ifndef DG_OPS_TRANSPOSED_H
#define DG_OPS_TRANSPOSED_H

#include "ops/movement.h"

/* The axis that the transpose puts in this place. */
static inline int dg_source_axis(const dg_attr *perm, int axis)
{
    return perm ? (int)perm->ints[axis] : axis;
}

dg_status dg_infer_transposed(const dg_infer *infer, const char *perm_name, const dg_type *type,
                              dg_type *transposed);

/* A tensor's extents and strides (as operand 0), aligned to `rank` axes and then transposed. */
dg_walk dg_view_transposed(const dg_tensor *tensor, int rank, const dg_attr *perm);

#endif

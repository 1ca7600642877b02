/* How far a result is from what was expected. */
#ifndef DG_TENSOR_COMPARE_H
#define DG_TENSOR_COMPARE_H

#include "tensor/tensor.h"

typedef struct dg_difference {
    /* The largest difference over the largest finite expected magnitude. It is infinite if the
     * types differ, if a NaN or an infinity is not matched, or if anything but a float differs. */
    double error;
    int64_t index; /* of the element that differs most; -1 if the types differ */
} dg_difference;

dg_difference dg_compare_tensors(const dg_tensor *actual, const dg_tensor *expected);

/* "[0, 3]", for a row-major index. */
dg_text dg_position_text(const dg_type *type, int64_t index);

/* "element [0, 3] is 1.5, not 2 (relative error 0.25)" */
dg_text dg_difference_text(const dg_tensor *actual, const dg_tensor *expected,
                           dg_difference difference);

/* For results that are meant to differ, where the worst element says little:
 * "relative error 0.03 on average, 0.5 at most", or "3 of 800 elements differ" for integers. */
dg_text dg_loss_text(const dg_tensor *actual, const dg_tensor *expected);

#endif

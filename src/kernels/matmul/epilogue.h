/* The elementwise steps that a product or a convolution takes before it stores its result. */
#ifndef DG_KERNELS_MATMUL_EPILOGUE_H
#define DG_KERNELS_MATMUL_EPILOGUE_H

#include "kernels/elementwise/activation.h"

/* c = activation(alpha * c + bias) + residual, applied to each tile while it is in the cache. */
typedef struct dg_epilogue {
    float alpha;
    const float *bias; /* one for each column; or NULL */
    dg_activation activation;
    const float *residual; /* with c's shape, in other memory; or NULL */
    int64_t residual_stride;
    bool activates_residual; /* c = activation(alpha * c + bias + residual) instead */
    const float *gate;       /* like the residual, but the result is multiplied by it, last */
    int64_t gate_stride;
} dg_epilogue;

/* The epilogue of the part of c that starts at this row and column. */
static inline dg_epilogue dg_epilogue_from(const dg_epilogue *epilogue, int64_t row, int64_t column)
{
    dg_epilogue part = *epilogue;

    if (part.bias)
        part.bias += column;
    if (part.residual)
        part.residual += row * part.residual_stride + column;
    if (part.gate)
        part.gate += row * part.gate_stride + column;
    return part;
}

/* For references: the epilogue of one element, in double. */
double dg_apply_epilogue(const dg_epilogue *epilogue, double sum, int64_t row, int64_t column);

#endif

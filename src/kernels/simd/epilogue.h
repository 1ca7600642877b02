/* A product's epilogue, on one vector of its sums. */
#ifndef DG_KERNELS_SIMD_EPILOGUE_H
#define DG_KERNELS_SIMD_EPILOGUE_H

#include "kernels/gemm_kernel.h"
#include "kernels/simd/vec_math.h"

/* Here and below, `left` columns remain from `column` on. */
DG_INLINE dg_vec dg_load_bias(const dg_epilogue *epilogue, int64_t column, int64_t left)
{
    return epilogue->bias ? dg_vec_load_upto(epilogue->bias + column, left, 0) : dg_vec_zero();
}

/* `activation` is the epilogue's, but may be a constant. */
DG_INLINE dg_vec dg_vec_epilogue(const dg_epilogue *epilogue, dg_activation activation, dg_vec sums,
                                 dg_vec bias, int64_t row, int64_t column, int64_t left)
{
    dg_vec y = dg_vec_fma(sums, dg_vec_broadcast(epilogue->alpha), bias);
    int64_t in_residual = row * epilogue->residual_stride + column;

    if (epilogue->residual && epilogue->activates_residual)
        y = dg_vec_add(y, dg_vec_load_upto(epilogue->residual + in_residual, left, 0));
    y = dg_vec_activate(activation, y);
    if (epilogue->residual && !epilogue->activates_residual)
        y = dg_vec_add(y, dg_vec_load_upto(epilogue->residual + in_residual, left, 0));
    if (epilogue->gate) {
        const float *gate = epilogue->gate + row * epilogue->gate_stride + column;
        y = dg_vec_mul(y, dg_vec_load_upto(gate, left, 0));
    }
    return y;
}

#endif

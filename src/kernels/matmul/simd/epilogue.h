/* A product's epilogue, on one vector of its sums. */
#ifndef DG_KERNELS_MATMUL_SIMD_EPILOGUE_H
#define DG_KERNELS_MATMUL_SIMD_EPILOGUE_H

#include "kernels/matmul/gemm_kernel.h"
#include "kernels/simd/vec_math.h"

DG_INLINE dg_vec dg_vec_activate(dg_activation activation, dg_vec x)
{
    switch (activation) {
    case DG_ACTIVATION_RELU:
        return dg_vec_relu(x);
    case DG_ACTIVATION_GELU:
        return dg_vec_gelu(x);
    case DG_ACTIVATION_GELU_TANH:
        return dg_vec_gelu_tanh(x);
    case DG_ACTIVATION_SILU:
        return dg_vec_silu(x);
    case DG_ACTIVATION_TANH:
        return dg_vec_tanh(x);
    case DG_ACTIVATION_SIGMOID:
        return dg_vec_sigmoid(x);
    case DG_ACTIVATION_RELU6:
        return dg_vec_min(dg_vec_broadcast(6.0F), dg_vec_relu(x));
    default:
        return x;
    }
}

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

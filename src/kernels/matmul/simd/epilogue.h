/* A product's epilogue, on some vectors of one row. */
#ifndef DG_KERNELS_MATMUL_SIMD_EPILOGUE_H
#define DG_KERNELS_MATMUL_SIMD_EPILOGUE_H

#include "kernels/matmul/epilogue.h"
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

DG_INLINE void dg_activate_vectors(dg_activation activation, dg_vec *y, int vectors)
{
    dg_vec tails[4];

    if (activation != DG_ACTIVATION_GELU) {
        DG_EACH_VECTOR(v, vectors)
            y[v] = dg_vec_activate(activation, y[v]);
        return;
    }
    DG_EACH_VECTOR(v, vectors)
        tails[v] = dg_vec_log2_normal_tail(dg_vec_abs(y[v]));
    DG_EACH_VECTOR(v, vectors)
        y[v] = dg_vec_finish_gelu(y[v], tails[v]);
}

/* Here and below, each vector has `left` columns, or more. */
DG_INLINE dg_vec dg_load_bias(const dg_epilogue *epilogue, int64_t column, int64_t left)
{
    return epilogue->bias ? dg_vec_load_upto(epilogue->bias + column, left, 0) : dg_vec_zero();
}

DG_INLINE void dg_add_vectors(const float *addends, int64_t left, dg_vec *y, int vectors)
{
    DG_EACH_VECTOR(v, vectors)
        y[v] = dg_vec_add(y[v], dg_vec_load_upto(addends + v * DG_LANES, left, 0));
}

/* `activation` is the epilogue's, but may be a constant. */
DG_INLINE void dg_vec_epilogue(const dg_epilogue *epilogue, dg_activation activation,
                               const dg_vec *bias, int64_t row, int64_t column, int64_t left,
                               dg_vec *y, int vectors)
{
    int64_t in_residual = row * epilogue->residual_stride + column;

    DG_EACH_VECTOR(v, vectors)
        y[v] = dg_vec_fma(y[v], dg_vec_broadcast(epilogue->alpha), bias[v]);
    if (epilogue->residual && epilogue->activates_residual)
        dg_add_vectors(epilogue->residual + in_residual, left, y, vectors);
    dg_activate_vectors(activation, y, vectors);
    if (epilogue->residual && !epilogue->activates_residual)
        dg_add_vectors(epilogue->residual + in_residual, left, y, vectors);
    if (epilogue->gate) {
        const float *gate = epilogue->gate + row * epilogue->gate_stride + column;
        DG_EACH_VECTOR(v, vectors)
            y[v] = dg_vec_mul(y[v], dg_vec_load_upto(gate + v * DG_LANES, left, 0));
    }
}

#endif

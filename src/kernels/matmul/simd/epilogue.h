/* The part of an epilogue that is computed in registers, on some vectors of one row. */
#ifndef DG_KERNELS_MATMUL_SIMD_EPILOGUE_H
#define DG_KERNELS_MATMUL_SIMD_EPILOGUE_H

#include "kernels/matmul/epilogue.h"
#include "kernels/simd/vec_math.h"

DG_INLINE void dg_gelu_vectors(dg_vec *y, int vectors)
{
    dg_vec tails[4];

    DG_EACH_VECTOR(v, vectors)
        tails[v] = dg_vec_log2_normal_tail(dg_vec_abs(y[v]));
    DG_EACH_VECTOR(v, vectors)
        y[v] = dg_vec_finish_gelu(y[v], tails[v]);
}

DG_INLINE void dg_activate_vectors(const dg_epilogue *epilogue, dg_function activation, dg_vec *y,
                                   int vectors)
{
    dg_vec alpha = dg_vec_broadcast(epilogue->activation.alpha);

    if (activation == DG_FN_RELU) {
        DG_EACH_VECTOR(v, vectors)
            y[v] = dg_vec_relu(y[v]);
    } else if (activation == DG_FN_HARD_SWISH) {
        DG_EACH_VECTOR(v, vectors)
            y[v] = dg_vec_hard_swish(y[v]);
    } else if (activation == DG_FN_CLAMP) {
        DG_EACH_VECTOR(v, vectors)
            y[v] = dg_vec_clamp(y[v], alpha, dg_vec_broadcast(epilogue->activation.beta));
    } else if (activation == DG_FN_LEAKY_RELU) {
        DG_EACH_VECTOR(v, vectors)
            y[v] = dg_vec_leaky_relu(y[v], alpha);
    } else if (activation == DG_FN_SWISH) {
        DG_EACH_VECTOR(v, vectors)
            y[v] = dg_vec_swish(y[v], alpha);
    } else if (activation == DG_FN_GELU_TANH) {
        DG_EACH_VECTOR(v, vectors)
            y[v] = dg_vec_gelu_tanh(y[v]);
    } else if (activation == DG_FN_GELU) {
        dg_gelu_vectors(y, vectors);
    }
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

/* `activation` is the epilogue's function, but may be a constant. dg_finish_tile must follow. */
DG_INLINE void dg_vec_epilogue(const dg_epilogue *epilogue, dg_function activation,
                               const dg_vec *bias, int64_t row, int64_t column, int64_t left,
                               dg_vec *y, int vectors)
{
    int64_t in_residual = row * epilogue->residual_stride + column;

    DG_EACH_VECTOR(v, vectors)
        y[v] = dg_vec_fma(y[v], dg_vec_broadcast(epilogue->alpha), bias[v]);
    if (epilogue->residual && epilogue->activates_residual)
        dg_add_vectors(epilogue->residual + in_residual, left, y, vectors);
    dg_activate_vectors(epilogue, activation, y, vectors);
    if (epilogue->residual && !epilogue->activates_residual)
        dg_add_vectors(epilogue->residual + in_residual, left, y, vectors);
    if (epilogue->gate) {
        const float *gate = epilogue->gate + row * epilogue->gate_stride + column;
        DG_EACH_VECTOR(v, vectors)
            y[v] = dg_vec_mul(y[v], dg_vec_load_upto(gate + v * DG_LANES, left, 0));
    }
}

#endif

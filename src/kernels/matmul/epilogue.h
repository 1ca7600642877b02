/* The elementwise steps that a product or a convolution takes while its result is in the cache.
 *
 * A kernel applies dg_vec_epilogue, of simd/epilogue.h, to its sums while they are in registers,
 * and stores them. It then calls dg_finish_tile on as large a tile as is still in the cache. */
#ifndef DG_KERNELS_MATMUL_EPILOGUE_H
#define DG_KERNELS_MATMUL_EPILOGUE_H

#include "kernels/elementwise/chain.h"
#include "kernels/machine.h"

/* The inputs of an epilogue's chain. All are float32, and so is each step. */
enum {
    DG_EPILOGUE_SUM,      /* alpha * c + bias */
    DG_EPILOGUE_RESIDUAL, /* has c's shape */
    DG_EPILOGUE_ROW,      /* this and the next have a value for each column */
    DG_EPILOGUE_ROWS = 2,
    DG_EPILOGUE_INPUTS = DG_EPILOGUE_ROW + DG_EPILOGUE_ROWS,
};

/* The steps of a chain from `first` on, which find the result of the one before in c. */
typedef struct dg_later_steps {
    const dg_chain *chain; /* NULL if there are none */
    int first;
    const float *inputs[DG_EPILOGUE_INPUTS]; /* NULL for the sum, and for those that are absent */
    const dg_kernels *kernels;
} dg_later_steps;

/* c = later(activation(alpha * c + bias) + residual). All but `later` is computed in registers. */
typedef struct dg_epilogue {
    float alpha;
    const float *bias;     /* one for each column; or NULL */
    dg_formula activation; /* one that dg_is_register_activation accepts */
    const float *residual; /* with c's shape, in other memory; or NULL */
    int64_t residual_stride;
    bool activates_residual; /* activation(alpha * c + bias + residual) instead */
    const float *gate;       /* like the residual, but a factor; there are then no later steps */
    int64_t gate_stride;
    dg_later_steps later;
} dg_epilogue;

static inline bool dg_is_register_activation(dg_function function)
{
    return function == DG_FN_IDENTITY || function == DG_FN_RELU || function == DG_FN_CLAMP ||
           function == DG_FN_LEAKY_RELU || function == DG_FN_HARD_SWISH ||
           function == DG_FN_SWISH || function == DG_FN_GELU || function == DG_FN_GELU_TANH;
}

/* Whether it does anything before its later steps. */
static inline bool dg_changes_sums(const dg_epilogue *epilogue)
{
    return epilogue->alpha != 1 || epilogue->bias || epilogue->residual || epilogue->gate ||
           epilogue->activation.function != DG_FN_IDENTITY;
}

/* Gives the epilogue a whole chain, of which it takes in registers as many steps as it can. */
void dg_epilogue_set_steps(dg_epilogue *epilogue, const dg_later_steps *steps);

/* The epilogue of the part of c that starts at this row and column. */
static inline dg_epilogue dg_epilogue_from(const dg_epilogue *epilogue, int64_t row, int64_t column)
{
    dg_epilogue part = *epilogue;
    int64_t in_residual = row * part.residual_stride + column;

    if (part.bias)
        part.bias += column;
    if (part.residual)
        part.residual += in_residual;
    if (part.gate)
        part.gate += row * part.gate_stride + column;
    for (int i = 0; part.later.chain && i < DG_EPILOGUE_INPUTS; i++) {
        if (part.later.inputs[i])
            part.later.inputs[i] += i == DG_EPILOGUE_RESIDUAL ? in_residual : column;
    }
    return part;
}

/* A stored part of c. */
typedef struct dg_result_tile {
    float *data; /* its first element */
    int64_t stride;
    int64_t row, column; /* where that is, as the epilogue counts */
    int64_t rows, columns;
} dg_result_tile;

/* Takes the later steps, if there are any, in place. */
void dg_finish_tile(const dg_epilogue *epilogue, const dg_result_tile *tile);

/* For references: the whole epilogue of one element, in double. */
double dg_apply_epilogue(const dg_epilogue *epilogue, double sum, int64_t row, int64_t column);

#endif

/* A chain: a list of formulas, each of the chain's inputs and of earlier results. The last gives
 * the chain's result. It is what a fused elementwise node computes, and a product's epilogue. */
#ifndef DG_KERNELS_ELEMENTWISE_CHAIN_H
#define DG_KERNELS_ELEMENTWISE_CHAIN_H

#include "kernels/elementwise/function.h"
#include "tensor/dtype.h"

/* Values are numbered: the inputs from 0, and the steps' results from DG_FIRST_RESULT. */
enum {
    DG_MAX_CHAIN_INPUTS = 12,
    DG_MAX_CHAIN_STEPS = 16,
    DG_FIRST_RESULT = DG_MAX_CHAIN_INPUTS,
    DG_CHAIN_VALUES = DG_FIRST_RESULT + DG_MAX_CHAIN_STEPS,
};

typedef struct dg_chain_step {
    dg_formula formula;
    int n_arguments;
    int arguments[DG_MAX_ARGUMENTS];
    dg_dtype dtype;   /* of the result, which is rounded to it */
    const char *name; /* for people */
} dg_chain_step;

/* A conversion with an alpha is QuantizeLinear or DequantizeLinear between float32 and bytes. That
 * is its scale, and beta its zero point. */
static inline bool dg_is_recoding(const dg_chain_step *step)
{
    return step->formula.function == DG_FN_IDENTITY && step->formula.alpha != 0;
}

typedef struct dg_chain {
    int n_steps;
    int8_t last_readers[DG_CHAIN_VALUES]; /* the last step that reads each value */
    dg_chain_step steps[DG_MAX_CHAIN_STEPS];
} dg_chain;

/* There must be room. Gives the number of the step's result. */
static inline int dg_chain_append(dg_chain *chain, const dg_chain_step *step)
{
    for (int i = 0; i < step->n_arguments; i++)
        chain->last_readers[step->arguments[i]] = (int8_t)chain->n_steps;
    chain->steps[chain->n_steps] = *step;
    return DG_FIRST_RESULT + chain->n_steps++;
}

#endif

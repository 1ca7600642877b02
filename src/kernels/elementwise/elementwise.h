/* Applying a function to every element of tensors that broadcast to the result's shape. */
#ifndef DG_KERNELS_ELEMENTWISE_ELEMENTWISE_H
#define DG_KERNELS_ELEMENTWISE_ELEMENTWISE_H

#include "kernels/elementwise/function.h"
#include "kernels/machine.h"
#include "tensor/tensor.h"

/* Dtypes are ordinary and may differ: the arithmetic is real if any input is a float. The output
 * has elements, and may share the memory of an input with as many elements and bytes. */
typedef struct dg_elementwise {
    dg_formula formula;
    int n_inputs;
    const dg_tensor *in[DG_MAX_ARGUMENTS];
    const dg_tensor *out;
} dg_elementwise;

void dg_elementwise_reference(const dg_elementwise *job);
/* Takes no scratch memory. */
void dg_elementwise_tuned(const dg_machine *machine, const dg_elementwise *job);

/* ---- What an instruction set supplies ---- */

/* Consecutive elements of every operand. */
typedef struct dg_block {
    const dg_formula *formula;
    const void *in[DG_MAX_ARGUMENTS];
    void *out;
    int64_t count;

    /* Only a kernel from float32 to float32 takes more than one row of them. */
    int64_t rows;
    int64_t in_strides[DG_MAX_ARGUMENTS], out_stride;
} dg_block;

typedef void dg_block_fn(const dg_block *block);

/* A kernel's numbers are all of the type that its table is named for; its bools are bytes. Every
 * function from reals to reals has one in float32. One without a kernel is applied in plain form.
 */
typedef struct dg_elementwise_kernels {
    dg_block_fn *float32[DG_N_FUNCTIONS];
    dg_block_fn *float64[DG_N_FUNCTIONS];
    dg_block_fn *int64[DG_N_FUNCTIONS];
    dg_block_fn *boolean[DG_N_FUNCTIONS];
    /* out[i] = in[picks[i]], or in[0] if `picks` is NULL, for elements of 1, 4 or 8 bytes. */
    void (*spread)(size_t size, const void *in, const uint16_t *picks, void *out, int64_t count);
} dg_elementwise_kernels;

#endif

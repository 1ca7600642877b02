/* Applying a function, or a chain of them, to every element of tensors that broadcast to the
 * result's shape. Nothing here takes scratch memory. */
#ifndef DG_KERNELS_ELEMENTWISE_ELEMENTWISE_H
#define DG_KERNELS_ELEMENTWISE_ELEMENTWISE_H

#include "kernels/elementwise/chain.h"
#include "kernels/quant/quantize.h"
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
void dg_elementwise_tuned(const dg_machine *machine, const dg_elementwise *job);

/* Apart from single numbers, the inputs that broadcast have at most so many different shapes. */
enum { DG_MAX_BROADCASTS = 3 };

/* The same for a chain. Each step gives the bits that it would give alone, and DG_FN_IDENTITY
 * converts as dg_convert does. */
typedef struct dg_chain_job {
    const dg_chain *chain;
    int n_inputs;
    const dg_tensor *const *in;
    const dg_tensor *out;
} dg_chain_job;

/* A step for which dg_is_recoding holds, on consecutive elements. */
void dg_recode(const dg_quantize_kernels *kernels, const dg_formula *formula, dg_dtype from,
               const void *in, dg_dtype to, void *out, int64_t count);

void dg_chain_reference(const dg_chain_job *job);
void dg_chain_tuned(const dg_machine *machine, const dg_chain_job *job);

/* ---- What an instruction set supplies ---- */

/* Consecutive elements of every operand. An argument that the function lacks is NULL. */
typedef struct dg_block {
    const dg_formula *formula;
    const void *in[DG_MAX_ARGUMENTS];
    void *out;
    int64_t count;

    /* Only a kernel from float32 to float32 takes more than one row of them, or, if it has several
     * arguments, one that is uniform: a cache line of equal elements, which stands for them all. */
    int64_t rows;
    int64_t in_strides[DG_MAX_ARGUMENTS], out_stride;
    bool is_uniform[DG_MAX_ARGUMENTS];
} dg_block;

typedef void dg_block_fn(const dg_block *block);

/* For a function without a kernel. Their numbers and bools are float64, int64 and uint64. */
dg_block_fn dg_plain_reals, dg_plain_integers, dg_plain_uint64;

/* Each table has DG_N_FUNCTIONS entries, some of them NULL. A kernel's numbers are all of the type
 * that its table is named for; its bools are bytes. Every function from reals to reals has one in
 * float32. */
typedef struct dg_elementwise_kernels {
    dg_block_fn *const *float32, *const *float64;
    dg_block_fn *const *int64, *const *int32, *const *uint8, *const *boolean;
    /* Writes each of `count` elements of 1, 2, 4 or 8 bytes `times` times. It may spoil the next
     * DG_CACHE_LINE bytes. */
    void (*repeat)(int64_t size, const void *in, int64_t count, int64_t times, void *out);
} dg_elementwise_kernels;

#endif

/* Kernels that the compiler vectorises. They work on whole lines of elements, so their loops need
 * no tails, and one function finishes the rest of a block for them all. */
#ifndef DG_KERNELS_ELEMENTWISE_SIMD_LINES_H
#define DG_KERNELS_ELEMENTWISE_SIMD_LINES_H

#include "kernels/elementwise/elementwise.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/vec.h"

enum { DG_LINE = 64 };

DG_INLINE int64_t dg_in_whole_lines(const dg_block *block)
{
    return block->count & -DG_LINE;
}

/* Calls the kernel on a line that holds the elements after the whole lines, if there are any. The
 * sizes are those of an element of the result, of the first argument, and of the others. */
void DG_PER_ISA(dg_finish_lines)(dg_block_fn *kernel, const dg_block *block, int out_size,
                                 int x_size, int yz_size);

/* A kernel whose element is an expression of x[i], y[i] and z[i]. */
#define DG_LINE_KERNEL(name, out_type, x_type, yz_type, element)                          \
    static void name(const dg_block *block)                                               \
    {                                                                                     \
        __attribute__((unused)) const yz_type *y = block->in[1], *z = block->in[2];       \
        __attribute__((unused)) const dg_formula formula = *block->formula;               \
        const x_type *x = block->in[0];                                                   \
        void *out = block->out;                                                           \
        int64_t count = dg_in_whole_lines(block);                                         \
        DG_VECTORISE                                                                      \
        for (int64_t i = 0; i < count; i++)                                               \
            ((out_type *)out)[i] = (out_type)(element);                                   \
        DG_PER_ISA(dg_finish_lines)(name, block, sizeof(out_type), sizeof *x, sizeof *y); \
    }

#define DG_TESTS(suffix, type)                                        \
    DG_LINE_KERNEL(equal_##suffix, uint8_t, type, type, x[i] == y[i]) \
    DG_LINE_KERNEL(less_##suffix, uint8_t, type, type, x[i] < y[i])   \
    DG_LINE_KERNEL(less_or_equal_##suffix, uint8_t, type, type, x[i] <= y[i])

#define DG_TEST_ENTRIES(suffix)                                   \
    [DG_FN_EQUAL] = equal_##suffix, [DG_FN_LESS] = less_##suffix, \
    [DG_FN_LESS_OR_EQUAL] = less_or_equal_##suffix

extern dg_block_fn *const DG_PER_ISA(dg_float32_kernels)[DG_N_FUNCTIONS];
extern dg_block_fn *const DG_PER_ISA(dg_float64_kernels)[DG_N_FUNCTIONS];
extern dg_block_fn *const DG_PER_ISA(dg_int64_kernels)[DG_N_FUNCTIONS];
extern dg_block_fn *const DG_PER_ISA(dg_int32_kernels)[DG_N_FUNCTIONS];
extern dg_block_fn *const DG_PER_ISA(dg_uint8_kernels)[DG_N_FUNCTIONS];
extern dg_block_fn *const DG_PER_ISA(dg_bool_kernels)[DG_N_FUNCTIONS];

#endif

/* What the sources of this instruction set's integer product share. */
#ifndef DG_KERNELS_MATMUL_SIMD_GEMM_INT_H
#define DG_KERNELS_MATMUL_SIMD_GEMM_INT_H

#include "kernels/matmul/gemm_int_kernel.h"
#include "kernels/matmul/simd/gemm.h"
#include "kernels/simd/vec_int.h"
#include "tensor/narrow.h"

enum {
    DG_QUAD = 4,
    DG_OCTET = 8, /* the depths in a step of 4-bit elements */
    /* Unlike a float tile, this one leaves registers for products and constants. */
    DG_INT_TILE_ROWS = DG_VEC_REGISTERS == 32 ? 6 : 4,
};

typedef dg_ivec dg_row_sums[DG_TILE_VECTORS];

DG_INLINE bool dg_has_byte_weights(const dg_int_shape *shape)
{
    return shape->b_dtype == DG_INT8 || shape->b_dtype == DG_UINT8;
}

/* The exclusive or that makes a quad of int8 or uint8 unsigned, or else signed. */
DG_INLINE uint32_t dg_sign_flip(dg_dtype dtype, bool to_unsigned)
{
    return (dtype == DG_INT8) == to_unsigned ? 0x80808080 : 0;
}

/* float4_e2m1 is doubled, which makes it whole. */
static inline int8_t dg_whole_value(dg_dtype dtype, uint32_t nibble)
{
    static const int8_t doubled_e2m1[16] = {0, 1,  2,  3,  4,  6,  8,  12,
                                            0, -1, -2, -3, -4, -6, -8, -12};
    if (dtype == DG_FLOAT4_E2M1)
        return doubled_e2m1[nibble];
    return (int8_t)(dtype == DG_INT4 ? dg_int4_to_int(nibble) : (int32_t)nibble);
}

/* For 4-bit b. Each run has steps of its own, with zeros for its neighbours' depths. */
DG_INLINE int64_t dg_steps_per_run(const dg_int_shape *shape)
{
    return shape->run_depth / DG_OCTET + (shape->run_depth % DG_OCTET == 0 ? 0 : 2);
}

/* The members of dg_gemm_int_kernels. */
int64_t DG_PER_DOT(dg_int_row_bytes)(const dg_int_shape *shape);
void DG_PER_DOT(dg_prepare_int_row)(const dg_int_shape *shape, dg_dtype dtype, const void *elements,
                                    int32_t zero_point, dg_int_row *row);
int64_t DG_PER_DOT(dg_int_weight_bound)(dg_dtype dtype, const void *b, int64_t k, int64_t n,
                                        bool is_transposed);
void DG_PER_ISA(dg_finish_sums)(const dg_int_sums *sums);
void DG_PER_ISA(dg_unpack_terms)(const void *packed, int bits, int64_t n_blocks, float *to);
void DG_PER_ISA(dg_widen_codes)(const dg_nbits_panel *b, int64_t first, int64_t depth, float *to);
void DG_PER_ISA(dg_prepare_stream)(const float *a, int64_t k, int bits, int64_t block_depth,
                                   const dg_streamed_rows *rows);
void DG_PER_ISA(dg_stream_codes)(const dg_streamed_rows *a, const dg_nbits_panel *b, float *c);

void DG_PER_DOT(dg_add_spills)(const dg_int_block *block, int64_t row, int64_t run);

DG_INLINE void dg_add_any_spills(const dg_int_block *block, int64_t first_row, int rows,
                                 int64_t run)
{
    for (int64_t row = first_row; row < first_row + rows; row++) {
        const dg_int_run *of_a = &block->a[row]->runs[run];
        if (of_a->first_spill < of_a->end_spill)
            DG_PER_DOT(dg_add_spills)(block, row, run);
    }
}

/* ---- Summing in halves of 16 bits, on x86 without VNNI: see gemm_int_halves.c ---- */

enum { DG_GROUP_STEPS = 8, DG_GROUP_DEPTH = DG_GROUP_STEPS * DG_QUAD };

/* What a group's sums start at, to make up for raising the weights: in two halves, and whole. */
typedef struct dg_int_group {
    uint32_t halves, whole;
} dg_int_group;

/* These exist only if DG_DOT_MAY_SATURATE, and need a bound on b. The first fills in the row's
 * `groups`, and its runs' `loud_groups`. */
void DG_PER_ISA(dg_measure_groups)(const dg_int_shape *shape, dg_int_row *row);
void DG_PER_ISA(dg_multiply_in_halves)(const dg_int_block *block);

#endif

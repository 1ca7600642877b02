/* What fold_wide.c gives to the table in fold.c. */
#ifndef DG_KERNELS_ROWS_SIMD_FOLD_WIDE_H
#define DG_KERNELS_ROWS_SIMD_FOLD_WIDE_H

#include "kernels/rows/fold.h"
#include "kernels/simd/isa.h"

void DG_PER_ISA(dg_fold_wide)(const dg_wide_fold *fold, const dg_fold_tile *tile);
void DG_PER_ISA(dg_rank_words)(const dg_wide *all, int64_t count, dg_wide *ranks);
void DG_PER_ISA(dg_divide_reals)(dg_wide *values, int64_t count, double divisor);
void DG_PER_ISA(dg_take_roots)(dg_wide *values, int64_t count);

#endif

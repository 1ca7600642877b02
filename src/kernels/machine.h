/* What a computation runs on: this processor's kernels, some threads and temporary memory. */
#ifndef DG_KERNELS_MACHINE_H
#define DG_KERNELS_MACHINE_H

#include "base/cpu.h"
#include "base/pool.h"
#include "base/scratch.h"

/* One instruction set's kernels. Each family is one source in simd/, compiled once for each set. */
typedef struct dg_kernels {
    const char *name;
    const struct dg_convert_kernels *convert;
    const struct dg_elementwise_kernels *elementwise;
    const struct dg_quantize_kernels *quantize;
    const struct dg_fold_kernels *fold;
    const struct dg_gemm_kernels *gemm;
    const struct dg_gemm_int_kernels *gemm_int;
    const struct dg_grouped_kernels *grouped;
    const struct dg_channelwise_kernels *channelwise;
    const struct dg_winograd_kernels *winograd;
    const struct dg_softmax_kernels *softmax;
    const struct dg_norm_kernels *norm;
    const struct dg_attention_kernels *attention;
    const struct dg_rotary_kernels *rotary;
} dg_kernels;

/* The best that `allowed` permits. The caller passes the set, so tests can reach every kernel. */
const dg_kernels *dg_kernels_select(dg_isa_set allowed);

typedef struct dg_machine {
    const dg_kernels *kernels;
    dg_team team;
    dg_scratch *scratch; /* reset after each step; take from it before starting tasks */
} dg_machine;

#endif

/* What a computation runs on: this processor's kernels, some threads and temporary memory. */
#ifndef DG_KERNELS_MACHINE_H
#define DG_KERNELS_MACHINE_H

#include "base/cpu.h"
#include "base/pool.h"
#include "base/scratch.h"

enum { DG_MAX_EXTENSIONS = 2 }; /* of one base */

/* The kernels of a base instruction set and some of its extensions. Each family has its sources in
 * a simd/, which are compiled once for each base. */
typedef struct dg_kernels {
    const char *name;
    const struct dg_convert_kernels *convert;
    const struct dg_elementwise_kernels *elementwise;
    const struct dg_quantize_kernels *quantize;
    const struct dg_record_kernels *records;
    const struct dg_fold_kernels *fold;
    const struct dg_scan_kernels *scan;
    const struct dg_matmul_kernels *matmul;
    /* The extensions' tables, and then the base's. The first that has a format serves it. */
    const struct dg_weight_formats *weight_formats[DG_MAX_EXTENSIONS + 2];
    const struct dg_direct_kernels *direct;
    const struct dg_winograd_kernels *winograd;
    const struct dg_pooling_kernels *pooling;
    const struct dg_resample_kernels *resample;
    const struct dg_bilinear_kernels *bilinear;
    const struct dg_stencil_kernels *stencil;
    const struct dg_softmax_kernels *softmax;
    const struct dg_norm_kernels *norm;
    const struct dg_attention_kernels *attention;
    const struct dg_paged_kernels *paged;
    const struct dg_rotary_kernels *rotary;
    const struct dg_state_kernels *state;
    const struct dg_cell_kernels *cell;
    const struct dg_fourier_kernels *fourier;
} dg_kernels;

/* The best that `allowed` permits. The caller passes the set, so tests can reach every kernel. */
const dg_kernels *dg_kernels_select(dg_isa_set allowed);

typedef struct dg_machine {
    const dg_kernels *kernels;
    dg_team team;
    dg_scratch *scratch; /* reset after each step; take from it before starting tasks */
} dg_machine;

#endif

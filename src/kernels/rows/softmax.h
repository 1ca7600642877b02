/* Softmax, its logarithm, and division by a norm, along one axis. */
#ifndef DG_KERNELS_ROWS_SOFTMAX_H
#define DG_KERNELS_ROWS_SOFTMAX_H

#include "kernels/machine.h"
#include "tensor/dtype.h"

typedef enum dg_softmax_kind {
    DG_SOFTMAX,
    DG_LOG_SOFTMAX,
    DG_L1_NORMALISE, /* a line of zeros stays so */
    DG_L2_NORMALISE,
} dg_softmax_kind;

/* x and y are dense [outer, length, inner], not empty, and may be one buffer. The middle axis is
 * normalised. The softmax of a line that holds NaN or infinity, or nothing but -infinity, is NaN
 * throughout. */
typedef struct dg_softmax {
    dg_softmax_kind kind;
    dg_dtype dtype; /* float32, float16 or bfloat16 */
    int64_t outer, length, inner;
    const void *x;
    void *y;
} dg_softmax;

void dg_softmax_run(const dg_machine *machine, const dg_softmax *softmax);

typedef struct dg_softmax_kernels {
    /* For an `inner` of 1: rows `begin` to `end - 1`. */
    void (*rows)(const dg_softmax *softmax, int64_t begin, int64_t end);
    /* For any other: `count` neighbouring lines, of which the first starts at element `start`. */
    void (*columns)(const dg_softmax *softmax, int64_t start, int64_t count);
} dg_softmax_kernels;

#endif

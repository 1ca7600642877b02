/* Layer and RMS normalisation, of a tensor or of a sum of tensors:
 *
 *     sum = x1 + x2 + bias
 *     mean = avg(sum), or 0 unless `centred`
 *     rstd = 1 / sqrt(avg((sum - mean)^2) + epsilon)
 *     y = (sum - mean) * rstd * gamma + beta */
#ifndef DG_KERNELS_ROWS_NORM_H
#define DG_KERNELS_ROWS_NORM_H

#include "kernels/machine.h"
#include "kernels/walk.h"

/* Only x1, gamma and y must be present. Each tensor has a float dtype of its own. x2, y and sum are
 * shaped like x1, and bias, gamma and beta broadcast to it. y and sum may each share the buffer of
 * x1 or x2, if their elements are of one size. */
typedef struct dg_norm {
    bool centred;
    int axis; /* the averages run over this axis and those after it: a row */
    float epsilon;
    const dg_tensor *x1, *x2, *bias, *gamma, *beta;
    dg_tensor *y, *sum;
    dg_tensor *mean, *rstd; /* an element for each row */
} dg_norm;

/* The operands of dg_norm_walk. */
enum { DG_NORM_X, DG_NORM_BIAS, DG_NORM_GAMMA, DG_NORM_BETA };

/* Walks the elements of x1, with the parameters broadcast against them. */
dg_walk dg_norm_walk(const dg_norm *norm);

/* False for float64, for empty rows, and for a parameter that is broadcast within a row, unless
 * gamma and beta both are, along the last axis alone. */
bool dg_norm_is_supported(const dg_norm *norm);

/* Computes in float32 and rounds each output once. False if scratch memory is short. */
bool dg_norm_run(const dg_machine *machine, const dg_norm *norm);

/* One row of a tensor. Its data is NULL if the tensor is absent. */
typedef struct dg_norm_operand {
    void *data;
    dg_dtype dtype;
} dg_norm_operand;

typedef struct dg_norm_row {
    bool centred;
    float epsilon;
    int64_t width;
    int64_t span;  /* if not 0, each element of gamma and beta serves this many of the row */
    int64_t ahead; /* elements from here to the row to prefetch */
    dg_norm_operand x1, x2, bias, gamma, beta, y, sum;
    float *buffer; /* room for `width` floats, rounded up to whole cache lines */
} dg_norm_row;

typedef struct dg_norm_statistics {
    float mean, rstd;
} dg_norm_statistics;

typedef struct dg_norm_kernels {
    dg_norm_statistics (*row)(const dg_norm_row *row);
} dg_norm_kernels;

#endif

/* Pooling, an axis at a time: first down the rows under a window, and then along the result. So a
 * window costs the sum of its sides, and either order of an image's axes fills the vectors. */
#ifndef DG_KERNELS_IMAGE_POOLING_H
#define DG_KERNELS_IMAGE_POOLING_H

#include "kernels/image/window.h"
#include "kernels/machine.h"
#include "tensor/dtype.h"

typedef enum dg_pool_kind {
    DG_POOL_MAX, /* a NaN is the largest */
    DG_POOL_AVERAGE,
    DG_POOL_L1,
    DG_POOL_L2,
} dg_pool_kind;

/* The images have their channels last. Each plane of a channels-first one is an image here. */
typedef struct dg_pooling {
    dg_pool_kind kind;
    dg_dtype dtype; /* float32; or, for a maximum, int8 or uint8 */
    dg_window window;
    int64_t channels;
    const void *x;
    void *y;
    bool counts_padding; /* in an average's divisor */
    /* For a float32 maximum of one channel: gets the first element of x that has it, or -1. */
    int64_t *indices;
} dg_pooling;

/* False if rows are mostly padding, which would take memory out of proportion. */
bool dg_pooling_suits(const dg_window *window);
/* y must not be empty. False if there is no scratch memory. */
bool dg_pooling_run(const dg_machine *machine, const dg_pooling *job);

/* ---- What an instruction set supplies ---- */

enum { DG_POOL_SLACK = 128 }; /* the bytes past its last term that a pass along rows may read */

/* One pass. Element i of run r combines the terms x[r * x_step + i * stride + t], for each t that
 * the two `terms` reach. All counts are of elements. */
typedef struct dg_pool_pass {
    const dg_pooling *job;
    bool is_first; /* it takes a norm's magnitudes or squares; the other divides, or takes roots */
    const void *x;
    void *y;
    int64_t n_runs, length, x_step, y_step;
    int64_t stride; /* 1; or 2, for floats along rows */
    struct dg_pool_terms {
        int64_t count, step;
    } terms[2];
    /* An average's divisor is their product. `element_divisors` may be NULL. */
    float divisor;
    const float *run_divisors, *element_divisors;
} dg_pool_pass;

typedef struct dg_pooling_kernels {
    void (*combine)(const dg_pool_pass *pass);
} dg_pooling_kernels;

#endif

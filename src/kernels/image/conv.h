/* Convolution of channels-last float32 images, on threads, and then an epilogue. A result does not
 * depend on the number of threads. */
#ifndef DG_KERNELS_IMAGE_CONV_H
#define DG_KERNELS_IMAGE_CONV_H

#include "kernels/image/window.h"
#include "kernels/machine.h"
#include "kernels/matmul/gemm_kernel.h"
#include "tensor/layout.h"

/* The sizes of a weight: [groups][outputs][inputs][taps]. */
typedef struct dg_filters {
    int64_t groups;
    int64_t outputs, inputs; /* the channels of one group */
    int64_t taps;
} dg_filters;

typedef struct dg_conv {
    dg_window window;
    dg_filters filters;
    const float *x;       /* [images][pixels][groups][inputs] */
    const float *w;       /* as dg_conv_weight_layout describes */
    float *y;             /* [images][places][groups][outputs] */
    dg_epilogue epilogue; /* a row is a place, and a column is a channel */
} dg_conv;

enum { DG_FILTER_GROUPS, DG_FILTER_OUTPUTS, DG_FILTER_INPUTS, DG_FILTER_TAPS };

/* A layout of a weight with those axes, as far as [groups][panels of outputs][taps]. */
dg_layout dg_begin_filter_panels(dg_dtype dtype, const dg_filters *filters, int64_t panel_width);
dg_layout dg_conv_weight_layout(const dg_kernels *kernels, dg_dtype dtype,
                                const dg_filters *filters);

/* No operand may be empty. False if there is no scratch memory. */
bool dg_conv_run(const dg_machine *machine, const dg_conv *conv);

#endif

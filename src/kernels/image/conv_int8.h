/* Convolution of channels-last images of 8-bit integers. Its sums are exact, and wrap in int32. */
#ifndef DG_KERNELS_IMAGE_CONV_INT8_H
#define DG_KERNELS_IMAGE_CONV_INT8_H

#include "kernels/image/conv.h"

typedef struct dg_int8_conv {
    dg_window window;
    dg_filters filters;
    /* As the driver takes them, with a matrix for each group. Of the values of x only the data and
     * the dtype are set, and its terms are one number each. The weight is in dg_filter_panels. */
    dg_rows x;
    dg_product product;
    const dg_tensor *next_weight;
} dg_int8_conv;

/* Whether the driver's panels would be mostly padding, and float32 holds every sum exactly. */
bool dg_int8_conv_runs_in_floats(const dg_filters *filters);

/* No operand may be empty. False if there is no scratch memory. */
bool dg_int8_conv_run(const dg_machine *machine, const dg_int8_conv *conv);
/* The same for a weight that is not packed, if dg_int8_conv_runs_in_floats. */
bool dg_int8_conv_run_in_floats(const dg_machine *machine, const dg_int8_conv *conv);

#endif

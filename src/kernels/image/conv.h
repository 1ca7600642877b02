/* Convolution of channels-last float32 images, on threads, and then an epilogue. A result does not
 * depend on the number of threads. */
#ifndef DG_KERNELS_IMAGE_CONV_H
#define DG_KERNELS_IMAGE_CONV_H

#include "kernels/image/window.h"
#include "kernels/machine.h"
#include "kernels/matmul/formats.h"
#include "tensor/layout.h"

/* A weight, [groups][outputs][inputs][taps], as far as its layout depends on it. */
typedef struct dg_filters {
    int64_t groups;
    int64_t outputs, inputs; /* the channels of one group */
    int64_t taps;
    int64_t adjoining;  /* how many of a filter's terms lie side by side in x, if it is several */
    bool is_transposed; /* then it is [groups][inputs][outputs][taps], and its window slides over y
                         */
} dg_filters;

/* Converts channels-last images that are not float32, some whole pixels at a time. */
typedef struct dg_conv_codec {
    void (*load)(const void *context, int64_t first, int64_t count, float *pixels);
    void (*store)(const void *context, int64_t first, int64_t count, float *results);
    const void *context;
} dg_conv_codec;

typedef struct dg_conv {
    dg_window window;
    dg_filters filters;
    const float *x;               /* [images][pixels][groups][inputs] */
    const float *w;               /* as dg_conv_weight_layout describes */
    float *y;                     /* [images][places][groups][outputs] */
    dg_epilogue epilogue;         /* a row is a place, and a column is a channel */
    const dg_tensor *next_weight; /* as in dg_matmul */
    bool is_planar;               /* x is [images][inputs][pixels], and there is one group */
    bool is_channels_first;       /* x and y both are; only if dg_conv_is_direct */
    const dg_conv_codec *codec;   /* if not NULL, it stands for x and y; only for dg_direct_run */
    /* Where these are bfloat16, so is what x, w or y points to. That needs a bfloat16 w, and
     * filters that dg_conv_can_round; a float32 x is then rounded. */
    struct {
        dg_dtype x, w, y;
    } dtypes;
} dg_conv;

/* Whether bfloat16 serves these filters, and pays. */
bool dg_conv_can_round(const dg_filters *filters);

/* The format in which the driver multiplies filters of this dtype. */
const dg_weight_format *dg_filter_format(const dg_kernels *kernels, dg_dtype dtype);
/* [groups][panels of outputs][taps][inputs], where each tap fills whole steps. */
dg_layout dg_filter_panels(const dg_weight_format *format, dg_dtype dtype,
                           const dg_filters *filters);
/* Those of a bfloat16 w. */
dg_layout dg_rounded_filter_panels(const dg_kernels *kernels, const dg_filters *filters);
/* The layout that dg_conv_run reads: those panels, unless the outputs are few. */
dg_layout dg_conv_weight_layout(const dg_kernels *kernels, dg_dtype dtype,
                                const dg_filters *filters);

/* No operand may be empty. False if there is no scratch memory. */
bool dg_conv_run(const dg_machine *machine, const dg_conv *conv);
/* Whether that would call dg_direct_run. */
bool dg_conv_is_direct(const dg_kernels *kernels, const dg_conv *conv);
/* The same as a product of the caller's patches. The weight is always in panels. */
bool dg_conv_multiply(const dg_machine *machine, const dg_conv *conv, const dg_patches *patches);

/* Gives a convolution's job its parts, with a matrix for each group. */
bool dg_conv_set_parts(dg_matmul *job, const dg_window *window, const dg_filters *filters,
                       int64_t depth, dg_scratch *scratch);

#endif

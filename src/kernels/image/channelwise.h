/* Pooling of channels-last float32 images, a vector of channels at a time. */
#ifndef DG_KERNELS_IMAGE_CHANNELWISE_H
#define DG_KERNELS_IMAGE_CHANNELWISE_H

#include "kernels/image/window.h"
#include "kernels/machine.h"

typedef enum dg_channelwise_kind {
    DG_CHANNELWISE_MAX, /* a NaN is the largest */
    DG_CHANNELWISE_AVERAGE,
} dg_channelwise_kind;

typedef struct dg_channelwise {
    dg_channelwise_kind kind;
    dg_window window;
    int64_t channels;
    const float *x;
    float *y;
    bool counts_padding; /* in an average's divisor */
} dg_channelwise;

/* y must not be empty. False if there is no scratch memory. */
bool dg_channelwise_run(const dg_machine *machine, const dg_channelwise *job);

/* ---- What an instruction set supplies ---- */

/* Neighbouring places at which the same taps lie inside the image. */
typedef struct dg_stretch {
    const dg_channelwise *job;
    int64_t first_place, n_places;
    const dg_tap *taps; /* at the first place; their pixels count through the batch */
    int64_t n_taps;
    float divisor; /* of an average */
} dg_stretch;

typedef struct dg_channelwise_kernels {
    void (*compute)(const dg_stretch *stretch);
} dg_channelwise_kernels;

#endif

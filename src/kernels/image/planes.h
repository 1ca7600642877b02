/* Convolutions of channels-first images in small groups, on vectors of pixels. Those would spend
 * longer on transposing than on multiplying. */
#ifndef DG_KERNELS_IMAGE_PLANES_H
#define DG_KERNELS_IMAGE_PLANES_H

#include "kernels/image/conv.h"

bool dg_planes_pay(const dg_conv *conv);
/* As dg_conv_run. */
bool dg_planes_run(const dg_machine *machine, const dg_conv *conv);

#endif

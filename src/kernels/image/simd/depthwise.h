/* This instruction set's `find_slide`, for the table of kernels/image/direct.h. */
#ifndef DG_KERNELS_IMAGE_SIMD_DEPTHWISE_H
#define DG_KERNELS_IMAGE_SIMD_DEPTHWISE_H

#include "kernels/image/direct.h"
#include "kernels/simd/isa.h"

dg_slide_fn *DG_PER_ISA(dg_find_slide)(const dg_window_axis *axis, int64_t channels);

#endif

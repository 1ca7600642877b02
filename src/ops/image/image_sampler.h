/* For operators that make each pixel of output 0 from a stencil on one image of input 0. */
#ifndef DG_OPS_IMAGE_IMAGE_SAMPLER_H
#define DG_OPS_IMAGE_IMAGE_SAMPLER_H

#include "kernels/image/stencil.h"
#include "ops/image/window.h"

typedef struct dg_image_sampler {
    const dg_run *run;
    bool is_staged; /* for the kernel; else both tensors are used where they lie */
    dg_staged_images images;
    dg_image_strides x, y;  /* of those */
    dg_stencil_term *terms; /* room for each worker */
    int64_t terms_each;
} dg_image_sampler;

/* Each worker gets room for so many terms. False if scratch memory is short, and then `run->err`
 * says so. The operator ends with dg_deliver_images. */
bool dg_open_sampler(const dg_run *run, bool tuned, int64_t terms, dg_image_sampler *sampler);

static inline dg_stencil_term *dg_sampler_room(const dg_image_sampler *sampler, int worker)
{
    return sampler->terms + worker * sampler->terms_each;
}

/* Writes every channel of a pixel of image `y_image`. */
void dg_sample_pixel(const dg_image_sampler *sampler, const dg_stencil *stencil, int64_t x_image,
                     int64_t y_image, int64_t y_pixel);

#endif

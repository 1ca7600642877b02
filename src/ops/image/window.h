/* What convolutions and pools share: the attributes that describe a window, and images in either
 * order of axes. ONNX's are [images, channels, ...]; lowering makes [images, ..., channels]. */
#ifndef DG_OPS_IMAGE_WINDOW_H
#define DG_OPS_IMAGE_WINDOW_H

#include "kernels/image/window.h"
#include "ops/sharding.h"

/* Part of a dg_op_def's `attrs`. */
// clang-format off
#define DG_SPACING_ATTRS DG_LIST_ATTR("dilations"), DG_LIST_ATTR("pads"), DG_LIST_ATTR("strides")
#define DG_WINDOW_ATTRS {DG_STRING("auto_pad", "NOTSET")}, DG_SPACING_ATTRS
// clang-format on

/* ---- Inference. The images are input 0. ---- */

/* These operators' own domain is the channels-last one. */
bool dg_is_channels_last(const dg_node *node);

bool dg_has_auto_pad(const dg_node *node);
dg_dim dg_image_channels(const dg_node *node, const dg_type *images);

/* Checks the window's attributes, and gives output 0 its shape. `weight` is [_, _, taps...], or
 * NULL if the attribute kernel_shape must do. */
dg_status dg_infer_window(const dg_infer *infer, const dg_type *weight, dg_dim channels);
/* The same for a window that slides over the output, and has a place for each pixel of the input.
 */
dg_status dg_infer_transposed_window(const dg_infer *infer, const dg_type *weight, dg_dim channels);

/* ---- Execution ---- */

/* The window that slides over `images` and has a place for each pixel of `result`. */
dg_window dg_window_of(const dg_node *node, const dg_type *images, const dg_type *weight,
                       const dg_type *result);

/* Where the elements of a batch of images lie. */
typedef struct dg_image_strides {
    int64_t image, pixel, channel;
} dg_image_strides;

dg_image_strides dg_image_strides_of(const dg_node *node, const dg_type *images);

static inline int64_t dg_image_offset(const dg_image_strides *strides, int64_t image, int64_t pixel,
                                      int64_t channel)
{
    return image * strides->image + pixel * strides->pixel + channel * strides->channel;
}

/* Input 0 and output 0 as a kernel takes them: channels-last, and float32 if they are halves. */
typedef struct dg_staged_images {
    const void *x;
    void *y;
} dg_staged_images;

/* False if scratch memory is short, and then `run->err` says so. */
bool dg_stage_images(const dg_run *run, dg_staged_images *staged);
/* Gives output 0 what the kernel has written. */
dg_status dg_deliver_images(const dg_run *run, const dg_staged_images *staged);

#endif

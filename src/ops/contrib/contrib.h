/* For ONNX Runtime's operators that wrap a standard one. */
#ifndef DG_OPS_CONTRIB_CONTRIB_H
#define DG_OPS_CONTRIB_CONTRIB_H

#include "ops/common.h"

/* A node of `op`, still without inputs, with those of the wrapper's attributes that `op` has. */
dg_node_spec dg_wrapped_spec(const dg_node *wrapper, const dg_op_def *op);
/* The same, with the wrapper's first inputs. */
dg_node_spec dg_wrapped_node(const dg_node *wrapper, const dg_op_def *op);
/* In float32: the MatMulInteger `integers`, times both scales, plus a bias that may be NULL. */
dg_value *dg_edit_scaled_product(dg_edit *edit, const dg_node_spec *integers, dg_value *a_scale,
                                 dg_value *b_scale, dg_value *bias);
/* Moves the channels of images from their last axis to axis 1, and back. */
dg_value *dg_channels_to_front(dg_edit *edit, dg_value *images);
dg_value *dg_channels_to_back(dg_edit *edit, dg_value *images);

#endif

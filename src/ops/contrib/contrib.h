/* For ONNX Runtime's operators that wrap a standard one. */
#ifndef DG_OPS_CONTRIB_CONTRIB_H
#define DG_OPS_CONTRIB_CONTRIB_H

#include "ops/common.h"

/* A node of `op`, still without inputs, with those of the wrapper's attributes that `op` has. */
dg_node_spec dg_wrapped_spec(const dg_node *wrapper, const dg_op_def *op);

#endif

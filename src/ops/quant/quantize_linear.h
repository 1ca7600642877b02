/* What passes need to know of QuantizeLinear and DequantizeLinear. */
#ifndef DG_OPS_QUANT_QUANTIZE_LINEAR_H
#define DG_OPS_QUANT_QUANTIZE_LINEAR_H

#include "ops/common.h"

enum { DG_LINEAR_X, DG_LINEAR_SCALE, DG_LINEAR_ZERO_POINT };

#endif

/* What passes need to know of QuantizeLinear and DequantizeLinear. */
#ifndef DG_OPS_QUANTIZE_LINEAR_H
#define DG_OPS_QUANTIZE_LINEAR_H

#include "ops/common.h"

enum { DG_LINEAR_X, DG_LINEAR_SCALE, DG_LINEAR_ZERO_POINT };

/* Whether a scale or zero point provably is one number, of any rank. */
static inline bool dg_is_one_number(const dg_type *type)
{
    return dg_type_is_static(type) && dg_type_count(type) == 1;
}

#endif

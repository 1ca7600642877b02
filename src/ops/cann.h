/* What the operators that follow CANN's definitions share. */
#ifndef DG_OPS_CANN_H
#define DG_OPS_CANN_H

#include "ops/common.h"

/* Reads an attribute that holds one of CANN's type codes, and fails unless it is `allowed`. */
dg_status dg_read_cann_dtype(const dg_infer *infer, const char *name, dg_dtype_set allowed,
                             dg_dtype *dtype);

#endif

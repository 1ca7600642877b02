/* Checking the attributes and inputs of the operators that follow CANN's definitions. */
#ifndef DG_OPS_CANN_H
#define DG_OPS_CANN_H

#include "ops/common.h"

/* Reads an attribute that holds one of CANN's type codes, and fails unless it is `allowed`. */
dg_status dg_read_cann_dtype(const dg_infer *infer, const char *name, dg_dtype_set allowed,
                             dg_dtype *dtype);

/* Fails, naming an int attribute, its value and what it may be. */
dg_status dg_refuse_attr(const dg_infer *infer, const char *name, const char *choices);
/* Fails unless the attribute, an int or a string, has its default value. */
dg_status dg_require_default(const dg_infer *infer, const char *name);
/* Fails unless the input is left out or might have this shape. */
dg_status dg_require_shape(const dg_infer *infer, int input, int rank, const dg_dim *dims);

#endif

/* The dtype in which CANN combines two tensors. Its rules are PyTorch's. */
#ifndef ACL_PROMOTION_H
#define ACL_PROMOTION_H

#include "dougong/types.h"

/* A later one takes in an earlier one. Narrow floats, int4 and complex dtypes have none. */
enum category { CATEGORY_NONE, CATEGORY_BOOL, CATEGORY_INTEGER, CATEGORY_FLOAT };

enum category category_of(dg_dtype dtype);
dg_dtype promote(dg_dtype a, dg_dtype b);

#endif

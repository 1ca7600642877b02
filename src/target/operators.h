/* What CANN documents of the aclnn API that a graph operator stands for. */
#ifndef DG_TARGET_OPERATORS_H
#define DG_TARGET_OPERATORS_H

#include "target/target.h"
#include "tensor/dtype.h"

/* False also if the chip lacks the API, since a graph may have a kernel that aclnn does not. */
bool dg_is_known_by_api(const dg_target *target, const char *op);

/* Why the operator might not take that float dtype on the target. Empty if it does, or if nothing
 * is known. */
dg_text dg_doubt_by_api(const dg_target *target, const char *op, dg_dtype dtype);

#endif

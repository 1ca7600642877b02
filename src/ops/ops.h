/* The operator table. */
#ifndef DG_OPS_OPS_H
#define DG_OPS_OPS_H

#include "graph/op.h"

#define DG_OP(id) extern const dg_op_def dg_op_##id;
#include "ops/list.h"
#undef DG_OP

/* Ends with NULL. */
extern const dg_op_def *const dg_ops[];

/* NULL if there is none. A NULL domain stands for any. */
const dg_op_def *dg_find_op(const char *domain, const char *name);

#endif

/* The operator table. */
#ifndef DG_OPS_OPS_H
#define DG_OPS_OPS_H

#include "graph/op.h"

#define DG_OP(id) extern const dg_op_def dg_op_##id;
#include "ops/list.h"
#undef DG_OP

/* Ends with NULL. */
extern const dg_op_def *const dg_ops[];

/* NULL if there is none. Without a domain: the first of that name that can stay in a graph. */
const dg_op_def *dg_find_op(const char *domain, const char *name);

/* Another name under which files hold an operator. */
typedef struct dg_op_alias {
    const char *domain, *name;
    int oldest_opset, newest_opset; /* of that domain */
    const dg_op_def *op;
    bool ignores_attrs;
} dg_op_alias;

/* NULL if there is none. */
const dg_op_alias *dg_find_op_alias(const char *domain, const char *name);

#endif

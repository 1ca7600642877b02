#include "ops/ops.h"

#include <string.h>

const dg_op_def *const dg_ops[] = {
#define DG_OP(id) &dg_op_##id,
#include "ops/list.h"
#undef DG_OP
    NULL,
};

const dg_op_def *dg_find_op(const char *domain, const char *name)
{
    for (const dg_op_def *const *op = dg_ops; *op; op++) {
        if (strcmp((*op)->name, name) == 0 && (!domain || strcmp(dg_op_domain(*op), domain) == 0))
            return *op;
    }
    return NULL;
}

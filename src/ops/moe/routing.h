/* Sorting the tokens' choices by expert. A *position* is an index into the flattened choices:
 * token * k + choice. Rows are positions in the order of a stable sort by expert. */
#ifndef DG_OPS_MOE_ROUTING_H
#define DG_OPS_MOE_ROUTING_H

#include "ops/common.h"

typedef struct dg_routing {
    int64_t n_rows, n_experts, k;
    int32_t *order; /* each row's position */
    int64_t *ends;  /* of each expert's rows */
} dg_routing;

/* `choices` is [tokens, k], with at most INT32_MAX elements. The arrays are in scratch memory. */
dg_status dg_sort_by_expert(const dg_run *run, const dg_tensor *choices, int64_t n_experts,
                            dg_routing *routing);

#endif

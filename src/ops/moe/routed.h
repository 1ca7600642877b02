/* Spelling out products with each token's own experts: a sort, grouped products and an unsort. */
#ifndef DG_OPS_MOE_ROUTED_H
#define DG_OPS_MOE_ROUTED_H

#include "ops/common.h"

typedef struct dg_routed {
    dg_value *choice; /* [tokens, k] */
    dg_value *rows;   /* a copy of each token for each of its experts, sorted by expert */
    dg_value *inverse, *counts;
} dg_routed;

/* `tokens` is a matrix, and `choice` has a row of expert ids for each. */
dg_routed dg_edit_route(dg_edit *edit, dg_value *tokens, dg_value *choice, int64_t experts);
/* Sorted rows times their experts' weights, plus `bias`, which is [experts, N] or NULL. */
dg_value *dg_edit_routed_product(dg_edit *edit, const dg_routed *routed, dg_value *rows,
                                 dg_value *weight, bool is_transposed, dg_value *bias);
/* Sorted rows as [tokens, k, columns]. */
dg_value *dg_edit_unroute(dg_edit *edit, const dg_routed *routed, dg_value *rows);

#endif

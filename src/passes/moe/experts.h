/* What the passes on mixture-of-experts layers share: views of rows, and the two halves of a layer
 * as group-experts leaves it. */
#ifndef DG_PASSES_MOE_EXPERTS_H
#define DG_PASSES_MOE_EXPERTS_H

#include "ops/moe/grouped.h"
#include "passes/common.h"

enum { DG_ROUTED_ROWS, DG_ROUTED_INDEX, DG_ROUTED_COUNTS }; /* MoeInitRoutingV3's outputs */

/* ---- Views ---- */

/* The first value that holds the same elements in the same order. */
dg_value *dg_behind_views(dg_value *value);
/* Whether the rank is known, and every dim but the first is a number above 0. */
bool dg_has_fixed_rows(const dg_type *type);
/* The value's elements, with these dims after the first. It adds a Reshape only if it must. */
dg_value *dg_edit_as_rows(dg_edit *edit, dg_value *value, const dg_dim *row, int row_rank);

/* The MoeInitRoutingV3 whose sort of a matrix's rows this value undoes; NULL if it is no such
 * Gather. */
dg_node *dg_undone_routing(const dg_value *value);

/* Whether a Split or Slice of a matrix works along its second axis alone. */
bool dg_cuts_columns(const dg_node *node);

/* ---- hidden = SiLU(gate) * up, where one grouped product gives both ---- */

#define DG_GATED_PRODUCT                                         \
    "both = GroupedMatmul(sorted, w_in, _, _, _, _, _, counts);" \
    "gate = Split|Slice(both, ...);"                             \
    "up = Split(both, ...).1; up = Slice(both, ...);"            \
    "sigmoid = Sigmoid(gate);"                                   \
    "silu = Mul(gate, sigmoid);"                                 \
    "hidden = Mul(silu, up)"

extern const dg_guard dg_guard_gate_then_up;

/* ---- y = the weighted sum, for each token, of its rows of a grouped product ---- */

#define DG_SUMMED_PRODUCT                                        \
    "inverse = MoeInitRoutingV3(tokens, choice).1;"              \
    "counts = MoeInitRoutingV3(tokens, choice).2;"               \
    "out = GroupedMatmul(hidden, w_out, _, _, _, _, _, counts);" \
    "rows = Gather(out, inverse);"                               \
    "per_token = Reshape(rows, _);"                              \
    "wide = Cast(per_token); wide = per_token;"                  \
    "weighted = Mul(wide, factors);"                             \
    "y = ReduceSum(weighted, #axes)"

extern const dg_guard dg_guard_sum_per_token;

/* ---- For either half ---- */

extern const dg_guard dg_guard_plain_products;

/* K, by the weight of a GroupedMatmul that has passed that guard. */
dg_dim dg_depth_of_product(const dg_node *product);
/* A GroupedMatmul without scales as a GroupedLinear, or a GroupedLinear as it is. */
dg_node_spec dg_grouped_linear_spec(const dg_node *product);

#endif

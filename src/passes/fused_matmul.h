/* What the passes that build FusedMatMul share. Their patterns call the MatMul's result `product`.
 */
#ifndef DG_PASSES_FUSED_MATMUL_H
#define DG_PASSES_FUSED_MATMUL_H

#include "ops/matmul.h"
#include "passes/common.h"

/* Both operands of the product have a known rank of at least 2. */
extern const dg_guard dg_guard_matrices;

/* The product, to change and add. A MatMul has become a FusedMatMul. */
dg_node_spec dg_fused_matmul_spec(const dg_match *match);
/* An attribute of a MatMul or FusedMatMul. The former has the latter's defaults. */
const dg_attr *dg_product_attr(const dg_node *product, const char *name);
/* The same of the matched one. */
const dg_attr *dg_fused_matmul_attr(const dg_match *match, const char *name);

#endif

/* What the passes that build FusedMatMul share. Their patterns call a MatMul's result `product`. */
#ifndef DG_PASSES_CPU_FUSED_MATMUL_H
#define DG_PASSES_CPU_FUSED_MATMUL_H

#include "ops/matmul/matmul.h"
#include "passes/common.h"

/* Both operands of the product have a known rank of at least 2. */
extern const dg_guard dg_guard_matrices;

/* The product, to change and add. A MatMul has become a FusedMatMul. */
dg_node_spec dg_fused_matmul_spec(const dg_match *match);
/* An attribute of a MatMul or FusedMatMul. The former has the latter's defaults. */
const dg_attr *dg_product_attr(const dg_node *product, const char *name);
/* The same of the matched one. */
const dg_attr *dg_fused_matmul_attr(const dg_match *match, const char *name);

/* ---- For joining products of one input ---- */

/* Whether it is a @ b + bias in float32, with a constant matrix and bias, and perhaps activated. */
bool dg_is_linear_layer(const dg_node *node);
bool dg_product_transposes_weight(const dg_node *product);
bool dg_product_has_activation(const dg_node *product);
/* A MergedMatMul or GatedMatMul of these linear layers. */
dg_node_spec dg_spec_of_products(const dg_op_def *op, dg_node *const *products, int count);

#endif

/* What MatMul, Gemm and FusedMatMul share. Each describes its node as a dg_product:
 *
 *     y = activation(alpha * a @ b + beta * c) + residual
 *
 * Its inputs are a, b, c and the residual, in that order; the last two may be absent. */
#ifndef DG_OPS_MATMUL_MATMUL_H
#define DG_OPS_MATMUL_MATMUL_H

#include "kernels/matmul/gemm.h"
#include "ops/sharding.h"

enum { DG_PRODUCT_A, DG_PRODUCT_B, DG_PRODUCT_C, DG_PRODUCT_RESIDUAL, DG_PRODUCT_INPUTS };

#define DG_TYPES_PRODUCT (DG_TYPES_FLOAT | DG_TYPES_INDEX | DG_TYPE(DG_UINT32) | DG_TYPE(DG_UINT64))

typedef struct dg_product {
    bool transpose_a, transpose_b; /* swap the last two axes */
    float alpha, beta;
    dg_activation activation;
} dg_product;

/* The `variant` of these operators. */
typedef struct dg_product_form {
    dg_product (*describe)(const dg_node *node);
} dg_product_form;

/* a @ b, and nothing else. */
dg_product dg_describe_plain_product(const dg_node *node);

/* Infers a @ b, as numpy's matmul does. The operator checks its other inputs. */
dg_status dg_product_infer(const dg_infer *infer);
void dg_count_product(const dg_run *run, dg_work *work);
void dg_build_product_rule(dg_sharding_rule *rule);
dg_status dg_product_reference(const dg_run *run);
/* What `tuned` would have the kernel compute. It fails only for lack of scratch memory. */
dg_status dg_product_prepare(const dg_run *run, dg_gemm *gemm);
dg_status dg_product_tuned(const dg_run *run);
bool dg_product_weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                              dg_layout *layout);

/* ---- For the operators that lowering makes ---- */

/* dg_product_infer, and then checks c as a bias, and the residual. */
dg_status dg_fused_product_infer(const dg_infer *infer);

#endif

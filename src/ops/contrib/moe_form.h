/* What the attributes and inputs of a MoE or QMoE node say of its layer. */
#ifndef DG_OPS_CONTRIB_MOE_FORM_H
#define DG_OPS_CONTRIB_MOE_FORM_H

#include "ops/common.h"

enum { DG_MOE_INPUT, DG_MOE_ROUTER, DG_MOE_ROUTER_WEIGHTS = 14 };
enum { DG_FC1, DG_FC2, DG_FC3, DG_N_FC };
enum { DG_MOE_RELU, DG_MOE_GELU, DG_MOE_SILU, DG_MOE_IDENTITY, DG_MOE_SWIGLU };
enum { DG_MOE_APART, DG_MOE_INTERLEAVED, DG_MOE_HALVES }; /* swiglu_fusion */

/* One of the layer's products. */
typedef struct dg_moe_product {
    int weight, bias, scales, zero_points; /* ports; MoE has only the first two */
    const char *bits_attr;
    int64_t bits; /* 0 for floats */
    int64_t experts, rows, depth;
    int64_t block; /* the depths that share a scale; 0 for all */
    bool is_interleaved;
} dg_moe_product;

dg_status dg_moe_infer(const dg_infer *infer);

/* For a node that has passed inference. */
bool dg_moe_is_quantised(const dg_node *node);
int dg_moe_activation(const dg_node *node);
int64_t dg_moe_fusion(const dg_node *node); /* DG_MOE_APART for any activation but SwiGLU */
dg_moe_product dg_moe_product_of(const dg_node *node, int index);
int64_t dg_moe_count_blocks(const dg_moe_product *product);

#endif

/* CANN's dense products: BatchMatMulV2, QuantBatchMatmulV3 and V4, and WeightQuantBatchMatmulV2.
 * They differ in which inputs they have, so each is a table of input numbers:
 *
 *     y = (((x1 * scale) @ ((x2 + offset) * scale)) + bias) * y_scale + y_offset
 *
 * They stay in the graph for passes, targets and saving, and run as other operators. */
#ifndef DG_OPS_MATMUL_CANN_PRODUCT_H
#define DG_OPS_MATMUL_CANN_PRODUCT_H

#include "ops/cann.h"

/* A float32 scale in the low half, of which 19 bits count, and a 9-bit offset from bit 37 on. */
#define DG_TYPES_PACKED_SCALE (DG_TYPE(DG_INT64) | DG_TYPE(DG_UINT64))

/* x1 or x2, which are inputs 0 and 1. Here and below, 0 stands for no input.
 *
 * A scale or offset of rank 0 or 1 is one number, or has one for each row of x1 or column of x2.
 * One of a higher rank is a grid of blocks, whose axes lie as the factor's do. */
typedef struct dg_cann_factor {
    const char *flag; /* the attribute that exchanges its last two axes */
    int scale, offset;
} dg_cann_factor;

/* The `variant` of these operators. */
typedef struct dg_cann_product {
    dg_cann_factor factors[2];
    int bias, y_scale, y_offset;
} dg_cann_product;

static inline const dg_cann_product *dg_cann_product_of(const dg_node *node)
{
    return node->op->variant;
}

/* An input by its number in such a table; NULL if the node lacks it. */
static inline dg_value *dg_cann_term(const dg_node *node, int input)
{
    return input > 0 ? dg_input(node, input) : NULL;
}

enum { DG_WHOLE_AXIS = INT32_MAX }; /* as the size of a block */

/* How a grid of scales covers its factor. */
typedef struct dg_scale_grid {
    int k_axis, outer_axis;       /* the factor's last two */
    int64_t k_block, outer_block; /* 0 if neither the attributes nor the shapes tell */
    bool has_pairs;               /* MX: neighbours along K lie on a further axis, of size 2 */
} dg_scale_grid;

/* `side` is 0 for x1 and 1 for x2. `scale` has the factor's rank or one more, or is NULL to get
 * only the axes. */
dg_scale_grid dg_scale_grid_of(const dg_node *node, int side, const dg_type *factor,
                               const dg_type *scale);

dg_value *dg_decompose_cann_product(dg_edit *edit, const dg_node *node);

#endif

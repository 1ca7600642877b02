/* What passes and importers need to know of DequantizeBlocks. */
#ifndef DG_OPS_QUANT_DEQUANTIZE_BLOCKS_H
#define DG_OPS_QUANT_DEQUANTIZE_BLOCKS_H

#include "ops/common.h"
#include "tensor/quant_type.h"

/* The type that a string attribute names; NULL if it is empty. Inference has checked it. */
const dg_quant_type *dg_attr_quant_type(const dg_node *node, const char *name);

/* Adds the node, for uint8 [..., records, bytes] that hold rows of `depth` elements. */
dg_value *dg_edit_dequantise(dg_edit *edit, dg_value *records, const dg_quant_type *type,
                             int64_t depth);

#endif

/* What constant folding must know, lest it widen a weight that lowering can keep narrow. */
#ifndef DG_PASSES_QUANTIZED_MATMUL_H
#define DG_PASSES_QUANTIZED_MATMUL_H

#include "graph/graph.h"

/* Whether it is a DequantizeLinear that dequantize-late moves into or behind each of its readers.
 */
bool dg_is_dequantised_late(const dg_node *node);

#endif

/* A float matrix in int8, with a scale for each column of its product. */
#ifndef DG_PASSES_QUANT_INT8_COLUMNS_H
#define DG_PASSES_QUANT_INT8_COLUMNS_H

#include "graph/edit.h"
#include "passes/weights.h"

/* Adds the DequantizeLinear that stands for the weight, [N, K] or else [K, N], in float32. The
 * scales are found now; the codes are made a piece at a time, as they are packed. */
dg_value *dg_edit_int8_columns(dg_edit *edit, const dg_machine *machine,
                               const dg_float_weight *weight, bool depth_is_last);

#endif

/* A float weight in one of GGUF's types, quantised a piece at a time as it is packed. */
#ifndef DG_PASSES_QUANT_QUANTIZED_SOURCE_H
#define DG_PASSES_QUANT_QUANTIZED_SOURCE_H

#include "kernels/machine.h"
#include "passes/weights.h"

/* uint8 [..., N, records, bytes], from a weight [..., N, K], or else [..., K, N]. NULL if memory is
 * short. */
dg_constant *dg_quantized_constant(dg_model *model, const dg_machine *machine,
                                   const dg_float_weight *weight, bool depth_is_last,
                                   const dg_quant_type *type);

#endif

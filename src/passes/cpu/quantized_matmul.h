/* What the passes on quantised products share, with each other and with constant folding. */
#ifndef DG_PASSES_CPU_QUANTIZED_MATMUL_H
#define DG_PASSES_CPU_QUANTIZED_MATMUL_H

#include "rewrite/pass.h"

/* The attribute weight_bound. It is 0, which promises nothing, unless b is a whole constant. */
dg_attr dg_weight_bound(const dg_match *match, const dg_value *b, bool is_transposed);

#endif

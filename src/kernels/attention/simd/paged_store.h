/* What paged attention does with a step's own tokens. */
#ifndef DG_KERNELS_ATTENTION_SIMD_PAGED_STORE_H
#define DG_KERNELS_ATTENTION_SIMD_PAGED_STORE_H

#include "kernels/attention/paged.h"
#include "kernels/simd/isa.h"

/* For prefetching: a head's rows lie too far apart for the processor to foresee them. */
enum { DG_TOKENS_AHEAD = 4 };

/* Turns one head of a query or a key by its token's angles. */
void DG_PER_ISA(dg_rotate_token)(const dg_paged_attention *attention, int64_t token, const float *x,
                                 float *y);
/* As dg_paged_kernels' `store`. It takes 2 * depth floats of scratch. */
void DG_PER_ISA(dg_store_tokens)(const dg_paged_attention *attention, const dg_span *span,
                                 int64_t kv_head, float *scratch);

#endif

/* A KV cache of int8 codes, with one scale or with one for each head and channel. Attention reads
 * the codes, so the keys' scales go into the queries and the values' into the results. */
#ifndef DG_OPS_ATTENTION_SCALED_CACHE_H
#define DG_OPS_ATTENTION_SCALED_CACHE_H

#include "ops/attention/heads.h"

/* Checks that the inputs `past` and `scale` agree with the attribute that names the scale's kind.
 * `cache` has the dims of the keys. */
dg_status dg_check_cache_scale(const dg_infer *infer, int past, int scale, const char *attr,
                               const dg_type *cache);

/* Both may be the same heads, of which `group` neighbours share a head's scales. */
void dg_scale_heads(dg_heads to, dg_heads from, const dg_tensor *scales, int64_t group);
/* The nearest whole multiples of the scales, still as floats. */
void dg_quantize_heads(dg_heads to, dg_heads from, const dg_tensor *scales);

#endif

/* A KV cache of codes, with one scale or with one for each head and channel. Attention reads the
 * codes, so the keys' scales go into the queries and the values' into the results.
 *
 * The codes are int8, or have 4 bits. Then a uint8 holds two, each plus 8, and the first is low. */
#ifndef DG_OPS_ATTENTION_SCALED_CACHE_H
#define DG_OPS_ATTENTION_SCALED_CACHE_H

#include "ops/attention/heads.h"

/* Checks that the inputs `past` and `scale` agree with the attribute that names the scale's kind.
 * `cache` has the dims of the keys. */
dg_status dg_check_cache_scale(const dg_infer *infer, int past, int scale, const char *attr,
                               const dg_type *cache);

/* The type of a cache with the dims of `keys`, and the dtype of this input. */
dg_status dg_infer_stored_cache(const dg_infer *infer, int input, const dg_type *keys,
                                dg_type *stored);

/* Both may be the same heads, of which `group` neighbours share a head's scales. */
void dg_scale_heads(dg_heads to, dg_heads from, const dg_tensor *scales, int64_t group);
/* The nearest whole multiples of the scales, still as floats, within what the cache can hold.
 * `to` is dense. */
void dg_quantize_heads(dg_heads to, dg_heads from, const dg_tensor *scales, dg_dtype cache);
/* dg_copy_heads, which also goes between int8 and 4 bits. */
void dg_copy_cache(const dg_run *run, dg_heads to, dg_heads from);

#endif

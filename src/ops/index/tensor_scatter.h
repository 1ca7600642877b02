/* CANN's Scatter, for the operators that quantise an update first. */
#ifndef DG_OPS_INDEX_TENSOR_SCATTER_H
#define DG_OPS_INDEX_TENSOR_SCATTER_H

#include "ops/sharding.h"

/* The first inputs of Scatter and QuantUpdateScatter. */
enum { DG_SCATTER_CACHE, DG_SCATTER_INDICES, DG_SCATTER_UPDATE };

/* These go by those inputs, and by the attributes "reduce" and "axis". */
dg_status dg_infer_cache_scatter(const dg_infer *infer);
void dg_build_cache_scatter_rule(dg_sharding_rule *rule);

/* Gives `present` the tokens of `past`, whose memory it may have, and then those of `update`.
 * `indices` has a position along `axis` for each of the update's sequences, or a pair of a
 * sequence of the cache and a position. */
dg_status dg_scatter_tokens(const dg_run *run, const dg_tensor *past, const dg_tensor *indices,
                            const dg_tensor *update, int axis, const dg_tensor *present);

/* `count_work` for an operator whose output 0 is its input 0 with a few changes. */
void dg_count_cache_update(const dg_run *run, dg_work *work);

#endif

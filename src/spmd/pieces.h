/* How a step of a decoder graph is cut into runs. The decoder does it, and estimates count on it.
 */
#ifndef DG_SPMD_PIECES_H
#define DG_SPMD_PIECES_H

#include "spmd/plan.h"

/* More would make the intermediate results larger, and a prompt no faster. */
enum { DG_MOST_RUN_TOKENS = 512 };

/* A run reads all its weights, which costs as much as this many tokens. */
double dg_run_overhead(const dg_sharding_plan *plan);
int64_t dg_tokens_per_run(int64_t n_tokens, int n_stages, double overhead);

#endif

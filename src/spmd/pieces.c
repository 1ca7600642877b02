#include "spmd/pieces.h"

#include "base/util.h"

#include <math.h>

enum { RUN_OVERHEAD_TOKENS = 8 }; /* a run reads its weights, which costs as much as so many */

/* k equal runs pass through p stages in k + p - 1 turns, of n / k tokens and the overhead each.
 * This is the k for which that is least. Unequal runs would all wait for the longest. */
int64_t dg_tokens_per_run(int64_t n_tokens, int n_stages)
{
    double best = sqrt((double)n_tokens * (n_stages - 1) / RUN_OVERHEAD_TOKENS);
    int64_t n_runs = dg_max(llround(best), dg_ceil_div(n_tokens, DG_MOST_RUN_TOKENS));

    return dg_ceil_div(n_tokens, dg_max(n_runs, 1));
}

/* Choosing the next graph to try. Chance alone seldom meets a strict operator or guard, so every
 * other recipe is a small change to one of those that have come furthest. */
#ifndef DG_CHECK_SEARCH_H
#define DG_CHECK_SEARCH_H

#include "check/sample.h"

enum { DG_KEPT_RECIPES = 32 };

/* A zeroed one is ready. */
typedef struct dg_search {
    uint64_t stream;
    dg_recipe best[DG_KEPT_RECIPES];
    int n_best; /* so far; the oldest are overwritten */
    int best_progress;
} dg_search;

dg_recipe dg_search_next(dg_search *search, const dg_pattern *pattern, bool may_repeat);
void dg_search_note(dg_search *search, const dg_recipe *recipe, int progress);

#endif

/* "Did you mean": finds the valid name nearest to a misspelt one. */
#ifndef DG_BASE_SUGGEST_H
#define DG_BASE_SUGGEST_H

#include "base/status.h"

/* Start with {.typed = name}, offer every valid name, then fail. */
typedef struct dg_suggestion {
    const char *typed;
    const char *nearest;
    size_t distance;
} dg_suggestion;

void dg_suggestion_offer(dg_suggestion *suggestion, const char *valid);

/* Fails with: unknown <kind> "<typed>"; did you mean "<nearest>"? */
dg_status dg_suggestion_fail(const dg_suggestion *suggestion, const char *kind, dg_error *err);

/* The same if the nearest name resembles the typed one. Otherwise `advice` replaces it. */
dg_status dg_suggestion_fail_or_advise(const dg_suggestion *suggestion, const char *kind,
                                       const char *advice, dg_error *err);

#endif

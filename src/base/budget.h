/* Counts memory against the option memory_limit. Linux grants more than it has, and kills the
 * process that then touches it, so a size that comes from a file is checked here first. */
#ifndef DG_BASE_BUDGET_H
#define DG_BASE_BUDGET_H

#include "base/status.h"

/* It belongs to one thread. Wherever a budget is NULL, there is no limit. */
typedef struct dg_budget {
    int64_t limit, used;
    struct {
        int64_t wanted, used;
    } refusal; /* the latest; zeroed if there has been none */
} dg_budget;

/* False if the bytes do not fit. */
bool dg_budget_take(dg_budget *budget, size_t bytes);
/* For memory that has been allocated already, under another budget. */
void dg_budget_add(dg_budget *budget, size_t bytes);
void dg_budget_give_back(dg_budget *budget, size_t bytes);

/* Takes the bytes, and allocates them as dg_result_alloc does. */
void *dg_budget_alloc(dg_budget *budget, size_t bytes);

/* Gives `status` back. If that is a lack of memory and the limit was the cause, adds the numbers to
 * the message. */
dg_status dg_budget_explain(const dg_budget *budget, dg_status status, dg_error *err);

#endif

/* A guard that is data: a target's tests, on a pattern's names and variables. */
#ifndef DG_REWRITE_NEEDS_H
#define DG_REWRITE_NEEDS_H

#include "rewrite/pass.h"
#include "target/support.h"

typedef struct dg_needs {
    dg_guard guard; /* whose `holds` is dg_needs_hold */
    dg_conditions conditions;
    const char *reason; /* the author's; or NULL */
} dg_needs;

bool dg_needs_hold(dg_match *match);

/* NULL for any other guard. */
static inline const dg_needs *dg_needs_of(const dg_guard *guard)
{
    return guard->holds == dg_needs_hold ? (const dg_needs *)guard : NULL;
}

/* A subject may name a variable with or without its dollar. */
static inline const char *dg_variable_of_subject(const char *subject)
{
    return subject + (*subject == '$');
}

#endif

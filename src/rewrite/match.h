/* Matching one rule at one node. */
#ifndef DG_REWRITE_MATCH_H
#define DG_REWRITE_MATCH_H

#include "rewrite/pass.h"
#include "rewrite/pattern.h"

/* Why a rule did not apply: a guard refused, or the pattern nearly matched. */
typedef struct dg_refusal {
    const dg_rule *rule; /* NULL if there is nothing worth telling */
    const char *guard;
    dg_text reason;
    int progress; /* of several refusals, the one that got furthest is told */
} dg_refusal;

struct dg_match {
    const dg_pass *pass;
    const dg_settings *settings;
    dg_symbols *symbols;
    const dg_machine *machine;
    const dg_rule *rule;
    const dg_pattern *pattern;
    const dg_pattern *result;
    const dg_guard *guard; /* the one that is being asked */

    struct dg_binding {
        bool is_bound;
        dg_value *value;
        dg_node *node;
    } bindings[DG_MAX_NAMES];
    struct dg_variable {
        bool is_bound;
        dg_attr attr; /* of no kind if the node lacks it */
    } variables[DG_MAX_VARIABLES];
    dg_node *nodes[DG_MAX_NAMES];
    int n_nodes;
    int steps_left; /* of the search at this root */

    dg_text reason;     /* the last given to dg_refuse */
    dg_refusal refusal; /* the best so far; the caller clears it */
    bool matched_whole; /* a guard was reached, so a near miss is no news */
};

/* Tries every way in which `match->pattern` fits at `root`, until the rule's guards all hold. */
bool dg_match_at(dg_match *match, dg_node *root);

/* The first of the guards that refuses, or NULL. */
const dg_guard *const *dg_first_refusal(dg_match *match, const dg_guard *const *guards);

/* Whether anything but the matched nodes reads the value. */
bool dg_has_other_readers(const dg_match *match, const dg_value *value);

/* Whether the result defines a name of this matched value. */
bool dg_is_replaced(const dg_match *match, const dg_value *value);
/* The rewrite of a rule that has none of its own. */
void dg_apply_result(dg_edit *edit, const dg_match *match);

#endif

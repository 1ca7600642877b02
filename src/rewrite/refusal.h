/* Of all the ways in which a rule fails at a node, `match->refusal` keeps the one worth telling. */
#ifndef DG_REWRITE_REFUSAL_H
#define DG_REWRITE_REFUSAL_H

#include "rewrite/match.h"

/* Both give false. `reader` is NULL at the root, and `found` for an input that is left out. */
bool dg_miss_term(dg_match *match, const dg_node *reader, const dg_pattern_term *term,
                  const dg_value *found);
bool dg_miss_attr(dg_match *match, const dg_node *node, const dg_attr_term *term,
                  const dg_attr *found);
void dg_give_up(dg_match *match, int n_steps);

/* For a pattern that has matched whole. */
bool dg_guards_hold(dg_match *match);

#endif

/* A rule's pattern and its result, side by side, as DOT. */
#ifndef DG_DESCRIBE_RULE_PICTURE_H
#define DG_DESCRIBE_RULE_PICTURE_H

#include "rewrite/pass.h"

#include <stdio.h>

dg_status dg_draw_rule(const dg_pass *pass, const dg_rule *rule, FILE *out, dg_error *err);
/* All the rules in one picture, each with its name. */
dg_status dg_draw_rules(const dg_pass *pass, FILE *out, dg_error *err);

#endif

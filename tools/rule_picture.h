#ifndef DG_TOOLS_RULE_PICTURE_H
#define DG_TOOLS_RULE_PICTURE_H

#include "rewrite/pass.h"

#include <stdio.h>

/* The rule's pattern and its result, side by side, as DOT. */
dg_status draw_rule(const dg_rule *rule, FILE *out, dg_error *err);

#endif

/* Making up a small graph that a rule's pattern matches. No operator says what operands it takes,
 * so each node is guessed at until inference accepts it. */
#ifndef DG_CHECK_SAMPLE_H
#define DG_CHECK_SAMPLE_H

#include "graph/model.h"
#include "rewrite/pass.h"
#include "rewrite/pattern.h"
#include "target/support.h"

enum { DG_MOST_SAMPLE_INPUTS = 64, DG_MOST_SAMPLE_OUTPUTS = 16 };

/* The seeds of a graph. A change to one leaves the rest of it much the same. */
typedef struct dg_recipe {
    uint64_t style, data;
    uint64_t nodes[DG_MAX_NAMES]; /* by the name that each defines */
} dg_recipe;

/* What the graphs are made from. */
typedef struct dg_template {
    const dg_rule *rule;
    dg_pattern pattern;
    dg_conditions sample;
} dg_template;

typedef struct dg_sample {
    dg_model *model;
    dg_tensor inputs[DG_MOST_SAMPLE_INPUTS]; /* of its graph; the data is in its arena */
    int n_attempts;                          /* at nodes */
} dg_sample;

/* Gives the model a graph, whose values have the pattern's names. Any
 * failure but DG_ERR_MEMORY means only that this recipe led nowhere. */
dg_status dg_make_sample(dg_sample *sample, const dg_template *template, const dg_recipe *recipe,
                         dg_error *err);

#endif

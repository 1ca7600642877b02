/* What the model's target says of a node. */
#ifndef DG_GRAPH_SUPPORT_H
#define DG_GRAPH_SUPPORT_H

#include "graph/op.h"
#include "target/support.h"

enum { DG_MAX_NAMED_DIMS = 32 };

typedef enum dg_outcome { DG_MET, DG_MISSED, DG_UNDECIDED } dg_outcome;

/* What conditions are about: a node's ports and attributes, or a match's names and variables. */
typedef struct dg_subjects {
    const dg_value *(*value)(const void *context, const char *name); /* NULL if it is left out */
    const dg_attr *(*attr)(const void *context, const char *name);   /* likewise */
    const void *context;
    const dg_symbols *symbols;

    /* The names that the shapes tested so far have given to dims. */
    struct dg_named_dim {
        const char *name;
        dg_dim dim;
    } dims[DG_MAX_NAMED_DIMS];
    int n_dims;
} dg_subjects;

/* Also tells what it found: "is bfloat16". A value that is left out gives `if_absent`. */
dg_outcome dg_test_condition(dg_subjects *subjects, const dg_condition *condition,
                             dg_outcome if_absent, dg_text *found);
/* Fails if it lists a format that there is not. */
dg_status dg_check_formats(const dg_condition *condition, dg_error *err);

typedef struct dg_support_verdict {
    bool is_refused;
    /* Why it is refused, or else why it might not work on the device. Empty if all is well. */
    dg_text reason;
} dg_support_verdict;

/* For a node that has been inferred. */
dg_support_verdict dg_judge_node(const dg_node *node);

/* Fails, with the nearest name, if the row's limits name a port, attribute or format that the
 * operator cannot have. */
dg_status dg_check_support_row(const dg_support_row *row, const dg_op_def *op, dg_error *err);

#endif

/* What the model's target says of a node. */
#ifndef DG_GRAPH_SUPPORT_H
#define DG_GRAPH_SUPPORT_H

#include "graph/op.h"
#include "target/support.h"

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

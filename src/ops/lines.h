/* For the rarer operators that make each line along an axis from the same line of their input. */
#ifndef DG_OPS_LINES_H
#define DG_OPS_LINES_H

#include "kernels/rows/softmax.h"
#include "ops/common.h"

/* `length` is at least 1. */
typedef void dg_line_fn(const dg_node *node, const double *x, double *y, int64_t length);

/* From input 0 to output 0, which may share its memory. Each result is rounded once. */
dg_status dg_map_lines(const dg_run *run, int64_t axis, dg_line_fn *fn);

/* The same lines, along the node's "axis", for the kernels of softmax. */
dg_softmax dg_lines_of(const dg_run *run, dg_softmax_kind kind);

#endif

/* What the reductions share with the searches along an axis. */
#ifndef DG_OPS_REDUCE_REDUCE_H
#define DG_OPS_REDUCE_REDUCE_H

#include "kernels/rows/reduce.h"
#include "ops/sharding.h"

/* `axes` has a bit for each that is reduced. Those become 1 if they are kept. */
dg_type dg_reduced_type(const dg_type *x, unsigned axes, bool keep);

/* Of ReduceSum or one of its family. */
dg_reduce_kind dg_reduce_kind_of(const dg_op_def *op);
/* The one of this name, if FusedReduce can end with it; else NULL. */
const dg_op_def *dg_closing_reduction(const char *name);

dg_status dg_run_reduction(const dg_run *run, dg_reduction reduction, bool use_reference);

/* Computes a FusedReduce with some terms, if it is a sum of products along rows; else false. */
bool dg_sum_dot_products(const dg_run *run, const dg_reduction *reduction);

#endif

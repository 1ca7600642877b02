/* Running one pass over a graph. */
#ifndef DG_REWRITE_DRIVER_H
#define DG_REWRITE_DRIVER_H

#include "rewrite/pass.h"
#include "rewrite/report.h"

/* Runs `run->pass` in the transaction `run->edit`, and commits it. After a failure the graph is as
 * it was, and the report has none of the pass's decisions. A subgraph's turn comes after the main
 * graph's, and adds to its decisions. */
dg_status dg_apply_pass(dg_pass_run *run, bool *changed);

#endif

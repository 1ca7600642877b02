/* Holding a whole graph against its target. */
#ifndef DG_REWRITE_SURVEY_H
#define DG_REWRITE_SURVEY_H

#include "rewrite/report.h"

/* Puts the nodes that the target refuses, in subgraphs too, into the report's `unsupported`, and
 * warns of those that are in doubt. False if memory is short. */
bool dg_survey_support(const dg_graph *graph, dg_report *report);

/* Fails with DG_ERR_TARGET if there are unsupported nodes, and lists as many as fit. */
dg_status dg_require_support(const dg_report *report, dg_error *err);

#endif

/* The texts that the API gives out. A printer that allocates returns false if memory is short. */
#ifndef DG_DESCRIBE_DESCRIBE_H
#define DG_DESCRIBE_DESCRIBE_H

#include "base/map.h"
#include "graph/model.h"
#include "passes/pipeline.h"
#include "runtime/profile.h"
#include "spmd/mesh_choice.h"

#include <stdio.h>

bool dg_print_report(const dg_report *report, const dg_graph *graph, FILE *out);
bool dg_print_report_json(const dg_report *report, FILE *out);
bool dg_print_fusion_result(const dg_report *report, FILE *out);
bool dg_print_model_json(const dg_model *model, FILE *out);
/* Of a plan from dg_try_rules. It lists the values that `tensors` has under their names. */
bool dg_print_trial_json(const dg_sharding_plan *plan, const dg_map *tensors, FILE *out);
/* There are no `candidates` unless the request describes a cluster. */
bool dg_print_sharding(const dg_sharding_plan *plan, const dg_sharding_request *request,
                       const dg_candidates *candidates, FILE *out);
bool dg_print_sharding_json(const dg_sharding_plan *plan, const dg_sharding_request *request,
                            const dg_candidates *candidates, FILE *out);
bool dg_print_profile(const dg_profile *profile, FILE *out);
bool dg_print_trace(const dg_profile *profile, FILE *out);
bool dg_draw_graph(const dg_graph *graph, FILE *out); /* as DOT */

/* In the order of the alphabet. NULL gives the first, and follows the last. */
const dg_op_def *dg_next_op_by_name(const dg_op_def *previous);
const char *dg_op_domain_name(const dg_op_def *op);
int dg_op_oldest_opset(const dg_op_def *op);
void dg_print_op_list(FILE *out);
void dg_print_op(const dg_op_def *op, FILE *out);
/* The sharding rule, or why there is none. */
dg_text dg_sharding_summary(const dg_op_def *op);

void dg_print_pass_list(const dg_stage *pipeline, FILE *out);

/* Ends the line. It starts at `column`, and further lines at `indent`. */
void dg_print_wrapped(const char *text, int column, int indent, FILE *out);

dg_status dg_print_target_list(FILE *out, dg_error *err);
void dg_print_target(const dg_target *target, FILE *out);

#endif

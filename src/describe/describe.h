/* The texts that the API gives out. A printer that allocates returns false if memory is short. */
#ifndef DG_DESCRIBE_DESCRIBE_H
#define DG_DESCRIBE_DESCRIBE_H

#include "graph/model.h"
#include "passes/pipeline.h"

#include <stdio.h>

bool dg_print_report(const dg_report *report, const dg_graph *graph, FILE *out);
bool dg_print_report_json(const dg_report *report, FILE *out);
bool dg_print_model_json(const dg_model *model, FILE *out);

void dg_print_op_list(FILE *out);
void dg_print_op(const dg_op_def *op, FILE *out);

void dg_print_pass_list(FILE *out);
void dg_print_pass(const dg_pass *pass, FILE *out);

#endif

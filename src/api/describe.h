/* The texts that the API gives out. Each printer returns false if memory is short. */
#ifndef DG_API_DESCRIBE_H
#define DG_API_DESCRIBE_H

#include "api/session.h"

#include <stdio.h>

bool dg_print_report(const dg_session *session, FILE *out);
bool dg_print_report_json(const dg_session *session, FILE *out);
bool dg_print_model_json(const dg_session *session, FILE *out);

void dg_print_op_list(FILE *out);
void dg_print_op(const dg_op_def *op, FILE *out);

void dg_print_pass_list(FILE *out);
void dg_print_pass(const dg_pass *pass, FILE *out);

#endif
